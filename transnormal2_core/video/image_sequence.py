"""Numbered image files as a `FrameSource`."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ..errors import UserError
from ..imaging.photo_formats import PHOTO_SUFFIXES
from ..imaging.photos import read_photo
from ..runtime.files import hash_file
from .frame_source import FrameInfo, FrameSource

logger = logging.getLogger(__name__)

_NUMBERED_STEM = re.compile(r"(.*?)(\d+)(\D*)")  # As in Blender, the last number is the frame's.
_NUMBER_PLACEHOLDER = "#"


class ImageSequence(FrameSource):
    def __init__(self, name: str, paths: list[Path]) -> None:
        self.name = name
        self.frame_count = len(paths)
        self._frames = [FrameInfo(path.stem, path, hash_file(path)) for path in paths]
        self._paths = set(paths)

    def contains_file(self, path: Path) -> bool:
        return path.parent.resolve() / path.name in self._paths

    def get_frame_info(self, index: int) -> FrameInfo:
        return self._frames[index]

    def iter_frames(self, start_index: int = 0) -> Iterator[np.ndarray]:
        return (read_photo(frame.path) for frame in self._frames[start_index:])


def _parse_frame_name(path: Path) -> tuple[str, int] | None:
    """Return the pattern, such as `shot_#.png`, and the frame number of a numbered image's path."""
    match = _NUMBERED_STEM.fullmatch(path.stem)
    if not match or path.name.startswith(".") or path.suffix.lower() not in PHOTO_SUFFIXES:
        return None
    return f"{match[1]}{_NUMBER_PLACEHOLDER}{match[3]}{path.suffix.lower()}", int(match[2])


def _find_sequences(directory: Path) -> dict[str, list[tuple[int, Path]]]:
    """Return `{pattern: [(frame number, path)]}` for the images directly in `directory`."""
    sequences = defaultdict(list)
    for path in directory.iterdir():
        if (parsed := _parse_frame_name(path)) and path.is_file():
            sequences[parsed[0]].append((parsed[1], path))
    return sequences


def _select_pattern(path: Path, patterns: list[str]) -> str:
    if not path.is_dir():
        if parsed := _parse_frame_name(path):
            return parsed[0]
        raise UserError(f"{path} is neither a video nor an image with a frame number in its name.")
    # Beside `shot_#.png`, a sequence such as `shot_#_normal.exr` is derived from it.
    derived_prefixes = tuple(f"{Path(pattern).stem}_" for pattern in patterns)
    patterns = [pattern for pattern in patterns if not pattern.startswith(derived_prefixes)]
    if not patterns:
        raise UserError(f"{path} contains no numbered images, such as frame_0001.png.")
    if len(patterns) > 1:
        raise UserError(
            f"{path} contains {len(patterns)} sequences, such as {patterns[0]} and {patterns[1]}. "
            "Give one frame of the sequence to use."
        )
    return patterns[0]


def open_image_sequence(path: Path) -> ImageSequence:
    """Open the only sequence in the directory `path`, or the one that contains the image `path`."""
    directory = (path if path.is_dir() else path.parent).resolve()
    sequences = _find_sequences(directory)
    pattern = _select_pattern(path, sorted(sequences))
    frames = sorted(sequences[pattern])
    missing_count = frames[-1][0] - frames[0][0] + 1 - len(frames)
    if 0 < missing_count < len(frames):  # With more, the numbers are timestamps or every n-th frame.
        logger.warning("%s lacks %d frame number(s). The frames are joined.", directory / pattern, missing_count)
    prefix = pattern.rpartition(_NUMBER_PLACEHOLDER)[0].strip(" ._-")
    name = directory.name if path.is_dir() or not prefix else prefix
    return ImageSequence(name, [frame_path for _, frame_path in frames])
