"""Loading for prediction. The LoRA is merged, and layers that see only the prompt and timestep are precomputed."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import torch
from torch import Tensor, nn

from ...errors import UserError
from ...model_store import catalog, devices
from ...model_store.options import ModelOptions
from .. import checkpoints
from . import memory_plan
from .base_model import FluxBaseModel, is_block_parameter, load_vae
from .network import TIMESTEP, FluxNetwork

if TYPE_CHECKING:
    from diffusers import Flux2Transformer2DModel

_MIN_FP8_CAPABILITY = (8, 9)
_MODULATIONS = ("double_stream_modulation_img", "double_stream_modulation_txt", "single_stream_modulation")


class ConstantOutput(nn.Module):
    value: Tensor

    def __init__(self, value: Tensor) -> None:
        super().__init__()
        self.register_buffer("value", value)

    def forward(self, *_: object) -> Tensor:
        return self.value


def get_lora_scale(config: catalog.CheckpointConfig, directory: Path) -> float:
    """Return the LoRA's alpha / rank. `directory` is the checkpoint that an error names."""
    try:
        return float(config["lora"].get("alpha") or config["lora"]["rank"]) / config["lora"]["rank"]
    except (KeyError, TypeError, AttributeError, ZeroDivisionError) as error:
        raise UserError(
            f"{directory / catalog.CONFIG_FILE} is not that of a normals model: it has no 'lora.rank'."
        ) from error


def create_quantizer(quantization_type: Literal["int8", "fp8"]) -> Callable[[Tensor], Tensor]:
    """Return a function that converts a linear layer's weight to torchao's quantised tensor."""
    from torchao import quantization

    if quantization_type == "fp8":
        config = quantization.Float8DynamicActivationFloat8WeightConfig(granularity=quantization.PerRow())
    else:
        config = quantization.Int8WeightOnlyConfig(set_inductor_config=False)

    def quantize_weight(weight: Tensor) -> Tensor:
        layer = nn.Linear(weight.shape[1], weight.shape[0], bias=False, device="meta")
        layer.weight = nn.Parameter(weight, requires_grad=False)
        quantization.quantize_(layer, config)
        return layer.weight

    return quantize_weight


@torch.no_grad()
def _fold_constants(transformer: Flux2Transformer2DModel, prompt: Tensor) -> Tensor:
    """Replace the layers whose input never changes by their outputs, and return the embedded prompt."""
    time_embedding = transformer.time_guidance_embed(prompt.new_full((1,), TIMESTEP) * 1000, None)
    for name in _MODULATIONS:
        setattr(transformer, name, ConstantOutput(getattr(transformer, name)(time_embedding)))
    transformer.norm_out.linear = ConstantOutput(transformer.norm_out.linear(transformer.norm_out.silu(time_embedding)))
    embedded_prompt = transformer.context_embedder(prompt)
    transformer.time_guidance_embed = ConstantOutput(time_embedding)
    transformer.context_embedder = nn.Identity()
    return embedded_prompt


def _query_resources(device: torch.device) -> memory_plan.DeviceResources:
    is_cuda = device.type == "cuda"
    return memory_plan.DeviceResources(
        free_device_bytes=devices.get_free_memory_bytes(device),
        free_host_bytes=devices.get_free_memory_bytes(torch.device("cpu")) if is_cuda else None,
        prefers_bf16=devices.prefers_bf16(device) or device.type == "mps",
        supports_fp8=is_cuda and torch.cuda.get_device_capability(device) >= _MIN_FP8_CAPABILITY,
    )


def _create_weight_converter(
    lora: dict[str, Tensor], lora_scale: float, plan: memory_plan.MemoryPlan, device: torch.device, dtype: torch.dtype
) -> Callable[[str, Tensor], Tensor]:
    """Return a function that merges, casts, quantises and places one weight. It removes what it merges from `lora`."""
    quantize_weight = create_quantizer(plan.quantize) if plan.quantize in ("int8", "fp8") else None

    def convert_weight(name: str, weight: Tensor) -> Tensor:
        layer_name = name.removesuffix(".weight")
        # Merge in fp32 and round once: in bf16, most of a small update would be lost.
        weight = weight.to(device, torch.float32, copy=True)
        if f"{layer_name}.lora_A.weight" in lora:
            down = lora.pop(f"{layer_name}.lora_A.weight").to(device, torch.float32)
            up = lora.pop(f"{layer_name}.lora_B.weight").to(device, torch.float32)
            weight.addmm_(up, down, alpha=lora_scale)
        weight = weight.to(dtype)
        if not is_block_parameter(name):
            return weight
        if quantize_weight and weight.ndim == 2:
            weight = quantize_weight(weight)
        return weight.cpu() if plan.offload == "blocks" else weight

    return convert_weight


def load_network(
    model: catalog.ModelInfo, options: ModelOptions, device: torch.device
) -> tuple[FluxNetwork, memory_plan.MemoryPlan]:
    """Load a FLUX checkpoint and its base model onto `device`, with the best memory plan that fits."""
    lora_scale = get_lora_scale(model.config, model.directory)
    lora_path = model.directory / catalog.LORA_FILE
    lora = checkpoints.read_tensors(lora_path)
    base = FluxBaseModel(options.base_model or catalog.get_flux_base(model.config))
    base.check_lora_shapes(lora, lora_path)
    weight_count = sum(value.numel() for name, value in base.transformer.named_parameters() if is_block_parameter(name))
    plan = memory_plan.select_memory_plan(weight_count, _query_resources(device), options)
    dtype = torch.bfloat16 if plan.dtype == "bf16" else torch.float32
    base.fetch_weights(dtype)
    prompt = base.load_prompt_embedding(device, dtype)
    transformer = base.load_transformer(_create_weight_converter(lora, lora_scale, plan, device, dtype))
    prompt = _fold_constants(transformer, prompt)
    if plan.offload == "blocks":
        transformer.enable_group_offload(device, offload_type="block_level", num_blocks_per_group=1)
    network = FluxNetwork(model.config, model.directory, load_vae(base.source, device, dtype), transformer, prompt)
    if options.compile:
        transformer.compile_repeated_blocks()
        for module in (network.vae.encoder, network.vae.decoder, network.grm):
            module.compile()
    return network.eval(), plan
