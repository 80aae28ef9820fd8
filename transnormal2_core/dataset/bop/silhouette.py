"""Rasterize the silhouette of a posed mesh, including its occluded parts."""

import numpy as np

_MAX_SPANS_PER_CHUNK = 500_000  # Bounds the memory for meshes with many large triangles.


def _compute_row_ranges(corners: np.ndarray, height: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the first row and the row count of each triangle. One that crosses the camera's plane gets every row."""
    is_in_front = (corners[..., 2] > 0).all(axis=1)
    depths = np.where(is_in_front[:, None], corners[..., 2], 1)
    rows = corners[..., 1] / depths
    top_rows = np.ceil(rows.min(axis=1))
    bottom_rows = np.floor(rows.max(axis=1))
    first_rows = np.where(is_in_front, top_rows, 0).clip(0, height).astype(np.int64)
    end_rows = np.where(is_in_front, bottom_rows + 1, height).clip(0, height).astype(np.int64)
    return first_rows, end_rows - first_rows


def _compute_column_ranges(edges: np.ndarray, rows: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the first and the end column of the pixels of `rows` at which all three `edges` are non-negative."""
    slopes = edges[..., 0]
    offsets = edges[..., 1] * rows[:, None] + edges[..., 2]
    crossings = -offsets / np.where(slopes == 0, 1, slopes)
    left_limits = np.where(slopes > 0, crossings, 0)
    right_limits = np.where(slopes < 0, crossings, width)
    first_columns = np.ceil(left_limits.max(axis=1))
    end_columns = np.floor(right_limits.min(axis=1)) + 1
    end_columns[((slopes == 0) & (offsets < 0)).any(axis=1)] = 0
    return first_columns.clip(0, width).astype(np.int64), end_columns.clip(0, width).astype(np.int64)


def rasterize_silhouette(
    points: np.ndarray, faces: np.ndarray, camera_matrix: np.ndarray, height: int, width: int
) -> np.ndarray:
    """Return the `height` x `width` bool mask of the pixels whose centre ray hits a triangle.

    Args:
        points: N x 3 vertices in the camera's `opencv` frame.
        faces: M x 3 vertex indices.
        camera_matrix: 3 x 3 intrinsics in OpenCV's convention, where the first pixel's centre is (0, 0).
    """
    corners = (points @ camera_matrix.T)[faces]
    first_rows, row_counts = _compute_row_ranges(corners, height)
    is_candidate = (row_counts > 0) & (corners[..., 2] > 0).any(axis=1)
    corners = corners[is_candidate]
    first_rows = first_rows[is_candidate]
    # The edge functions are homogeneous, so triangles that cross the camera's plane need no clipping.
    edges = np.cross(corners, np.roll(corners, -1, axis=1))
    orientations = np.sign(np.einsum("ij,ij->i", edges[:, 0], corners[:, 2]))
    edges *= orientations[:, None, None]
    row_counts = row_counts[is_candidate] * (orientations != 0)

    span_changes = np.zeros((height, width + 1), np.int32)  # +1 where a span starts, and -1 after its end.
    chunk_indices = np.cumsum(row_counts) // _MAX_SPANS_PER_CHUNK
    chunk_starts = np.flatnonzero(np.diff(chunk_indices)) + 1
    for chunk in np.split(np.arange(len(edges)), chunk_starts):
        counts = row_counts[chunk]
        triangles = np.repeat(chunk, counts)
        first_spans = np.cumsum(counts) - counts
        row_offsets = np.arange(len(triangles)) - np.repeat(first_spans, counts)
        rows = first_rows[triangles] + row_offsets
        first_columns, end_columns = _compute_column_ranges(edges[triangles], rows, width)
        has_pixels = end_columns > first_columns
        np.add.at(span_changes, (rows[has_pixels], first_columns[has_pixels]), np.int32(1))
        np.add.at(span_changes, (rows[has_pixels], end_columns[has_pixels]), np.int32(-1))
    mask = np.zeros((height, width), bool)
    used_rows = span_changes.any(axis=1)
    mask[used_rows] = span_changes[used_rows, :width].cumsum(axis=1, dtype=np.int32) > 0
    return mask
