"""A prediction as the layers and scores that the panel shows."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ..evaluation.scores import ModelScores
from ..imaging import axes, colormap, image_io, metrics, thumbnails
from ..predictors.prediction import Prediction
from ..readers.sample import Sample
from ..runtime.prefetch import prefetch_map
from . import exchange_files
from .messages import ComparisonSummary, LayerName, LayerSummary, ObjectScore, RegionScores

_MAX_OBJECT_COUNT = 100


def _encode_as_half(normals: np.ndarray) -> np.ndarray:
    """Return (n + 1) / 2 as float16, which a Normal Map node reads."""
    return (normals * 0.5 + 0.5).astype(np.float16)


def _compute_object_scores(errors: np.ndarray, sample: Sample) -> list[ObjectScore]:
    """Return the objects with the largest mean error, largest first. An object's instances count as that object."""
    assert sample.instance is not None
    error_sums: dict[str, float] = defaultdict(float)
    pixel_counts: Counter[str] = Counter()
    transparent_names = set()
    totals = metrics.sum_errors_by_instance(errors, sample.instance, sample.get_valid_mask())
    for instance_id, (error_sum, pixel_count) in totals.items():
        if instance_id:
            obj = sample.objects[instance_id - 1]
            error_sums[obj["name"]] += error_sum
            pixel_counts[obj["name"]] += pixel_count
            if obj["transparent"]:
                transparent_names.add(obj["name"])
    scores = [
        ObjectScore(name=name, mean=error_sum / pixel_counts[name], transparent=name in transparent_names)
        for name, error_sum in error_sums.items()
    ]
    return sorted(scores, key=lambda score: -score["mean"])[:_MAX_OBJECT_COUNT]


def _summarize_regions(scores: ModelScores) -> RegionScores:
    return {region: histogram.compute_summary() for region, histogram in scores.histograms.items()}


def _create_auxiliary_layers(prediction: Prediction) -> dict[LayerName, np.ndarray]:
    if prediction.auxiliary is None:
        return {}
    assert prediction.expected_error is not None and prediction.boundary is not None
    return {
        "confidence": colormap.colorize_errors(prediction.expected_error, np.ones((1, 1), bool)),
        "boundary": image_io.to_uint8(prediction.boundary),
        "auxiliary": prediction.auxiliary.astype(np.float16),
    }


def _read_sample(directory: Path, rgb: np.ndarray) -> Sample | None:
    """Return the input with the ground truth that the Blender worker left in `directory`, if there is any."""
    if not (ground_truth := exchange_files.read_ground_truth(directory)):
        return None
    labels, objects = ground_truth
    return Sample(rgb / np.float32(255), labels.normal, labels.transparent, instance=labels.instance, objects=objects)


def _write_layer_files(directory: Path, layers: Mapping[LayerName, np.ndarray]) -> None:
    def write_layer(layer: LayerName) -> None:
        image_io.write_image(directory / exchange_files.LAYER_FILES[layer], layers[layer])

    list(prefetch_map(write_layer, layers, thread_count=2))
    for layer, pixels in layers.items():
        preview = thumbnails.create_rgba_preview(pixels, exchange_files.THUMBNAIL_SIDE)
        np.save(exchange_files.get_thumbnail_path(directory, layer), preview)


def write_early_prediction(directory: Path, prediction: Prediction) -> None:
    """Write the normals in the layout of a GPU texture, which needs no encoding or decoding."""
    colors = np.ones((*prediction.normal.shape[:2], 4), np.float32)
    colors[::-1, :, :3] = prediction.normal * 0.5 + 0.5
    np.save(directory / exchange_files.EARLY_PREDICTION_FILE, colors)


def write_layers(
    directory: Path, name: str, rgb: np.ndarray, prediction: Prediction, scores: ModelScores
) -> LayerSummary:
    """Write each layer and its thumbnail into `directory`. `rgb` is H x W x 3 uint8.

    If `directory` holds ground truth, the prediction is added to `scores` as the image `name`.
    """
    height, width = rgb.shape[:2]
    summary = LayerSummary(size=(width, height), pictures=[])
    layers: dict[LayerName, np.ndarray] = {"input": rgb, "prediction": _encode_as_half(prediction.normal)}
    mask = prediction.transparent
    if sample := _read_sample(directory, rgb):
        errors = scores.add_sample(name, sample, prediction.normal)
        mask = sample.transparent
        layers["truth"] = _encode_as_half(sample.normal)
        layers["error"] = colormap.colorize_errors(errors, sample.get_valid_mask())
        summary["regions"] = _summarize_regions(scores)
        summary["objects"] = _compute_object_scores(errors, sample)
        summary["frames"] = len(scores.image_records)
    if mask is not None:
        layers["mask"] = mask.astype(np.uint8) * 255
    layers |= _create_auxiliary_layers(prediction)
    _write_layer_files(directory, layers)
    summary["pictures"] = list(layers)
    return summary


def write_comparison_layers(
    directory: Path, rgb: np.ndarray, prediction: Prediction, scores: ModelScores
) -> ComparisonSummary:
    """Like `write_layers`, for a second model's prediction of the same input."""
    summary = ComparisonSummary(model=scores.model_name, pictures=[])
    layers: dict[LayerName, np.ndarray] = {"comparison": _encode_as_half(prediction.normal)}
    if sample := _read_sample(directory, rgb):
        errors = scores.add_sample("image", sample, prediction.normal)
        layers["comparison_error"] = colormap.colorize_errors(errors, sample.get_valid_mask())
        summary["regions"] = _summarize_regions(scores)
    _write_layer_files(directory, layers)
    summary["pictures"] = list(layers)
    return summary


def read_prediction(directory: Path) -> Prediction:
    """Return the prediction that the layer files in `directory` store. A render has the scene's own mask."""
    paths = exchange_files.find_layer_files(directory)
    return Prediction(
        normal=axes.decode_normals(image_io.read_image(paths["prediction"])),
        transparent=image_io.read_mask(paths["mask"]) if "mask" in paths else None,
        auxiliary=image_io.read_image(paths["auxiliary"]) if "auxiliary" in paths else None,
    )
