"""The jobs that estimate normals and export a result."""

from pathlib import Path
from typing import Literal

import bpy
import numpy as np

from datagen.blender import cameras, snapshot
from datagen.blender.viewport import describe_viewport
from transnormal2_core.service.messages import (
    CaptureReply,
    CaptureRequest,
    CompareRequest,
    ComparisonSummary,
    ExportRequest,
    FrameOutput,
    PredictReply,
    SummarizeRequest,
)

from .. import paths, preferences, viewports, worker_client
from ..jobs import JobGenerator, Task
from ..properties import get_scene_settings
from . import early_prediction, results, snapshot_cache, sources
from .model_session import ModelSession
from .results import ResultOrigin

Source = Literal["CAMERA", "VIEWPORT", "IMAGE", "FRAMES"]

_UNTEXTURED_SHADING_TYPES = ("SOLID", "WIREFRAME")
_EMPTY_VIEW_NOTE = "The view shows no surface, so there is nothing to compare."
_CYCLES_FALLBACK_NOTE = "The scene's engine could not run in the background, so Cycles rendered the input."
_failed_render_engines: set[str] = set()  # EEVEE and Workbench crash in the background without a graphics driver.


class Estimator:
    """One estimate. Each `estimate_*` method reads the scene before its first yield, because undo may then free it."""

    def __init__(self, scene: bpy.types.Scene, view_layer: bpy.types.ViewLayer, directory: Path) -> None:
        self.scene = scene
        self.view_layer = view_layer
        self.directory = directory
        self.settings = get_scene_settings(scene)
        self.render_engine: str = scene.render.engine
        self.notes: list[str] = []  # Sentences for the job's message.
        self.photo_path: Path | None = None
        self.model = ModelSession("main", preferences.get_model_selection(), self.settings.domain)
        self.comparison_model: ModelSession | None = None
        if selection := preferences.get_comparison_selection():
            self.comparison_model = ModelSession("comparison", selection, self.settings.domain)
        else:
            worker_client.stop_model_worker("comparison")

    def _write_snapshot(self) -> CaptureRequest:
        """Save a copy of the scene, and return the request that renders it."""
        blend_path = self.directory / "scene.blend"
        snapshot.write_scene(blend_path, self.scene)
        return self._create_capture_request(blend_path, self.settings.allow_missing)

    def _create_capture_request(self, blend_path: Path, allow_missing: bool) -> CaptureRequest:
        return CaptureRequest(
            command="capture",
            directory=str(self.directory),
            blend=str(blend_path),
            scene=self.scene.name,
            layer=self.view_layer.name,
            quality=self.settings.quality,
            in_cycles=False,
            allow_missing=allow_missing,
        )

    def _capture_scene(self, request: CaptureRequest) -> Task[CaptureReply]:
        """Render with the scene's engine, or with Cycles if that engine crashes the worker."""
        if self.render_engine not in _failed_render_engines:
            try:
                return (yield from worker_client.get_render_client().send_request(request))
            except worker_client.WorkerCrashedError:
                if self.render_engine == "CYCLES":
                    raise
        self.notes.append(_CYCLES_FALLBACK_NOTE)
        reply = yield from worker_client.get_render_client().send_request({**request, "in_cycles": True})
        _failed_render_engines.add(self.render_engine)
        return reply

    def _capture_and_predict(self, request: CaptureRequest) -> Task[tuple[CaptureReply, PredictReply]]:
        """The model loads while the scene renders."""
        with self.model.start_loading() as pending_load:
            capture = yield from self._capture_scene(request)
            yield from pending_load
        return capture, (yield from self.model.predict_normals(self.directory))

    def _run_comparison(self, is_pooled: bool) -> Task[ComparisonSummary | None]:
        if not self.comparison_model:
            return None
        yield from self.comparison_model.predict_normals(self.directory, self.photo_path)
        request = CompareRequest(command="compare", directory=str(self.directory), is_pooled=is_pooled)
        return (yield from self.comparison_model.client.send_request(request))

    def _store_result(
        self,
        origin: ResultOrigin,
        capture: CaptureReply | None,
        prediction: PredictReply,
        frame_output: FrameOutput | None = None,
    ) -> Task[str]:
        """Load the last prediction's layers into Blender, and return the message for the panel."""
        request = SummarizeRequest(command="summarize", directory=str(self.directory))
        if frame_output:
            request["frame"] = frame_output
        layer_summary = yield from self.model.client.send_request(request)
        comparison = yield from self._run_comparison(is_pooled=bool(frame_output and not frame_output["is_first"]))
        origin["intrinsics"] = capture["intrinsics"] if capture else prediction["intrinsics"]
        origin["is_orthographic"] = bool(capture and capture["is_orthographic"])
        yield from results.store_result(self.directory, layer_summary, origin, prediction["model"], comparison)
        if prediction["fallback_reason"]:
            self.notes.insert(0, prediction["fallback_reason"])
        sentences = [f"Estimated with {prediction['model']}.", *dict.fromkeys(self.notes)]
        if capture and capture["is_empty"]:
            sentences.append(_EMPTY_VIEW_NOTE)
        return " ".join(sentences)

    def _describe_camera_origin(self) -> ResultOrigin:
        cameras.require_camera(self.scene)
        render = self.scene.render
        if render.use_border and render.use_crop_to_border:
            border = [render.border_min_x, render.border_min_y, render.border_max_x, render.border_max_y]
        else:
            border = [0, 0, 1, 1]
        return ResultOrigin(source="CAMERA", border=border)

    def estimate_camera(self) -> JobGenerator:
        origin = self._describe_camera_origin()
        capture, prediction = yield from self._capture_and_predict(self._write_snapshot())
        return (yield from self._store_result(origin, capture, prediction))

    def estimate_frames(self) -> JobGenerator:
        origin = self._describe_camera_origin()
        output_directory = paths.find_free_directory(paths.resolve_directory(self.settings.frames_folder), "normals")
        frame_numbers = range(self.scene.frame_start, self.scene.frame_end + 1, self.scene.frame_step)
        request = self._write_snapshot()
        for index, frame_number in enumerate(frame_numbers):
            yield {"progress": index / len(frame_numbers)}
            request["frame"] = frame_number
            capture, prediction = yield from self._capture_and_predict(request)
            frame_output = FrameOutput(
                output_directory=str(output_directory),
                name=f"{frame_number:04d}",
                is_first=index == 0,
                is_last=frame_number == frame_numbers[-1],
            )
            message = yield from self._store_result(origin, capture, prediction, frame_output)
        return f"{len(frame_numbers)} frames and their report are in {output_directory}. {message}"

    def estimate_viewport(self, area: bpy.types.Area) -> JobGenerator:
        space = viewports.get_space(area)
        size = sources.compute_viewport_size(area, self.settings.viewport_size)
        origin = ResultOrigin(source="VIEWPORT", matrix=np.array(space.region_3d.perspective_matrix).tolist())
        allow_missing = self.settings.allow_missing or space.shading.type in _UNTEXTURED_SHADING_TYPES
        viewport_state = describe_viewport(space, self.view_layer, size)
        if space.shading.type == "RENDERED" and self.render_engine == "CYCLES":  # Cycles cannot draw off screen.
            request = self._write_snapshot()
            request["viewport"] = viewport_state
            capture, prediction = yield from self._capture_and_predict(request)
            return (yield from self._store_result(origin, capture, prediction))
        render_client = worker_client.get_render_client()  # A new worker starts while the model runs.
        sources.write_viewport_input(area, self.scene, self.view_layer, size, self.directory)
        with self.model.start_predicting(self.directory, writes_early_prediction=True) as pending_prediction:
            blend_path = snapshot_cache.save_if_changed(self.scene, self.view_layer, allow_missing)
            request = self._create_capture_request(blend_path, allow_missing)
            request.update({"viewport": viewport_state, "quality": None})
            prediction = yield from pending_prediction
        with early_prediction.show_prediction(self.directory, origin["matrix"]):
            yield {"status": "Rendering the ground truth"}  # The window draws before that takes the cores.
            capture = yield from render_client.send_request(request)
            return (yield from self._store_result(origin, capture, prediction))

    def estimate_image(self, image: bpy.types.Image | None) -> JobGenerator:
        self.photo_path = sources.write_image_input(image, self.scene, self.directory)
        prediction = yield from self.model.predict_normals(self.directory, self.photo_path)
        return (yield from self._store_result(ResultOrigin(source="IMAGE"), None, prediction))


def estimate_normals(
    context: bpy.types.Context,
    source: Source,
    image: bpy.types.Image | None = None,
    area: bpy.types.Area | None = None,
) -> JobGenerator:
    """`image` is the input of the source IMAGE. `area` selects the viewport of the source VIEWPORT."""
    assert context.scene and context.view_layer
    with paths.create_exchange_directory() as directory:
        estimator = Estimator(context.scene, context.view_layer, directory)
        if source == "VIEWPORT":
            return (yield from estimator.estimate_viewport(area or viewports.find_viewport(context)))
        if source == "IMAGE":
            return (yield from estimator.estimate_image(image))
        if source == "FRAMES":
            return (yield from estimator.estimate_frames())
        return (yield from estimator.estimate_camera())


def export_result(parent_directory: str, suffix: str, axis_convention: str) -> JobGenerator:
    """Write the stored result into a new directory in `parent_directory`, with its normals as `suffix` files."""
    summary = results.require_result_summary()
    name = bpy.path.display_name_from_filepath(bpy.data.filepath) or "normals"
    output_directory = paths.find_free_directory(paths.resolve_directory(parent_directory), name)
    with paths.create_exchange_directory() as directory:
        results.write_layer_files(directory)
        request = ExportRequest(
            command="export",
            directory=str(directory),
            output_directory=str(output_directory),
            suffix=suffix,
            axis_convention=axis_convention,
            model=summary["model"],
            comparison_model=comparison["model"] if (comparison := summary.get("comparison")) else None,
        )
        yield from worker_client.run_in_new_worker(worker_client.start_service, request)
    return f"Exported to {output_directory}"
