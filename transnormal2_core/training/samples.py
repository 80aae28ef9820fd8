"""A sample as compact arrays, which loaders pass to the training device and a cache can keep there."""

import cv2
import numpy as np

from ..imaging import edges, image_io
from ..readers import Sample

# The flags in a sample's `bits` map.
GLASS_BIT = 1
BOUNDARY_BIT = 2
FOREGROUND_BIT = 4

GLASS_POINT_COUNT = 32
NORMAL_SCALE = 127  # Normals are int8, which rounds them by 0.2 degrees on average.
_UNKNOWN_FOCAL_FACTOR = 1000  # Times the image's width. So long a lens makes a turn of the camera a plain crop.
_MAX_BORDER_FRACTION = 0.08  # An object that covers more of the image's border is a table, floor or wall.
_MIN_FOREGROUND_FRACTION = 0.03  # A cutout with fewer pixels has too few labels to train on.


def _find_foreground(instance: np.ndarray) -> np.ndarray:
    """Return the H x W mask of the objects in the instance map, without the table, floor and walls."""
    border = np.concatenate([instance[0], instance[-1], instance[:, 0], instance[:, -1]])
    backdrop_ids = np.flatnonzero(np.bincount(border) > _MAX_BORDER_FRACTION * len(border))
    return (instance > 0) & ~np.isin(instance, backdrop_ids)


def _find_glass_points(is_glass: np.ndarray) -> np.ndarray:
    """Return `GLASS_POINT_COUNT` x 2 positions (x right, y up, -1 to 1) on the mask, or NaN without any."""
    rows, columns = np.nonzero(is_glass)
    if not len(rows):
        return np.full((GLASS_POINT_COUNT, 2), np.nan, np.float32)
    indices = ((np.arange(GLASS_POINT_COUNT) + 0.5) * len(rows) / GLASS_POINT_COUNT).astype(int)
    height, width = is_glass.shape
    x = (2 * columns[indices] + 1) / width - 1
    y = 1 - (2 * rows[indices] + 1) / height
    return np.stack([x, y], axis=1).astype(np.float32)


def pack_sample(sample: Sample, min_side: float) -> dict[str, np.ndarray]:
    """Return C x H x W maps, shrunk if the shorter side exceeds `min_side`, and per-sample values.

    `tangents` holds the tangents of half the horizontal and vertical fields of view. `log_depth` has a median near 0.
    """
    height, width = sample.normal.shape[:2]
    scale = min(1, min_side / min(height, width))
    size = max(1, round(width * scale)), max(1, round(height * scale))

    def resize_image(image: np.ndarray) -> np.ndarray:
        return cv2.resize(image_io.to_uint8(image), size, interpolation=cv2.INTER_AREA)

    def resize_label(label: np.ndarray) -> np.ndarray:
        return cv2.resize(label, size, interpolation=cv2.INTER_NEAREST_EXACT)

    maps = {
        "image": resize_image(sample.rgb),
        "normal": np.rint(resize_label(sample.normal) * NORMAL_SCALE).astype(np.int8),
    }
    bits = np.zeros(size[::-1], np.uint8)
    log_depth = np.zeros(size[::-1], np.float32)
    if sample.transparent is not None:
        bits |= GLASS_BIT * resize_label(sample.transparent.view(np.uint8))
    if sample.depth is not None:
        depth = resize_label(sample.depth)
        bits[edges.find_occlusion_boundaries(depth)] |= BOUNDARY_BIT
        np.log(depth, out=log_depth, where=depth > 0)
        log_depth -= np.median(log_depth[::8, ::8])
    has_cutout = False
    if sample.changed is not None:
        maps["changed"] = resize_image(sample.changed)
        if sample.instance is not None:
            foreground = _find_foreground(sample.instance)
            has_cutout = bool(foreground.mean() > _MIN_FOREGROUND_FRACTION)
            bits |= FOREGROUND_BIT * resize_label(foreground.view(np.uint8))
    maps |= {"bits": bits, "log_depth": log_depth.astype(np.float16)}
    fx, fy = sample.focal_length or (_UNKNOWN_FOCAL_FACTOR * width,) * 2
    flags = {
        "has_mask": sample.transparent is not None,
        "has_depth": sample.depth is not None,
        "has_cutout": has_cutout,
    }
    return {
        **{name: np.ascontiguousarray(np.atleast_3d(values).transpose(2, 0, 1)) for name, values in maps.items()},
        **{name: np.full((1, 1, 1), value) for name, value in flags.items()},
        "glass_points": _find_glass_points(bits & GLASS_BIT),
        "tangents": np.array([width / 2 / fx, height / 2 / fy], np.float32),
    }
