"""Axis conventions, normal map encodings, plane fits, occlusion boundaries and splits."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.synthetic import compute_angle_degrees, compute_reference_rays

from transnormal2_core.dataset import storage
from transnormal2_core.imaging import axes, camera, edges, image_io


def test_convert_axes_flips_the_documented_signs():
    opengl_vector = np.array([1, 2, 3], np.float32)
    assert axes.convert_axes(opengl_vector, "transnormal").tolist() == [-1, 2, 3]
    assert axes.convert_axes(opengl_vector, "opencv").tolist() == [1, -2, -3]


def test_encode_normals_maps_signed_range_to_uint8():
    assert axes.encode_normals(np.array([-1.0, 0, 1])).tolist() == [0, 128, 255]


@pytest.mark.parametrize(("suffix", "tolerance_degrees"), [(".png", 0.4), (".exr", 1e-4), (".npy", 1e-4)])
@settings(derandomize=True, deadline=None, database=None, max_examples=4)
@given(st.integers(0, 2**32), st.sampled_from(list(axes.AXIS_SIGNS)))
def test_normals_round_trip_in_each_format_and_convention(
    tmp_path_factory, suffix, tolerance_degrees, seed, axis_convention
):
    expected = axes.normalize_vectors(np.random.default_rng(seed).normal(size=(9, 7, 3)))
    expected[0] = 0
    path = tmp_path_factory.mktemp("normals") / f"normal{suffix}"
    image_io.write_normals(path, expected, axis_convention)
    actual = image_io.read_normals(path, axis_convention)
    assert not actual[0].any()
    assert compute_angle_degrees(actual, expected)[1:].max() < tolerance_degrees


def test_fit_normals_ignores_depth_discontinuity():
    expected = np.array([0.3, 0.4, np.sqrt(0.75)])
    depth = -4 / (compute_reference_rays(40, 30, 50, 50, 20, 15) @ expected)
    depth[:, 20:] *= 2
    actual = camera.fit_normals(depth, np.array([[50, 0, 20], [0, 50, 15]]))
    assert compute_angle_degrees(actual, expected).max() < 0.1


def test_occlusion_boundaries_mark_steps_but_not_slopes_or_creases():
    rays = compute_reference_rays(60, 40, 50, 50, 30, 20)
    floor_depth = np.where(rays[..., 1] < 0, -0.3 / rays[..., 1], np.inf)
    depth = np.minimum(floor_depth, 4).astype(np.float32)  # A floor at a grazing angle meets a wall.
    assert not edges.find_occlusion_boundaries(depth).any()
    box = np.zeros(depth.shape, bool)
    box[5:15, 10:30] = True
    eroded = ~edges.dilate_mask(~box)
    dilated = np.roll(box, 1, 0) | np.roll(box, -1, 0) | np.roll(box, 1, 1) | np.roll(box, -1, 1)
    for box_depth in (3.9, 0):
        boundary = edges.find_occlusion_boundaries(np.where(box, np.float32(box_depth), depth))
        assert np.array_equal(boundary, dilated & ~eroded)


def test_assign_split_matches_requested_fractions():
    counts = Counter(storage.assign_split(scene_index, 0.1, 0.2) for scene_index in range(1000))
    assert [counts[name] for name in storage.SPLITS] == pytest.approx([700, 100, 200], abs=2)
