"""The requests that one estimate sends to one model's worker."""

from contextlib import AbstractContextManager
from pathlib import Path

from transnormal2_core.model_store.options import Domain
from transnormal2_core.service.messages import (
    LoadRequest,
    PredictorOptions,
    PredictReply,
    PredictRequest,
    VideoReply,
    VideoRequest,
)

from .. import preferences, worker_client
from ..jobs import Task
from ..preferences import ModelSelection
from ..worker_client import ModelRole


class ModelSession:
    """Starts the worker of `role`, unless it is running with the same model and device."""

    def __init__(self, role: ModelRole, selection: ModelSelection, domain: Domain) -> None:
        device = preferences.get_device()
        self.client = worker_client.get_model_client(role, selection.interpreter, selection.model, device)
        self.options = PredictorOptions(model=selection.model, device=device, domain=domain)
        self._timeout_seconds = selection.load_timeout_seconds

    def start_loading(self) -> AbstractContextManager[Task[object]]:
        return self.client.pending_request(LoadRequest(command="load", options=self.options), self._timeout_seconds)

    def start_predicting(
        self, directory: Path, photo_path: Path | None = None, writes_early_prediction: bool = False
    ) -> AbstractContextManager[Task[PredictReply]]:
        """The input is `photo_path`, or else the input file in the exchange `directory`."""
        request = PredictRequest(
            command="predict",
            options=self.options,
            directory=str(directory),
            writes_early_prediction=writes_early_prediction,
        )
        if photo_path:
            request["photo"] = str(photo_path)
        return self.client.pending_request(request, self._timeout_seconds)

    def predict_normals(self, directory: Path, photo_path: Path | None = None) -> Task[PredictReply]:
        with self.start_predicting(directory, photo_path) as pending_reply:
            return (yield from pending_reply)

    def predict_video(self, path: Path, output_directory: Path, file_format: str, deflicker: bool) -> Task[VideoReply]:
        request = VideoRequest(
            command="video",
            options=self.options,
            path=str(path),
            output_directory=str(output_directory),
            format=file_format,
            deflicker=deflicker,
        )
        return self.client.send_request(request, self._timeout_seconds)
