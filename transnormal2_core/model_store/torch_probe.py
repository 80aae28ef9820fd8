"""Ruling out a torch GPU without importing torch, which takes several seconds."""

import ctypes
import importlib.util
import runpy
import sys
from pathlib import Path


def _has_cuda_driver() -> bool:
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return True


def torch_may_have_gpu() -> bool:
    """Return False only if torch is absent, is a CPU build, or is a CUDA build on a machine without the driver."""
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        return False
    version_path = Path(spec.origin).with_name("version.py")
    if sys.platform == "darwin" or not version_path.is_file():  # Every macOS build has MPS.
        return True
    build = runpy.run_path(str(version_path))
    return bool(build.get("hip") or (build.get("cuda") and _has_cuda_driver()))
