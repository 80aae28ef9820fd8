"""Each layout is written with other libraries than those that read it.

A layout's writer returns a path inside the dataset, and the number of pixels that are scored.
"""

import io
import json
import sys
import tarfile
from pathlib import Path

import cv2
import numpy as np
import OpenEXR
import pytest
from PIL import Image
from support.synthetic import compute_angle_degrees, compute_reference_rays

from transnormal2_core import readers
from transnormal2_core.errors import UserError
from transnormal2_core.readers import open_dataset

NORMAL = np.array([0.48, 0.6, 0.64])
OPENGL_NORMALS = np.tile(NORMAL, (12, 16, 1)).astype(np.float32)
TRANSNORMAL_NORMALS = OPENGL_NORMALS * np.float32([-1, 1, 1])
RGB = np.full((12, 16, 3), 99, np.uint8)
MASK = np.zeros((12, 16), np.uint8)
MASK[:, :4] = 255


def write_image(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".exr":
        OpenEXR.File({}, {"RGB": pixels}).write(str(path))
    else:
        cv2.imwrite(str(path), pixels[..., ::-1] if pixels.ndim == 3 else pixels)


def fill_first_row(values, fill_value):
    values = values.copy()
    values[0] = fill_value
    return values


def encode_transnormal_normals(dtype=np.uint8, fill_value=0):
    return fill_first_row(((TRANSNORMAL_NORMALS + 1) / 2 * np.iinfo(dtype).max).round().astype(dtype), fill_value)


def write_cleargrasp_synthetic(root):
    write_image(root / "cup/rgb-imgs/007-rgb.jpg", RGB)
    write_image(
        root / "cup/camera-normals/007-cameraNormals.exr", fill_first_row(OPENGL_NORMALS * 0.7, 0).astype(np.float16)
    )
    write_image(root / "cup/segmentation-masks/007-segmentation-mask.png", MASK)
    return "cup/camera-normals", 44


def write_cleargrasp_real(root):
    write_image(root / "d435/007-transparent-rgb-img.jpg", RGB)
    write_image(root / "d435/007-opaque-rgb-img.jpg", RGB)
    write_image(root / "d435/007-normals.exr", fill_first_row(OPENGL_NORMALS, -1))
    write_image(root / "d435/007-mask.png", MASK)
    return "d435", 44


def write_clearpose(root):
    for name, pixels in {
        "color": RGB,
        "rendered_normal": encode_transnormal_normals(),
        "rendered_mask": MASK,
        "normal_true": RGB,
    }.items():
        write_image(root / f"set2/scene1/000000-{name}.png", pixels)
    return "set2", 44


def write_dsine_16_bit(root):
    write_image(root / "scannet/s/0_img.png", RGB)
    write_image(root / "scannet/s/0_normal.png", encode_transnormal_normals(np.uint16))
    return "scannet/s", 176


def write_dsine_exr(root):
    write_image(root / "sintel/0_img.png", RGB)
    write_image(root / "sintel/0_normal.exr", fill_first_row(TRANSNORMAL_NORMALS, 0.2))
    return "sintel", 176


def write_hypersim(root):
    h5py = pytest.importorskip("h5py")  # It has no wheel for Python 3.15.
    write_image(root / "ai_001/images/scene_cam_00_final_preview/frame.0003.tonemap.jpg", RGB)
    (label_directory := root / "ai_001/images/scene_cam_00_geometry_hdf5").mkdir()
    with h5py.File(label_directory / "frame.0003.normal_cam.hdf5", "w") as file:
        file["dataset"] = fill_first_row(OPENGL_NORMALS * np.resize([1, -1], 16)[:, None], np.nan).astype(np.float16)
    return "ai_001/images/scene_cam_00_geometry_hdf5", 176


def write_virtual_kitti(root):
    write_image(root / "Scene01/fog/frames/rgb/Camera_1/rgb_00002.jpg", RGB)
    depth = -2500 / (compute_reference_rays(16, 12, 90, 90, 8, 6) @ NORMAL)
    write_image(
        root / "Scene01/fog/frames/depth/Camera_1/depth_00002.png",
        fill_first_row(depth.round().astype(np.uint16), 65535),
    )
    (root / "Scene01/fog/intrinsic.txt").write_text(
        "frame cameraID K[0,0] K[1,1] K[0,2] K[1,2]\n2 0 9 9 1 1\n2 1 90 90 7.5 5.5\n"
    )
    return "Scene01/fog/frames/rgb", 176


def write_tar(path, members):
    with tarfile.open(path, "w") as archive:
        for name, pixels in members.items():
            Image.fromarray(pixels).save(content := io.BytesIO(), "png")
            header = tarfile.TarInfo(name)
            header.size = content.tell()
            archive.addfile(header, io.BytesIO(content.getvalue()))


def write_tn_syn(root):
    fields = {
        "with_rgb": RGB,
        "with_normal": encode_transnormal_normals(fill_value=128),
        "with_mask_all": fill_first_row(MASK | 255, 0),
        "with_mask_transparent": MASK,
    }
    write_tar(root / "train-0.tar", {f"lab_view_1.{name}.png": pixels for name, pixels in fields.items()})
    return "train-0.tar", 176


@pytest.mark.parametrize(
    "write_layout",
    [
        write_cleargrasp_synthetic,
        write_cleargrasp_real,
        write_clearpose,
        write_dsine_16_bit,
        write_dsine_exr,
        write_hypersim,
        write_virtual_kitti,
        write_tn_syn,
    ],
)
def test_layout_is_read_from_root_and_from_inner_path(tmp_path, write_layout):
    inner_path, expected_pixel_count = write_layout(tmp_path)
    for path in (tmp_path, tmp_path / inner_path):
        (entry,) = open_dataset(path).entries
        sample = entry.read()
        assert sample.get_valid_mask().sum() == expected_pixel_count
        assert compute_angle_degrees(sample.normal, NORMAL)[sample.get_valid_mask()].max() < (
            0.01 if write_layout is write_dsine_16_bit else 0.4
        )
        assert sample.rgb == pytest.approx(99 / 255, abs=0.005)


def test_published_cleargrasp_files_have_upward_floor_and_sparse_masks(get_shared_path):
    entries = open_dataset(get_shared_path("samples/cleargrasp")).entries
    assert len(entries) == 3
    for entry in entries:
        sample = entry.read()
        floor = sample.normal[~sample.transparent & sample.normal.any(axis=2)].mean(axis=0)
        assert 0.005 < sample.get_valid_mask().mean() < 0.3
        assert floor[1] > 0 and floor[2] > 0


def test_unknown_layout_and_damaged_shards_are_rejected(tmp_path):
    with pytest.raises(UserError, match=r"known layout: ClearGrasp.*Hypersim.*Virtual KITTI"):
        open_dataset(tmp_path)
    write_tar(shard := tmp_path / "a.tar", {"../../escape.with_rgb.png": RGB})
    with pytest.raises(UserError, match="points outside"):
        open_dataset(shard)
    write_tn_syn(tmp_path)
    shard.write_bytes((tmp_path / "train-0.tar").read_bytes()[:2048])
    with pytest.raises(UserError, match="truncated"):
        open_dataset(shard)


def test_dsine_evaluates_test_split_and_skips_pickled_normals(cli, tmp_path):
    for name in ("nyuv2/train/0", "nyuv2/train/1", "nyuv2/test/2"):
        write_image(tmp_path / f"pack/{name}_img.png", RGB)
        write_image(tmp_path / f"pack/{name}_normal.png", encode_transnormal_normals())
    write_image(tmp_path / "pack/oasis/val/3_img.png", RGB)
    (tmp_path / "pack/oasis/val/3_normal.pkl").write_bytes(b"not read")
    write_image(tmp_path / "saved/nyuv2/test/2_img_normal.exr", OPENGL_NORMALS)
    assert [entry.split for entry in open_dataset(tmp_path / "pack").entries] == ["test", "train", "train"]
    status, output = cli("evaluate", tmp_path / "pack", "--predictions", tmp_path / "saved")
    assert (status, "1 image(s)" in output, "1 sample(s) of OASIS" in output) == (0, True, True)


def test_unprepared_clearpose_is_rejected_with_advice(tmp_path):
    for name in ("color", "normal_true"):
        write_image(tmp_path / f"set2/scene1/000000-{name}.png", RGB)
    with pytest.raises(UserError, match=r"prepare_clearpose\.py"):
        open_dataset(tmp_path)


def test_tn_syn_drops_alpha_thresholds_masks_and_accepts_key_list(cli, tmp_path):
    fields = {
        "with_rgb": np.dstack([RGB, 0 * MASK]),
        "with_normal": encode_transnormal_normals(),
        "with_mask_all": MASK | 255,
        "with_mask_transparent": MASK | 100,
    }
    (data := tmp_path / "data").mkdir()
    write_tar(data / "a.tar", {f"lab_view_{view}.{name}.png": fields[name] for view in (1, 2) for name in fields})
    sample = open_dataset(data).entries[0].read()
    assert sample.rgb == pytest.approx(99 / 255)
    assert np.array_equal(sample.transparent, MASK > 0)
    for view in (1, 2):
        write_image(tmp_path / f"saved/lab_view_{view}.with_rgb_normal.exr", OPENGL_NORMALS)
    arguments = ["evaluate", data, "--predictions", tmp_path / "saved"]
    assert "395 test views" in cli(*arguments)[1]
    (keys := tmp_path / "keys.txt").write_bytes(b"\xef\xbb\xbflab_view_2 \r\n\r\n")
    status, output = cli(*arguments, "--keys", keys)
    assert (status, "1 image(s)" in output, "395 test views" in output) == (0, True, False)
    keys.write_text("lab_view_3")
    assert "such as 'lab_view_3'" in cli(*arguments, "--keys", keys)[1]


def write_cleargrasp_splits(root):
    """Write one frame into each kind of directory of the published archives, and return the splits by directory."""
    splits = {
        "cleargrasp-dataset-train/cup-train": "train",
        "cleargrasp-dataset-test-val/synthetic-val/cup-val": "val",
        "cleargrasp-dataset-test-val/synthetic-test/star-test": "test",
        "copied/heart-train": "train",
        "cleargrasp-dataset-test-val/renamed": None,
    }
    for directory in splits:
        write_cleargrasp_synthetic(root / "source")
        (root / directory).parent.mkdir(parents=True, exist_ok=True)
        (root / "source/cup").rename(root / directory)
    for split in ("val", "test"):
        write_cleargrasp_real(root / f"cleargrasp-dataset-test-val/real-{split}")
        splits[f"cleargrasp-dataset-test-val/real-{split}/d435"] = split
    return splits


def test_cleargrasp_split_comes_from_directory_names(tmp_path):
    for directory, expected_split in write_cleargrasp_splits(tmp_path).items():
        assert [entry.split for entry in open_dataset(tmp_path / directory).entries] == [expected_split]


@pytest.mark.parametrize(("options", "expected_count"), [((), 5), (("--split", "test"), 2), (("--split", "train"), 2)])
def test_evaluate_omits_cleargrasp_train_split_unless_requested(cli, tmp_path, options, expected_count):
    write_cleargrasp_splits(tmp_path / "data")
    dataset = open_dataset(tmp_path / "data")
    for entry in dataset.entries:
        write_image(tmp_path / f"saved/{dataset.get_entry_name(entry)}_normal.exr", OPENGL_NORMALS)
    json_path = tmp_path / "scores.json"
    assert cli("evaluate", dataset.root, "--predictions", tmp_path / "saved", "--json", json_path, *options)[0] == 0
    assert len(json.loads(json_path.read_text())["images"]) == expected_count


def test_documented_reader_works_as_one_new_module(tmp_path, monkeypatch):
    manual = (Path(__file__).parents[2] / "docs/dataset.md").read_text()
    source = manual.partition("## Adding a reader")[2].partition("```python\n")[2].partition("```")[0]
    (tmp_path / "my_dataset.py").write_text(source)
    monkeypatch.setattr(readers, "__path__", [*readers.__path__, str(tmp_path)])
    write_image(tmp_path / "data/kitchen/0001_photo.png", RGB)
    write_image(tmp_path / "data/kitchen/0001_normals.exr", OPENGL_NORMALS * np.float32([1, -1, -1]))
    try:
        (entry,) = open_dataset(tmp_path / "data").entries
    finally:
        sys.modules.pop(f"{readers.__name__}.my_dataset", None)
    assert compute_angle_degrees(entry.read().normal, NORMAL).max() < 0.01
