"""A viewport's predicted normals, which the overlay shows until the result with its ground truth is stored."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import gpu
import numpy as np

from transnormal2_core.service import exchange_files

from .. import jobs


@dataclass
class EarlyPrediction:
    colors: np.ndarray  # See `exchange_files.EARLY_PREDICTION_FILE`.
    matrix: list[list[float]]  # The viewport's 4 x 4 perspective matrix.

    @functools.cached_property
    def texture(self) -> gpu.types.GPUTexture:
        """Read it only while drawing."""
        height, width, _ = self.colors.shape
        buffer = gpu.types.Buffer("FLOAT", self.colors.size, self.colors.ravel().data)
        return gpu.types.GPUTexture((width, height), format="RGBA16F", data=buffer)


_predictions: list[EarlyPrediction] = []  # At most one.


def get_prediction() -> EarlyPrediction | None:
    return next(iter(_predictions), None)


@contextmanager
def show_prediction(directory: Path, matrix: list[list[float]]) -> Iterator[None]:
    """Show the prediction in the exchange `directory` until the block exits."""
    _predictions.append(EarlyPrediction(np.load(directory / exchange_files.EARLY_PREDICTION_FILE), matrix))
    jobs.request_redraw()
    try:
        yield
    finally:
        _predictions.clear()
