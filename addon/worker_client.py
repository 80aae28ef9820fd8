"""Clients of the long-lived workers: a background Blender that renders, and a Python for each loaded model."""

import math
import os
import sys
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, cast

import bpy
import numpy
import OpenImageIO

from datagen.run.pool import start_worker
from transnormal2_core import version
from transnormal2_core.errors import UserError
from transnormal2_core.model_store.catalog import CONFIG_FILE
from transnormal2_core.runtime.worker_process import StatusUpdate, WorkerProcess, is_final_reply
from transnormal2_core.service.messages import MODEL_WORKER_ARGUMENTS

from . import paths
from .jobs import Task

TIMEOUT_SECONDS = 600.0  # A worker that sends no message for this long is stopped.

ModelRole = Literal["main", "comparison"]
Request = Mapping[str, object]
PendingReply = Task[Any]  # Returns the reply type that `service/messages.py` defines for the request.


class WorkerCrashedError(UserError):
    """A worker exited or timed out. The next request starts another."""


class WorkerClient:
    def __init__(self) -> None:
        self.worker: WorkerProcess | None = None
        self._configuration: Hashable = None
        self._is_reply_pending = False

    def ensure_running(self, start_process: Callable[[], WorkerProcess], configuration: Hashable = None) -> None:
        """Call `start_process`, unless a worker that was started with an equal `configuration` is running."""
        if self.worker is None or self.worker.process.poll() is not None or configuration != self._configuration:
            self.stop_worker()
            self.worker = start_process()
            self._configuration = configuration

    def stop_worker(self) -> None:
        if self.worker:
            self.worker.close()
        self.worker = None

    def _wait_for_reply(self, worker: WorkerProcess, timeout_seconds: float) -> PendingReply:
        while True:
            status_update = StatusUpdate()
            for message in worker.poll_messages(timeout_seconds):
                if message.get("crashed"):
                    raise WorkerCrashedError(f"{message['error']} Click again to restart it.")
                if is_final_reply(message):
                    self._is_reply_pending = False
                    if "error" in message:
                        raise UserError(message["error"])
                    del message["done"]
                    return message
                status_update.update(cast(StatusUpdate, message))
            yield status_update

    @contextmanager
    def pending_request(self, request: Request, timeout_seconds: float | None = None) -> Iterator[PendingReply]:
        """Send `request` now, and yield the task that waits for its reply.

        Leaving the block before the reply has arrived stops the worker, so that no later request receives it.
        """
        if self.worker is None:
            raise WorkerCrashedError("The worker was unloaded.")
        self.worker.send_request({**request, "version": version.__version__})
        self._is_reply_pending = True
        try:
            yield self._wait_for_reply(self.worker, timeout_seconds or TIMEOUT_SECONDS)
        finally:
            if self._is_reply_pending:
                self.stop_worker()

    def send_request(self, request: Request, timeout_seconds: float | None = None) -> PendingReply:
        with self.pending_request(request, timeout_seconds) as reply:
            return (yield from reply)


def build_service_command(interpreter: str | None) -> tuple[list[str], dict[str, str]]:
    """Return the arguments and environment of a model worker. None selects Blender's Python with the wheels."""
    environment = {} if bpy.app.online_access else {"HF_HUB_OFFLINE": "1"}
    if interpreter is None:
        directories = [Path(str(module.__file__)).parents[1] for module in (version, numpy, OpenImageIO)]
        if codec_packages := paths.find_codec_packages():
            directories.append(codec_packages)
        environment["PYTHONPATH"] = os.pathsep.join(dict.fromkeys(map(str, directories)))
    return [interpreter or sys.executable, *MODEL_WORKER_ARGUMENTS], environment


def start_service(interpreter: str | None = None) -> WorkerProcess:
    return WorkerProcess(*build_service_command(interpreter))


def run_in_new_worker(start_process: Callable[[], WorkerProcess], request: Request) -> PendingReply:
    """Send `request` to a new worker with no timeout, and stop the worker after its reply."""
    client = WorkerClient()
    client.ensure_running(start_process)
    try:
        return (yield from client.send_request(request, math.inf))
    finally:
        client.stop_worker()


_render_client = WorkerClient()
_model_clients: dict[ModelRole, WorkerClient] = {"main": WorkerClient(), "comparison": WorkerClient()}


def get_render_client() -> WorkerClient:
    _render_client.ensure_running(start_worker)
    return _render_client


def get_model_client(role: ModelRole, interpreter: str | None, model: str, device: str) -> WorkerClient:
    """Return the client of a worker for `model`. A change of any argument, or of the checkpoint, restarts it."""
    config_path = Path(model, CONFIG_FILE)  # Training rewrites it with each better checkpoint.
    modification_time = config_path.stat().st_mtime_ns if config_path.is_file() else None
    configuration = (interpreter, model, device, modification_time, bpy.app.online_access, paths.find_codec_packages())
    _model_clients[role].ensure_running(lambda: start_service(interpreter), configuration)
    return _model_clients[role]


def stop_model_worker(role: ModelRole) -> None:
    _model_clients[role].stop_worker()


def has_workers() -> bool:
    return any(client.worker for client in (_render_client, *_model_clients.values()))


def stop_workers() -> None:
    for client in (_render_client, *_model_clients.values()):
        client.stop_worker()


def unregister() -> None:
    stop_workers()
