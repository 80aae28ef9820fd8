"""Normals, models, training and scoring. Importing the package needs numpy only, so it works in a stock Blender."""

from __future__ import annotations

import contextlib
import importlib
import logging
from typing import TYPE_CHECKING, Unpack

from .version import __version__

if TYPE_CHECKING:
    from collections.abc import Sequence
    from pathlib import Path

    import numpy as np

    from .model_store.options import ModelOptionKeywords
    from .predictors.base import Predictor
    from .predictors.prediction import Prediction
    from .readers.normal_dataset import NormalDataset

__all__ = ["NormalDataset", "__version__", "complete_depth", "load_predictor"]


def load_predictor(model: str | Path = "lite", **options: Unpack[ModelOptionKeywords]) -> Predictor:
    """Load a model, and download it first if it is not in the cache.

    Args:
        model: `lite`, `transnormal2`, a checkpoint directory or a Hugging Face repository id.
        **options: The other fields of `ModelOptions`, such as `device`. docs/python-api.md lists them.

    Returns:
        A predictor. Call it with a path or an H x W x 3 array (uint8, or floats in [0, 1]) to get a `Prediction`.

    Raises:
        UserError: An option is invalid, the model cannot be found or downloaded, or the device is unavailable.
        ModuleNotFoundError: The extra that the model needs is not installed.
    """
    from .model_store.options import ModelOptions
    from .predictors.loading import create_predictor
    from .runtime.logs import log_to_terminal

    # A download's size and licence are shown by default. An application that has configured logging decides itself.
    with contextlib.nullcontext() if logging.getLogger(__name__).hasHandlers() else log_to_terminal():
        return create_predictor(ModelOptions(model=str(model), **options))


def complete_depth(
    prediction: Prediction,
    depth: np.ndarray | str | Path,
    intrinsics: Sequence[float] | np.ndarray | str | Path,
    mask: np.ndarray | None = None,
) -> np.ndarray:
    """Replace a sensor's depth on glass, and fill its holes.

    Args:
        prediction: A predictor's result for the color image.
        depth: Depth along the optical axis, aligned to the image: a file, or an array in meters (floats) or
            millimeters (integers). Zero, NaN and infinity mean no reading. It is resampled to the image's size.
        intrinsics: `(fx, fy, cx, cy)` or a 3 x 3 matrix in the image's pixels, as in OpenCV, or a camera file.
        mask: An H x W array that is positive on glass. The default is `prediction.transparent`.

    Returns:
        H x W float32 meters, with a value at every pixel.

    Raises:
        UserError: The aspect ratios differ, the intrinsics do not fit the image, the depth's unit is implausible,
            there is no glass mask, or there is no reading away from the glass.
    """
    from .imaging.camera_files import load_calibration
    from .imaging.depth_files import load_depth
    from .reconstruction import completion

    calibration = load_calibration(intrinsics)
    meters = load_depth(depth, calibration.depth_scale)
    return completion.complete_depth(prediction, meters, calibration.create_matrix(prediction.normal.shape[:2]), mask)


def __getattr__(name: str) -> object:
    """Import `NormalDataset` on first use, so that importing the package loads no reader."""
    if name == "NormalDataset":
        return importlib.import_module(".readers.normal_dataset", __name__).NormalDataset
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
