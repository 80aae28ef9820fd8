"""The process that calls the GPU driver, which isolates the caller from a crash or a hang there."""

import threading
import time
from pathlib import Path

import numpy as np

from ..errors import UserError
from ..runtime import worker_process
from ..runtime.worker_process import Message
from . import onnx_session


def _send_heartbeats() -> None:
    """Send heartbeats while the process uses the CPU. A software driver takes minutes for one image."""
    while True:
        cpu_seconds = time.process_time()
        time.sleep(1)
        if time.process_time() > cpu_seconds + 0.05:
            worker_process.send_status("Computing")


class WebGpuWorker:
    def __init__(self) -> None:
        self.handlers = {"list": self.list_adapters, "load": self.load_model, "run": self.run_model}

    def list_adapters(self, request: Message) -> Message:
        self.adapters = onnx_session.find_adapters()
        if not self.adapters:
            raise UserError("WebGPU finds no adapter. It needs a Vulkan, Direct3D 12 or Metal driver.")
        if onnx_session.is_software(self.adapters[0]):
            threading.Thread(target=_send_heartbeats, daemon=True).start()
        return {"adapters": [onnx_session.describe_adapter(adapter) for adapter in self.adapters]}

    def load_model(self, request: Message) -> Message:
        self.session = onnx_session.create_session(Path(request["path"]), self.adapters[0])
        return {}

    def run_model(self, request: Message) -> Message:
        directory = Path(request["directory"])
        inputs = {name: np.load(directory / f"{name}.npy") for name in request["inputs"]}
        outputs = onnx_session.run_graph(self.session, request["output"], inputs)
        for index, values in enumerate(outputs):
            np.save(directory / f"output_{index}.npy", values)
        return {"output_count": len(outputs)}


if __name__ == "__main__":
    worker = WebGpuWorker()
    worker_process.serve_requests(lambda request: worker.handlers[request["command"]](request))
