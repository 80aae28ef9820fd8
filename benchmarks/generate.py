"""Labelled samples per hour: `transnormal2 generate` against a plain Cycles script of equal PSNR.

Ours is timed as a user sees it, from starting Blender to the contact sheet. The baseline's time excludes Blender's
start and the camera search. With the defaults, a run takes about two core-hours at 256 x 256.
"""

import argparse
import dataclasses
import functools
import os
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import TextIO

import bpy
import numpy as np

from datagen.cli import DEVICES
from datagen.plan.schema import CameraSpec
from datagen.quality import round_to_power_of_two
from datagen.recipe import Recipe, load_recipe
from datagen.run import launcher
from transnormal2_core.dataset import storage
from transnormal2_core.imaging import image_io
from transnormal2_core.runtime.system import get_cpu_count

from . import plain_cycles
from .reference_crops import iter_scene_contexts, load_reference_crop, render_window
from .timing import measure_seconds

SEED = 616161  # No quality setting was tuned on this seed.
_CONVERGED_SAMPLE_FACTOR = 8  # Relative to the samples per pixel of `standard` on the glass.

SceneViews = list[list[CameraSpec | None]]


def detach_stdout() -> TextIO:
    """Return a stream to the standard output, and discard what Blender and the launcher print there."""
    stream = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    return stream


def time_generator(recipe: Recipe, output_directory: Path, options: launcher.WorkerOptions) -> float:
    return measure_seconds(lambda: launcher.generate_dataset(recipe, output_directory, options))


def match_quality(recipe: Recipe, dataset_directory: Path, device: str, output: TextIO) -> tuple[int, SceneViews]:
    """Return the samples per pixel at which the baseline matches both mean PSNRs of the dataset, and all views.

    The count comes from a line through the baseline's PSNR at powers of two, where Cycles samples best.
    """
    quality = recipe.get_quality().adapt_to_size(recipe.width, recipe.height)
    nearest_count = round_to_power_of_two(quality.glass_samples_per_pixel)
    sample_counts = [nearest_count // 2, nearest_count]
    scene_views = []
    psnrs: dict[str | int, list[np.ndarray]] = defaultdict(list)
    for context in iter_scene_contexts(recipe, device):
        key = storage.format_sample_key(context.scene_index, 0)
        scene_views.append(context.find_views(list(range(recipe.views))))
        view = scene_views[-1][0]
        assert view is not None
        plain_cycles.configure_cycles(context)
        glass_mask = storage.read_labels(dataset_directory, key).transparent
        crop = load_reference_crop(context, view, glass_mask, _CONVERGED_SAMPLE_FACTOR * nearest_count)
        image = image_io.read_image(storage.get_field_path(dataset_directory, key, "rgb.png"), "uint8")
        psnrs[recipe.quality].append(crop.compute_psnr(image[crop.window]))
        for count in sample_counts:
            psnrs[count].append(crop.compute_psnr(render_window(context, view, crop.window, count)))
    means = {name: np.mean(values, axis=0) for name, values in psnrs.items()}
    for name, (frame_psnr, glass_psnr) in means.items():
        worst_psnr = np.min(psnrs[name], axis=0)[0]
        print(f"PSNR of {name}: {frame_psnr:.1f} dB (worst {worst_psnr:.1f}), glass {glass_psnr:.1f} dB", file=output)
    slopes, offsets = np.polyfit(np.log2(sample_counts), [means[count] for count in sample_counts], 1)
    frame_count, glass_count = 2 ** ((means[recipe.quality] - offsets) / slopes)
    print(f"The baseline needs {frame_count:.0f} samples for all pixels, and {glass_count:.0f} for glass.", file=output)
    return int(max(frame_count, glass_count)), scene_views


def time_baseline(
    recipe: Recipe, scene_views: SceneViews, samples_per_pixel: int, output_directory: Path, device: str
) -> tuple[float, float]:
    """Return the seconds without the recipe's variants, and with them."""
    start_time = time.perf_counter()
    variant_seconds = 0.0
    for context, views in zip(iter_scene_contexts(recipe, device), scene_views, strict=True):
        plain_cycles.configure_cycles(context)
        stem = output_directory / "baseline"
        for view in views:
            plain_cycles.write_sample(context, view, samples_per_pixel, stem)
        if recipe.variants:
            variant_seconds += measure_seconds(
                functools.partial(plain_cycles.write_variants, context, views, samples_per_pixel, stem)
            )
    total_seconds = time.perf_counter() - start_time
    return total_seconds - variant_seconds, total_seconds


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=256)
    parser.add_argument("--scenes", type=int, default=20)
    parser.add_argument("--views", type=int, default=4)
    parser.add_argument("--variants", action="store_true", help="also time both with `changed` and `without`")
    parser.add_argument("--device", choices=DEVICES, default="cpu")
    parser.add_argument("--workers", type=int, nargs="+", default=[], metavar="N", help="also time these worker counts")
    return parser.parse_args()


def main() -> None:
    options = parse_arguments()
    output = detach_stdout()
    size = options.size
    recipe = load_recipe(
        seed=SEED, scenes=options.scenes, views=options.views, width=size, height=size, materials={"clay": 0}
    )
    full_recipe = dataclasses.replace(recipe, variants=("changed", "without") if options.variants else ())
    default_options = launcher.WorkerOptions(options.device)
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        durations = {"Plain": time_generator(recipe, directory / "plain", default_options)}
        for worker_count in options.workers:
            worker_options = launcher.WorkerOptions(options.device, worker_count)
            seconds = time_generator(recipe, directory / f"workers-{worker_count}", worker_options)
            durations[f"With {worker_count} worker(s)"] = seconds
        samples_per_pixel, scene_views = match_quality(recipe, directory / "plain", options.device, output)
        plain_seconds, full_seconds = time_baseline(
            full_recipe, scene_views, samples_per_pixel, directory, options.device
        )
        rows = [(name, seconds, plain_seconds) for name, seconds in durations.items()]
        if options.variants:
            seconds = time_generator(full_recipe, directory / "variants", default_options)
            rows.append(("With variants", seconds, full_seconds))
    print(
        f"{recipe.scenes} scenes of {recipe.views} view(s) at {size} x {size} on {options.device} with "
        f"{get_cpu_count()} core(s), Blender {bpy.app.version_string}. Baseline: {samples_per_pixel} samples.",
        file=output,
    )
    hourly_factor = 3600 * recipe.scenes * recipe.views
    for name, seconds, baseline_seconds in rows:
        rates = f"{hourly_factor / baseline_seconds:.0f} -> {hourly_factor / seconds:.0f} samples per hour"
        print(f"{name}: {rates}, {baseline_seconds / seconds:.2f} times", file=output)


if __name__ == "__main__":
    main()
    sys.stdout.flush()
    os._exit(0)  # The bpy module can hang in its clean-up.
