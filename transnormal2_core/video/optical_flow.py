"""Dense optical flow by the pyramidal Lucas-Kanade method.

It is written in numpy because the add-on's model worker runs on Blender's Python, which has no OpenCV. A flow is
H x W x 2 float32: for each pixel, the x (right) and y (down) offset in pixels to its position in the other image.
"""

import numpy as np

from ..imaging.image_io import resize_image

_COARSEST_SIDE = 16
_ITERATION_COUNT = 2
_WINDOW_RADIUS = 3
_DAMPING = 0.05  # Added to the structure tensor, so that a region without texture keeps the coarser level's flow.
_MIN_CONTRAST = 0.01


def blur_box(values: np.ndarray, radius: int) -> np.ndarray:
    """Return the mean of H x W or H x W x C values over a square window, with the border pixels repeated."""
    for _ in range(2):
        padded = values[np.arange(-radius, len(values) + radius).clip(0, len(values) - 1)]
        total = padded[: len(values)].copy()
        for start in range(1, 2 * radius + 1):
            total += padded[start : start + len(values)]
        values = total.swapaxes(0, 1)
    return values / (2 * radius + 1) ** 2


def warp_image(values: np.ndarray, flow: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return H x W x C `values` sampled bilinearly at each pixel plus its flow, and the mask of samples in bounds."""
    height, width = flow.shape[:2]
    x = flow[..., 0] + np.arange(width, dtype=np.float32)
    y = flow[..., 1] + np.arange(height, dtype=np.float32)[:, None]
    is_in_bounds = (x > -0.5) & (x < width - 0.5) & (y > -0.5) & (y < height - 0.5)
    x_fraction, left = np.modf(x.clip(0, width - 1))
    y_fraction, top = np.modf(y.clip(0, height - 1))
    pixels = np.pad(values, ((0, 1), (0, 1), (0, 0)), "edge").reshape(-1, values.shape[2])
    indices = top.astype(np.intp) * (width + 1) + left.astype(np.intp)

    def interpolate_row(row_indices: np.ndarray) -> np.ndarray:
        first = pixels.take(row_indices, axis=0)
        return first + x_fraction[..., None] * (pixels.take(row_indices + 1, axis=0) - first)

    upper = interpolate_row(indices)
    return upper + y_fraction[..., None] * (interpolate_row(indices + width + 1) - upper), is_in_bounds


def _normalize_contrast(gray: np.ndarray) -> np.ndarray:
    """Remove the local mean and contrast, so that a change of exposure is not mistaken for motion."""
    detail = gray - blur_box(gray, _WINDOW_RADIUS)
    return detail / np.sqrt(blur_box(detail * detail, _WINDOW_RADIUS) + _MIN_CONTRAST**2)


def _refine_flow(source: np.ndarray, target: np.ndarray, flow: np.ndarray) -> np.ndarray:
    """Return the flow that best satisfies the linearized brightness constancy within each pixel's window."""
    warped, is_in_bounds = warp_image(target[..., None], flow)
    dy, dx = (gradient * is_in_bounds for gradient in np.gradient((source + warped[..., 0]) / 2))
    projection = dx * flow[..., 0] + dy * flow[..., 1] + source - warped[..., 0]
    terms = [
        dx * dx + _DAMPING,
        dx * dy,
        dy * dy + _DAMPING,
        dx * projection + _DAMPING * flow[..., 0],
        dy * projection + _DAMPING * flow[..., 1],
    ]
    xx, xy, yy, x_target, y_target = (blur_box(term, _WINDOW_RADIUS) for term in terms)
    return np.dstack([yy * x_target - xy * y_target, xx * y_target - xy * x_target]) / (xx * yy - xy * xy)[..., None]


def resize_flow(flow: np.ndarray, height: int, width: int) -> np.ndarray:
    return resize_image(flow, height, width) * np.array([width / flow.shape[1], height / flow.shape[0]], np.float32)


def estimate_flow(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Return the flow from `source` to `target`, which are H x W float32 gray images in [0, 1]."""
    height, width = source.shape
    if min(height, width) < 2:
        return np.zeros((height, width, 2), np.float32)
    if max(height, width) >= 2 * _COARSEST_SIDE and min(height, width) >= 4:
        halved = resize_image(np.dstack([source, target]), height // 2, width // 2)
        flow = resize_flow(estimate_flow(halved[..., 0], halved[..., 1]), height, width)
    else:
        flow = np.zeros((height, width, 2), np.float32)
    source = _normalize_contrast(source)
    target = _normalize_contrast(target)
    for _ in range(_ITERATION_COUNT):
        flow = _refine_flow(source, target, flow)
    return flow
