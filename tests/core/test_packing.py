"""`check` and `pack` on a synthetic dataset."""

import io
import json
import shutil

import numpy as np
import pytest
import webdataset
from PIL import Image
from pycocotools import mask as rle
from pycocotools.coco import COCO
from support.synthetic import compute_angle_degrees

from transnormal2_core.dataset import storage
from transnormal2_core.imaging import image_io
from transnormal2_core.readers import open_dataset

KEY = "scene_000002/view_0001"


def make_image_editor(transform, dtype="float"):
    return lambda path: image_io.write_image(path, transform(image_io.read_image(path, dtype)))


def write_unequal_depth_channels(path):
    image_io.write_image(path, image_io.read_image(path) * np.float32([1, 2]), ("Y", "Z"))


def get_splits_by_scene(root):
    return {entry.image.parent.name: entry.split for entry in open_dataset(root).entries}


def add_render_mismatch(path):
    path.write_text(json.dumps({**json.loads(path.read_text()), "render_mismatch": {"depth": 0.02, "transparent": 0}}))


@pytest.mark.parametrize(
    ("field", "damage_file", "message"),
    [
        ("meta.json", lambda path: path.unlink(), "missing"),
        ("depth.exr", lambda path: path.unlink(), "does not exist"),
        ("rgb.png", lambda path: path.write_bytes(path.read_bytes()[:-40]), "truncated"),
        ("normal.exr", lambda path: path.write_bytes(path.read_bytes()[:-40]), "truncated"),
        ("meta.json", lambda path: path.write_text("{}"), "lacks a value"),
        ("meta.json", add_render_mismatch, "another surface than the labels on 2.0%"),
        ("normal.exr", make_image_editor(lambda normal: normal * 0.9), "unit length"),
        ("normal.exr", make_image_editor(lambda normal: np.roll(normal, 1, axis=2)), "disagree with the depth"),
        ("instance.png", make_image_editor(np.fliplr, "uint16"), "opaque object"),
        ("instance.png", make_image_editor(lambda ids: ids * 2, "uint16"), "disagree"),
        ("transparent.png", make_image_editor(lambda mask: mask * 0, "uint8"), "not the mask"),
        ("transparent.png", make_image_editor(lambda mask: mask // 2, "uint8"), "other than 0 and 255"),
        ("depth.exr", make_image_editor(lambda depth: np.full_like(depth[..., :1], np.nan)), "not finite"),
        ("depth.exr", write_unequal_depth_channels, "channels Y and Z of depth.exr differ"),
        ("changed_rgb.png", make_image_editor(lambda rgb: rgb[1:], "uint8"), "shape"),
    ],
)
def test_check_reports_damaged_sample(cli, sphere_dataset, tmp_path, field, damage_file, message):
    root = shutil.copytree(sphere_dataset, tmp_path / "data")
    damage_file(storage.get_field_path(root, KEY, field))
    status, output = cli("check", root)
    assert status == 1
    assert f"{KEY}: " in output
    assert message in output


def test_check_accepts_intact_dataset(cli, sphere_dataset):
    status, output = cli("check", sphere_dataset)
    assert status == 0
    assert "All 24 samples" in output


@pytest.mark.parametrize("pack_format", ["webdataset", "tn-syn"])
def test_shards_are_readable_by_webdataset_and_open_dataset(cli, sphere_dataset, tmp_path, pack_format):
    assert cli("pack", sphere_dataset, "--out", tmp_path, "--format", pack_format, "--per-shard", 5)[0] == 0
    samples = {
        sample["__key__"]: sample
        for sample in webdataset.WebDataset(sorted(map(str, tmp_path.glob("*.tar"))), shardshuffle=False)
    }
    assert sorted(samples) == storage.list_sample_keys(sphere_dataset)
    expected = storage.read_labels(sphere_dataset, KEY)
    if pack_format == "tn-syn":
        stored = np.array(Image.open(io.BytesIO(samples[KEY]["with_normal.png"])))
        assert compute_angle_degrees((stored / 127.5 - 1) * (-1, 1, 1), expected.normal)[2:].max() < 0.4
        assert (stored[:2] == 128).all()
        assert json.loads(samples[KEY]["meta.json"])["view_id"] == 1
    else:
        assert samples[KEY]["normal.exr"] == storage.get_field_path(sphere_dataset, KEY, "normal.exr").read_bytes()
    assert get_splits_by_scene(tmp_path) == get_splits_by_scene(sphere_dataset)
    sample = next(entry for entry in open_dataset(tmp_path).entries if KEY in str(entry.image)).read()
    assert compute_angle_degrees(sample.normal, expected.normal).max() < 0.4
    assert sample.changed is not None


def test_pack_resumes_and_rejects_foreign_output_directory(cli, sphere_dataset, tmp_path):
    cli("pack", sphere_dataset, "--out", tmp_path, "--per-shard", 5)
    expected_contents = {file: file.read_bytes() for file in tmp_path.iterdir()}
    (tmp_path / "train-000001.tar").unlink()
    cli("pack", sphere_dataset, "--out", tmp_path, "--per-shard", 5)
    assert (
        cli("pack", sphere_dataset, "--out", tmp_path, "--format", "tn-syn")[0]
        == cli("pack", sphere_dataset, "--out", sphere_dataset)[0]
        == 1
    )
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == expected_contents


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_coco_masks_boxes_and_areas_match_pycocotools(cli, sphere_dataset, tmp_path):
    assert cli("pack", sphere_dataset, "--out", tmp_path, "--format", "coco")[0] == 0
    coco = COCO(tmp_path / "annotations.json")
    assert len(coco.anns) == 48
    for annotation in coco.anns.values():
        name = coco.imgs[annotation["image_id"]]["file_name"]
        assert (tmp_path / name).is_file()
        assert np.array_equal(
            coco.annToMask(annotation),
            storage.read_labels(sphere_dataset, name.split(".")[0]).instance == annotation["instance_id"],
        )
        assert (rle.toBbox(coco.annToRLE(annotation)).tolist(), rle.area(coco.annToRLE(annotation))) == (
            annotation["bbox"],
            annotation["area"],
        )
