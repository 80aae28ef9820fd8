"""What a training run reports as it proceeds: `history.json`, TensorBoard's events and the progress bar."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from torch.utils.tensorboard import SummaryWriter

from ..runtime.files import write_json
from ..runtime.progress import ProgressBar
from .state import HistoryEntry
from .validation import ValidationResult

HISTORY_FILE_NAME = "history.json"


class RunLog:
    def __init__(self, directory: Path, first_step: int, step_count: int) -> None:
        """Events after `first_step`, which a killed run may have left, are discarded."""
        self._history_path = directory / HISTORY_FILE_NAME
        self._writer = SummaryWriter(directory / "tensorboard", purge_step=first_step + 1)
        self._step_count = step_count
        self._progress_bar: ProgressBar | None = None

    def record_step(self, step: int, losses: Mapping[str, float], learning_rate: float) -> None:
        for name, value in {**losses, "learning_rate": learning_rate}.items():
            self._writer.add_scalar(f"train/{name}", value, step)

    def record_validation(self, history: Sequence[HistoryEntry], result: ValidationResult) -> None:
        """`result` belongs to the last entry of `history`."""
        write_json(self._history_path, history)
        step = history[-1]["step"]
        for name, value in result.scores.items():
            self._writer.add_scalar(f"validation/{name}", value, step)
        for index, preview in enumerate(result.previews):
            self._writer.add_image(f"validation/{index}", preview, step, dataformats="HWC")

    def show_progress(self, step: int, loss: float, last_validation: HistoryEntry) -> None:
        note = f"{last_validation['stage']}: loss {loss:.3f}, validation {last_validation['score']:.1f} deg"
        if self._progress_bar is None:  # Created now, so that loading and the first validation do not count as steps.
            self._progress_bar = ProgressBar("Training", self._step_count, step)
        self._progress_bar.advance(step - self._progress_bar.completed_count, note)

    def close(self) -> None:
        self._writer.close()
