"""The PSNR of images without glass, such as the variant `without`. They get the fewest samples per pixel."""

import argparse
import os
import sys
from dataclasses import replace

import numpy as np

from datagen.blender.capture import render_rgb_views
from datagen.blender.compat import get_cycles_settings
from datagen.blender.scene_context import SceneContext
from datagen.blender.undo_stack import UndoStack
from datagen.quality import Quality
from datagen.recipe import load_recipe

from .plain_cycles import hide_glass
from .reference_crops import CROP_INTERIOR, CROP_SIZE, crop_view, iter_scene_contexts

SEED = 717171  # No quality setting was tuned on this seed.
SCENE_COUNT = 5
_QUALITIES = "draft", "standard"
_CONVERGED_QUALITY = Quality(384, 384, "ACCURATE", 4096)


def measure_psnrs(context: SceneContext, size: int) -> list[float]:
    """Return the PSNR of each quality, in a crop at the centre of the frame."""
    (view,) = context.find_views([0])
    centre = slice((size - CROP_SIZE) // 2, None)
    assert view is not None
    base_qualities = (
        replace(context, recipe=replace(context.recipe, quality=name)).get_quality() for name in _QUALITIES
    )
    qualities = [replace(quality.adapt_to_size(size, size), scales_with_size=False) for quality in base_qualities]
    with UndoStack() as undo_stack:
        hide_glass(undo_stack, context)
        views = [crop_view(undo_stack, context, view, (centre, centre))]
        empty_masks = [np.zeros((CROP_SIZE, CROP_SIZE), bool)]
        images = [
            render_rgb_views(context.scene, quality, views, context.view_layer, empty_masks)[0] for quality in qualities
        ]
        undo_stack.set_properties(get_cycles_settings(context.scene), seed=7)
        (converged,) = render_rgb_views(context.scene, _CONVERGED_QUALITY, views, context.view_layer, empty_masks)
    return [-10 * np.log10(np.square(image / 255 - converged / 255)[CROP_INTERIOR].mean()) for image in images]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=512)
    size = parser.parse_args().size
    for preset in ("mixed", "room"):
        recipe = load_recipe(preset=preset, seed=SEED, scenes=SCENE_COUNT, views=1, width=size, height=size)
        results = np.array([measure_psnrs(context, size) for context in iter_scene_contexts(recipe)])
        for name, values in zip(_QUALITIES, results.T, strict=True):
            print(f"{preset}, {name}: {values.mean():.1f} dB (worst scene {values.min():.1f})", flush=True)


if __name__ == "__main__":
    main()
    sys.stdout.flush()
    os._exit(0)  # The bpy module can hang in its clean-up.
