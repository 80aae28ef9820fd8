"""The properties of a model that `models_info.json` lists."""

import numpy as np

_MAX_LEAF_POINT_COUNT = 64
_MIN_SEGMENT_COUNT = 24  # A prism with fewer sides does not count as round.
_SINE_TOLERANCE = 0.005
_MAX_SYMMETRY_ASPECT_ERROR = 0.01
_MAX_ASYMMETRIC_AREA_FRACTION = 1e-4  # Allows for slivers, whose normals are inexact.


def _find_larger_distance(points: np.ndarray, candidates: np.ndarray, lower_bound: float) -> float:
    """Return the largest distance from `points` to `candidates`, or `lower_bound` if that is larger."""
    low = points.min(axis=0)
    high = points.max(axis=0)
    upper_bounds = np.linalg.norm(np.maximum(candidates - low, high - candidates), axis=1)
    candidates = candidates[upper_bounds > lower_bound]
    if not len(candidates):
        return lower_bound
    if len(points) <= _MAX_LEAF_POINT_COUNT:
        squared_distances = (points**2).sum(axis=1)[:, None] + (candidates**2).sum(axis=1) - 2 * points @ candidates.T
        return max(lower_bound, float(np.sqrt(max(squared_distances.max(), 0))))
    middle = len(points) // 2
    for half in np.split(np.argpartition(points[:, (high - low).argmax()], middle), [middle]):
        lower_bound = _find_larger_distance(points[half], candidates, lower_bound)
    return lower_bound


def compute_diameter(vertices: np.ndarray) -> float:
    """Return the largest distance between two of the N x 3 `vertices`, by branch and bound."""
    points = vertices - vertices.mean(axis=0, dtype=np.float64)
    outermost_point = points[np.linalg.norm(points, axis=1).argmax()]
    return _find_larger_distance(points, points, float(np.linalg.norm(points - outermost_point, axis=1).max()))


def _find_asymmetric_faces(corners: np.ndarray, normals: np.ndarray, axis: int) -> np.ndarray:
    """Return which of the M x 3 x 3 triangles `corners`, with M x 3 unit `normals`, a rotation about `axis` changes.

    On a surface of revolution, the normal is perpendicular to the direction of rotation. On a facet that approximates
    one, that holds at some point, and nearly holds at each corner.
    """
    tangents = np.cross(np.eye(3)[axis], corners)
    radii = np.linalg.norm(tangents, axis=2)
    sines = np.einsum("ijk,ik->ij", tangents, normals) / np.maximum(radii, 1e-3 * radii.max())
    has_no_zero = (sines.min(axis=1) > _SINE_TOLERANCE) | (sines.max(axis=1) < -_SINE_TOLERANCE)
    return has_no_zero | (np.abs(sines).max(axis=1) > np.sin(np.pi / _MIN_SEGMENT_COUNT) + _SINE_TOLERANCE)


def find_revolution_axis(vertices: np.ndarray, faces: np.ndarray) -> int | None:
    """Return the index of the coordinate axis that is parallel to the mesh's axis of revolution, or None."""
    size = np.ptp(vertices, axis=0)
    corners = (vertices.astype(np.float64) - vertices.min(axis=0) - size / 2)[faces]
    area_vectors = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    areas = np.linalg.norm(area_vectors, axis=1)
    normals = area_vectors / np.maximum(areas, 1e-30)[:, None]
    for axis in (2, 1, 0):
        width, length = np.delete(size, axis)
        # A flat mesh has no side faces, which would reveal its outline.
        if size[axis] > 0 and abs(width - length) < _MAX_SYMMETRY_ASPECT_ERROR * width:
            asymmetric_area = areas[_find_asymmetric_faces(corners, normals, axis)].sum()
            if asymmetric_area <= _MAX_ASYMMETRIC_AREA_FRACTION * areas.sum():
                return axis
    return None
