"""The last estimate. Its layers are packed images, so that it is saved with the file and changes no scene."""

import functools
import json
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NotRequired, TypedDict

import bpy
import numpy as np

from transnormal2_core.errors import UserError
from transnormal2_core.imaging import axes, metrics
from transnormal2_core.predictors.prediction import Prediction
from transnormal2_core.service import exchange_files
from transnormal2_core.service.messages import ComparisonSummary, Intrinsics, LayerName, LayerSummary

from .. import images

FORMAT_VERSION = 1
_NAME_PREFIX = "TN2 "
IMAGE_NAMES: dict[LayerName, str] = {
    "input": "TN2 Input",
    "prediction": "TN2 Prediction",
    "truth": "TN2 Ground Truth",
    "error": "TN2 Error",
    "mask": "TN2 Transparent",
    "confidence": "TN2 Confidence",
    "boundary": "TN2 Boundaries",
    "auxiliary": ".TN2 Auxiliary",  # The dot hides it from image menus.
    "comparison": "TN2 Comparison",
    "comparison_error": "TN2 Comparison Error",
}
_SUMMARY_PROPERTY = "transnormal2_result"  # A custom property of the prediction's image: `ResultSummary` as JSON.
_MAX_STEP_SECONDS = 0.04

_parse_json = functools.lru_cache(maxsize=1)(json.loads)


class ResultOrigin(TypedDict):
    """Where the input came from, which decides where the overlay draws the result."""

    source: Literal["CAMERA", "VIEWPORT", "IMAGE"]
    border: NotRequired[list[float]]  # CAMERA: left, bottom, right and top, in fractions of the frame.
    matrix: NotRequired[list[list[float]]]  # VIEWPORT: the 4 x 4 perspective matrix.
    intrinsics: NotRequired[Intrinsics | None]
    is_orthographic: NotRequired[bool]


class ResultSummary(LayerSummary, ResultOrigin):
    format_version: int
    id: str  # Unique for each estimate.
    model: str
    comparison: NotRequired[ComparisonSummary | None]


def get_layer_image(layer: LayerName) -> bpy.types.Image | None:
    return images.find_local_image(IMAGE_NAMES[layer])


def get_layer_title(layer: LayerName) -> str:
    return IMAGE_NAMES[layer].removeprefix(_NAME_PREFIX)


def get_model_name(description: str) -> str:
    """Return "lite" for the description "lite on WebGPU"."""
    return description.rpartition(" on ")[0] or description


def get_result_summary() -> ResultSummary | None:
    """Read the summary from the image on each call, because undo or opening a file may have replaced it."""
    image = get_layer_image("prediction")
    if image is None or not (text := image.get(_SUMMARY_PROPERTY)):
        return None
    summary = _parse_json(text)
    return summary if summary["format_version"] == FORMAT_VERSION else None


def require_result_summary() -> ResultSummary:
    if not (summary := get_result_summary()):
        raise UserError("There is no result. Click Estimate Normals first.")
    return summary


def _replace_layer(layer: LayerName, directory: Path) -> None:
    """Pack the layer's file from `directory` into its existing image, so that nodes keep their link to it."""
    path = directory / exchange_files.LAYER_FILES[layer]
    image = get_layer_image(layer) or bpy.data.images.new(IMAGE_NAMES[layer], 1, 1)
    image.use_fake_user = True
    images.pack_file_content(image, path.read_bytes(), path.suffix, is_data=True)
    if image.users > 1:  # A node uses the image. The tag redraws the whole scene, so it is set only then.
        image.update_tag()
    if preview := image.preview_ensure():
        images.set_preview_pixels(preview, np.load(exchange_files.get_thumbnail_path(directory, layer)))


def _remove_layer(layer: LayerName) -> None:
    if image := get_layer_image(layer):
        image.use_fake_user = False
        if image.users:  # The user's nodes still use it.
            image.name = f"Earlier {IMAGE_NAMES[layer]}"
        else:
            bpy.data.images.remove(image)


def store_result(
    directory: Path, layer_summary: LayerSummary, origin: ResultOrigin, model: str, comparison: ComparisonSummary | None
) -> Iterator[None]:
    """Replace all layers with the files in `directory` in one step, then decode them in short steps."""
    step_start_time = time.monotonic()
    layers = layer_summary["pictures"] + (comparison["pictures"] if comparison else [])
    for layer in exchange_files.LAYER_FILES:
        if layer in layers:
            _replace_layer(layer, directory)
        else:
            _remove_layer(layer)
    summary: ResultSummary = {
        "format_version": FORMAT_VERSION,
        "id": uuid.uuid4().hex,
        "model": model,
        "comparison": comparison,
        **layer_summary,
        **origin,
    }
    prediction_image = get_layer_image("prediction")
    assert prediction_image is not None
    prediction_image[_SUMMARY_PROPERTY] = json.dumps(summary)
    for layer in layers:
        if time.monotonic() - step_start_time > _MAX_STEP_SECONDS:
            yield
            step_start_time = time.monotonic()
        if image := get_layer_image(layer):
            image.update()  # Decodes the file and notifies the Image Editor.


def read_layer_file(layer: LayerName) -> bytes:
    image = get_layer_image(layer)
    if not image or not image.packed_file:
        raise UserError(f"The image '{IMAGE_NAMES[layer]}' was deleted or unpacked. Estimate again.")
    return image.packed_file.data


def write_layer_files(directory: Path) -> None:
    """Write the packed file of each layer into `directory`, under its name in `exchange_files.LAYER_FILES`."""
    for layer, file_name in exchange_files.LAYER_FILES.items():
        if (image := get_layer_image(layer)) and image.packed_file:
            (directory / file_name).write_bytes(image.packed_file.data)


@functools.lru_cache(maxsize=4)
def _read_layer_values(layer: LayerName, result_id: str, width: int, height: int) -> np.ndarray:
    """Return H x W x 3 pixels or, for the layer `auxiliary`, H x W x 1 expected errors. `result_id` is a cache key."""
    image = get_layer_image(layer)
    assert image is not None
    pixels = images.read_pixels(image)[..., :3]
    if layer != "auxiliary":
        return pixels
    # It is stored at the model's working size, and must be resized as the confidence layer was.
    expected_error = Prediction(np.broadcast_to(0.0, (height, width, 3)), auxiliary=pixels).expected_error
    assert expected_error is not None
    return expected_error[..., None]


def _sample_layer(layer: LayerName, u: float, v: float) -> np.ndarray | None:
    """Return the 1 x 1 x C values at `u`, `v` (0 to 1, from the bottom left), or None if there are none."""
    summary = get_result_summary()
    if not summary or not get_layer_image(layer) or not (0 <= u < 1 and 0 <= v < 1):
        return None
    values = _read_layer_values(layer, summary["id"], *summary["size"])
    height, width = values.shape[:2]
    return values[None, None, -1 - int(v * height), int(u * width)]


def get_error_at(u: float, v: float, layer: LayerName = "prediction") -> float | None:
    """Return the error in degrees of the normals in `layer`, or None if the pixel has no ground truth."""
    ground_truth = _sample_layer("truth", u, v)
    if ground_truth is None or (predicted := _sample_layer(layer, u, v)) is None:
        return None
    ground_truth = axes.decode_normals(ground_truth)
    if not ground_truth.any():
        return None
    return metrics.compute_angular_errors(axes.decode_normals(predicted), ground_truth).item()


def get_expected_error_at(u: float, v: float) -> float | None:
    """Return the error in degrees that the model expects, or None if it predicts none."""
    expected_error = _sample_layer("auxiliary", u, v)
    return None if expected_error is None else expected_error.item()


def clear_pixel_cache() -> None:
    _read_layer_values.cache_clear()
