"""One writer at a time for an output directory."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from ..errors import UserError

_LOCK_FILE = ".transnormal2-lock"


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Create `directory` and hold its lock, or raise at once. The system releases the lock of a killed process."""
    directory.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(directory / _LOCK_FILE)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout as error:
        raise UserError(
            f"Another run is writing to {directory}. Wait for it to end, or choose another --out."
        ) from error
    try:
        yield
    finally:
        lock.release()
