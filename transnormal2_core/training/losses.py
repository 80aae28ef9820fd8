"""The losses. Maps are N x C x H x W, and `valid` is an N x 1 x H x W mask of 0 and 1, or of weights where stated."""

import itertools

import torch
from torch import Tensor
from torch.nn import functional

from ..networks.grm import normalize_channels


def compute_weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    """Return the mean over the channels, averaged over the pixels with `weights`, or 0 if all weights are 0."""
    return (values.mean(1, keepdim=True) * weights).sum() / weights.sum().clamp_min(1e-8)


def _compute_block_validity(valid: Tensor, side: int) -> Tensor:
    """Return 1 for each `side` x `side` block whose pixels are all valid, and 0 for the others."""
    return -functional.max_pool2d(-valid, side)


def compute_latent_loss(predicted: Tensor, target: Tensor, valid: Tensor) -> Tensor:
    """Return the mean squared error over the latent cells whose pixels are all valid."""
    return compute_weighted_mean(
        (predicted - target).square(), _compute_block_validity(valid, valid.shape[2] // target.shape[2])
    )


def compute_haar_bands(values: Tensor) -> tuple[Tensor, Tensor]:
    """Return one Haar level at half size: the low band, and the three detail bands stacked along the channels."""
    a, b, c, d = (values[..., row::2, column::2] for row in (0, 1) for column in (0, 1))
    return (a + b + c + d) / 4, torch.cat([a - b + c - d, a + b - c - d, a - b - c + d], 1) / 4


def compute_edge_map(target: Tensor) -> Tensor:
    """Return the mean length of the x and y differences, over its maximum in the image, at half size."""
    x_differences = functional.pad(target.diff(dim=3).square().sum(1, keepdim=True).sqrt(), (0, 1))
    y_differences = functional.pad(target.diff(dim=2).square().sum(1, keepdim=True).sqrt(), (0, 0, 0, 1))
    edges = (x_differences + y_differences) / 2
    return functional.avg_pool2d(edges / edges.amax((2, 3), keepdim=True).clamp_min(1e-8), 2)


def compute_wavelet_loss(predicted: Tensor, target: Tensor, valid: Tensor) -> Tensor:
    """Return the low band's absolute error, plus each detail band's where `target` has edges."""
    low, details = compute_haar_bands(predicted - target)
    block_weights = _compute_block_validity(valid, 2)
    return compute_weighted_mean(low.abs(), block_weights) + 3 * compute_weighted_mean(
        details.abs() * compute_edge_map(target), block_weights
    )


def compute_vmf_loss(predicted: Tensor, target: Tensor, weights: Tensor) -> Tensor:
    """Return the von Mises-Fisher negative log-likelihood less its constant. The weight is the concentration."""
    return compute_weighted_mean(1 - (normalize_channels(predicted) * target).sum(1, keepdim=True), weights)


def _compute_length(vectors: Tensor, epsilon: float) -> Tensor:
    return (vectors.square().sum(1, keepdim=True) + epsilon).sqrt()


def _compute_angles(predicted: Tensor, target: Tensor) -> Tensor:
    return 2 * (_compute_length(normalize_channels(predicted) - target, 1e-8) / 2).clamp_max(0.9999).asin()


def compute_angular_loss(predicted: Tensor, target: Tensor, weights: Tensor) -> Tensor:
    """Return the mean angle in radians, which is what the evaluation measures."""
    return compute_weighted_mean(_compute_angles(predicted, target), weights)


def compute_gradient_loss(residual: Tensor, weights: Tensor) -> Tensor:
    """Return the mean change of `residual` over 2 and 6 pixels, which keeps flat faces flat and edges sharp."""
    terms = []
    for shift, axis in itertools.product((2, 6), (2, 3)):
        length = residual.shape[axis] - shift
        difference = residual.narrow(axis, shift, length) - residual.narrow(axis, 0, length)
        pair_weights = torch.minimum(weights.narrow(axis, shift, length), weights.narrow(axis, 0, length))
        terms.append(compute_weighted_mean(_compute_length(difference, 1e-6), pair_weights))
    return torch.stack(terms).mean()


def compute_depth_loss(predicted: Tensor, target: Tensor, weights: Tensor) -> Tensor:
    """Return the absolute error and the gradient loss of log depths, whatever constant each image is off by."""
    residual = predicted - target
    offset = (residual * weights).sum((2, 3), keepdim=True) / weights.sum((2, 3), keepdim=True).clamp_min(1e-8)
    return compute_weighted_mean((residual - offset).abs(), weights) + 3 * compute_gradient_loss(residual, weights)


def compute_error_loss(log_error: Tensor, predicted: Tensor, target: Tensor, valid: Tensor) -> Tensor:
    """Return the exponential negative log-likelihood, which is least if exp(log_error) is the mean angle."""
    return compute_weighted_mean(
        _compute_angles(predicted.detach(), target) * (-log_error).clamp_max(8).exp() + log_error.clamp_min(-8), valid
    )


def compute_cross_entropy(logits: Tensor, target: Tensor, weights: Tensor) -> Tensor:
    return compute_weighted_mean(functional.binary_cross_entropy_with_logits(logits, target, reduction="none"), weights)


def compute_rendering_loss(predicted: Tensor, image: Tensor, valid: Tensor) -> Tensor:
    """Return 1 - the normalised cross-correlation of the grey image and Lambertian shading under the best-fit light."""
    weights = valid.flatten(2)
    pixel_counts = weights.sum(2, keepdim=True)

    def subtract_mean(values: Tensor) -> Tensor:
        return (values - (values * weights).sum(2, keepdim=True) / pixel_counts.clamp_min(1)) * weights

    normals = normalize_channels(predicted).flatten(2)
    grey = subtract_mean(image.new_tensor([[0.299, 0.587, 0.114]]) @ image.flatten(2))
    with torch.no_grad():  # Least squares with an ambient term, which centring removes.
        centered_normals = subtract_mean(normals)
        regularizer = (1e-4 * pixel_counts + 1e-6) * torch.eye(3, device=image.device)
        light = torch.linalg.solve(centered_normals @ centered_normals.mT + regularizer, centered_normals @ grey.mT)
    shading = subtract_mean((light.mT @ normals).relu())
    deviation_product = (shading.square().sum(2) * grey.square().sum(2) + 1e-8).sqrt()
    return compute_weighted_mean(1 - (shading * grey).sum(2) / deviation_product, (pixel_counts[:, 0] > 0).float())


def compute_consistency_loss(predicted: Tensor, changed_prediction: Tensor, valid: Tensor) -> Tensor:
    return compute_weighted_mean((predicted - changed_prediction).square(), valid)
