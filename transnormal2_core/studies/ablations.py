"""Studies that train one model for each row, on an equal budget: losses (Table IV), GRM size (V) and LoRA rank (VI)."""

import dataclasses
import logging
from collections.abc import Callable
from pathlib import Path

from ..errors import UserError
from ..evaluation import sources
from ..evaluation.run import score_dataset
from ..evaluation.scores import ModelScores
from ..evaluation.tables import Table
from ..model_store import catalog, resolver
from ..model_store.catalog import ModelInfo
from ..model_store.options import ModelOptions
from ..predictors import loading
from ..readers import Dataset
from ..training.config import LossWeights, load_train_config
from ..training.trainer import Trainer
from .tables import tabulate_mean_errors

logger = logging.getLogger(__name__)

_DEFAULT_GRM_STEPS = 200  # Used if the config has `grm_steps = 0`.


@dataclasses.dataclass(frozen=True)
class Variant:
    """One row of a study."""

    name: str
    overrides: dict[str, object]  # Of the training config.
    grm_steps: int = 0  # If above 0, the predictor is frozen and only the GRM trains.
    continues_previous: bool = False  # Whether it starts from the previous variant's checkpoint.


VariantPlanner = Callable[[ModelInfo, int], list[Variant]]  # From the starting model and the GRM's step count.


def plan_loss_variants(model: ModelInfo, grm_steps: int) -> list[Variant]:
    """Each variant adds losses to the previous one. `lite` has no latent, so it begins with the angular loss."""
    additions = {
        "angular" if model.is_lite else "latent MSE": (),
        "+ wavelet and vMF": ("wavelet", "vmf"),
        "+ rendering": ("rendering",),
        "+ consistency": ("consistency",),
    }
    default_weights = dataclasses.asdict(LossWeights())
    weights = {loss: 0 for losses in additions.values() for loss in losses}
    variants = []
    for name, losses in additions.items():
        weights = weights | {loss: default_weights[loss] for loss in losses}
        variants.append(Variant(name, {"losses": weights}))
    return [*variants, Variant("+ GRM", {"losses": weights}, grm_steps, continues_previous=True)]


def plan_grm_size_variants(model: ModelInfo, grm_steps: int) -> list[Variant]:
    if model.is_base:
        raise UserError("For the study 'grm-size', --model must be a trained model, whose predictor stays frozen.")

    def create_variant(block_count: int, channel_count: int, use_rgb: bool = True) -> Variant:
        name = f"{block_count} blocks, width {channel_count}{'' if use_rgb else ', no RGB'}"
        grm = {"num_blocks": block_count, "hidden_channels": channel_count, "use_rgb": use_rgb, "dilations": []}
        return Variant(name, {"grm": grm, "new_grm": True}, grm_steps)

    default_block_count = 2 if model.is_lite else 4
    default_channel_count = 16 if model.is_lite else 64
    return [
        create_variant(default_block_count // 2, default_channel_count),
        create_variant(default_block_count, default_channel_count),
        create_variant(2 * default_block_count, default_channel_count),
        create_variant(default_block_count, 2 * default_channel_count),
        create_variant(default_block_count, default_channel_count, use_rgb=False),
    ]


def plan_lora_rank_variants(model: ModelInfo, grm_steps: int) -> list[Variant]:
    if not model.is_base:
        raise UserError(f"For the study 'lora-rank', --model must be a base, such as {catalog.LITE_BASE_REPOSITORY}.")
    ranks = (4, 8, 16, 32) if model.is_lite else (64, 128, 256, 512)
    return [Variant(f"rank {rank}", {"lora": {"rank": rank}}) for rank in ranks]


VARIANT_PLANNERS: dict[str, VariantPlanner] = {
    "losses": plan_loss_variants,
    "grm-size": plan_grm_size_variants,
    "lora-rank": plan_lora_rank_variants,
}


def _score_checkpoint(directory: Path, variant: Variant, options: ModelOptions, dataset: Dataset) -> ModelScores:
    predictor = loading.create_predictor(dataclasses.replace(options, model=str(directory), grm=variant.grm_steps > 0))
    return score_dataset(dataset, dataclasses.replace(sources.create_model_source(predictor), name=variant.name))


def run_ablation(
    study: str,
    dataset_path: Path,
    test_dataset: Dataset | None,
    output_directory: Path,
    options: ModelOptions,
    config_path: Path | None,
) -> Table:
    """Train each variant of `study` from `options.model`, and score it on `test_dataset` or the validation samples."""
    model = resolver.resolve_model(options.model)
    grm_steps = load_train_config(model.is_lite, config_path).grm_steps or _DEFAULT_GRM_STEPS
    variants = VARIANT_PLANNERS[study](model, grm_steps)
    results = []
    directory = output_directory
    for row_number, variant in enumerate(variants, 1):
        logger.info("Row %d of %d: %s", row_number, len(variants), variant.name)
        start_options = dataclasses.replace(options, model=str(directory)) if variant.continues_previous else options
        directory = output_directory / f"{study}-{row_number}"
        schedule = {"steps": 0, "grm_steps": variant.grm_steps} if variant.grm_steps else {"grm_steps": 0}
        config = load_train_config(model.is_lite, config_path, variant.overrides | schedule)
        trainer = Trainer([dataset_path], directory, start_options, config)
        trainer.run()
        dataset = test_dataset or Dataset(Path(dataset_path.resolve().anchor), "validation", trainer.data.validation)
        results.append(_score_checkpoint(directory, variant, options, dataset))
    return tabulate_mean_errors(results)
