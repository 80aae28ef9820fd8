"""Optical flow and flicker reduction, on motion that is known exactly."""

import cv2
import numpy as np
import pytest
from support.synthetic import compute_angle_degrees

from transnormal2_core.imaging import axes
from transnormal2_core.predictors.prediction import Prediction
from transnormal2_core.video.optical_flow import estimate_flow
from transnormal2_core.video.temporal_filter import TemporalFilter

HEIGHT = 96
WIDTH = 128


def make_smooth_noise(rng, channel_count, cell_size, width=WIDTH):
    cells = rng.random((HEIGHT // cell_size, width // cell_size, channel_count), np.float32)
    return cv2.resize(cells, (width, HEIGHT), interpolation=cv2.INTER_CUBIC).clip(0, 1)


def make_texture(seed, width=WIDTH):
    rng = np.random.default_rng(seed)
    return 0.3 * make_smooth_noise(rng, 3, 4, width) + 0.7 * make_smooth_noise(rng, 3, 24, width)


def make_normals(seed, width=WIDTH):
    return axes.normalize_vectors(make_smooth_noise(np.random.default_rng(seed), 3, 12, width) - (0.5, 0.5, -0.5))


def filter_normals(images, normal_maps):
    temporal_filter = TemporalFilter()
    pairs = zip(images, normal_maps, strict=True)
    return np.array([temporal_filter.filter_frame(image, Prediction(normals)).normal for image, normals in pairs])


def test_flow_recovers_rotation_and_shift_despite_exposure_change():
    target = make_texture(0).mean(axis=2)
    transform = cv2.getRotationMatrix2D((64, 48), 3, 1) + np.array([[0, 0, 9], [0, 0, -4]])
    source = cv2.warpAffine(
        target, transform, (WIDTH, HEIGHT), flags=cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP, borderMode=cv2.BORDER_REFLECT
    )
    positions = np.dstack(np.meshgrid(np.arange(WIDTH), np.arange(HEIGHT)))
    expected = positions @ transform[:, :2].T + transform[:, 2] - positions
    errors = np.linalg.norm(estimate_flow(0.7 * source, target) - expected, axis=2)
    assert errors[16:-16, 16:-16].mean() < 0.3


@pytest.mark.parametrize("scale", [1, 5])
def test_filter_reduces_flicker_and_error_during_a_pan(scale):
    def enlarge_frames(frames):
        return np.array([cv2.resize(frame, None, fx=scale, fy=scale) for frame in frames])

    texture = make_texture(0, 2 * WIDTH)
    normals = make_normals(1, 2 * WIDTH)
    windows = [np.s_[:, 4 * index : 4 * index + WIDTH] for index in range(10)]
    expected = np.array([normals[window] for window in windows])
    rng = np.random.default_rng(2)
    noisy = axes.normalize_vectors([frame + 0.4 * (make_smooth_noise(rng, 3, 16) - 0.5) for frame in expected])
    filtered = filter_normals(enlarge_frames(texture[window] for window in windows), enlarge_frames(noisy))
    filtered = filtered[:, scale // 2 :: scale, scale // 2 :: scale]

    def measure_flicker(frames):
        return compute_angle_degrees(frames[4:-1, :, 4:], frames[5:, :, :-4]).mean()

    assert measure_flicker(filtered) < 0.45 * measure_flicker(noisy)
    assert compute_angle_degrees(filtered, expected)[5:].mean() < 0.6 * compute_angle_degrees(noisy, expected).mean()


def test_filter_leaves_no_trail_behind_a_moving_object():
    images = np.array([make_texture(0)] * 8)
    expected = np.tile(np.float32([0, 0.6, 0.8]), (8, HEIGHT, WIDTH, 1))
    for index in range(8):
        window = np.s_[index, 30:60, 10 + 6 * index : 40 + 6 * index]
        images[window] = make_texture(1)[:30, :30]
        expected[window] = (0.6, 0, 0.8)  # 50 degrees from the background.
    errors = compute_angle_degrees(filter_normals(images, expected), expected)[-1]
    assert errors[30:60, 28:52].mean() < 2.5  # Where the object was in the last four frames.
    assert errors[30:60, 52:82].mean() < 2.5


def test_filter_does_not_lag_behind_a_steady_rotation():
    rotations = [cv2.Rodrigues(np.radians([0.0, 2.0 * index - 20, 0.0]))[0] for index in range(20)]
    expected = np.float32([make_normals(1) @ rotation.T for rotation in rotations])
    filtered = filter_normals([make_texture(0)] * 20, expected)
    assert compute_angle_degrees(filtered[-1], expected[-1]).mean() < 0.5  # A plain average would lag by 6 degrees.


def test_filter_forgets_the_previous_shot_at_a_cut():
    filtered = filter_normals([make_texture(0), make_texture(1)], [make_normals(0), make_normals(1)])
    assert np.array_equal(filtered[1], make_normals(1))


def test_filter_suppresses_a_single_frame_of_false_glass():
    temporal_filter = TemporalFilter()
    mask = np.zeros((HEIGHT, WIDTH), bool)
    mask[10:40, 10:40] = True
    temporal_filter.filter_frame(make_texture(0), Prediction(make_normals(0), mask))
    flickering_mask = mask | np.roll(mask, 50, axis=1)
    filtered_mask = temporal_filter.filter_frame(
        make_texture(0), Prediction(make_normals(0), flickering_mask)
    ).transparent
    assert filtered_mask[mask].all()
    assert not filtered_mask[12:38, 62:88].any()


@pytest.mark.parametrize("size", [(1, 1), (3, 700), (401, 333)])
def test_filter_keeps_constant_input_of_any_size_unchanged(size):
    normals = np.tile(np.float32([0, 0.6, 0.8]), (3, *size, 1))
    assert np.abs(filter_normals(np.zeros((3, *size, 3), np.float32), normals) - normals).max() < 1e-4
