"""The predictor for FLUX models, such as the paper's."""

import torch
from torch import Tensor
from torch.nn import functional

from ..imaging.axes import AXIS_SIGNS
from ..model_store import devices
from ..model_store.catalog import ModelInfo
from ..model_store.options import ModelOptions
from ..model_store.sizes import compute_flux_sizes
from ..networks.base import resize_tensor
from ..networks.flux import inference_loader
from ..networks.flux.network import FluxNetwork
from ..runtime.privacy import get_display_name
from .torch_base import TorchPredictor

_VAE_DOWNSAMPLING = 8
_MAX_UNTILED_AREA = 2.25  # In VAE tiles.
_SMALL_VAE_TILE_SIZE = 512
_MAX_GPU_BATCH_PIXELS = 1024 * 1024


class FluxPredictor(TorchPredictor[FluxNetwork]):
    oom_advice = "Use a smaller --process-res, --quantize int8 or --offload blocks, or close other programs."
    vae_tile_size = 1024  # In pixels.

    def _predict_maps(self, image: Tensor, domain: Tensor) -> tuple[Tensor, None]:
        network = self.network
        vae = network.vae
        for size in compute_flux_sizes(image.shape[2], image.shape[3], self.options.process_res):
            image = resize_tensor(image, size)
        vae.tile_sample_min_size = self.vae_tile_size
        vae.tile_latent_min_size = self.vae_tile_size // _VAE_DOWNSAMPLING
        vae.use_tiling = size[0] * size[1] > _MAX_UNTILED_AREA * self.vae_tile_size**2
        try:
            with torch.autocast(self.device.type, torch.bfloat16, enabled=vae.dtype == torch.bfloat16):
                normal = network.predict_coarse(image).normal
                domain = functional.interpolate(domain.clamp_min(0), size, mode="nearest-exact")
                normal = network.grm(normal, image, domain) if self.options.grm else normal.clamp(-1, 1)
        finally:
            vae.use_tiling = False  # Training shares this VAE.
        return normal * normal.new_tensor(AXIS_SIGNS[network.axis_convention]).view(3, 1, 1), None


def load_flux_predictor(model: ModelInfo, options: ModelOptions) -> FluxPredictor:
    device = devices.select_device(options.device)
    network, memory_plan = devices.run_with_oom_handling(
        lambda: inference_loader.load_network(model, options, device), FluxPredictor.oom_advice
    )
    description = f"{get_display_name(options.model)} (FLUX.2) on {devices.describe_device(device)}, {memory_plan}"
    predictor = FluxPredictor(network, options, description)
    if memory_plan.is_memory_limited:
        predictor.vae_tile_size = _SMALL_VAE_TILE_SIZE
    elif device.type == "cuda":
        predictor.max_batch_pixels = _MAX_GPU_BATCH_PIXELS
    return predictor
