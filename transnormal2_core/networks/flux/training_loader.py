"""Loading for training, with the LoRA unmerged and in fp32, and saving in the authors' format."""

import dataclasses
from pathlib import Path

import torch
from torch import nn

from ...model_store import catalog
from .. import checkpoints
from .base_model import FluxBaseModel, is_block_parameter, load_vae
from .inference_loader import get_lora_scale
from .network import FluxNetwork


class TrainableFlux(FluxNetwork):
    def __init__(
        self, config: catalog.CheckpointConfig, directory: Path | None, device: torch.device, dtype: torch.dtype
    ) -> None:
        """Load the checkpoint in `directory`. If that is None, the LoRA, LCM and GRM are newly initialised."""
        base = FluxBaseModel(catalog.get_flux_base(config))
        import peft  # After `FluxBaseModel`, which suppresses the warnings of torchao's import.

        layer_names = [name for name, module in base.transformer.named_modules() if isinstance(module, nn.Linear)]
        if directory:
            lora = checkpoints.read_tensors(directory / catalog.LORA_FILE)
            base.check_lora_shapes(lora, directory / catalog.LORA_FILE)
            target_names = [name for name in layer_names if f"{name}.lora_A.weight" in lora]
        else:
            lora = {}
            target_names = [name for name in layer_names if is_block_parameter(name) or name == "context_embedder"]
        scale = get_lora_scale(config, directory or Path())
        rank = config["lora"]["rank"]
        base.fetch_weights(dtype)
        prompt = base.load_prompt_embedding(device, dtype)
        transformer = base.load_transformer(lambda _, weight: weight.to(device, dtype, copy=True))
        peft.inject_adapter_in_model(
            peft.LoraConfig(r=rank, lora_alpha=scale * rank, target_modules=target_names), transformer
        )
        for parameter in transformer.parameters():
            if parameter.requires_grad:
                parameter.data = parameter.data.float()
        if lora:
            peft.set_peft_model_state_dict(transformer, lora)
        super().__init__(config, directory, load_vae(base.source, device, dtype), transformer, prompt)

    def enable_gradient_checkpointing(self) -> None:
        self.transformer.enable_gradient_checkpointing()
        self.vae.enable_gradient_checkpointing()

    def save_checkpoint(self, directory: Path) -> None:
        grm_config = dataclasses.asdict(self.grm.settings)
        grm_config["dilations"] = grm_config["dilations"] or [1] * grm_config["num_blocks"]
        config: catalog.CheckpointConfig = {
            "kind": "flux",
            "base_model": catalog.get_flux_base(self.config),
            "lora": self.config["lora"],
            "grm": grm_config,
            "trained_on": self.config.get("trained_on", []),
        }
        state = self.transformer.state_dict()
        files = {
            catalog.LORA_FILE: {name.replace(".default", ""): state[name] for name in state if ".lora_" in name},
            catalog.LCM_FILE: self.lcm.state_dict(),
            catalog.GRM_FILE: self.grm.state_dict(),
        }
        checkpoints.write_checkpoint(directory, config, files)
