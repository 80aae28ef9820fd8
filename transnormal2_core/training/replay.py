"""Replay: on bundled images of general scenes, a fine-tuned `lite` is held to the starting model's predictions.

Without it, a run on one scene makes the model worse on all others. The images need no normals, and the loss is 0 at the
first step, so it only opposes change.
"""

import dataclasses
import functools
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from random import Random

import numpy as np
import torch
from torch import Tensor, nn

from ..errors import UserError
from ..imaging.image_io import read_mask
from ..imaging.photos import read_photo
from ..networks.base import CoarsePrediction
from ..networks.grm import normalize_channels
from ..readers import Sample
from . import losses
from .augment import augment_batch
from .config import TrainConfig
from .samples import pack_sample

# Renders of generated scenes as WebP. The PNG file of the same name is the glass mask, for `augment.glass_focus`.
IMAGE_DIRECTORY = Path(__file__).parent / "replay_images"
STARTING_MODEL_DIRECTORY_NAME = "starting_model"  # In a run's directory, so that a resumed run has the same reference.
_PROBABILITY_LOSS_WEIGHT = 0.3
_LOG_MAP_LOSS_WEIGHT = 0.2


@functools.cache
def _list_images(directory: Path) -> list[Path]:
    if not (paths := sorted(directory.glob("*.webp"))):
        raise UserError(f"{directory} has no replay images. Install the package again, or set 'replay_batch_size = 0'.")
    return paths


def load_replay_images(batch_index: int, size: tuple[int, int], config: TrainConfig, device: torch.device) -> Tensor:
    """Return the `replay_batch_size` x 3 x H x W augmented images, in [-1, 1], that accompany a batch."""
    paths = _list_images(IMAGE_DIRECTORY)
    paths = Random(config.seed).sample(paths, len(paths))
    samples = []
    for position in range(batch_index * config.replay_batch_size, (batch_index + 1) * config.replay_batch_size):
        path = paths[position % len(paths)]
        rgb = read_photo(path)
        packed = pack_sample(Sample(rgb, np.zeros_like(rgb), read_mask(path.with_suffix(".png"))), min(rgb.shape[:2]))
        samples.append({name: torch.from_numpy(values).to(device) for name, values in packed.items()})
    seed = Random(f"{config.seed} replay {batch_index}").getrandbits(63)
    min_zoom, max_zoom = config.augment.zoom
    zoom = min(max(config.replay_min_zoom or min_zoom, 1), max_zoom), max_zoom
    return augment_batch(
        samples, size, dataclasses.replace(config.augment, zoom=zoom), seed, "opengl", is_paired=False
    )["image"]


def compute_replay_loss(output: CoarsePrediction, reference: CoarsePrediction, glass_weight: float) -> Tensor:
    """Return the distance between two predictions for the same images, over all of their maps."""
    assert output.transparency_logits is not None and reference.transparency_logits is not None
    glass = reference.transparency_logits.sigmoid()
    pixel_weights = 1 + (glass_weight - 1) * glass
    loss = losses.compute_angular_loss(output.normal, normalize_channels(reference.normal), pixel_weights)
    loss = loss + _PROBABILITY_LOSS_WEIGHT * (output.transparency_logits.sigmoid() - glass).abs().mean()
    if output.auxiliary is not None and reference.auxiliary is not None:
        boundary_difference = output.auxiliary[:, :1].sigmoid() - reference.auxiliary[:, :1].sigmoid()
        log_map_difference = output.auxiliary[:, 1:] - reference.auxiliary[:, 1:]  # Depth and expected error.
        loss = loss + _PROBABILITY_LOSS_WEIGHT * boundary_difference.abs().mean()
        loss = loss + _LOG_MAP_LOSS_WEIGHT * log_map_difference.abs().mean()
    return loss


@contextmanager
def blend_weights(network: nn.Module, reference: nn.Module, fraction: float) -> Iterator[None]:
    """Move the trainable parameters of `network` by `fraction` toward those of `reference`, until the block exits.

    The last part of a change in the weights gains little on the new task, but costs its full share on all others.
    """
    parameters = {name: parameter.detach() for name, parameter in network.named_parameters() if parameter.requires_grad}
    trained_values = {name: parameter.clone() for name, parameter in parameters.items()}
    try:
        for name, parameter in parameters.items():
            parameter.lerp_(reference.get_parameter(name).detach(), fraction)
        yield
    finally:
        for name, parameter in parameters.items():
            parameter.copy_(trained_values[name])
