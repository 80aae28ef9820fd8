"""Angular errors, pooled over any number of images in bounded memory."""

import numpy as np

from . import axes
from .edges import compute_edge_mask

THRESHOLDS_DEGREES = (5, 7.5, 11.25, 22.5, 30)
REGIONS = ("all", "transparent", "edge", "non_edge")
_BINS_PER_DEGREE = 1000  # The median is exact to half a bin.

# `mean`, `median` and `rmse` in degrees, `under_<threshold>` in percent, and the count `pixels`.
ErrorSummary = dict[str, float | None]


def compute_angular_errors(predicted: np.ndarray, ground_truth: np.ndarray) -> np.ndarray:
    """Return the degrees between unit vectors; 90 where one is zero. Unlike the arccosine, this is exact near 0."""
    differences = predicted - ground_truth
    sums = predicted + ground_truth
    half_angles = np.arctan2(np.sqrt(axes.dot_product(differences, differences)), np.sqrt(axes.dot_product(sums, sums)))
    return np.degrees(2 * half_angles)


def compute_region_masks(
    rgb: np.ndarray, valid_mask: np.ndarray, transparent_mask: np.ndarray | None
) -> dict[str, np.ndarray]:
    """Return the H x W mask of each of `REGIONS`, within `valid_mask`, for an H x W x 3 uint8 image."""
    edge_mask = compute_edge_mask(rgb)
    return {
        "all": valid_mask,
        "transparent": np.zeros_like(valid_mask) if transparent_mask is None else valid_mask & transparent_mask,
        "edge": valid_mask & edge_mask,
        "non_edge": valid_mask & ~edge_mask,
    }


class ErrorHistogram:
    """Accumulates angular errors in degrees."""

    def __init__(self) -> None:
        self.counts = np.zeros(180 * _BINS_PER_DEGREE + 1, np.int64)
        self._error_sum = 0.0
        self._squared_error_sum = 0.0

    def add_errors(self, errors: np.ndarray) -> None:
        """Add a one-dimensional array of errors."""
        errors = errors.astype(np.float64)
        bin_indices = np.minimum((errors * _BINS_PER_DEGREE).astype(np.intp), len(self.counts) - 1)
        self.counts += np.bincount(bin_indices, minlength=len(self.counts))
        self._error_sum += float(errors.sum())
        self._squared_error_sum += float(np.square(errors).sum())

    def get_degree_counts(self) -> list[int]:
        """Return the pixel count of each of the 180 one-degree bins."""
        return np.add.reduceat(self.counts, np.arange(180) * _BINS_PER_DEGREE).tolist()

    def compute_summary(self) -> ErrorSummary:
        """Return the statistics, each of which is None if there are no pixels."""
        cumulative_counts = np.cumsum(self.counts)
        pixel_count = int(cumulative_counts[-1])
        divisor = max(pixel_count, 1)
        median_bins = np.searchsorted(cumulative_counts, [(pixel_count + 1) // 2, pixel_count // 2 + 1])
        statistics = {
            "mean": self._error_sum / divisor,
            "median": (float(median_bins.mean()) + 0.5) / _BINS_PER_DEGREE,
            "rmse": (self._squared_error_sum / divisor) ** 0.5,
        }
        for threshold in THRESHOLDS_DEGREES:
            count_below = int(cumulative_counts[int(threshold * _BINS_PER_DEGREE) - 1])
            statistics[f"under_{threshold}"] = 100 * count_below / divisor
        return {**{name: value if pixel_count else None for name, value in statistics.items()}, "pixels": pixel_count}


def sum_errors_by_instance(
    errors: np.ndarray, instance_ids: np.ndarray, valid_mask: np.ndarray
) -> dict[int, tuple[float, int]]:
    """Return the error sum and the pixel count of each instance id that occurs within `valid_mask`."""
    valid_ids = instance_ids[valid_mask]
    error_sums = np.bincount(valid_ids, errors[valid_mask])
    pixel_counts = np.bincount(valid_ids)
    return {
        int(instance_id): (float(error_sums[instance_id]), int(pixel_counts[instance_id]))
        for instance_id in np.flatnonzero(pixel_counts)
    }
