"""The paper's Geometric Refinement Module (GRM). Its parameters have the names of the authors' checkpoint."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from .grm_settings import NORM_GROUP_COUNT, GrmSettings
from .guided_filter import apply_guided_filter


def create_conv3x3(input_channels: int, output_channels: int, dilation: int = 1, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(input_channels, output_channels, 3, stride, padding=dilation, dilation=dilation)


def normalize_channels(vectors: Tensor) -> Tensor:
    """Normalise along the channels. On the CPU this is many times faster than `functional.normalize`."""
    return vectors * (vectors * vectors).sum(1, keepdim=True).clamp_min(1e-16).rsqrt()


class ResidualBlock(nn.Module):
    def __init__(self, channels: int, dilation: int = 1) -> None:
        super().__init__()
        self.conv1 = create_conv3x3(channels, channels, dilation)
        self.norm1 = nn.GroupNorm(NORM_GROUP_COUNT, channels)
        self.conv2 = create_conv3x3(channels, channels, dilation)
        self.norm2 = nn.GroupNorm(NORM_GROUP_COUNT, channels)

    def forward(self, features: Tensor) -> Tensor:
        hidden_features = functional.gelu(self.norm1(self.conv1(features)))
        return functional.gelu(self.norm2(self.conv2(hidden_features)) + features)


class Grm(nn.Module):
    memory_format = torch.channels_last

    def __init__(self, settings: GrmSettings) -> None:
        super().__init__()
        self.settings = settings
        hidden_channels = settings.hidden_channels
        edge_channels = settings.edge_channels * settings.use_rgb
        dilations = (settings.dilations or (1,) * settings.num_blocks)[: settings.num_blocks]
        if settings.use_rgb:
            self.edge_encoder = nn.Sequential(
                create_conv3x3(3, edge_channels), nn.GELU(), create_conv3x3(edge_channels, edge_channels), nn.GELU()
            )
        self.main_encoder = nn.Sequential(create_conv3x3(10 if settings.use_rgb else 7, hidden_channels), nn.GELU())
        self.projections = nn.ModuleList(
            nn.Conv2d(hidden_channels + edge_channels, hidden_channels, 1) for _ in dilations
        )
        self.blocks = nn.ModuleList(ResidualBlock(hidden_channels, dilation) for dilation in dilations)
        self.feature_proj = nn.Sequential(create_conv3x3(hidden_channels + edge_channels, hidden_channels), nn.GELU())
        self.delta_head = create_conv3x3(hidden_channels, 3)
        self.alpha_head = nn.Conv2d(hidden_channels, 1, 1)
        with torch.no_grad():
            for parameter in (*self.delta_head.parameters(), self.alpha_head.weight):
                parameter.zero_()
            self.get_parameter("alpha_head.bias").fill_(torch.tensor(settings.initial_alpha).logit(1e-4))

    def compute_anchor(self, coarse: Tensor, image: Tensor, domain: Tensor) -> Tensor:
        """Return the coarse normals where `domain` is 1 (transparent), and their guided filter where it is 0."""
        if not self.settings.use_rgb:
            return normalize_channels(coarse)
        with torch.autocast(coarse.device.type, enabled=False):
            filtered = apply_guided_filter(coarse, image, self.settings.anchor_radius, self.settings.anchor_eps)
        return normalize_channels(domain * coarse + (1 - domain) * filtered)

    def forward(self, coarse: Tensor, image: Tensor, domain: Tensor) -> Tensor:
        """Return unit normals for N x 3 x H x W `coarse` and `image` (in [-1, 1]), and an N x 1 x H x W `domain`."""
        settings = self.settings
        anchor = self.compute_anchor(coarse, image, domain)
        guide = [image.contiguous(memory_format=self.memory_format)] if settings.use_rgb else []
        edges = [self.edge_encoder(rgb) for rgb in guide]
        inputs = torch.cat([coarse, anchor, *guide, domain], 1).contiguous(memory_format=self.memory_format)
        features = self.main_encoder(inputs)
        for projection, block in zip(self.projections, self.blocks, strict=True):
            features = block(projection(torch.cat([features, *edges], 1)))
        features = self.feature_proj(torch.cat([features, *edges], 1))
        residual = settings.residual_scale * self.alpha_head(features).float().sigmoid() * self.delta_head(features)
        if settings.residual_clip_deg > 0:
            length = residual.square().sum(1, keepdim=True).clamp_min(1e-16).sqrt()
            residual = residual * (math.tan(math.radians(settings.residual_clip_deg)) / length).clamp_max(1)
        return normalize_channels(anchor + residual)
