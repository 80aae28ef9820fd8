"""Everything that a killed run needs to resume, in one file that is replaced atomically."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Self

import torch
from torch import Tensor, nn

from ..errors import UserError
from ..networks import checkpoints
from ..runtime.files import JsonObject
from ..runtime.privacy import abbreviate_home
from ..runtime.settings import iter_differences
from ..runtime.versions import check_format_version
from .validation import ImageErrors, ValidationResult, ValidationScores

STATE_FILE_NAME = "training_state.safetensors"
FORMAT_VERSION = 1
StageName = Literal["predictor", "grm"]


class HistoryEntry(ValidationScores):
    """One validation, as `history.json` lists it."""

    step: int
    stage: StageName
    best: bool  # Whether its `score` is below all earlier ones of its stage.


def _read_record(path: Path) -> JsonObject:
    """Return the fields of the state in `path`, without its tensors."""
    with checkpoints.open_tensor_file(path) as file:
        record = json.loads(file.metadata()["state"])
    check_format_version(record.pop("format_version"), FORMAT_VERSION, path)
    return record


def read_stored_keys(directory: Path) -> list[str] | None:
    """Return the names of the settings of the run in `directory`, or None if it holds no completed step."""
    if not (directory / STATE_FILE_NAME).exists():
        return None
    record = _read_record(directory / STATE_FILE_NAME)
    return list(record["run"]) if record["step"] else None


def _describe_differences(stored_run: dict[str, object], run: Mapping[str, object]) -> list[str]:
    if isinstance(model := stored_run.get("model"), str):  # Earlier releases stored the home directory in full.
        stored_run = stored_run | {"model": abbreviate_home(model)}
    return [
        key if key == "data" else f"{key} (was {old}, is {new})" for key, old, new in iter_differences(stored_run, run)
    ]


@dataclass
class TrainingState:
    run: dict[str, object]  # The settings that determine the result. A run with others may not use the directory.
    step: int = 0  # Completed steps, counted through both stages.
    history: list[HistoryEntry] = field(default_factory=list)
    seconds: float = 0  # Spent in training steps, for `max_minutes`.
    # For each validation image, with the starting and with the best weights. Releases before 0.5.0 stored neither.
    starting_errors: list[ImageErrors] = field(default_factory=list)
    best_errors: list[ImageErrors] = field(default_factory=list)
    tensors: dict[str, Tensor] = field(default_factory=dict)  # `PARAMETER:value`, and the optimizer's `PARAMETER:KEY`.

    @classmethod
    def load_or_create(cls, directory: Path, run: Mapping[str, object]) -> Self:
        """Return the state that is stored in `directory`, which must be of the same `run`, or else a new one."""
        current = json.loads(json.dumps(run))
        path = directory / STATE_FILE_NAME
        advice = f"Choose another --out. To continue from its weights, add --model {directory}."
        if not path.exists():
            if any(directory.glob("*.safetensors")):
                raise UserError(
                    f"{directory} holds a checkpoint but no {STATE_FILE_NAME}, so its run cannot resume. "
                    f"{advice} To replace it, add --overwrite."
                )
            return cls(current)
        stored = _read_record(path)
        if stored["step"] == 0:  # Nothing was trained, so other settings lose nothing.
            return cls(current)
        if differences := _describe_differences(stored["run"], current):
            raise UserError(
                f"{directory} holds a run that differs in: {', '.join(differences)}. "
                f"{advice} To replace the run, add --overwrite."
            )
        return cls(**stored, tensors=checkpoints.read_tensors(path))

    def add_validation(self, stage: StageName, result: ValidationResult) -> HistoryEntry:
        """Append `result` to the history at the current step, and return the new entry."""
        scores = result.scores
        is_best = all(scores["score"] < entry["score"] for entry in self.history if entry["stage"] == stage)
        self.history.append({"step": self.step, "stage": stage, **scores, "best": is_best})
        if is_best:
            self.best_errors = result.image_errors
        return self.history[-1]

    def save(
        self, directory: Path, parameters: Mapping[str, nn.Parameter], optimizer: torch.optim.Optimizer | None
    ) -> None:
        tensors: dict[str, Tensor] = {}
        for name, parameter in parameters.items():
            optimizer_state = optimizer.state.get(parameter, {}) if optimizer else {}
            tensors |= {f"{name}:{key}": value for key, value in {"value": parameter, **optimizer_state}.items()}
        record = {"format_version": FORMAT_VERSION, **vars(self)}
        del record["tensors"]
        checkpoints.write_tensor_files({directory / STATE_FILE_NAME: tensors}, {"state": json.dumps(record)})

    def restore(self, parameters: Mapping[str, nn.Parameter], optimizer: torch.optim.Optimizer) -> None:
        """Move the loaded tensors into `parameters` and `optimizer`."""
        optimizer_state: dict[int, dict[str, Tensor]] = {}
        ordered_parameters = (parameter for group in optimizer.param_groups for parameter in group["params"])
        indices = {parameter: index for index, parameter in enumerate(ordered_parameters)}
        for tensor_name, tensor in self.tensors.items():
            name, _, key = tensor_name.partition(":")
            if key == "value":
                parameters[name].data.copy_(tensor)
            else:
                optimizer_state.setdefault(indices[parameters[name]], {})[key] = tensor.clone()
        optimizer.load_state_dict({**optimizer.state_dict(), "state": optimizer_state})
        self.tensors = {}
