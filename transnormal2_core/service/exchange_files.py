"""The files that pass between the add-on and its two workers, in one temporary directory for each estimate."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..dataset.schema import ObjectRecord
from ..dataset.storage import Labels
from ..errors import UserError
from ..runtime.files import read_json, write_json
from .messages import LayerName

INPUT_FILE = "input.npy"  # H x W x 3 uint8, top row first.
EARLY_PREDICTION_FILE = "early_prediction.npy"  # H x W x 4 float32, bottom row first: (n + 1) / 2, and 1.
MESH_FILE = "mesh.npz"  # The fields of `reconstruction.mesh.Mesh`.
THUMBNAIL_SIDE = 192
LAYER_FILES: dict[LayerName, str] = {
    "input": "input.png",
    "prediction": "prediction.exr",
    "truth": "truth.exr",
    "error": "error.png",
    "mask": "mask.png",
    "confidence": "confidence.png",
    "boundary": "boundary.png",
    "auxiliary": "auxiliary.exr",  # `Prediction.auxiliary`, at the model's working size.
    "comparison": "comparison.exr",
    "comparison_error": "comparison_error.png",
}
# These are stored as (n + 1) / 2, in the `opengl` convention.
NORMAL_LAYERS: tuple[LayerName, ...] = ("prediction", "truth", "comparison")
_LABELS_FILE = "labels.npz"
_OBJECTS_FILE = "objects.json"


def get_thumbnail_path(directory: Path, layer: LayerName) -> Path:
    """The file holds h x w x 4 uint8, bottom row first."""
    return directory / f"{layer}_thumbnail.npy"


def find_layer_files(directory: Path) -> dict[LayerName, Path]:
    """Return the layer files that exist in `directory`, which must include the input and the prediction."""
    paths = {layer: directory / name for layer, name in LAYER_FILES.items() if (directory / name).exists()}
    if not paths.keys() >= {"input", "prediction"}:
        raise UserError("The image 'TN2 Input' or 'TN2 Prediction' was deleted or unpacked. Estimate again.")
    return paths


def write_ground_truth(directory: Path, labels: Labels, objects: Sequence[ObjectRecord]) -> None:
    arrays = {field.name: getattr(labels, field.name) for field in dataclasses.fields(labels)}
    np.savez(directory / _LABELS_FILE, **arrays)
    write_json(directory / _OBJECTS_FILE, objects)


def read_ground_truth(directory: Path) -> tuple[Labels, list[ObjectRecord]] | None:
    """Return the labels and the objects' records, or None if the input has no ground truth."""
    if not (directory / _OBJECTS_FILE).exists():
        return None
    with np.load(directory / _LABELS_FILE) as arrays:
        return Labels(**arrays), read_json(directory / _OBJECTS_FILE)
