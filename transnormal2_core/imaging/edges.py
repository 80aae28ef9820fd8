"""Image edges and occlusion boundaries. Blender has no OpenCV, so this reproduces its Canny detector in numpy."""

import numpy as np

# Both apply to |dx| + |dy| of the 3 x 3 Sobel operator on an 8-bit gray image.
CANNY_LOW_THRESHOLD = 50
CANNY_HIGH_THRESHOLD = 150
BOUNDARY_STEP = 0.01  # The smallest relative step in depth that is an occlusion boundary.


def dilate_mask(mask: np.ndarray, radius: int = 1) -> np.ndarray:
    """Dilate an H x W mask with a square of `2 * radius + 1` pixels."""
    dilated = np.pad(mask, radius).astype(bool)
    window_size = 1
    while step := min(window_size, 2 * radius + 1 - window_size):  # The window doubles in each pass but the last.
        dilated = dilated[:-step] | dilated[step:]
        dilated = dilated[:, :-step] | dilated[:, step:]
        window_size += step
    return dilated


def _compute_sobel_gradients(gray: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    padded = np.pad(gray.astype(np.int16), 1, mode="edge")
    smoothed_vertically = padded[:-2] + 2 * padded[1:-1] + padded[2:]
    smoothed_horizontally = padded[:, :-2] + 2 * padded[:, 1:-1] + padded[:, 2:]
    dx = smoothed_vertically[:, 2:] - smoothed_vertically[:, :-2]
    dy = smoothed_horizontally[2:] - smoothed_horizontally[:-2]
    return dx, dy


def _suppress_non_maxima(dx: np.ndarray, dy: np.ndarray, magnitudes: np.ndarray) -> np.ndarray:
    """Return the flat indices of the `magnitudes` above the low threshold that are maxima along their gradient."""
    row_stride = dx.shape[1]
    indices = np.flatnonzero(magnitudes > CANNY_LOW_THRESHOLD)
    x = dx.ravel()[indices].astype(np.float32)
    y = dy.ravel()[indices].astype(np.float32)
    is_horizontal = np.abs(y) < np.tan(np.pi / 8) * np.abs(x)
    is_vertical = np.abs(y) > np.tan(3 * np.pi / 8) * np.abs(x)
    offsets = np.select([is_horizontal, is_vertical, x * y > 0], [1, row_stride, row_stride + 1], row_stride - 1)
    exceeds_previous = magnitudes[indices] > magnitudes[indices - offsets]
    # Of two equal neighbors in a row or a column, OpenCV keeps the first.
    exceeds_next = magnitudes[indices] + (is_horizontal | is_vertical) > magnitudes[indices + offsets]
    return indices[exceeds_previous & exceeds_next]


def _apply_hysteresis(candidates: np.ndarray, magnitudes: np.ndarray, row_stride: int) -> np.ndarray:
    """Return the flat mask of the `candidates` that are 8-connected to one above the high threshold."""
    is_unvisited = np.zeros(magnitudes.shape, bool)
    is_unvisited[candidates] = True
    is_edge = np.zeros(magnitudes.shape, bool)
    neighbor_offsets = np.array([row * row_stride + column for row in (-1, 0, 1) for column in (-1, 0, 1)])
    frontier = candidates[magnitudes[candidates] > CANNY_HIGH_THRESHOLD]
    while len(frontier):
        is_edge[frontier] = True
        is_unvisited[frontier] = False
        neighbors = (frontier[:, None] + neighbor_offsets).ravel()
        frontier = np.unique(neighbors[is_unvisited[neighbors]])
    return is_edge


def detect_canny_edges(gray: np.ndarray) -> np.ndarray:
    """Return the H x W mask of the Canny edges of an 8-bit gray image."""
    # The border of zeros keeps every neighbor's flat index in range.
    dx, dy = (np.pad(gradient, 1) for gradient in _compute_sobel_gradients(gray))
    magnitudes = (np.abs(dx) + np.abs(dy)).ravel()
    candidates = _suppress_non_maxima(dx, dy, magnitudes)
    return _apply_hysteresis(candidates, magnitudes, dx.shape[1]).reshape(dx.shape)[1:-1, 1:-1]


def compute_edge_mask(rgb: np.ndarray) -> np.ndarray:
    """Return the Canny edges of the Rec. 601 gray of an H x W x 3 uint8 image, dilated 3 x 3."""
    red, green, blue = np.moveaxis(rgb, -1, 0).astype(np.int32)
    return dilate_mask(detect_canny_edges((9798 * red + 19235 * green + 3735 * blue + 16384) >> 15))


def find_occlusion_boundaries(depth: np.ndarray) -> np.ndarray:
    """Return the mask of the pixels on both sides of each step in an H x W `depth` map, in which 0 means no surface.

    Inverse depth is linear across any plane, so a step is a difference outside the range of its two neighboring
    differences. Creases and steep slopes are not boundaries.
    """
    inverse_depth = np.divide(1, depth, out=np.zeros(depth.shape, np.float32), where=depth > 0)
    boundary = np.zeros(depth.shape, bool)
    for values, mask in ((inverse_depth, boundary), (inverse_depth.T, boundary.T)):
        differences = np.diff(np.pad(values, ((1, 1), (0, 0)), "reflect", reflect_type="odd"), axis=0)
        previous = differences[:-2]
        current = differences[1:-1]
        following = differences[2:]
        excess = np.maximum(current - np.maximum(previous, following), np.minimum(previous, following) - current)
        is_step = excess > BOUNDARY_STEP * np.maximum(values[:-1], values[1:])
        mask[:-1] |= is_step
        mask[1:] |= is_step
    return boundary
