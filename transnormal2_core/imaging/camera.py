"""Pinhole geometry. Intrinsics are 3 x 3 in pixels, with the first pixel's center at (0.5, 0.5)."""

import numpy as np

from . import axes


def compute_intrinsics(projection_matrix: np.ndarray, width: int, height: int) -> np.ndarray:
    """Return the intrinsics of a 4 x 4 OpenGL projection matrix, for an image of `width` x `height` pixels.

    For an orthographic projection, the focal lengths are in pixels per scene unit.
    """
    is_orthographic = projection_matrix[3, 3] != 0
    offset = projection_matrix[:2, 3] if is_orthographic else -projection_matrix[:2, 2]
    return np.array(
        [
            [projection_matrix[0, 0] * width / 2, 0, (1 + offset[0]) * width / 2],
            [0, projection_matrix[1, 1] * height / 2, (1 - offset[1]) * height / 2],
            [0, 0, 1],
        ]
    )


def compute_rays(intrinsics: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return ... x 3 directions in `opengl` axes, scaled so that z is -1, for pixel indices that may be fractional."""
    x = (columns + 0.5 - intrinsics[0][2]) / intrinsics[0][0]
    y = (intrinsics[1][2] - rows - 0.5) / intrinsics[1][1]
    return np.stack(np.broadcast_arrays(x, y, -1.0), axis=-1)


def compute_pixel_rays(intrinsics: np.ndarray, height: int, width: int) -> np.ndarray:
    """Return the H x W x 3 directions of `compute_rays` through all pixel centers."""
    return compute_rays(intrinsics, np.arange(height)[:, None], np.arange(width))


def unproject_depth(depth: np.ndarray, intrinsics: np.ndarray, orthographic: bool = False) -> np.ndarray:
    """Return the H x W x 3 camera-space points, in `opengl` axes, of an H x W depth along the optical axis.

    Orthographic intrinsics are in pixels per meter.
    """
    rays = compute_pixel_rays(intrinsics, *depth.shape)
    return np.dstack([rays[..., :2], -depth]) if orthographic else rays * depth[..., None]


def orient_toward_camera(normals: np.ndarray, rays: np.ndarray) -> np.ndarray:
    """Return `normals` with those negated that point along their pixel's ray, away from the camera."""
    return np.where(axes.dot_product(normals, rays)[..., None] > 0, -normals, normals)


def fit_normals(depth: np.ndarray, intrinsics: np.ndarray, radius: int = 2, tolerance: float = 0.05) -> np.ndarray:
    """Return the normals of least-squares planes through the square window of `radius` pixels around each pixel.

    A neighbor is left out if its depth differs from the pixel's by the fraction `tolerance` or more.
    """
    height, width = depth.shape
    window_size = 2 * radius + 1
    points = unproject_depth(depth, intrinsics).astype(np.float32)
    padded = np.pad(points, ((radius, radius), (radius, radius), (0, 0)))
    point_count = np.zeros((height, width, 1), np.float32)
    offset_sum = np.zeros_like(points)
    moments = np.zeros((height, width, 3, 3), np.float32)
    for row, column in np.ndindex(window_size, window_size):
        offset = padded[row : row + height, column : column + width] - points
        is_inlier = np.abs(offset[..., 2:]) < tolerance * depth[..., None]
        offset *= is_inlier
        point_count += is_inlier
        offset_sum += offset
        moments += offset[..., :, None] * offset[..., None, :]
    covariance = moments - offset_sum[..., :, None] * offset_sum[..., None, :] / np.maximum(point_count, 1)[..., None]
    normals = orient_toward_camera(np.linalg.eigh(covariance)[1][..., 0], points)
    # Up to `window_size` points can be collinear, and then define no plane.
    return axes.normalize_vectors(normals * (point_count > window_size))
