"""The mesh of a stored result, for the add-on's Create Mesh."""

import dataclasses
import logging
from pathlib import Path

import numpy as np

from ..imaging import exif
from ..imaging.camera_files import CalibrationSource
from ..imaging.depth_files import read_depth
from ..reconstruction.completion import complete_depth
from ..reconstruction.integration import estimate_depth
from ..reconstruction.mesh import create_mesh
from . import exchange_files, layers
from .messages import MeshReply, MeshRequest

logger = logging.getLogger(__name__)

_ASSUMED_FOCAL_LENGTH_NOTE = (
    f"The image has no focal length, so {exif.ASSUMED_FOCAL_LENGTH_MM} mm was assumed. "
    "For true proportions, enter the intrinsics under Mesh Settings."
)


def write_mesh(request: MeshRequest) -> MeshReply:
    """Read the layer files in the request's `directory`, and write `exchange_files.MESH_FILE` there."""
    logger.info("Computing the mesh")
    directory = Path(request["directory"])
    prediction = layers.read_prediction(directory)
    size = prediction.normal.shape[:2]
    depth_path = Path(request["depth_path"]) if request["depth_path"] else None
    integer_scale = None
    notes = []
    if request["calibration"]:
        calibration = CalibrationSource(request["calibration"]).get_calibration(depth_path)
        intrinsics = calibration.create_matrix(size)
        integer_scale = calibration.depth_scale
    elif request["intrinsics"]:
        intrinsics = np.array(request["intrinsics"])
    else:
        intrinsics = exif.create_centered_intrinsics(exif.ASSUMED_FOCAL_LENGTH_MM, size)
        notes.append(_ASSUMED_FOCAL_LENGTH_NOTE)
    if depth_path:
        depth = complete_depth(prediction, read_depth(depth_path, request["depth_scale"], integer_scale), intrinsics)
    else:
        depth = estimate_depth(prediction, intrinsics)
    mesh = create_mesh(depth, prediction.normal, intrinsics, request["max_side"])
    np.savez(directory / exchange_files.MESH_FILE, **dataclasses.asdict(mesh))
    near, median, far = np.percentile(-mesh.vertices[:, 2], (0, 50, 100)).tolist()
    return MeshReply(
        intrinsics=intrinsics.tolist(),
        is_metric=depth_path is not None,
        median_depth=median,
        depth_range=(near, far),
        notes=notes,
    )
