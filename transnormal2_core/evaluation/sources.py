"""The sources of the normals to score: a predictor, or files that any model saved."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..errors import UserError
from ..imaging import image_io
from ..imaging.depth_files import read_depth, resample_depth
from ..predictors.base import Predictor
from ..predictors.prediction import Prediction
from ..readers import Dataset, Entry, Sample
from ..readers.sample import SensorFrame
from ..reconstruction.completion import complete_depth
from ..runtime.files import iter_files
from ..runtime.privacy import get_display_name

# In order of preference, the most precise format first. Marigold writes the plural.
_NAME_SUFFIXES = tuple(f"_{word}.{suffix}" for suffix in ("npy", "exr", "png") for word in ("normal", "normals"))
_MARIGOLD_DIRECTORIES = ("normals_npy", "normals_vis")

_FileIndex = dict[str, dict[tuple[str, ...], Path]]  # {image stem: {names of the parent directories: file}}


SourceOutput = np.ndarray | Prediction  # H x W x 3 `opengl` normals of any size, or a prediction that holds them.


@dataclass
class PredictionSource:
    name: str
    get_normals: Callable[[Entry, Sample], SourceOutput]
    axis_convention: str | None = None  # The one stated for saved predictions.
    note: str | None = None  # A warning to show with the scores.
    # Returns the completed depth at the labels' size, given the result of `get_normals`. None if it cannot have one.
    get_depth: Callable[[Entry, Sample, SourceOutput, SensorFrame], np.ndarray] | None = None


def create_model_source(predictor: Predictor, use_true_mask: bool = False) -> PredictionSource:
    name = get_display_name(predictor.options.model)

    def get_depth(_: Entry, sample: Sample, output: SourceOutput, frame: SensorFrame) -> np.ndarray:
        if not isinstance(output, Prediction) or output.normal.shape != sample.normal.shape:
            output = predictor(sample.get_aligned_rgb())
        mask = sample.transparent if use_true_mask else None
        return complete_depth(output, frame.sensor_depth, frame.intrinsics, mask)

    if not use_true_mask:
        return PredictionSource(
            name,
            lambda _, sample: predictor(sample.rgb),
            get_depth=get_depth if predictor.predicts_transparency else None,
        )

    def predict_with_mask(entry: Entry, sample: Sample) -> Prediction:
        if sample.transparent is None:
            raise UserError(f"--true-mask was given, but {entry.image} has no transparent mask.")
        return predictor(sample.get_aligned_rgb(), sample.transparent)

    note = "The model was given the true transparent mask, so these scores are not comparable with published ones."
    return PredictionSource(f"{name} with the true mask", predict_with_mask, note=note, get_depth=get_depth)


def _get_preference_rank(path: Path) -> int:
    return _NAME_SUFFIXES.index(f"_{path.name.rpartition('_')[2].lower()}")


def _index_prediction_files(directory: Path) -> _FileIndex:
    index: _FileIndex = defaultdict(dict)
    for path in sorted(iter_files(directory, _NAME_SUFFIXES), key=_get_preference_rank):
        parents = tuple(name for name in path.relative_to(directory).parts[:-1] if name not in _MARIGOLD_DIRECTORIES)
        index[path.name.rpartition("_")[0].removesuffix(".rgb")].setdefault(parents, path)
    return index


def _find_prediction_file(image_path: Path, index: _FileIndex) -> Path | None:
    """Return the file whose parent directories match the most trailing directories of `image_path`."""
    candidates = index[image_path.stem.removesuffix(".rgb")]
    parents = image_path.parts[:-1]
    return next(filter(None, (candidates.get(parents[start:]) for start in range(len(parents) + 1))), None)


def _find_depth_file(normal_path: Path) -> Path | None:
    stem = normal_path.name.rpartition("_")[0]
    candidates = (normal_path.with_name(f"{stem}_depth.{suffix}") for suffix in ("npy", "exr", "png"))
    return next(filter(Path.is_file, candidates), None)


def create_file_source(directory: Path, axis_convention: str, dataset: Dataset) -> PredictionSource:
    """Read files named as `predict` names them, whether its input was the dataset's root, a child or a parent."""
    if not directory.is_dir():
        raise UserError(f"--predictions must be a directory, but {directory} is not one.")
    index = _index_prediction_files(directory)
    paths = {entry.image: path for entry in dataset.entries if (path := _find_prediction_file(entry.image, index))}
    if missing_entries := [entry for entry in dataset.entries if entry.image not in paths]:
        raise UserError(
            f"{directory} lacks {len(missing_entries)} of {len(dataset.entries)} predictions, "
            f"such as {dataset.get_entry_name(missing_entries[0])}_normal.png."
        )
    if len(set(paths.values())) < len(paths):
        raise UserError(f"Several samples match one file in {directory}. Its subdirectories must mirror the dataset's.")
    depth_paths = {image: depth_path for image, path in paths.items() if (depth_path := _find_depth_file(path))}

    def get_depth(entry: Entry, _sample: Sample, _output: SourceOutput, frame: SensorFrame) -> np.ndarray:
        if entry.image not in depth_paths:
            raise UserError(f"{paths[entry.image]} has no depth file beside it, although other predictions have one.")
        return resample_depth(read_depth(depth_paths[entry.image]), frame.true_depth.shape)

    return PredictionSource(
        get_display_name(directory),
        lambda entry, _: image_io.read_normals(paths[entry.image], axis_convention),
        axis_convention,
        get_depth=get_depth if depth_paths else None,
    )
