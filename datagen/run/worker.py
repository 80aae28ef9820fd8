"""The Blender process that renders. It handles the requests of the launcher and of the add-on."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NoReturn, cast

import bpy
import numpy as np

from transnormal2_core.errors import UserError
from transnormal2_core.runtime import worker_process
from transnormal2_core.runtime.worker_process import Message
from transnormal2_core.service import exchange_files
from transnormal2_core.service.messages import CaptureReply, CaptureRequest, GenerateRequest

from .. import asset_library
from ..blender import blend_file, compat, devices, geometry_export, samples, scene_context, viewport
from ..blender.capture import capture_views
from ..blender.dependencies import find_dependencies, find_rendered_blocks
from ..blender.evaluation import get_active_scene
from ..blender.material_editing import switch_to_cycles
from ..blender.undo_stack import UndoStack
from ..quality import QUALITIES
from ..recipe import recipe_from_dict
from . import hard_scenes, inputs, launcher, mesh_files
from .messages import (
    DescribeReply,
    DescribeRequest,
    InspectReply,
    InspectRequest,
    MeshesRequest,
    RenderReply,
    RenderRequest,
)


def describe_capabilities(request: DescribeRequest) -> DescribeReply:
    scene, _ = get_active_scene()
    devices.select_device(scene, request["device"])  # This raises if the device is not available.
    return DescribeReply(
        blender_version=bpy.app.version_string,
        has_denoiser=compat.has_denoiser(),
        gpu_count=len(devices.find_gpus(request["device"])),
    )


def inspect_recipe_inputs(request: InspectRequest) -> InspectReply:
    return inputs.inspect_inputs(recipe_from_dict(request["recipe"]))


def render_views(request: RenderRequest) -> RenderReply:
    recipe = recipe_from_dict(request["recipe"])
    library = asset_library.scan_assets(recipe.assets)
    devices.share_gpu_memory(request.get("workers_per_device", 1))
    with UndoStack() as undo_stack:
        context = scene_context.create_context(undo_stack, recipe, request["scene"], library)
        device = devices.select_device(context.scene, request["device"], request.get("slot", 0), request["threads"])
        context.scene.render.use_persistent_data = True
        if "save_as" in request:
            samples.save_blend(context, request["views"][0], Path(request["save_as"]))
        else:
            root = Path(request["output_directory"])
            samples.write_samples(context, library, request["views"], root, device, request["recipe_id"])
    return RenderReply(device=device)


def save_meshes(request: MeshesRequest) -> dict[str, object]:
    recipe = recipe_from_dict(request["recipe"])
    library = asset_library.scan_assets(recipe.assets)
    with UndoStack() as undo_stack:
        context = scene_context.create_context(undo_stack, recipe, request["scene"], library)
        with context.use_frame(request["views"][0]):
            meshes = geometry_export.read_object_meshes(context, set(request["instance_ids"]))
    mesh_files.write_meshes(Path(request["path"]), meshes)
    return {}


def _open_snapshot(request: CaptureRequest) -> bpy.types.Scene:
    """Return the requested scene, and open its file unless it is open already.

    An error stops no worker of the add-on, so a rejected file is closed, to be checked again by the next request.
    """
    if Path(bpy.data.filepath) == Path(request["blend"]):
        return bpy.data.scenes[request["scene"]]
    blend_file.open_blend(request["blend"])
    scene = bpy.data.scenes[request["scene"]]
    if not request["allow_missing"]:
        missing = find_dependencies(find_rendered_blocks(scene, scene.view_layers[request["layer"]])).missing
        if missing:
            bpy.ops.wm.read_factory_settings(use_empty=True)
            raise launcher.make_missing_dependencies_error(f"The scene '{request['scene']}'", sorted(missing))
    return scene


def _set_frame(scene: bpy.types.Scene, frame_number: int) -> None:
    if drivers := blend_file.list_blocked_drivers(scene):
        raise UserError("\n".join(["These drivers cannot run in the background. Bake them to keyframes.", *drivers]))
    scene.frame_set(frame_number)


def capture_snapshot(request: CaptureRequest) -> CaptureReply:
    scene = _open_snapshot(request)
    devices.select_device(scene, "auto" if compat.get_cycles_settings(scene).device == "GPU" else "cpu")
    scene.render.use_persistent_data = True
    if "frame" in request:
        _set_frame(scene, request["frame"])
    quality = QUALITIES[request["quality"]] if request["quality"] else None
    with UndoStack() as undo_stack:
        if request["in_cycles"]:
            switch_to_cycles(undo_stack, scene)
        camera = None
        if "viewport" in request:
            camera = viewport.apply_viewport_state(undo_stack, scene, cast(viewport.ViewportState, request["viewport"]))
        (capture,) = capture_views(scene, quality, [camera], scene.view_layers[request["layer"]])
    directory = Path(request["directory"])
    exchange_files.write_ground_truth(directory, capture.labels, capture.objects)
    if capture.rgb is not None:
        np.save(directory / exchange_files.INPUT_FILE, capture.rgb)
    return CaptureReply(
        is_empty=not capture.labels.depth.any(),
        intrinsics=capture.camera.intrinsics.tolist(),
        is_orthographic=capture.camera.is_orthographic,
    )


def generate_dataset(request: GenerateRequest) -> dict[str, object]:
    recipe = recipe_from_dict(dict(request["recipe"]))
    root = Path(request["output_directory"])
    options = launcher.WorkerOptions(request["device"])
    with ExitStack() as cleanup:
        if model_worker := request.get("hard_for"):
            selection = hard_scenes.select_hard_scenes(recipe, root, options, model_worker, request["has_random_seed"])
            recipe = cleanup.enter_context(selection)
        launcher.generate_dataset(recipe, root, options)
    return {}


_HANDLERS: dict[str, Callable[[Any], Mapping[str, object]]] = {
    "describe": describe_capabilities,
    "inspect": inspect_recipe_inputs,
    "render": render_views,
    "meshes": save_meshes,
    "capture": capture_snapshot,
    "generate": generate_dataset,
}


def handle_request(request: Message) -> Mapping[str, object]:
    return _HANDLERS[request["command"]](request)


@bpy.app.handlers.persistent
def _send_render_status(render_stats: object, *_: object) -> None:
    """Blender calls this throughout a render, so the parent's timeout expires only if the render hangs."""
    worker_process.send_status(f"Rendering: {str(render_stats).rpartition('|')[2].strip()}")


def serve_requests() -> NoReturn:
    bpy.app.handlers.render_stats.append(_send_render_status)
    bpy.ops.wm.read_factory_settings(use_empty=True)
    worker_process.serve_requests(handle_request)
