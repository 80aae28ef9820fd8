"""The samples of a run, divided into training and validation samples."""

import zlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Self

import numpy as np

from ..errors import UserError
from ..readers import Entry, open_dataset
from .config import TrainConfig

_HOLDOUT_INTERVAL = 10  # In a dataset without a `val` split, one scene in this many is held out.


def _split_train_validation(entries: list[Entry]) -> tuple[list[Entry], list[Entry]]:
    """Return the training and the validation entries. The `test` split is in neither."""
    train = [entry for entry in entries if entry.split in ("train", None)]
    if validation := [entry for entry in entries if entry.split == "val"]:
        return train, validation
    scenes = sorted({entry.scene for entry in train})
    if len(scenes) > 1:
        held_out_scenes = set(scenes[::-_HOLDOUT_INTERVAL])
        validation = [entry for entry in train if entry.scene in held_out_scenes]
        return [entry for entry in train if entry.scene not in held_out_scenes], validation
    remaining = [entry for index, entry in enumerate(train) if index % _HOLDOUT_INTERVAL]
    return remaining or train, train[::_HOLDOUT_INTERVAL]


def _enlarge_validation(train: list[Entry], validation: list[Entry], min_count: int) -> tuple[list[Entry], list[Entry]]:
    """Move training scenes, or views if there is only one scene, until `validation` has `min_count` entries."""
    groups: dict[object, list[Entry]] = defaultdict(list)
    has_several_scenes = len({entry.scene for entry in train + validation}) > 1
    for index, entry in enumerate(train):
        groups[entry.scene if has_several_scenes else index].append(entry)
    validation = validation.copy()
    for key in Random(0).sample(list(groups), len(groups)):
        if len(validation) >= min_count:
            break
        if len(groups[key]) <= min_count < len(train) - len(groups[key]):  # A large scene is worth more in training.
            validation += groups.pop(key)
    return [entry for entries in groups.values() for entry in entries], validation


@dataclass
class TrainingData:
    train: list[list[Entry]]  # One list for each dataset.
    weights: Sequence[float]  # The relative probability that a batch comes from each dataset.
    validation: list[Entry]  # Evenly spaced over all datasets' validation entries.

    @classmethod
    def from_paths(cls, paths: Sequence[Path], config: TrainConfig) -> Self:
        if config.weights and (len(config.weights) != len(paths) or not any(config.weights)):
            raise UserError(
                f"'weights' needs one number for each of the {len(paths)} datasets, and not all 0; "
                f"got {list(config.weights)}."
            )
        train = []
        candidates = []
        for path in paths:
            train_entries, validation_entries = _split_train_validation(open_dataset(path).entries)
            if not train_entries:
                raise UserError(f"{path} has no samples in its training split.")
            sample_count = len(train_entries) + len(validation_entries)
            min_count = min(config.validation_images, int(config.validation_fraction * sample_count))
            if len(validation_entries) < min_count:
                train_entries, validation_entries = _enlarge_validation(train_entries, validation_entries, min_count)
            train.append(train_entries)
            candidates += validation_entries
        indices = np.linspace(0, len(candidates) - 1, min(len(candidates), config.validation_images)).astype(int)
        weights = config.weights or [len(entries) for entries in train]
        return cls(train, weights, [candidates[index] for index in indices])

    def compute_fingerprints(self) -> list[tuple[int, int]]:
        """Return each dataset's sample count and a checksum of its first sample, which survive a move."""
        return [(len(entries), zlib.crc32(entries[0].read().normal.tobytes())) for entries in self.train]
