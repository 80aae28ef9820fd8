"""A whole training run, as the `train` command and the add-on's Fine-Tune start it."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..evaluation.tables import format_table
from ..model_store.options import ModelOptions
from ..model_store.resolver import resolve_model
from ..readers import Entry
from .comparison import RegionChange, build_change_table, compare_errors, compare_scores, describe_outcome
from .config import load_train_config
from .state import TrainingState, read_stored_keys
from .trainer import Trainer

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingResult:
    """The starting and the best weights, compared on the validation images."""

    changes: list[RegionChange]  # Glass first, if it is labelled.
    image_count: int = 0  # 0 in all but the main process, which alone validates.
    scene_count: int = 0

    @property
    def has_improved(self) -> bool:
        """Whether the error fell by more than the validation images' noise."""
        return bool(self.changes) and self.changes[0].has_improved

    @property
    def summary(self) -> list[str]:
        """Short lines for a panel: the outcome, and each region's change."""
        lines = []
        for change in self.changes:
            errors = f"{change.before:.1f}° to {change.after:.1f}°"
            lines.append(f"{change.label.capitalize()}: {errors} ({change.format_relative_change()})")
        return [describe_outcome(self.changes), *lines]

    def format_report(self) -> str:
        """Return the table of changes and the outcome, for a terminal."""
        heading = f"Validation on {self.image_count} held-out image(s) of {self.scene_count} scene(s):"
        return "\n".join([heading, format_table(build_change_table(self.changes)), describe_outcome(self.changes)])


def _compare_weights(state: TrainingState, entries: Sequence[Entry]) -> TrainingResult:
    scenes = [entry.scene for entry in entries]
    if state.starting_errors:
        changes = compare_errors(state.starting_errors, state.best_errors, scenes)
    else:  # A release before 0.5.0 began the run, and stored the means only.
        best = [entry for entry in state.history if entry["best"]][-1]
        changes = compare_scores(state.history[0], best)
    return TrainingResult(changes, len(entries), len(set(scenes)))


def run_training(
    dataset_paths: Sequence[Path],
    output_directory: Path,
    options: ModelOptions,
    *,
    config_path: Path | None = None,
    steps: int | None = None,
    overwrite: bool = False,
) -> TrainingResult:
    """Train a model, or resume the run in `output_directory`. A lite model is then exported to ONNX.

    Args:
        dataset_paths: Directories of datasets in any known layout.
        output_directory: Receives the best weights, the settings and the training state.
        options: `model` is the model to start from. `base_model` and `device` also apply.
        config_path: A TOML file that overrides the model's default settings.
        steps: Overrides the number of the predictor's steps.
        overwrite: Whether to replace the run or checkpoint in `output_directory`.

    Returns:
        The comparison of the starting and the best weights on the validation samples.

    Raises:
        UserError: An input is invalid, `output_directory` holds another run, or the loss became NaN.
    """
    model = resolve_model(options.model)
    # A run keeps the defaults that it began with, so that the same command resumes it after an upgrade.
    stored_keys = None if overwrite else read_stored_keys(output_directory)
    overrides = {} if steps is None else {"steps": steps}
    config = load_train_config(
        model.is_lite, config_path, overrides, is_fine_tuning=not model.is_base, stored_keys=stored_keys
    )
    trainer = Trainer(dataset_paths, output_directory, options, config, overwrite)
    trainer.run()
    if not trainer.is_main_process:
        return TrainingResult([])
    if model.is_lite and config.export:
        from ..networks.export import export_checkpoint

        logger.info("Exporting to ONNX, which runs on any GPU and in the add-on without the engine.")
        export_checkpoint(output_directory)
    return _compare_weights(trainer.state, trainer.data.validation)
