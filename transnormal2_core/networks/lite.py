"""`lite`: DINOv2 with a LoRA, a convolutional decoder, and a narrow GRM."""

import dataclasses
from pathlib import Path

import torch
from torch import Tensor

from ..model_store import hub
from ..model_store.catalog import CONFIG_FILE, LITE_WEIGHTS_FILE, CheckpointConfig
from ..model_store.sizes import PATCH_SIZE, round_to_patch_size
from . import checkpoints, dino
from .base import CoarsePrediction, Network, resize_tensor
from .basic_decoder import BasicDecoder
from .decoder import LEVEL_COUNT, Decoder
from .grm import Grm
from .grm_settings import GrmSettings

# The ImageNet statistics with which DINOv2 normalises RGB in [0, 1].
_MEAN = (0.485, 0.456, 0.406)
_DEVIATION = (0.229, 0.224, 0.225)


class LiteNetwork(Network):
    axis_convention = "opengl"
    size_multiple = PATCH_SIZE
    mean: Tensor
    deviation: Tensor

    def __init__(self, config: CheckpointConfig) -> None:
        """`config` has `base_model`, `working_size`, `lora`, `decoder` and `grm`, as `save_checkpoint` writes them."""
        super().__init__()
        self.config = config
        self.backbone = dino.DinoEncoder(
            hub.fetch_files(config["base_model"], (CONFIG_FILE, dino.WEIGHTS_FILE)), config["lora"]
        )
        width = self.backbone.width
        self.has_auxiliary = "decoder" in config or config.get("auxiliary", False)
        self.decoder = (
            Decoder(width, config["decoder"]["channels"])
            if "decoder" in config
            else BasicDecoder(width, self.has_auxiliary)
        )
        self.grm = Grm(GrmSettings.from_config(config["grm"]))
        self.register_buffer("mean", torch.tensor(_MEAN).view(3, 1, 1) * 2 - 1, persistent=False)
        self.register_buffer("deviation", torch.tensor(_DEVIATION).view(3, 1, 1) * 2, persistent=False)

    def load_weights(self, directory: Path) -> "LiteNetwork":
        checkpoints.load_state_dict(
            self, checkpoints.read_tensors(directory / LITE_WEIGHTS_FILE), directory / LITE_WEIGHTS_FILE
        )
        return self

    def save_checkpoint(self, directory: Path) -> None:
        config: CheckpointConfig = {**self.config, "kind": "lite", "grm": dataclasses.asdict(self.grm.settings)}
        checkpoints.write_checkpoint(
            directory, config, {LITE_WEIGHTS_FILE: {name: tensor.half() for name, tensor in self.state_dict().items()}}
        )

    def merge_lora(self) -> "LiteNetwork":
        """Fold the LoRA into the backbone, for prediction."""
        self.backbone.merge_lora()
        return self.eval().requires_grad_(False)

    def enable_gradient_checkpointing(self) -> None:
        self.backbone.gradient_checkpointing = True

    def compile_blocks(self) -> None:
        torch.backends.cudnn.benchmark = True
        for module in (*self.backbone.layers, self.decoder):
            module.compile(dynamic=False)

    def predict_coarse_at_size(self, image: Tensor, backbone_size: tuple[int, ...]) -> CoarsePrediction:
        """Return maps at the image's size. The backbone runs at `backbone_size`, a multiple of the patch size."""
        backbone_input = (resize_tensor(image, backbone_size, antialias=True) - self.mean) / self.deviation
        maps = self.decoder(self.backbone(backbone_input, LEVEL_COUNT), backbone_input).contiguous()
        enlarged = resize_tensor(maps[:, :4], image.shape[2:])
        return CoarsePrediction(enlarged[:, :3], enlarged[:, 3:], auxiliary=maps[:, 4:] if self.has_auxiliary else None)

    def predict_coarse(self, image: Tensor) -> CoarsePrediction:
        """Predict as training does: an image that is smaller than the working size is not enlarged."""
        height, width = image.shape[2:]
        return self.predict_coarse_at_size(
            image, round_to_patch_size(height, width, min(self.config["working_size"], (height * width) ** 0.5))
        )

    def refine_normals(self, coarse: CoarsePrediction, image: Tensor, domain: Tensor) -> Tensor:
        """Apply the GRM. Where `domain` is negative, the predicted transparency replaces it."""
        assert coarse.transparency_logits is not None
        return self.grm(coarse.normal, image, torch.where(domain < 0, (coarse.transparency_logits > 0).float(), domain))
