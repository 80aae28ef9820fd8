"""How jobs are divided among workers, and recovery when the workers' device runs out of memory."""

import sys
from contextlib import closing

import pytest

from datagen.run import launcher, pool
from transnormal2_core.runtime.worker_process import WorkerProcess

# A live worker holds one allocation on its device from its first job on. A device has room for `capacity` of them.
SIMULATED_WORKER = """
import time, filelock
from transnormal2_core.errors import UserError
from transnormal2_core.runtime import worker_process

allocations = []

def render(request):
    device = request["slot"] % request["device_count"]
    for index in range(request["capacity"]):
        lock = filelock.FileLock(f"{request['directory']}/{device}-{index}", blocking=False)
        if not allocations:
            try:
                lock.acquire()
                allocations.append(lock)
            except filelock.Timeout:
                pass
    if not allocations:
        raise UserError(request["message"])
    time.sleep(0.2)
    return {"slot": request["slot"]}

worker_process.serve_requests(render)
"""


def run_simulated_jobs(monkeypatch, directory, worker_count, device_count, capacity, message):
    monkeypatch.setattr(pool, "start_worker", lambda _: WorkerProcess([sys.executable, "-c", SIMULATED_WORKER], {}))
    settings = {"directory": str(directory), "device_count": device_count, "capacity": capacity, "message": message}
    with closing(pool.WorkerPool()) as workers:
        return list(workers.run_jobs([{"id": index, **settings} for index in range(12)], worker_count, device_count))


@pytest.mark.parametrize(
    ("device_count", "capacity", "message"),
    [
        (1, 2, "Blender could not render the scene: Error: System is out of GPU memory"),
        (1, 1, "Error: Failed to retain CUDA context (Out of memory)"),
        (2, 1, "Error: System is out of GPU and shared host memory"),
    ],
)
def test_all_jobs_complete_on_devices_that_hold_fewer_workers(monkeypatch, tmp_path, device_count, capacity, message):
    results = run_simulated_jobs(monkeypatch, tmp_path, 4, device_count, capacity, message)
    assert sorted(job["id"] for job, reply in results if "error" not in reply) == list(range(12))
    assert {reply["slot"] % device_count for _, reply in results} == set(range(device_count))


def test_job_that_does_not_fit_an_unshared_device_fails(monkeypatch, tmp_path):
    results = run_simulated_jobs(monkeypatch, tmp_path, 2, 1, 0, "System is out of GPU memory")
    assert [reply["error"] for _, reply in results] == ["System is out of GPU memory"] * 12


@pytest.mark.parametrize(
    ("cpu_count", "gpu_count", "expected_count"),
    [(16, 1, 4), (2, 1, 2), (12, 4, 12), (2, 4, 4), (2, 0, 2), (64, 0, 16)],
)
def test_default_worker_count(monkeypatch, cpu_count, gpu_count, expected_count):
    monkeypatch.setattr(launcher, "get_cpu_count", lambda: cpu_count)
    assert launcher.choose_worker_count(launcher.WorkerOptions(), gpu_count, 1000) == expected_count


def test_jobs_cover_each_view_once_and_the_final_ones_get_more_threads(monkeypatch):
    monkeypatch.setattr(launcher, "get_cpu_count", lambda: 24)
    missing_views = {scene_index: list(range(10)) for scene_index in range(30)}
    jobs = list(launcher.plan_jobs(missing_views, 256 * 256, 16))
    assert [(scene_index, view) for scene_index, views, _ in jobs for view in views] == [
        (scene_index, view) for scene_index in range(30) for view in range(10)
    ]
    assert [thread_count for _, _, thread_count in jobs] == [2] * 28 + [8] * 32
