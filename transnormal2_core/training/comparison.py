"""The comparison of the starting and the best weights that ends a run."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ..evaluation.tables import Table
from .validation import ImageErrors, ValidationScores

_MIN_IMAGE_COUNT = 10  # With fewer validation images, a bootstrap interval is too narrow to be trusted.
_MIN_SCENE_COUNT = 5  # With fewer scenes, images are resampled instead.
_RESAMPLE_COUNT = 2000
_REGION_LABELS: dict[Literal["transparent", "all"], str] = {"transparent": "glass", "all": "all pixels"}


@dataclass(frozen=True)
class RegionChange:
    """Mean angular errors in degrees."""

    label: str
    before: float
    after: float
    interval: tuple[float, float] | None  # The 95 % confidence interval of `after - before`.

    @property
    def has_improved(self) -> bool:
        return self.interval is not None and self.interval[1] < 0

    @property
    def has_worsened(self) -> bool:
        return self.interval is not None and self.interval[0] > 0

    def format_relative_change(self) -> str:
        return f"{100 * (self.after - self.before) / max(self.before, 1e-9):+.0f} %"


def _estimate_interval(differences: np.ndarray, pixel_counts: np.ndarray, scenes: np.ndarray) -> tuple[float, float]:
    """Return the paired bootstrap interval of `differences.sum() / pixel_counts.sum()`. Each has one value per image.

    Views of one scene are correlated, so whole scenes are resampled if there are enough of them.
    """
    unique_scenes, groups = np.unique(scenes, return_inverse=True)
    if len(unique_scenes) >= _MIN_SCENE_COUNT:
        differences = np.bincount(groups, differences)
        pixel_counts = np.bincount(groups, pixel_counts)
    rng = np.random.default_rng(0)
    resamples = (rng.integers(len(differences), size=len(differences)) for _ in range(_RESAMPLE_COUNT))
    means = [differences[indices].sum() / pixel_counts[indices].sum() for indices in resamples]
    low, high = np.quantile(means, [0.025, 0.975])
    return float(low), float(high)


def compare_errors(
    before: Sequence[ImageErrors], after: Sequence[ImageErrors], scenes: Sequence[str]
) -> list[RegionChange]:
    """Return the change on glass, if any is labelled, and then on all pixels. Each argument has one item per image."""
    changes = []
    for region, label in _REGION_LABELS.items():
        if indices := [index for index, errors in enumerate(before) if region in errors]:
            sums_before, pixel_counts = np.array([before[index][region] for index in indices]).T
            sums_after = np.array([after[index][region][0] for index in indices])
            interval = None
            if len(indices) >= _MIN_IMAGE_COUNT:
                interval = _estimate_interval(sums_after - sums_before, pixel_counts, np.array(scenes)[indices])
            pixel_count = pixel_counts.sum()
            means = float(sums_before.sum() / pixel_count), float(sums_after.sum() / pixel_count)
            changes.append(RegionChange(label, *means, interval))
    return changes


def compare_scores(before: ValidationScores, after: ValidationScores) -> list[RegionChange]:
    """Return the changes between two means, which have no interval."""
    return [
        RegionChange(label, before[region], after[region], None)
        for region, label in _REGION_LABELS.items()
        if region in before
    ]


def build_change_table(changes: Sequence[RegionChange]) -> Table:
    table: Table = [["mean error (degrees)", "before", "after", "change", "95 % interval (degrees)"]]
    for change in changes:
        interval = "{:+.2f} to {:+.2f}".format(*change.interval) if change.interval else "unknown"
        table.append([change.label, change.before, change.after, change.format_relative_change(), interval])
    return table


def describe_outcome(changes: Sequence[RegionChange]) -> str:
    """Return one sentence that says whether training helped, judged by the first of `changes`."""
    if all(change.before == change.after for change in changes):
        return "Nothing was gained: no step beat the starting weights, so they were kept."
    change = changes[0]
    if change.interval is None:
        return (
            f"It is not known whether training helped: that needs the errors of {_MIN_IMAGE_COUNT} validation images."
        )
    if change.has_improved:
        return f"Training helped: the error on {change.label} fell by {change.before - change.after:.1f} degrees."
    if change.has_worsened:
        return f"Nothing was gained on {change.label}: its error rose by {change.after - change.before:.1f} degrees."
    return f"Nothing was gained on {change.label}: the change is within the validation images' noise."
