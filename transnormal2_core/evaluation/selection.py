"""Selecting the samples of a dataset to score."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from ..dataset import provenance
from ..errors import UserError
from ..model_store.resolver import resolve_model
from ..readers import Dataset, Entry, SplitSelection, open_dataset, select_keys
from ..readers.shards import TN_SYN_IMAGE_FIELD


def _is_tn_syn(entry: Entry) -> bool:
    return entry.split is None and entry.image.name.endswith(TN_SYN_IMAGE_FIELD)


def _exclude_trained_scenes(entries: list[Entry], model_names: Sequence[str]) -> list[Entry]:
    records = [record for name in model_names for record in resolve_model(name).config.get("trained_on", [])]
    return [entry for entry in entries if not provenance.was_trained_on(entry, records)]


def select_samples(
    path: Path, split: SplitSelection | None, keys_path: Path | None, model_names: Sequence[str]
) -> tuple[Dataset, list[str]]:
    """Return the samples to score, and a note on each omission. Training data is scored only as the split `train`."""
    dataset = open_dataset(path, split or "all")
    if keys_path:
        dataset = select_keys(dataset, keys_path)
    entries = dataset.entries
    notes = []
    if not keys_path and any(map(_is_tn_syn, entries)):
        notes.append("TN-Syn's published scores are on a list of 395 test views, but no --keys file was given.")
    if not (split or keys_path) and any(entry.is_public_test for entry in entries):
        entries = [entry for entry in entries if entry.origin or entry.split != "train"]
        if omitted_count := len(dataset.entries) - len(entries):
            notes.append(f"{omitted_count} image(s) of a public training split are left out.")
    if split != "train":
        unseen_entries = _exclude_trained_scenes(entries, model_names)
        if not unseen_entries:
            raise UserError(
                f"The model trained on every scene of {path}. Generate a test set with another --seed, "
                "or add --split train to score the training scenes."
            )
        if omitted_count := len(entries) - len(unseen_entries):
            notes.append(f"{omitted_count} image(s) of scenes that a model trained on are left out.")
        entries = unseen_entries
    return dataclasses.replace(dataset, entries=entries), notes
