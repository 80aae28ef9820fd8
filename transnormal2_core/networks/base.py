"""The network interface that the trainer and the predictors use."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..errors import UserError
from .grm import Grm


@dataclass
class CoarsePrediction:
    normal: Tensor  # N x 3 x H x W float32 in the network's axis convention, not normalised.
    transparency_logits: Tensor | None = None  # N x 1 x H x W
    latent: Tensor | None = None  # N x C x H/8 x W/8
    # N x 3 x h x w at any size: the occlusion boundary's logit, log depth, and log expected error in radians.
    auxiliary: Tensor | None = None


class Network(nn.Module, ABC):
    axis_convention: str  # Of its normals; a key of `axes.AXIS_SIGNS`.
    size_multiple: int  # The height and width of a training image must be divisible by this.
    grm: Grm

    @abstractmethod
    def predict_coarse(self, image: Tensor) -> CoarsePrediction:
        """Return the prediction before the GRM, for N x 3 x H x W RGB in [-1, 1]."""

    def enable_gradient_checkpointing(self) -> None:
        """Trade speed for memory. Like `save_checkpoint`, this needs a network that was loaded for training."""
        raise NotImplementedError

    def compile_blocks(self) -> None:
        """Apply `torch.compile` to the repeated blocks, for training at a few fixed shapes."""
        raise UserError("'compile' applies to lite models only.")

    def save_checkpoint(self, directory: Path) -> None:
        """Write the trained weights and the config to `directory`, which `predict --model` can then load."""
        raise NotImplementedError

    def encode_latent(self, values: Tensor) -> Tensor:
        """Return the latent of an N x 3 x H x W image or normal map, if the network predicts latents."""
        raise NotImplementedError


def _create_resize_matrix(input_length: int, output_length: int) -> Tensor:
    """Return the output_length x input_length weights of the triangle filter that torch antialiases with."""
    scale = torch.scalar_tensor(input_length) / torch.scalar_tensor(output_length)
    centres = (torch.arange(output_length, dtype=torch.float32) + 0.5) * scale
    offsets = torch.arange(input_length, dtype=torch.float32) + 0.5 - centres[:, None]
    weights = (1 - offsets.abs() / scale.clamp_min(1)).relu()
    return weights / weights.sum(1, keepdim=True)


def resize_tensor(values: Tensor, size: tuple[int, ...], antialias: bool = False) -> Tensor:
    """Resize N x C x H x W `values` bilinearly to `size`, which is (height, width)."""
    if antialias and torch.compiler.is_exporting():  # ONNX Runtime's WebGPU provider has no antialiased Resize.
        row_weights = _create_resize_matrix(values.shape[2], size[0])
        return row_weights @ values @ _create_resize_matrix(values.shape[3], size[1]).T
    if not torch.compiler.is_compiling() and values.shape[2:] == tuple(size):
        return values
    return functional.interpolate(values, size, mode="bilinear", antialias=antialias)
