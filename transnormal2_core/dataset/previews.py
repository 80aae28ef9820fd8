"""False colours for the fields that are not images. Each function returns H x W x 3 uint8."""

import numpy as np

from ..imaging import image_io

_ID_COLOR_STEPS = (97, 57, 163)  # Odd multipliers, so that consecutive ids get distinct colours.


def colorize_lengths(lengths: np.ndarray) -> np.ndarray:
    """Map the 2nd to 98th percentile of the positive H x W `lengths` from white to dark grey. Zero is black."""
    is_valid = lengths > 0
    limits = np.percentile(lengths[is_valid], (2, 98)) if is_valid.any() else (0, 1)
    brightness = np.interp(lengths, limits, (1, 0.2)) * is_valid
    return image_io.to_uint8(np.dstack([brightness] * 3))


def colorize_flow(flow: np.ndarray) -> np.ndarray:
    """Show the direction of H x W x 2 `flow` as hue, and its length as saturation. Zero is white."""
    lengths = np.linalg.norm(flow, axis=2, keepdims=True)
    angles = np.arctan2(flow[..., 1:], flow[..., :1]) - np.radians([0, 120, 240])
    saturation = (lengths / max(float(np.percentile(lengths, 99)), 1e-6)).clip(0, 1)
    return image_io.to_uint8(1 - saturation * (0.5 - np.cos(angles)).clip(0, 1))


def colorize_ids(ids: np.ndarray) -> np.ndarray:
    """Give each value of the H x W integer or bool array `ids` a colour. Zero is black."""
    return (ids[..., None].astype(np.int64) * _ID_COLOR_STEPS % 256).astype(np.uint8)
