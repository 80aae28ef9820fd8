"""Sampling cameras, scoring their views, and computing their exposure."""

import math
from random import Random

import numpy as np

from ..recipe import Recipe
from ..seeds import sample_log_uniform
from .poses import make_orbit_pose
from .schema import CameraSpec, RoomBounds

SENSOR_WIDTH_MM = 36.0  # Across the image's longer side.
_TARGET_LUMINANCE = 0.24
_LUMINANCE_WEIGHTS = (0.2126, 0.7152, 0.0722)  # Rec. 709.


def sample_camera(
    rng: Random, recipe: Recipe, size: tuple[int, int], environment: str, targets: np.ndarray, scale: float
) -> CameraSpec:
    """Return a camera that points near one of the N x 3 `targets`.

    `size` is the image's width and height in pixels. `scale` multiplies the recipe's distances and the clip range.
    """
    ranges = recipe.camera
    focal_length = sample_log_uniform(rng, *ranges.focal_length)
    distance = scale * sample_log_uniform(rng, *(ranges.room_distance if environment == "room" else ranges.distance))
    low, high = ranges.elevation
    elevation_mode = {"bin": high, "room": low}.get(environment, low + 0.25 * (high - low))
    elevation = rng.triangular(low, high, elevation_mode)
    if environment == "room":
        focal_length = min(focal_length, sample_log_uniform(rng, *ranges.focal_length))
        elevation = low + 0.5 * (elevation - low)
    elif rng.random() < 0.3:
        elevation = rng.uniform(low, high)
    intrinsics = _compute_intrinsics(recipe, size, focal_length)
    half_field_width = distance * min(size) / intrinsics[0] / 2
    target = targets[rng.randrange(len(targets))]
    target = target + rng.uniform(0, 0.7) * (targets.mean(axis=0) - target)
    target = target + np.array([rng.gauss(0, 0.2), rng.gauss(0, 0.2), 0]) * half_field_width
    roll = rng.triangular(*ranges.roll)
    pose = make_orbit_pose(target, distance, rng.uniform(*ranges.azimuth), elevation, roll)
    return CameraSpec(pose, intrinsics, clip=(0.01 * scale, 1000 * scale))


def sample_room_camera(rng: Random, recipe: Recipe, size: tuple[int, int], room: RoomBounds) -> CameraSpec:
    """Return a wide-angle camera, 0.7 to 1.9 m above the floor, that points roughly at the centre of `room`."""
    ranges = recipe.camera
    focal_length = min(sample_log_uniform(rng, *ranges.focal_length) for _ in range(2))
    x, y = (rng.uniform(-1, 1) * (side / 2 - 0.6) for side in (room.width, room.length))
    position = np.array([x, y, room.floor_z + rng.uniform(0.7, 1.9)])
    azimuth = float(np.degrees(np.arctan2(x, -y))) + rng.gauss(0, 45)
    pose = make_orbit_pose(position, 0, azimuth, rng.triangular(-25, 50, 8), rng.triangular(*ranges.roll) / 2)
    return CameraSpec(pose, _compute_intrinsics(recipe, size, focal_length))


def _compute_intrinsics(recipe: Recipe, size: tuple[int, int], focal_length_mm: float) -> tuple[float, ...]:
    focal_length_pixels = focal_length_mm / SENSOR_WIDTH_MM * max(size)
    return recipe.camera.intrinsics or (focal_length_pixels, focal_length_pixels, size[0] / 2, size[1] / 2)


def compute_view_penalty(recipe: Recipe, glass_mask: np.ndarray | None, depth: np.ndarray, distance: float) -> float:
    """Return 0 for an acceptable view, a larger number for a worse one, and infinity if it lacks required glass.

    `glass_mask` is H x W, or None if the view need not show glass. `depth` is H x W, with 0 where there is no surface.
    Surfaces much nearer than `distance`, the camera's distance from its targets, count as obstructions.
    """
    obstructed_fraction = float(np.mean((depth > 0) & (depth < 0.3 * distance)))
    empty_fraction = float(np.mean(depth == 0))
    penalty = max(0, obstructed_fraction - 0.02) + max(0, empty_fraction - 0.9)
    if glass_mask is None:
        return penalty
    if not glass_mask.any():
        return math.inf
    low, high = recipe.camera.glass_share
    glass_fraction = float(glass_mask.mean())
    return penalty + max(0, 1 - glass_fraction / max(low, 1e-9)) + max(0, glass_fraction - high)


def compute_exposure(rng: Random, recipe: Recipe, linear_rgb: np.ndarray, surface_mask: np.ndarray) -> float:
    """Return the exposure in stops that brings the surfaces to mid-grey, plus an offset from `light.exposure`.

    `linear_rgb` is H x W x 3. Only the pixels of `surface_mask` are metered, and the brightest 5 % are clipped.
    """
    luminance = (linear_rgb @ np.array(_LUMINANCE_WEIGHTS))[surface_mask]
    mean_luminance = max(float(np.minimum(luminance, np.quantile(luminance, 0.95)).mean()), 1e-4)
    low, high = recipe.light.exposure
    offset = rng.triangular(low, high, float(np.clip(0, low, high)))
    return round(float(np.log2(_TARGET_LUMINANCE / mean_luminance)) + offset, 1)
