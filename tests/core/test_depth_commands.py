"""Depth through `predict`, `evaluate` and the Python API, with a predictor that returns the true maps."""

import json
import re
import shutil

import numpy as np
import OpenEXR
import pytest
import trimesh
from PIL import Image
from support.cylinder_scene import BASE, HEIGHT, UP, render_cylinder
from support.predictors import ColorPredictor

from transnormal2_core import complete_depth
from transnormal2_core.evaluation.depth_scores import compute_depth_metrics
from transnormal2_core.imaging import image_io
from transnormal2_core.predictors import loading
from transnormal2_core.predictors.base import Predictor, RawOutput

SCENE = render_cylinder()
FX, FY, CX, CY = SCENE.intrinsics[[0, 1, 0, 1], [0, 1, 2, 2]] - (0, 0, 0.5, 0.5)
INTRINSICS = f"{FX},{FY},{CX},{CY}"
RGB = np.where(SCENE.glass[..., None], (200, 30, 10), (10, 30, 200)).astype(np.uint8)
MILLIMETERS = (SCENE.table_depth * 1000).round().astype(np.uint16)


class CylinderPredictor(Predictor):
    predicts_transparency = True

    def __init__(self, options):
        super().__init__(options, "the cylinder's true maps")

    def _run(self, images, domains):
        maps = np.dstack([SCENE.normal, SCENE.glass - np.float32(0.5)])
        auxiliary = SCENE.create_prediction(with_relative_depth=True).auxiliary
        return RawOutput(np.stack([maps] * len(images)), np.stack([auxiliary] * len(images)))


@pytest.fixture(autouse=True)
def use_cylinder_predictor(monkeypatch, tmp_path):
    monkeypatch.setattr(loading, "create_predictor", CylinderPredictor)
    monkeypatch.chdir(tmp_path)


def write_image(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


@pytest.mark.parametrize("intrinsics", [(FX, FY, CX, CY), np.array([[FX, 0, CX], [0, FY, CY], [0, 0, 1]])])
@pytest.mark.parametrize("depth", [SCENE.table_depth, MILLIMETERS, MILLIMETERS[::2, ::2]])
def test_complete_depth_accepts_meters_millimeters_and_a_smaller_map(depth, intrinsics):
    assert SCENE.compute_rmse(complete_depth(SCENE.create_prediction(), depth, intrinsics)) < 0.005


def test_depth_metrics_match_their_definitions():
    metrics = compute_depth_metrics(np.array([1.04, 1.0, 0.0, 1.2]), np.array([1.0, 1.08, 2.0, 1.0]))
    assert metrics == pytest.approx(
        {
            "rmse_mm": np.sqrt((40**2 + 80**2 + 2000**2 + 200**2) / 4),
            "mae_mm": 580,
            "rel_percent": (4 + 8 / 1.08 + 100 + 20) / 4,
            "within_1.05": 25,
            "within_1.10": 50,
            "within_1.25": 75,
        }
    )


@pytest.fixture
def cleargrasp_directory(tmp_path):
    directory = tmp_path / "real-val/d435"
    write_image(directory / "000-transparent-rgb-img.jpg", RGB)
    write_image(directory / "000-mask.png", SCENE.glass.astype(np.uint8) * 255)
    image_io.write_image(directory / "000-normals.exr", SCENE.normal)
    image_io.write_image(directory / "000-transparent-depth-img.exr", SCENE.table_depth)
    image_io.write_image(directory / "000-opaque-depth-img.exr", SCENE.depth)
    (directory / "camera_intrinsics.yaml").write_text(f"fx: {FX}\nfy: {FY}\ncx: {CX}\ncy: {CY}\n")
    return directory


def test_evaluate_scores_a_real_sensor_by_default(cli, cleargrasp_directory, tmp_path):
    status, output = cli("evaluate", cleargrasp_directory, "--report", "report")
    scores = json.loads((tmp_path / "report/metrics.json").read_text())["depth"]
    assert status == 0
    assert scores["sensor"]["rmse_mm"] == pytest.approx(1000 * SCENE.compute_rmse(SCENE.table_depth), rel=1e-4)
    assert scores["completed"]["rmse_mm"] < 2
    assert "raw sensor" in output
    assert "raw sensor" in (tmp_path / "report/report.html").read_text(encoding="utf-8")
    assert "raw sensor" not in cli("evaluate", cleargrasp_directory, "--no-depth")[1]


def test_evaluate_scores_saved_depth(cli, cleargrasp_directory, tmp_path):
    image_io.write_normals(tmp_path / "saved/000-transparent-rgb-img_normal.npy", SCENE.normal)
    arguments = "evaluate", cleargrasp_directory, "--predictions", "saved", "--depth", "--json", "scores.json"
    status, output = cli(*arguments)
    assert status == 1
    assert "<stem>_depth" in output
    np.save("saved/000-transparent-rgb-img_depth.npy", SCENE.depth + 0.01)
    assert cli(*arguments)[0] == 0
    assert json.loads((tmp_path / "scores.json").read_text())["depth"]["completed"]["mae_mm"] == pytest.approx(10, 1e-3)


def test_evaluate_simulates_a_sensor_on_generated_data_only_on_request(cli, sphere_dataset, monkeypatch, tmp_path):
    monkeypatch.setattr(loading, "create_predictor", ColorPredictor)
    arguments = "evaluate", sphere_dataset / "scene_000000", "--true-mask", "--json", "scores.json"
    assert "raw sensor" not in cli(*arguments)[1]
    assert cli(*arguments, "--depth")[0] == 0
    scores = json.loads((tmp_path / "scores.json").read_text())["depth"]
    assert len(scores["images"]) == 2
    assert scores["sensor"]["rel_percent"] == 100
    assert scores["completed"]["rmse_mm"] < scores["sensor"]["rmse_mm"]


def test_predict_writes_every_output_in_its_unit(cli, tmp_path):
    write_image(tmp_path / "photo.png", RGB)
    write_image(tmp_path / "sensor.png", MILLIMETERS)
    outputs = "normal,mask,boundary,confidence,depth,points,mesh"
    arguments = "--depth", "sensor.png", "--intrinsics", INTRINSICS, "--format", "png,exr,npy", "--axes", "opencv"
    assert cli("predict", "photo.png", "--out", "out", "--outputs", outputs, *arguments)[0] == 0
    depth = np.load("out/photo_depth.npy")
    assert SCENE.compute_rmse(depth) < 0.002
    assert np.array_equal(OpenEXR.File("out/photo_depth.exr").channels()["Y"].pixels, depth)
    np.testing.assert_allclose(Image.open("out/photo_depth.png"), depth * 1000, atol=0.51)
    assert np.array_equal(
        np.asarray(Image.open("out/photo_boundary.png")) == 255, SCENE.create_prediction().boundary > 0.5
    )
    np.testing.assert_allclose(np.load("out/photo_expected_error.npy"), np.degrees(0.01), rtol=1e-5)

    cloud = trimesh.load("out/photo_points.ply", process=False)
    rows, columns = np.indices(depth.shape)
    expected = np.dstack([(columns - CX) / FX * depth, (rows - CY) / FY * depth, depth])
    np.testing.assert_allclose(cloud.vertices, expected.reshape(-1, 3), atol=1e-6)
    assert np.array_equal(cloud.colors[:, :3], RGB.reshape(-1, 3))
    mesh = trimesh.load("out/photo_mesh.ply", process=False)
    heights = (mesh.vertices * (1, -1, -1) - BASE) @ UP
    assert heights.max() == pytest.approx(HEIGHT, abs=0.005)
    assert (mesh.visual.vertex_colors[heights > 0.02, 0] == 200).mean() > 0.9
    assert np.median(mesh.face_normals * (1, -1, -1) @ UP) > 0.9


def test_predict_without_a_sensor_names_its_depth_as_relative(cli, tmp_path):
    write_image(tmp_path / "photo.png", RGB)
    assert cli("predict", "photo.png", "--out", "out", "--outputs", "depth", "--format", "npy")[0] == 0
    assert [path.name for path in tmp_path.glob("out/[!.]*")] == ["photo_relative_depth.npy"]
    assert np.median(np.load("out/photo_relative_depth.npy")) == pytest.approx(1)


@pytest.mark.parametrize(
    ("image_name", "depth_name", "input_directory", "depth_directory"),
    [
        ("in/rgb/a/{}.png", "in/depth/a/{}.png", "in/rgb", "in/depth"),
        ("in/rgb/{}.png", "in/depth/{}.png", "in", "in"),
        ("in/{}_Color.png", "in/{}_Depth.PNG", "in", "in"),
        ("in/{}.png", "in/{}_depth.png", "in", "in"),
    ],
)
def test_predict_pairs_directories_by_name(cli, tmp_path, image_name, depth_name, input_directory, depth_directory):
    for factor in (1, 2):
        write_image(tmp_path / image_name.format(factor), RGB)
        write_image(tmp_path / depth_name.format(factor), MILLIMETERS * factor)
    status, _ = cli("predict", input_directory, "--depth", depth_directory, "--intrinsics", INTRINSICS, "--out", "out")
    corners = [np.asarray(Image.open(path))[0, 0] for path in sorted(tmp_path.glob("out/**/*_depth.png"))]
    assert status == 0
    assert corners == [MILLIMETERS[0, 0], 2 * MILLIMETERS[0, 0]]


def test_predict_reports_each_bad_depth_and_writes_the_others(cli, tmp_path):
    depth_maps = {"good": MILLIMETERS, "square": MILLIMETERS[:, :144], "empty": MILLIMETERS * 0}
    for name in (*depth_maps, "unpaired"):
        write_image(tmp_path / f"rgb/{name}.png", RGB)
    for name, depth in depth_maps.items():
        write_image(tmp_path / f"depth/{name}.png", depth)
    status, output = cli("predict", "rgb", "--depth", "depth", "--intrinsics", INTRINSICS, "--out", "out")
    assert status == 1
    for pattern in ("square.png: .*aspect", "empty.png: .*too few readings", "unpaired.png: .*matching name"):
        assert re.search(pattern, output)
    assert sorted(path.name for path in tmp_path.glob("out/[!.]*")) == ["good_depth.png", "good_normal.png"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--depth", "photo_depth.png"], "needs --intrinsics"),
        (["--intrinsics", INTRINSICS], "no effect"),
        (["--outputs", "point"], "Did you mean 'points'"),
        (["--depth", "photo_depth.png", "--intrinsics", INTRINSICS, "--depth-scale", "0"], "positive"),
        (["--depth", "photo_depth.png", "--intrinsics", INTRINSICS, "--overwrite"], "replace the sensor's depth"),
    ],
)
def test_predict_rejects_inconsistent_depth_options(cli, tmp_path, arguments, message):
    write_image(tmp_path / "photo.png", RGB)
    write_image(tmp_path / "photo_depth.png", MILLIMETERS)
    status, output = cli("predict", "photo.png", "--out", ".", *arguments)
    assert status == 1
    assert message in output
    assert np.array_equal(Image.open("photo_depth.png"), MILLIMETERS)


def test_evaluate_scores_the_stored_sensor_of_generated_data_by_default(cli, sphere_dataset, monkeypatch, tmp_path):
    monkeypatch.setattr(loading, "create_predictor", ColorPredictor)
    scene_directory = shutil.copytree(sphere_dataset / "scene_000000", tmp_path / "scene")
    depth = image_io.read_image(scene_directory / "view_0000.depth.exr")
    image_io.write_image(scene_directory / "view_0000.sensor_depth.exr", depth * np.float32(1.2), ["Y", "Z"])
    assert cli("evaluate", scene_directory, "--true-mask", "--json", "scores.json")[0] == 0
    scores = json.loads((tmp_path / "scores.json").read_text())["depth"]
    assert len(scores["images"]) == 1
    assert scores["sensor"]["rel_percent"] == pytest.approx(20, abs=1e-3)
