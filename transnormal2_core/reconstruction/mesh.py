"""A mesh of the visible surface, cut at the steps in its depth."""

import math
from dataclasses import dataclass

import numpy as np

from ..imaging import axes
from ..imaging.camera import compute_rays
from .grid import Grid, compute_log_depth_differences

MIN_STEP = 0.015  # The smallest relative step between adjacent faces, beyond what their normals explain, that is cut.
_FACE_CORNERS = ((0, 0), (1, 0), (1, 1), (0, 1))  # Row and column offsets, counterclockwise from the camera.


@dataclass
class Mesh:
    """Quads that cover the image without gaps when they are seen from its camera."""

    vertices: np.ndarray  # N x 3 float32 in the `opengl` camera frame, in the depth's unit
    faces: np.ndarray  # M x 4 int32 vertex indices, counterclockwise from the camera
    uv: np.ndarray  # N x 2 float32 image coordinates from 0 to 1, with v up
    normals: np.ndarray  # N x 3 float32 unit vectors

    def triangulate(self) -> np.ndarray:
        """Return 2M x 3 vertex indices."""
        return self.faces[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3)


def _split_by_direction(values: np.ndarray, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """Return the values of `grid.list_edges()` as h x (w - 1) in rows and (h - 1) x w in columns."""
    height, width = grid.shape
    count = height * (width - 1)
    return values[:count].reshape(height, width - 1), values[count:].reshape(height - 1, width)


def _compute_steps(log_depth: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """Return the differences along axis 1 that `slopes` do not explain, and 0 where they are too small to cut."""
    residuals = np.diff(log_depth, axis=1) - slopes
    return np.where(np.abs(residuals) > MIN_STEP + np.abs(slopes), residuals, 0)


def _snap_intermediate_faces(log_depth: np.ndarray, slopes: np.ndarray) -> None:
    """Move each face that lies between two steps of equal sign along axis 1 to its closer neighbor, in place."""
    steps = _compute_steps(log_depth, slopes)
    before = steps[:, :-1]
    after = steps[:, 1:]
    log_depth[:, 1:-1] += np.where(before * after > 0, np.where(np.abs(before) < np.abs(after), -before, after), 0)


def _label_corners(cut_in_rows: np.ndarray, cut_in_columns: np.ndarray) -> np.ndarray:
    """Return 2 x 2 x (h + 1) x (w + 1) labels, equal for those of the four faces at a corner that share a vertex."""
    # A face outside the grid is cut from its neighbors.
    cut_in_rows = np.pad(cut_in_rows, 1, constant_values=True)
    cut_in_columns = np.pad(cut_in_columns, 1, constant_values=True)
    labels = np.empty((2, 2, len(cut_in_columns), cut_in_rows.shape[1]), np.int8)
    labels[:] = np.arange(4).reshape(2, 2, 1, 1)
    links = (
        (labels[0, 0], labels[0, 1], cut_in_rows[:-1]),
        (labels[1, 0], labels[1, 1], cut_in_rows[1:]),
        (labels[0, 0], labels[1, 0], cut_in_columns[:, :-1]),
        (labels[0, 1], labels[1, 1], cut_in_columns[:, 1:]),
    )
    for _ in range(3):  # The longest path around a corner has three links.
        for label, other_label, is_cut in links:
            np.minimum(label, other_label, out=label, where=~is_cut)
            np.minimum(label, other_label, out=other_label, where=~is_cut)
    return labels


def create_mesh(depth: np.ndarray, normal: np.ndarray, intrinsics: np.ndarray, max_side: int = 384) -> Mesh:
    """Create a mesh with one quad for each block of pixels. Faces share no vertex across a step in depth.

    Args:
        depth: H x W along the optical axis. Blocks whose depth is 0 get no face.
        normal: H x W x 3 unit vectors in the `opengl` frame.
        intrinsics: 3 x 3, in pixels.
        max_side: The maximum number of faces along the image's longer side.
    """
    height, width = depth.shape
    grid = Grid(depth.shape, math.ceil(max(depth.shape) / max_side), intrinsics)
    face_depth = grid.sample(depth).reshape(grid.shape)
    has_face = face_depth > 0
    log_depth = np.log(np.where(has_face, face_depth, np.nan).astype(np.float64))
    face_normals = grid.sample(normal)
    row_slopes, column_slopes = _split_by_direction(
        grid.compute_edge_differences(face_normals, *grid.list_edges()), grid
    )
    for _ in range(2):
        _snap_intermediate_faces(log_depth, row_slopes)
        _snap_intermediate_faces(log_depth.T, column_slopes.T)
    labels = _label_corners(
        (_compute_steps(log_depth, row_slopes) != 0) | ~(has_face[:, 1:] & has_face[:, :-1]),
        (_compute_steps(log_depth.T, column_slopes.T).T != 0) | ~(has_face[1:] & has_face[:-1]),
    )

    rows, columns = np.nonzero(has_face)
    row_offsets, column_offsets = np.array(_FACE_CORNERS).T
    corner_rows = rows[:, None] + row_offsets
    corner_columns = columns[:, None] + column_offsets
    corner_labels = labels[1 - row_offsets, 1 - column_offsets, corner_rows, corner_columns]
    keys = (corner_rows * (grid.shape[1] + 1) + corner_columns) * 4 + corner_labels
    _, first_use, vertex_indices = np.unique(keys.ravel(), return_index=True, return_inverse=True)

    # Corners lie halfway between the nodes, and on the image's border. Pixel centers have integer coordinates here.
    y = np.concatenate([[-0.5], grid.rows[:-1] + grid.stride / 2, [height - 0.5]])[corner_rows]
    x = np.concatenate([[-0.5], grid.columns[:-1] + grid.stride / 2, [width - 0.5]])[corner_columns]
    corner_rays = compute_rays(intrinsics, y, x)
    face_normals = face_normals[has_face.ravel(), None]
    corner_offsets = compute_log_depth_differences(face_normals, grid.rays[has_face.ravel(), None], corner_rays)
    max_offset = grid.stride / intrinsics[0][0]  # Steeper slopes would draw spikes along the silhouettes.
    corner_log_depth = log_depth[has_face][:, None] + np.clip(corner_offsets, -max_offset, max_offset)
    vertex_depth = np.exp(np.bincount(vertex_indices, corner_log_depth.ravel()) / np.bincount(vertex_indices))
    normal_sums = [np.bincount(vertex_indices, np.repeat(face_normals[:, 0, axis], 4)) for axis in range(3)]
    uv = np.stack([(x + 0.5) / width, 1 - (y + 0.5) / height], axis=-1)
    return Mesh(
        vertices=(corner_rays.reshape(-1, 3)[first_use] * vertex_depth[:, None]).astype(np.float32),
        faces=vertex_indices.reshape(-1, 4).astype(np.int32),
        uv=uv.reshape(-1, 2)[first_use].astype(np.float32),
        normals=axes.normalize_vectors(np.stack(normal_sums, axis=-1)),
    )
