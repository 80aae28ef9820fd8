"""FLUX.2 klein and a release for it, with random weights at any size, written in the real layouts."""

import dataclasses
import json
from dataclasses import dataclass
from pathlib import Path

import diffusers
import tokenizers
import torch
import transformers
from safetensors.torch import save_file

from transnormal2_core.networks.flux.network import Lcm
from transnormal2_core.networks.grm import Grm
from transnormal2_core.networks.grm_settings import GrmSettings


@dataclass(frozen=True)
class FluxDimensions:
    """The defaults are those of klein base 9B and of the release."""

    heads: int = 32
    head_size: int = 128
    double_blocks: int = 8
    single_blocks: int = 24
    rank: int = 256
    text_width: int = 4096
    text_layers: int = 36
    vocabulary: int = 151_936
    vae_channels: tuple[int, ...] = (128, 256, 512, 512)
    vae_layers: int = 2
    grm: GrmSettings = dataclasses.field(default_factory=GrmSettings)


def _write_text_encoder(directory: Path, dimensions: FluxDimensions, dtype: torch.dtype) -> None:
    heads = max(1, dimensions.text_width // 128)
    config = transformers.Qwen3Config(
        vocab_size=dimensions.vocabulary,
        hidden_size=dimensions.text_width,
        intermediate_size=3 * dimensions.text_width,
        num_hidden_layers=dimensions.text_layers,
        num_attention_heads=heads,
        num_key_value_heads=max(1, heads // 4),
        head_dim=dimensions.text_width // heads,
    )
    transformers.Qwen3ForCausalLM(config).to(dtype).save_pretrained(directory / "text_encoder")
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({"<pad>": 0, "user": 1, "assistant": 2}, "<pad>"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    template = "user {{ messages[0].content }} assistant"
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, pad_token="<pad>", chat_template=template
    ).save_pretrained(directory / "tokenizer")


def write_random_flux(
    directory: Path, dimensions: FluxDimensions, dtype: torch.dtype = torch.float32, device: str = "cpu"
) -> tuple[Path, Path]:
    """Write a base model and a release for it under `directory`, and return their directories."""
    base = directory / "base"
    release = directory / "release"
    release.mkdir(parents=True)
    torch.manual_seed(0)
    with torch.device(device):
        _write_text_encoder(base, dimensions, dtype)
        vae = diffusers.AutoencoderKLFlux2(
            block_out_channels=dimensions.vae_channels,
            layers_per_block=dimensions.vae_layers,
            norm_num_groups=dimensions.vae_channels[0] // 4,
        )
        vae.save_pretrained(base / "vae")
        transformer = diffusers.Flux2Transformer2DModel(
            num_layers=dimensions.double_blocks,
            num_single_layers=dimensions.single_blocks,
            attention_head_dim=dimensions.head_size,
            num_attention_heads=dimensions.heads,
            joint_attention_dim=3 * dimensions.text_width,
            axes_dims_rope=(dimensions.head_size // 4,) * 4,
            guidance_embeds=False,
        )
    lora = {}
    for name, module in transformer.named_modules():
        if isinstance(module, torch.nn.Linear) and ("blocks." in name or name == "context_embedder"):
            lora[f"{name}.lora_A.weight"] = torch.randn(dimensions.rank, module.in_features) / module.in_features**0.5
            lora[f"{name}.lora_B.weight"] = (
                0.1 * torch.randn(module.out_features, dimensions.rank) / dimensions.rank**0.5
            )
    save_file({name: value.to(dtype) for name, value in lora.items()}, release / "lora_core_predictor.safetensors")
    torch.nn.Module.to(transformer, dtype).save_pretrained(base / "transformer")
    (base / "model_index.json").write_text('{"_class_name": "Flux2KleinPipeline"}')
    for name, module in (("lcm_normal", Lcm(32)), ("grm", Grm(dimensions.grm))):
        save_file(
            {key: value + 0.02 * torch.randn_like(value) for key, value in module.state_dict().items()},
            release / f"{name}.safetensors",
        )
    config = {
        "lora": {"rank": dimensions.rank, "alpha": dimensions.rank, "adapter_name": "core"},
        "grm": dataclasses.asdict(dimensions.grm),
    }
    (release / "config.json").write_text(json.dumps(config))
    return base, release
