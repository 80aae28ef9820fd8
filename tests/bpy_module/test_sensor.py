"""The variant `sensor`, against the geometry of a stereo camera."""

import importlib.util
import sys

import bpy
import numpy as np
import pytest
from support.generator_cli import run_generate
from support.scenes import add_quad, add_sphere, add_white_world, create_named_material, snapshot_scene_state

from datagen import stereo
from datagen.blender.capture import capture_views
from datagen.blender.infrared import render_infrared_views
from datagen.blender.scene_context import open_user_scene
from datagen.recipe import Sensor, load_recipe
from transnormal2_core.errors import UserError

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("cv2"), reason="needs OpenCV")

WIDTH = 96
HEIGHT = 48
FOCAL_LENGTH = WIDTH * 50 / 36
SENSOR = Sensor(baseline=0.05, range=(0.25, 10))


@pytest.fixture(autouse=True)
def configure_small_scene(scene):
    """One unit is 10 cm, so the plane y = 0 is 0.5 m from the camera."""
    scene.render.resolution_x = WIDTH
    scene.render.resolution_y = HEIGHT
    scene.unit_settings.scale_length = 0.1


def add_wall(depth_metres):
    return add_quad(create_named_material("diffuse"), location=(0, 10 * depth_metres - 5, 0), size=100)


def simulate_sensor(scene, sensor=SENSOR):
    """Return the sensor's depth and the true labels."""
    captures = capture_views(scene, None)
    (radiance,) = render_infrared_views(scene, scene.view_layers[0], [None], captures, sensor)
    return stereo.compute_sensor_depth(radiance, sensor, FOCAL_LENGTH, np.random.default_rng(0)), captures[0].labels


def test_wall_is_measured_with_an_error_that_grows_with_distance(scene):
    wall = add_wall(0.5)
    wall.rotation_euler.z = 0.3  # The disparity then takes fractional values.
    errors = []
    for depth_metres in (0.5, 1.5):
        wall.location.y = 10 * depth_metres - 5
        depth, labels = simulate_sensor(scene)
        is_measured = depth > 0
        assert is_measured.mean() > 0.95
        disparity_errors = FOCAL_LENGTH * SENSOR.baseline * (1 / depth[is_measured] - 1 / labels.depth[is_measured])
        assert abs(disparity_errors.mean()) < 0.05
        assert disparity_errors.std() < 0.15
        errors.append((depth - labels.depth)[is_measured].std())
    assert errors[1] > 5 * errors[0]  # The square of the distance predicts 9.


def test_occlusion_leaves_a_gap_left_of_an_object(scene):
    add_wall(1)
    add_quad(create_named_material("diffuse"), location=(0, -2, 0), size=0.8)
    depth, labels = simulate_sensor(scene)
    rows = slice(HEIGHT // 2 - 8, HEIGHT // 2 + 8)
    left, *_, right = np.flatnonzero(labels.depth[HEIGHT // 2] < 0.5)
    gap_width = round(FOCAL_LENGTH * SENSOR.baseline * (1 / 0.3 - 1 / 1))
    assert (depth[rows, left - gap_width + 3 : left - 3] == 0).mean() > 0.9
    assert (depth[rows, : left - gap_width - 3] > 0).mean() > 0.9
    assert np.median(depth[rows, left:right]) == pytest.approx(0.3, abs=0.005)
    assert (depth[rows, right + 4 :] > 0).mean() > 0.9


def test_glass_pane_shows_the_background_and_glass_sphere_is_mismeasured(scene):
    add_wall(0.8)
    add_white_world(scene)
    bpy.ops.object.light_add(type="SUN")
    bpy.ops.mesh.primitive_cube_add(size=1, location=(-0.9, 0, 0), scale=(1.2, 0.03, 1.2))
    bpy.context.object.data.materials.append(create_named_material("glass"))
    add_sphere("glass", location=(0.9, 0, 0), radius=0.6, segments=32)
    expected_state = snapshot_scene_state()
    depth, labels = simulate_sensor(scene)
    assert snapshot_scene_state() == expected_state
    is_pane = labels.instance == labels.instance[HEIGHT // 2, WIDTH // 4]
    assert (abs(depth[is_pane] - 0.8) < 0.06).mean() > 0.8
    is_sphere = labels.transparent & ~is_pane
    assert (depth[is_sphere] == 0).mean() > 0.1
    assert (abs(depth - labels.depth)[is_sphere] < 0.01).mean() < 0.1  # A ball lens forms an image in front of itself.


def test_surfaces_outside_the_range_and_the_background_are_missing(scene):
    add_quad(create_named_material("diffuse"), size=1)
    depth, labels = simulate_sensor(scene)
    assert (depth[labels.depth > 0] > 0).mean() > 0.9
    assert not depth[:, :20].any()
    assert not simulate_sensor(scene, Sensor(range=(0.25, 0.4)))[0][labels.depth > 0].any()


def test_orthographic_camera_is_rejected(scene, tmp_path):
    scene.camera.data.type = "ORTHO"
    bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "scene.blend"))
    with pytest.raises(UserError, match="'sensor' needs a perspective camera"):
        open_user_scene(load_recipe(blend=str(tmp_path / "scene.blend"), variants=["sensor"]))


def test_generate_names_the_missing_library_before_it_writes_anything(tmp_path):
    (tmp_path / "cv2.py").write_text("raise ModuleNotFoundError(\"No module named 'cv2'\")")
    output = run_generate(tmp_path / "data", "--variants", "sensor", expect_success=False, PYTHONPATH=str(tmp_path))
    assert f"needs OpenCV, and {sys.executable} cannot import it (ModuleNotFoundError" in output
    assert not (tmp_path / "data").exists()


def test_interpreter_variable_selects_the_python(monkeypatch, tmp_path):
    monkeypatch.setenv(stereo.INTERPRETER_VARIABLE, str(tmp_path / "other-python"))
    with pytest.raises(UserError, match="other-python cannot import it"):
        stereo.require_opencv()
