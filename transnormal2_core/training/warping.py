"""Geometric augmentation: each crop is the view of a rotated and zoomed camera, so its normals stay exact."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from ..networks.base import resize_tensor
from ..networks.grm import normalize_channels
from .config import AugmentConfig
from .randomness import BatchSampler
from .samples import BOUNDARY_BIT, FOREGROUND_BIT, GLASS_BIT

PackedSample = dict[str, Tensor]  # What `pack_sample` returns, on the training device.
_INSIDE_BIT = 128
_MAX_MINIFICATION = 1.6  # Beyond this, bilinear sampling would alias, so the image is filtered first.


def _create_rotation(angles: Tensor, first: int, second: int) -> Tensor:
    """Return N x 3 x 3 rotations that rotate the axis `first` toward the axis `second` by `angles` radians."""
    matrices = torch.eye(3, device=angles.device).repeat(len(angles), 1, 1)
    matrices[:, first, first] = matrices[:, second, second] = angles.cos()
    matrices[:, second, first] = angles.sin()
    matrices[:, first, second] = -angles.sin()
    return matrices


def _sample_glass_angles(tangents: Tensor, glass_points: Tensor, sampler: BatchSampler) -> Tensor:
    """Return the N x 2 yaw and pitch that aim each camera at a random one of its N x P x 2 `glass_points`."""
    point_count = glass_points.shape[1]
    indices = sampler.sample_uniform(0, point_count).flatten(2).long().clamp_max(point_count - 1)
    points = glass_points.take_along_dim(indices, 1)[:, 0]
    return (points * tangents).atan() * points.new_tensor([-1, 1])  # A positive yaw rotates the camera to the left.


def sample_cameras(
    tangents: Tensor, glass_points: Tensor, size: tuple[int, int], settings: AugmentConfig, sampler: BatchSampler
) -> tuple[Tensor, Tensor]:
    """Return N x 3 x 3 matrices from each new camera's frame to its source's, and N focal lengths in pixels."""
    half_size = tangents.new_tensor([size[1], size[0]]) / 2
    focal_lengths = (half_size / tangents).amax(1) * sampler.sample_uniform(*settings.zoom).flatten()
    free_angles = tangents.atan() - (half_size / focal_lengths[:, None]).atan()
    angles = free_angles * sampler.sample_uniform(-1, 1, 2).flatten(1)
    if settings.glass_focus:
        glass_angles = _sample_glass_angles(tangents, glass_points, sampler).clamp(-free_angles, free_angles)
        is_focused = sampler.sample_event(settings.glass_focus).flatten(1) & glass_angles.isfinite()
        angles = torch.where(is_focused, glass_angles, angles)
    yaw, pitch = angles.unbind(1)
    roll = (sampler.sample_uniform(-1, 1) * sampler.sample_event(0.5)).flatten() * math.radians(settings.roll)
    matrices = _create_rotation(yaw, 2, 0) @ _create_rotation(pitch, 1, 2) @ _create_rotation(roll, 0, 1)
    matrices[:, :, 0] *= 1 - 2 * sampler.sample_event(settings.flip).view(-1, 1)
    return matrices, focal_lengths


def warp_samples(
    packed: PackedSample, size: tuple[int, int], matrices: Tensor, focal_lengths: Tensor
) -> dict[str, Tensor]:
    """Return float32 N x C x H x W maps of stacked samples as the given cameras see them.

    Labels are never blended. Outside the source, `inside` and every label are 0, and the images are mirrored.
    """
    height, width = size
    device = matrices.device
    scale = 1 / focal_lengths.view(-1, 1, 1, 1)
    x = (torch.arange(width, device=device) + 0.5 - width / 2) * scale
    y = (height / 2 - 0.5 - torch.arange(height, device=device)[:, None]) * scale
    coefficients = matrices[..., None, None]
    rays = coefficients[:, :, 0] * x + (coefficients[:, :, 1] * y - coefficients[:, :, 2])
    forward = -rays[:, 2:].clamp_max(-1e-3)
    grid = rays[:, :2] / forward / (packed["tangents"] * rays.new_tensor([1, -1]))[..., None, None]
    grid = grid.permute(0, 2, 3, 1)

    labels = torch.cat([packed["normal"].float(), packed["log_depth"].float(), packed["bits"].float() + _INSIDE_BIT], 1)
    normal, log_depth, bits = functional.grid_sample(labels, grid, "nearest", align_corners=False).split([3, 1, 1], 1)
    normal = (
        coefficients[:, 0] * normal[:, :1] + coefficients[:, 1] * normal[:, 1:2] + coefficients[:, 2] * normal[:, 2:]
    )
    bit_values = {"glass": GLASS_BIT, "boundary": BOUNDARY_BIT, "foreground": FOREGROUND_BIT, "inside": _INSIDE_BIT}
    bits = bits.byte()
    maps = {name: ((bits & value) > 0).float() for name, value in bit_values.items()}
    maps |= {"normal": normalize_channels(normal), "log_depth": log_depth - forward.log()}

    source_size = packed["image"].shape[2:]
    scale_factor = min(1, _MAX_MINIFICATION * max(height / source_size[0], width / source_size[1]))
    for name in packed.keys() & {"image", "changed"}:
        image = resize_tensor(
            packed[name] / 255, tuple(math.ceil(scale_factor * side) for side in source_size), antialias=True
        )
        maps[name] = functional.grid_sample(image, grid, padding_mode="reflection", align_corners=False)
    return maps
