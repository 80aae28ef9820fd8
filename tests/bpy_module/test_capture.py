"""Labels against an analytic sphere, and images against converged renders."""

import bpy
import numpy as np
import pytest
from support.scenes import add_sphere, add_white_world, compute_camera_rays, create_named_material, snapshot_scene_state
from support.synthetic import compute_angle_degrees, compute_reference_rays, intersect_sphere

from datagen.blender import compat, rgb_render, transparency
from datagen.blender.capture import capture_views
from datagen.plan.schema import CameraSpec
from datagen.quality import Quality
from transnormal2_core.errors import UserError
from transnormal2_core.imaging.camera import unproject_depth
from transnormal2_core.imaging.edges import dilate_mask


def assert_matches_sphere(scene, obj, crop=np.s_[:, :]):
    """Compare the labels with ray intersections of the unit sphere `obj`. Return them and the errors in degrees."""
    (capture,) = capture_views(scene, None)
    labels = capture.labels
    render = scene.render
    size = [side * render.resolution_percentage // 100 for side in (render.resolution_x, render.resolution_y)]
    origins, rays, rotation = compute_camera_rays(scene, *size)
    world_to_object = np.linalg.inv(np.array(obj.matrix_world))
    linear = world_to_object[:3, :3]
    depth, normal = intersect_sphere(origins @ linear.T + world_to_object[:3, 3], rays @ linear.T, np.zeros(3), 1)
    expected_depth = depth[crop]
    expected_normal = (normal @ linear @ rotation)[crop]
    is_hit = np.isfinite(expected_depth)
    is_labelled = labels.instance > 0
    assert is_hit.sum() > 500
    assert (is_hit != is_labelled).sum() <= 0.004 * is_hit.sum()
    errors = compute_angle_degrees(labels.normal, expected_normal)[is_hit & is_labelled]
    assert errors.mean() < 0.02
    assert np.percentile(errors, 99) < 0.15
    assert np.median(np.abs(labels.depth - expected_depth)[is_hit & is_labelled]) < 1e-3
    points = unproject_depth(labels.depth, capture.camera.intrinsics, capture.camera.is_orthographic)[is_labelled]
    object_points = np.c_[points, np.ones(len(points))] @ (world_to_object @ capture.camera.camera_to_world).T
    assert np.abs(np.linalg.norm(object_points[:, :3], axis=1) - 1).max() < 2e-3
    assert np.array_equal(is_labelled, labels.depth > 0)
    assert np.array_equal(is_labelled, labels.normal.any(axis=2))
    return labels, errors


@pytest.mark.parametrize("kind", ["diffuse", "bump", "glass", "principled", "alpha", "transparent", "fresnel", "group"])
def test_labels_match_analytic_sphere_for_each_material(scene, kind):
    labels, errors = assert_matches_sphere(scene, add_sphere(kind))
    assert errors.mean() < 0.0075  # The figures of README.md and docs/dataset.md, before rounding.
    assert np.percentile(errors, 99) < 0.0435
    assert np.array_equal(labels.transparent, (labels.instance > 0) & (kind not in ("diffuse", "bump")))


def parent_camera(scene, obj):
    parent = bpy.data.objects.new("Rig", None)
    parent.rotation_euler = (0.3, 0.2, 1)
    parent.scale = (1.3, 1.3, 1.3)
    scene.collection.objects.link(parent)
    scene.camera.parent = parent


def create_setter(path, **values):
    """Return a setup function that sets `values` on the scene's data at `path`, or on the sphere for "object"."""

    def set_values(scene, obj):
        owner = obj if path == "object" else scene.path_resolve(path)
        for name, value in values.items():
            setattr(owner, name, value)

    return set_values


SETUPS = {
    "rolled": create_setter("camera", rotation_euler=(1.5, 0.7, 0.05)),
    "shifted": create_setter("camera.data", shift_x=0.15, shift_y=-0.1),
    "parented": parent_camera,
    "portrait": create_setter("render", resolution_x=90, resolution_y=170),
    "percentage": create_setter("render", resolution_percentage=63),
    "anamorphic": create_setter("render", pixel_aspect_x=1.5),
    "depth of field": create_setter("camera.data.dof", use_dof=True, aperture_fstop=0.1, focus_distance=1),
    "orthographic": create_setter("camera.data", type="ORTHO", ortho_scale=4, shift_x=0.1),
    "mirrored": create_setter("object", scale=(-1, 1, 1)),
    "stretched": create_setter("object", scale=(1.4, 0.7, -0.9), rotation_euler=(0.4, 0.2, 1)),
    "view transform": create_setter("view_settings", view_transform="Filmic", exposure=3, gamma=2),
    "eevee": create_setter("render", engine=compat.EEVEE),
}


@pytest.mark.parametrize("name", SETUPS)
def test_labels_match_analytic_sphere_for_each_camera_and_transform(scene, name):
    obj = add_sphere("glass")
    SETUPS[name](scene, obj)
    assert_matches_sphere(scene, obj)


def test_labels_match_analytic_sphere_in_cropped_border(scene):
    scene.render.use_border = True
    scene.render.use_crop_to_border = True
    scene.render.border_min_x = 0.25
    scene.render.border_min_y = 0.1
    scene.render.border_max_y = 0.75
    assert_matches_sphere(scene, add_sphere("glass"), np.s_[30:108, 40:])


def test_view_with_unequal_focal_lengths_keeps_its_intrinsics(scene):
    center = np.array([0.3, 0.1, -4])
    add_sphere(location=center)
    intrinsics = (150, 170, 70, 66)
    (capture,) = capture_views(scene, None, [CameraSpec(np.eye(4), intrinsics)])
    depth, normal = intersect_sphere(np.zeros(3), compute_reference_rays(160, 120, *intrinsics), center, 1)
    errors = compute_angle_degrees(capture.labels.normal, normal)
    assert errors[np.isfinite(depth) & (capture.labels.instance > 0)].mean() < 0.02
    assert np.allclose(capture.camera.intrinsics, [[150, 0, 70], [0, 170, 66], [0, 0, 1]], atol=1e-3)


def test_cut_outs_stay_holes_except_in_workbench(scene):
    add_sphere(location=(0, 3, 0), radius=3, segments=32)
    bpy.ops.mesh.primitive_plane_add(location=(0, -1, 0), rotation=(1.5708, 0, 0))
    bpy.context.object.data.materials.append(create_named_material("leaf"))
    leaf = capture_views(scene, None)[0].labels
    scene.render.engine = "BLENDER_WORKBENCH"
    square = capture_views(scene, None)[0].labels
    assert (leaf.instance == 1).sum() / (square.instance == 1).sum() == pytest.approx(0.5, abs=0.03)
    assert not leaf.transparent.any()


def test_linked_collection_instances_have_own_ids_and_overrides(scene, tmp_path):
    collection = bpy.data.collections.new("Kit")
    obj = add_sphere("alpha", radius=0.5, segments=16)
    scene.collection.objects.unlink(obj)
    collection.objects.link(obj)
    bpy.data.libraries.write(str(tmp_path / "kit.blend"), {collection})
    bpy.data.batch_remove([collection, obj])
    with bpy.data.libraries.load(str(tmp_path / "kit.blend"), link=True) as (_, loaded):
        loaded.collections = ["Kit"]
    for x in (-1, 1):
        instancer = bpy.data.objects.new(f"Copy {x}", None)
        instancer.instance_type = "COLLECTION"
        instancer.instance_collection = loaded.collections[0]
        instancer.location = (x, 0, 0)
        scene.collection.objects.link(instancer)
    instancer[transparency.OVERRIDE_PROPERTY] = transparency.OPAQUE
    expected_state = snapshot_scene_state()
    (capture,) = capture_views(scene, None)
    assert [capture.objects[capture.labels.instance[60, x] - 1]["name"] for x in (35, 125)] == ["Copy -1", "Copy 1"]
    assert capture.labels.transparent[60, [35, 125]].tolist() == [True, False]
    assert snapshot_scene_state() == expected_state


@pytest.mark.parametrize(
    ("quality", "failing_function"), [(Quality(2, 4), "read_display_pixels"), (Quality(2, 2), "run_render")]
)
def test_capture_restores_scene_on_success_and_on_error(scene, monkeypatch, quality, failing_function):
    add_white_world(scene)
    add_sphere("group", segments=16)
    add_sphere("leaf", location=(1, 1, 0), segments=16)
    scene.render.image_settings.file_format = "JPEG"
    expected_state = snapshot_scene_state()
    capture_views(scene, quality)
    assert snapshot_scene_state() == expected_state
    monkeypatch.setattr(rgb_render, failing_function, lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        capture_views(scene, quality, [CameraSpec(np.array(scene.camera.matrix_world), (100, 100, 80, 60))])
    assert snapshot_scene_state() == expected_state


@pytest.mark.parametrize("name", ["shifted", "orthographic", "anamorphic", "parented"])
def test_second_render_reduces_noise_on_glass_only(scene, name):
    add_white_world(scene)
    scene.render.dither_intensity = 0
    scene.render.resolution_percentage = 60
    bpy.ops.object.light_add(type="SUN")
    bpy.context.object.data.energy = 0  # A light must not disable the second pass.
    add_sphere(location=(0.5, 3, 0), radius=2, segments=32)
    SETUPS[name](scene, add_sphere("glass", segments=32))
    noisy, merged, converged = (capture_views(scene, Quality(*counts))[0] for counts in ((2, 2), (2, 32), (128, 128)))
    glass_mask = noisy.labels.transparent
    errors = [(capture.rgb - converged.rgb.astype(float))[glass_mask] for capture in (noisy, merged)]
    assert errors[1].std() < errors[0].std() / 3
    assert abs(errors[1].mean()) < 0.5
    assert np.abs(merged.rgb - noisy.rgb.astype(float))[~dilate_mask(glass_mask, 2)].max() <= 1


def test_merged_renders_are_denoised_without_bias(scene):
    if not compat.has_denoiser():
        pytest.skip("this Blender has no denoiser")
    add_white_world(scene)
    scene.render.dither_intensity = 0
    scene.view_settings.view_transform = "AgX"
    scene.view_settings.exposure = 1
    add_sphere(location=(0.5, 3, 0), radius=2, segments=32)
    add_sphere("glass", segments=32)
    qualities = Quality(2, 8), Quality(2, 8, "FAST"), Quality(64, 64, "FAST")
    noisy, denoised, converged = (capture_views(scene, quality)[0].rgb.astype(float) for quality in qualities)
    assert (denoised - converged).std() < (noisy - converged).std() / 2
    assert abs((denoised - converged).mean()) < 0.5


def test_capture_rejects_panoramic_or_missing_camera(scene):
    scene.camera.data.type = "PANO"
    with pytest.raises(UserError, match="Panoramic"):
        capture_views(scene, None)
    scene.camera = None
    with pytest.raises(UserError, match="no active camera"):
        capture_views(scene, None)
