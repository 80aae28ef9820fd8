"""The variant `layers`, against formulas and ray casts."""

import bpy
import numpy as np
import pytest
from mathutils import Vector
from support.scenes import add_quad, add_sphere, compute_camera_rays, create_named_material, snapshot_scene_state

from datagen.asset_library import AssetLibrary
from datagen.blender.capture import capture_views
from datagen.blender.depth_peeling import peel_views
from datagen.blender.evaluation import get_viewport_depsgraph
from datagen.blender.scene_context import create_generated_context
from datagen.blender.undo_stack import UndoStack
from datagen.recipe import load_recipe

WIDTH = 48
HEIGHT = 36
CENTER = (HEIGHT // 2, WIDTH // 2)


@pytest.fixture(autouse=True)
def configure_small_scene(scene):
    scene.render.resolution_x = WIDTH
    scene.render.resolution_y = HEIGHT
    scene.render.use_persistent_data = True


def peel_scene(scene, view=None):
    """Return the labels of the four layers, the thickness and the first layer's capture."""
    captures = capture_views(scene, None, [view])
    ((layers, thickness),) = peel_views(scene, scene.view_layers[0], [view], captures)
    return [captures[0].labels, *layers], thickness, captures[0]


def add_glass_box(min_y, max_y, side=1):
    bpy.ops.mesh.primitive_cube_add(size=1, location=(0, (min_y + max_y) / 2, 0), scale=(side, max_y - min_y, side))
    bpy.context.object.data.materials.append(create_named_material("glass"))


@pytest.mark.parametrize("camera_type", ["PERSP", "ORTHO"])
@pytest.mark.parametrize("is_cropped", [False, True])
def test_hollow_sphere_matches_formula(scene, camera_type, is_cropped):
    scene.camera.data.type = camera_type
    scene.camera.data.ortho_scale = 3
    scene.unit_settings.scale_length = 0.1
    scene.render.use_border = is_cropped
    scene.render.use_crop_to_border = True
    scene.render.border_min_x = 0.25
    scene.render.border_max_y = 0.75
    crop = np.s_[9:, 12:] if is_cropped else np.s_[:, :]
    cavity = add_sphere("glass", radius=0.8, segments=128)
    cavity.data.flip_normals()
    add_sphere("glass", segments=128)
    cavity.select_set(True)
    bpy.ops.object.join()
    layers, thickness, _ = peel_scene(scene)

    origins, directions, rotation = compute_camera_rays(scene, WIDTH, HEIGHT)
    origins = np.broadcast_to(origins, directions.shape)[crop]
    directions = directions[crop]
    lengths = np.linalg.norm(directions, axis=2)
    middle_depth = -(origins * directions).sum(axis=2) / lengths**2
    impact = np.linalg.norm(origins + middle_depth[..., None] * directions, axis=2)
    outer, inner = (np.sqrt(np.maximum(radius**2 - impact**2, 0)) for radius in (1, 0.8))
    is_clear_of_silhouettes = (abs(impact - 1) > 0.02) & (abs(impact - 0.8) > 0.02)
    assert thickness[is_clear_of_silhouettes] == pytest.approx(0.2 * (outer - inner)[is_clear_of_silhouettes], abs=5e-4)
    is_hollow = impact < 0.78
    assert is_hollow.sum() > 200
    for layer, offset in zip(layers, (-outer, -inner, inner, outer), strict=True):
        depth = middle_depth + offset / lengths
        assert layer.depth[is_hollow] == pytest.approx(0.1 * depth[is_hollow], abs=3e-4)
        radial = ((origins + depth[..., None] * directions) @ rotation)[is_hollow]
        expected_normal = radial / np.linalg.norm(radial, axis=1, keepdims=True) * -np.sign(offset[is_hollow, None])
        assert layer.normal[is_hollow] == pytest.approx(expected_normal, abs=0.005)
        assert (layer.instance[is_hollow] == 1).all()
    assert not layers[2].depth[impact > 0.82].any()


def test_sheets_add_no_thickness_and_rays_end_at_opaque_surfaces(scene):
    add_quad(create_named_material("alpha"), location=(0, -2, 0), name="Pane")
    add_glass_box(-1, 0)
    add_quad(location=(0, 1, 0), name="Wall")  # It has no material.
    add_glass_box(2, 3)
    expected_state = snapshot_scene_state()
    layers, thickness, capture = peel_scene(scene)
    assert [layer.depth[CENTER] for layer in layers] == pytest.approx([3, 4, 5, 6], abs=1e-3)
    names = [capture.objects[layer.instance[CENTER] - 1]["name"] for layer in layers]
    assert names == ["Pane", "Cube", "Cube", "Wall"]
    assert thickness[CENTER] == pytest.approx(1, abs=1e-3)
    assert snapshot_scene_state() == expected_state


def test_thickness_counts_overlaps_once_and_includes_surfaces_beyond_the_fourth(scene):
    for min_y, max_y in ((-2, -1.5), (-1.6, -1), (0, 0.1), (0.2, 0.3), (1, 2)):
        add_glass_box(min_y, max_y)
    add_quad(create_named_material("diffuse"), location=(0, 2, 0), size=9)  # Coincident with the last back face.
    assert peel_scene(scene)[1][CENTER] == pytest.approx(2.2, abs=1e-3)


def test_view_without_glass_has_empty_layers(scene):
    add_quad(create_named_material("diffuse"))
    layers, thickness, _ = peel_scene(scene)
    assert not thickness.any()
    assert not any(layer.depth.any() for layer in layers[1:])


def test_generated_scene_matches_ray_casts(scene):
    recipe = load_recipe(
        preset="tabletop", seed=2, width=WIDTH, height=HEIGHT, objects={"filled": 1, "clutter": [0, 0]}
    )
    with UndoStack() as undo_stack:
        context = create_generated_context(undo_stack, recipe, 0, AssetLibrary())
        context.scene.render.use_persistent_data = True
        (view,) = context.find_views([0])
        layers, _, capture = peel_scene(context.scene, view)
        depsgraph = get_viewport_depsgraph(context.scene, context.view_layer)
        fx, fy, cx, cy = view.intrinsics
        matches = []
        for row, column in np.argwhere(layers[0].transparent):
            direction = Vector(view.pose[:3, :3] @ ((column + 0.5 - cx) / fx, (cy - row - 0.5) / fy, -1))
            origin = Vector(view.pose[:3, 3])
            depth = 0
            is_glass = True
            for layer in layers:
                start = origin + direction * depth * (1 + 1e-5)
                is_hit, position, _, face_index, obj, _ = context.scene.ray_cast(
                    depsgraph, start, direction.normalized()
                )
                if not (is_hit and is_glass):
                    matches.append(layer.depth[row, column] == 0)
                    break
                depth = (position - origin).length / direction.length
                name = capture.objects[layer.instance[row, column] - 1]["name"]
                matches.append(name == obj.name and abs(depth - layer.depth[row, column]) < 1e-4)
                material = obj.material_slots[obj.data.polygons[face_index].material_index].material
                is_glass = material.diffuse_color[3] < 1
    assert np.count_nonzero(layers[3].depth) > 30
    assert np.mean(matches) > 0.99
