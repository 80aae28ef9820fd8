"""Pinhole intrinsics from typed numbers and from RealSense, ROS, BOP, OpenCV, Open3D and ClearGrasp camera files."""

import csv
import json
import logging
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..errors import UserError
from .depth_files import have_equal_aspect_ratios

logger = logging.getLogger(__name__)

MAX_FILE_BYTES = 16_000_000
_MATRIX_KEYS = ("cam_k", "camera_matrix", "k", "intrinsic_matrix", "intrinsics")
_SIZE_KEYS = (("height", "width"), ("image_height", "image_width"), ("yres", "xres"), ("resolution y", "resolution x"))
_EXPECTED_CONTENT = "fx, fy and cx, cy (or ppx, ppy), or a 3 x 3 matrix named K, cam_K or camera_matrix"


@dataclass(frozen=True)
class Calibration:
    """In pixels, with the first pixel's center at (0, 0), as in OpenCV and in every camera file but `meta.json`."""

    fx: float
    fy: float
    cx: float
    cy: float
    size: tuple[int, int] | None = None  # The calibrated height and width, if known.
    depth_scale: float | None = None  # Meters per unit of an integer depth map, if known.

    def __post_init__(self) -> None:
        values = self.fx, self.fy, self.cx, self.cy
        if not all(map(math.isfinite, values)) or min(self.fx, self.fy) <= 0 or not 0.5 <= self.fx / self.fy <= 2:
            raise UserError(
                "Intrinsics are fx, fy, cx, cy in pixels, with fx and fy positive and within a factor of 2 of each "
                f"other; got {', '.join(f'{value:g}' for value in values)}."
            )

    def create_matrix(self, size: tuple[int, ...]) -> np.ndarray:
        """Return the 3 x 3 intrinsics, in the convention of `camera`, for an image of `size` (height, width)."""
        height, width = size
        calibrated_height, calibrated_width = self.size or size
        if not have_equal_aspect_ratios((calibrated_height, calibrated_width), size):
            raise UserError(
                f"The intrinsics are for {calibrated_width} x {calibrated_height} and the image is {width} x {height}: "
                "their aspect ratios differ."
            )
        center = (self.cx + 0.5) / calibrated_width, (self.cy + 0.5) / calibrated_height
        if self.fx < 0.1 * calibrated_width or not all(0 < fraction < 1 for fraction in center):
            raise UserError(
                f"The intrinsics fx={self.fx:g}, fy={self.fy:g}, cx={self.cx:g}, cy={self.cy:g} do not fit an image "
                f"of {calibrated_width} x {calibrated_height}. Give them in that image's pixels."
            )
        if max(abs(fraction - 0.5) for fraction in center) > 0.15:
            logger.warning(
                f"The principal point ({self.cx:g}, {self.cy:g}) is far from the center of the {calibrated_width} x "
                f"{calibrated_height} image. Unless the image is cropped, the intrinsics are for another resolution."
            )
        return np.array(
            [
                [self.fx * width / calibrated_width, 0, center[0] * width],
                [0, self.fy * height / calibrated_height, center[1] * height],
                [0, 0, 1],
            ]
        )


def parse_numbers(values: Sequence[float] | np.ndarray) -> tuple[float, float, float, float]:
    """Return fx, fy, cx, cy from those four values, or from a 3 x 3 matrix in row-major or column-major order."""
    numbers = np.asarray(values, float).ravel()
    if len(numbers) == 9:
        matrix = numbers.reshape(3, 3)
        matrix = matrix.T if matrix[2, :2].any() else matrix
        if np.array_equal(matrix[2], (0, 0, 1)):
            numbers = matrix[[0, 1, 0, 1], [0, 1, 2, 2]]
    if len(numbers) != 4:
        raise UserError(
            "Intrinsics are the 4 numbers fx,fy,cx,cy, with decimal points, or a 3 x 3 matrix whose last row is "
            f"0, 0, 1; got {len(numbers)} number(s)."
        )
    fx, fy, cx, cy = map(float, numbers)
    return fx, fy, cx, cy


def _split_numbers(text: str) -> list[float] | None:
    """Return the numbers in `text`, or None if it holds anything else."""
    try:
        return [float(word) for word in re.findall(r"[^\s,;()\[\]]+", text)]
    except ValueError:
        return None


def _parse_table(table: Mapping[str, object]) -> Calibration | None:
    """Return the calibration that is stored directly in `table`, if there is one."""
    fields = {" ".join(str(key).lower().split()): value for key, value in table.items()}

    def get_number(key: str) -> float:
        if key not in fields:
            raise UserError(f"It has no '{key}'.")
        try:
            number = float(str(fields[key]))
        except ValueError:
            number = math.nan
        if not math.isfinite(number):
            raise UserError(f"'{key}' is {fields[key]!r}; expected a number with a decimal point.")
        return number

    matrices = {key: fields[key] for key in _MATRIX_KEYS if key in fields}
    matrices = {key: value.get("data") if isinstance(value, dict) else value for key, value in matrices.items()}
    matrix_key = next((key for key, value in matrices.items() if isinstance(value, list)), None)
    center_keys = ("ppx", "ppy") if "ppx" in fields else ("cx", "cy")
    if "fx" in fields:
        fx, fy, cx, cy = map(get_number, ("fx", "fy", *center_keys))
    elif matrix_key:
        numbers = _split_numbers(str(matrices[matrix_key]).replace("'", ""))
        if numbers is None:
            raise UserError(f"'{matrix_key}' is {matrices[matrix_key]}; expected 9 numbers.")
        fx, fy, cx, cy = parse_numbers(numbers)
    else:
        return None
    if "projection" in fields and "camera_to_world" in fields:  # This project's `meta.json`.
        if fields["projection"] != "perspective":
            raise UserError(f"Its projection is '{fields['projection']}'; expected 'perspective'.")
        cx -= 0.5
        cy -= 0.5
    size = None
    for height_key, width_key in _SIZE_KEYS:
        if height_key in fields or width_key in fields:
            size = int(get_number(height_key)), int(get_number(width_key))
            if min(size) < 1:
                raise UserError(f"'{width_key}' and '{height_key}' are {size[1]} and {size[0]}; expected at least 1.")
    depth_scale = None
    if "depth_scale" in fields and matrix_key != "intrinsic_matrix":  # Open3D's is the reciprocal, and 1000.
        depth_scale = get_number("depth_scale") * (1 if "ppx" in fields else 0.001)  # BOP's is in millimeters.
    return Calibration(fx, fy, cx, cy, size, depth_scale)


def _parse_document(content: bytes, suffix: str) -> object:
    if suffix == ".json":
        return json.loads(content)
    if suffix in (".csv", ".txt") and (numbers := _split_numbers(content.decode("utf-8-sig", "replace"))):
        return numbers
    if suffix == ".csv":  # The RealSense Viewer's metadata: one `name,value` pair on each line.
        text = content.decode("utf-8-sig", "replace")
        rows = csv.reader(text.splitlines(), delimiter=max(",;\t", key=text.count))
        return dict(cells[:2] for row in rows if len(cells := list(filter(None, row))) > 1)

    import yaml

    # `BaseLoader` ignores tags, such as OpenCV's, whose `%YAML:1.0` is not valid. `ros2 topic echo` repeats a message.
    try:
        return next(yaml.load_all(content.replace(b"%YAML:", b"#YAML:"), yaml.BaseLoader), None)
    except yaml.YAMLError as error:
        raise ValueError(" ".join(str(error).split())) from error


def _parse_calibrations(document: object) -> dict[str, Calibration]:
    if isinstance(document, list) and (numbers := _split_numbers(str(document).replace("'", ""))):
        return {"": Calibration(*parse_numbers(numbers))}
    if isinstance(document, dict):
        if calibration := _parse_table(document):
            return {"": calibration}
        tables = {str(key): _parse_table(value) for key, value in document.items() if isinstance(value, dict)}
        calibrations = {key: calibration for key, calibration in tables.items() if calibration}
        if calibrations and all(key.isdecimal() for key in calibrations):  # BOP's `scene_camera.json`.
            return {str(int(key)): calibration for key, calibration in calibrations.items()}
        color_keys = [key for key in calibrations if re.search("colou?r|rgb", key.lower())] or list(calibrations)
        if len(color_keys) == 1:
            return {"": calibrations[color_keys[0]]}
        if color_keys:
            raise UserError(f"It has several cameras: {', '.join(color_keys)}. Give the color camera's fx,fy,cx,cy.")
    raise UserError(f"Expected {_EXPECTED_CONTENT}.")


class CalibrationSource:
    """The calibration of each image, from the text `fx,fy,cx,cy` or from a camera file."""

    def __init__(self, source: str | Path) -> None:
        self._path = Path(source)
        if numbers := _split_numbers(str(source)):
            self._calibrations = {"": Calibration(*parse_numbers(numbers))}
            return
        if not self._path.is_file():
            raise UserError(f"The intrinsics '{source}' are neither the numbers fx,fy,cx,cy nor an existing file.")
        if (byte_count := self._path.stat().st_size) > MAX_FILE_BYTES:
            raise UserError(f"{source} has {byte_count:,} bytes; the maximum for a camera file is {MAX_FILE_BYTES:,}.")
        try:
            document = _parse_document(self._path.read_bytes(), self._path.suffix.lower())
            self._calibrations = _parse_calibrations(document)
        except (UserError, ValueError, csv.Error) as error:
            raise UserError(f"Cannot read the camera file {source}: {error}") from error

    def get_calibration(self, image_path: Path | None = None) -> Calibration:
        """Return the only calibration, or the one for the image id that is the stem of `image_path`."""
        distinct_calibrations = set(self._calibrations.values())
        if len(distinct_calibrations) == 1:
            return distinct_calibrations.pop()
        stem = image_path.stem if image_path else ""
        if not stem.isdecimal() or str(int(stem)) not in self._calibrations:
            raise UserError(f"{self._path} has one camera for each image id, and none for the id '{stem}'.")
        return self._calibrations[str(int(stem))]


def load_calibration(source: Sequence[float] | np.ndarray | str | Path) -> Calibration:
    """Return the calibration in numbers that `parse_numbers` accepts, or in a source for `CalibrationSource`."""
    if isinstance(source, str | Path):
        return CalibrationSource(source).get_calibration()
    return Calibration(*parse_numbers(source))
