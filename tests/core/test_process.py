"""Worker processes, and the installation of the engine that one of them performs."""

import subprocess
import sys
from contextlib import closing

import psutil
import pytest
from support.polling import wait_until

from transnormal2_core.errors import UserError
from transnormal2_core.runtime.worker_process import WorkerProcess, is_final_reply
from transnormal2_core.service import engine

FILE_WRITING_WORKER = """
import itertools, pathlib, tempfile
from transnormal2_core.runtime import worker_process

def write_files_forever(request):
    directory = pathlib.Path(tempfile.gettempdir(), "renders")
    for index in itertools.count():
        try:
            directory.mkdir(parents=True, exist_ok=True)
            (directory / str(index % 500)).write_text("pixels")
        except OSError:
            pass
        if index == 500:
            worker_process.send_status("busy")

worker_process.serve_requests(write_files_forever)
"""
PARENT = """
import sys, time
from transnormal2_core.runtime.worker_process import WorkerProcess

worker = WorkerProcess([sys.executable, "-c", sys.argv[1]], {})
worker.send_request({})
while not worker.poll_messages(60):
    time.sleep(0.01)
print(worker.process.pid, flush=True)
time.sleep(60)
"""
LOGGING_WORKER = """
import logging
from transnormal2_core.runtime import worker_process

def log_and_reply(request):
    logging.getLogger("datagen.run").debug("A debug record")
    logging.getLogger("another_library").warning("Another library's record")
    logging.getLogger("datagen.run").info("Reading %s\\nA second line", request["name"])
    return {"count": 1}

worker_process.serve_requests(log_and_reply)
"""


def test_busy_worker_of_killed_parent_exits_and_leaves_no_files(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with subprocess.Popen([sys.executable, "-c", PARENT, FILE_WRITING_WORKER], stdout=subprocess.PIPE) as parent:
        worker = psutil.Process(int(parent.stdout.readline()))
        assert list(tmp_path.glob("transnormal2-*/renders/0"))
        parent.kill()
    wait_until(lambda: not list(tmp_path.iterdir()))
    assert not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE


def test_worker_sends_first_line_of_project_log_records_as_status():
    messages = []

    def has_final_reply():
        messages.extend(worker.poll_messages(60))
        return any(map(is_final_reply, messages))

    with closing(WorkerProcess([sys.executable, "-c", LOGGING_WORKER], {})) as worker:
        worker.send_request({"name": "cup.obj"})
        wait_until(has_final_reply)
    assert messages == [{"status": "Reading cup.obj"}, {"count": 1, "done": True}]


def test_failed_engine_installation_reports_step_and_leaves_no_interpreter(tmp_path, monkeypatch):
    commands = {
        "First step": [sys.executable, "-c", "print('first output')"],
        "Second step": [sys.executable, "-c", "raise SystemExit('No space left.')"],
    }
    monkeypatch.setattr(engine, "_list_install_commands", lambda *_: commands)
    (tmp_path / "ready").touch()
    with pytest.raises(UserError, match=r"Second step failed: No space left\. The whole log is in"):
        engine.install_engine(tmp_path, "project.whl", tmp_path / "log")
    assert engine.find_interpreter(tmp_path) is None
    assert "first output" in (tmp_path / "log").read_text()


def test_last_engine_installation_step_reports_torch_device(tmp_path, capsys):
    pytest.importorskip("torch")
    *_, (_python, _option, code) = engine._list_install_commands(tmp_path, "project.whl").values()
    exec(code)
    assert capsys.readouterr().out.startswith("torch on ")
