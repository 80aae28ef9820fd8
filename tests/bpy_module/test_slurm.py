"""`generate --slurm` on a real Slurm cluster of two nodes on the loopback interface."""

import os
import secrets
import shutil
import socket
import subprocess

import pytest
from support.generator_cli import SMALL_RENDER_OPTIONS, run_generate
from support.polling import wait_until

from transnormal2_core.dataset.integrity import check_dataset

pytest.importorskip("submitit")
pytestmark = pytest.mark.skipif(not (shutil.which("slurmctld") and os.getuid() == 0), reason="needs Slurm, and root")

CONFIG_TEMPLATE = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={directory}/munge
SlurmUser=root
StateSaveLocation={directory}/state
SlurmdSpoolDir={directory}/spool-%n
SlurmctldPidFile={directory}/control.pid
SlurmdPidFile={directory}/%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0
NodeName=one NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[1]} CPUs=1
NodeName=two NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[2]} CPUs=1
PartitionName=main Nodes=one,two Default=YES State=UP
"""


def find_free_ports(count):
    servers = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [server.getsockname()[1] for server in servers]
    for server in servers:
        server.close()
    return ports


def query_node_states():
    return subprocess.run(["sinfo", "-h", "-o", "%D %t"], capture_output=True, text=True, timeout=60).stdout.strip()


@pytest.fixture
def slurm_cluster(tmp_path, monkeypatch):
    host = socket.gethostname().split(".")[0]
    (tmp_path / "slurm.conf").write_text(
        CONFIG_TEMPLATE.format(host=host, ports=find_free_ports(3), directory=tmp_path)
    )
    monkeypatch.setenv("SLURM_CONF", str(tmp_path / "slurm.conf"))
    (tmp_path / "key").write_bytes(secrets.token_bytes(64))
    munge_files = {"socket": "munge", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
    munge_options = [f"--{option}={tmp_path / name}" for option, name in munge_files.items()]
    daemons = []
    try:
        daemons.append(subprocess.Popen(["munged", "--foreground", "--force", *munge_options], cwd=tmp_path))
        wait_until((tmp_path / "munge").exists)
        daemons.append(subprocess.Popen(["slurmctld", "-D"], cwd=tmp_path))
        wait_until(query_node_states)
        daemons.extend(subprocess.Popen(["slurmd", "-D", "-N", node], cwd=tmp_path) for node in ("one", "two"))
        wait_until(lambda: query_node_states() == "2 idle")
        yield
    finally:
        for daemon in daemons:
            daemon.kill()
            daemon.wait()


@pytest.mark.fault_recovery
def test_job_array_fills_one_directory_and_rejection_is_reported(slurm_cluster, tmp_path):
    options = [*SMALL_RENDER_OPTIONS, "--scenes", 2, "--views", 1, "--slurm", "tasks=2", "cpus_per_task=1"]
    assert "with 2 task(s)" in run_generate(tmp_path / "data", *options, "wait=1")
    assert check_dataset(tmp_path / "data") == (2, [])
    error_logs = list(tmp_path.glob("data/.slurm/*_log.err"))
    assert len(error_logs) == 2
    assert all("seed 0." in path.read_text() for path in error_logs)
    assert "Slurm rejected the job" in run_generate(
        tmp_path / "other", *options, "partition=absent", expect_success=False
    )
