"""One model's scores on one dataset, accumulated image by image in bounded memory."""

import bisect
from collections import defaultdict
from dataclasses import dataclass
from typing import Literal, NotRequired, TypedDict

import numpy as np

from ..imaging import axes, colormap, image_io, metrics
from ..imaging.thumbnails import subsample_image
from ..readers.sample import Sample
from .axis_check import AxisFlipDetector
from .depth_scores import DepthResult, DepthScores

EXAMPLE_COUNT = 4  # The report shows this many of the best images, and as many of the worst.
_EXAMPLE_MIN_SIDE = 400

Grouping = Literal["families", "materials"]
GROUPINGS: tuple[Grouping, ...] = ("families", "materials")
# `name`, `mean`, `<region>_mean` for each other region (degrees, or None if the region is empty) and `pixels`.
ImageRecord = dict[str, str | float | None]


class GroupScore(TypedDict):
    mean: float  # Degrees.
    pixels: int


class ModelResult(TypedDict):
    """One model's entry in metrics.json."""

    model: str
    regions: dict[str, metrics.ErrorSummary]
    families: dict[str, GroupScore]
    materials: dict[str, GroupScore]
    warnings: list[str]
    images: list[ImageRecord]
    depth: NotRequired[DepthResult]


@dataclass
class ExampleImage:
    name: str
    mean_error: float
    panels: list[np.ndarray]  # Input, prediction, ground truth and error map, each h x w x 3 uint8.


class ModelScores:
    def __init__(self, model_name: str, axis_convention: str | None = None) -> None:
        """`axis_convention` is the one stated for saved predictions, and None for a model's direct output."""
        self.model_name = model_name
        self.axis_convention = axis_convention
        self.histograms = {region: metrics.ErrorHistogram() for region in metrics.REGIONS}
        self.image_records: list[ImageRecord] = []
        self.examples: list[ExampleImage] = []  # Sorted by error.
        self.notes: list[str] = []
        self.depth = DepthScores()
        # For each family or material, the error sum and the pixel count.
        self._group_totals: dict[Grouping, dict[str, np.ndarray]] = {
            grouping: defaultdict(lambda: np.zeros(2)) for grouping in GROUPINGS
        }
        self._axis_flip_detector = AxisFlipDetector()
        self._missing_pixel_count = 0

    def add_sample(self, name: str, sample: Sample, normal: np.ndarray) -> np.ndarray:
        """Score predicted `opengl` normals of any size, and return the errors in degrees at the ground truth's size."""
        size = sample.normal.shape[:2]
        if normal.shape[:2] != size:
            normal = axes.normalize_vectors(image_io.resize_image(normal, *size))
        rgb = image_io.to_uint8(sample.get_aligned_rgb())
        valid_mask = sample.get_valid_mask()
        errors = metrics.compute_angular_errors(normal, sample.normal)
        means = self._add_region_errors(errors, metrics.compute_region_masks(rgb, valid_mask, sample.transparent))
        self.image_records.append({"name": name, **means, "pixels": int(valid_mask.sum())})
        self._missing_pixel_count += int((valid_mask & ~axes.has_surface(normal)).sum())
        self._axis_flip_detector.add_normals(normal, sample.normal, valid_mask)
        self._add_group_errors(errors, sample, valid_mask)
        if means["mean"] is not None:
            self._update_examples(name, means["mean"], [rgb, normal, sample.normal, errors, valid_mask])
        return errors

    def _add_region_errors(self, errors: np.ndarray, region_masks: dict[str, np.ndarray]) -> dict[str, float | None]:
        """Return the image's mean in each region, under its key of `ImageRecord`."""
        means = {}
        for region, mask in region_masks.items():
            region_errors = errors[mask]
            self.histograms[region].add_errors(region_errors)
            key = "mean" if region == "all" else f"{region}_mean"
            means[key] = float(region_errors.mean(dtype=np.float64)) if len(region_errors) else None
        return means

    def _add_group_errors(self, errors: np.ndarray, sample: Sample, valid_mask: np.ndarray) -> None:
        if sample.instance is None:
            return
        totals = metrics.sum_errors_by_instance(errors, sample.instance, valid_mask)
        for record in sample.objects:
            if record["id"] in totals:
                self._group_totals["families"][record["kind"]] += totals[record["id"]]
                self._group_totals["materials"][record["material"]] += totals[record["id"]]

    def _update_examples(self, name: str, mean_error: float, maps: list[np.ndarray]) -> None:
        """Keep the image if it is among the best or the worst so far."""
        index = bisect.bisect(self.examples, mean_error, key=lambda example: example.mean_error)
        if EXAMPLE_COUNT <= index <= len(self.examples) - EXAMPLE_COUNT:
            return
        rgb, predicted, ground_truth, errors, valid_mask = (subsample_image(each, _EXAMPLE_MIN_SIDE) for each in maps)
        panels = [
            rgb.copy(),  # A view would keep the full-size image in memory.
            axes.encode_normals(predicted),
            axes.encode_normals(ground_truth),
            colormap.colorize_errors(errors, valid_mask),
        ]
        self.examples.insert(index, ExampleImage(name, mean_error, panels))
        del self.examples[EXAMPLE_COUNT:-EXAMPLE_COUNT]

    def get_warnings(self) -> list[str]:
        warnings = list(self.notes)
        if self._missing_pixel_count:
            warnings.append(
                f"{self._missing_pixel_count:,} scored pixels have no prediction (zero or NaN). "
                "Each counts as 90 degrees."
            )
        if axis_warning := self._axis_flip_detector.get_warning(self.axis_convention):
            warnings.append(axis_warning)
        return warnings

    def compute_group_scores(self, grouping: Grouping) -> dict[str, GroupScore]:
        """Return the score of each family or material, the largest error first."""
        group_scores = {
            name: GroupScore(mean=float(error_sum / pixel_count), pixels=int(pixel_count))
            for name, (error_sum, pixel_count) in self._group_totals[grouping].items()
        }
        return dict(sorted(group_scores.items(), key=lambda item: -item[1]["mean"]))

    def build_result(self) -> ModelResult:
        result: ModelResult = {
            "model": self.model_name,
            "regions": {region: histogram.compute_summary() for region, histogram in self.histograms.items()},
            "families": self.compute_group_scores("families"),
            "materials": self.compute_group_scores("materials"),
            "warnings": self.get_warnings(),
            "images": self.image_records,
        }
        if self.depth.records:
            result["depth"] = self.depth.build_result()
        return result
