"""The figures of the model card: a model's mean errors on generated scenes that `lite` never saw.

The scenes are rendered once, which takes about 25 core-minutes, and are kept in the cache.
"""

import argparse
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from datagen.recipe import load_recipe
from datagen.run import launcher
from transnormal2_core import load_predictor
from transnormal2_core.dataset import storage
from transnormal2_core.imaging import edges, metrics
from transnormal2_core.predictors.prediction import Prediction
from transnormal2_core.readers import Entry, Sample, open_dataset
from transnormal2_core.readers.sample import replace_name_suffix
from transnormal2_core.runtime.files import JsonObject, read_json
from transnormal2_core.runtime.system import get_cache_directory

HELD_OUT_FAMILIES = "faceted_tumbler", "reagent_bottle", "volumetric_flask"
_SUZANNE_SCRIPT = """
import bpy, os, sys
bpy.ops.wm.read_factory_settings(use_empty=True)
bpy.ops.mesh.primitive_monkey_add(size=0.1)
bpy.context.object.modifiers.new("Smooth", "SUBSURF").levels = 2
bpy.ops.object.shade_smooth()
for path in sys.argv[1:]:
    bpy.ops.wm.obj_export(filepath=path, export_materials=False)
os._exit(0)
"""


def _write_suzanne_meshes(directory: Path) -> str:
    paths = directory / "glass_suzanne.obj", directory / "opaque" / "opaque_suzanne.obj"
    if not paths[1].exists():
        paths[1].parent.mkdir(parents=True, exist_ok=True)
        subprocess.run([sys.executable, "-c", _SUZANNE_SCRIPT, *paths], check=True, stdout=subprocess.DEVNULL)
    return str(directory)


def iter_scene_sets() -> Iterator[tuple[str, list[Entry]]]:
    directory = get_cache_directory() / "benchmarks" / "lite"
    scene_sets: dict[str, JsonObject] = {
        "mixed": {"seed": 901, "scenes": 100},
        "benches": {"seed": 902, "scenes": 12, "preset": "tn-syn", "variants": []},
        "suzanne": {
            "seed": 903,
            "scenes": 12,
            "assets": _write_suzanne_meshes(directory / "meshes"),
            "stages": {"bin": 0, "room": 0},
            "objects": {"glass": [1, 2], "clutter": [1, 2], "from_assets": 1, "asset_scale": [0.85, 1.25]},
            "camera": {"distance": [0.3, 0.7]},
        },
        "interiors": {"seed": 904, "scenes": 12, "preset": "interior", "samples": 5},
    }
    for name, overrides in scene_sets.items():
        recipe = load_recipe(views=1, width=512, height=512, quality="draft", **overrides)
        launcher.generate_dataset(recipe, directory / name, launcher.WorkerOptions("cpu"))
        yield name, open_dataset(directory / name).entries


def compute_regions(name: str, entry: Entry, sample: Sample) -> dict[str, np.ndarray]:
    assert sample.transparent is not None and sample.instance is not None
    instance = sample.instance
    glass = sample.transparent

    def select_instances(*kinds: str) -> np.ndarray:
        return np.isin(instance, [obj["id"] for obj in sample.objects if obj["kind"] in kinds])

    if name == "suzanne":
        return {"glass": select_instances("glass_suzanne"), "opaque": select_instances("opaque_suzanne")}
    regions = {"all pixels": sample.get_valid_mask(), "glass": glass}
    if name == "mixed":
        environment = read_json(replace_name_suffix(entry.image, "rgb.png", storage.META_FIELD))["stage"]
        regions |= {
            f"glass, {environment}": glass,
            "glass of the families kept out": glass & select_instances(*HELD_OUT_FAMILIES),
        }
    return regions


def score_auxiliary_maps(prediction: Prediction, sample: Sample, errors: np.ndarray) -> dict[str, tuple[float, float]]:
    """Return the numerator and the denominator of each figure."""
    if prediction.boundary is None or prediction.relative_depth is None or prediction.expected_error is None:
        return {}
    assert sample.depth is not None
    valid_mask = sample.get_valid_mask()
    predicted = prediction.boundary > 0.5
    target = edges.find_occlusion_boundaries(sample.depth)
    ratios = prediction.relative_depth[valid_mask] / sample.depth[valid_mask]
    is_confident = valid_mask & (prediction.expected_error <= np.median(prediction.expected_error[valid_mask]))
    return {
        "boundary F1": (2 * (predicted & target).sum(), predicted.sum() + target.sum()),
        "relative depth error, in per cent": (100 * np.abs(ratios / np.median(ratios) - 1).sum(), valid_mask.sum()),
        "expected error, in degrees": (prediction.expected_error[valid_mask].sum(), valid_mask.sum()),
        "the more confident half, in degrees": (errors[is_confident].sum(), is_confident.sum()),
    }


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", default="lite")
    parser.add_argument("--device", default="auto")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_model_arguments(parser)
    options = parser.parse_args()
    predictor = load_predictor(options.model, device=options.device)
    for name, entries in iter_scene_sets():
        totals: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(2))
        for entry in entries:
            sample = entry.read()
            prediction = predictor(sample.get_aligned_rgb())
            errors = metrics.compute_angular_errors(prediction.normal, sample.normal)
            for region, mask in compute_regions(name, entry, sample).items():
                totals[f"{region}, in degrees"] += errors[mask].sum(), mask.sum()
            if prediction.transparent is not None:
                masks = np.array([prediction.transparent, sample.transparent])
                totals["the mask's IoU"] += masks.all(axis=0).sum(), masks.any(axis=0).sum()
            for label, pair in score_auxiliary_maps(prediction, sample, errors).items():
                totals[label] += pair
        for label, (total, count) in sorted(totals.items()):
            print(f"{name}: {label}: {total / count:.2f} ({count:,.0f} pixels)", flush=True)


if __name__ == "__main__":
    main()
