"""The figures of docs/depth.md: errors of depth completion on generated scenes, and its time at three sizes.

The scenes are rendered once, which takes about 5 core-minutes, and are kept in the cache. None was used in tuning.
"""

import argparse
import statistics
import time
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from datagen.recipe import load_recipe
from datagen.run import launcher
from transnormal2_core import load_predictor
from transnormal2_core.evaluation import tables
from transnormal2_core.evaluation.depth_scores import DepthMetrics, average_metrics, compute_depth_metrics
from transnormal2_core.imaging import edges, image_io
from transnormal2_core.imaging.depth_files import read_depth, resample_depth
from transnormal2_core.predictors.base import Predictor
from transnormal2_core.predictors.prediction import Prediction
from transnormal2_core.readers import Entry, Sample, open_dataset
from transnormal2_core.readers.sample import replace_name_suffix
from transnormal2_core.reconstruction.completion import complete_depth
from transnormal2_core.reconstruction.integration import estimate_depth
from transnormal2_core.reconstruction.mesh import create_mesh
from transnormal2_core.runtime.system import get_cache_directory

from .lite import add_model_arguments

TIMED_SIZES = (360, 640), (720, 1280), (2160, 3840)
TIMED_SCENE_COUNT = 3


def generate_scenes() -> list[Entry]:
    """Tables, floors, benches and bins at the distances and fields of view of a robot's camera."""
    directory = get_cache_directory() / "benchmarks" / "depth"
    recipe = load_recipe(
        seed=1702,
        scenes=20,
        views=1,
        width=640,
        height=360,
        quality="draft",
        variants=["without"],
        stages={"room": 0},
        camera={"focal_length": [24, 40], "elevation": [15, 80], "distance": [0.35, 1.0], "glass_share": [0.04, 0.35]},
    )
    launcher.generate_dataset(recipe, directory, launcher.WorkerOptions("cpu"))
    return open_dataset(directory).entries


def simulate_sensor(
    depth: np.ndarray, background: np.ndarray, glass: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return `depth` with the faults of a stereo camera. `background` is the depth of the scene without its glass."""
    height, width = depth.shape

    def sample_noise(column_count: int) -> np.ndarray:
        """Return smooth H x W noise with a standard deviation of about 1."""
        cells = rng.standard_normal((column_count * height // width, column_count, 1), np.float32)
        return 1.5 * image_io.resize_image(cells, height, width)[..., 0]

    refracted = depth + (background - depth) * np.clip(0.6 + 0.4 * sample_noise(30), 0, 1.3)
    sensor = np.where(glass, np.where(sample_noise(40) > 0, background, refracted), depth)
    halo = edges.dilate_mask(glass, round(0.006 * width)) & ~glass
    sensor *= np.where(halo & (sample_noise(50) > 0.6), 1 + 0.1 * sample_noise(60), 1)
    sensor *= 1 + 0.004 * depth * sample_noise(120)
    sensor[((glass | halo) & (sample_noise(30) > 0.2)) | (sample_noise(24) > 1.8) | (depth == 0)] = 0
    return sensor.round(3)


def create_true_prediction(sample: Sample, with_relative_depth: bool) -> Prediction:
    assert sample.depth is not None
    boundary_logit = np.where(edges.find_occlusion_boundaries(sample.depth), 20, -20)
    log_depth = np.log(np.where(sample.depth > 0, sample.depth, sample.depth.max())) * with_relative_depth
    auxiliary = np.dstack([boundary_logit, log_depth, np.full(sample.depth.shape, np.log(0.01))])
    return Prediction(sample.normal, sample.transparent, auxiliary.astype(np.float32))


def iter_depth_maps(
    predictor: Predictor, entry: Entry, sample: Sample, rng: np.random.Generator
) -> Iterator[tuple[str, np.ndarray]]:
    assert sample.depth is not None and sample.transparent is not None and sample.intrinsics is not None
    background = read_depth(replace_name_suffix(entry.image, "rgb.png", "without_depth.exr"))
    noisy = simulate_sensor(sample.depth, background, sample.transparent, rng)
    exact = sample.depth * ~sample.transparent
    prediction = predictor(sample.rgb)
    yield "raw noisy sensor", noisy
    cases = {
        "predicted maps, noisy sensor": (prediction, noisy, None),
        "predicted maps, exact sensor": (prediction, exact, None),
        "predicted maps, true mask, noisy sensor": (prediction, noisy, sample.transparent),
        "true normals and boundaries, exact sensor": (create_true_prediction(sample, False), exact, None),
        "the same and true relative depth": (create_true_prediction(sample, True), exact, None),
    }
    for name, (maps, sensor, mask) in cases.items():
        yield name, complete_depth(maps, sensor, sample.intrinsics, mask)


def measure_errors(predictor: Predictor, entries: list[Entry]) -> tables.Table:
    all_metrics: dict[str, list[DepthMetrics]] = defaultdict(list)
    rng = np.random.default_rng(0)
    for entry in entries:
        sample = entry.read()
        assert sample.depth is not None
        for name, depth in iter_depth_maps(predictor, entry, sample, rng):
            all_metrics[name].append(compute_depth_metrics(depth[sample.transparent], sample.depth[sample.transparent]))
    table: tables.Table = [["input", "median_rmse_mm", *all_metrics["raw noisy sensor"][0]]]
    for name, metrics in all_metrics.items():
        table.append([name, statistics.median(each["rmse_mm"] for each in metrics), *average_metrics(metrics).values()])
    return table


def measure_times(predictor: Predictor, sample: Sample, size: tuple[int, int]) -> np.ndarray:
    """Return the CPU seconds of completion, of depth without a sensor, and of a mesh, for `sample` resized."""
    assert sample.depth is not None and sample.transparent is not None and sample.intrinsics is not None
    prediction = predictor(image_io.resize_image(sample.rgb, *size))
    # A copy has no cached maps, so both times include resizing them.
    second_prediction = Prediction(prediction.normal, prediction.transparent, prediction.auxiliary)
    sensor = resample_depth(sample.depth * ~sample.transparent, size)
    scale = size[0] / len(sample.depth)
    intrinsics = np.diag([scale, scale, 1]) @ sample.intrinsics
    times = [time.process_time()]
    depth = complete_depth(prediction, sensor, intrinsics)
    times.append(time.process_time())
    estimate_depth(second_prediction, intrinsics)
    times.append(time.process_time())
    create_mesh(depth, prediction.normal, intrinsics)
    times.append(time.process_time())
    return np.diff(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_model_arguments(parser)
    options = parser.parse_args()
    entries = generate_scenes()
    predictor = load_predictor(options.model, device=options.device)
    print(tables.format_table(measure_errors(predictor, entries)), flush=True)
    table: tables.Table = [["CPU seconds", "complete_depth", "estimate_depth", "create_mesh"]]
    for size in TIMED_SIZES:
        times = [measure_times(predictor, entry.read(), size) for entry in entries[:TIMED_SCENE_COUNT]]
        table.append([f"{size[1]} x {size[0]}", *np.median(times, axis=0).tolist()])
    print(tables.format_table(table))


if __name__ == "__main__":
    main()
