"""Building the network that a training stage starts from."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import torch

from ..dataset.provenance import TrainingRecord
from ..errors import UserError
from ..model_store.catalog import CheckpointConfig, ModelInfo
from ..model_store.resolver import resolve_model
from ..networks.base import Network
from ..networks.grm import Grm
from ..networks.lite import LiteNetwork
from ..runtime.privacy import abbreviate_home
from .config import TrainConfig

_DEFAULT_WORKING_SIZE = 448


def resolve_model_path(name: str) -> str:
    """Return a directory's path from the root or from `~`, which is valid from anywhere. Other names are unchanged."""
    path = Path(name).expanduser()
    return abbreviate_home(str(path.resolve())) if path.is_dir() else name


def _create_checkpoint_config(model_name: str, model: ModelInfo, config: TrainConfig) -> CheckpointConfig:
    """Return the config of a new network on the base model `model`, with the shapes that `config` sets."""
    checkpoint_config = CheckpointConfig(
        kind=model.model_type,
        base_model=resolve_model_path(model_name),
        lora={"rank": config.lora.rank, "alpha": config.lora.alpha or config.lora.rank, "adapter_name": "default"},
        grm=dataclasses.asdict(config.grm),
    )
    if model.is_lite:
        checkpoint_config["decoder"] = dataclasses.asdict(config.decoder)
        checkpoint_config["working_size"] = config.working_size or _DEFAULT_WORKING_SIZE
    return checkpoint_config


def build_network(
    model_name: str,
    base_model: str | None,
    config: TrainConfig,
    device: torch.device,
    dtype: torch.dtype,
    records: Sequence[TrainingRecord],
) -> Network:
    """Return a trainable network whose config lists `records` after those that it inherits.

    A base model gets new trainable parts. A checkpoint keeps its own, except for the GRM with `config.new_grm`.
    `base_model` replaces the base that a checkpoint names.
    """
    model = resolve_model(model_name)
    if model.model_type == "onnx":
        raise UserError(f"{model_name} is an ONNX export, which cannot be trained. Use the checkpoint it came from.")
    checkpoint_config = _create_checkpoint_config(model_name, model, config) if model.is_base else model.config.copy()
    if base_model:
        checkpoint_config["kind"] = model.model_type
        checkpoint_config["base_model"] = resolve_model_path(base_model)
    inherited = checkpoint_config.get("trained_on", [])
    checkpoint_config["trained_on"] = inherited + [record for record in records if record not in inherited]
    network: Network
    if model.is_lite:
        lite = LiteNetwork(checkpoint_config)
        network = (lite if model.is_base else lite.load_weights(model.directory)).to(device)
    else:
        from ..networks.flux.training_loader import TrainableFlux  # It needs the extra `flux`.

        network = TrainableFlux(checkpoint_config, None if model.is_base else model.directory, device, dtype)
    if config.new_grm:
        network.grm = Grm(config.grm).to(device)
    return network
