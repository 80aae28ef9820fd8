"""Triangle meshes from signed distance fields, by surface nets (Gibson, 1998). Blender ships no library for this."""

import numpy as np

from .mesh import Mesh


def extract_surface(field: np.ndarray) -> Mesh:
    """Return the closed zero level of a cubic `field`, in grid units. `field` must be positive on its border."""
    quads = []
    crossings = []
    for axis in range(3):
        step, first, second = np.roll(np.eye(3, dtype=int), -axis, axis=0)
        starts = np.argwhere(np.diff(field < 0, axis=axis))
        low = field[tuple(starts.T)]
        high = field[tuple((starts + step).T)]
        crossings.append(starts + step * (low / (low - high))[:, None])
        corners = (starts - first - second, starts - second, starts, starts - first)
        cells = np.column_stack([np.ravel_multi_index(tuple(corner.T), field.shape) for corner in corners])
        quads.append(np.where((low < 0)[:, None], cells, cells[:, ::-1]))
    indices = np.unique(np.concatenate(quads), return_inverse=True)[1].reshape(-1, 4)
    vertices = _average_by_index(indices.ravel(), np.concatenate(crossings).repeat(4, axis=0))
    return Mesh(vertices, indices[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3))


def smooth_mesh(mesh: Mesh, iteration_count: int) -> Mesh:
    """Move each vertex of a closed `mesh` to the mean of its neighbours, `iteration_count` times."""
    vertices = mesh.vertices
    neighbours = np.roll(mesh.faces, 1, axis=1).ravel()
    for _ in range(iteration_count):
        vertices = _average_by_index(mesh.faces.ravel(), vertices[neighbours])
    return Mesh(vertices, mesh.faces)


def _average_by_index(indices: np.ndarray, points: np.ndarray) -> np.ndarray:
    return np.column_stack([np.bincount(indices, values) for values in points.T]) / np.bincount(indices)[:, None]
