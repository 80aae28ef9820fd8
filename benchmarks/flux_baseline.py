"""A baseline that does the same work as the published pipeline, written from its description.

Each call encodes the prompt, applies the LoRA unmerged through peft, and solves the guided filter pixel by pixel.
"""

import json
from pathlib import Path

import diffusers
import numpy as np
import peft
import torch
import transformers
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional

from transnormal2_core.networks.flux.network import Lcm
from transnormal2_core.networks.grm import Grm
from transnormal2_core.networks.grm_settings import GrmSettings


def solve_guided_filter(source: Tensor, guide: Tensor, radius: int, ridge: float) -> Tensor:
    def compute_box_mean(values: Tensor) -> Tensor:
        flat = values.flatten(1, -3)
        return functional.avg_pool2d(flat, 2 * radius + 1, 1, radius, count_include_pad=False).view_as(values)

    def compute_covariance(a: Tensor, b: Tensor, mean_a: Tensor, mean_b: Tensor) -> Tensor:
        return (compute_box_mean(a[:, :, None] * b[:, None]) - mean_a[:, :, None] * mean_b[:, None]).permute(
            0, 3, 4, 1, 2
        )

    mean_guide = compute_box_mean(guide)
    mean_source = compute_box_mean(source)
    system = compute_covariance(guide, guide, mean_guide, mean_guide) + ridge * torch.eye(3, device=guide.device)
    slope = torch.linalg.solve(system, compute_covariance(guide, source, mean_guide, mean_source)).permute(
        0, 3, 4, 1, 2
    )
    slope = slope.contiguous()
    return (compute_box_mean(slope) * guide[:, :, None]).sum(1) + compute_box_mean(
        mean_source - (slope * mean_guide[:, :, None]).sum(1)
    )


class _SolvingGrm(Grm):
    def compute_anchor(self, coarse: Tensor, image: Tensor, domain: Tensor) -> Tensor:
        return functional.normalize(
            solve_guided_filter(coarse, image, self.settings.anchor_radius, self.settings.anchor_eps)
        )


class Baseline(torch.nn.Module):
    def __init__(self, base: Path, release: Path, device: str, dtype: torch.dtype) -> None:
        super().__init__()
        config = json.loads((release / "config.json").read_text())
        self.encoder = transformers.Qwen3ForCausalLM.from_pretrained(base / "text_encoder", dtype=dtype)
        self.vae = diffusers.AutoencoderKLFlux2.from_pretrained(base / "vae", torch_dtype=dtype)
        self.transformer = diffusers.Flux2Transformer2DModel.from_pretrained(base / "transformer", torch_dtype=dtype)
        lora = load_file(release / "lora_core_predictor.safetensors")
        targets = sorted({name.partition(".lora_")[0] for name in lora})
        settings = peft.LoraConfig(r=config["lora"]["rank"], lora_alpha=config["lora"]["alpha"], target_modules=targets)
        peft.set_peft_model_state_dict(peft.inject_adapter_in_model(settings, self.transformer), lora)
        self.lcm = Lcm(32)
        self.grm = _SolvingGrm(GrmSettings.from_config(config["grm"]))
        self.lcm.load_state_dict(load_file(release / "lcm_normal.safetensors"))
        self.grm.load_state_dict(load_file(release / "grm.safetensors"))
        self.lcm.to(dtype)
        self.to(device).eval()
        tokenizer = transformers.AutoTokenizer.from_pretrained(base / "tokenizer")
        self.pipeline = diffusers.Flux2KleinPipeline(None, self.vae, self.encoder, tokenizer, self.transformer)

    @torch.no_grad()
    def forward(self, pixels: np.ndarray) -> np.ndarray:
        """Return `opengl` normals for a uint8 image whose sides are multiples of 16, in the domain `opaque`."""
        pipeline = self.pipeline
        device = self.vae.device
        dtype = self.vae.dtype
        image = (torch.from_numpy(pixels).permute(2, 0, 1)[None].to(device) / 127.5 - 1).contiguous()
        prompt, text_ids = pipeline.encode_prompt("", device=device)
        latents = pipeline._encode_vae_image(image.to(dtype), None)
        image_ids = pipeline._prepare_latent_ids(latents).to(device)
        timestep = torch.full((1,), 0.001, device=device, dtype=dtype)
        tokens = self.transformer(
            pipeline._pack_latents(latents), prompt.nan_to_num(), timestep, image_ids, text_ids
        ).sample
        deviation = (self.vae.bn.running_var + self.vae.config.batch_norm_eps).sqrt().view(-1, 1, 1)
        latents = tokens.mT.reshape(latents.shape) * deviation + self.vae.bn.running_mean.view(-1, 1, 1)
        coarse = self.vae.decode(self.lcm(pipeline._unpatchify_latents(latents))).sample.float()
        with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
            normal = self.grm(coarse, image, torch.zeros_like(image[:, :1]))
        return normal[0].permute(1, 2, 0).cpu().numpy() * np.array([-1, 1, 1], np.float32)
