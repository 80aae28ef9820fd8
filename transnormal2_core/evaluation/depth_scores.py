"""Errors of completed depth on the transparent pixels, averaged over images as in ClearGrasp and TransCG."""

from dataclasses import dataclass, field
from typing import TypedDict

import numpy as np

from ..readers.sample import Sample, SensorFrame

RATIO_THRESHOLDS = (1.05, 1.10, 1.25)

DepthMetrics = dict[str, float]  # `rmse_mm`, `mae_mm`, `rel_percent`, and `within_<threshold>` in percent.


class DepthRecord(TypedDict):
    name: str
    completed: DepthMetrics
    sensor: DepthMetrics


class DepthResult(TypedDict):
    completed: DepthMetrics
    sensor: DepthMetrics
    images: list[DepthRecord]


def compute_depth_metrics(predicted: np.ndarray, ground_truth: np.ndarray) -> DepthMetrics:
    """Compare depths in meters. `ground_truth` is positive. A `predicted` 0 is wrong by the whole distance."""
    errors = np.abs(predicted.astype(np.float64) - ground_truth)
    metrics = {
        "rmse_mm": 1000 * np.sqrt(np.mean(errors**2)),
        "mae_mm": 1000 * errors.mean(),
        "rel_percent": 100 * (errors / ground_truth).mean(),
    }
    for threshold in RATIO_THRESHOLDS:
        is_within = (predicted < threshold * ground_truth) & (ground_truth < threshold * predicted)
        metrics[f"within_{threshold:.2f}"] = 100 * is_within.mean()
    return {name: float(value) for name, value in metrics.items()}


def average_metrics(all_metrics: list[DepthMetrics]) -> DepthMetrics:
    return {name: float(np.mean([metrics[name] for metrics in all_metrics])) for name in all_metrics[0]}


def load_sensor_frame(sample: Sample, allow_simulation: bool) -> SensorFrame | None:
    """Return the sample's sensor data, or None if it has none or no transparent pixel has a true depth.

    The simulated sensor is exact, except that it has no reading on glass.
    """
    if sample.transparent is None:
        return None
    if sample.load_sensor_frame:
        frame = sample.load_sensor_frame()
    elif allow_simulation and sample.depth is not None and sample.intrinsics is not None:
        frame = SensorFrame(sample.depth * ~sample.transparent, sample.depth, sample.intrinsics)
    else:
        return None
    return frame if frame.true_depth[sample.transparent].any() else None


@dataclass
class DepthScores:
    records: list[DepthRecord] = field(default_factory=list)

    def add_frame(self, name: str, depth: np.ndarray, frame: SensorFrame, transparent: np.ndarray) -> None:
        is_scored = transparent & (frame.true_depth > 0)
        ground_truth = frame.true_depth[is_scored]
        completed = compute_depth_metrics(depth[is_scored], ground_truth)
        sensor = compute_depth_metrics(frame.sensor_depth[is_scored], ground_truth)
        self.records.append({"name": name, "completed": completed, "sensor": sensor})

    def build_result(self) -> DepthResult:
        return {
            "completed": average_metrics([record["completed"] for record in self.records]),
            "sensor": average_metrics([record["sensor"] for record in self.records]),
            "images": self.records,
        }
