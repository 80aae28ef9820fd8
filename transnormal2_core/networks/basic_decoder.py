"""The decoder of `lite` checkpoints whose config has no `decoder` table: a narrower one, with half-size maps."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from .base import resize_tensor
from .decoder import LEVEL_COUNT, LOGIT_SCALE, centre_patches
from .grm import ResidualBlock, create_conv3x3


def _create_stage(input_channels: int, output_channels: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        create_conv3x3(input_channels, output_channels, stride=stride),
        nn.GELU(),
        create_conv3x3(output_channels, output_channels),
        nn.GELU(),
    )


class BasicDecoder(nn.Module):
    """Predicts the maps of `Decoder` at half the image's size, from patch features and skip connections."""

    def __init__(self, backbone_width: int, has_auxiliary: bool) -> None:
        """Without `has_auxiliary`, as in checkpoints of release 0.3.0, it predicts the first four maps only."""
        super().__init__()
        self.fuse = nn.Sequential(nn.Linear(LEVEL_COUNT * backbone_width, 384), nn.GELU(), nn.Linear(384, 4 * 96))
        self.block = ResidualBlock(96)
        self.skip_half = _create_stage(3, 16, stride=2)
        self.skip_quarter = _create_stage(16, 24, stride=2)
        self.narrow_quarter = nn.Conv2d(96, 48, 1)
        self.at_quarter = _create_stage(48 + 24, 48)
        self.narrow_half = nn.Conv2d(48, 24, 1)
        self.at_half = _create_stage(24 + 16, 24)
        map_count = 7 if has_auxiliary else 4
        self.head_coarse = create_conv3x3(96, map_count)
        self.head_quarter = create_conv3x3(48, map_count)
        self.head_half = create_conv3x3(24, map_count)

    def forward(self, patches: Tensor, image: Tensor) -> Tensor:
        features = functional.pixel_shuffle(self.fuse(centre_patches(patches)).permute(0, 3, 1, 2), 2)
        features = self.block(features.contiguous(memory_format=torch.channels_last))
        half = self.skip_half(image.contiguous(memory_format=torch.channels_last))
        quarter = self.skip_quarter(half)
        quarter = self.at_quarter(
            torch.cat([resize_tensor(self.narrow_quarter(features), quarter.shape[2:]), quarter], 1)
        )
        half = self.at_half(torch.cat([resize_tensor(self.narrow_half(quarter), half.shape[2:]), half], 1))
        maps = resize_tensor(self.head_coarse(features), quarter.shape[2:]) + self.head_quarter(quarter)
        maps = (resize_tensor(maps, half.shape[2:]) + self.head_half(half)).float()
        return torch.cat([maps[:, :3], LOGIT_SCALE * maps[:, 3:5], maps[:, 5:]], 1)
