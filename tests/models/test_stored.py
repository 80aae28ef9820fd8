"""Files of each released format version, in tests/stored. They are never rewritten: a later release must open them."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from support.synthetic import compute_angle_degrees

from datagen.recipe import load_recipe, recipe_from_dict
from transnormal2_core import load_predictor
from transnormal2_core.dataset import storage
from transnormal2_core.dataset.integrity import check_dataset
from transnormal2_core.readers import open_dataset
from transnormal2_core.training import config

V1 = Path(__file__).parents[1] / "stored" / "v1"
IMAGE = V1 / "dataset/scene_000000/view_0000.rgb.png"


def test_stored_dataset_passes_check_and_matches_its_recipe():
    assert check_dataset(V1 / "dataset") == (1, [])
    assert open_dataset(V1 / "dataset").entries[0].read().transparent.any()
    assert load_recipe(V1 / "recipe.toml") == recipe_from_dict(storage.read_manifest(V1 / "dataset")["recipe"])


def test_stored_checkpoint_predicts_its_recorded_normals():
    normal = load_predictor(V1 / "lite", base_model=str(V1 / "backbone"), device="cpu")(IMAGE).normal
    assert compute_angle_degrees(normal, np.load(V1 / "lite-normals.npy")).max() < 0.05
    assert config.load_train_config(True, V1 / "lite/training.toml").steps == 3


@pytest.mark.parametrize(
    ("name", "command"),
    [("dataset/dataset.json", ["check"]), ("lite/config.json", ["evaluate", V1 / "dataset", "--model"])],
)
def test_later_format_version_is_refused(cli, tmp_path, name, command):
    path = shutil.copytree(V1, tmp_path / "copy") / name
    path.write_text(path.read_text().replace('"format_version": 1', '"format_version": 2'))
    status, text = cli(*command, path.parent)
    assert status == 1
    assert "format version 2" in text
