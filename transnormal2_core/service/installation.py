"""Installing packages that the extension's zip does not bundle, into a virtual environment."""

import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from ..errors import UserError
from ..runtime.worker_process import send_status

_READY_FILE = "ready"  # Written last, so that a cancelled installation does not count.


def get_interpreter_path(directory: Path) -> Path:
    return directory / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")


def is_installed(directory: Path) -> bool:
    return (directory / _READY_FILE).exists()


def read_last_line(log_path: Path) -> str:
    return log_path.read_text(encoding="utf-8", errors="replace").strip().splitlines()[-1]


def run_installation(directory: Path, commands: Mapping[str, list[str]], log_path: Path) -> None:
    """Run `commands`, which are keyed by their status text, and then mark `directory` as installed."""
    (directory / _READY_FILE).unlink(missing_ok=True)
    environment = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "PYTHONHOME")}
    with log_path.open("w", encoding="utf-8", buffering=1) as log_file:
        for index, (status, command) in enumerate(commands.items()):
            send_status(status, progress=index / len(commands))
            log_file.write(f"== {status}\n")
            process = subprocess.run(
                command, stdout=log_file, stderr=log_file, env=environment, cwd=log_path.parent, check=False
            )
            if process.returncode:
                raise UserError(f"{status} failed: {read_last_line(log_path)} The whole log is in {log_path}.")
    (directory / _READY_FILE).touch()
