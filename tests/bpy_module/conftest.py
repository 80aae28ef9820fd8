"""These tests run in the bpy module, each from a fresh file. They need no torch."""

import importlib.util

import pytest

collect_ignore_glob = [] if importlib.util.find_spec("bpy") else ["*"]


@pytest.fixture
def scene():
    """An empty Cycles scene whose camera is at y = -5 and looks along +y."""
    import bpy

    bpy.ops.wm.read_factory_settings(use_empty=True)
    scene = bpy.context.scene
    scene.render.engine = "CYCLES"
    scene.render.resolution_x = 160
    scene.render.resolution_y = 120
    scene.camera = bpy.data.objects.new("Camera", bpy.data.cameras.new("Camera"))
    scene.collection.objects.link(scene.camera)
    scene.camera.location = (0, -5, 0)
    scene.camera.rotation_euler = (1.5708, 0, 0)
    return scene
