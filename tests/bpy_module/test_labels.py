"""Labels of scenes as users build them, against ray casts and the image's own passes."""

from random import Random

import bpy
import numpy as np
import pytest
from support.scenes import (
    add_geometry_nodes,
    add_named_shader,
    add_quad,
    add_white_world,
    compute_camera_rays,
    create_custom_material,
    create_named_material,
    relink_from_library,
    snapshot_scene_state,
    wrap_in_group,
)
from support.surfaces import GLASS, INVISIBLE, SURFACES

from datagen.blender import compat, transparency, variants, viewport
from datagen.blender.capture import capture_views, render_rgb_views
from datagen.blender.closures import Lobe
from datagen.blender.material_editing import list_materials, switch_to_cycles
from datagen.blender.nodes import add_node
from datagen.blender.undo_stack import UndoStack
from datagen.plan.scene import CLAY
from datagen.plan.schema import MaterialSpec
from datagen.quality import Quality
from transnormal2_core.dataset.integrity import find_render_mismatches

WIDTH = 48
HEIGHT = 36
CENTER = (HEIGHT // 2, WIDTH // 2)
ONE_SAMPLE = Quality(1, 1)
SOURCES = ("mesh", "object_slot", "set_material", "library", "collection", "render_only", "group")


@pytest.fixture(autouse=True)
def configure_small_scene(scene):
    scene.render.resolution_x = WIDTH
    scene.render.resolution_y = HEIGHT
    add_white_world(scene)
    scene.world.cycles.sampling_method = "NONE"


def capture_without_glass(scene):
    with UndoStack() as undo_stack:
        variants.remove_glass(undo_stack, scene, list_materials())
        return capture_views(scene, None)[0].labels


def add_sourced_quad(source, build_shader, directory, **placement):
    """Add a square that gets its material in the way that `source` names."""
    material = create_custom_material(
        (lambda tree: wrap_in_group(tree, build_shader)) if source == "group" else build_shader
    )
    is_indirect = source in ("object_slot", "set_material", "library")
    quad = add_quad(create_named_material("alpha") if is_indirect else material, **placement)
    if source == "set_material":
        add_geometry_nodes(quad, lambda node, mesh: node("SetMaterial", {"Geometry": mesh, "Material": material})[0])
    elif is_indirect:
        quad.material_slots[0].link = "OBJECT"
        quad.material_slots[0].material = material
    if source == "library":
        relink_from_library(quad, directory / f"{quad.name}.blend")
    elif source == "collection":
        instancer = bpy.data.objects.new(quad.name, None)
        quad.name = "Source"
        instancer.name = placement["name"]
        instancer.instance_type = "COLLECTION"
        instancer.instance_collection = bpy.data.collections.new("Kit")
        instancer.instance_collection.objects.link(quad)
        instancer.hide_viewport = True
        bpy.context.scene.collection.objects.unlink(quad)
        bpy.context.scene.collection.objects.link(instancer)
    elif source == "render_only":
        quad.hide_viewport = True


def cast_rays(scene, quads, ignored_classes):
    """Return the depth, the class and the index of the nearest square, and where no square's edge is near."""
    origin, directions, _ = compute_camera_rays(scene, WIDTH, HEIGHT)
    depth = np.zeros((HEIGHT, WIDTH))
    classes = np.zeros((HEIGHT, WIDTH), int)
    indices = np.full((HEIGHT, WIDTH), -1)
    is_clear_of_edges = np.ones((HEIGHT, WIDTH), bool)
    for index, (location, size, facing, classify) in reversed(list(enumerate(quads))):
        distance = (location[1] - origin[1]) / directions[..., 1]
        x, _, z = np.moveaxis(origin + distance[..., None] * directions - location, -1, 0)
        edge_distance = np.maximum(abs(x), abs(z)) - size / 2
        is_clear_of_edges &= (abs(edge_distance) > 0.003) & (abs(x) > 0.003)
        quad_classes = np.where(x > 0, classify(True, facing == 1), classify(False, facing == 1))
        is_hit = (edge_distance < 0) & ~np.isin(quad_classes, ignored_classes)
        depth[is_hit] = distance[is_hit]
        classes[is_hit] = quad_classes[is_hit]
        indices[is_hit] = index
    return depth, classes, indices, is_clear_of_edges


@pytest.mark.parametrize("seed", range(8))
def test_random_scenes_agree_with_ray_casts(scene, tmp_path, seed):
    rng = Random(seed)
    metres_per_unit = rng.choice([1, 0.01, 2.5])
    scene.unit_settings.scale_length = metres_per_unit
    quads = []
    names = [*list(SURFACES)[seed % 4 :: 4], *rng.sample(list(SURFACES), 3)]
    for index, name in enumerate(rng.sample(names, len(names))):
        build_shader, classify = SURFACES[name]
        location = (rng.uniform(-1.2, 1.2), 0.3 * index - 1, rng.uniform(-0.9, 0.9))
        size = rng.uniform(0.8, 1.6)
        facing = rng.choice([1, -1])
        placement = {"location": location, "size": size, "facing": facing, "name": f"Quad {index}"}
        add_sourced_quad(rng.choice(SOURCES), build_shader, tmp_path, **placement)
        quads.append((location, size, facing, classify))

    (capture,) = capture_views(scene, ONE_SAMPLE, verify=True)
    depth, classes, indices, mask = cast_rays(scene, quads, [INVISIBLE])
    assert capture.labels.depth[mask] == pytest.approx(depth[mask] * metres_per_unit, rel=1e-3)
    assert np.array_equal(capture.labels.transparent[mask], classes[mask] == GLASS)
    object_indices = [int(entry["name"][5:]) if entry["name"].startswith("Quad") else -2 for entry in capture.objects]
    assert np.array_equal(np.array([-1, *object_indices])[capture.labels.instance][mask], indices[mask])
    assert np.allclose(capture.labels.normal[mask & (depth > 0)], (0, 0, 1), atol=1e-3)
    for entry, index in zip(capture.objects, object_indices, strict=True):
        if index >= 0:
            location, _, _, classify = quads[index]
            assert np.array(entry["pose"])[:3, 3] == pytest.approx(np.multiply(location, metres_per_unit), abs=1e-5)
            assert entry["transparent"] == (GLASS in (classify(True, True), classify(False, True))), entry["name"]
    assert capture.render_mismatch == {"depth": 0, "transparent": 0, "opaque": 0}

    without = capture_without_glass(scene)
    depth, _, _, mask = cast_rays(scene, quads, [INVISIBLE, GLASS])
    assert without.depth[mask] == pytest.approx(depth[mask] * metres_per_unit, rel=1e-3)
    assert not without.transparent.any()


@pytest.mark.parametrize(
    ("surface_name", "wrong_closure", "message"),
    [
        ("soft_box", Lobe.REFRACTIVE, "another surface"),
        ("even_alpha", Lobe.TRANSPARENT, "another surface"),
        ("glass", Lobe.OPAQUE, "refraction"),
        ("shadowless_paint", Lobe.REFRACTIVE, "opaque in the image"),
    ],
)
def test_verification_reports_labels_that_contradict_the_render(
    scene, monkeypatch, surface_name, wrong_closure, message
):
    add_quad(create_custom_material(SURFACES[surface_name][0]))
    monkeypatch.setattr(transparency, "parse_material", lambda *_: wrong_closure)
    (capture,) = capture_views(scene, ONE_SAMPLE, verify=True)
    (error_message,) = find_render_mismatches({"render_mismatch": capture.render_mismatch})
    assert message in error_message


def test_backface_culling_applies_to_eevee_scenes_only(scene):
    add_quad(create_named_material("diffuse"), facing=-1).active_material.use_backface_culling = True
    add_quad(
        create_custom_material(lambda tree: add_node(tree, "Emission", {"Color": (1, 0, 0, 1)})[0]), location=(0, 2, 0)
    )
    assert capture_views(scene, None)[0].labels.depth[CENTER] == pytest.approx(5)
    scene.render.engine = compat.EEVEE
    assert capture_views(scene, None)[0].labels.depth[CENTER] == pytest.approx(7)
    with UndoStack() as undo_stack:
        switch_to_cycles(undo_stack, scene)
        (capture,) = capture_views(scene, ONE_SAMPLE)
    assert capture.labels.depth[CENTER] == pytest.approx(7)
    assert capture.rgb[CENTER] == pytest.approx((255, 0, 0), abs=2)


@pytest.mark.parametrize("kind", ["is_shadow_catcher", "is_holdout", "holdout_shader"])
def test_shadow_catchers_and_holdouts_have_no_label(scene, kind):
    add_quad(create_named_material("diffuse"), location=(0, 2, 0), size=9)
    quad = add_quad(
        create_custom_material(lambda tree: add_node(tree, "Holdout" if kind == "holdout_shader" else "BsdfDiffuse")[0])
    )
    if kind != "holdout_shader":
        setattr(quad, kind, True)
    (capture,) = capture_views(scene, ONE_SAMPLE, verify=True)
    labels = capture.labels
    assert not (labels.depth[CENTER] or labels.instance[CENTER] or labels.normal[CENTER].any())
    assert labels.depth[0, 0] == pytest.approx(7, abs=1e-3)
    assert capture.render_mismatch == {"depth": 0, "transparent": 0, "opaque": 0}


def test_grease_pencil_does_not_change_depth(scene):
    add_quad(create_named_material("diffuse"), size=9)
    expected = capture_views(scene, None)[0].labels.depth
    bpy.ops.object.grease_pencil_add(type="MONKEY", location=(0, -2, 0))
    bpy.context.object.keyframe_insert("hide_render")
    assert np.array_equal(capture_views(scene, None)[0].labels.depth, expected)


def test_keyframes_and_drivers_do_not_override_label_settings(scene):
    wall = add_quad(create_named_material("diffuse"), location=(0, 2, 0), size=9, name="Wall")
    pane = add_quad(create_named_material("diffuse"), name="Pane")
    pane[transparency.OVERRIDE_PROPERTY] = transparency.TRANSPARENT
    pane.keyframe_insert("hide_render")
    animation = pane.animation_data
    animation.nla_tracks.new().strips.new("Strip", 1, animation.action)
    animation.action = None
    wall.driver_add("pass_index").driver.expression = "1"
    scene.camera.data.dof.use_dof = True
    scene.camera.data.dof.aperture_fstop = 0.1
    scene.camera.data.dof.keyframe_insert("use_dof")
    expected_state = snapshot_scene_state()
    (capture,) = capture_views(scene, None)
    assert [capture.objects[capture.labels.instance[pixel] - 1]["name"] for pixel in (CENTER, (0, 0))] == [
        "Pane",
        "Wall",
    ]
    assert capture.labels.transparent.sum() == 26 * 26
    assert capture_without_glass(scene).depth[CENTER] == pytest.approx(7)
    assert snapshot_scene_state() == expected_state
    assert not wall.animation_data.drivers[0].mute


def test_viewport_capture_includes_object_with_keyframed_hide_render(scene):
    quad = add_quad(create_named_material("diffuse"))
    quad.hide_render = True
    quad.keyframe_insert("hide_render")
    bpy.context.view_layer.update()
    view = {"pose": np.array(scene.camera.matrix_world), "intrinsics": (50, 50, 24, 18)}
    state = {"view": view, "size": (WIDTH, HEIGHT), "shading": "SOLID", "backface_culling": False}
    with UndoStack() as undo_stack:
        view = viewport.apply_viewport_state(undo_stack, scene, {**state, "visible": [quad.name]})
        assert capture_views(scene, None, [view])[0].labels.depth[CENTER] == pytest.approx(5)


def test_labels_follow_animation_of_objects_disabled_in_viewports(scene):
    quad = add_quad(create_named_material("alpha"))
    alpha = quad.active_material.node_tree.nodes["Principled BSDF"].inputs["Alpha"]
    for frame, value, distance in ((2, 0.5, 6), (1, 1, 5)):
        alpha.default_value = value
        alpha.keyframe_insert("default_value", frame=frame)
        scene.camera.location.y = -distance
        scene.camera.keyframe_insert("location", frame=frame)
    quad.hide_viewport = True
    scene.camera.hide_viewport = True
    for frame in (1, 2):
        scene.frame_set(frame)
        (capture,) = capture_views(scene, None)
        assert capture.labels.transparent[CENTER] == (frame == 2)
        assert capture.camera.camera_to_world[1, 3] == pytest.approx(-4 - frame)


def test_shaders_keep_the_users_pass_indices(scene):
    def build_shader(tree):
        index = add_node(tree, "ObjectInfo")["Object Index"]
        return add_node(
            tree,
            "MixShader",
            {0: index, 1: add_node(tree, "Emission", {"Color": (0, 1, 0, 1)})[0], 2: add_named_shader(tree, "glass")},
        )[0]

    material = create_custom_material(build_shader)
    add_quad(material, location=(-1, 0, 0))
    add_quad(material, location=(1, 0, 0)).pass_index = 1
    (capture,) = capture_views(scene, ONE_SAMPLE)
    assert capture.labels.transparent[18, [12, 36]].tolist() == [False, True]
    assert capture.rgb[18, 12] == pytest.approx((0, 255, 0), abs=2)


@pytest.mark.parametrize("kind", ["glass", None])
def test_geometry_node_instances_have_ids_and_without_variant_keeps_instancer(scene, kind):
    def scatter_cubes(node, floor):
        cube = node("MeshCube", {"Size": (0.5, 0.5, 0.5)})[0]
        if kind:
            cube = node("SetMaterial", {"Geometry": cube, "Material": create_named_material(kind)})[0]
        join = node("JoinGeometry", {"Geometry": node("InstanceOnPoints", {"Points": floor, "Instance": cube})[0]})[0]
        join.id_data.links.new(floor, join.node.inputs[0])
        return join

    add_geometry_nodes(add_quad(create_named_material("diffuse"), size=1.8), scatter_cubes)
    add_quad(create_custom_material(SURFACES["soft_box"][0]), location=(0, -2, 0), size=9)
    (capture,) = capture_views(scene, None)
    corners = np.ix_([5, 30], [11, 36])
    entries = [capture.objects[object_id - 1] for object_id in capture.labels.instance[corners].ravel()]
    positions = np.array([entry["pose"] for entry in entries])[:, [0, 2], 3]
    assert positions == pytest.approx(0.9 * np.array([(-1, 1), (1, 1), (-1, -1), (1, -1)]), abs=1e-5)
    assert [entry["transparent"] for entry in entries] == [bool(kind)] * 4
    assert not capture.objects[capture.labels.instance[CENTER] - 1]["transparent"]
    without = capture_without_glass(scene)
    assert without.depth[CENTER] == pytest.approx(5)
    assert (without.depth < 4.9)[without.depth > 0].any() == (kind is None)


def test_an_opaque_override_keeps_its_glass_in_the_without_variant(scene):
    glass = create_named_material("glass")
    add_quad(glass, location=(-1, 0, 0))[transparency.OVERRIDE_PROPERTY] = transparency.OPAQUE
    add_quad(glass, location=(1, 0, 0))
    assert capture_without_glass(scene).depth[18, [12, 36]] == pytest.approx((5, 0), abs=1e-3)


def test_removed_glass_leaves_no_absorption_or_shadow(scene):
    add_quad(create_named_material("diffuse"), location=(0, 2, 0), size=9)
    scene.render.dither_intensity = 0
    expected = capture_views(scene, Quality(16, 16))[0].rgb.mean(axis=(0, 1))
    bpy.ops.mesh.primitive_cube_add()
    bpy.context.object.data.materials.append(glass := create_named_material("glass"))
    absorption = add_node(glass.node_tree, "VolumeAbsorption", {"Color": (1, 0, 0, 1)})[0]
    glass.node_tree.links.new(absorption, glass.node_tree.nodes["Material Output"].inputs["Volume"])
    with UndoStack() as undo_stack:
        variants.remove_glass(undo_stack, scene, list_materials())
        assert capture_views(scene, Quality(16, 16))[0].rgb.mean(axis=(0, 1)) == pytest.approx(expected, abs=0.5)


@pytest.mark.parametrize("material_spec", [CLAY, MaterialSpec("opaque", (0.1, 0.1, 0.1), 1)])
def test_changed_materials_keep_holes_and_invisible_cards(scene, material_spec):
    add_quad(create_custom_material(SURFACES["soft_box"][0]), location=(0, -2, 0), size=9)
    add_quad(create_custom_material(SURFACES["cut_out_glass"][0]))
    labels = capture_views(scene, None)[0].labels
    expected_state = snapshot_scene_state()
    with UndoStack() as undo_stack:
        for material in list_materials():
            variants.replace_shader(undo_stack, material, material_spec)
        undo_stack.set_properties(scene.cycles, filter_width=0.01)
        undo_stack.set_properties(scene.render, dither_intensity=0)
        (image,) = render_rgb_views(scene, Quality(4, 4), [None], scene.view_layers[0], [labels.transparent])
    assert np.array_equal(image.min(axis=2) < 250, labels.depth > 0)
    assert snapshot_scene_state() == expected_state


def test_orthographic_intrinsics_are_pixels_per_metre(scene):
    add_quad(create_named_material("diffuse"))
    scene.unit_settings.scale_length = 0.001
    scene.camera.data.type = "ORTHO"
    scene.camera.data.ortho_scale = 4
    (capture,) = capture_views(scene, None)
    assert capture.camera.intrinsics[0, 0] == pytest.approx(WIDTH / 0.004)
    assert capture.camera.camera_to_world[:3, 3] == pytest.approx((0, -0.005, 0))
    assert capture.labels.depth[CENTER] == pytest.approx(0.005, rel=1e-4)
