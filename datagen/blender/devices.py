"""Selecting the device that Cycles renders on."""

import logging
import os
from typing import Any, Protocol

import bpy

from transnormal2_core.errors import UserError

from .compat import get_cycles_settings

BACKENDS = ("OPTIX", "CUDA", "HIP", "METAL", "ONEAPI")  # In order of preference.

logger = logging.getLogger(__name__)


class CyclesDevice(Protocol):
    id: str
    name: str
    type: str  # "CPU" or one of `BACKENDS`.


def _get_cycles_preferences() -> Any:
    """The Cycles add-on defines this class at run time, so the stubs have no type for it."""
    return bpy.context.preferences.addons["cycles"].preferences


def _select_backends(requested_device: str) -> tuple[str, ...]:
    if requested_device in ("auto", "gpu"):
        return BACKENDS
    return tuple(backend for backend in BACKENDS if backend == requested_device.upper())


def _list_gpus(requested_device: str) -> list[CyclesDevice]:
    """Return the GPUs that Cycles lists for the `--device` value, in the order of `BACKENDS`."""
    preferences = _get_cycles_preferences()
    built_backends = [entry[0] for entry in preferences.get_device_types(bpy.context)]
    return [
        device
        for backend in _select_backends(requested_device)
        if backend in built_backends
        for device in preferences.get_devices_for_type(backend)
        if device.type == backend
    ]


def _has_supported_driver(gpu: CyclesDevice) -> bool:
    """Blender 5.3 also lists GPUs whose driver is too old, and renders on the CPU if one is selected."""
    return getattr(gpu, "meets_driver_requirement", True)


def find_gpus(requested_device: str) -> list[CyclesDevice]:
    """Return the usable GPUs of the best backend that has any, among those that the `--device` value allows."""
    gpus = [gpu for gpu in _list_gpus(requested_device) if _has_supported_driver(gpu)]
    return [gpu for gpu in gpus if gpu.type == gpus[0].type]


def _report_missing_gpu(requested_device: str) -> None:
    """Raise UserError if `requested_device` requires a GPU. For `auto`, warn if only the driver is the obstacle."""
    if outdated_gpus := _list_gpus(requested_device):
        names = ", ".join(dict.fromkeys(gpu.name for gpu in outdated_gpus))
        reason = f"the driver of {names} is too old for Blender {bpy.app.version_string}"
        advice = "Update the driver, or use --device cpu."
    else:
        reason = f"Cycles finds none ({', '.join(_select_backends(requested_device))})"
        advice = "Use --device cpu."
    if requested_device not in ("auto", "cpu"):
        raise UserError(f"--device {requested_device} needs a GPU, but {reason}. {advice}")
    if outdated_gpus:
        logger.warning("Rendering on the CPU, because %s.", reason)


def share_gpu_memory(process_count: int) -> None:
    """Limit this process to its share of Cycles' path states, which take gigabytes however small the scene is."""
    if process_count > 1:
        os.environ.setdefault("CYCLES_CONCURRENT_STATES_FACTOR", str(1 / process_count))


def select_device(scene: bpy.types.Scene, requested_device: str, gpu_index: int = 0, thread_count: int = 0) -> str:
    """Make `scene` render on one GPU or on the CPU, and return the device's name.

    `gpu_index` wraps around the number of GPUs. A `thread_count` of 0 uses all cores.
    """
    gpus = find_gpus(requested_device)
    if not gpus:
        _report_missing_gpu(requested_device)
    scene.render.threads_mode = "FIXED" if thread_count else "AUTO"
    scene.render.threads = thread_count or 1
    get_cycles_settings(scene).device = "GPU" if gpus else "CPU"
    if not gpus:
        return "CPU"
    gpu = gpus[gpu_index % len(gpus)]
    preferences = _get_cycles_preferences()
    preferences.compute_device_type = gpu.type
    for device in preferences.devices:
        device.use = device.id == gpu.id
    get_cycles_settings(scene).denoising_use_gpu = True
    return f"{gpu.type} {gpu.name}"
