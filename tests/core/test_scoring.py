"""The metrics against numpy, OpenCV and formulas, and the `evaluate` command on saved predictions."""

import csv
import json
import shutil

import cv2
import numpy as np
import pytest
from support.synthetic import compute_angle_degrees

from transnormal2_core.dataset import storage
from transnormal2_core.imaging import axes, edges, image_io, metrics


def test_error_histogram_summary_matches_numpy():
    errors = np.random.default_rng(0).gamma(2, 8, 20_001).astype(np.float32)
    errors[:500] = 7.5  # Exactly at a threshold, which is exclusive.
    histogram = metrics.ErrorHistogram()
    for chunk in np.split(errors, [10, 15_000]):
        histogram.add_errors(chunk)
    expected = {
        "mean": errors.mean(),
        "median": np.median(errors),
        "rmse": np.sqrt((errors**2).mean()),
        "pixels": 20_001,
    }
    expected |= {f"under_{threshold}": 100 * (errors < threshold).mean() for threshold in (5, 7.5, 11.25, 22.5, 30)}
    assert histogram.compute_summary() == pytest.approx(expected, abs=6e-4)


def test_angular_errors_are_exact_near_0_and_180_degrees():
    expected = [0, 0.001, 90, 179.9]
    angles = np.radians(expected)
    vectors = np.column_stack([np.sin(angles), 0 * angles, np.cos(angles)]).astype(np.float32)
    assert metrics.compute_angular_errors(vectors, np.float32([0, 0, 1])) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("blur_sigma", [1, 2])
def test_edge_mask_matches_opencv(blur_sigma):
    rgb = cv2.GaussianBlur(np.random.default_rng(blur_sigma).normal(size=(120, 150, 3)), (0, 0), blur_sigma)
    rgb = (128 + 50 * rgb / rgb.std()).clip(0, 255).astype(np.uint8)
    rgb[30:60, 40:90] = 250
    expected = cv2.dilate(cv2.Canny(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), 50, 150), np.ones((3, 3))) > 0
    assert 0.05 < expected.mean() < 0.95
    assert np.array_equal(edges.compute_edge_mask(rgb), expected)


def save_predictions(dataset_root, directory, transform_normals, axis_convention="opengl"):
    for key in storage.list_sample_keys(dataset_root):
        normals = transform_normals(storage.read_labels(dataset_root, key).normal)
        image_io.write_normals(directory / f"{key}.rgb_normal.npy", normals, axis_convention)
    return directory


def make_constant_normals(normals):
    return np.broadcast_to(np.float32([0, 0, 1]), normals.shape)


def test_evaluate_scores_constant_prediction_as_computed_directly(cli, sphere_dataset, tmp_path):
    directory = save_predictions(sphere_dataset, tmp_path / "constant", make_constant_normals, "opencv")
    status, _ = cli(
        "evaluate", sphere_dataset, "--predictions", directory, "--axes", "opencv", "--json", tmp_path / "s.json"
    )
    assert status == 0
    result = json.loads((tmp_path / "s.json").read_text())
    all_labels = [storage.read_labels(sphere_dataset, key) for key in storage.list_sample_keys(sphere_dataset)]
    glass_errors = np.concatenate(
        [compute_angle_degrees(labels.normal, [0, 0, 1])[labels.transparent] for labels in all_labels]
    )
    pixel_count = 24 * 64 * 46  # The top two rows have no surface.
    regions = result["regions"]
    assert len(result["images"]) == 24
    assert regions["all"]["pixels"] == regions["edge"]["pixels"] + regions["non_edge"]["pixels"] == pixel_count
    assert regions["all"]["mean"] == pytest.approx(glass_errors.sum() / pixel_count, abs=1e-3)
    for score in (regions["transparent"], result["families"]["ball"], result["materials"]["clear"]):
        assert score["mean"] == pytest.approx(glass_errors.mean(), abs=1e-3)
    assert result["warnings"] == []


def test_evaluate_warns_of_wrong_axes(cli, sphere_dataset, tmp_path):
    directory = save_predictions(sphere_dataset, tmp_path / "saved", np.copy, "transnormal")
    _, output = cli("evaluate", sphere_dataset, "--predictions", directory)
    assert (
        "warning: saved: The axes look wrong: flipping x would reduce the error by 100 %. Try --axes transnormal"
        in output
    )


def test_evaluate_matches_subdirectory_and_reports_missing_prediction(cli, sphere_dataset, tmp_path):
    directory = save_predictions(sphere_dataset, tmp_path / "saved", np.copy)
    assert cli("evaluate", sphere_dataset / "scene_000003", "--predictions", directory)[0] == 0
    (directory / "scene_000003/view_0001.rgb_normal.npy").unlink()
    status, output = cli("evaluate", sphere_dataset, "--predictions", directory)
    assert status == 1
    assert "lacks 1 of 24 predictions, such as scene_000003/view_0001.rgb_normal.png" in output


def test_report_escapes_names_and_replaces_only_earlier_reports(cli, tmp_path):
    name = '=cmd()<img src=x onerror="alert(1)">'
    normals = axes.normalize_vectors(np.ones((8, 8, 3)))
    image_io.write_image(tmp_path / f"data/{name}_img.png", np.zeros((8, 8, 3), np.uint8))
    image_io.write_normals(tmp_path / f"data/{name}_normal.png", normals)
    image_io.write_normals(tmp_path / f"one/{name}_img_normal.exr", normals[:4, :4])
    shutil.copytree(tmp_path / "one", tmp_path / "two")
    arguments = ["evaluate", tmp_path / "data", "--predictions", tmp_path / "one", "--predictions", tmp_path / "two"]
    report_directory = tmp_path / "report"
    page_path = report_directory / "report.html"
    for _ in range(2):
        assert cli(*arguments, "--report", report_directory)[0] == 0
    assert "<img src=x" not in page_path.read_text()
    rows = csv.DictReader((report_directory / "images.csv").read_text().splitlines())
    assert [row["name"][:6] for row in rows] == ["'=cmd("] * 2
    assert len(json.loads((report_directory / "metrics.json").read_text())["models"]) == 2
    page_path.write_text("the user's page")
    assert cli(*arguments, "--report", report_directory)[0] == 1
    assert page_path.read_text() == "the user's page"
