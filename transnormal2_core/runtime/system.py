"""The machine's CPU count and the cache directory."""

import os
from pathlib import Path

GB = 1e9


def get_cpu_count() -> int:
    """Return the number of CPUs that this process may use. Slurm and containers grant fewer than the machine has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def get_cache_directory() -> Path:
    """Return the directory for data that can be recreated: encoded prompts, ONNX exports and download listings."""
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("TRANSNORMAL2_CACHE") or user_cache / "transnormal2")
