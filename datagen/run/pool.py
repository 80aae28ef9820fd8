"""Blender workers that share a job queue. A worker that crashes or times out is replaced, and its job is retried."""

import importlib.util
import itertools
import logging
import re
import shutil
import sys
import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar, cast

from transnormal2_core.errors import UserError
from transnormal2_core.runtime.worker_process import Message, WorkerProcess, is_final_reply

from .. import stereo
from .messages import DescribeReply, DescribeRequest

logger = logging.getLogger(__name__)

Job = TypeVar("Job", bound=Mapping[str, object])

MAX_ATTEMPTS = 3
DEFAULT_TIMEOUT_SECONDS = 900
RENDER_SCRIPT = Path(__file__).parents[1] / "render.py"
_POLL_INTERVAL_SECONDS = 0.01
_DOCTOR_TIMEOUT_SECONDS = 120
# Cycles reports, for example, "System is out of GPU memory" and "Failed to retain CUDA context (Out of memory)".
_OUT_OF_MEMORY_PATTERN = re.compile(r"out[ _]of[ _]((gpu|device)[ _](and (shared )?host )?)?memory", re.IGNORECASE)


@dataclass
class _Attempt(Generic[Job]):
    job: Job
    number: int = 1
    worker_count: int = 0  # The limit on the number of workers when the attempt started.


def get_blender_command() -> list[str]:
    """Return the command that runs `render.py`: with this Blender, else with the bpy module, else with `blender`."""
    executable = sys.modules["bpy"].app.binary_path if "bpy" in sys.modules else None
    if not executable and ("bpy" in sys.modules or importlib.util.find_spec("bpy")):
        return [sys.executable, str(RENDER_SCRIPT), "--"]
    if executable := executable or shutil.which("blender"):
        return [executable, "--background", "--factory-startup", "--python", str(RENDER_SCRIPT), "--"]
    raise UserError(
        "Blender was not found. Put `blender` on the PATH, or on Python 3.11 or 3.13: pip install '.[blender]'"
    )


def start_worker(use_bundled_ocio: bool = False, opencv_interpreter: str | None = None) -> WorkerProcess:
    """`use_bundled_ocio` ignores the user's OCIO configuration. Generated scenes use view transforms of Blender's.

    `opencv_interpreter` is the Python that matches stereo images. The default is the one that this process would use.
    """
    environment = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}  # numpy's threads would compete with Cycles.
    environment[stereo.INTERPRETER_VARIABLE] = opencv_interpreter or stereo.get_interpreter()
    if use_bundled_ocio:
        environment |= {"OCIO": "", "BLENDER_OCIO": ""}
    # With factory settings, Blender deletes the wheels of every extension in its profile, so it gets an empty profile.
    profile_variables = ("BLENDER_USER_RESOURCES", "BLENDER_USER_EXTENSIONS")
    return WorkerProcess([*get_blender_command(), "--worker"], environment, profile_variables)


class WorkerPool:
    """Starts workers on demand. `timeout_seconds` limits the time between two messages of a busy worker."""

    def __init__(self, timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS, use_bundled_ocio: bool = False) -> None:
        self._timeout_seconds = timeout_seconds
        self._use_bundled_ocio = use_bundled_ocio
        self._workers: dict[int, WorkerProcess] = {}

    def close(self) -> None:
        while self._workers:
            self._workers.popitem()[1].close()

    def send_request(self, request: Mapping[str, object]) -> Message:
        """Return the reply of one worker. Raise if it is an error."""
        ((_, reply),) = self.run_jobs([request], 1)
        if "error" in reply:
            raise UserError(reply["error"])
        return reply

    def query_capabilities(self, device: str) -> DescribeReply:
        return cast(DescribeReply, self.send_request(DescribeRequest(command="describe", device=device)))

    def run_jobs(self, jobs: Iterable[Job], worker_count: int, device_count: int = 1) -> Iterator[tuple[Job, Message]]:
        """Yield each job with its final reply, in order of completion.

        The workers share `device_count` devices. If one runs out of memory, each device gets one worker fewer.
        """
        first_attempts = map(_Attempt, jobs)
        retries: deque[_Attempt[Job]] = deque()
        running: dict[int, _Attempt[Job]] = {}  # By worker index.
        while True:
            for worker_index in [index for index in self._workers if index >= worker_count and index not in running]:
                self._workers.pop(worker_index).close()
            if max(running, default=0) < worker_count:  # A worker above the limit holds memory until its job ends.
                for worker_index in range(worker_count):
                    if worker_index not in running and (
                        attempt := retries.popleft() if retries else next(first_attempts, None)
                    ):
                        attempt.worker_count = worker_count
                        self._start_job(worker_index, attempt.job)
                        running[worker_index] = attempt
            if not running:
                return
            time.sleep(_POLL_INTERVAL_SECONDS)
            for worker_index in list(running):
                if (reply := self._poll_final_reply(worker_index)) is None:
                    continue
                attempt = running.pop(worker_index)
                error = reply.get("error", "")
                if attempt.worker_count > device_count and _OUT_OF_MEMORY_PATTERN.search(error):
                    worker_count = min(worker_count, max(attempt.worker_count - device_count, device_count))
                    logger.warning("Worker %d ran out of memory. Continuing with %d.", worker_index, worker_count)
                    retries.append(attempt)
                elif reply.get("crashed") and attempt.number < MAX_ATTEMPTS:
                    logger.warning(
                        "Worker %d failed on attempt %d of %d: %s", worker_index, attempt.number, MAX_ATTEMPTS, error
                    )
                    retries.append(_Attempt(attempt.job, attempt.number + 1))
                else:
                    yield attempt.job, reply

    def run_jobs_in_order(self, jobs: Iterable[Job], worker_count: int) -> Iterator[tuple[Job, Message]]:
        """Yield each job with its final reply, in the order of `jobs`."""
        started_jobs, expected_jobs = itertools.tee(jobs)
        results = self.run_jobs(started_jobs, worker_count)
        replies: dict[int, Message] = {}
        for job in expected_jobs:
            while id(job) not in replies:
                completed_job, reply = next(results)
                replies[id(completed_job)] = reply
            yield job, replies.pop(id(job))

    def _start_job(self, worker_index: int, job: Mapping[str, object]) -> None:
        if worker_index not in self._workers:
            self._workers[worker_index] = start_worker(self._use_bundled_ocio)
        self._workers[worker_index].send_request({**job, "slot": worker_index})

    def _poll_final_reply(self, worker_index: int) -> Message | None:
        """Return the worker's reply if its job has ended. After an error its state is unknown, so it is stopped."""
        reply = next(filter(is_final_reply, self._workers[worker_index].poll_messages(self._timeout_seconds)), None)
        if reply and "error" in reply:
            self._workers.pop(worker_index).close()
        return reply


def describe_blender() -> str:
    """Return a line for `transnormal2 doctor`."""
    with closing(WorkerPool(_DOCTOR_TIMEOUT_SECONDS)) as pool:
        capabilities = pool.query_capabilities("auto")
    denoiser = "with a denoiser" if capabilities["has_denoiser"] else "without a denoiser"
    return f"{capabilities['blender_version']}, {denoiser}, {capabilities['gpu_count']} GPU(s) for Cycles"
