"""The optical flow of an animation, against depth and poses."""

import bpy
import numpy as np
import pytest
from support.scenes import add_quad, add_sphere, create_named_material

from datagen.asset_library import AssetLibrary
from datagen.blender.samples import write_samples
from datagen.blender.scene_context import create_context
from datagen.blender.undo_stack import UndoStack
from datagen.recipe import load_recipe
from transnormal2_core.dataset import integrity, storage
from transnormal2_core.errors import UserError
from transnormal2_core.imaging.camera import unproject_depth


def animate_property(owner, name, *values):
    for frame_number, value in enumerate(values):
        setattr(owner, name, value)
        owner.keyframe_insert(name, frame=frame_number)


def render_frames(scene, root):
    """Render the frames 1 and 2. Return the labels and the flow of frame 1, and both frames' metadata."""
    scene.render.resolution_x = 48
    scene.render.resolution_y = 36
    bpy.ops.wm.save_as_mainfile(filepath=str(root / "scene.blend"))
    recipe = load_recipe(blend=str(root / "scene.blend"), first_frame=1, views=2, samples=1, quality="draft")
    with UndoStack() as undo_stack:
        context = create_context(undo_stack, recipe, 0, AssetLibrary())
        scene.render.use_persistent_data = True
        write_samples(context, AssetLibrary(), [1, 0], root, "CPU", "")
    keys = storage.list_sample_keys(root)
    flow = storage.read_sample_field(root, keys[0], "flow.exr")
    return storage.read_labels(root, keys[0]), flow, [storage.read_meta(root, key) for key in keys]


def compute_rigid_flow(labels, first, second):
    """Move each surface point with its object's pose, and project it with the second frame's camera."""
    is_orthographic = first["projection"] == "orthographic"
    points = unproject_depth(labels.depth, np.array(first["intrinsics"]), is_orthographic)
    (fx, _, cx), (_, fy, cy), _ = second["intrinsics"]
    flow = np.zeros((*labels.depth.shape, 2))
    for record, next_record in zip(first["objects"], second["objects"], strict=True):
        rows, columns = np.nonzero(labels.instance == record["id"])
        motion = next_record["pose"] @ np.linalg.inv(record["pose"])
        transform = np.linalg.inv(second["camera_to_world"]) @ motion @ first["camera_to_world"]
        x, y, z, _ = transform @ np.c_[points[rows, columns], np.ones(len(rows))].T
        scale = 1 if is_orthographic else -1 / z
        flow[rows, columns] = np.c_[cx + fx * x * scale - columns, cy - fy * y * scale - rows] - 0.5
    return flow


@pytest.mark.parametrize(
    ("camera_type", "name", "values"),
    [
        ("PERSP", "lens", (30, 50, 55)),
        ("PERSP", "shift_x", (0, 0.1, 0.15)),
        ("ORTHO", "ortho_scale", (3, 4, 4.5)),
    ],
)
def test_flow_matches_depth_and_poses(scene, tmp_path, camera_type, name, values):
    scene.unit_settings.scale_length = 0.1
    scene.render.use_motion_blur = True
    scene.camera.data.type = camera_type
    animate_property(scene.camera.data, name, *values)
    animate_property(scene.camera, "location", (1, -5, 0), (0, -5, 0), (0.2, -4.8, 0.3))
    animate_property(scene.camera, "rotation_euler", (1.57, 0, 0), (1.57, 0, 0), (1.55, 0.05, 0.02))
    add_quad(location=(0, 2, 0), size=3)
    sphere = add_sphere("alpha", radius=0.7, segments=32)
    animate_property(sphere, "location", (0, 0, 1), (0, 0, 0), (-0.4, 0.3, 0.2))
    animate_property(sphere, "rotation_euler", (0, 0, 0), (0, 0, 0), (0.1, 0.3, 0.2))
    if camera_type == "ORTHO" and bpy.app.version < (5, 3):
        with pytest.raises(UserError, match="moving orthographic camera"):
            render_frames(scene, tmp_path)
        return
    labels, flow, metas = render_frames(scene, tmp_path)
    assert labels.transparent.any() and not labels.depth.all()
    assert np.abs(flow).max() > 5
    assert flow == pytest.approx(compute_rigid_flow(labels, *metas), abs=0.01)


def test_flow_follows_a_deforming_mesh(scene, tmp_path):
    scene.camera.data.type = "ORTHO"
    quad = add_quad(create_named_material("glass"))
    quad.shape_key_add()
    shape_key = quad.shape_key_add()
    for point in shape_key.data:
        point.co.x *= 1.5
    animate_property(shape_key, "value", 1, 0, 1)
    labels, flow, _ = render_frames(scene, tmp_path)
    rows, columns = np.nonzero(labels.depth)
    assert flow[rows, columns] == pytest.approx(np.c_[0.5 * (columns + 0.5 - 24), np.zeros(len(rows))], abs=0.01)


def test_check_reports_flow_without_a_surface():
    images = {"flow.exr": np.ones((2, 2, 2)), "depth.exr": np.eye(2)}
    assert list(integrity._find_flow_errors(images, {})) == ["flow.exr moves pixels that have no surface"]


def test_flow_without_a_sequence_is_rejected():
    with pytest.raises(UserError, match="'flow' needs a sequence"):
        load_recipe(variants=["flow"])
