"""The inputs that `generate` rejects before it writes output, and custom OCIO configurations."""

import json

import bpy
import numpy as np
import pytest
from support.generator_cli import SMALL_RENDER_OPTIONS, run_generate
from support.scenes import add_quad, create_custom_material, create_named_material, relink_from_library

from datagen.blender import blend_file
from datagen.blender.capture import capture_views
from datagen.blender.nodes import add_node
from datagen.blender.scene_context import create_user_context
from datagen.blender.undo_stack import UndoStack
from datagen.recipe import load_recipe
from datagen.run.inputs import inspect_inputs
from transnormal2_core.dataset.integrity import check_dataset
from transnormal2_core.errors import UserError
from transnormal2_core.imaging import image_io

MINIMAL_OCIO = """ocio_profile_version: 2
roles: {default: Data, data: Data, scene_linear: Linear, color_picking: Monitor, texture_paint: Linear,
  default_byte: Monitor, default_float: Linear, default_sequencer: Monitor}
displays:
  Monitor:
    - !<View> {name: Gamma, colorspace: Monitor}
colorspaces:
  - !<ColorSpace> {name: Data, isdata: true}
  - !<ColorSpace> {name: Linear}
  - !<ColorSpace> {name: Monitor, to_scene_reference: !<ExponentTransform> {value: 2.2}}
"""


def save_scene(path):
    bpy.ops.wm.save_as_mainfile(filepath=str(path), copy=True)
    return str(path)


def load_texture(path):
    image_io.write_image(path, np.zeros((2, 2, 3), np.uint8))
    return bpy.data.images.load(str(path))


def test_inspect_inputs_reports_only_missing_dependencies_that_affect_render(scene, tmp_path):
    def build_shader(tree):
        add_node(tree, "TexImage", image=load_texture(tmp_path / "unlinked.png"))
        packed = load_texture(tmp_path / "packed.png")
        packed.pack()
        textures = [
            add_node(tree, "TexImage", image=image)[0] for image in (packed, load_texture(tmp_path / "wood.png"))
        ]
        return add_node(tree, "AddShader", dict(enumerate(textures)))[0]

    quad = add_quad(create_custom_material(build_shader))
    quad.hide_viewport = True
    quad.location = (1, 2, 0)
    quad.driver_add("location", 0).driver.expression = "frame % 2"
    quad.driver_add("location", 1).driver.expression = "custom_function(frame)"
    scene.camera.data.background_images.new().image = load_texture(tmp_path / "reference.png")
    relink_from_library(add_quad(create_named_material("glass"), name="Pane"), tmp_path / "kit.blend")
    recipe = load_recipe(blend=save_scene(tmp_path / "scene.blend"))
    for path in (*tmp_path.glob("*.png"), tmp_path / "kit.blend"):
        path.unlink()
    assert inspect_inputs(recipe)["missing"] == [
        "Python driver on location of 'Quad': custom_function(frame)",
        f"library {tmp_path / 'kit.blend'}",
        f"texture {tmp_path / 'wood.png'}",
    ]


def test_blocked_driver_keeps_saved_value(scene, tmp_path):
    quad = add_quad(create_named_material("alpha"))
    alpha = quad.active_material.node_tree.nodes["Principled BSDF"].inputs["Alpha"]
    quad.location.y = 2
    for fcurve in (quad.driver_add("location", 1), alpha.driver_add("default_value")):
        fcurve.driver.expression = "custom_function(frame)"
    bpy.data.libraries.write(str(tmp_path / "scene.blend"), {scene})
    blend_file.open_blend(str(tmp_path / "scene.blend"))
    labels = capture_views(bpy.context.scene, None)[0].labels
    assert labels.depth[60, 80] == pytest.approx(7)
    assert labels.transparent[60, 80]
    assert len(blend_file.list_blocked_drivers(bpy.context.scene)) == 2


def test_intrinsics_override_animated_lens_and_reject_orthographic_camera(scene, tmp_path):
    scene.camera.data.keyframe_insert("lens")
    add_quad(create_named_material("diffuse"))
    recipe = load_recipe(blend=save_scene(tmp_path / "scene.blend"), camera={"intrinsics": [100, 120, 70, 50]})
    with UndoStack() as undo_stack:
        context = create_user_context(undo_stack, recipe)
        (capture,) = capture_views(context.scene, None)
    assert capture.camera.intrinsics == pytest.approx(np.array([[100, 0, 70], [0, 120, 50], [0, 0, 1]]), abs=1e-3)
    rows, columns = np.nonzero(capture.labels.depth)
    assert (columns.min(), columns.max(), rows.min(), rows.max()) == (50, 89, 26, 73)
    context.scene.camera.data.type = "ORTHO"
    with pytest.raises(UserError, match="perspective camera"):
        inspect_inputs(recipe)


def test_missing_and_changed_textures_are_rejected_under_custom_ocio(scene, tmp_path):
    texture_path = tmp_path / "wood.png"
    add_quad(create_custom_material(lambda tree: add_node(tree, "TexImage", image=load_texture(texture_path))[0]))
    add_quad(create_named_material("glass"), location=(0, -1, 0), size=0.5)
    (tmp_path / "clay.toml").write_text("[materials]\nclay = 1")
    (tmp_path / "config.ocio").write_text(MINIMAL_OCIO)
    options = (
        "--blend",
        save_scene(tmp_path / "scene.blend"),
        *SMALL_RENDER_OPTIONS,
        "--recipe",
        tmp_path / "clay.toml",
    )
    options += ("--variants", "changed,without")
    output_directory = tmp_path / "out"
    texture_path.unlink()
    assert f"texture {texture_path}" in run_generate(output_directory, *options, expect_success=False)
    assert not output_directory.exists()
    assert "wood.png" in run_generate(output_directory, *options, "--allow-missing", OCIO=str(tmp_path / "config.ocio"))
    assert check_dataset(output_directory) == (1, [])
    meta = json.loads((output_directory / "scene_000000/view_0000.meta.json").read_text())
    assert meta["render_mismatch"] == {"depth": 0, "transparent": 0, "opaque": 0}
    image_io.write_image(texture_path, np.ones((2, 2, 3), np.uint8))
    assert "wood.png changed" in run_generate(output_directory, *options, expect_success=False)


def test_generated_scene_ignores_custom_ocio(tmp_path):
    (tmp_path / "config.ocio").write_text(MINIMAL_OCIO)
    options = (*SMALL_RENDER_OPTIONS, "--preset", "isolated", "--scenes", 1, "--views", 1)
    run_generate(tmp_path / "out", *options, OCIO=str(tmp_path / "config.ocio"))
    assert check_dataset(tmp_path / "out") == (1, [])
