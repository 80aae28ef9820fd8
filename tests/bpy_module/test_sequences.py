"""Camera paths, and the frames of a .blend's animation."""

import itertools

import bpy
import numpy as np
import pytest
from support.generator_cli import read_label_files, run_generate
from support.scenes import add_quad, add_sphere, add_white_world

from datagen import cli
from datagen.asset_library import AssetLibrary
from datagen.blender.capture import capture_views
from datagen.blender.scene_context import create_context
from datagen.blender.undo_stack import UndoStack
from datagen.recipe import load_recipe
from datagen.run.inputs import inspect_inputs
from transnormal2_core.dataset import storage
from transnormal2_core.dataset.integrity import check_dataset
from transnormal2_core.errors import UserError


def save_blend(path):
    bpy.ops.wm.save_as_mainfile(filepath=str(path), copy=True)
    return str(path)


def test_generated_path_is_smooth_shows_glass_and_does_not_depend_on_the_batch(scene):
    camera = {"path": True, "path_step": 2}
    recipe = load_recipe(preset="tabletop", seed=4, width=48, height=32, camera=camera, objects={"clutter": 0})
    with UndoStack() as undo_stack:
        context = create_context(undo_stack, recipe, 0, AssetLibrary())
        views = context.find_views(list(range(200)))
        assert np.array_equal(context.find_views([137])[0].pose, views[137].pose)
        captures = capture_views(context.scene, None, views[::40], context.view_layer)
    assert all(capture.labels.transparent.any() for capture in captures)
    assert len({(view.intrinsics, view.exposure, view.view_transform) for view in views}) == 1
    poses = np.array([view.pose for view in views])
    cosines = [(np.trace(first[:3, :3].T @ second[:3, :3]) - 1) / 2 for first, second in itertools.pairwise(poses)]
    assert 0.5 < np.degrees(np.arccos(np.clip(cosines, -1, 1))).max() < 2.01
    speeds = np.linalg.norm(np.diff(poses[:, :3, 3], axis=0), axis=1)
    accelerations = np.linalg.norm(np.diff(poses[:, :3, 3], 2, axis=0), axis=1)
    assert accelerations.max() < 0.15 * speeds.max()


def test_path_stays_between_walls(scene, tmp_path):
    add_sphere("glass", radius=0.06, segments=16)
    for y in (-0.15, 0.15):
        # A wall that only the collision test can detect, since the thumbnails do not show it.
        add_quad(location=(0, y, 0), size=20).visible_camera = False
    camera = {"path": True, "path_arc": 180, "azimuth": 90, "elevation": 10, "distance": 0.5}
    recipe = load_recipe(blend=save_blend(tmp_path / "corridor.blend"), camera=camera)
    with UndoStack() as undo_stack:
        views = create_context(undo_stack, recipe, 0, AssetLibrary()).find_views(list(range(600)))
    y_values = np.array([view.pose[1, 3] for view in views])
    assert abs(y_values).max() < 0.15
    assert np.ptp(y_values) > 0.05


def test_frames_follow_keyframes_and_markers_and_extend(scene, tmp_path):
    add_white_world(scene)
    wall = add_quad(size=40)
    for frame_number in range(-1, 4):
        wall.location.y = frame_number**2
        wall.keyframe_insert("location", frame=frame_number)
    scene.timeline_markers.new("First", frame=-1).camera = scene.camera
    second_camera = bpy.data.objects.new("Second", bpy.data.cameras.new("Second"))
    scene.collection.objects.link(second_camera)
    second_camera.location = (0, -2, 0)
    second_camera.rotation_euler = (np.pi / 2, 0, 0)
    scene.timeline_markers.new("Second", frame=2).camera = second_camera
    (tmp_path / "recipe.toml").write_text("samples = 1\n[camera]\nintrinsics = [30, 30, 12, 8]")
    options = ("--blend", save_blend(tmp_path / "animation.blend"), "--recipe", tmp_path / "recipe.toml")
    options += ("--size", "24x16", "--workers", 1)
    root = tmp_path / "data"
    run_generate(root, *options, "--frames=-1:0")
    earlier_files = read_label_files(root)
    assert "(2 new)" in run_generate(root, *options, "--frames=-1:2")
    assert check_dataset(root) == (4, [])
    assert earlier_files.items() <= read_label_files(root).items()
    for key, (frame_number, depth) in zip(
        storage.list_sample_keys(root), [(-1, 6), (0, 5), (1, 6), (2, 6)], strict=True
    ):
        meta = storage.read_meta(root, key)
        assert meta["frame"] == frame_number
        assert meta["camera_to_world"][1][3] == (-2 if frame_number == 2 else -5)
        assert np.ravel(meta["intrinsics"])[[0, 4, 2, 5]] == pytest.approx([30, 30, 12, 8], abs=1e-3)
        assert storage.read_labels(root, key).depth == pytest.approx(depth, abs=1e-3)


def test_frames_report_a_simulation_until_it_is_baked(scene, tmp_path):
    add_sphere(segments=8)
    bpy.ops.rigidbody.object_add()
    add_quad(name="Flag").modifiers.new("Cloth", "CLOTH").point_cache.frame_end = 2
    scene.rigidbody_world.point_cache.frame_end = 2
    recipe = load_recipe(blend=save_blend(tmp_path / "unbaked.blend"), first_frame=1, views=2)
    expected = ["bake of the rigid body simulation", "bake of the simulation 'Cloth' of 'Flag'"]
    assert inspect_inputs(recipe)["missing"] == expected
    bpy.ops.ptcache.bake_all()
    assert inspect_inputs(load_recipe(blend=save_blend(tmp_path / "baked.blend"), first_frame=1))["missing"] == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--frames 1:5", "needs --blend"),
        ("--frames 5:1 --blend a.blend", "rising order"),
        ("--frames 1:5 --blend a.blend --views 2", "cannot be combined with --views"),
        ("--frames 1:5 --blend a.blend --camera-path", "replaces the .blend's camera"),
    ],
)
def test_conflicting_sequence_options_are_refused(tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        cli.main(["--out", str(tmp_path), *options.split()], "")
