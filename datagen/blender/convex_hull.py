"""Convex hulls with few vertices, which represent meshes in the rigid body simulation."""

import bmesh
import numpy as np

from ..shapes.mesh import Mesh

_DIRECTION_COUNT = 400
_GOLDEN_ANGLE = 2.399963  # Radians.
_MAX_REFINEMENT_COUNT = 8
_CHUNK_SIZE = 10_000  # Points. This bounds the size of the matrix of distances.


def select_extreme_points(points: np.ndarray) -> np.ndarray:
    """Return those of N x 3 `points` that are extreme in one of `_DIRECTION_COUNT` directions, as float32."""
    heights = np.linspace(-1, 1, _DIRECTION_COUNT)
    angles = np.arange(_DIRECTION_COUNT) * _GOLDEN_ANGLE
    directions = np.array([np.cos(angles), np.sin(angles), heights / np.sqrt(1 - heights**2 + 1e-9)], np.float32)
    points = points.astype(np.float32)
    # The points are scaled to a unit cube first, so that a long, thin shape keeps its round cross-section.
    normalized_points = points / np.ptp(points, axis=0).clip(1e-9)
    return points[np.unique((directions.T @ normalized_points.T).argmax(axis=1))]


def compute_convex_hull(points: np.ndarray) -> Mesh:
    """Return a mesh with all `points` as its vertices, and the triangles of their convex hull."""
    hull = bmesh.new()
    bmesh.ops.convex_hull(hull, input=[hull.verts.new(point) for point in points])
    hull.verts.index_update()
    faces = [[loop.vert.index for loop in triangle] for triangle in hull.calc_loop_triangles()]
    hull.free()
    return Mesh(points, np.array(faces, int).reshape(-1, 3))


def approximate_convex_hull(points: np.ndarray, tolerance: float) -> Mesh:
    """Return the hull of a subset of `points`, refined until no point is over `tolerance` outside a face's plane."""
    hull = compute_convex_hull(select_extreme_points(points))
    for _ in range(_MAX_REFINEMENT_COUNT):
        if not len(hull.faces):
            return hull
        outside_points = _find_outside_points(hull, points, tolerance)
        if not len(outside_points):
            break
        hull = compute_convex_hull(np.vstack([hull.remove_unused_vertices().vertices, outside_points]))
    return hull.remove_unused_vertices()


def _find_outside_points(hull: Mesh, points: np.ndarray, tolerance: float) -> np.ndarray:
    """Return for each face of `hull` the point that is farthest outside it, if that is by more than `tolerance`."""
    a, b, c = hull.vertices[hull.faces].swapaxes(0, 1).astype(float)
    normals = np.cross(b - a, c - a)
    normals /= np.linalg.norm(normals, axis=1, keepdims=True).clip(1e-30)
    normals *= np.sign(np.einsum("ij,ij->i", normals, a - hull.vertices.mean(axis=0)))[:, None]
    max_distances = np.einsum("ij,ij->i", normals, a) + tolerance
    farthest_indices = np.full(len(normals), -1)
    for start in range(0, len(points), _CHUNK_SIZE):
        distances = normals @ points[start : start + _CHUNK_SIZE].T
        chunk_distances = distances.max(axis=1)
        is_farther = chunk_distances > max_distances
        farthest_indices[is_farther] = start + distances[is_farther].argmax(axis=1)
        max_distances = np.maximum(max_distances, chunk_distances)
    return points[np.unique(farthest_indices[farthest_indices >= 0])]
