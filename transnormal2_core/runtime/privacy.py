"""Paths as they appear in shared files: without the user's home directory or name."""

import os
from pathlib import Path, PureWindowsPath

from .files import JsonObject


def abbreviate_home(path: str) -> str:
    """Return `path` with `~` for the home directory, for a path that must still resolve."""
    if Path(path).is_absolute() and Path(path).is_relative_to(home := Path.home().resolve()):
        return Path("~", Path(path).relative_to(home)).as_posix()
    return path


def get_display_name(path: str | Path) -> str:
    """Return the last component of an absolute `path` of any platform, and a relative one or a hub id unchanged."""
    parsed = PureWindowsPath(path)  # It accepts both separators.
    if not parsed.root:
        return str(path)
    return "~" if Path(path) == Path.home() else parsed.name


def remove_private_paths(recipe: JsonObject) -> JsonObject:
    """Return `recipe` with only the last components of its absolute `assets` and `blend` paths."""
    return {**recipe, **{key: get_display_name(recipe[key]) for key in ("assets", "blend") if key in recipe}}


def relativize_path(path: str, start: Path) -> str:
    """Return the absolute `path` relative to `start`, or only its name if that would reveal the user name."""
    if not path or Path(path).anchor != start.anchor:
        return get_display_name(path)
    relative = Path(os.path.relpath(path, start))
    is_private = Path.home().name in relative.parts or Path(os.path.commonpath([path, start])) == Path(start.anchor)
    return get_display_name(path) if is_private else relative.as_posix()
