"""The regular subset of an image's pixels on which depth is solved, and interpolation back to all pixels."""

import itertools
from collections.abc import Iterator

import numpy as np

from ..imaging import axes
from ..imaging.camera import compute_rays

MIN_COSINE = 0.1  # Between a normal and its ray. Slopes beyond 84 degrees are clamped.
_CHUNK_PIXEL_COUNT = 16_384  # Keeps the temporary arrays of the interpolation in the processor's cache.


def compute_cosines(normals: np.ndarray, rays: np.ndarray) -> np.ndarray:
    """Return the cosines of the angles of incidence, at least `MIN_COSINE`. `normals` are unit vectors or zero."""
    return np.maximum(-axes.dot_product(normals, rays) / np.sqrt(axes.dot_product(rays, rays)), MIN_COSINE)


def compute_log_depth_differences(normals: np.ndarray, start_rays: np.ndarray, end_rays: np.ndarray) -> np.ndarray:
    """Return log(end depth / start depth) on planes with these unit normals.

    A plane satisfies `depth * dot(normal, ray) = constant`, whose logarithm is differentiated at the middle ray.
    """
    middle = (start_rays + end_rays) / 2
    projection = compute_cosines(normals, middle) * np.sqrt(axes.dot_product(middle, middle))
    return axes.dot_product(normals, end_rays - start_rays) / projection


class Grid:
    """Every `stride`-th row and column of an H x W image. Its nodes are numbered row by row."""

    def __init__(self, size: tuple[int, ...], stride: int, intrinsics: np.ndarray) -> None:
        self.stride = stride
        self.intrinsics = intrinsics
        self.rows, self.columns = (np.arange((length - 1) % stride // 2, length, stride) for length in size)
        self.shape = len(self.rows), len(self.columns)
        self.spacing = stride / np.sqrt(size[0] * size[1])  # As a fraction of the image's mean side.
        self.rays = compute_rays(intrinsics, self.rows[:, None], self.columns).reshape(-1, 3)

    def sample(self, image: np.ndarray) -> np.ndarray:
        """Return the N (x C) values of an H x W (x C) array at the nodes."""
        return image[self.rows[0] :: self.stride, self.columns[0] :: self.stride].reshape(-1, *image.shape[2:])

    def list_edges(self, distance: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Return the first and second nodes of all pairs `distance` apart: those in rows, then those in columns."""
        nodes = np.arange(len(self.rays)).reshape(self.shape)
        first = np.concatenate([nodes[:, :-distance].ravel(), nodes[:-distance].ravel()])
        second = np.concatenate([nodes[:, distance:].ravel(), nodes[distance:].ravel()])
        return first, second

    def reduce_along_edges(self, in_rows: np.ndarray, in_columns: np.ndarray) -> np.ndarray:
        """Return each edge's maximum of values between adjacent pixels, H x (W - 1) and (H - 1) x W."""
        horizontal = np.maximum.reduceat(in_rows[self.rows, : self.columns[-1]], self.columns[:-1], axis=1)
        vertical = np.maximum.reduceat(in_columns[: self.rows[-1], self.columns], self.rows[:-1], axis=0)
        return np.concatenate([horizontal.ravel(), vertical.ravel()])

    def compute_edge_differences(self, normals: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return each edge's log depth difference, from the N x 3 `normals` of the nodes.

        The chord of a circular arc is perpendicular to the sum of its end normals, so curvature adds no error.
        """
        mean_normals = axes.normalize_vectors(normals[first] + normals[second])
        return compute_log_depth_differences(mean_normals, self.rays[first], self.rays[second])

    def interpolate(
        self,
        log_depth: np.ndarray,
        selection: np.ndarray,
        normal: np.ndarray,
        cuts: tuple[np.ndarray, np.ndarray],
        guide: np.ndarray,
    ) -> np.ndarray:
        """Return the log depths of the pixels in the H x W `selection`, from the N values in `log_depth`.

        Each of the four nodes around a pixel is extrapolated along the pixel's normal. Its bilinear weight falls
        steeply with the `cuts` on the way, so that steps stay sharp. `cuts` count steps, in the layout of
        `reduce_along_edges`. Across a cut, the difference comes from the H x W log depth `guide`.
        """
        cut_sums = (
            np.cumsum(np.pad(cuts[0], ((0, 0), (1, 0))), axis=1).ravel(),
            np.cumsum(np.pad(cuts[1], ((1, 0), (0, 0))), axis=0).ravel(),
        )
        pixels = np.flatnonzero(selection)
        node_values = log_depth.astype(np.float32).reshape(self.shape)
        values = np.empty(len(pixels), np.float32)
        for start in range(0, len(pixels), _CHUNK_PIXEL_COUNT):
            chunk = slice(start, start + _CHUNK_PIXEL_COUNT)
            values[chunk] = self._interpolate_pixels(node_values, pixels[chunk], normal, cut_sums, guide.ravel())
        return values

    def _find_neighbors(self, indices: np.ndarray, positions: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
        """For the nodes before and after pixel `indices` on one axis, yield node index, position, offset and weight."""
        previous = (indices - positions[0]) // self.stride
        for side in (0, 1):
            node = np.clip(previous + side, 0, len(positions) - 1)
            offset = (indices - positions[node]).astype(np.float32)
            yield node, positions[node], offset, 1.01 - np.abs(offset) / self.stride

    def _interpolate_pixels(
        self,
        node_values: np.ndarray,
        pixels: np.ndarray,
        normal: np.ndarray,
        cut_sums: tuple[np.ndarray, np.ndarray],
        guide: np.ndarray,
    ) -> np.ndarray:
        """`pixels` index `guide` and `cut_sums`, the flattened cumulative sums along the rows and the columns."""
        width = normal.shape[1]
        rows, columns = np.divmod(pixels, width)
        row_sums, column_sums = cut_sums
        normals = normal[rows, columns]
        rays = compute_rays(self.intrinsics, rows, columns).astype(np.float32)
        projection = compute_cosines(normals, rays) * np.sqrt(axes.dot_product(rays, rays))
        column_slopes = normals[:, 0] / (projection * float(self.intrinsics[0][0]))
        row_slopes = -normals[:, 1] / (projection * float(self.intrinsics[1][1]))
        total = np.zeros(len(pixels), np.float32)
        total_weight = np.zeros(len(pixels), np.float32)
        for vertical, horizontal in itertools.product(
            self._find_neighbors(rows, self.rows), self._find_neighbors(columns, self.columns)
        ):
            node_row, row, row_offset, row_weight = vertical
            node_column, column, column_offset, column_weight = horizontal
            nodes = row * width + column
            # The two L-shaped paths from a pixel to a node turn at these corners.
            in_row = rows * width + column
            in_column = row * width + columns
            crossings = np.minimum(
                np.abs(row_sums[in_row] - row_sums[pixels]) + np.abs(column_sums[nodes] - column_sums[in_row]),
                np.abs(column_sums[in_column] - column_sums[pixels]) + np.abs(row_sums[nodes] - row_sums[in_column]),
            )
            along_surface = row_slopes * row_offset + column_slopes * column_offset
            difference = np.where(crossings > 0.7, guide[pixels] - guide[nodes], along_surface)
            weight = row_weight * column_weight / np.square(np.square(0.05 + crossings))
            total += weight * (node_values[node_row, node_column] + difference)
            total_weight += weight
        return total / total_weight
