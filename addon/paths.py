"""The paths that jobs read and write."""

import itertools
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import bpy

from transnormal2_core.errors import UserError
from transnormal2_core.service import video_codecs
from transnormal2_core.version import __version__


def get_user_directory() -> Path | None:
    """Return the extension's writable directory, or None if the add-on runs from the source tree."""
    package = str(__package__)
    return Path(bpy.utils.extension_path_user(package, create=True)) if package.startswith("bl_ext.") else None


def get_codecs_directory() -> Path | None:
    user_directory = get_user_directory()
    return user_directory / f"codecs-{__version__}" if user_directory else None


def find_codec_packages() -> Path | None:
    """Return the directory of the downloaded video codecs, if they have been downloaded."""
    directory = get_codecs_directory()
    return video_codecs.find_packages_directory(directory) if directory else None


def resolve_path(blender_path: str) -> Path:
    """Return the absolute form of a path from a panel, which may start with `//` or `~`."""
    if blender_path.startswith("//") and not bpy.data.filepath:
        raise UserError(
            f"The path '{blender_path}' is relative to this file, which is not saved. "
            "Save the file, or choose an absolute path."
        )
    return Path(bpy.path.abspath(blender_path)).expanduser().resolve()


def resolve_directory(blender_path: str) -> Path:
    if not blender_path:
        raise UserError("Choose a folder first.")
    return resolve_path(blender_path)


def find_free_directory(parent: Path, name: str) -> Path:
    """Return the first of `<name>_001`, `<name>_002`, ... that does not exist in `parent`."""
    candidates = (parent / f"{name}_{index:03d}" for index in itertools.count(1))
    return next(path for path in candidates if not path.exists())


@contextmanager
def create_exchange_directory() -> Iterator[Path]:
    """Yield a temporary directory for the files that pass between the add-on and its workers."""
    with tempfile.TemporaryDirectory(prefix="transnormal2-", ignore_cleanup_errors=True) as name:
        yield Path(name)
