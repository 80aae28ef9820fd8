"""ONNX Runtime sessions on the CPU and on WebGPU."""

from __future__ import annotations

import os
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np

from ..errors import UserError
from ..runtime.system import get_cpu_count

if TYPE_CHECKING:
    from onnxruntime import InferenceSession, OrtEpDevice

_WEBGPU_PROVIDER = "WebGpuExecutionProvider"


def _import_onnxruntime() -> ModuleType:
    """Import it with telemetry off. It and its WebGPU provider read the variable when they load."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime


def find_adapters() -> list[OrtEpDevice]:
    """Register the WebGPU provider and return its devices, discrete GPUs first. Call it once in a process."""
    onnxruntime = _import_onnxruntime()
    import onnxruntime_ep_webgpu

    onnxruntime.register_execution_provider_library("webgpu", onnxruntime_ep_webgpu.get_library_path())
    adapters = [device for device in onnxruntime.get_ep_devices() if device.ep_name == _WEBGPU_PROVIDER]
    return sorted(adapters, key=lambda adapter: adapter.device.metadata.get("Discrete") != "1")


def is_software(adapter: OrtEpDevice) -> bool:
    return bool(adapter.device.type == _import_onnxruntime().OrtHardwareDeviceType.CPU)


def describe_adapter(adapter: OrtEpDevice) -> str:
    if is_software(adapter):
        return "software driver"
    hardware = adapter.device
    return hardware.metadata.get("Description") or f"{hardware.vendor} {hardware.device_id:#06x}".strip()


def create_session(path: Path, adapter: OrtEpDevice | None = None) -> InferenceSession:
    """Load the model at `path` onto `adapter`, or onto the CPU if that is None."""
    onnxruntime = _import_onnxruntime()
    session_options = onnxruntime.SessionOptions()
    session_options.intra_op_num_threads = get_cpu_count()
    session_options.add_session_config_entry(
        "session.intra_op.allow_spinning", "0"
    )  # Cycles may be rendering beside it.
    session_options.enable_mem_pattern = False  # It would keep a plan, and its memory, for each size ever seen.
    if adapter is not None:
        session_options.add_provider_for_devices([adapter], {})
        # By default, a provider that fails is silently replaced by the CPU's.
        return onnxruntime.InferenceSession(path, session_options, enable_fallback=False)
    try:
        return onnxruntime.InferenceSession(path, session_options, ["CPUExecutionProvider"])
    except Exception as error:  # The library's errors share no narrower base class.
        raise UserError(f"{path} is missing or damaged: {error}") from error


def run_graph(session: InferenceSession, output_name: str, inputs: dict[str, np.ndarray]) -> list[np.ndarray]:
    """Return the output `output_name`, followed by `auxiliary` if the model has it."""
    return session.run(
        [output.name for output in session.get_outputs() if output.name in (output_name, "auxiliary")], inputs
    )
