"""The GRM's effect: against classical filters (Table VII), on edges (Table VIII), by frequency (Fig. 8)."""

import dataclasses
from collections.abc import Callable, Iterator
from pathlib import Path

import cv2
import numpy as np
from matplotlib.figure import Figure

from ..evaluation.scores import ModelScores
from ..evaluation.tables import Table
from ..imaging import axes
from ..predictors.base import Predictor
from ..readers import Dataset, Sample
from ..runtime.files import atomic_write
from ..runtime.progress import ProgressBar
from .tables import compute_mean_errors, tabulate_mean_errors

Refiner = Callable[[np.ndarray, np.ndarray], np.ndarray]  # From H x W x 3 normals and RGB in [-1, 1] to normals.
_BAND_COUNT = 48


def _create_guided_filter(radius: int) -> Refiner:
    return lambda normal, rgb: cv2.ximgproc.guidedFilter(rgb, normal, radius, 0.01)


_CLASSICAL_REFINERS: dict[str, Refiner] = {
    **{f"guided filter, radius {radius}": _create_guided_filter(radius) for radius in (4, 8, 16)},
    "joint bilateral": lambda normal, rgb: cv2.ximgproc.jointBilateralFilter(rgb, normal, 9, 0.2, 4),
    "bilateral": lambda normal, _: cv2.bilateralFilter(normal, 9, 0.2, 4),
}


def _iter_coarse_and_refined(
    dataset: Dataset, predictor: Predictor
) -> Iterator[tuple[str, Sample, np.ndarray, np.ndarray]]:
    progress = ProgressBar("Predicting", len(dataset.entries))
    for entry in dataset.entries:
        sample = entry.read()
        normals = []
        for uses_grm in (False, True):
            predictor.options = dataclasses.replace(predictor.options, grm=uses_grm)
            normals.append(predictor(sample.get_aligned_rgb()).normal)
        yield dataset.get_entry_name(entry), sample, normals[0], normals[1]
        progress.advance()


def _score_refiners(dataset: Dataset, predictor: Predictor, refiners: dict[str, Refiner]) -> list[ModelScores]:
    rows = [ModelScores(name) for name in ("no refinement", *refiners, "GRM")]
    for name, sample, coarse, refined in _iter_coarse_and_refined(dataset, predictor):
        filtered = [
            axes.normalize_vectors(refine(coarse, sample.get_aligned_rgb() * 2 - 1)) for refine in refiners.values()
        ]
        for row, normal in zip(rows, (coarse, *filtered, refined), strict=True):
            row.add_sample(name, sample, normal)
    return rows


def compare_refiners(dataset: Dataset, predictor: Predictor, output_directory: Path) -> Table:
    return tabulate_mean_errors(_score_refiners(dataset, predictor, _CLASSICAL_REFINERS))


def measure_edge_gain(dataset: Dataset, predictor: Predictor, output_directory: Path) -> Table:
    methods = _score_refiners(dataset, predictor, {})
    before, after = (compute_mean_errors(scores).values() for scores in methods)
    gains = [None if old is None or new is None else old - new for old, new in zip(before, after, strict=True)]
    return [*tabulate_mean_errors(methods), ["gain", *gains]]


def compute_radial_power(error: np.ndarray) -> np.ndarray:
    """Return the power of an H x W x 3 field in equal rings from 0 to half a cycle per pixel, under a Hann window."""
    height, width = error.shape[:2]
    windowed = error * np.outer(np.hanning(height), np.hanning(width))[..., None]
    power = (np.abs(np.fft.fft2(windowed, axes=(0, 1))) ** 2).sum(axis=2) / (height * width)
    rings = (np.hypot(np.fft.fftfreq(height)[:, None], np.fft.fftfreq(width)) * 2 * _BAND_COUNT).astype(int)
    return np.bincount(rings.ravel(), power.ravel(), _BAND_COUNT)[:_BAND_COUNT]


def _plot_power_ratio(ratios: np.ndarray, path: Path) -> None:
    figure = Figure((6, 3.5), layout="tight")
    chart = figure.subplots()
    chart.plot((np.arange(_BAND_COUNT) + 0.5) / (2 * _BAND_COUNT), ratios)
    chart.axhline(1, color="grey", linewidth=0.8)
    chart.set(xlabel="Cycles per pixel", ylabel="Power of the error, after / before the GRM")
    with atomic_write(path) as partial_path:
        figure.savefig(partial_path, dpi=150)


def measure_error_spectrum(dataset: Dataset, predictor: Predictor, output_directory: Path) -> Table:
    power = np.full((2, _BAND_COUNT), 1e-30)
    for _, sample, *normals in _iter_coarse_and_refined(dataset, predictor):
        power += [
            compute_radial_power((normal - sample.normal) * sample.get_valid_mask()[..., None]) for normal in normals
        ]
    _plot_power_ratio(power[1] / power[0], output_directory / "spectrum.png")
    thirds = power.reshape(2, 3, -1).sum(axis=2)
    names = ("bottom third", "middle third", "top third")
    return [
        ["frequencies", "after / before"],
        *([name, float(after / before)] for name, before, after in zip(names, *thirds, strict=True)),
    ]


STUDIES: dict[str, Callable[[Dataset, Predictor, Path], Table]] = {
    "refiners": compare_refiners,
    "edges": measure_edge_gain,
    "spectrum": measure_error_spectrum,
}
