"""A photograph's focal length from its EXIF data, and the intrinsics that follow from it."""

import math
import numbers
from pathlib import Path

import numpy as np

from . import image_io
from .photo_formats import PILLOW_SUFFIXES
from .photos import open_with_pillow

ASSUMED_FOCAL_LENGTH_MM = 50  # For an image without one.
FULL_FRAME_DIAGONAL_MM = math.hypot(36, 24)
_MILLIMETRES_PER_UNIT = {2: 25.4, 3: 10.0, 4: 1.0}  # The values of FocalPlaneResolutionUnit.
_PLAUSIBLE_FOCAL_LENGTHS_MM = (8, 2000)
_EXIF_DIRECTORY_ID = 0x8769
_TAG_IDS = {
    "FocalLength": 0x920A,
    "FocalLengthIn35mmFilm": 0xA405,
    "FocalPlaneXResolution": 0xA20E,
    "FocalPlaneResolutionUnit": 0xA210,
    "PixelXDimension": 0xA002,
    "PixelYDimension": 0xA003,
}


def _read_tags(path: Path) -> dict[str, float]:
    """Return the value of each of `_TAG_IDS`, and 0 for those that the file lacks."""
    if path.suffix.lower() in PILLOW_SUFFIXES:
        with open_with_pillow(path) as image:
            tags = image.getexif().get_ifd(_EXIF_DIRECTORY_ID)
            values = {name: tags.get(tag_id) for name, tag_id in _TAG_IDS.items()}
            width, height = image.size
    else:
        with image_io.open_image(path) as file:
            spec = file.spec()
        values = {name: spec.getattribute(f"Exif:{name}") for name in _TAG_IDS}
        width = spec.width
        height = spec.height
    defaults = {"PixelXDimension": width, "PixelYDimension": height, "FocalPlaneResolutionUnit": 2}
    return {name: _to_number(value) or defaults.get(name, 0) for name, value in values.items()}


def _to_number(value: object) -> float:
    """OpenImageIO returns some rationals as (numerator, denominator)."""
    if isinstance(value, tuple) and len(value) == 2 and value[1]:
        return value[0] / value[1]
    return float(value) if isinstance(value, numbers.Real) else 0


def read_equivalent_focal_length(path: Path) -> float | None:
    """Return the focal length in mm that gives a 36 x 24 mm sensor the same diagonal field of view, if it is known."""
    tags = _read_tags(path)
    focal_length = tags["FocalLengthIn35mmFilm"]
    unit = _MILLIMETRES_PER_UNIT.get(int(tags["FocalPlaneResolutionUnit"]))
    if not focal_length and tags["FocalPlaneXResolution"] > 0 and unit:
        # The resolution refers to the size that the camera stored, not to that of a resized copy.
        pixel_diagonal = math.hypot(tags["PixelXDimension"], tags["PixelYDimension"])
        sensor_diagonal = pixel_diagonal / tags["FocalPlaneXResolution"] * unit
        focal_length = tags["FocalLength"] * FULL_FRAME_DIAGONAL_MM / sensor_diagonal
    minimum, maximum = _PLAUSIBLE_FOCAL_LENGTHS_MM
    return focal_length if minimum <= focal_length <= maximum else None


def create_centered_intrinsics(equivalent_focal_length_mm: float, size: tuple[int, ...]) -> np.ndarray:
    """Return 3 x 3 intrinsics with the principal point at the centre of an image of `size` (height, width)."""
    height, width = size
    focal_length = equivalent_focal_length_mm * math.hypot(width, height) / FULL_FRAME_DIAGONAL_MM
    return np.array([[focal_length, 0, width / 2], [0, focal_length, height / 2], [0, 0, 1]])
