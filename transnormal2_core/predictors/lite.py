"""The predictor for lite models in torch."""

import torch
from torch import Tensor
from torch.nn import functional

from ..model_store import devices
from ..model_store.catalog import BUNDLED_MODELS, ModelInfo, override_base_model
from ..model_store.options import ModelOptions
from ..model_store.sizes import compute_lite_size, round_to_patch_size
from ..networks.base import resize_tensor
from ..networks.lite import LiteNetwork
from ..runtime.privacy import get_display_name
from .torch_base import TorchPredictor

_MAX_GPU_BATCH_PIXELS = 4_000_000


class LitePredictor(TorchPredictor[LiteNetwork]):
    predicts_transparency = True
    uses_bf16 = False

    def _predict_maps(self, image: Tensor, domain: Tensor) -> tuple[Tensor, Tensor | None]:
        height, width = image.shape[2:]
        size = compute_lite_size(height, width, self.options.process_res)
        backbone_size = round_to_patch_size(height, width, self.network.config["working_size"])
        image = resize_tensor(image, size, antialias=True)
        domain = functional.interpolate(domain, size, mode="nearest-exact")
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.uses_bf16):
            coarse = self.network.predict_coarse_at_size(image, backbone_size)
            normal = self.network.refine_normals(coarse, image, domain) if self.options.grm else coarse.normal
        assert coarse.transparency_logits is not None
        return torch.cat([normal, coarse.transparency_logits], 1), coarse.auxiliary


def load_lite_predictor(model: ModelInfo, options: ModelOptions) -> LitePredictor:
    device = devices.select_device(options.device)
    config = override_base_model(model.config, options.base_model)
    network = LiteNetwork(config).load_weights(model.directory).merge_lora().to(device)
    uses_bf16 = options.dtype == "bf16" or (options.dtype == "auto" and devices.prefers_bf16(device))
    name = options.model if options.model in BUNDLED_MODELS else f"{get_display_name(options.model)} (lite)"
    description = f"{name} on {devices.describe_device(device)}, {'bf16' if uses_bf16 else 'fp32'}"
    predictor = LitePredictor(network, options, description)
    predictor.uses_bf16 = uses_bf16
    predictor.max_batch_pixels = 0 if device.type == "cpu" else _MAX_GPU_BATCH_PIXELS
    return predictor
