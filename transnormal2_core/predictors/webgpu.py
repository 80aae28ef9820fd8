"""`lite` on any GPU, through ONNX Runtime's WebGPU provider in a worker process."""

import logging
import os
import sys
import time
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from ..errors import UserError
from ..model_store.catalog import ModelInfo
from ..model_store.options import ModelOptions
from ..runtime.worker_process import Message, WorkerProcess, is_final_reply
from .base import Predictor
from .onnx import Arrays, OnnxPredictor
from .prediction import Prediction

logger = logging.getLogger(__name__)

TIMEOUT_SECONDS = 60.0  # For each request. The first run also compiles the shaders.
_MIN_POLL_SECONDS = 0.0005
_MAX_POLL_SECONDS = 0.02
_WORKER_COMMAND = (sys.executable, "-P", "-m", f"{__package__}.webgpu_worker")


class GpuError(UserError):
    """WebGPU is absent, or its driver failed, crashed, hung or returned invalid values."""


class WebGpuClient:
    """Starts the worker, which looks for adapters while the caller continues. The worker exits with this object."""

    def __init__(self) -> None:
        self.worker = WorkerProcess(_WORKER_COMMAND, {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))})
        self.close = weakref.finalize(self, self.worker.close)
        self.worker.send_request({"command": "list"})
        self._adapters: list[str] = []

    def wait_for_adapters(self) -> list[str]:
        """Return the adapters' names, best first, or raise `GpuError`. Call this before `send_request`."""
        if not self._adapters:
            self._adapters = self._receive_reply()["adapters"]
        return self._adapters

    def send_request(self, request: Message) -> Message:
        if not self.close.alive:
            raise GpuError("The WebGPU worker was stopped earlier. Load the model again.")
        self.worker.send_request(request)
        return self._receive_reply()

    def _receive_reply(self) -> Message:
        """Return the reply. Any other outcome, Ctrl-C included, stops the worker, so that no stale reply remains."""
        try:
            reply = self._wait_for_reply()
            if "error" in reply:
                raise GpuError(reply["error"].strip())
        except BaseException:
            self.close()
            raise
        return reply

    def _wait_for_reply(self) -> Message:
        """Poll at intervals that grow with the wait, so that polling adds about 2 % to a request's time."""
        start_time = time.monotonic()
        while True:
            for message in self.worker.poll_messages(TIMEOUT_SECONDS):
                if is_final_reply(message):
                    return message
            time.sleep(max(_MIN_POLL_SECONDS, min(_MAX_POLL_SECONDS, (time.monotonic() - start_time) / 50)))

    def run_graph(self, output_name: str, inputs: Arrays) -> list[np.ndarray]:
        directory = self.worker.directory
        for name, values in inputs.items():
            np.save(directory / f"{name}.npy", values)
        request = {"command": "run", "directory": str(directory), "inputs": list(inputs), "output": output_name}
        output_count = self.send_request(request)["output_count"]
        outputs = [np.load(directory / f"output_{index}.npy") for index in range(output_count)]
        for path in directory.glob("*.npy"):
            path.unlink()  # Overwriting a file would make ext4 flush it to the disk.
        # A lost device leaves its buffers at zero.
        if not all(np.isfinite(values.sum()) for values in outputs) or not outputs[0][-1].any():
            self.close()
            raise GpuError("The GPU returned NaN or an empty result.")
        return outputs


class WebGpuPredictor(OnnxPredictor):
    """After a `GpuError`, it continues with the predictor that `fall_back` returns, or raises what that raises."""

    def __init__(
        self,
        client: WebGpuClient,
        path: Path,
        model: ModelInfo,
        options: ModelOptions,
        fall_back: Callable[[GpuError], Predictor],
    ) -> None:
        super().__init__(model, options, f"WebGPU ({client.wait_for_adapters()[0]})", client.run_graph)
        client.send_request({"command": "load", "path": str(path.resolve())})
        self.fall_back = fall_back
        self.cpu_predictor: Predictor | None = None

    def predict_batch(self, images: Sequence[np.ndarray], masks: Sequence[np.ndarray | None]) -> list[Prediction]:
        if self.cpu_predictor is None:
            try:
                return super().predict_batch(images, masks)
            except GpuError as error:
                self.cpu_predictor = self.fall_back(error)
            self.description = self.cpu_predictor.description
            self.fallback_reason = self.cpu_predictor.fallback_reason
            logger.warning("%s Continuing with %s.", self.fallback_reason, self.description)
        self.cpu_predictor.options = self.options
        return self.cpu_predictor.predict_batch(images, masks)
