"""Depth completion and meshes, against a scene whose geometry is known by formula."""

import dataclasses
import importlib.util

import numpy as np
import pytest
import trimesh
from scipy.ndimage import maximum_filter
from support.cylinder_scene import BASE, HEIGHT, RADIUS, UP, render_cylinder

from transnormal2_core.errors import UserError
from transnormal2_core.imaging.edges import dilate_mask
from transnormal2_core.imaging.ply import write_ply
from transnormal2_core.predictors.prediction import Prediction
from transnormal2_core.reconstruction import completion
from transnormal2_core.reconstruction.completion import complete_depth
from transnormal2_core.reconstruction.integration import estimate_depth
from transnormal2_core.reconstruction.mesh import create_mesh
from transnormal2_core.reconstruction.solver import DifferenceSolver


@pytest.fixture(scope="module")
def scene():
    return render_cylinder()


@pytest.mark.parametrize("library", ["scipy", "cholespy"])
def test_solver_matches_dense_least_squares(monkeypatch, library):
    pytest.importorskip(library)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: name == library)
    rng = np.random.default_rng(0)
    first, second = np.triu_indices(6, 1)
    differences, weights = rng.random((2, len(first)))
    targets = rng.random((2, 6))
    solutions = DifferenceSolver(first, second, np.arange(6) > 0).solve(differences, weights, targets, 0.3)
    matrix = np.vstack([np.eye(6)[second] - np.eye(6)[first], np.eye(6)])
    row_scales = np.sqrt([*weights, 1e12, *[0.3] * 5])
    for solution, target in zip(solutions, targets, strict=True):
        expected = np.linalg.lstsq(matrix * row_scales[:, None], np.r_[differences, target] * row_scales, rcond=None)[0]
        np.testing.assert_allclose(solution, expected, atol=1e-6)


@pytest.mark.parametrize(("width", "max_unknown_count"), [(192, 10_000), (384, 2400)], ids=["stride 1", "stride 3"])
@pytest.mark.parametrize("with_relative_depth", [False, True])
def test_true_maps_recover_glass_and_keep_other_readings(monkeypatch, width, max_unknown_count, with_relative_depth):
    scene = render_cylinder(width, width * 3 // 4)
    monkeypatch.setattr(completion, "MAX_UNKNOWN_COUNT", max_unknown_count)
    sensor_depth = scene.table_depth.copy()
    depth = complete_depth(scene.create_prediction(with_relative_depth), sensor_depth, scene.intrinsics)
    assert scene.compute_rmse(sensor_depth) > 0.1
    assert scene.compute_rmse(depth) < 0.005
    assert np.array_equal(depth[~scene.glass], sensor_depth[~scene.glass])
    assert np.array_equal(sensor_depth, scene.table_depth)


def test_completion_tolerates_noise_holes_and_wrong_readings_beside_the_glass(scene):
    rng = np.random.default_rng(0)
    sensor_depth = scene.table_depth + rng.normal(0, 0.002, scene.depth.shape)
    is_wrong = dilate_mask(scene.glass, 2) & ~scene.glass & (np.arange(192) % 16 < 6)
    sensor_depth[is_wrong] *= 1.3
    sensor_depth[100:130, 10:40] = np.nan
    sensor_depth[:5] = np.inf
    sensor_depth[rng.random(scene.depth.shape) < 0.05] = 0
    depth = complete_depth(scene.create_prediction(), sensor_depth, scene.intrinsics)
    assert scene.compute_rmse(depth) < 0.008
    assert np.abs(depth / scene.depth - 1)[~scene.glass].max() < 0.03


@pytest.mark.parametrize("wall_row", [60, 72])
def test_glass_behind_a_wall_is_not_pulled_forward_to_it(scene, wall_row):
    """The wall hides the cylinder's base, as the near wall of a bin does, and is 0.2 m in front of it."""
    is_wall = np.broadcast_to(np.arange(144)[:, None] >= wall_row, scene.glass.shape)
    hidden = dataclasses.replace(
        scene,
        depth=np.where(is_wall, np.float32(0.25), scene.depth),
        normal=np.where(is_wall[..., None], np.float32([0, 0, 1]), scene.normal),
        glass=scene.glass & ~is_wall,
    )
    depth = complete_depth(hidden.create_prediction(), hidden.depth * ~hidden.glass, hidden.intrinsics)
    # Without a visible contact, the data only place the glass between the wall and the table behind it.
    true_mean, table_mean = (values[hidden.glass].mean() for values in (hidden.depth, hidden.table_depth))
    assert true_mean - 0.05 < depth[hidden.glass].mean() < table_mean


def test_completion_from_normals_and_a_given_mask_finds_the_base(scene):
    depth = complete_depth(Prediction(scene.normal), scene.table_depth, scene.intrinsics, scene.glass)
    assert scene.compute_rmse(depth) < 0.02


def test_completion_without_mask_or_readings_raises(scene):
    with pytest.raises(UserError, match="needs a glass mask"):
        complete_depth(Prediction(scene.normal), scene.table_depth, scene.intrinsics)
    with pytest.raises(UserError, match="too few readings"):
        complete_depth(scene.create_prediction(), scene.depth * scene.glass, scene.intrinsics)


def test_estimate_depth_removes_ripples_of_the_relative_depth(scene):
    prediction = scene.create_prediction(with_relative_depth=True)
    prediction.auxiliary[..., 1] += 0.05 * np.sin(np.arange(192) / 4)
    ratios = estimate_depth(prediction, scene.intrinsics) / scene.depth * np.median(scene.depth)
    assert np.abs(ratios - 1).mean() < 0.005


def test_mesh_lies_on_the_surfaces_covers_the_image_and_bridges_no_step(scene):
    mesh = create_mesh(scene.depth, scene.normal, scene.intrinsics, max_side=96)
    heights = (mesh.vertices - BASE) @ UP
    radii = np.linalg.norm(mesh.vertices - BASE - heights[:, None] * UP, axis=1)
    to_cylinder = np.abs(np.maximum(radii - RADIUS, heights - HEIGHT))
    assert np.minimum(np.abs(heights), to_cylinder).max() < 0.006
    assert np.ptp(heights[mesh.faces], axis=1).max() < 0.025
    pixels = (mesh.vertices * (1, -1, -1)) @ scene.intrinsics.T
    np.testing.assert_allclose(pixels[:, :2] / pixels[:, 2:], (mesh.uv * (1, -1) + (0, 1)) * (192, 144), atol=1e-3)
    u, v = mesh.uv[mesh.faces].T
    signed_areas = (u * np.roll(v, -1, axis=0) - v * np.roll(u, -1, axis=0)).sum(axis=0) / 2
    assert signed_areas.min() > 0
    assert signed_areas.sum() == pytest.approx(1, abs=1e-3)


def test_mesh_of_a_plane_shares_all_vertices_and_omits_pixels_without_depth(scene):
    depth = scene.table_depth.copy()
    depth[:44] = 0
    mesh = create_mesh(depth, np.broadcast_to(UP, scene.normal.shape), scene.intrinsics, max_side=48)
    assert (len(mesh.faces), len(mesh.vertices)) == (25 * 48, 26 * 49)


def test_ply_mesh_opens_in_trimesh(scene, tmp_path):
    mesh = create_mesh(scene.depth, scene.normal, scene.intrinsics, max_side=24)
    colors = np.random.default_rng(0).integers(0, 256, mesh.vertices.shape, np.uint8)
    write_ply(tmp_path / "mesh.ply", mesh.vertices, mesh.normals, colors, mesh.triangulate())
    loaded = trimesh.load(tmp_path / "mesh.ply", process=False)
    assert np.array_equal(loaded.vertices, mesh.vertices)
    assert np.array_equal(loaded.visual.vertex_colors[:, :3], colors)
    np.testing.assert_allclose(loaded.vertex_normals, mesh.normals, atol=1e-6)
    assert np.median(loaded.face_normals @ UP) > 0.99


@pytest.mark.parametrize("radius", [0, 1, 2, 7, 8, 30])
def test_dilate_mask_matches_scipy(radius):
    mask = np.random.default_rng(0).random((50, 71)) < 0.003
    assert np.array_equal(dilate_mask(mask, radius), maximum_filter(mask, 2 * radius + 1, mode="constant"))
