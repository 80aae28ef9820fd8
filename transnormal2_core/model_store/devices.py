"""Selecting a torch device, and handling its out-of-memory errors."""

import gc
import logging
import shutil
from collections.abc import Callable
from typing import TypeVar

import psutil
import torch

from ..errors import UserError

logger = logging.getLogger(__name__)

T = TypeVar("T")

# Torch's CPU and MPS allocators and oneDNN raise a plain RuntimeError, which only its message identifies.
_OOM_MESSAGES = ("out of memory", "can't allocate memory", "not enough memory", "could not create a primitive")


def _get_cuda_build_advice() -> str:
    """Return how to install a CUDA build if torch ignores an NVIDIA GPU, as PyPI's does on Windows, or else ""."""
    if torch.version.cuda or torch.version.hip or not shutil.which("nvidia-smi"):
        return ""
    return (
        f"An NVIDIA driver is installed, but torch {torch.__version__} was built without CUDA. To use the GPU, run "
        '`uv pip install --reinstall --torch-backend=auto "torch>=2.13"`, and from then on `uv run --no-sync`.'
    )


def select_device(name: str) -> torch.device:
    """Return the torch device for a `--device` value. `auto` and `gpu` prefer CUDA to MPS."""
    if name == "webgpu":
        raise UserError(
            "The device 'webgpu' only predicts with lite models. Choose from: auto, cpu, cuda, cuda:N, mps."
        )
    device_counts = {"cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available()), "cpu": 1}
    best_type = next(device_type for device_type, count in device_counts.items() if count)
    if name == "auto" and best_type == "cpu" and (advice := _get_cuda_build_advice()):
        logger.warning(advice)
    if name == "auto" or (name == "gpu" and best_type != "cpu"):
        return torch.device(best_type)
    device_type, separator, index = name.partition(":")
    if (device_type not in device_counts and name != "gpu") or (separator and not index.isdecimal()):
        raise UserError(f"Unknown device '{name}'. Choose from: auto, cpu, gpu, webgpu, cuda, cuda:N, mps.")
    device_count = device_counts.get(device_type, 0)
    if not device_count:
        advice = _get_cuda_build_advice() or "Use --device cpu."
        raise UserError(f"The device '{name}' was requested, but torch {torch.__version__} finds none. {advice}")
    if int(index or 0) >= device_count:
        raise UserError(f"The device '{name}' was requested, but the last index is {device_type}:{device_count - 1}.")
    return torch.device(name)


def describe_device(device: torch.device) -> str:
    return f"{device} ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else str(device)


def prefers_bf16(device: torch.device) -> bool:
    """Return whether `device` is a GPU with native bf16. Torch's own query ignores the device's index."""
    return device.type == "cuda" and (bool(torch.version.hip) or torch.cuda.get_device_capability(device) >= (8, 0))


def cpu_has_bf16() -> bool:
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def get_free_memory_bytes(device: torch.device) -> int:
    return torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else psutil.virtual_memory().available


def empty_cache() -> None:
    gc.collect()
    torch.cuda.empty_cache()


def run_with_oom_handling(function: Callable[[], T], advice: str) -> T:
    """Call `function`. If memory runs out, free its tensors and raise a `UserError` that ends with `advice`."""
    try:
        return function()
    except (MemoryError, torch.OutOfMemoryError):
        pass
    except RuntimeError as error:
        if not any(message in str(error) for message in _OOM_MESSAGES):
            raise
    empty_cache()  # Outside the handler, whose traceback references the tensors.
    raise UserError(f"Out of memory. {advice}")
