"""The camera and the depth that `predict` needs for depth maps, point clouds and meshes."""

import logging
from dataclasses import dataclass

import numpy as np

from ..errors import UserError
from ..imaging import exif
from ..imaging.camera_files import CalibrationSource
from ..imaging.depth_files import read_depth, resample_depth
from ..predictors.prediction import Prediction
from ..reconstruction.completion import complete_depth
from ..reconstruction.integration import estimate_depth
from .inputs import PredictionJob

logger = logging.getLogger(__name__)


@dataclass
class Geometry:
    depth: np.ndarray  # H x W float32: meters with a sensor, and otherwise with a median of 1
    intrinsics: np.ndarray  # 3 x 3


@dataclass
class GeometryInputs:
    sensor_depth: np.ndarray | None
    intrinsics: np.ndarray

    def reconstruct(self, prediction: Prediction, mask: np.ndarray | None) -> Geometry:
        if self.sensor_depth is None:
            return Geometry(estimate_depth(prediction, self.intrinsics), self.intrinsics)
        return Geometry(complete_depth(prediction, self.sensor_depth, self.intrinsics, mask), self.intrinsics)


@dataclass(frozen=True)
class GeometryOptions:
    has_sensor: bool
    calibrations: CalibrationSource | None  # Without it, each image's focal length comes from its EXIF data.
    depth_scale: float | None

    def load_inputs(self, job: PredictionJob, size: tuple[int, ...]) -> GeometryInputs:
        """Return the inputs for the image of `job`, whose height and width are `size`."""
        if self.calibrations is None:
            if not (focal_length := exif.read_equivalent_focal_length(job.image_path)):
                focal_length = exif.ASSUMED_FOCAL_LENGTH_MM
                logger.warning(
                    "%s has no focal length, so %g mm was assumed. Give --intrinsics for true proportions.",
                    job.image_path,
                    focal_length,
                )
            return GeometryInputs(None, exif.create_centered_intrinsics(focal_length, size))
        try:
            calibration = self.calibrations.get_calibration(job.image_path)
            sensor_depth = None
            if self.has_sensor:
                if job.depth_path is None:
                    raise UserError("--depth has no file with a matching name.")
                depth = read_depth(job.depth_path, self.depth_scale, calibration.depth_scale)
                sensor_depth = resample_depth(depth, size)
            return GeometryInputs(sensor_depth, calibration.create_matrix(size))
        except UserError as error:
            raise UserError(f"{job.image_path}: {error}") from error
