"""`lite`'s decoder: from DINOv2's patch features and the image to seven maps at the image's size."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from .base import resize_tensor
from .grm import create_conv3x3

LEVEL_COUNT = 4  # Evenly spaced backbone layers whose features are decoded.
LOGIT_SCALE = 3  # Logits need a wider range than normals, from the same layers.
_HEAD_CHANNELS = 8  # The eighth is unused: convolution kernels are fastest on multiples of 8.
_INITIAL_OUTPUT = (0, 0.4, 0.7, -0.5, -1, 0, -1, 0)


def centre_patches(patches: Tensor) -> Tensor:
    """Remove most of the mean of N x rows x columns x C `patches`. At full size it makes training unstable."""
    return patches - 0.75 * patches.mean((1, 2), keepdim=True)


def _create_block(input_channels: int, output_channels: int, stride: int = 1) -> nn.Sequential:
    first = create_conv3x3(input_channels, output_channels, stride=stride)
    return nn.Sequential(first, nn.GELU(), create_conv3x3(output_channels, output_channels))


class _UpsamplingStage(nn.Module):
    """Enlarges features to the size of a skip connection from the image, and halves their channels."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.project = nn.Conv2d(2 * channels, channels, 1)
        self.merge = _create_block(2 * channels, channels)
        self.refine = _create_block(channels, channels)

    def forward(self, features: Tensor, skip: Tensor) -> Tensor:
        features = resize_tensor(self.project(features), skip.shape[2:]).to(
            skip.dtype
        )  # CUDA's autocast resizes in fp32.
        features = features + self.merge(torch.cat([features, skip], 1))
        return features + self.refine(features)


class Decoder(nn.Module):
    """Residual stages at 1/7, 1/4 and 1/2 of the size, with `channels`, half and a quarter as many."""

    def __init__(self, backbone_width: int, channels: int) -> None:
        super().__init__()
        hidden = 4 * channels
        self.fuse = nn.Sequential(nn.Linear(LEVEL_COUNT * backbone_width, hidden), nn.GELU(), nn.Linear(hidden, hidden))
        self.coarse_blocks = nn.ModuleList(_create_block(channels, channels) for _ in range(3))
        self.skip_half = _create_block(3, channels // 4, stride=2)
        self.skip_quarter = _create_block(channels // 4, channels // 2, stride=2)
        self.stage_quarter = _UpsamplingStage(channels // 2)
        self.stage_half = _UpsamplingStage(channels // 4)
        self.head_coarse = create_conv3x3(channels, _HEAD_CHANNELS)
        self.head_quarter = create_conv3x3(channels // 2, _HEAD_CHANNELS)
        self.head_half = create_conv3x3(channels // 4, 4 * _HEAD_CHANNELS)  # 2 x 2 pixels each.
        with torch.no_grad():
            for name, parameter in self.named_parameters():
                if name.startswith("head_"):
                    parameter.mul_(0.1)
            self.get_parameter("head_coarse.bias").copy_(torch.tensor(_INITIAL_OUTPUT))

    def forward(self, patches: Tensor, image: Tensor) -> Tensor:
        """Return N x 7 x H x W float32: the normal, the transparency logit, and the three auxiliary maps."""
        coarse = functional.pixel_shuffle(self.fuse(centre_patches(patches)).permute(0, 3, 1, 2), 2)
        coarse = coarse.contiguous(memory_format=torch.channels_last)
        for block in self.coarse_blocks:
            coarse = coarse + block(coarse)
        skip_half = self.skip_half(image.contiguous(memory_format=torch.channels_last))
        quarter = self.stage_quarter(coarse, self.skip_quarter(functional.gelu(skip_half)))
        half = self.stage_half(quarter, skip_half)
        maps = resize_tensor(self.head_coarse(coarse).float(), quarter.shape[2:]) + self.head_quarter(quarter)
        maps = resize_tensor(maps, image.shape[2:]) + functional.pixel_shuffle(self.head_half(half), 2)
        return torch.cat([maps[:, :3], LOGIT_SCALE * maps[:, 3:5], maps[:, 5:7]], 1)
