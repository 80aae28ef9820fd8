"""What the variant `sensor` measures on glass and elsewhere, beside ClearGrasp's real RealSense D435 frames."""

import argparse
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from datagen.asset_library import AssetLibrary
from datagen.blender.capture import capture_views
from datagen.blender.samples import VARIANT_RENDERERS, ViewBatch
from datagen.recipe import load_recipe
from transnormal2_core.imaging import image_io

from .reference_crops import iter_scene_contexts

SEED = 535353
_TOLERANCE = 0.01  # Metres.
_D435_SIZE = (1280, 720)
_D435_FOCAL_LENGTH = 921


class Frame(NamedTuple):
    sensor_depth: np.ndarray
    true_depth: np.ndarray
    is_glass: np.ndarray


def iter_real_frames(directory: Path) -> Iterator[Frame]:
    """The true depth of a frame is the same camera's measurement of painted copies of the glass objects."""
    for mask_path in sorted(directory.glob("*-mask.png")):
        sensor_depth, true_depth = (
            np.nan_to_num(image_io.read_image(Path(str(mask_path).replace("mask.png", f"{name}-depth-img.exr"))))
            for name in ("transparent", "opaque")
        )
        yield Frame(sensor_depth[..., 0], true_depth[..., 0], image_io.read_mask(mask_path))


def iter_simulated_frames(scene_count: int, scale: float) -> Iterator[Frame]:
    """Yield views like ClearGrasp's: empty, clear vessels on a table, seen from above at about 0.6 m."""
    width, height = (round(side * scale) for side in _D435_SIZE)
    focal_length = _D435_FOCAL_LENGTH * scale
    camera = {"intrinsics": [focal_length, focal_length, width / 2, height / 2], "distance": [0.5, 0.7]}
    recipe = load_recipe(
        preset="tabletop",
        seed=SEED,
        scenes=scene_count,
        width=width,
        height=height,
        camera={**camera, "elevation": [35, 65]},
        objects={"filled": 0, "labelled": 0},
        materials={"frosted": 0, "tinted": 0},
    )
    for context in iter_scene_contexts(recipe):
        views = context.find_views([0])
        captures = capture_views(context.scene, None, views, context.view_layer)
        (images,) = VARIANT_RENDERERS["sensor"](ViewBatch(context, AssetLibrary(), [0], views, captures))
        yield Frame(images["sensor_depth.exr"], captures[0].labels.depth, captures[0].labels.transparent)


def print_fractions(name: str, frames: Iterable[Frame]) -> None:
    sensor_depth, true_depth, is_glass = (np.concatenate(arrays, axis=None) for arrays in zip(*frames, strict=True))
    error = sensor_depth - true_depth
    is_measured = sensor_depth > 0
    outcomes = {
        "missing": ~is_measured,
        "behind": is_measured & (error > _TOLERANCE),
        "correct": is_measured & (np.abs(error) <= _TOLERANCE),
        "in front": is_measured & (error < -_TOLERANCE),
    }
    for region, mask in (("glass", is_glass), ("opaque", ~is_glass)):
        fractions = (f"{outcome} {values[mask & (true_depth > 0)].mean():.1%}" for outcome, values in outcomes.items())
        print(f"{name}, {region}: {', '.join(fractions)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("real_directory", type=Path, help="ClearGrasp's real-val/d435")
    parser.add_argument("--scenes", type=int, default=6)
    parser.add_argument("--scale", type=float, default=0.5, help="of the D435's 1280 x 720 pixels")
    options = parser.parse_args()
    print_fractions("real", iter_real_frames(options.real_directory))
    print_fractions("simulated", iter_simulated_frames(options.scenes, options.scale))


if __name__ == "__main__":
    main()
    sys.stdout.flush()
    os._exit(0)  # The bpy module can hang in its clean-up.
