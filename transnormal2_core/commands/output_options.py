"""The options of `predict` that select its outputs, and those for a depth sensor."""

import argparse
import math
import re
from collections.abc import Sequence
from pathlib import Path

from ..errors import make_unknown_name_error, raise_first_violation

FORMATS = ("png", "exr", "npy")
OUTPUT_NAMES = ("normal", "mask", "boundary", "confidence", "depth", "points", "mesh")
GEOMETRY_OUTPUT_NAMES = frozenset({"depth", "points", "mesh"})


def add_output_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("outputs and depth")
    group.add_argument(
        "--outputs", metavar="LIST", help=f"any of {','.join(OUTPUT_NAMES)} (default: normal, and depth with --depth)"
    )
    group.add_argument("--save-mask", action="store_true", help="add mask, <stem>_transparent.png, to the outputs")
    group.add_argument(
        "--depth", type=Path, metavar="FILE_OR_DIR", help="a sensor's depth, aligned to the image, to complete on glass"
    )
    group.add_argument(
        "--depth-scale",
        type=float,
        metavar="METERS",
        help="meters per unit of --depth (default: 0.001 for integers, 1 for floats)",
    )
    group.add_argument("--intrinsics", metavar="FX,FY,CX,CY", help="in pixels, or a RealSense, ROS or BOP camera file")


def parse_choices(text: str, category: str, choices: Sequence[str]) -> list[str]:
    """Return the distinct names in a list such as `png, .EXR`."""
    names = list(dict.fromkeys(name.lstrip(".") for name in re.split(r"[,;\s]+", text.lower()) if name))
    for name in names or [""]:
        if name not in choices:
            raise make_unknown_name_error(category, name, choices)
    return names


def select_output_names(options: argparse.Namespace, has_videos: bool) -> list[str]:
    """Return the requested outputs. Raise if an option contradicts another or would have no effect."""
    default = "normal,depth" if options.depth else "normal"
    text = default if options.outputs is None else options.outputs
    names = parse_choices(f"{text},mask" if options.save_mask else text, "output", OUTPUT_NAMES)
    has_geometry = not GEOMETRY_OUTPUT_NAMES.isdisjoint(names)
    scale = options.depth_scale
    raise_first_violation(
        {
            "For a video or sequence, --outputs is normal or normal,mask, and --depth is not supported.": (
                has_videos and set(names) - {"mask"} != {"normal"}
            ),
            "--depth needs --intrinsics: fx,fy,cx,cy in pixels, or a camera file.": (
                options.depth and not options.intrinsics
            ),
            "--depth and --intrinsics have no effect unless --outputs has depth, points or mesh.": (
                options.intrinsics and not has_geometry
            ),
            "--depth-scale needs --depth.": scale is not None and not options.depth,
            f"--depth-scale must be a positive number of meters, got {scale}.": (
                scale is not None and not 0 < scale < math.inf
            ),
        }
    )
    return names
