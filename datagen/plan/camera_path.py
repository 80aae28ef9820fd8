"""Smooth camera paths for `camera.path`. A view's pose depends on its index, and not on the number of views."""

import math
from dataclasses import dataclass
from random import Random

import numpy as np

from ..recipe import Recipe
from ..shapes.mesh import make_rotation
from .poses import make_pose

_MAX_ELEVATION_CHANGE = 25  # Degrees.
_MAX_DISTANCE_CHANGE = 0.15  # Relative to the first distance.
_MIN_LOOP_VIEW_COUNT = 12  # With fewer views, a loop would not be smooth.


@dataclass(frozen=True)
class CameraPath:
    """A closed loop that starts at `start_pose`, and on which the camera keeps pointing at `pivot`."""

    start_pose: np.ndarray
    pivot: np.ndarray
    azimuth_amplitude: float  # Degrees to each side.
    elevation_change: float  # Degrees, at the middle of the loop.
    distance_change: float  # Relative, at the middle of the loop.
    loop_view_count: float

    def compute_pose(self, view_index: float) -> np.ndarray:
        """Return the camera-to-world matrix of a view."""
        phase = 2 * math.pi * view_index / self.loop_view_count
        weight = (1 - math.cos(phase)) / 2
        right_x, right_y = self.start_pose[:2, 0]
        back_x, back_y = self.start_pose[:2, 2]
        is_vertical = math.hypot(back_x, back_y) < 1e-6
        start_azimuth = math.degrees(math.atan2(right_y, right_x) if is_vertical else math.atan2(back_x, -back_y))
        rotation = (
            make_rotation("z", start_azimuth + self.azimuth_amplitude * math.sin(phase))
            @ make_rotation("x", -self.elevation_change * weight)
            @ make_rotation("z", -start_azimuth)
        )
        offset = rotation @ (self.start_pose[:3, 3] - self.pivot) * (1 + self.distance_change * weight)
        return make_pose(self.pivot + offset, rotation @ self.start_pose[:3, :3])


def sample_camera_path(
    rng: Random, recipe: Recipe, start_pose: np.ndarray, pivot_distance: float, extent: float
) -> CameraPath:
    """Return a path about the point that is `pivot_distance` in front of `start_pose`.

    `extent`, from 0 to 1, scales the loop's size but not its number of views.
    """
    ranges = recipe.camera
    amplitude = rng.uniform(*ranges.path_arc) / 2
    loop_view_count = max(2 * math.pi * amplitude / rng.uniform(*ranges.path_step), _MIN_LOOP_VIEW_COUNT)
    elevation = math.degrees(math.asin(np.clip(start_pose[2, 2], -1, 1)))
    max_change = min(_MAX_ELEVATION_CHANGE, amplitude)
    min_elevation = max(min(ranges.elevation[0], elevation), elevation - max_change)
    max_elevation = min(max(ranges.elevation[1], elevation), elevation + max_change)
    return CameraPath(
        start_pose,
        start_pose[:3, 3] - pivot_distance * start_pose[:3, 2],
        azimuth_amplitude=extent * amplitude * rng.choice([-1, 1]),
        elevation_change=extent * (rng.uniform(min_elevation, max_elevation) - elevation),
        distance_change=extent * rng.uniform(-_MAX_DISTANCE_CHANGE, _MAX_DISTANCE_CHANGE),
        loop_view_count=loop_view_count,
    )
