"""Installing the GPU engine: this package with torch, in a separate virtual environment."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from ..version import __version__
from .installation import get_interpreter_path, is_installed, run_installation

_MIN_CUDA_13_CAPABILITY = 7.5
_SMOKE_TEST = (
    "from transnormal2_core.model_store.devices import describe_device, select_device;"
    "print('torch on', describe_device(select_device('auto')))"
)


def find_interpreter(engine_directory: Path) -> Path | None:
    """Return the engine's Python, or None until `install_engine` has finished."""
    return get_interpreter_path(engine_directory) if is_installed(engine_directory) else None


def get_directory(user_directory: Path) -> Path:
    """Return where this release's engine is. On Windows, paths in Blender's directories would exceed 260 characters."""
    parent = Path(os.environ["LOCALAPPDATA"], "TransNormal2") if sys.platform == "win32" else user_directory
    return parent / f"engine-{__version__}"


def _select_torch_backend() -> str:
    """uv considers only the driver's version, but CUDA 13 has no kernels for older cards."""
    if not shutil.which("nvidia-smi"):
        return "auto"
    command = ["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"]
    output = subprocess.run(command, capture_output=True, text=True, check=False).stdout
    capabilities = map(float, re.findall(r"^\d+\.\d+$", output, re.MULTILINE))
    return "cu126" if any(capability < _MIN_CUDA_13_CAPABILITY for capability in capabilities) else "auto"


def _list_install_commands(engine_directory: Path, package: str) -> dict[str, list[str]]:
    """Return each command, keyed by its status text."""
    python = str(get_interpreter_path(engine_directory))
    requirement = f"{package}[flux,train]"
    commands = {"Creating the environment": [sys.executable, "-m", "venv", str(engine_directory)]}
    if shutil.which("nvidia-smi") or Path("/dev/kfd").exists():
        # uv selects the torch build that suits an NVIDIA or AMD driver. It gets the whole requirement, because
        # otherwise it may select an older torch, which pip would then replace with a CPU build.
        backend = f"--torch-backend={_select_torch_backend()}"
        commands["Installing uv"] = [python, "-m", "pip", "install", "uv"]
        commands["Installing torch"] = [python, "-m", "uv", "pip", "install", backend, requirement]
    commands["Installing the libraries"] = [python, "-m", "pip", "install", "--prefer-binary", requirement]
    commands["Testing torch"] = [python, "-c", _SMOKE_TEST]
    return commands


def install_engine(engine_directory: Path, package: str, log_path: Path) -> None:
    """Install `package`, the path of this project's wheel or source tree. All output goes to `log_path`."""
    run_installation(engine_directory, _list_install_commands(engine_directory, package), log_path)
