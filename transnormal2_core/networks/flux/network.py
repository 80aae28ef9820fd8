"""The forward pass, which prediction and training share. It works in the authors' axes."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...model_store import catalog
from ...model_store.sizes import FLUX_SIZE_MULTIPLE
from .. import checkpoints
from ..base import CoarsePrediction, Network
from ..grm import Grm, create_conv3x3
from ..grm_settings import GrmSettings

if TYPE_CHECKING:
    from diffusers import AutoencoderKLFlux2, Flux2Transformer2DModel

TIMESTEP = 0.001


class Lcm(nn.Module):
    """The Latent Correction Module (LCM): a residual block that is initialised to the identity."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.lcm = nn.Sequential(
            create_conv3x3(channels, 2 * channels), nn.GELU(), create_conv3x3(2 * channels, channels)
        )
        for parameter in self.lcm[2].parameters():
            nn.init.zeros_(parameter)

    def forward(self, latent: Tensor) -> Tensor:
        return latent + self.lcm(latent)


def _create_position_ids(device: torch.device, rows: int, columns: int, word_count: int) -> Tensor:
    """Return the rotary embedding's (time, row, column, word) coordinates of each token."""
    return torch.cartesian_prod(*(torch.arange(count, device=device) for count in (1, rows, columns, word_count)))


class FluxNetwork(Network):
    axis_convention = "transnormal"
    size_multiple = FLUX_SIZE_MULTIPLE

    def __init__(
        self,
        config: catalog.CheckpointConfig,
        directory: Path | None,
        vae: AutoencoderKLFlux2,
        transformer: Flux2Transformer2DModel,
        prompt: Tensor,
    ) -> None:
        """`directory` has the LCM's and the GRM's weights, unless they are new. `prompt` is the text embedding."""
        super().__init__()
        self.config = config
        self.vae = vae
        self.transformer = transformer
        self.prompt = prompt
        self.lcm = Lcm(vae.config.latent_channels)
        self.grm = Grm(GrmSettings.from_config(config.get("grm")))
        for module, name in ((self.lcm, catalog.LCM_FILE), (self.grm, catalog.GRM_FILE)):
            if directory:
                checkpoints.load_state_dict(module, checkpoints.read_tensors(directory / name), directory / name)
            module.to(prompt.device)
        if prompt.device.type == "cpu":  # With channels last, the CPU's GroupNorm has 400 times the error.
            self.grm.memory_format = torch.contiguous_format

    @torch.no_grad()
    def encode_latent(self, values: Tensor) -> Tensor:
        values = values.to(self.vae.dtype).contiguous(memory_format=self.grm.memory_format)
        return self.vae.encode(values).latent_dist.mode().float()

    def decode_latent(self, latent: Tensor) -> Tensor:
        latent = latent.to(self.vae.dtype).contiguous(memory_format=self.grm.memory_format)
        return self.vae.decode(latent).sample.float().contiguous()

    def predict_coarse(self, image: Tensor) -> CoarsePrediction:
        statistics = self.vae.bn
        mean = statistics.running_mean.float().view(-1, 1, 1)
        deviation = (statistics.running_var.float().view(-1, 1, 1) + self.vae.config.batch_norm_eps).sqrt()
        packed_latent = (functional.pixel_unshuffle(self.encode_latent(image), 2) - mean) / deviation
        batch_size, _, rows, columns = packed_latent.shape
        tokens = self.transformer(
            hidden_states=packed_latent.flatten(2).mT.to(self.prompt.dtype),
            encoder_hidden_states=self.prompt.expand(batch_size, -1, -1),
            timestep=self.prompt.new_full((batch_size,), TIMESTEP),
            img_ids=_create_position_ids(image.device, rows, columns, 1),
            txt_ids=_create_position_ids(image.device, 1, 1, self.prompt.shape[1]),
            return_dict=False,
        )[0]
        latent = self.lcm(
            functional.pixel_shuffle(tokens.float().mT.reshape(packed_latent.shape) * deviation + mean, 2)
        ).float()
        return CoarsePrediction(self.decode_latent(latent), latent=latent)
