"""`NormalDataset`, compared with what Pillow and OpenEXR read from the same files."""

import json
import pickle
import shutil
import subprocess
import sys

import numpy as np
import OpenEXR
import pytest
from PIL import Image
from support.synthetic import compute_angle_degrees

from transnormal2_core import NormalDataset
from transnormal2_core.errors import UserError

KEY = "scene_000008/view_0001"  # The last sample of the split `val`.


def read_png(root, field):
    return np.array(Image.open(root / f"{KEY}.{field}.png"))


def read_exr(root, field, channel):
    return OpenEXR.File(str(root / f"{KEY}.{field}.exr")).channels()[channel].pixels


@pytest.mark.parametrize("is_packed", [False, True])
def test_item_equals_files_with_channels_first(cli, sphere_dataset, tmp_path, is_packed):
    if is_packed:
        assert cli("pack", sphere_dataset, "--out", tmp_path)[0] == 0
    expected = {
        "rgb": read_png(sphere_dataset, "rgb").transpose(2, 0, 1) / np.float32(255),
        "changed_rgb": read_png(sphere_dataset, "changed_rgb").transpose(2, 0, 1) / np.float32(255),
        "normal": read_exr(sphere_dataset, "normal", "RGB").transpose(2, 0, 1),
        "depth": read_exr(sphere_dataset, "depth", "Z"),
        "valid": read_exr(sphere_dataset, "depth", "Z") > 0,
        "instance": read_png(sphere_dataset, "instance").astype(np.int64),
        "transparent": read_png(sphere_dataset, "transparent") == 255,
        "intrinsics": np.float32(json.loads((sphere_dataset / f"{KEY}.meta.json").read_text())["intrinsics"]),
        "camera_to_world": np.eye(4, dtype=np.float32),
    }
    dataset = NormalDataset(str(tmp_path if is_packed else sphere_dataset), "val", list(expected))
    item = pickle.loads(pickle.dumps(dataset))[-1]
    assert len(dataset) == len(list(dataset)) == 2
    assert item.pop("name") == f"{KEY}.rgb"
    assert item.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_array_equal(item[name], values, strict=True, err_msg=name)


def test_other_layout_is_converted_to_opengl_axes(cli, sphere_dataset, tmp_path):
    assert cli("pack", sphere_dataset, "--out", tmp_path, "--format", "tn-syn")[0] == 0
    item = NormalDataset(tmp_path, "val", ("rgb", "normal", "valid"))[-1]
    errors = compute_angle_degrees(item["normal"].transpose(1, 2, 0), read_exr(sphere_dataset, "normal", "RGB"))
    assert errors[item["valid"]].max() < 0.4
    assert item["valid"].sum() == 46 * 64
    assert item["rgb"].shape == (3, 48, 64)
    with pytest.raises(UserError, match="no field 'intrinsics'"):
        NormalDataset(tmp_path, "val", ["intrinsics"])


def test_only_requested_files_are_read_and_errors_name_sample(sphere_dataset, tmp_path):
    root = shutil.copytree(sphere_dataset, tmp_path / "data")
    (root / f"{KEY}.normal.exr").write_bytes(b"damaged")
    assert NormalDataset(root, "val", "depth")[-1]["depth"].shape == (48, 64)
    with pytest.raises(UserError, match=r"view_0001\.normal\.exr is damaged"):
        NormalDataset(root, "val")[-1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"fields": ["normals"]}, "Did you mean 'normal'"),
        ({"fields": ["without_depth"]}, "no field 'without_depth'.*--variants without"),
        ({"split": "validation"}, "Unknown split 'validation'"),
        ({"split": "test"}, "no samples in the split 'test'"),
    ],
)
def test_invalid_arguments_are_rejected_by_constructor(sphere_dataset, arguments, message):
    with pytest.raises(UserError, match=message):
        NormalDataset(sphere_dataset, **arguments)


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_data_loader_with_worker_process_collates_every_sample(sphere_dataset):
    torch = pytest.importorskip("torch")
    dataset = NormalDataset(sphere_dataset, "train", ("rgb", "instance", "valid"))
    batches = list(torch.utils.data.DataLoader(dataset, batch_size=11, num_workers=1, timeout=120))
    assert len({name for batch in batches for name in batch["name"]}) == 22
    assert batches[0]["rgb"].shape == (11, 3, 48, 64)
    assert [batches[0][name].dtype for name in dataset.fields] == [torch.float32, torch.int64, torch.bool]


def test_importing_package_does_not_import_readers():
    script = "import sys, transnormal2_core; assert 'transnormal2_core.readers' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
