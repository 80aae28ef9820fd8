"""`pack --format bop`, compared with ray casts against the exported models and against the assets' own files."""

import json
import shutil
from pathlib import Path

import bpy
import numpy as np
import pytest
from mathutils.bvhtree import BVHTree
from support.bop import iter_bop_images, read_bop_json
from support.fault_injection import read_file_contents
from support.scenes import add_quad, add_sphere, add_white_world

from datagen.run import worker
from datagen.run.pool import WorkerPool
from transnormal2_core.cli import main

STORED_DATASET = Path(__file__).parents[1] / "stored/v1/dataset"
MAX_DEPTH_ERROR_MM = 0.5
# An irregular tetrahedron, far from the origin of its file. Millimetres.
PART_VERTICES = np.array([[300, 200, 100], [410, 200, 110], [310, 280, 100], [320, 215, 160]], float)
PART_FACES = [[0, 2, 1], [0, 1, 3], [1, 2, 3], [0, 3, 2]]
RECIPE = """
seed = 0
scenes = 2
views = 1
width = 80
height = 60
samples = 1
quality = "draft"
assets = "assets"
preset = "bin"
objects = { glass = [9, 9], clutter = [1, 1], from_assets = 0.75 }
camera = { intrinsics = [100, 110, 36.3, 33.1] }
splits = { val = 0, test = 0.5 }
"""


def read_model(path):
    """Return the vertices and faces of a PLY file, through Blender's importer."""
    bpy.ops.wm.ply_import(filepath=str(path))
    data = bpy.context.object.data
    return np.array([vertex.co for vertex in data.vertices]), [tuple(face.vertices) for face in data.polygons]


def cast_rays(tree, image, instance, rows, columns):
    """Return the depth in millimetres at which each pixel's ray hits the posed model, or NaN."""
    origin = -instance.translation @ instance.rotation
    directions = image.compute_rays(rows, columns) @ instance.rotation
    distances = np.array([tree.ray_cast(origin, direction)[3] for direction in directions.tolist()], float)
    return distances / np.linalg.norm(directions, axis=1)


def measure_depth_errors(root, models):
    """Return the absolute difference between each visible pixel's depth and its posed model in `models`, by id."""
    trees = {key: BVHTree.FromPolygons(vertices.tolist(), faces) for key, (vertices, faces) in models.items()}
    errors = {}
    for image in iter_bop_images(root):
        for instance in (instance for instance in image.instances if instance.object_id in trees):
            assert instance.rotation @ instance.rotation.T == pytest.approx(np.eye(3), abs=1e-5)
            assert np.linalg.det(instance.rotation) > 0
            rows, columns = np.nonzero(instance.visible_mask)
            depth = cast_rays(trees[instance.object_id], image, instance, rows, columns)
            errors.setdefault(instance.object_id, []).extend(np.abs(depth - image.depth[rows, columns]))
    return errors


def assert_models_match_depth(root, models=None):
    infos = read_bop_json(root / "models/models_info.json")
    models = models or {key: read_model(root / f"models/obj_{key:06d}.ply") for key in infos}
    errors = measure_depth_errors(root, models)
    assert errors.keys() == models.keys()
    assert np.concatenate(list(errors.values())).max() < MAX_DEPTH_ERROR_MM


def write_assets(directory):
    """Write the same coordinates as a y-up OBJ and a z-up PLY in millimetres, and as glTF in metres."""
    directory.mkdir()
    obj_lines = [
        *(f"v {x} {y} {z}" for x, y, z in PART_VERTICES),
        *(f"f {a + 1} {b + 1} {c + 1}" for a, b, c in PART_FACES),
    ]
    (directory / "a.obj").write_text("\n".join(obj_lines))
    bpy.ops.wm.read_factory_settings(use_empty=True)
    data = bpy.data.meshes.new("Part")
    data.from_pydata((PART_VERTICES / 1000).tolist(), [], PART_FACES)
    bpy.context.scene.collection.objects.link(bpy.data.objects.new("Part", data))
    bpy.ops.wm.ply_export(filepath=str(directory / "b.ply"), global_scale=1000)
    bpy.ops.export_scene.gltf(filepath=str(directory / "c.glb"), export_yup=False)


def run_jobs_in_process(_pool, jobs, *_counts):
    """Replace `WorkerPool.run_jobs`, because starting a worker costs more than these tests' scenes."""
    return ((job, worker.handle_request(job)) for job in jobs)


@pytest.fixture
def in_process_workers(monkeypatch):
    monkeypatch.setattr(WorkerPool, "run_jobs", run_jobs_in_process)


@pytest.fixture(scope="module")
def bin_directory(tmp_path_factory):
    """A directory with `assets`, the dataset `data` of them in a bin, and its export `bop`, which real workers made."""
    directory = tmp_path_factory.mktemp("bin")
    write_assets(directory / "assets")
    (directory / "recipe.toml").write_text(RECIPE)
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(WorkerPool, "run_jobs", run_jobs_in_process)
        assert main(["generate", "--out", str(directory / "data"), "--recipe", str(directory / "recipe.toml")]) == 0
    assert main(["pack", str(directory / "data"), "--out", str(directory / "bop"), "--format", "bop"]) == 0
    return directory


def test_posed_models_lie_on_depth_map(bin_directory):
    assert_models_match_depth(bin_directory / "bop")
    kinds = {info["kind"] for info in read_bop_json(bin_directory / "bop/models/models_info.json").values()}
    assert kinds - {"a", "b", "c"}
    assert kinds.isdisjoint({"tote", "floor"})


def test_poses_apply_to_coordinates_of_asset_files(bin_directory):
    assert_models_match_depth(bin_directory / "bop", dict.fromkeys((1, 2, 3), (PART_VERTICES, PART_FACES)))
    infos = read_bop_json(bin_directory / "bop/models/models_info.json")
    assert {key: info["file"] for key, info in infos.items() if "file" in info} == {1: "a.obj", 2: "b.ply", 3: "c.glb"}
    expected = {"diameter": np.linalg.norm([100, 80, 10]), "min_x": 300, "min_y": 200, "min_z": 100}
    expected |= {"size_x": 110, "size_y": 80, "size_z": 60}
    for object_id in (1, 2, 3):
        assert {key: infos[object_id][key] for key in expected} == pytest.approx(expected, abs=1e-3)


def test_masks_and_statistics_match_ray_casts(bin_directory):
    tree = BVHTree.FromPolygons(PART_VERTICES.tolist(), PART_FACES)
    image = next(iter_bop_images(bin_directory / "bop"))
    instances = sorted((i for i in image.instances if i.object_id <= 3), key=lambda i: i.info["visib_fract"])
    assert instances[0].info["visib_fract"] < 0.9
    for instance in instances[:2]:
        rows, columns = np.mgrid[-60:120, -80:160].reshape(2, -1)
        is_hit = np.isfinite(cast_rays(tree, image, instance, rows, columns))
        assert np.array_equal(instance.mask, is_hit.reshape(180, 240)[60:120, 80:160])
        visible_rows, visible_columns = np.nonzero(instance.visible_mask)
        assert instance.info == {
            "bbox_obj": [columns[is_hit].min(), rows[is_hit].min(), np.ptp(columns[is_hit]), np.ptp(rows[is_hit])],
            "bbox_visib": [visible_columns.min(), visible_rows.min(), np.ptp(visible_columns), np.ptp(visible_rows)],
            "px_count_all": is_hit.sum(),
            "px_count_valid": (image.depth[instance.mask] > 0).sum(),
            "px_count_visib": len(visible_rows),
            "visib_fract": len(visible_rows) / is_hit.sum(),
        }


def test_cameras_and_targets_follow_bop_conventions(bin_directory):
    root = bin_directory / "bop"
    camera = read_bop_json(root / "test/000001/scene_camera.json")[0]
    assert camera["cam_K"] == pytest.approx([100, 0, 35.8, 0, 110, 32.6, 0, 0, 1], abs=1e-3)
    assert json.loads((root / "camera.json").read_text())["cx"] == pytest.approx(35.8, abs=1e-3)
    meta = json.loads((bin_directory / "data/scene_000001/view_0000.meta.json").read_text())
    rotation = np.reshape(camera["cam_R_w2c"], (3, 3))
    camera_to_world = np.array(meta["camera_to_world"])
    assert -rotation.T @ camera["cam_t_w2c"] == pytest.approx(camera_to_world[:3, 3] * 1000, abs=0.01)
    assert rotation[2] == pytest.approx(-camera_to_world[:3, 2], abs=1e-5)
    targets = json.loads((root / "test_targets_bop19.json").read_text())
    infos = read_bop_json(root / "test/000001/scene_gt_info.json")[0]
    assert {(target["scene_id"], target["im_id"]) for target in targets} == {(1, 0)}
    assert sum(target["inst_count"] for target in targets) == sum(info["visib_fract"] >= 0.1 for info in infos)


def test_interrupted_export_resumes_with_moved_assets(cli, in_process_workers, bin_directory, tmp_path):
    dataset = shutil.copytree(bin_directory / "data", tmp_path / "data")
    root = shutil.copytree(bin_directory / "bop", tmp_path / "bop")
    for path in (
        root / "test/000001/scene_gt_info.json",
        root / "models/models_info.json",
        max(root.glob("models/*.ply")),
    ):
        path.unlink()
    arguments = ("pack", dataset, "--out", root, "--format", "bop")
    assert "as --assets" in cli(*arguments)[1]
    arguments += ("--assets", bin_directory / "assets")
    assert "was packed with --objects all" in cli(*arguments, "--objects", "assets")[1]
    assert cli(*arguments)[0] == 0
    assert read_file_contents(root, "**/*.*") == read_file_contents(bin_directory / "bop", "**/*.*")


def test_changed_assets_are_rejected_without_writing(cli, bin_directory, tmp_path):
    assets = shutil.copytree(bin_directory / "assets", tmp_path / "assets")
    (assets / "a.obj").unlink()
    status, output = cli(
        "pack", bin_directory / "data", "--out", tmp_path / "bop", "--format", "bop", "--assets", assets
    )
    assert status == 1
    assert "assets differ" in output
    assert not (tmp_path / "bop").exists()


def test_dataset_of_release_0_3_is_exported(cli, in_process_workers, tmp_path):
    assert cli("pack", STORED_DATASET, "--out", tmp_path, "--format", "bop", "--objects", "transparent")[0] == 0
    assert_models_match_depth(tmp_path)
    records = json.loads((STORED_DATASET / "scene_000000/view_0000.meta.json").read_text())["objects"]
    (image,) = iter_bop_images(tmp_path)
    assert len(image.instances) == sum(record["transparent"] and record["pixels"] > 0 for record in records)


def test_blend_with_unit_scale_mirroring_modifiers_and_instances(cli, in_process_workers, scene, tmp_path):
    add_white_world(scene)
    scene.unit_settings.scale_length = 0.1
    scene.render.resolution_percentage = 50
    sphere = add_sphere("glass", location=(-1.2, 0, 0.5), radius=0.5, segments=8)
    sphere.scale = (-1, 0.6, 1.4)
    sphere.rotation_euler = (0.3, 0.5, 0.7)
    modifier = sphere.modifiers.new("Subdivision", "SUBSURF")
    modifier.levels = 0
    modifier.render_levels = 1
    instancer = add_quad(location=(0.8, 0, 0), size=1.2, name="Instancer")
    instancer.instance_type = "VERTS"
    instancer.show_instancer_for_render = False
    add_sphere(radius=0.3, segments=8).parent = instancer
    bpy.ops.object.text_add(location=(-1.8, 0, -1.2), rotation=(1.4, 0, 0))
    bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "scene.blend"))
    assert (
        cli("generate", "--out", tmp_path / "data", "--blend", tmp_path / "scene.blend", "--quality", "draft")[0] == 0
    )
    assert cli("pack", tmp_path / "data", "--out", tmp_path / "bop", "--format", "bop")[0] == 0
    assert_models_match_depth(tmp_path / "bop")
    (image,) = iter_bop_images(tmp_path / "bop")
    assert sorted(np.bincount([instance.object_id for instance in image.instances])[1:]) == [1, 1, 4]


def test_animation_has_one_model_for_rigid_object_and_one_for_each_deformation(
    cli, in_process_workers, scene, tmp_path
):
    scene.render.resolution_percentage = 25
    rigid = add_sphere(location=(-1, 0, 0), radius=0.6, segments=8)
    deforming = add_sphere(location=(1, 0, 0), radius=0.6, segments=8)
    modifier = deforming.modifiers.new("Displace", "DISPLACE")
    for frame_number in (1, 2):
        rigid.rotation_euler.x = frame_number
        rigid.keyframe_insert("rotation_euler", frame=frame_number)
        modifier.strength = 0.2 * frame_number
        modifier.keyframe_insert("strength", frame=frame_number)
    blend_path = tmp_path / "scene.blend"
    bpy.ops.wm.save_as_mainfile(filepath=str(blend_path))
    assert (
        cli("generate", "--out", tmp_path / "data", "--blend", blend_path, "--frames", "1:2", "--quality", "draft")[0]
        == 0
    )
    assert cli("pack", tmp_path / "data", "--out", tmp_path / "bop", "--format", "bop")[0] == 0
    assert_models_match_depth(tmp_path / "bop")
    images = iter_bop_images(tmp_path / "bop")
    assert [[instance.object_id for instance in image.instances] for image in images] == [[1, 2], [1, 3]]
