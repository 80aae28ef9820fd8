"""Photometric augmentation on the training device. Images are N x 3 x H x W sRGB in [0, 1]."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from ..imaging.colormap import SOLID_AMBIENT, SOLID_LIGHTS
from .randomness import BatchSampler

_GAMMA = 2.2
_DARK_PROBABILITY = 0.08
VIEWPORT_GREY = 0.24


def jitter_color(image: Tensor, sampler: BatchSampler) -> Tensor:
    """Return `image` with another exposure, white balance, saturation and tone curve, and sometimes other hues."""
    image = torch.where(sampler.sample_event(0.12), image.roll(1, 1), image)
    image = torch.where(sampler.sample_event(0.12), image.flip(1), image)
    stops = (
        sampler.sample_uniform(-0.7, 0.7) + sampler.sample_uniform(-0.5, 0.7) + sampler.sample_uniform(-0.15, 0.15, 3)
    )
    stops = stops - sampler.sample_event(_DARK_PROBABILITY) * sampler.sample_uniform(1, 3)
    saturation = sampler.sample_uniform(0.55, 1.5) * ~sampler.sample_event(0.04)
    image = image.mean(1, keepdim=True).lerp(image, saturation) * 2 ** (stops / _GAMMA)
    image = (image + sampler.sample_uniform(-0.03, 0.03)).clamp(1e-4, 1) ** (2 ** sampler.sample_uniform(-0.3, 0.45))
    return image.lerp(image * image * (3 - 2 * image), sampler.sample_uniform(-0.2, 0.6))


def _compress_jpeg(image: Tensor, strength: Tensor) -> Tensor:
    """Quantise the luma's 8 x 8 DCT blocks by up to `strength`, and subsample the chroma."""
    height, width = image.shape[2:]
    luma = (image * image.new_tensor([0.299, 0.587, 0.114]).view(3, 1, 1)).sum(1, keepdim=True)
    chroma = functional.interpolate(functional.avg_pool2d(image - luma, 2), (height, width), mode="bilinear")
    index = torch.arange(8, device=image.device)
    basis = torch.cos(math.pi * index[:, None] * (index + 0.5) / 8) * torch.where(index == 0, 8**-0.5, 0.5)[:, None]
    basis = torch.kron(basis, basis)
    padded = functional.pad(luma, (0, -width % 8, 0, -height % 8), "replicate")
    coefficients = functional.pixel_unshuffle(padded, 8).permute(0, 2, 3, 1) @ basis.T
    step = strength * (12 + 7 * (index[:, None] + index).flatten()) / 255
    blocks = ((coefficients / step).round() * step) @ basis
    return functional.pixel_shuffle(blocks.permute(0, 3, 1, 2), 8)[..., :height, :width] + chroma


def degrade_image(image: Tensor, sampler: BatchSampler) -> Tensor:
    """Return `image` with what a real camera adds: blur or sharpening, noise and JPEG compression."""
    blurred = functional.avg_pool2d(image, 3, 1, 1, count_include_pad=False)
    blurred = functional.avg_pool2d(blurred, 3, 1, 1, count_include_pad=False).lerp(blurred, 0.5)
    image = image.lerp(blurred, sampler.sample_event(0.6) * sampler.sample_uniform(-1, 1))
    noise_level = 0.03 * sampler.sample_event(0.6) * sampler.sample_uniform(0, 1) ** 2
    image = image + noise_level * sampler.sample_noise(image)
    compressed = _compress_jpeg(image, sampler.sample_uniform(0.2, 1) ** 2)
    return torch.where(sampler.sample_event(0.6), compressed, image).clamp(0, 1)


def shade_solid(normal: Tensor, valid: Tensor, sampler: BatchSampler) -> Tensor:
    """Return the N x 1 x H x W grey in which Blender's Solid viewport would draw surfaces with these normals."""
    light = torch.full_like(valid, SOLID_AMBIENT)
    for direction, brightness, wrap in SOLID_LIGHTS:
        cosine = (normal * normal.new_tensor(direction).view(3, 1, 1)).sum(1, keepdim=True)
        light = light + (cosine + wrap).relu() * (brightness / (1 + wrap) ** 2)
    return torch.where(valid > 0, (light * sampler.sample_uniform(0.55, 1.05)) ** (1 / _GAMMA), VIEWPORT_GREY)
