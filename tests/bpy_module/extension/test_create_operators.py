"""Create Relightable Plane and Create Mesh."""

import bpy
import numpy as np
import pytest
from bpy_extras.object_utils import world_to_camera_view
from PIL import ExifTags, Image
from support.extension import get_message, operators, read_normals, set_properties
from support.scenes import snapshot_scene_state
from support.synthetic import compute_angle_degrees

from datagen.blender.capture import capture_views
from datagen.blender.rendering import render_passes
from transnormal2_core.imaging import edges, image_io


def isolate_object(scene, obj):
    for other in scene.objects:
        other.hide_render = other != obj


def test_plane_normal_pass_equals_prediction_even_after_next_estimate(addon, scene):
    operators.estimate_normals()
    expected = read_normals(addon, "TN2 Prediction")
    scene.cursor.location = (1, 2, 3)
    state_before = snapshot_scene_state()
    operators.create_plane()
    assert snapshot_scene_state().items() >= state_before.items()
    plane = bpy.context.object
    assert plane.dimensions[:] == pytest.approx((2, 2 * 54 / 96, 0))
    set_properties(scene.transnormal2, source="IMAGE", image=bpy.data.images.new("Black", 16, 16))
    operators.estimate_normals()

    isolate_object(scene, plane)
    set_properties(scene.camera, location=(1, -2, 3), rotation_euler=(np.pi / 2, 0, 0))
    set_properties(scene.camera.data, type="ORTHO", ortho_scale=2)
    set_properties(scene.cycles, samples=1, filter_width=0.01, use_denoising=False)
    set_properties(bpy.context.view_layer, use_pass_normal=True)
    passes = render_passes(scene)
    rendered = np.dstack([passes["Normal.X"], passes["Normal.Z"], -passes["Normal.Y"]])  # From world to camera axes.
    assert compute_angle_degrees(rendered, expected).max() < 0.5


def assert_camera_sees_texture_in_place(scene, obj):
    """Each vertex must project to its own UV coordinates through the camera that is the child of `obj`."""
    bpy.context.view_layer.update()
    (camera,) = obj.children
    mesh = obj.data
    for loop in list(mesh.loops)[:: len(mesh.loops) // 50]:
        projected = world_to_camera_view(scene, camera, obj.matrix_world @ mesh.vertices[loop.vertex_index].co)
        assert projected.xy[:] == pytest.approx(mesh.uv_layers[0].uv[loop.index].vector[:], abs=1e-4)


def store_ground_truth_as_prediction(addon, labels):
    """Make a test independent of the model's accuracy."""
    boundary_logit = np.where(edges.find_occlusion_boundaries(labels.depth), 20, -20)
    auxiliary = np.dstack([boundary_logit, np.log(labels.depth), np.full_like(labels.depth, np.log(0.01))])
    for name, pixels in (("TN2 Prediction", labels.normal / 2 + 0.5), (".TN2 Auxiliary", auxiliary)):
        content = image_io.encode_image(pixels.astype(np.float32), ".exr")
        addon.images.pack_file_content(bpy.data.images[name], content, ".exr", is_data=True)


def test_mesh_with_depth_image_is_metric_and_cut_at_silhouettes(addon, scene, tmp_path):
    bpy.ops.mesh.primitive_plane_add(size=100, location=(0, 0, -1))
    bpy.data.objects["Ball"].location.z = -0.2
    set_properties(scene.camera.data, shift_x=0.05, shift_y=-0.03)
    operators.estimate_normals()
    labels = capture_views(scene, None)[0].labels
    store_ground_truth_as_prediction(addon, labels)
    Image.fromarray(np.where(labels.transparent, 0, labels.depth * 1000).astype(np.uint16)).save(tmp_path / "d.png")
    scene.transnormal2.mesh.depth_path = str(tmp_path / "d.png")
    scene.unit_settings.scale_length = 0.5
    state_before = snapshot_scene_state()
    operators.create_mesh()
    assert snapshot_scene_state().items() >= state_before.items()

    obj = bpy.context.object
    assert_camera_sees_texture_in_place(scene, obj)
    isolate_object(scene, obj)
    scene.camera = obj.children[0]
    errors = np.abs(capture_views(scene, None)[0].labels.depth - labels.depth)
    assert np.percentile((errors / labels.depth)[~labels.transparent], 95) < 0.005
    assert np.median(errors[labels.transparent]) < 0.2  # A quarter of the ball's radius.
    # An uncut face would span the metres between the cube's silhouette and the floor behind it.
    ends = np.array([[obj.data.vertices[index].co for index in edge.vertices] for edge in obj.data.edges])
    assert np.linalg.norm(ends[:, 0] - ends[:, 1], axis=1).max() * 0.5 < 1.5


def estimate_photo(scene, path, exif_tags):
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif).update(exif_tags)
    Image.linear_gradient("L").resize((48, 32)).convert("RGB").save(path, exif=exif)
    set_properties(scene.transnormal2, source="IMAGE", image=bpy.data.images.load(str(path)))
    set_properties(scene.render, resolution_x=48, resolution_y=32)
    operators.estimate_normals()


def test_mesh_camera_takes_focal_length_from_exif(scene, tmp_path):
    estimate_photo(scene, tmp_path / "photo.jpg", {ExifTags.Base.FocalLengthIn35mmFilm: 26})
    operators.create_mesh()
    assert bpy.context.object.children[0].data.lens == pytest.approx(26)
    assert_camera_sees_texture_in_place(scene, bpy.context.object)


def test_mesh_reports_assumed_focal_length_and_uses_entered_intrinsics(addon, scene, tmp_path):
    estimate_photo(scene, tmp_path / "photo.jpg", {})
    operators.create_mesh()
    assert "50 mm was assumed" in get_message(addon)
    scene.transnormal2.mesh.intrinsics = "96, 96, 23.5, 15.5"
    operators.create_mesh()
    assert bpy.context.object.children[0].data.lens == pytest.approx(72)

    object_names = bpy.data.objects.keys()
    scene.transnormal2.mesh.depth_path = str(tmp_path / "photo.jpg")
    with pytest.raises(RuntimeError, match="cannot hold depth"):
        operators.create_mesh()
    assert bpy.data.objects.keys() == object_names


def test_mesh_refuses_orthographic_result(scene):
    scene.camera.data.type = "ORTHO"
    operators.estimate_normals()
    with pytest.raises(RuntimeError, match="needs a perspective view"):
        operators.create_mesh()
