"""A viewport estimate saves the scene again after any change to it, and only then."""

import bpy
import pytest

from addon.estimate import snapshot_cache
from datagen.blender import transparency


@pytest.fixture
def cube(scene):
    bpy.ops.mesh.primitive_cube_add()
    obj = bpy.context.object
    obj.data.materials.append(bpy.data.materials.new("Paint"))
    snapshot_cache.register()
    yield obj
    snapshot_cache.unregister()


def save_snapshot(allow_missing=False):
    return snapshot_cache.save_if_changed(bpy.context.scene, bpy.context.view_layer, allow_missing)


def paint_image(cube):
    image = bpy.data.images.new("Canvas", 1, 1)
    image.use_fake_user = True
    image.pixels[0] = 1


EDITS = {
    "move": lambda cube: setattr(cube.location, "x", 1),
    "move_vertex": lambda cube: setattr(cube.data.vertices[0].co, "x", 3),
    "add_modifier": lambda cube: cube.modifiers.new("Smooth", "SUBSURF"),
    "rename": lambda cube: setattr(cube, "name", "Other"),
    "delete": lambda cube: bpy.data.objects.remove(cube),
    "edit_material": lambda cube: setattr(cube.active_material, "use_backface_culling", True),
    "override_object": lambda cube: cube.__setitem__(transparency.OVERRIDE_PROPERTY, transparency.TRANSPARENT),
    "override_material": lambda cube: cube.active_material.__setitem__(transparency.OVERRIDE_PROPERTY, 1),
    "change_frame": lambda cube: bpy.context.scene.frame_set(7),
    "change_units": lambda cube: setattr(bpy.context.scene.unit_settings, "scale_length", 0.01),
    "paint_image": paint_image,
}


def test_unchanged_scene_is_saved_once(cube):
    path = save_snapshot()
    modification_time = path.stat().st_mtime_ns
    assert save_snapshot() == path
    assert path.stat().st_mtime_ns == modification_time
    assert save_snapshot(allow_missing=True) != path


@pytest.mark.parametrize("edit_name", EDITS)
def test_edit_replaces_snapshot(cube, edit_name):
    previous_path = save_snapshot()
    EDITS[edit_name](cube)
    assert save_snapshot().is_file()
    assert not previous_path.exists()


def test_scene_is_always_saved_in_sculpt_mode(cube):
    bpy.ops.object.mode_set(mode="SCULPT")
    assert save_snapshot() != save_snapshot()
