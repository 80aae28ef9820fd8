"""Opening a video file or an image sequence as a `FrameSource`."""

from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path

from ..batch.inputs import make_names_unique
from ..errors import UserError
from ..imaging.photo_formats import is_video_file
from .frame_source import FrameSource
from .image_sequence import open_image_sequence


def open_frame_source(path: Path, frame_rate: Fraction | None = None) -> FrameSource:
    """Open a video file, a directory of numbered images, or the sequence that the numbered image `path` belongs to.

    `frame_rate`, in frames per second, replaces a video's own rate and an image sequence's default.
    """
    if not path.exists():
        raise UserError(f"{path} does not exist.")
    source: FrameSource
    if is_video_file(path):
        from .video_file import VideoFile  # An image sequence needs no codec library.

        source = VideoFile(path)
    else:
        source = open_image_sequence(path)
    source.frame_rate = frame_rate or source.frame_rate
    return source


def open_frame_sources(paths: Sequence[Path], frame_rate: Fraction | None, failures: list[str]) -> list[FrameSource]:
    """Open each distinct source under a unique name, and append the error of each unreadable one to `failures`."""
    sources: dict[Path, FrameSource] = {}
    for path in paths:
        # A shell pattern such as `shot/*.png` lists every frame of one sequence.
        if not any(source.contains_file(path) for source in sources.values()):
            try:
                source = open_frame_source(path, frame_rate)
                sources.setdefault(source.get_frame_info(0).path, source)
            except UserError as error:
                failures.append(str(error))
    names = make_names_unique([Path(source.name) for source in sources.values()], list(sources))
    for source, name in zip(sources.values(), names, strict=True):
        source.name = "_".join(name.parts)
    return list(sources.values())
