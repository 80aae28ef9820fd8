"""Joining a tube to a closed mesh, for handles and side necks."""

import numpy as np

from .curves import normalize_vectors
from .mesh import Mesh, triangulate_rings


def bridge_patches(mesh: Mesh, first_patch: np.ndarray, second_patch: np.ndarray, rings: np.ndarray) -> Mesh:
    """Cut two patches out of `mesh`, and connect the holes with a tube through the R x N x 3 `rings`.

    A patch is a rows x columns array of vertex indices. All indices stay valid, so the result has unused vertices.
    """
    ring_indices = len(mesh.vertices) + np.arange(rings.size // 3).reshape(rings.shape[:2])
    vertices = np.vstack([mesh.vertices, rings.reshape(-1, 3)])
    faces = mesh.faces
    seams = []
    for patch, ring in ((first_patch, ring_indices[0]), (second_patch, ring_indices[-1])):
        faces = faces[~np.isin(faces, patch).all(axis=1)]
        # The boundary runs in the winding direction of the removed faces.
        boundary = np.concatenate([patch[0, :-1], patch[:-1, -1], patch[-1, :0:-1], patch[:0:-1, 0]])
        seams.append(_bridge_edge_loops(vertices, boundary, ring))
    tube = triangulate_rings(ring_indices).reshape(-1, 3)
    # Two faces that share an edge must traverse it in opposite directions.
    edge = ring_indices[0, :2]
    seam_face = seams[0][np.isin(seams[0], edge).sum(axis=1) == 2][0].tolist()
    has_same_direction = seam_face[(seam_face.index(edge[0]) + 1) % 3] == edge[1]
    return Mesh(vertices, np.concatenate([faces, *seams, tube[:, ::-1] if has_same_direction else tube]))


def _bridge_edge_loops(vertices: np.ndarray, boundary: np.ndarray, ring: np.ndarray) -> np.ndarray:
    """Return triangles between two index loops of any lengths, which traverse `boundary` in its own direction."""
    boundary_offsets = vertices[boundary] - vertices[boundary].mean(axis=0)
    ring_offsets = vertices[ring] - vertices[ring].mean(axis=0)
    axis = normalize_vectors(np.cross(boundary_offsets, np.roll(boundary_offsets, -1, axis=0)).sum(axis=0))
    u = normalize_vectors(boundary_offsets[0] - axis * (boundary_offsets[0] @ axis))
    v = np.cross(axis, u)
    boundary_angles = np.unwrap(np.arctan2(boundary_offsets @ v, boundary_offsets @ u))
    ring_angles = np.arctan2(ring_offsets @ v, ring_offsets @ u) % (2 * np.pi)
    ring = ring[np.argsort(ring_angles)]
    angle_order = np.argsort(np.concatenate([boundary_angles, np.sort(ring_angles)]), kind="stable")
    boundary_index = -1
    ring_index = -1
    faces = []
    for is_on_boundary in angle_order < len(boundary):
        if is_on_boundary:
            faces.append((boundary[boundary_index], boundary[boundary_index + 1], ring[ring_index]))
            boundary_index += 1
        else:
            faces.append((boundary[boundary_index], ring[ring_index + 1], ring[ring_index]))
            ring_index += 1
    return np.array(faces)
