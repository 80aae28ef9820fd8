"""These tests run the built extension's operators."""

import sys
import zipfile

import bpy
import pytest
from support.extension import assert_workers_exit, set_properties
from support.scenes import add_sphere, add_white_world

MODULE_NAME = "bl_ext.user_default.transnormal2"


@pytest.fixture(scope="module")
def addon(extension_zip, tmp_path_factory):
    """The zip's add-on and model, installed without its wheels, because this Python already has those packages."""
    zip_path = tmp_path_factory.mktemp("extension") / "without_wheels.zip"
    with zipfile.ZipFile(extension_zip) as source, zipfile.ZipFile(zip_path, "w") as target:
        for name in source.namelist():
            if name.endswith(".toml"):
                target.writestr(name, source.read(name).replace(b"\nwheels =", b"\nunused_wheels ="))
            elif not name.startswith("wheels/"):
                target.writestr(name, source.read(name))
    bpy.ops.wm.read_factory_settings()
    bpy.ops.extensions.package_install_files(filepath=str(zip_path), repo="user_default", enable_on_install=True)
    yield sys.modules[MODULE_NAME]
    bpy.ops.preferences.addon_disable(module=MODULE_NAME)
    assert_workers_exit()


@pytest.fixture
def scene(addon):
    """The default scene with a glass ball, at 96 x 54 pixels."""
    bpy.ops.wm.read_homefile(use_factory_startup=True)
    scene = bpy.context.scene
    set_properties(scene.render, engine="CYCLES", resolution_percentage=5)
    add_white_world(scene)
    add_sphere("group", location=(1.5, -2, 0.5), radius=0.8, segments=32).name = "Ball"
    return scene


@pytest.fixture
def preferences(addon):
    preferences = addon.preferences.get_preferences()
    yield preferences
    for name in type(preferences).__annotations__:
        preferences.property_unset(name)
