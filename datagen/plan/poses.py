"""Rigid poses as 4 x 4 matrices, and the orientation in which a mesh rests."""

import numpy as np

from ..shapes.mesh import Mesh, make_rotation

CLEARANCE = 1e-4  # Metres. Glass that is coplanar with the table refracts into it and renders black.


def make_pose(
    position: tuple[float, ...] | np.ndarray = (0, 0, 0), rotation_matrix: np.ndarray | None = None
) -> np.ndarray:
    """Return the 4 x 4 matrix that applies the 3 x 3 `rotation_matrix` and then translates to `position`."""
    matrix = np.eye(4)
    matrix[:3, 3] = position
    if rotation_matrix is not None:
        matrix[:3, :3] = rotation_matrix
    return matrix


def make_orbit_pose(
    target: np.ndarray, distance: float, azimuth: float, elevation: float, roll: float = 0
) -> np.ndarray:
    """Return the pose of a camera or lamp whose -z axis points at `target`.

    Angles are in degrees. At an `azimuth` and `elevation` of 0, it lies on the -y side of `target`.
    """
    rotation = make_rotation("z", azimuth) @ make_rotation("x", 90 - elevation) @ make_rotation("z", roll)
    return make_pose(target + rotation[:, 2] * distance, rotation)


def compute_center_of_mass(mesh: Mesh) -> np.ndarray:
    """Return the centroid of the volume of `mesh`, or the centre of its bounding box if it encloses none."""
    a, b, c = mesh.vertices[mesh.faces].swapaxes(0, 1)
    volumes = np.einsum("ij,ij->i", np.cross(a, b), c)
    low = mesh.vertices.min(axis=0)
    high = mesh.vertices.max(axis=0)
    with np.errstate(divide="ignore", invalid="ignore"):
        center = volumes @ (a + b + c) / (4 * volumes.sum())
    return center if ((low <= center) & (center <= high)).all() else (low + high) / 2


def find_resting_rotation(mesh: Mesh, upside_down: bool) -> np.ndarray:
    """Return the 3 x 3 rotation about y in which `mesh` rests on its flatter side, or if `upside_down` on its top.

    This descends to the nearest local minimum of the height of the centre of mass.
    """
    xz_points = (mesh.vertices - compute_center_of_mass(mesh))[:, ::2].astype(np.float32)
    sideways_angle = 90.0 if xz_points[:, 0].max() < -xz_points[:, 0].min() else -90.0
    angle = 180.0 if upside_down else sideways_angle

    def compute_height(degrees: float) -> float:
        return -float((xz_points @ make_rotation("y", degrees)[2, ::2].astype(np.float32)).min())

    for step in (1, -1, 0.1, -0.1, 0.01, -0.01):
        while compute_height(angle + step) < compute_height(angle) - 1e-8:
            angle += step
    return make_rotation("y", angle)
