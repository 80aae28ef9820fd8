"""Atomic writes, JSON files and directory traversal."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..errors import UserError

PARTIAL_PREFIX = ".partial-"

# A JSON object or TOML table without a fixed schema. One that has a schema is a TypedDict.
JsonObject = dict[str, Any]


def _publish_exclusively(partial_path: Path, path: Path) -> None:
    try:
        os.link(partial_path, path)
    except FileExistsError:
        raise
    except OSError:  # exFAT and some network file systems have no hard links. There, `path` is briefly empty.
        path.touch(exist_ok=False)
        partial_path.replace(path)


@contextmanager
def atomic_write(path: Path, exclusive: bool = False) -> Iterator[Path]:
    """Yield a hidden temporary path in the directory of `path`, which replaces `path` only if the block succeeds.

    With `exclusive`, an existing `path` raises FileExistsError instead.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial_path = path.with_name(f"{PARTIAL_PREFIX}{uuid.uuid4().hex[:12]}{path.suffix}")
    try:
        yield partial_path
        if exclusive:
            _publish_exclusively(partial_path, path)
        else:
            partial_path.replace(path)
    finally:
        partial_path.unlink(missing_ok=True)


def write_text(path: Path, text: str, exclusive: bool = False) -> None:
    """Write UTF-8 text atomically, without newline translation."""
    with atomic_write(path, exclusive) as partial_path:
        partial_path.write_text(text, encoding="utf-8", newline="")


def write_json(path: Path, value: object, exclusive: bool = False) -> None:
    write_text(path, json.dumps(value, indent=1, allow_nan=False) + "\n", exclusive)


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON: {error}") from error


def hash_file(path: Path) -> str:
    """Return the SHA-256 digest of the file's content, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def iter_files(directory: Path, suffixes: tuple[str, ...] = ("",)) -> Iterator[Path]:
    """Yield the files under `directory` whose lower-case names end with one of `suffixes`, sorted by name.

    Hidden entries are skipped. Symbolic links are followed, and no directory is visited twice.
    """
    visited: set[str] = set()
    for parent, directory_names, file_names in os.walk(directory, followlinks=True):
        real_path = os.path.realpath(parent)
        if real_path in visited:
            directory_names.clear()
            continue
        visited.add(real_path)
        directory_names[:] = sorted(name for name in directory_names if not name.startswith(".") and name != "__MACOSX")
        for name in sorted(file_names):
            if not name.startswith(".") and name.lower().endswith(suffixes):
                yield Path(parent, name)


def check_output_directory(directory: Path, marker_name: str, description: str) -> None:
    """Raise if `directory` contains files but not `marker_name`, which identifies earlier output of this kind."""
    if directory.exists() and not (directory / marker_name).exists() and next(iter_files(directory), None) is not None:
        raise UserError(f"{directory} already holds files and is not {description}. Choose a new or empty directory.")


def remove_partial_files(directory: Path) -> None:
    """Delete the temporary files of a killed `atomic_write`. No other process may be writing to `directory`."""
    for partial_path in directory.glob(f"{PARTIAL_PREFIX}*"):
        partial_path.unlink(missing_ok=True)
