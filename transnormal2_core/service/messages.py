"""The requests that the add-on sends to its workers, and their replies.

Paths are strings, because messages are JSON. Arrays are passed as the files of `exchange_files` in `directory`.
"""

from collections.abc import Mapping
from typing import Literal, NotRequired, TypedDict

# For a Python interpreter. -P keeps the working directory, which may hold untrusted modules, off the import path.
MODEL_WORKER_ARGUMENTS = ("-P", "-m", "transnormal2_core.service")

LayerName = Literal[
    "input",
    "prediction",
    "truth",
    "error",
    "mask",
    "confidence",
    "boundary",
    "auxiliary",
    "comparison",
    "comparison_error",
]
Intrinsics = list[list[float]]  # 3 x 3 in pixels, as in `imaging/camera.py`.
RegionScores = Mapping[str, Mapping[str, float | None]]  # As `regions` in `evaluate --json`.


# The Blender worker: `datagen/run/worker.py`.


class CaptureRequest(TypedDict):
    """Render the labels of a saved copy of the user's scene into `directory`."""

    command: Literal["capture"]
    directory: str
    blend: str
    scene: str
    layer: str  # The view layer's name.
    quality: str | None  # None renders the labels without an image.
    in_cycles: bool  # Render the image with Cycles, whatever the scene's engine is.
    allow_missing: bool  # If False, missing textures and libraries are an error.
    frame: NotRequired[int]
    viewport: NotRequired[Mapping[str, object]]  # From `viewport.describe_viewport`. Absent for the scene's camera.


class CaptureReply(TypedDict):
    is_empty: bool  # True if no pixel shows a surface.
    intrinsics: Intrinsics
    is_orthographic: bool


class GenerateRequest(TypedDict):
    command: Literal["generate"]
    recipe: Mapping[str, object]
    output_directory: str
    device: str
    has_random_seed: bool  # If True, the seed of an interrupted selection replaces the recipe's.
    hard_for: NotRequired["ModelWorker"]  # Select the scenes that this model gets most wrong.


# The model worker: `service/server.py`.


class PredictorOptions(TypedDict):
    """The fields of `ModelOptions` that the add-on sets."""

    model: str
    device: str
    domain: Literal["auto", "opaque", "transparent"]


class ModelWorker(TypedDict):
    """How another process starts a model worker."""

    arguments: list[str]
    environment: dict[str, str]
    options: PredictorOptions


class LoadRequest(TypedDict):
    command: Literal["load"]
    options: PredictorOptions


class PredictRequest(TypedDict):
    command: Literal["predict"]
    options: PredictorOptions
    directory: str
    writes_early_prediction: NotRequired[bool]  # Whether to write `EARLY_PREDICTION_FILE`.
    photo: NotRequired[str]  # An image file to read instead of `INPUT_FILE`.


class PredictReply(TypedDict):
    model: str  # The model and its device, such as "lite on WebGPU".
    fallback_reason: str  # Why the device `auto` chose the CPU. Empty after the first reply.
    intrinsics: Intrinsics | None  # From the photograph's EXIF data.


class ScoreRequest(TypedDict):
    command: Literal["score"]
    options: PredictorOptions
    dataset_directory: str


class ScoreReply(TypedDict):
    glass_errors: list[tuple[int, float]]  # Each scene's index, and its mean error in degrees.


class FrameOutput(TypedDict):
    """Where one frame of a frame range is saved."""

    output_directory: str
    name: str
    is_first: bool  # The first frame resets the pooled scores.
    is_last: bool  # The last frame writes the report.


class SummarizeRequest(TypedDict):
    """Write the layers of the last prediction into `directory`, and score it."""

    command: Literal["summarize"]
    directory: str
    frame: NotRequired[FrameOutput]


class ObjectScore(TypedDict):
    name: str
    mean: float  # Degrees.
    transparent: bool


class LayerSummary(TypedDict):
    """These keys are also stored in .blend files. Only an input with ground truth has the optional ones."""

    size: tuple[int, int]  # Width, height.
    pictures: list[LayerName]  # The layers that were written.
    regions: NotRequired[RegionScores]
    objects: NotRequired[list[ObjectScore]]  # Largest error first.
    frames: NotRequired[int]  # The number of frames that `regions` pools.


class CompareRequest(TypedDict):
    """Write the comparison layers of the last prediction into `directory`, and score it."""

    command: Literal["compare"]
    directory: str
    is_pooled: bool  # Add the scores to those of the previous request.


class ComparisonSummary(TypedDict):
    model: str
    pictures: list[LayerName]
    regions: NotRequired[RegionScores]


class MeshRequest(TypedDict):
    """Reconstruct the surface from the layer files in `directory`."""

    command: Literal["mesh"]
    directory: str
    max_side: int  # In faces.
    intrinsics: Intrinsics | None  # Those of the result.
    calibration: str | None  # As for `--intrinsics`. It replaces `intrinsics`.
    depth_path: str | None
    depth_scale: float | None  # As for `--depth-scale`.


class MeshReply(TypedDict):
    intrinsics: Intrinsics
    is_metric: bool
    median_depth: float
    depth_range: tuple[float, float]
    notes: list[str]  # Sentences for the user.


class VideoRequest(TypedDict):
    command: Literal["video"]
    options: PredictorOptions
    path: str  # A video file, or one frame of an image sequence.
    output_directory: str
    format: str  # Of the normals: png or exr.
    deflicker: bool


class VideoReply(TypedDict):
    summary: str
    first_frame_path: str
    has_preview: bool


class ExportRequest(TypedDict):
    command: Literal["export"]
    directory: str
    output_directory: str
    suffix: str
    axis_convention: str
    model: str
    comparison_model: str | None


class TrainRequest(TypedDict):
    command: Literal["train"]
    dataset_directory: str
    output_directory: str
    model: str
    step_count: int


class TrainReply(TypedDict):
    summary: list[str]  # Sentences on the validation error before and after.


class InstallRequest(TypedDict):
    command: Literal["install"]
    engine_directory: str
    package: str  # The path of this project's wheel.
    log_path: str


class InstallCodecsRequest(TypedDict):
    command: Literal["install_codecs"]
    directory: str
    log_path: str
