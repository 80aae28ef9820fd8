"""Random values for each sample of a batch, drawn on the training device from a seed."""

import torch
from torch import Tensor


class BatchSampler:
    def __init__(self, seed: int, sample_count: int, device: torch.device) -> None:
        self.sample_count = sample_count
        self.device = device
        self.generator = torch.Generator(device).manual_seed(seed)

    def sample_uniform(self, low: float, high: float, channel_count: int = 1) -> Tensor:
        """Return N x channel_count x 1 x 1 values."""
        values = torch.empty(self.sample_count, channel_count, 1, 1, device=self.device)
        return values.uniform_(low, high, generator=self.generator)

    def sample_event(self, probability: float) -> Tensor:
        """Return N x 1 x 1 x 1 booleans."""
        return self.sample_uniform(0, 1) < probability

    def sample_noise(self, like: Tensor) -> Tensor:
        return torch.empty_like(like).normal_(generator=self.generator)
