"""The model worker: one method for each command of `messages.py`."""

import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import UserError
from ..evaluation.scores import ModelScores
from ..imaging import exif, image_io, photos
from ..model_store.options import ModelOptions
from ..predictors import loading
from ..predictors.base import Predictor
from ..predictors.prediction import Prediction
from ..runtime.worker_process import Message
from ..version import __version__
from . import engine, exchange_files, export, layers, video_codecs
from .messages import (
    CompareRequest,
    ComparisonSummary,
    ExportRequest,
    InstallCodecsRequest,
    InstallRequest,
    LayerSummary,
    LoadRequest,
    MeshReply,
    MeshRequest,
    PredictorOptions,
    PredictReply,
    PredictRequest,
    ScoreReply,
    ScoreRequest,
    SummarizeRequest,
    TrainReply,
    TrainRequest,
    VideoReply,
    VideoRequest,
)

logger = logging.getLogger(__name__)

Reply = Mapping[str, object]


class Service:
    """Keeps the loaded model, the last prediction and the pooled scores between requests."""

    _rgb: np.ndarray
    _prediction: Prediction
    _scores: ModelScores

    def __init__(self) -> None:
        self._predictor: Predictor | None = None
        self._handlers: dict[str, Callable[[Any], Reply]] = {
            "load": self.load_model,
            "predict": self.predict_normals,
            "summarize": self.summarize_prediction,
            "compare": self.summarize_comparison,
            "score": self.score_scenes,
            "video": self.predict_video,
            "mesh": create_mesh,
            "export": export_result,
            "train": train_model,
            "install": install_engine,
            "install_codecs": install_codecs,
        }

    def handle_request(self, request: Message) -> Reply:
        if request["version"] != __version__:
            raise UserError(
                f"The engine is version {__version__} and the add-on is version {request['version']}. "
                "Set up the engine again in the add-on's preferences."
            )
        return self._handlers[request["command"]](request)

    def _get_predictor(self, options: PredictorOptions) -> Predictor:
        """The add-on starts another worker for another model or device, so only `domain` changes between calls."""
        model_options = ModelOptions(**options)
        if self._predictor is None:
            logger.info("Loading the model")
            self._predictor = loading.create_predictor(model_options)
        self._predictor.options = model_options
        return self._predictor

    def load_model(self, request: LoadRequest) -> Reply:
        self._get_predictor(request["options"])
        return {}

    def predict_normals(self, request: PredictRequest) -> PredictReply:
        predictor = self._get_predictor(request["options"])
        logger.info("Predicting")
        intrinsics = None
        if "photo" in request:
            self._rgb = image_io.to_uint8(photos.read_photo(Path(request["photo"])))
            if focal_length := exif.read_equivalent_focal_length(Path(request["photo"])):
                intrinsics = exif.create_centered_intrinsics(focal_length, self._rgb.shape[:2]).tolist()
        else:
            self._rgb = np.load(Path(request["directory"], exchange_files.INPUT_FILE))
        self._prediction = predictor(self._rgb)
        if request.get("writes_early_prediction"):
            layers.write_early_prediction(Path(request["directory"]), self._prediction)
        reply = PredictReply(
            model=predictor.description, fallback_reason=predictor.fallback_reason, intrinsics=intrinsics
        )
        predictor.fallback_reason = ""
        return reply

    def summarize_prediction(self, request: SummarizeRequest) -> LayerSummary:
        assert self._predictor is not None
        frame = request.get("frame")
        if frame is None or frame["is_first"]:
            self._scores = ModelScores(self._predictor.description)
        name = frame["name"] if frame else "image"
        summary = layers.write_layers(Path(request["directory"]), name, self._rgb, self._prediction, self._scores)
        if frame:
            export.write_frame(frame, self._prediction, self._scores)
        return summary

    def summarize_comparison(self, request: CompareRequest) -> ComparisonSummary:
        assert self._predictor is not None
        if not request["is_pooled"]:
            self._scores = ModelScores(self._predictor.description)
        return layers.write_comparison_layers(Path(request["directory"]), self._rgb, self._prediction, self._scores)

    def score_scenes(self, request: ScoreRequest) -> ScoreReply:
        from . import scoring

        return scoring.score_scenes(self._get_predictor(request["options"]), Path(request["dataset_directory"]))

    def predict_video(self, request: VideoRequest) -> VideoReply:
        from ..video import pipeline, sources

        source = sources.open_frame_source(Path(request["path"]))
        options = pipeline.VideoOptions(formats=(request["format"],), deflicker=request["deflicker"])
        predictor = self._get_predictor(request["options"])
        result = pipeline.predict_video(predictor, source, Path(request["output_directory"]), options)
        return VideoReply(
            summary=f"Estimated with {predictor.description}. {result.format_summary()}",
            first_frame_path=str(result.first_frame_path),
            has_preview=result.preview_path is not None,
        )


def create_mesh(request: MeshRequest) -> MeshReply:
    from . import surface

    return surface.write_mesh(request)


def export_result(request: ExportRequest) -> Reply:
    export.export_layers(request)
    return {}


def train_model(request: TrainRequest) -> TrainReply:
    from ..training.api import run_training

    result = run_training(
        [Path(request["dataset_directory"])],
        Path(request["output_directory"]),
        ModelOptions(request["model"]),
        steps=request["step_count"],
    )
    return TrainReply(summary=list(result.summary))


def install_engine(request: InstallRequest) -> Reply:
    engine.install_engine(Path(request["engine_directory"]), request["package"], Path(request["log_path"]))
    return {}


def install_codecs(request: InstallCodecsRequest) -> Reply:
    video_codecs.install_codecs(Path(request["directory"]), Path(request["log_path"]))
    return {}
