"""The copy of the scene that viewport estimates share, which is saved again only after the scene has changed."""

import tempfile
from collections.abc import Hashable
from dataclasses import dataclass
from pathlib import Path

import bpy

from datagen.blender import snapshot, transparency
from datagen.blender.evaluation import get_viewport_depsgraph

_HANDLER_NAMES = ("depsgraph_update_post", "frame_change_post", "undo_post", "redo_post", "load_post")


@dataclass
class _Snapshot:
    directory: tempfile.TemporaryDirectory[str]  # Each copy has a new path, which tells the worker to open it.
    key: Hashable
    is_stale: bool = False

    @property
    def path(self) -> Path:
        return Path(self.directory.name, "scene.blend")


_snapshots: list[_Snapshot] = []  # At most one.


@bpy.app.handlers.persistent
def _mark_stale(*_: object) -> None:
    for cached in _snapshots:
        cached.is_stale = True


def _compute_key(scene: bpy.types.Scene, view_layer: bpy.types.ViewLayer, allow_missing: bool) -> Hashable:
    """Return the inputs of a capture whose changes the dependency graph does not report."""
    blocks = (*bpy.data.objects, *bpy.data.materials)
    overrides = tuple((block.session_uid, block.name, block.get(transparency.OVERRIDE_PROPERTY)) for block in blocks)
    return scene.session_uid, scene.name, view_layer.name, allow_missing, overrides


def _has_untracked_edits(view_layer: bpy.types.ViewLayer) -> bool:
    """Sculpting and painting change data without updating the dependency graph."""
    active_object = view_layer.objects.active
    is_editing = active_object is not None and active_object.mode != "OBJECT"
    return is_editing or any(image.is_dirty and image.users for image in bpy.data.images)


def save_if_changed(scene: bpy.types.Scene, view_layer: bpy.types.ViewLayer, allow_missing: bool) -> Path:
    """Return the path of a current copy of `scene`. The worker checks `allow_missing` when it opens a copy."""
    get_viewport_depsgraph(scene, view_layer)  # This reports pending updates to the handlers.
    key = _compute_key(scene, view_layer, allow_missing)
    has_untracked_edits = _has_untracked_edits(view_layer)
    for cached in _snapshots:
        if not (cached.is_stale or has_untracked_edits) and cached.key == key and cached.path.exists():
            return cached.path
    clear_cache()
    directory = tempfile.TemporaryDirectory(prefix="transnormal2-", dir=bpy.app.tempdir, ignore_cleanup_errors=True)
    saved = _Snapshot(directory, key, is_stale=has_untracked_edits)
    snapshot.write_scene(saved.path, scene)
    _snapshots.append(saved)
    return saved.path


def clear_cache() -> None:
    while _snapshots:
        _snapshots.pop().directory.cleanup()


def register() -> None:
    for name in _HANDLER_NAMES:
        getattr(bpy.app.handlers, name).append(_mark_stale)


def unregister() -> None:
    for name in _HANDLER_NAMES:
        getattr(bpy.app.handlers, name).remove(_mark_stale)
    clear_cache()
