"""Scoring a dataset sample by sample, with reading, prediction and scoring on separate threads."""

from typing import Literal

import numpy as np

from ..errors import UserError
from ..predictors.prediction import Prediction
from ..readers import Dataset, Entry, Sample
from ..reconstruction.completion import TooFewReadingsError
from ..runtime.prefetch import prefetch_map
from ..runtime.progress import ProgressBar
from .depth_scores import load_sensor_frame
from .scores import ModelScores
from .sources import PredictionSource, SourceOutput

_SamplePrediction = tuple[Entry, Sample, SourceOutput]

# Depth is scored on no sample, on those that store a sensor's depth, or also on those with only a true depth.
DepthMode = Literal["none", "stored", "all"]


def _score_depth(
    scores: ModelScores, source: PredictionSource, name: str, prediction: _SamplePrediction, depth_mode: DepthMode
) -> None:
    entry, sample, output = prediction
    if source.get_depth and (frame := load_sensor_frame(sample, allow_simulation=depth_mode == "all")):
        try:
            depth = source.get_depth(entry, sample, output, frame)
        except TooFewReadingsError:
            scores.notes.append(f"{name} has no depth reading away from the glass. Its depth is scored as 0.")
            depth = np.zeros_like(frame.true_depth)
        assert sample.transparent is not None
        scores.depth.add_frame(name, depth, frame, sample.transparent)


def score_dataset(dataset: Dataset, source: PredictionSource, depth_mode: DepthMode = "none") -> ModelScores:
    if depth_mode == "all" and not source.get_depth:
        raise UserError(
            f"--depth was given, but {source.name} has no depth. A model needs to predict a glass mask, or "
            "--true-mask. Saved predictions need <stem>_depth files."
        )
    scores = ModelScores(source.name, source.axis_convention)
    if source.note:
        scores.notes.append(source.note)

    def score_prediction(prediction: _SamplePrediction) -> None:
        entry, sample, output = prediction
        name = dataset.get_entry_name(entry)
        scores.add_sample(name, sample, output.normal if isinstance(output, Prediction) else output)
        if depth_mode != "none":
            _score_depth(scores, source, name, prediction, depth_mode)

    samples = zip(dataset.entries, prefetch_map(Entry.read, dataset.entries), strict=True)
    predictions = ((entry, sample, source.get_normals(entry, sample)) for entry, sample in samples)
    progress = ProgressBar("Scoring", len(dataset.entries))
    for _ in prefetch_map(score_prediction, predictions):
        progress.advance()
    if not scores.histograms["all"].counts.any():
        raise UserError(f"{dataset.root} has no pixel to score: its normals or its masks are empty.")
    if depth_mode == "all" and not scores.depth.records:
        raise UserError(
            f"--depth was given, but {dataset.root} has no glass with a true depth and intrinsics. Generated datasets "
            "have them, and ClearGrasp's real frames with their depth files and camera_intrinsics.yaml."
        )
    return scores
