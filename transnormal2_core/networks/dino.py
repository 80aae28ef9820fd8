"""DINOv2's encoder, with a LoRA on each linear layer.

transformers and peft have both. But importing them takes longer than several predictions, their embedding branches on
the image's size, which no export follows, and the names of their parameters, which checkpoints store, can change.
"""

from pathlib import Path
from typing import TypedDict, cast

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from ..errors import UserError
from ..model_store.catalog import CONFIG_FILE, LoraConfig
from ..model_store.sizes import PATCH_SIZE
from ..runtime.files import read_json
from . import checkpoints

WEIGHTS_FILE = "model.safetensors"
_MAX_UNFUSED_TOKENS = 1200  # The memory of unfused attention is quadratic in the token count.
# From the names in our checkpoints to those in DINOv2's weights file.
_PROJECTION_NAMES = {
    "q_proj": "attention.query",
    "k_proj": "attention.key",
    "v_proj": "attention.value",
    "o_proj": "output.dense",
}


class _DinoConfig(TypedDict):
    num_hidden_layers: int
    num_attention_heads: int
    layer_norm_eps: float


def compute_attention(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Return the scaled dot-product attention of N x heads x tokens x C tensors."""
    # On a CPU, torch's fused kernel gains nothing from bf16, while separate matrix products take under half the time.
    if query.is_cpu and query.dtype == torch.bfloat16 and query.shape[2] <= _MAX_UNFUSED_TOKENS:
        return (query * query.shape[3] ** -0.5 @ key.mT).softmax(3) @ value
    return functional.scaled_dot_product_attention(query, key, value)


class LoraLinear(nn.Module):
    """A frozen linear layer plus a low-rank update, with the parameter names that peft uses."""

    weight: Tensor
    bias: Tensor

    def __init__(self, tensors: dict[str, Tensor], prefix: str, lora: LoraConfig) -> None:
        super().__init__()
        for name in ("weight", "bias"):
            self.register_buffer(name, tensors[f"{prefix}.{name}"], persistent=False)
        output_width, input_width = self.weight.shape
        self.scale = lora["alpha"] / lora["rank"]
        self.lora_A = nn.ModuleDict({"default": nn.Linear(input_width, lora["rank"], bias=False)})
        self.lora_B = nn.ModuleDict({"default": nn.Linear(lora["rank"], output_width, bias=False)})
        nn.init.zeros_(self.get_parameter("lora_B.default.weight"))

    @torch.no_grad()
    def merge_lora(self) -> None:
        down = self.get_parameter("lora_A.default.weight")
        up = self.get_parameter("lora_B.default.weight")
        self.weight = self.weight.addmm(up, down, alpha=self.scale)
        self.scale = 0

    def forward(self, tokens: Tensor) -> Tensor:
        result = functional.linear(tokens, self.weight, self.bias)
        if self.scale:  # 0 once merged.
            result.add_(self.lora_B["default"](self.lora_A["default"](tokens)), alpha=self.scale)
        return result


class EncoderLayer(nn.Module):
    norms: Tensor  # 4 x width: the weight and bias of the norm before the attention, then of that before the MLP.
    layer_scales: Tensor  # 2 x width: the factors on the outputs of the attention and of the MLP.

    def __init__(self, tensors: dict[str, Tensor], prefix: str, config: _DinoConfig, lora: LoraConfig) -> None:
        super().__init__()
        self.head_count = config["num_attention_heads"]
        self.epsilon = config["layer_norm_eps"]
        self.attention = nn.ModuleDict(
            {name: LoraLinear(tensors, f"{prefix}.attention.{key}", lora) for name, key in _PROJECTION_NAMES.items()}
        )
        self.mlp = nn.ModuleDict({name: LoraLinear(tensors, f"{prefix}.mlp.{name}", lora) for name in ("fc1", "fc2")})
        norms = [tensors[f"{prefix}.norm{index}.{name}"] for index in (1, 2) for name in ("weight", "bias")]
        layer_scales = [tensors[f"{prefix}.layer_scale{index}.lambda1"] for index in (1, 2)]
        self.register_buffer("norms", torch.stack(norms), persistent=False)
        self.register_buffer("layer_scales", torch.stack(layer_scales), persistent=False)

    def forward(self, tokens: Tensor) -> Tensor:
        width = self.norms.shape[1:]
        hidden = functional.layer_norm(tokens, width, self.norms[0], self.norms[1], self.epsilon)
        query, key, value = (
            self.attention[f"{name}_proj"](hidden).unflatten(2, (self.head_count, -1)).transpose(1, 2) for name in "qkv"
        )
        hidden = compute_attention(query, key, value).transpose(1, 2).flatten(2)
        tokens = tokens.addcmul(self.attention["o_proj"](hidden), self.layer_scales[0])
        hidden = functional.layer_norm(tokens, width, self.norms[2], self.norms[3], self.epsilon)
        return tokens.addcmul(self.mlp["fc2"](functional.gelu(self.mlp["fc1"](hidden))), self.layer_scales[1])


class DinoEncoder(nn.Module):
    """Only the LoRA's weights are parameters, and only they are in the state dict."""

    patch_weight: Tensor
    patch_bias: Tensor
    class_token: Tensor  # Includes its position embedding.
    position_embedding: Tensor  # 1 x width x rows x columns

    def __init__(self, directory: Path, lora: LoraConfig) -> None:
        """`directory` contains a DINOv2 model as transformers saves it."""
        super().__init__()
        self.gradient_checkpointing = False
        config = cast(_DinoConfig, read_json(directory / CONFIG_FILE))
        tensors = {name: values.float() for name, values in checkpoints.read_tensors(directory / WEIGHTS_FILE).items()}
        try:
            layer_count = config["num_hidden_layers"]
            self.layers = [
                EncoderLayer(tensors, f"encoder.layer.{index}", config, lora) for index in range(layer_count)
            ]
            positions = tensors["embeddings.position_embeddings"]
            grid_size = round((positions.shape[1] - 1) ** 0.5)
            buffers = {
                "patch_weight": tensors["embeddings.patch_embeddings.projection.weight"],
                "patch_bias": tensors["embeddings.patch_embeddings.projection.bias"],
                "class_token": tensors["embeddings.cls_token"] + positions[:, :1],
                "position_embedding": positions[:, 1:].unflatten(1, (grid_size, grid_size)).permute(0, 3, 1, 2),
            }
        except KeyError as error:
            raise UserError(f"{directory} is not a DINOv2 small, base or large: it lacks {error}.") from error
        self.width = positions.shape[2]
        self.encoder = nn.ModuleDict({"layer": nn.ModuleList(self.layers)})
        for name, values in buffers.items():
            self.register_buffer(name, values, persistent=False)

    def merge_lora(self) -> None:
        for module in self.modules():
            if isinstance(module, LoraLinear):
                module.merge_lora()

    def forward(self, image: Tensor, level_count: int) -> Tensor:
        """Return the normalised outputs of `level_count` evenly spaced layers, as N x rows x columns x features."""
        patches = functional.conv2d(image, self.patch_weight, self.patch_bias, stride=PATCH_SIZE)
        patches = patches + functional.interpolate(self.position_embedding, patches.shape[2:], mode="bicubic")
        tokens = torch.cat([self.class_token.expand(patches.shape[0], -1, -1), patches.flatten(2).transpose(1, 2)], 1)
        levels = []
        for depth, layer in enumerate(self.layers, 1):
            tokens = checkpoint(layer, tokens, use_reentrant=False) if self.gradient_checkpointing else layer(tokens)
            if depth % (len(self.layers) // level_count) == 0:
                levels.append(functional.layer_norm(tokens[:, 1:], (self.width,)))
        return torch.cat(levels, 2).unflatten(1, patches.shape[2:])
