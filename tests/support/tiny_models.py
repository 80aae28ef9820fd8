"""Random models that are small enough for tests."""

import torch
import transformers

from benchmarks import random_flux
from transnormal2_core.networks.grm_settings import GrmSettings

TINY_FLUX_DIMENSIONS = random_flux.FluxDimensions(
    2, 16, 1, 2, 4, 16, 28, 8, (8, 8, 16, 16), 1, GrmSettings(8, 4, 2, dilations=(1, 2))
)


def write_tiny_flux(directory, dimensions=TINY_FLUX_DIMENSIONS):
    return random_flux.write_random_flux(directory, dimensions)


def write_tiny_dino(directory):
    torch.manual_seed(0)
    config = transformers.Dinov2Config(
        hidden_size=32, num_hidden_layers=4, num_attention_heads=2, patch_size=14, image_size=70
    )
    transformers.Dinov2Model(config).save_pretrained(directory)
    return directory
