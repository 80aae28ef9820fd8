"""A copy of the user's open scene, which a background Blender renders while they go on working."""

from pathlib import Path

import bpy
import numpy as np

from .images import get_pixels, get_value_count
from .undo_stack import UndoStack

ASSET_ROOT_PROPERTY = "transnormal2_asset_root"  # A custom property of a scene: the object that `write_asset` saved.


def write_scene(path: Path, scene: bpy.types.Scene) -> None:
    """Save `scene` and the data that it uses, including meshes in Edit Mode and unsaved painted images."""
    for obj in scene.objects:
        if obj.mode == "EDIT":
            obj.update_from_editmode()
    painted: dict[str, np.ndarray] = {}
    for image in bpy.data.images:
        if image.is_dirty and image.users:
            painted[f"image {image.name}"] = get_pixels(image)
    path.parent.mkdir(parents=True, exist_ok=True)
    if painted:
        np.savez(_get_painted_images_path(path), allow_pickle=False, **painted)
    bpy.data.libraries.write(str(path), {scene}, path_remap="ABSOLUTE")


def write_asset(path: Path, obj: bpy.types.Object, scene: bpy.types.Scene) -> None:
    """Save `obj` and its children as a .blend asset, with the Unit Scale and the current frame of `scene`."""
    with UndoStack() as undo_stack:
        asset_scene = undo_stack.remove_on_exit(bpy.data.scenes, bpy.data.scenes.new("Asset"))
        asset_scene.unit_settings.system = scene.unit_settings.system
        asset_scene.unit_settings.scale_length = scene.unit_settings.scale_length
        asset_scene.frame_current = scene.frame_current
        asset_scene[ASSET_ROOT_PROPERTY] = obj
        for member in (obj, *obj.children_recursive):
            asset_scene.collection.objects.link(member)
        asset_scene.view_layers[0].update()
        write_scene(path, asset_scene)


def _get_painted_images_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.painted.npz")


def restore_painted_images(path: Path) -> None:
    """Restore the unsaved pixels that `write_scene` stored beside the open file `path`, if there are any."""
    if _get_painted_images_path(path).exists():
        with np.load(_get_painted_images_path(path)) as painted:
            for image in bpy.data.images:
                if (pixels := painted.get(f"image {image.name}")) is not None and len(pixels) == get_value_count(image):
                    image.pixels.foreach_set(pixels)
