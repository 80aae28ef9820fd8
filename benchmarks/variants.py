"""The CPU time of each variant, relative to a plain sample: its view search, labels and image at standard quality."""

import argparse
import os
import sys
from collections import defaultdict
from dataclasses import replace

from datagen.asset_library import AssetLibrary
from datagen.blender.capture import capture_views
from datagen.blender.samples import VARIANT_RENDERERS, ViewBatch
from datagen.recipe import load_recipe

from .reference_crops import iter_scene_contexts

SEED = 424242


def get_cpu_seconds() -> float:
    """Return the user and system time of this process and of its finished children, such as the stereo matcher."""
    return sum(os.times()[:4])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("variants", nargs="+", choices=VARIANT_RENDERERS)
    parser.add_argument("--size", type=int, default=256)
    parser.add_argument("--scenes", type=int, default=3)
    parser.add_argument("--caustics", action="store_true", help="also time a plain sample with `light.caustics`")
    options = parser.parse_args()
    camera = {"path": "flow" in options.variants}
    recipe = load_recipe(seed=SEED, scenes=options.scenes, width=options.size, height=options.size, camera=camera)
    seconds: dict[str, float] = defaultdict(float)
    for context in iter_scene_contexts(recipe):
        context.scene.render.use_persistent_data = True
        start = get_cpu_seconds()
        views = context.find_views([0])
        captures = capture_views(context.scene, context.get_quality(), views, context.view_layer)
        seconds["plain"] += get_cpu_seconds() - start
        for variant in options.variants:
            start = get_cpu_seconds()
            VARIANT_RENDERERS[variant](ViewBatch(context, AssetLibrary(), [0], views, captures))
            seconds[variant] += get_cpu_seconds() - start
    if options.caustics:
        for context in iter_scene_contexts(replace(recipe, light=replace(recipe.light, caustics=1))):
            start = get_cpu_seconds()
            capture_views(context.scene, context.get_quality(), context.find_views([0]), context.view_layer)
            seconds["caustics"] += get_cpu_seconds() - start
    for name, total in seconds.items():
        print(f"{name}: {total / options.scenes:.2f} CPU seconds a sample, {total / seconds['plain']:.1%} of plain")


if __name__ == "__main__":
    main()
    sys.stdout.flush()
    os._exit(0)  # The bpy module can hang in its clean-up.
