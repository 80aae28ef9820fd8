"""The signal processing of a simulated active-stereo camera: exposure, noise, matching and triangulation."""

import importlib.resources
import math
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from transnormal2_core.errors import UserError

from .recipe import Sensor

INTERPRETER_VARIABLE = "TRANSNORMAL2_OPENCV_PYTHON"  # A Python with OpenCV. The default is the running one.
_MATCHER_SCRIPT = str(importlib.resources.files("transnormal2_core.imaging") / "stereo_matcher.py")
_MAX_DISPARITY_COUNT = 1024
_EXPOSURE_PERCENTILE = 95  # Auto-exposure brings this percentile of the lit pixels to `_EXPOSURE_TARGET` of full scale.
_EXPOSURE_TARGET = 0.6
_FULL_WELL_ELECTRONS = 3000
_READ_NOISE_ELECTRONS = 5


def get_interpreter() -> str:
    return os.environ.get(INTERPRETER_VARIABLE) or sys.executable


def _run_python(*arguments: str | Path) -> str | None:
    """Return why `get_interpreter()` failed with these arguments, or None."""
    command = [get_interpreter(), "-P", *map(str, arguments)]
    try:
        result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    except OSError as error:
        return str(error)
    if result.returncode == 0:
        return None
    return result.stderr.strip().rpartition("\n")[2] or f"exit status {result.returncode}"


def require_opencv() -> None:
    if reason := _run_python("-c", "import cv2"):
        raise UserError(
            f"The variant 'sensor' needs OpenCV, and {get_interpreter()} cannot import it ({reason}). "
            f"Run pip install '.[datasets]', or set {INTERPRETER_VARIABLE} to a Python that has it. "
            "In the add-on, set up the GPU engine."
        )


def compute_disparity_count(sensor: Sensor, focal_length: float) -> int:
    """Return how many disparities reach the minimum of `sensor.range`, up to a limit. `focal_length` is in pixels."""
    max_disparity = focal_length * sensor.baseline / sensor.range[0]
    return min(16 * math.ceil((max_disparity + 1) / 16), _MAX_DISPARITY_COUNT)


def _digitize_images(radiance: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the 8-bit images of 2 x H x W linear `radiance`, with one exposure, shot noise and read noise."""
    lit_values = radiance[radiance > 0]
    gain = _EXPOSURE_TARGET / np.percentile(lit_values, _EXPOSURE_PERCENTILE) if lit_values.size else 1
    electrons = rng.poisson((radiance * gain).clip(0, 1) * _FULL_WELL_ELECTRONS)
    signal = (electrons + rng.normal(0, _READ_NOISE_ELECTRONS, electrons.shape)) / _FULL_WELL_ELECTRONS
    return np.rint(255 * signal.clip(0, 1)).astype(np.uint8)


def compute_sensor_depth(
    radiance: np.ndarray, sensor: Sensor, focal_length: float, rng: np.random.Generator
) -> np.ndarray:
    """Return the left camera's depth as H x W float32 metres, or 0 where the sensor measures nothing.

    `radiance` is 2 x H x (D + W): the left and the right image, each extended on its left by
    D = `compute_disparity_count` columns.
    """
    disparity_count = compute_disparity_count(sensor, focal_length)
    left, right = _digitize_images(radiance, rng)
    with tempfile.TemporaryDirectory() as directory:
        input_path = Path(directory, "images.npz")
        output_path = Path(directory, "disparity.npy")
        np.savez(input_path, left=left, right=right, disparity_count=disparity_count)
        if reason := _run_python(_MATCHER_SCRIPT, input_path, output_path):
            raise UserError(f"Stereo matching failed in {get_interpreter()}: {reason}")
        disparity = np.load(output_path)[:, disparity_count:]
    depth = focal_length * sensor.baseline / np.maximum(disparity, 1e-9)
    min_depth, max_depth = sensor.range
    return np.where((min_depth <= depth) & (depth <= max_depth), depth, 0).astype(np.float32)
