"""Objects that fall onto a surface of a user's .blend, checked against Blender's own geometry."""

import itertools

import bpy
import numpy as np
import pytest
from mathutils import Matrix
from mathutils.bvhtree import BVHTree
from support.generator_cli import SMALL_RENDER_OPTIONS, read_label_files, run_generate
from support.scenes import snapshot_scene_state

from datagen.asset_library import AssetLibrary, scan_assets
from datagen.blender.geometry_export import read_object_meshes
from datagen.blender.scene_builder import KIND_PROPERTY
from datagen.blender.scene_context import create_context, open_user_scene
from datagen.blender.undo_stack import UndoStack
from datagen.recipe import load_recipe
from datagen.run.inputs import inspect_inputs
from transnormal2_core.dataset import storage
from transnormal2_core.dataset.integrity import check_dataset
from transnormal2_core.errors import UserError

TABLE_CENTER = np.array([3, -2, 0.8])  # Of its top, in metres.
PART_SIZE = np.array([0.06, 0.04, 0.02])


def add_box(name, size, center, metres_per_unit=1):
    bpy.ops.mesh.primitive_cube_add(size=1, location=np.divide(center, metres_per_unit))
    box = bpy.context.object
    box.name = name
    box.scale = np.divide(size, metres_per_unit)
    return box


def save_cell(scene, path, metres_per_unit=1):
    """Save a closed room with a table, a solid fixture and a thin-walled tray on it, and a camera above."""
    scene.unit_settings.scale_length = metres_per_unit
    bpy.ops.object.light_add(type="POINT", location=np.divide((2, -3, 2.5), metres_per_unit))
    bpy.context.object.data.energy = 100 / metres_per_unit**2
    add_box("Room", (9, 9, 3), (3, -2, 1.5), metres_per_unit)
    add_box("Table", (1.2, 0.8, 0.8), TABLE_CENTER * (1, 1, 0.5), metres_per_unit)
    add_box("Fixture", (0.4, 0.4, 0.3), TABLE_CENTER + np.array([0.3, 0, 0.14]), metres_per_unit)
    tray = add_box("Tray", (0.4, 0.3, 0.1), TABLE_CENTER + np.array([-0.3, 0, 0.055]), metres_per_unit)
    faces = [list(face.vertices) for face in tray.data.polygons if face.normal.z < 0.5]
    vertices = [vertex.co.copy() for vertex in tray.data.vertices]
    tray.data.clear_geometry()
    tray.data.from_pydata(vertices, [], faces)
    scene.camera.matrix_world = Matrix.Translation((TABLE_CENTER + np.array([-0.3, 0, 0.9])) / metres_per_unit)
    scene.camera.data.clip_end = 100 / metres_per_unit
    bpy.ops.wm.save_as_mainfile(filepath=str(path), copy=True)
    return str(path)


def get_world_vertices(obj):
    matrix = np.array(obj.matrix_world)
    return np.array([vertex.co for vertex in obj.data.vertices]) @ matrix[:3, :3].T + matrix[:3, 3]


def create_bvh(obj):
    return BVHTree.FromPolygons(get_world_vertices(obj).tolist(), [face.vertices[:] for face in obj.data.polygons])


def measure_distance(obj, tree):
    """Return the smallest distance from about 200 vertices of `obj` to `tree`."""
    vertices = get_world_vertices(obj)
    return min(tree.find_nearest(point)[3] for point in vertices[:: len(vertices) // 200 + 1].tolist())


@pytest.mark.parametrize(("surface", "options"), [("Tray", {}), ("Table", {"views": 1, "scatter": {"spread": 0.3}})])
def test_objects_rest_on_the_surface_without_intersections(scene, tmp_path, surface, options):
    objects = {"glass": 4, "clutter": 2, "filled": 1, "families": ["vial", "prism", "tumbler"], "exclude": ["crockery"]}
    recipe = load_recipe(blend=save_cell(scene, tmp_path / "cell.blend"), surface=surface, objects=objects, **options)
    open_user_scene(recipe)
    state = snapshot_scene_state()
    with UndoStack() as undo_stack:
        context = create_context(undo_stack, recipe, 1, AssetLibrary())
        context.view_layer.update()
        trees = {obj: create_bvh(obj) for obj in context.scene.objects if obj.type == "MESH"}
        dropped = [obj for obj in trees if KIND_PROPERTY in obj]
        assert len(dropped) >= 5
        for obj, other in itertools.product(dropped, trees):
            assert obj == other or not trees[obj].overlap(trees[other]), (obj.name, other.name)
        surface_vertices = get_world_vertices(bpy.data.objects[surface])
        for obj in dropped:
            vertices = get_world_vertices(obj)
            center = vertices.mean(axis=0)
            assert (surface_vertices.min(axis=0) < center).all()
            assert (center < surface_vertices.max(axis=0))[:2].all()
            assert (abs(center - TABLE_CENTER - (0.3, 0, 0.14)) > (0.2, 0.2, 0.15)).any(), "it is inside the fixture"
            others = [other for other in trees if other != obj]
            gap = min(min(measure_distance(obj, trees[other]), measure_distance(other, trees[obj])) for other in others)
            assert gap < 0.003, f"{obj.name} touches nothing"
            has_liquid = any(slot.material.name.startswith("liquid") for slot in obj.material_slots)
            assert not has_liquid or obj.matrix_world[2][2] > 0.999
    assert snapshot_scene_state() == state


@pytest.mark.parametrize(
    ("surface", "message"),
    [("Trey", "Did you mean 'Tray'"), ("Camera", "has no faces"), ("Fixture", "in the camera's view")],
)
def test_unusable_surface_is_reported_before_rendering(scene, tmp_path, surface, message):
    with pytest.raises(UserError, match=message):
        inspect_inputs(load_recipe(blend=save_cell(scene, tmp_path / "cell.blend"), surface=surface))


def test_generate_drops_assets_into_a_millimetre_scene_reproducibly(scene, tmp_path):
    part = add_box("Part", PART_SIZE, (0, 0, 0))
    (tmp_path / "parts" / "opaque").mkdir(parents=True)
    bpy.ops.export_scene.gltf(filepath=str(tmp_path / "parts" / "opaque" / "part.glb"))
    bpy.data.objects.remove(part)
    save_cell(scene, tmp_path / "cell.blend", metres_per_unit=0.001)
    (tmp_path / "recipe.toml").write_text(
        'blend = "cell.blend"\nassets = "parts"\nsamples = 1\n'
        '[objects]\nglass = 1\nclutter = 2\nfrom_assets = 1\nfamilies = ["block"]\n'
    )
    options = ("--recipe", tmp_path / "recipe.toml", "--surface", "Tray", "--scenes", 2, *SMALL_RENDER_OPTIONS)
    options += ("--variants", "changed,without", "--workers", 1)
    root = tmp_path / "data"
    run_generate(root, *options)
    assert check_dataset(root) == (2, [])
    positions = []
    for key in storage.list_sample_keys(root):
        meta = storage.read_meta(root, key)
        labels = storage.read_labels(root, key)
        parts = [entry for entry in meta["objects"] if entry["kind"] == "part"]
        assert len(parts) == 2 and labels.transparent.any()
        fx, _, cx, _, fy, cy = np.ravel(meta["intrinsics"])[:6]
        for entry in parts:
            # Each pixel of a part, unprojected and moved into the part's frame, lies on the box as it was modelled.
            rows, columns = np.nonzero(labels.instance == entry["id"])
            depth = labels.depth[rows, columns]
            points = [(columns + 0.5 - cx) / fx * depth, (cy - rows - 0.5) / fy * depth, -depth, np.ones_like(depth)]
            local = (np.linalg.inv(entry["pose"]) @ meta["camera_to_world"] @ points)[:3].T
            distances = (abs(local - (0, 0, PART_SIZE[2] / 2)) - PART_SIZE / 2).max(axis=1)
            assert abs(distances).max() < 0.0005
            positions.append(tuple(np.array(entry["pose"])[:3, 3]))
    assert len(set(positions)) == 4
    recipe = load_recipe(tmp_path / "recipe.toml", surface="Tray", width=48, height=32)
    with UndoStack() as undo_stack:
        context = create_context(undo_stack, recipe, 1, scan_assets(recipe.assets))
        meshes = read_object_meshes(context, {entry["id"] for entry in meta["objects"]})
    assert sorted(mesh.category for mesh in meshes.values()) == ["asset"] * 2 + ["blend"] * 4 + ["generated"]
    assert np.ptp(meshes[parts[0]["id"]].vertices, axis=0) == pytest.approx(PART_SIZE, abs=1e-6)
    run_generate(tmp_path / "shard", *options, "--shard", "1/2")
    second_scene = {name: content for name, content in read_label_files(root).items() if "000001" in name}
    assert read_label_files(tmp_path / "shard") == second_scene
