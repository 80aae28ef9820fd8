"""Axis conventions and color encodings of normal maps.

Inside the project a normal map is float32 H x W x 3 in `opengl` axes (x right, y up, z toward the viewer), top row
first, of unit length, and all zeros where there is no surface.
"""

import numpy as np

from ..errors import make_unknown_name_error

# The factors of x, y and z that convert from `opengl` to each convention.
AXIS_SIGNS = {"opengl": (1, 1, 1), "transnormal": (-1, 1, 1), "opencv": (1, -1, -1)}
_MIN_DECODED_LENGTH = 0.1  # A shorter vector is mid-gray, which encodes "no surface".


def convert_axes(normals: np.ndarray, axis_convention: str) -> np.ndarray:
    """Convert ... x 3 vectors from `opengl` to `axis_convention`, or back: each conversion is its own inverse."""
    if axis_convention not in AXIS_SIGNS:
        raise make_unknown_name_error("axes", axis_convention, AXIS_SIGNS)
    return normals * np.array(AXIS_SIGNS[axis_convention], np.float32)


def dot_product(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the dot products along the last axis."""
    return np.einsum("...i,...i->...", first, second)


def normalize_vectors(vectors: np.ndarray, min_length: float = 1e-6) -> np.ndarray:
    """Return float32 unit vectors, with zeros for any that are not finite or not longer than `min_length`."""
    vectors = np.asarray(vectors, np.float32)
    with np.errstate(all="ignore"):
        lengths = np.sqrt(dot_product(vectors, vectors))
        unit_vectors = vectors / lengths[..., None]
    unit_vectors[~(np.isfinite(lengths) & (lengths > min_length))] = 0
    return unit_vectors


def has_surface(normals: np.ndarray) -> np.ndarray:
    """Return the H x W mask of the pixels that have a normal."""
    return dot_product(normals, normals) > 0.25


def encode_normals(normals: np.ndarray) -> np.ndarray:
    """Return `(n + 1) / 2` as uint8. A pixel without a surface becomes gray 128."""
    return (np.clip(normals, -1, 1) * 127.5 + 128).astype(np.uint8)


def decode_normals(colors: np.ndarray) -> np.ndarray:
    """Return the unit normals of `(n + 1) / 2` colors in [0, 1]. Mid-gray and black both mean no surface."""
    normals = normalize_vectors(colors * 2 - 1, min_length=_MIN_DECODED_LENGTH)
    normals[dot_product(colors, colors) == 0] = 0
    return normals


def is_encoded(values: np.ndarray) -> bool:
    """Return whether H x W x 3 floats are `(n + 1) / 2` colors: never negative, and nearer to unit length decoded."""
    if (values < -0.02).any():
        return False
    vectors = values[np.any(values != 0, axis=2)]
    decoded = vectors * 2 - 1
    decoded_lengths = np.sqrt(dot_product(decoded, decoded))
    is_surface = decoded_lengths > _MIN_DECODED_LENGTH
    signed_length_error = np.abs(np.sqrt(dot_product(vectors, vectors)) - 1)[is_surface].sum()
    return bool(np.abs(decoded_lengths - 1)[is_surface].sum() < signed_length_error)
