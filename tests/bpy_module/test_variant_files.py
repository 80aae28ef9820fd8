"""The files of the geometric variants, through `generate`, `check`, `pack` and the contact sheet."""

import shutil
import tarfile

import numpy as np
import pytest
from support.generator_cli import SMALL_RENDER_OPTIONS, run_generate
from support.synthetic import compute_reference_rays

from transnormal2_core.dataset import fields, storage
from transnormal2_core.dataset.integrity import check_dataset
from transnormal2_core.dataset.shard_export import export_shards
from transnormal2_core.imaging import image_io

VARIANTS = ["flow", "layers", "sensor"]
KEY = "scene_000000/view_0000"


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    pytest.importorskip("cv2")
    directory = tmp_path_factory.mktemp("variants")
    recipe_path = directory / "recipe.toml"
    recipe_path.write_text('preset = "tabletop"\nscenes = 1\nviews = 2\nsamples = 1\ncamera.path = true\n')
    options = ("--recipe", recipe_path, "--variants", "layers,sensor", "--workers", 1, *SMALL_RENDER_OPTIONS)
    run_generate(directory / "data", *options)
    return directory / "data"


def test_fields_pass_check_and_appear_in_shards_and_contact_sheet(dataset, tmp_path):
    assert check_dataset(dataset) == (2, [])
    variant_fields = fields.list_variant_fields(VARIANTS)
    assert all(storage.read_sample_field(dataset, KEY, field).any() for field in variant_fields)
    export_shards(dataset, tmp_path, "webdataset", 10)
    with tarfile.open(tmp_path / "train-000000.tar") as archive:
        assert {f"{KEY}.{field}" for field in variant_fields} <= set(archive.getnames())
    assert image_io.read_image(dataset / "contact_sheet.jpg").shape[:2] == (400, 200 * (2 + len(variant_fields)))


@pytest.mark.parametrize(
    ("field", "corrupt", "message"),
    [
        ("layer3_depth.exr", lambda depth: depth / 2, "not behind glass of the previous layer"),
        ("layer2_normal.exr", lambda normal: normal / 2, "layer2_*: normals are not of unit length"),
        ("layer4_instance.png", np.ones_like, "belong to no surface"),
        ("thickness.exr", np.ones_like, "no second surface"),
        ("sensor_depth.exr", np.negative, "negative values"),
        ("flow.exr", lambda flow: flow * np.nan, "not finite"),
    ],
)
def test_check_reports_inconsistent_field(dataset, tmp_path, field, corrupt, message):
    root = shutil.copytree(dataset, tmp_path / "data")
    path = storage.get_field_path(root, KEY, field)
    fields.write_field(path, field, corrupt(fields.read_field(path, field)))
    assert any(message in error for error in check_dataset(root)[1])


def test_camera_path_flow_leads_to_the_same_surface_in_the_next_view(dataset):
    first, second = (storage.read_labels(dataset, storage.format_sample_key(0, index)) for index in (0, 1))
    flow = storage.read_sample_field(dataset, KEY, "flow.exr")
    rows, columns = np.nonzero(first.depth)
    poses = [storage.read_meta(dataset, storage.format_sample_key(0, index))["camera_to_world"] for index in (0, 1)]
    (fx, _, cx), (_, fy, cy), _ = storage.read_meta(dataset, KEY)["intrinsics"]
    rays = compute_reference_rays(*first.depth.shape[::-1], fx, fy, cx, cy)
    points = np.c_[(rays * first.depth[..., None])[rows, columns], np.ones(len(rows))]
    x, y, z, _ = np.linalg.inv(poses[1]) @ poses[0] @ points.T
    end_x = columns + 0.5 + flow[rows, columns, 0]
    end_y = rows + 0.5 + flow[rows, columns, 1]
    assert np.abs(flow).max() > 0.2
    assert end_x == pytest.approx(cx + fx * x / -z, abs=1e-3)
    assert end_y == pytest.approx(cy - fy * y / -z, abs=1e-3)
    next_depth = second.depth[end_y.astype(int).clip(0, 31), end_x.astype(int).clip(0, 47)]
    assert np.median(abs(next_depth / -z - 1)) < 0.01
