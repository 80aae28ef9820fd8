"""Small copies of images, for contact sheets, reports and previews."""

import numpy as np

from . import image_io


def subsample_image(pixels: np.ndarray, min_side: int) -> np.ndarray:
    """Return a view of every n-th row and column, for the largest n that leaves the longer side `min_side` pixels.

    No values are mixed, so this suits masks and normals too.
    """
    stride = max(1, max(pixels.shape[:2]) // min_side)
    return pixels[::stride, ::stride]


def create_thumbnail(pixels: np.ndarray, max_side: int) -> np.ndarray:
    """Return an H x W x C uint8 image, downscaled with antialiasing if a side exceeds `max_side`."""
    scale = max_side / max(pixels.shape[:2])
    if scale >= 1:
        return pixels
    height, width = (max(1, round(side * scale)) for side in pixels.shape[:2])
    return image_io.to_uint8(image_io.resize_image(pixels, height, width))


def create_rgba_preview(pixels: np.ndarray, min_side: int) -> np.ndarray:
    """Return a gray or RGB image (uint8, or floats in [0, 1]) subsampled to opaque uint8 RGBA, bottom row first."""
    subsampled = np.atleast_3d(subsample_image(pixels, min_side))[::-1]
    preview = np.full((*subsampled.shape[:2], 4), 255, np.uint8)
    preview[..., :3] = subsampled if subsampled.dtype == np.uint8 else image_io.to_uint8(subsampled)
    return preview
