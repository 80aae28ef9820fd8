"""Depth maps and camera files, as sensors and their tools write them."""

import json

import numpy as np
import OpenEXR
import pytest
from PIL import Image

from transnormal2_core.errors import UserError
from transnormal2_core.imaging.camera_files import CalibrationSource
from transnormal2_core.imaging.depth_files import read_depth, resample_depth, write_depth

METERS = np.array([[0.5, 0.0, 1.234], [2.0, 0.751, 0.0]], np.float32)
MILLIMETERS = np.array([[500, 0, 1234], [2000, 751, 65535]], np.uint16)
FLOATS = np.array([[0.5, np.nan, 1.234], [2.0, 0.751, np.inf]], np.float32)


def write_file(path, values):
    if path.suffix == ".npy":
        np.save(path, values)
    elif path.suffix == ".exr":
        OpenEXR.File({"type": OpenEXR.scanlineimage}, dict(values)).write(str(path))
    else:
        Image.fromarray(values).save(path)
    return path


@pytest.mark.parametrize(
    ("name", "values", "scale"),
    [
        ("millimeters.png", MILLIMETERS, None),
        ("millimeters.tif", MILLIMETERS, None),
        ("millimeters.npy", MILLIMETERS[..., None], None),
        ("tenths.png", (METERS * 10000).round().astype(np.uint16), 0.0001),
        ("meters.npy", FLOATS[None].astype(float), None),
        ("meters.tif", FLOATS, None),
        ("gray.exr", {"R": FLOATS, "G": FLOATS, "B": FLOATS}, None),
        ("blender.exr", {"Layer.Combined.R": METERS + 1, "Layer.Depth.Z": np.where(METERS, METERS, 1e10)}, None),
    ],
)
def test_read_depth_returns_meters_with_zero_for_no_reading(tmp_path, name, values, scale):
    np.testing.assert_allclose(read_depth(write_file(tmp_path / name, values), scale), METERS, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "values", "scale", "message"),
    [
        ("preview.png", np.full((2, 3), 90, np.uint8), None, "uint8"),
        ("normals.exr", {"R": METERS, "G": METERS + 1, "B": METERS}, None, "color image"),
        ("stack.npy", np.ones((5, 6, 7)), None, "shape"),
        ("millimeters.npy", METERS * 1000, None, "--depth-scale"),
        ("reciprocal.png", MILLIMETERS, 1000, "--depth-scale"),
    ],
)
def test_read_depth_rejects_other_images_and_wrong_units(tmp_path, name, values, scale, message):
    with pytest.raises(UserError, match=message):
        read_depth(write_file(tmp_path / name, values), scale)


def test_write_depth_stores_png_in_millimeters_without_overflow(tmp_path):
    write_depth(tmp_path / "depth.png", np.array([[0.7514, 0, 70]]))
    assert np.asarray(Image.open(tmp_path / "depth.png")).tolist() == [[751, 0, 0]]


def test_resample_depth_repeats_readings_and_rejects_other_aspect_ratios():
    assert np.array_equal(resample_depth(METERS, (4, 6)), METERS.repeat(2, axis=0).repeat(2, axis=1))
    with pytest.raises(UserError, match="3 x 2 and the image is 4 x 4"):
        resample_depth(METERS, (4, 4))


K = [615.5, 0.0, 322.25, 0.0, 616.0, 241.0, 0.0, 0.0, 1.0]
EXPECTED_MATRIX = [[615.5, 0, 322.75], [0, 616, 241.5], [0, 0, 1]]
REALSENSE = {"width": 640, "height": 480, "fx": 615.5, "fy": 616, "ppx": 322.25, "ppy": 241, "coeffs": [0] * 5}
CAMERA_FILES = {
    "realsense.json": json.dumps(REALSENSE, indent="\t"),
    "streams.json": json.dumps({"depth": REALSENSE | {"fx": 380}, "color": REALSENSE}),
    "realsense.csv": "Frame Info: \nType,Color\nResolution x,640\nResolution y,480\n\nIntrinsic:,\n"
    "Fx,615.500000\nFy,616.000000\nPPx,322.250000\nPPy,241.000000\nDistorsion,Inverse Brown Conrady\n",
    "ros.yaml": f"image_width: 640\nimage_height: 480\ncamera_matrix:\n  rows: 3\n  cols: 3\n  data: {K}\n",
    "ros1.txt": f"header:\n  seq: 3\nheight: 480\nwidth: 640\nK: {K}\nroi:\n  height: 0\n  width: 0\n---\n" * 2,
    "ros2.yaml": "height: 480\nwidth: 640\nk:\n" + "".join(f"- {value}\n" for value in K) + "---\n",
    "opencv.yml": f"%YAML:1.0\n---\ncamera_matrix: !!opencv-matrix\n   rows: 3\n   cols: 3\n   dt: d\n   data: {K}\n",
    "camera.json": json.dumps({"fx": 615.5, "fy": 616, "cx": 322.25, "cy": 241, "depth_scale": 0.1}),
    "scene_camera.json": json.dumps({"0": {"cam_K": K}, "1": {"cam_K": K}}),
    "open3d.json": json.dumps({"width": 640, "height": 480, "intrinsic_matrix": [*np.reshape(K, (3, 3)).T.flat]}),
    "cleargrasp.yaml": "xres: 640  # Width\nyres: 480\nfx: 615.5\nfy: 616\ncx: 322.25\ncy: 241\n",
    "cam_K.txt": "6.155e+02 0 322.25\n0 616 241\n0 0 1\n",
    "view.meta.json": json.dumps({"intrinsics": EXPECTED_MATRIX, "projection": "perspective", "camera_to_world": []}),
}


@pytest.mark.parametrize("name", CAMERA_FILES)
def test_camera_files_give_the_same_matrix_with_bom_and_crlf(tmp_path, name):
    (tmp_path / name).write_text(CAMERA_FILES[name], "utf-8-sig", newline="\r\n")
    matrix = CalibrationSource(tmp_path / name).get_calibration().create_matrix((480, 640))
    np.testing.assert_allclose(matrix, EXPECTED_MATRIX)


@pytest.mark.parametrize("text", ["615.5,616,322.25,241", "[615.5, 616, 322.25, 241]", "615.5 616 322.25 241", str(K)])
def test_typed_intrinsics_give_the_same_matrix(text):
    np.testing.assert_allclose(CalibrationSource(text).get_calibration().create_matrix((480, 640)), EXPECTED_MATRIX)


def test_calibration_scales_with_the_image_and_rejects_other_aspect_ratios(tmp_path):
    (tmp_path / "camera.json").write_text(json.dumps(REALSENSE))
    calibration = CalibrationSource(tmp_path / "camera.json").get_calibration()
    np.testing.assert_allclose(calibration.create_matrix((960, 1280))[:2], np.multiply(EXPECTED_MATRIX, 2)[:2])
    with pytest.raises(UserError, match="aspect ratios"):
        calibration.create_matrix((720, 1280))


def test_bop_scene_camera_is_selected_by_image_id(tmp_path):
    cameras = {"0": {"cam_K": K, "depth_scale": 1.0}, "7": {"cam_K": [700, *K[1:]], "depth_scale": 0.1}}
    (tmp_path / "scene_camera.json").write_text(json.dumps(cameras))
    source = CalibrationSource(tmp_path / "scene_camera.json")
    calibration = source.get_calibration(tmp_path / "000007.png")
    assert (calibration.fx, calibration.depth_scale) == (700, pytest.approx(0.0001))
    with pytest.raises(UserError, match="none for the id '000003'"):
        source.get_calibration(tmp_path / "000003.png")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("615,5,616,322,241", "got 5 number"),
        ("615,nan,322,241", "positive"),
        ("0.96,1.28,0.5,0.5", "do not fit"),
        ("921,921,642,359", "do not fit"),
        ("absent.yaml", "neither"),
    ],
)
def test_invalid_intrinsics_are_rejected(text, message):
    with pytest.raises(UserError, match=message):
        CalibrationSource(text).get_calibration().create_matrix((480, 640))


@pytest.mark.parametrize(
    ("content", "message"),
    [("fx: 615\nfy: 615\ncx: 320\n", "no 'cy'"), ("fx: 615,5\nfy: 1\ncx: 1\ncy: 1", "'615,5'"), ("a: [", "line 1")],
)
def test_invalid_camera_file_error_names_the_cause(tmp_path, content, message):
    (tmp_path / "camera.yaml").write_text(content)
    with pytest.raises(UserError, match=message):
        CalibrationSource(tmp_path / "camera.yaml")
