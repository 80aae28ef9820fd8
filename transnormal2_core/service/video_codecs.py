"""Installing PyAV, which reads and writes video files. At 35 MB it is downloaded on request instead of bundled."""

import importlib.metadata
import re
import sys
from pathlib import Path

from .installation import get_interpreter_path, is_installed, run_installation

_PACKAGES_DIRECTORY = "packages"


def _get_requirement() -> str:
    """Return PyAV's name and version range from this project's metadata."""
    requirements = importlib.metadata.requires("transnormal2-blender") or []
    return next(entry for entry in requirements if re.match(r"av\W", entry)).partition(";")[0]


def find_packages_directory(directory: Path) -> Path | None:
    """Return what to add to the import path, or None until `install_codecs` has finished."""
    return directory / _PACKAGES_DIRECTORY if is_installed(directory) else None


def install_codecs(directory: Path, log_path: Path) -> None:
    pip = [str(get_interpreter_path(directory)), "-m", "pip", "--disable-pip-version-check"]
    options = ["--upgrade", "--no-deps", "--only-binary=:all:", "--target", str(directory / _PACKAGES_DIRECTORY)]
    commands = {
        "Preparing pip": [sys.executable, "-m", "venv", str(directory)],  # Not every build of Blender has pip.
        "Downloading the codecs": [*pip, "install", *options, _get_requirement()],
    }
    run_installation(directory, commands, log_path)
