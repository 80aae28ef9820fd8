"""The settings of a training run. docs/training.md explains each, and says which values are ours."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from ..errors import raise_first_violation
from ..networks.grm_settings import GrmSettings
from ..runtime import settings
from ..runtime.settings import bounded_field
from ..runtime.versions import check_format_version

FORMAT_VERSION = 1
CONFIG_FILE_NAME = "training.toml"


@dataclass(frozen=True)
class LossWeights:
    latent: float = bounded_field(1.0, 0, 1000)
    wavelet: float = bounded_field(0.1, 0, 1000)
    vmf: float = bounded_field(1.0, 0, 1000)
    rendering: float = bounded_field(0.05, 0, 1000)
    consistency: float = bounded_field(0.1, 0, 1000)
    angular: float = bounded_field(0.0, 0, 1000)
    mask: float = bounded_field(0.3, 0, 1000)
    gradient: float = bounded_field(0.0, 0, 1000)
    boundary: float = bounded_field(0.3, 0, 1000)
    depth: float = bounded_field(0.4, 0, 1000)
    error: float = bounded_field(0.02, 0, 1000)
    replay: float = bounded_field(1.0, 0, 1000)
    glass_weight: float = bounded_field(1.0, 0, 1000)


@dataclass(frozen=True)
class AugmentConfig:
    flip: float = bounded_field(0.5, 0, 1)
    zoom: tuple[float, float] = bounded_field((1.0, 1.0), 1, 8)
    glass_focus: float = bounded_field(0.0, 0, 1)
    aspect: float = bounded_field(0.0, 0, 4)
    colour: float = bounded_field(0.0, 0, 1)
    degrade: float = bounded_field(0.0, 0, 1)
    twin: float = bounded_field(0.0, 0, 1)
    cutout: float = bounded_field(0.0, 0, 1)
    roll: float = bounded_field(0.0, 0, 180)
    solid: float = bounded_field(0.0, 0, 1)
    aspect_ratios: tuple[float, ...] = bounded_field((), 0.1, 10)


@dataclass(frozen=True)
class LoraConfig:
    rank: int = bounded_field(256, 1, 4096)
    alpha: float = bounded_field(0.0, 0, 1e6)  # 0 means equal to `rank`.


@dataclass(frozen=True)
class DecoderConfig:
    channels: int = bounded_field(128, 16, 1024)


@dataclass(frozen=True)
class TrainConfig:
    format_version: int = FORMAT_VERSION
    seed: int = bounded_field(0, 0, 2**32 - 1)
    steps: int = bounded_field(15_000, 0, 10_000_000)
    learning_rate: float = bounded_field(3e-5, 0, 1e6)
    lora_rate: float = bounded_field(1.0, 0, 1000)
    sizes: tuple[int, ...] = bounded_field((512,), 16, 4096)
    grm_steps: int = bounded_field(2_000, 0, 10_000_000)
    grm_learning_rate: float = bounded_field(1e-3, 0, 1e6)
    grm_sizes: tuple[int, ...] = bounded_field((512,), 16, 4096)
    new_grm: bool = False
    batch_size: int = bounded_field(1, 1, 4096)
    replay_batch_size: int = bounded_field(0, 0, 4096)
    replay_min_zoom: float = bounded_field(0.0, 0, 8)  # 0 means the minimum of `augment.zoom`.
    replay_blend: float = bounded_field(0.0, 0, 0.9)
    accumulate: int = bounded_field(32, 1, 4096)
    warmup: int = bounded_field(300, 0, 10_000_000)
    decay: float = bounded_field(0.0, 0, 1)
    optimizer: Literal["adamw", "muon"] = "adamw"
    weight_decay: float = bounded_field(0.01, 0, 1)
    clip: float = bounded_field(1.0, 1e-6, 1e6)
    precision: Literal["auto", "bf16", "fp32"] = "auto"
    gradient_checkpointing: bool = True
    weights: tuple[float, ...] = bounded_field((), 0, 1e9)
    working_size: int = bounded_field(0, 0, 2048)
    validate_every: int = bounded_field(500, 1, 10_000_000)
    validation_images: int = bounded_field(24, 1, 100_000)
    validation_fraction: float = bounded_field(0.0, 0, 0.5)
    save_every: int = bounded_field(50, 1, 10_000_000)
    loaders: int = bounded_field(1, 0, 256)
    cache: bool = False
    compile: bool = False
    export: bool = True
    max_minutes: float = bounded_field(0.0, 0, 1e6)
    losses: LossWeights = field(default_factory=LossWeights)
    augment: AugmentConfig = field(default_factory=AugmentConfig)
    lora: LoraConfig = field(default_factory=LoraConfig)
    decoder: DecoderConfig = field(default_factory=DecoderConfig)
    grm: GrmSettings = field(default_factory=GrmSettings)


# The class's own defaults are for the paper's model. These replace them for `lite`.
LITE_DEFAULTS: dict[str, object] = {
    "steps": 300,
    "learning_rate": 3e-4,
    "lora_rate": 0.6,
    "optimizer": "muon",
    "sizes": [280, 364],
    "grm_steps": 0,
    "batch_size": 2,
    "accumulate": 1,
    "warmup": 20,
    "decay": 0.7,
    "gradient_checkpointing": False,
    "validate_every": 100,
    "losses": {
        "angular": 1,
        "vmf": 0,
        "wavelet": 0.5,
        "rendering": 0,
        "consistency": 0,
        "gradient": 0.5,
        "glass_weight": 4,
    },
    "augment": {"zoom": [1, 1.3], "aspect": 1.4, "colour": 0.7, "degrade": 0.4, "twin": 0.3},
    "lora": {"rank": 16},
    "grm": {"hidden_channels": 16, "edge_channels": 8, "num_blocks": 2, "dilations": [1, 2]},
}

# These replace the defaults above if a `lite` run starts from trained weights. benchmarks/fine_tuning.py measures them.
# Each table is listed under a setting that was introduced with it. A stored run without that setting began without the
# table, and resumes without it.
FINE_TUNING_DEFAULTS: dict[str, dict[str, object]] = {
    "replay_batch_size": {
        "learning_rate": 6e-4,
        "warmup": 10,
        "sizes": [224],  # With `zoom`, these crops have about the scale of a whole image at a working size of 448.
        "replay_batch_size": 1,
        "validate_every": 300,
        "validation_images": 30,
        "validation_fraction": 0.15,
        "losses": {"replay": 2.5},
        "augment": {"zoom": [1.6, 2.3], "glass_focus": 0.8, "colour": 0.4, "degrade": 0.2},
    },
    "replay_min_zoom": {"replay_min_zoom": 1, "replay_blend": 0.2, "steps": 900},
}


def _validate_config(config: TrainConfig, is_lite: bool) -> None:
    check_format_version(config.format_version, FORMAT_VERSION, "The config")
    losses = config.losses
    has_normal_loss = losses.vmf + losses.angular + losses.wavelet > 0
    is_latent_loss_enough = losses.latent > 0 and not is_lite and not config.grm_steps
    raise_first_violation(
        {
            "'sizes' and 'grm_sizes' must not be empty.": not (config.sizes and config.grm_sizes),
            "'steps' and 'grm_steps' are both 0, so there is nothing to train.": not config.steps + config.grm_steps,
            f"'decoder.channels' must be a multiple of 4, got {config.decoder.channels}.": config.decoder.channels % 4,
            "'compile' needs a few fixed shapes: set 'augment.aspect_ratios', for example to [1, 1.5].": (
                config.compile and not config.augment.aspect_ratios
            ),
            "'replay_batch_size' applies to lite models only.": config.replay_batch_size and not is_lite,
            "At least one of the losses 'vmf', 'angular' and 'wavelet' must be above 0.": (
                not has_normal_loss and not is_latent_loss_enough
            ),
        }
    )


def load_train_config(
    is_lite: bool,
    path: Path | None = None,
    *overrides: Mapping[str, object],
    is_fine_tuning: bool = False,
    stored_keys: Collection[str] | None = None,
) -> TrainConfig:
    """Return the model type's defaults, overridden by the TOML file at `path`, then by each of `overrides`.

    `stored_keys` names the settings of the run that is resumed, if there is one.
    """
    config = TrainConfig()
    defaults = [LITE_DEFAULTS] if is_lite else []
    if is_lite and is_fine_tuning:
        defaults += [table for key, table in FINE_TUNING_DEFAULTS.items() if stored_keys is None or key in stored_keys]
    for table in (*defaults, settings.read_toml(path) if path else {}, *overrides):
        config = settings.apply_overrides(config, table)
    _validate_config(config, is_lite)
    return config
