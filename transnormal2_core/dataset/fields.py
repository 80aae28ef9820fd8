"""The image files of a sample, and how each is stored.

To add a variant, add a row to `VARIANT_FIELDS`. `generate`, `check`, `pack` and the contact sheet all read that table.
Checks that relate its fields to other fields go into `integrity._VARIANT_CHECKS`.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from ..errors import UserError
from ..imaging import axes, image_io
from . import previews


@dataclass(frozen=True)
class FieldType:
    """In memory, a field is H x W if `channel_count` is 1, and H x W x `channel_count` otherwise."""

    dtype: Literal["uint8", "uint16", "float32", "bool"]  # In memory. A bool is stored as 0 or 255.
    channel_count: int
    create_preview: Callable[[np.ndarray], np.ndarray]  # From the field to H x W x 3 uint8, for the contact sheet.
    channel_names: tuple[str, ...] = ()  # In an EXR file. A single channel is stored under each of the names.


COLOR = FieldType("uint8", 3, np.asarray)
NORMAL = FieldType("float32", 3, axes.encode_normals)
DEPTH = FieldType("float32", 1, previews.colorize_lengths, ("Y", "Z"))  # OpenCV reads Y only, and compositors Z.
INSTANCE = FieldType("uint16", 1, previews.colorize_ids)
FLOW = FieldType("float32", 2, previews.colorize_flow, ("R", "G"))
MASK = FieldType("bool", 1, previews.colorize_ids)

BASE_FIELDS = {
    "rgb.png": COLOR,
    "normal.exr": NORMAL,
    "depth.exr": DEPTH,
    "instance.png": INSTANCE,
    "transparent.png": MASK,
}
LAYER_PREFIXES = ("layer2_", "layer3_", "layer4_")  # The base fields are layer 1.
_LAYER_FIELDS = {
    prefix + field: BASE_FIELDS[field]
    for prefix in LAYER_PREFIXES
    for field in ("normal.exr", "depth.exr", "instance.png")
}
VARIANT_FIELDS: dict[str, dict[str, FieldType]] = {
    "changed": {"changed_rgb.png": COLOR},
    "without": {"without_rgb.png": COLOR, "without_normal.exr": NORMAL, "without_depth.exr": DEPTH},
    "layers": {**_LAYER_FIELDS, "thickness.exr": DEPTH},
    "sensor": {"sensor_depth.exr": DEPTH},
    "flow": {"flow.exr": FLOW},
}
FIELD_TYPES = BASE_FIELDS | {field: type_ for fields in VARIANT_FIELDS.values() for field, type_ in fields.items()}


def list_variant_fields(variants: Iterable[str]) -> list[str]:
    return [field for variant in variants for field in VARIANT_FIELDS[variant]]


def list_fields(variants: Iterable[str]) -> list[str]:
    """Return the image fields of a sample that has `variants`."""
    return [*BASE_FIELDS, *list_variant_fields(variants)]


def encode_field(field: str, values: np.ndarray) -> np.ndarray:
    """Return the H x W x C pixels that are stored for `values`."""
    field_type = FIELD_TYPES[field]
    pixels = np.atleast_3d(values)
    if field_type.dtype == "bool":
        return pixels.astype(np.uint8) * 255
    pixels = pixels.astype(field_type.dtype, copy=False)
    if field_type.channel_count == 1 and field_type.channel_names:
        return pixels.repeat(len(field_type.channel_names), axis=2)
    return pixels


def decode_field(field: str, pixels: np.ndarray) -> np.ndarray:
    """Return the values that the stored H x W x C `pixels` stand for."""
    field_type = FIELD_TYPES[field]
    values = pixels[..., 0] if field_type.channel_count == 1 else pixels
    return values.astype(field_type.dtype, copy=False)


def write_field(path: Path, field: str, values: np.ndarray) -> None:
    image_io.write_image(path, encode_field(field, values), FIELD_TYPES[field].channel_names)


def read_stored_pixels(path: Path, field: str) -> np.ndarray:
    """Return the H x W x C pixels of the file `path`, with the channels in the order of `channel_names`."""
    field_type = FIELD_TYPES[field]
    if field_type.channel_count > 1 and field_type.channel_names:
        channels = image_io.read_channels(path)  # An EXR file sorts its channels by name.
        if missing_names := [name for name in field_type.channel_names if name not in channels]:
            raise UserError(f"{path} has no channel named {', '.join(missing_names)}.")
        return np.dstack([channels[name] for name in field_type.channel_names])
    match field_type.dtype:
        case "float32":
            return image_io.read_image(path, "float")
        case "uint16":
            return image_io.read_image(path, "uint16")
    return image_io.read_image(path, "uint8")


def read_field(path: Path, field: str) -> np.ndarray:
    return decode_field(field, read_stored_pixels(path, field))
