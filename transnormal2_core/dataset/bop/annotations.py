"""BOP's values for one image. Lengths are in millimetres, and cameras follow OpenCV's conventions."""

from dataclasses import dataclass

import numpy as np

from ...runtime.files import JsonObject
from ..schema import SampleMeta
from .models import MILLIMETRES_PER_METRE, Model
from .silhouette import rasterize_silhouette

_BLENDER_TO_OPENCV = np.diag([1.0, -1.0, -1.0, 1.0])
_MAX_DEPTH_VALUE = np.iinfo(np.uint16).max
_DEPTH_SCALES = (0.1, 0.2, 0.5)  # Millimetres for each step of a depth image.


@dataclass(frozen=True)
class BopCamera:
    matrix: np.ndarray  # 3 x 3. The first pixel's centre is (0, 0).
    world_to_camera: np.ndarray  # 4 x 4


@dataclass(frozen=True)
class Silhouette:
    mask: np.ndarray  # H x W bool, with the occluded pixels
    uncovered_count: int  # The number of visible pixels that the posed model does not cover.
    info: JsonObject  # An element of `scene_gt_info.json`.


def convert_camera(meta: SampleMeta) -> BopCamera:
    matrix = np.array(meta["intrinsics"], float)
    matrix[:2, 2] -= 0.5
    camera_to_world = np.array(meta["camera_to_world"], float)
    camera_to_world[:3, 3] *= MILLIMETRES_PER_METRE
    return BopCamera(matrix, _BLENDER_TO_OPENCV @ np.linalg.inv(camera_to_world))


def format_transform(transform: np.ndarray, suffix: str) -> JsonObject:
    """Return a rigid 4 x 4 `transform` under the keys `cam_R_<suffix>`, in row-major order, and `cam_t_<suffix>`."""
    return {f"cam_R_{suffix}": transform[:3, :3].ravel().tolist(), f"cam_t_{suffix}": transform[:3, 3].tolist()}


def choose_depth_scale(depth: np.ndarray, is_annotated: np.ndarray) -> float:
    """Return the finest of `_DEPTH_SCALES` that holds `depth` (metres). Only annotated pixels force a coarser one."""
    required_scales = depth * MILLIMETRES_PER_METRE / _MAX_DEPTH_VALUE
    scale = next((scale for scale in _DEPTH_SCALES if scale >= required_scales.max()), _DEPTH_SCALES[-1])
    required_scale = float(required_scales[is_annotated].max(initial=0))
    return scale if scale >= required_scale else float(np.ceil(required_scale))


def quantize_depth(depth: np.ndarray, depth_scale: float) -> np.ndarray:
    """Return `depth` (metres) as uint16 multiples of `depth_scale`. Values beyond that range become 0, for missing."""
    steps = np.rint(depth.astype(np.float64) * (MILLIMETRES_PER_METRE / depth_scale))
    return np.where(steps <= _MAX_DEPTH_VALUE, steps, 0).astype(np.uint16)


def _compute_box(mask: np.ndarray, left: int = 0, top: int = 0) -> list[int]:
    """Return x, y, width and height relative to the pixel (`left`, `top`).

    As in the BOP toolkit, the size is the difference between the last and the first pixel's index.
    """
    columns = np.flatnonzero(mask.any(axis=0)).tolist()
    rows = np.flatnonzero(mask.any(axis=1)).tolist()
    return [columns[0] - left, rows[0] - top, columns[-1] - columns[0], rows[-1] - rows[0]]


def compute_silhouette(
    model: Model, model_to_camera: np.ndarray, camera: BopCamera, visible_mask: np.ndarray, has_depth: np.ndarray
) -> Silhouette:
    """Project `model`, of which the non-empty H x W `visible_mask` is the visible part.

    As in the BOP toolkit, `px_count_all` and `bbox_obj` include what lies up to one image size outside the image.
    """
    height, width = visible_mask.shape
    padded_matrix = camera.matrix.copy()
    padded_matrix[:2, 2] += (width, height)
    points = model.vertices @ model_to_camera[:3, :3].T + model_to_camera[:3, 3]
    padded_mask = rasterize_silhouette(points, model.faces, padded_matrix, 3 * height, 3 * width)
    mask = padded_mask[height : 2 * height, width : 2 * width]
    uncovered_count = np.count_nonzero(visible_mask & ~mask)
    mask |= visible_mask  # Cycles' float32 ray can hit an edge that the exact ray misses.
    total_count = np.count_nonzero(padded_mask)
    visible_count = np.count_nonzero(visible_mask)
    info: JsonObject = {
        "bbox_obj": _compute_box(padded_mask, width, height),
        "bbox_visib": _compute_box(visible_mask),
        "px_count_all": int(total_count),
        "px_count_valid": int(np.count_nonzero(mask & has_depth)),
        "px_count_visib": int(visible_count),
        "visib_fract": float(visible_count / total_count),
    }
    return Silhouette(mask, int(uncovered_count), info)
