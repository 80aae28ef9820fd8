"""Flicker reduction: a running average of each surface point's predictions, which follows the optical flow.

The average is kept at a low resolution, and only its blurred difference from the current prediction is added to the
full-size maps. Edges and fine detail therefore come from the current frame alone.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from ..imaging import axes
from ..model_store.sizes import limit_longest_side
from ..predictors.prediction import Prediction, resize_maps
from .optical_flow import blur_box, estimate_flow, resize_flow, warp_image

_MAX_SIDE = 320
_BLUR_RADIUS = 2
_MAX_HISTORY_WEIGHT = 0.75
# The history's weight falls to 1/e where it differs this much from the current frame: in gray level from 0 to 1, or in
# the distance between unit normals (47 degrees). That happens at occlusions and where the flow is wrong.
_GRAY_TOLERANCE = 0.1
_NORMAL_TOLERANCE = 0.8
# A frame whose mean difference from the warped history exceeds either limit begins a new shot.
_CUT_GRAY_DIFFERENCE = 0.08
_CUT_NORMAL_DIFFERENCE = 0.45
_ROTATION_UPDATE_RATE = 0.3
_LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)

# The channels of `FilterState.maps`.
_NORMAL = slice(0, 3)
_MASK = 3
_GRAY = 4


class FilterState(NamedTuple):
    maps: np.ndarray  # h x w x 5 float32: the averaged normals and transparent mask, and the last frame in gray.
    rotation: np.ndarray  # 3 x 3: the average rotation of camera-space normals from one frame to the next.


def _compute_resampling_matrix(source_count: int, target_count: int) -> np.ndarray:
    """Return the `target_count` x `source_count` weights of an antialiasing triangle filter."""
    scale = source_count / target_count
    target_centers = (np.arange(target_count) + 0.5) * scale
    source_centers = np.arange(source_count) + 0.5
    distances = np.abs(target_centers[:, None] - source_centers) / max(scale, 1)
    weights = np.maximum(1 - distances, 0)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def _resize_planes(planes: np.ndarray, height: int, width: int) -> np.ndarray:
    """Resize C x H x W values. On full-size frames, two matrix products are several times as fast as OpenImageIO."""
    if planes.shape[1:] == (height, width):
        return planes
    rows = _compute_resampling_matrix(planes.shape[1], height)
    columns = _compute_resampling_matrix(planes.shape[2], width).T
    return (rows @ planes) @ columns if height < planes.shape[1] else rows @ (planes @ columns)


def _warp_history(history: np.ndarray, gray: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Move `history` to the positions of its surface points in the frame `gray`. Flow at half the size suffices."""
    height, width = gray.shape
    halved = resize_maps(np.dstack([gray, history[..., _GRAY]]), ((height + 1) // 2, (width + 1) // 2))
    return warp_image(history, resize_flow(estimate_flow(halved[..., 0], halved[..., 1]), height, width))


def _estimate_rotation(source: np.ndarray, target: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the rotation that best maps the normals `source` to `target`, by the Kabsch algorithm."""
    covariance = (target * weights[..., None]).reshape(-1, 3).T @ source.reshape(-1, 3) / weights.sum()
    # A single plane leaves the rotation about its normal undetermined. The added identity selects none.
    left, _, right = np.linalg.svd(covariance + 1e-3 * np.eye(3))
    left[:, 2] *= np.linalg.det(left @ right)
    return left @ right


def _compute_history_weights(previous: np.ndarray, current: np.ndarray, is_in_bounds: np.ndarray) -> np.ndarray | None:
    """Return the h x w weight of the warped history `previous`, or None at a cut between shots."""
    difference = np.abs(previous - current)
    gray_difference = blur_box(difference[..., _GRAY], _BLUR_RADIUS)
    normal_difference = np.linalg.norm(difference[..., _NORMAL], axis=2)
    if (
        not is_in_bounds.any()
        or gray_difference[is_in_bounds].mean() > _CUT_GRAY_DIFFERENCE
        or normal_difference[is_in_bounds].mean() > _CUT_NORMAL_DIFFERENCE
    ):
        return None
    mismatch = np.square(gray_difference / _GRAY_TOLERANCE) + np.square(normal_difference / _NORMAL_TOLERANCE)
    return np.exp(-mismatch) * _MAX_HISTORY_WEIGHT * is_in_bounds


class TemporalFilter:
    """Filters the predictions of consecutive frames. A new filter with the `state` of another continues identically."""

    def __init__(self, state: FilterState | None = None) -> None:
        self.state = state

    def filter_frame(self, image: np.ndarray, prediction: Prediction) -> Prediction:
        """Return `prediction` with filtered `normal` and `transparent`. `image` is H x W x 3 float32 in [0, 1]."""
        height, width = image.shape[:2]
        mask = np.zeros((height, width), bool) if prediction.transparent is None else prediction.transparent
        planes = np.array([*np.moveaxis(prediction.normal, 2, 0), mask, image @ _LUMA_WEIGHTS], np.float32)
        small_planes = _resize_planes(planes, *limit_longest_side(height, width, _MAX_SIDE))
        correction = self._update_state(np.dstack(list(small_planes)))
        if correction is None:
            return prediction
        corrected = planes[:_GRAY] + _resize_planes(np.moveaxis(correction, 2, 0).copy(), height, width)
        return dataclasses.replace(
            prediction,
            normal=axes.normalize_vectors(np.dstack(list(corrected[_NORMAL]))),
            transparent=None if prediction.transparent is None else corrected[_MASK] > 0.5,
        )

    def _update_state(self, current: np.ndarray) -> np.ndarray | None:
        """Add a frame's maps, and return the h x w x 4 correction of its normals and mask. A shot's first has none."""
        state = self.state
        self.state = FilterState(current, np.eye(3))
        if state is None or state.maps.shape != current.shape:
            return None
        previous, is_in_bounds = _warp_history(state.maps, current[..., _GRAY])
        weights = _compute_history_weights(previous, current, is_in_bounds)
        if weights is None:
            return None
        # Normals turn with the camera, so an unrotated average would lag. One frame's estimate is itself flicker.
        measured_rotation = _estimate_rotation(previous[..., _NORMAL], current[..., _NORMAL], weights)
        rotation = state.rotation + _ROTATION_UPDATE_RATE * (measured_rotation - state.rotation)
        previous[..., _NORMAL] = previous[..., _NORMAL] @ rotation.T
        correction = blur_box(weights[..., None] * (previous - current)[..., :_GRAY], _BLUR_RADIUS)
        averaged = np.dstack([current[..., :_GRAY] + correction, current[..., _GRAY]])
        self.state = FilterState(averaged, rotation)
        return correction
