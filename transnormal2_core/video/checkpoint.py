"""The file from which an interrupted video resumes."""

import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..runtime.files import atomic_write
from .temporal_filter import FilterState

CHECKPOINT_NAME = ".transnormal2-video.npz"


@dataclass
class Checkpoint:
    frame_count: int = 0  # The frames whose outputs are complete.
    filter_state: FilterState | None = None  # After the last of those frames.
    fingerprint: str = ""  # A digest of the release, the settings and the input of those frames.
    preview_key: str = ""  # Set once the preview is written: the source's frame count and rate at that time.


def write_checkpoint(directory: Path, checkpoint: Checkpoint) -> None:
    with atomic_write(directory / CHECKPOINT_NAME) as partial_path:
        np.savez(
            partial_path,
            frame_count=checkpoint.frame_count,
            fingerprint=checkpoint.fingerprint,
            preview_key=checkpoint.preview_key,
            **(checkpoint.filter_state._asdict() if checkpoint.filter_state else {}),
        )


def read_checkpoint(directory: Path) -> Checkpoint:
    """Return the stored checkpoint. If it is missing or damaged, return an empty one: the frames can be recomputed."""
    try:
        with np.load(directory / CHECKPOINT_NAME, allow_pickle=False) as file:
            filter_state = FilterState(file["maps"], file["rotation"]) if "maps" in file else None
            return Checkpoint(
                int(file["frame_count"]), filter_state, str(file["fingerprint"]), str(file["preview_key"])
            )
    except (FileNotFoundError, EOFError, KeyError, ValueError, zipfile.BadZipFile):
        return Checkpoint()
