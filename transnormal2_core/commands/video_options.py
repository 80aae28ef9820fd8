"""The options of `predict` for video files and image sequences."""

import argparse
from fractions import Fraction
from pathlib import Path

from ..errors import UserError
from ..imaging.photo_formats import is_video_file

_MIN_FRAME_RATE = Fraction(1, 1000)
_MAX_FRAME_RATE = 1000


def _parse_frame_rate(text: str) -> Fraction:
    try:
        frame_rate = Fraction(text)
    except (ValueError, ZeroDivisionError):
        frame_rate = None
    if frame_rate is None or not _MIN_FRAME_RATE <= frame_rate <= _MAX_FRAME_RATE:
        raise argparse.ArgumentTypeError(
            f"must be from {_MIN_FRAME_RATE} to {_MAX_FRAME_RATE}, such as 30, 29.97 or 30000/1001; got '{text}'"
        )
    return frame_rate


def add_video_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("video")
    group.add_argument(
        "--sequence", action="store_true", help="each input is a directory of numbered frames, or one of those frames"
    )
    group.add_argument(
        "--no-deflicker", dest="deflicker", action="store_false", help="predict each frame independently of the others"
    )
    group.add_argument(
        "--fps", type=_parse_frame_rate, metavar="RATE", help="of the preview (default: the video's; 24 for a sequence)"
    )


def split_inputs(options: argparse.Namespace) -> tuple[list[Path], list[Path]]:
    """Return the inputs that are independent images or their directories, and those that are videos or sequences."""
    if options.sequence:
        image_paths = []
        video_paths = list(options.inputs)
    else:
        image_paths = [path for path in options.inputs if not is_video_file(path)]
        video_paths = [path for path in options.inputs if is_video_file(path)]
    if video_paths and options.mask:
        raise UserError(f"--mask applies to images, not to the video or sequence {video_paths[0]}. Use --domain.")
    return image_paths, video_paths
