"""A model's error on each scene of a generated dataset, for `generate --hard-for`."""

from pathlib import Path

from ..imaging import metrics
from ..predictors.base import Predictor
from ..readers import Entry, open_dataset
from ..runtime.prefetch import prefetch_map
from ..runtime.progress import ProgressBar
from .messages import ScoreReply


def score_scenes(predictor: Predictor, dataset_directory: Path) -> ScoreReply:
    """The dataset has one view of each scene. A view without glass has an error of 0."""
    entries = open_dataset(dataset_directory).entries
    progress = ProgressBar("Scoring", len(entries))
    glass_errors = []
    for entry, sample in zip(entries, prefetch_map(Entry.read, entries), strict=True):
        assert entry.origin is not None
        errors = metrics.compute_angular_errors(predictor(sample.rgb).normal, sample.normal)[sample.transparent]
        glass_errors.append((entry.origin.scene_index, float(errors.sum() / max(errors.size, 1))))
        progress.advance()
    return ScoreReply(glass_errors=glass_errors)
