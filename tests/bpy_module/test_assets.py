"""Assets arrive with the size, normals, parts and materials that their files give them."""

import shutil

import bpy
import numpy as np
import pytest
from support.scenes import add_quad, add_white_world, create_custom_material, create_named_material, relink_from_library
from support.surfaces import SURFACES
from support.synthetic import compute_angle_degrees

from datagen import asset_library
from datagen.blender import snapshot
from datagen.blender.capture import capture_views
from datagen.blender.mesh_import import AssetLoader
from datagen.blender.nodes import add_node
from datagen.blender.scene_builder import build_scene
from datagen.blender.scene_context import create_generated_context
from datagen.blender.undo_stack import UndoStack
from datagen.plan.poses import make_orbit_pose
from datagen.plan.schema import CameraSpec, LightingSpec, MaterialSpec, ObjectSpec, ScenePlan
from datagen.quality import Quality
from datagen.recipe import load_recipe
from datagen.run.inputs import inspect_inputs
from transnormal2_core.errors import UserError
from transnormal2_core.imaging import image_io


@pytest.fixture
def undo_stack(scene):
    with UndoStack() as stack:
        yield stack


def export_scene(path, **options):
    if path.suffix == ".blend":
        bpy.ops.wm.save_as_mainfile(filepath=str(path), copy=True)
    elif path.suffix == ".glb":
        bpy.ops.export_scene.gltf(filepath=str(path))
    else:
        getattr(bpy.ops.wm, f"{path.suffix[1:]}_export")(filepath=str(path), **options)
    bpy.data.batch_remove([obj for obj in bpy.data.objects if obj.type != "CAMERA"])
    return path


def load_file(undo_stack, path, is_glass=True, **options):
    return AssetLoader(undo_stack, load_recipe(**options)).load(path, is_glass)


def measure_extents(asset_file):
    return [np.ptp(mesh.vertices, axis=0).round(4).tolist() for mesh in asset_file.meshes]


def add_box(size, location=(0, 0, 0), **properties):
    bpy.ops.mesh.primitive_cube_add(size=1, location=location, scale=size)
    for name, value in properties.items():
        setattr(bpy.context.object, name, value)
    return bpy.context.object


def build_mesh(undo_stack, scene, mesh):
    spec = ObjectSpec("asset", [mesh], ["opaque"], [MaterialSpec("opaque", (0.5, 0.5, 0.5))])
    lighting = LightingSpec("studio", 0, 1, 1, [], background=(1, 1, 1))
    return build_scene(undo_stack, scene, ScenePlan("lab", [spec], lighting))[0]


@pytest.mark.parametrize("suffix", [".obj", ".stl", ".ply", ".glb", ".blend"])
def test_size_axes_facets_and_cavities_are_kept(scene, undo_stack, tmp_path, suffix):
    bpy.ops.mesh.primitive_cone_add(vertices=16, radius1=0.2, depth=0.6)
    bpy.context.object.scale.x = -1 if suffix in (".glb", ".blend") else 1
    add_box((0.1, 0.1, 0.1), (0, 0, -0.2)).data.flip_normals()
    asset_file = load_file(undo_stack, export_scene(tmp_path / f"cone{suffix}"))
    assert measure_extents(asset_file) == [[0.4, 0.4, 0.6]]
    (mesh,) = asset_file.meshes
    assert np.allclose(mesh.vertices[mesh.vertices[:, 2] > 0.5], (0, 0, 0.6), atol=1e-5)
    assert mesh.compute_volume() == pytest.approx(8 * np.sin(np.pi / 8) * 0.2**2 * 0.6 / 3 - 0.1**3, rel=1e-3)
    data = build_mesh(undo_stack, scene, mesh).data
    face_normals = [face.normal[:] for face in data.polygons for _ in face.loop_indices]
    assert compute_angle_degrees([corner.vector[:] for corner in data.corner_normals], face_normals).max() < 0.1
    assert bool(asset_file.notes) == (suffix in asset_library.UNITLESS_SUFFIXES)


def test_smooth_normals_are_kept_on_a_coarse_stretched_mesh(scene, undo_stack, tmp_path):
    bpy.ops.mesh.primitive_uv_sphere_add(segments=6, ring_count=4, radius=0.05)
    sphere = bpy.context.object
    sphere.data.shade_smooth()
    sphere.data.normals_split_custom_set_from_vertices([vertex.co.normalized() for vertex in sphere.data.vertices])
    sphere.scale.z = 2
    data = build_mesh(undo_stack, scene, load_file(undo_stack, export_scene(tmp_path / "egg.blend")).meshes[0]).data
    positions = np.array([data.vertices[corner.vertex_index].co for corner in data.loops]) - (0, 0, 0.1)
    assert (
        compute_angle_degrees([corner.vector[:] for corner in data.corner_normals], positions / (1, 1, 4)).max() < 0.1
    )


@pytest.mark.parametrize(
    ("options", "expected", "note"),
    [
        ({}, [0.01, 0.02, 0.04], "assumed --units mm and --up z, which makes it 0.04 m tall"),
        ({"units": "in", "up": "z", "fit_assets": True}, [0.254, 0.508, 1.016], None),
        ({"units": "cm", "up": "y"}, [0.1, 0.4, 0.2], None),
    ],
)
def test_units_and_up_axis_set_the_extents(undo_stack, tmp_path, options, expected, note):
    add_box((10, 20, 40))
    asset_file = load_file(undo_stack, export_scene(tmp_path / "part.stl"), **options)
    assert measure_extents(asset_file) == [expected]
    assert asset_file.notes == ([note] if note else [])


def test_blend_asset_includes_rendered_parts_and_excludes_helpers(scene, undo_stack, tmp_path):
    scene.unit_settings.scale_length = 0.01
    body = add_box((8, 8, 20), (0, 0, 10))
    body.modifiers.new("Cut", "BOOLEAN").object = add_box((30, 2, 2), (0, 0, 10))
    add_box((3, 3, 2), (0, 0, 21), parent=body, hide_viewport=True).location.z = 11
    add_box((50, 50, 50), hide_render=True)
    handle = add_box((2, 2, 2), (5, 0, 10))
    instancer = bpy.data.objects.new("Handle", None)
    instancer.instance_type = "COLLECTION"
    instancer.instance_collection = bpy.data.collections.new("Handle")
    instancer.instance_collection.objects.link(handle)
    scene.collection.objects.unlink(handle)
    scene.collection.objects.link(instancer)
    bpy.ops.object.armature_add()
    bone = bpy.context.object.pose.bones[0]
    bone.custom_shape = add_box((40, 40, 40))
    add_box((300, 300, 5), (0, 0, -2.5), name="Floor")
    add_quad(location=(0, 50, 50), size=100, name="Backdrop")
    asset_file = load_file(undo_stack, export_scene(tmp_path / "bottle.blend"))
    assert measure_extents(asset_file) == [[0.1, 0.08, 0.22]]
    assert asset_file.meshes[0].compute_volume() * 1e6 == pytest.approx(
        8 * 8 * 20 - 8 * 2 * 2 + 3 * 3 * 2 + 8, rel=1e-4
    )
    assert "'Backdrop', 'Floor'" in asset_file.notes[0]
    assert [scene.name for scene in bpy.data.scenes] == ["Scene"]


def test_small_slab_is_not_removed_as_studio_floor(undo_stack, tmp_path):
    add_box((0.16, 0.16, 0.01))
    add_box((0.05, 0.05, 0.05), (0, 0, 0.03))
    assert measure_extents(load_file(undo_stack, export_scene(tmp_path / "cup.blend"))) == [[0.16, 0.16, 0.06]]


@pytest.mark.parametrize("has_handle", [False, True])
def test_a_large_pane_is_kept_and_its_floor_is_not(undo_stack, tmp_path, has_handle):
    add_box((1, 0.02, 1), (0, 0, 0.5))
    if has_handle:
        add_box((0.02, 0.02, 0.1), (0, 0, 0.5))
    bpy.ops.mesh.primitive_plane_add(size=10)
    assert measure_extents(load_file(undo_stack, export_scene(tmp_path / "door.blend"))) == [[1, 0.02, 1]]


def test_marked_objects_and_collections_are_separate_assets(scene, undo_stack, tmp_path):
    jar = add_box((0.1, 0.1, 0.1), name="Jar")
    add_box((0.1, 0.1, 0.02), (0, 0, 0.06), parent=jar)
    jar.asset_mark()
    collection = bpy.data.collections.new("Pair")
    for x in (1, 1.2):
        collection.objects.link(add_box((0.05, 0.05, 0.05), (x, 0, 0)))
    collection.asset_mark()
    add_box((0.3, 0.3, 0.3))
    snapshot.write_asset(tmp_path / "panel.blend", jar, scene)
    asset_file = load_file(undo_stack, export_scene(tmp_path / "library.blend"))
    assert measure_extents(asset_file) == [[0.1, 0.1, 0.12], [0.25, 0.05, 0.05]]
    assert measure_extents(load_file(undo_stack, tmp_path / "panel.blend")) == [[0.1, 0.1, 0.12]]


@pytest.mark.parametrize("suffix", [".glb", ".blend", ".obj", ".ply"])
def test_opaque_assets_keep_their_colours(scene, undo_stack, tmp_path, suffix):
    image_io.write_image(tmp_path / "paint.png", np.uint8([[[255, 0, 0]] * 4 + [[0, 0, 255]] * 4]))

    def build_shader(tree):
        texture = add_node(tree, "TexImage", image=bpy.data.images.load(str(tmp_path / "paint.png")))
        return add_node(tree, "BsdfPrincipled", {"Base Color": texture["Color"]})[0]

    quad = add_quad(create_custom_material(build_shader), size=0.2)
    if suffix == ".ply":
        colors = [(vertex.co.x < 0, 0, vertex.co.x > 0, 1) for vertex in quad.data.vertices]
        quad.data.color_attributes.new("Scan", "BYTE_COLOR", "POINT").data.foreach_set("color", np.ravel(colors))
    path = export_scene(tmp_path / f"card{suffix}")
    build_mesh(undo_stack, scene, load_file(undo_stack, path, is_glass=False).meshes[0])
    add_white_world(scene)
    scene.render.resolution_x = 16
    scene.render.resolution_y = 16
    (capture,) = capture_views(
        scene, Quality(8, 8), [CameraSpec(make_orbit_pose(np.array([0, 0, 0.1]), 1, 0, 0), (80, 80, 8, 8))]
    )
    assert capture.rgb[8, [2, 13]].argmax(axis=1).tolist() == [0, 2]
    assert np.ptp(capture.rgb[8, [2, 13]], axis=1).min() > 100
    assert load_file(undo_stack, path, is_glass=False, asset_materials="random").meshes[0].materials == [None]


@pytest.mark.parametrize("coordinates", ["Object", "Generated", None])
def test_procedural_materials_render_as_in_the_source_file(scene, undo_stack, tmp_path, coordinates):
    def build_shader(tree):
        vector = {"Vector": add_node(tree, "TexCoord")[coordinates]} if coordinates else {}
        return add_node(tree, "TexNoise", vector)["Color"]

    def render_image():
        add_white_world(scene)
        scene.render.dither_intensity = 0
        scene.render.resolution_x = 16
        scene.render.resolution_y = 16
        view = CameraSpec(make_orbit_pose(np.array([0, 0, 0.1]), 1, 0, 0), (90, 90, 8, 8))
        return capture_views(scene, Quality(4, 4), [view])[0].rgb

    material = create_custom_material(build_shader)
    for x in (-0.05, 0.05):
        box = add_box((1, 1, 1), (x, 0, 0.1), scale=(0.2, 0.1, 0.1), rotation_euler=(0, np.pi / 2, 0))
        box.data.materials.append(material)
    expected = render_image()
    asset_file = load_file(undo_stack, export_scene(tmp_path / "boxes.blend"), is_glass=False)
    build_mesh(undo_stack, scene, asset_file.meshes[0])
    assert expected.std() > 5
    assert render_image() == pytest.approx(expected, abs=2)


def test_blend_asset_reports_missing_textures_and_blocked_drivers(undo_stack, tmp_path):
    def build_shader(tree):
        image = bpy.data.images.load(shutil.copy(tmp_path / "paint.png", tmp_path / "lost.png").as_posix())
        return add_node(tree, "TexImage", image=image)["Color"]

    image_io.write_image(tmp_path / "paint.png", np.zeros((2, 2, 3), np.uint8))
    add_box((0.1, 0.1, 0.1)).data.materials.append(create_custom_material(build_shader))
    bpy.context.object.driver_add("location", 0).driver.expression = "offset(frame)"
    relink_from_library(add_box((0.1, 0.1, 0.2)), tmp_path / "lid.blend")
    path = export_scene(tmp_path / "box.blend")
    bpy.data.batch_remove(list(bpy.data.libraries))
    (tmp_path / "lost.png").unlink()
    dependencies = load_file(undo_stack, path, is_glass=False).dependencies
    driver = f"Python driver on location of 'Cube': offset(frame) in {path}"
    assert dependencies.missing == {driver, f"texture {tmp_path / 'lost.png'}"}
    assert dependencies.files == {str(tmp_path / "lid.blend")}
    assert len(load_file(undo_stack, path).dependencies.missing) == 1  # Glass needs no texture.


def test_file_without_rendered_faces_is_rejected(undo_stack, tmp_path):
    add_box((1, 1, 1), hide_render=True)
    with pytest.raises(UserError, match=r"empty\.blend.*no rendered mesh"):
        load_file(undo_stack, export_scene(tmp_path / "empty.blend"))


@pytest.mark.parametrize("preset", ["tabletop", "bin"])
def test_generated_scenes_keep_asset_sizes(scene, tmp_path, preset):
    (tmp_path / "opaque").mkdir()
    add_box((0.05, 0.05, 0.9)).data.materials.append(create_named_material("diffuse"))
    export_scene(tmp_path / "rod.stl")
    add_quad(create_custom_material(SURFACES["cut_out"][0]), size=0.1)
    export_scene(tmp_path / "opaque" / "leaf.blend")
    recipe = load_recipe(preset=preset, assets=str(tmp_path), objects={"from_assets": 1, "glass": 1, "clutter": 1})
    assert any("too large for some bins" in note for note in inspect_inputs(recipe)["notes"]) == (preset == "bin")
    block_count = len([block for block in bpy.data.user_map() if block.name != "Render Result"])
    with UndoStack() as undo_stack:
        objects = create_generated_context(
            undo_stack, recipe, 0, asset_library.scan_assets(recipe.assets)
        ).scene.objects
        heights = {
            obj.name[4:]: np.ptp([v.co.z for v in obj.data.vertices])
            for obj in objects
            if obj.name[4:] in ("rod", "leaf")
        }
        assert all(np.isfinite(obj.matrix_world).all() for obj in objects)
    assert heights == pytest.approx({"leaf": 0.1} | ({"rod": 0.9} if preset == "tabletop" else {}), abs=1e-5)
    assert len([block for block in bpy.data.user_map() if block.name != "Render Result"]) == block_count
