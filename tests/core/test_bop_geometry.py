"""The BOP export's geometry, compared with formulas and brute force, and the datasets that it rejects."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image
from support.synthetic import write_sphere_dataset

from transnormal2_core.dataset import storage
from transnormal2_core.dataset.bop import annotations, silhouette
from transnormal2_core.dataset.bop.export import export_bop
from transnormal2_core.dataset.bop.measurements import compute_diameter, find_revolution_axis
from transnormal2_core.dataset.bop.meshes import ObjectMesh
from transnormal2_core.dataset.bop.models import ModelDirectory, create_posed_model
from transnormal2_core.dataset.fields import write_field
from transnormal2_core.errors import UserError

CAMERA_MATRIX = np.array([[30, 0, 19.3], [0, 35, 14.6], [0, 0, 1]])


def make_tube(segment_count=48, radii=(1, 1)):
    """Return the vertices and faces of an open tube along z."""
    angles = np.arange(segment_count) * 2 * np.pi / segment_count
    ring = np.column_stack([radii[0] * np.cos(angles), radii[1] * np.sin(angles)])
    vertices = np.vstack([np.insert(ring, 2, height, axis=1) for height in (0, 3)])
    first = np.arange(segment_count)
    second = (first + 1) % segment_count
    triangles = [(first, second, first + segment_count), (second, second + segment_count, first + segment_count)]
    return vertices, np.hstack(triangles).T


def make_tube_mesh(name="ball", category="generated"):
    vertices, faces = make_tube()
    return ObjectMesh(name, category, vertices * 0.01, vertices * (1, 1, 0), faces, np.eye(4))


class TubeSource:
    """Gives the id 2, which is the sphere of the synthetic dataset, a small tube."""

    def __init__(self, name):
        self._meshes = {1: make_tube_mesh("wall", "environment"), 2: make_tube_mesh(name)}

    def list_asset_names(self):
        return []

    def iter_meshes(self, requests):
        return (self._meshes for _ in requests)


@pytest.mark.parametrize("seed", range(20))
def test_silhouette_equals_ray_casts_also_across_camera_plane(seed, monkeypatch):
    monkeypatch.setattr(silhouette, "_MAX_SPANS_PER_CHUNK", 25)
    triangles = np.random.default_rng(seed).normal((0, 0, 1), 1, (3, 3, 3))
    rows, columns = np.mgrid[:30, :40]
    rays = np.dstack([columns, rows, np.ones_like(rows)]) @ np.linalg.inv(CAMERA_MATRIX).T
    # A ray hits a triangle if it is a positive combination of the corners.
    expected = np.any([(rays @ np.linalg.inv(corners) > 0).all(axis=2) for corners in triangles], axis=0)
    faces = np.arange(9).reshape(3, 3)
    assert np.array_equal(
        silhouette.rasterize_silhouette(triangles.reshape(9, 3), faces, CAMERA_MATRIX, 30, 40), expected
    )


@pytest.mark.parametrize("is_spherical", [False, True])
def test_diameter_equals_brute_force(is_spherical):
    points = np.random.default_rng(0).normal(size=(700, 3))
    points = 1000 + (points / np.linalg.norm(points, axis=1, keepdims=True) if is_spherical else points)
    assert compute_diameter(points) == pytest.approx(np.linalg.norm(points - points[:, None], axis=2).max(), rel=1e-9)


@pytest.mark.parametrize(
    ("segment_count", "radii", "axis_order", "expected_axis"),
    [
        (48, (1, 1), [0, 1, 2], 2),
        (32, (1, 1), [1, 2, 0], 1),
        (8, (1, 1), [0, 1, 2], None),
        (48, (1, 1.03), [0, 1, 2], None),
    ],
)
def test_revolution_axis_is_found_for_round_tubes_only(segment_count, radii, axis_order, expected_axis):
    vertices, faces = make_tube(segment_count, radii)
    assert find_revolution_axis(vertices[:, axis_order] + 7, faces) == expected_axis


@pytest.mark.parametrize("category", ["generated", "blend"])
@pytest.mark.parametrize("seed", range(4))
def test_rigid_pose_of_model_reproduces_sheared_or_mirrored_object(category, seed):
    mesh = make_tube_mesh(category=category)
    pose = np.vstack([np.random.default_rng(seed).normal(size=(3, 4)), (0, 0, 0, 1)])
    model, model_to_world = create_posed_model(mesh, pose)
    rotation = model_to_world[:3, :3]
    assert np.linalg.det(rotation) == pytest.approx(1)
    expected = (mesh.vertices @ pose[:3, :3].T + pose[:3, 3]) * 1000
    assert model.vertices @ rotation.T + model_to_world[:3, 3] == pytest.approx(expected, abs=0.01)
    a, b, c = model.vertices[model.faces].swapaxes(0, 1)
    assert ((np.cross(b - a, c - a) * model.normals[model.faces].sum(axis=1)).sum(axis=1) > 0).all()


@pytest.mark.parametrize(
    ("file_names", "scale", "expected_id"),
    [(["b.stl", "a.stl"], 1, 2), (["obj_000030.ply", "obj_000005.ply"], 1, 30), (["b.stl", "a.stl"], 1.5, 3)],
)
def test_asset_id_follows_file_name_unless_scaled(tmp_path, file_names, scale, expected_id):
    model, _ = create_posed_model(make_tube_mesh(category="asset"), np.eye(4))
    record = {"kind": "part", "asset": {"file": file_names[0], "scale": scale}}
    assert ModelDirectory(tmp_path, file_names).add_model(model, record) == expected_id


@pytest.mark.parametrize(
    ("object_depth", "background_depth", "expected_scale", "keeps_background"),
    [(0.5, 6.5, 0.1, True), (0.5, 20, 0.5, True), (0.5, 100, 0.5, False), (100, 110, 2.0, True)],
)
def test_depth_scale_holds_objects_and_near_background(
    object_depth, background_depth, expected_scale, keeps_background
):
    depth = np.float32([object_depth, background_depth])
    assert annotations.choose_depth_scale(depth, np.array([True, False])) == expected_scale
    expected = [object_depth * 1000, background_depth * 1000 * keeps_background]
    assert annotations.quantize_depth(depth, expected_scale) * expected_scale == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize("rebuilt_name", ["ball", "another object"])
def test_rebuilt_scene_that_differs_is_rejected(sphere_dataset, tmp_path, rebuilt_name):
    with pytest.raises(UserError, match="does not match the stored object 'ball'"):
        export_bop(sphere_dataset, tmp_path, TubeSource(rebuilt_name), "all")


def edit_json(path, **values):
    path.write_text(json.dumps(json.loads(path.read_text()) | values))


def test_sensor_depth_is_exported_with_depth_scale_of_image(tmp_path):
    root = write_sphere_dataset(tmp_path / "data", scene_count=1)
    edit_json(root / "dataset.json", recipe=storage.read_manifest(root)["recipe"] | {"variants": ["sensor"]})
    sensor_depth = np.tile(np.linspace(0, 6, 64, dtype=np.float32), (48, 1))
    write_field(root / "scene_000000/view_0000.sensor_depth.exr", "sensor_depth.exr", sensor_depth)
    export_bop(root, tmp_path / "bop", TubeSource("ball"), "assets")
    directory = tmp_path / "bop/train/000000"
    depth_scale = json.loads((directory / "scene_camera.json").read_text())["0"]["depth_scale"]
    actual = np.array(Image.open(directory / "sensor_depth/000000.png")) * depth_scale
    assert actual == pytest.approx(sensor_depth * 1000, abs=0.051)


def test_unsupported_datasets_and_options_are_rejected_without_writing(cli, sphere_dataset, tmp_path):
    root = shutil.copytree(sphere_dataset, tmp_path / "data")
    arguments = ("pack", root, "--out", tmp_path / "bop")
    assert "apply to --format bop" in cli(*arguments, "--objects", "all")[1]
    arguments += ("--format", "bop")
    assert "generated without --assets" in cli(*arguments, "--objects", "assets")[1]
    (tmp_path / "scene.blend").touch()
    edit_json(
        root / "dataset.json", recipe={"blend": "../scene.blend", "assets": ""}, versions={"transnormal2": "0.3.0"}
    )
    assert "version 0.3.0, and cannot be extended or rebuilt" in cli(*arguments)[1]
    edit_json(root / "scene_000000/view_0000.meta.json", projection="orthographic")
    assert "orthographic camera" in cli(*arguments)[1]
    assert not (tmp_path / "bop").exists()
