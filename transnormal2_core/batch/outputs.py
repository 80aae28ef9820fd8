"""The files that `predict` can write for an image."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..errors import UserError
from ..imaging import axes, camera, image_io
from ..imaging.depth_files import write_depth, write_float_map
from ..imaging.ply import write_ply
from ..predictors.prediction import Prediction
from ..reconstruction.mesh import create_mesh
from .geometry import Geometry
from .inputs import PredictionJob

MESH_MAX_SIDE = 640  # Faces along the image's longer side.


@dataclass
class JobResult:
    job: PredictionJob
    image: np.ndarray  # H x W x 3 float32 sRGB in [0, 1]
    prediction: Prediction
    geometry: Geometry | None = None


@dataclass(frozen=True)
class Output:
    suffix: str  # Appended to the job's `output_stem`.
    write: Callable[[Path, JobResult], None]


def _write_normals(path: Path, result: JobResult, axis_convention: str) -> None:
    image_io.write_normals(path, result.prediction.normal, axis_convention)


def _write_transparent_mask(path: Path, result: JobResult) -> None:
    assert result.prediction.transparent is not None
    image_io.write_image(path, result.prediction.transparent.astype(np.uint8) * 255)


def _write_boundary(path: Path, result: JobResult) -> None:
    _write_scalar_map(path, result.prediction.boundary, 255)


def _write_expected_error(path: Path, result: JobResult) -> None:
    _write_scalar_map(path, result.prediction.expected_error, 1)


def _write_scalar_map(path: Path, values: np.ndarray | None, levels_per_unit: float) -> None:
    """Write H x W floats as they are, or to `.png` as 8-bit multiples of `1 / levels_per_unit`."""
    if values is None:
        raise UserError(f"The model does not predict the map for {path.name}. Leave it out of --outputs, or use lite.")
    if path.suffix == ".png":
        image_io.write_image(path, image_io.to_uint8(values * (levels_per_unit / 255)))
    else:
        write_float_map(path, values)


def _write_depth(path: Path, result: JobResult) -> None:
    assert result.geometry
    write_depth(path, result.geometry.depth)


def _write_points(path: Path, result: JobResult, axis_convention: str) -> None:
    assert result.geometry
    positions = camera.unproject_depth(result.geometry.depth, result.geometry.intrinsics).reshape(-1, 3)
    normals = result.prediction.normal.reshape(-1, 3)
    write_ply(
        path,
        axes.convert_axes(positions, axis_convention),
        axes.convert_axes(normals, axis_convention),
        image_io.to_uint8(result.image).reshape(-1, 3),
    )


def _write_mesh(path: Path, result: JobResult, axis_convention: str) -> None:
    assert result.geometry
    mesh = create_mesh(result.geometry.depth, result.prediction.normal, result.geometry.intrinsics, MESH_MAX_SIDE)
    height, width = result.image.shape[:2]
    rows = np.minimum((1 - mesh.uv[:, 1]) * height, height - 1).astype(int)
    columns = np.minimum(mesh.uv[:, 0] * width, width - 1).astype(int)
    write_ply(
        path,
        axes.convert_axes(mesh.vertices, axis_convention),
        axes.convert_axes(mesh.normals, axis_convention),
        image_io.to_uint8(result.image[rows, columns]),
        mesh.triangulate(),
    )


def create_outputs(
    names: Sequence[str], formats: Sequence[str], axis_convention: str, has_sensor: bool = False
) -> list[Output]:
    """Return the outputs for `names` such as `normal`. A map has one for each of `formats`, such as `png`."""

    def in_each_format(stem: str, write: Callable[[Path, JobResult], None]) -> list[Output]:
        return [Output(f"_{stem}.{name}", write) for name in formats]

    # The `transnormal` axes are left-handed, and would mirror a shape.
    shape_axes = "opengl" if axis_convention == "transnormal" else axis_convention
    outputs_by_name = {
        "normal": in_each_format("normal", functools.partial(_write_normals, axis_convention=axis_convention)),
        "mask": [Output("_transparent.png", _write_transparent_mask)],
        "boundary": in_each_format("boundary", _write_boundary),
        "confidence": in_each_format("expected_error", _write_expected_error),
        "depth": in_each_format("depth" if has_sensor else "relative_depth", _write_depth),
        "points": [Output("_points.ply", functools.partial(_write_points, axis_convention=shape_axes))],
        "mesh": [Output("_mesh.ply", functools.partial(_write_mesh, axis_convention=shape_axes))],
    }
    return [output for name in names for output in outputs_by_name[name]]
