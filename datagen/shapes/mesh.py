"""Triangle meshes, and the solids that can be lofted through rings of points."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from typing import Literal

import numpy as np

from . import curves
from .curves import Points

Axis = Literal["x", "y", "z"]


@dataclass
class Mesh:
    """A triangle mesh. Its methods return a new mesh and leave this one unchanged."""

    vertices: np.ndarray  # N x 3
    faces: np.ndarray  # M x 3 indices, anticlockwise seen from outside

    def translate(self, x: float = 0, y: float = 0, z: float = 0) -> Mesh:
        return Mesh(self.vertices + np.array([x, y, z]), self.faces)

    def rotate(self, axis: Axis, degrees: float) -> Mesh:
        return Mesh(self.vertices @ make_rotation(axis, degrees).T, self.faces)

    def scale(self, x: float, y: float, z: float) -> Mesh:
        return Mesh(self.vertices * (x, y, z), self.faces)

    def place_on_ground(self) -> Mesh:
        """Return the mesh with its lowest vertex at z = 0."""
        return self.translate(z=-self.vertices[:, 2].min())

    def compute_volume(self) -> float:
        """Return the enclosed volume, which is negative if the faces point inward."""
        a, b, c = self.vertices[self.faces].swapaxes(0, 1)
        return float(np.einsum("ij,ij->", np.cross(a, b), c)) / 6

    def measure_diagonal(self) -> float:
        """Return the length of the bounding box's diagonal."""
        return float(np.linalg.norm(np.ptp(self.vertices, axis=0)))

    def flip_faces(self) -> Mesh:
        return Mesh(self.vertices, self.faces[:, ::-1])

    def orient_outward(self) -> Mesh:
        return self if self.compute_volume() > 0 else self.flip_faces()

    def remove_unused_vertices(self) -> Mesh:
        used_indices, faces = np.unique(self.faces, return_inverse=True)
        return Mesh(self.vertices[used_indices], faces.reshape(-1, 3))


def make_rotation(axis: Axis, degrees: float) -> np.ndarray:
    """Return the 3 x 3 matrix of a right-handed rotation about `axis`."""
    i, j = {"x": (1, 2), "y": (2, 0), "z": (0, 1)}[axis]
    cos = np.cos(np.radians(degrees))
    sin = np.sin(np.radians(degrees))
    matrix = np.eye(3)
    matrix[[i, i, j, j], [i, j, i, j]] = cos, -sin, sin, cos
    return matrix


def sample_rotation(rng: Random, max_degrees: float = 180) -> np.ndarray:
    """Return a 3 x 3 rotation by up to `max_degrees` about each axis."""
    axes: tuple[Axis, ...] = ("z", "x", "y")
    z, x, y = (make_rotation(axis, rng.uniform(-max_degrees, max_degrees)) for axis in axes)
    return z @ x @ y


def join_meshes(meshes: Sequence[Mesh]) -> Mesh:
    """Return one mesh with the vertices and faces of `meshes`, in order. Overlaps are not removed."""
    offsets = np.cumsum([0, *(len(mesh.vertices) for mesh in meshes)])
    faces = [mesh.faces + offset for mesh, offset in zip(meshes, offsets, strict=False)]
    return Mesh(np.concatenate([mesh.vertices for mesh in meshes]), np.concatenate(faces))


def triangulate_rings(indices: np.ndarray) -> np.ndarray:
    """Return the (R - 1) x N x 2 x 3 triangles between successive closed rings of R x N vertex `indices`."""
    a = indices[:-1]
    d = indices[1:]
    b = np.roll(a, -1, axis=1)
    c = np.roll(d, -1, axis=1)
    return np.stack([np.stack([a, b, c], -1), np.stack([a, c, d], -1)], axis=2)


def loft_rings(rings: np.ndarray, is_cyclic: bool = False) -> Mesh:
    """Return a solid through R x N x 3 `rings`, closed by a fan at each end, or joined end to end if `is_cyclic`.

    Point j of ring i becomes vertex i * N + j.
    """
    ring_count, point_count = rings.shape[:2]
    indices = np.arange(ring_count * point_count).reshape(ring_count, point_count)
    if is_cyclic:
        triangles = triangulate_rings(np.vstack([indices, indices[:1]]))
        return Mesh(rings.reshape(-1, 3), triangles.reshape(-1, 3)).orient_outward()
    triangles = triangulate_rings(
        np.vstack([np.full(point_count, indices.size), indices, np.full(point_count, indices.size + 1)])
    )
    faces = np.concatenate([triangles[0, :, 1], triangles[1:-1].reshape(-1, 3), triangles[-1, :, 0]])
    vertices = np.vstack([rings.reshape(-1, 3), rings[0].mean(axis=0), rings[-1].mean(axis=0)])
    return Mesh(vertices, faces).orient_outward()


def revolve_profile(profile: np.ndarray, section: np.ndarray) -> np.ndarray:
    """Return the R x N x 3 rings of an R x 2 (radius, z) `profile`. `section` is N x 2, or R x N x 2 if it varies."""
    xy = profile[:, :1, None] * section
    return np.dstack([xy, np.broadcast_to(profile[:, 1:], xy.shape[:2])])


def lathe_profile(profile: Points, section: np.ndarray | None = None, is_cyclic: bool = False) -> Mesh:
    """Return the solid of a (radius, z) `profile`. Its ends are closed across the axis unless it `is_cyclic`."""
    points = curves.add_support_points(np.asarray(profile, float))
    rings = revolve_profile(points[points[:, 0] > 1e-9], curves.make_circle() if section is None else section)
    return loft_rings(rings, is_cyclic)


def make_cylinder(radius: float, height: float, bevel: float = 0.001, section: np.ndarray | None = None) -> Mesh:
    """Return a cylinder on z = 0, or with `section` a prism."""
    corners = [(0, 0), (radius, 0), (radius, height), (0, height)]
    return lathe_profile(curves.fillet_corners(corners, bevel, 2 * curves.FILLET_STEP), section)


def make_sphere(radius: float) -> Mesh:
    """Return a sphere about the origin."""
    return lathe_profile(curves.make_arc((0, 0), radius, -90, 90))


def make_torus(major_radius: float, minor_radius: float) -> Mesh:
    """Return a torus about the origin, in the plane z = 0."""
    return lathe_profile(curves.make_circle(24) * minor_radius + (major_radius, 0), is_cyclic=True)


def elongate_mesh(mesh: Mesh, x: float, y: float) -> Mesh:
    """Return `mesh` made longer by `x` and `y`. Its halves move apart, so corners and walls keep their size."""
    signs = np.sign(mesh.vertices.round(9))
    return Mesh(mesh.vertices + signs * (x / 2, y / 2, 0), mesh.faces)


def make_box(x: float, y: float, z: float, bevel: float = 0.001) -> Mesh:
    """Return a box of size `x`, `y`, `z` on z = 0, centred on the z axis, with rounded edges and flat faces."""
    bevel = min(bevel, 0.45 * min(x, y, z))
    quarter_angles = np.radians([0, 0.5, 18, 36, 54, 72, 89.5, 90])
    azimuths = np.concatenate([quarter_angles + quadrant * np.pi / 2 for quadrant in range(4)])
    corners = np.repeat([(1, 1), (-1, 1), (-1, -1), (1, -1)], len(quarter_angles), axis=0) * (
        x / 2 - bevel,
        y / 2 - bevel,
    )
    elevations = np.concatenate([quarter_angles[1:] - np.pi / 2, quarter_angles[:-1]])
    heights = np.repeat([bevel, z - bevel], len(quarter_angles) - 1) + bevel * np.sin(elevations)
    section = np.column_stack([np.cos(azimuths), np.sin(azimuths)])
    rings = revolve_profile(np.column_stack([bevel * np.cos(elevations), heights]), section)
    rings[..., :2] += corners
    # These support rings keep the top and the base flat under smooth shading.
    base = rings[:1].copy()
    top = rings[-1:].copy()
    for ring in (base, top):
        ring[..., :2] *= 0.999
    return loft_rings(np.concatenate([base, rings, top]))


def sweep_section(path: np.ndarray, radii: float | np.ndarray, section: np.ndarray) -> np.ndarray:
    """Return the R x N x 3 rings of an N x 2 `section` along an R x 2 (x, z) `path` in the plane y = 0."""
    normals = np.insert(curves.compute_left_normals(path), 1, 0, axis=1)
    offsets = section[None, :, :1] * normals[:, None] + section[None, :, 1:] * np.array([0, 1, 0])
    return np.insert(path, 1, 0, axis=1)[:, None] + offsets * np.reshape(radii, (-1, 1, 1))


def make_tube(path: Points, radius: float) -> Mesh:
    """Return a solid rod along an (x, z) `path` in the plane y = 0."""
    return loft_rings(sweep_section(curves.add_support_points(np.asarray(path, float)), radius, curves.make_circle(20)))
