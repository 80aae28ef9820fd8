"""A generated scene, opened as a new Blender scene beside the user's."""

import dataclasses
import functools
import os
import random
from pathlib import Path

import bpy

from datagen.blender.block_tracking import track_new_blocks
from datagen.run.messages import RenderRequest
from datagen.run.pool import start_worker

from .. import paths, viewports, worker_client
from ..jobs import JobGenerator
from ..properties import DatasetSettings, get_dataset_settings
from . import recipes

_PREVIEW_PROPERTY = "transnormal2_preview"  # A custom property of each data-block of a preview.
_SCENE_INDEX_LIMIT = 100_000
# Collections of `bpy.data`, each before those that its data-blocks use.
_COLLECTION_NAMES = ("objects", "meshes", "lights", "cameras", "worlds", "materials", "node_groups", "images")


def is_preview(scene: bpy.types.Scene) -> bool:
    return bool(scene.get(_PREVIEW_PROPERTY))


def _remove_preview(scene: bpy.types.Scene) -> None:
    """Remove `scene` and the preview data-blocks that the user has not used elsewhere."""
    bpy.data.scenes.remove(scene)
    for name in _COLLECTION_NAMES:
        blocks = getattr(bpy.data, name)
        bpy.data.batch_remove([block for block in blocks if block.get(_PREVIEW_PROPERTY) and not block.users])


def _append_scene(blend_path: Path) -> bpy.types.Scene:
    """Append the only scene of `blend_path`, and mark its data-blocks as a preview's."""
    loader = bpy.data.libraries.load(str(blend_path))  # type: ignore[func-returns-value]
    with track_new_blocks() as new_blocks, loader as (source, target):  # type: ignore[attr-defined]
        target.scenes = source.scenes
    for block in new_blocks:
        block[_PREVIEW_PROPERTY] = True
    for library in [library for library in bpy.data.libraries if library.filepath == str(blend_path)]:
        bpy.data.libraries.remove(library)
    (scene,) = target.scenes
    return scene


def _copy_settings(source: DatasetSettings, target: DatasetSettings) -> None:
    for name in DatasetSettings.__annotations__:
        setattr(target, name, getattr(source, name))


def _show_scene(scene: bpy.types.Scene) -> None:
    for window in bpy.context.window_manager.windows:
        window.scene = scene
    for viewport in viewports.list_viewports(bpy.context):
        viewports.get_space(viewport).region_3d.view_perspective = "CAMERA"


def open_preview(scene: bpy.types.Scene) -> JobGenerator:
    """Open a random scene of the recipe of `scene`. If `scene` is itself a preview, the new scene replaces it."""
    scene_name = scene.name  # Undo may free `scene` while the job waits.
    with paths.create_exchange_directory() as directory:
        blend_path = directory / "preview.blend"
        request = RenderRequest(
            command="render",
            recipe=dataclasses.asdict(recipes.prepare_dataset(scene, directory)),
            scene=random.randrange(_SCENE_INDEX_LIMIT),
            views=[0],
            device="cpu",
            threads=0,
            save_as=str(blend_path),
        )
        if os.environ.get("OCIO") or os.environ.get("BLENDER_OCIO"):  # The long-lived worker inherits these.
            yield from worker_client.run_in_new_worker(functools.partial(start_worker, use_bundled_ocio=True), request)
        else:
            yield from worker_client.get_render_client().send_request(request)
        preview_scene = _append_scene(blend_path)
    _show_scene(preview_scene)
    if source_scene := bpy.data.scenes.get(scene_name):
        _copy_settings(get_dataset_settings(source_scene), get_dataset_settings(preview_scene))
        if is_preview(source_scene):
            _remove_preview(source_scene)
    return ""
