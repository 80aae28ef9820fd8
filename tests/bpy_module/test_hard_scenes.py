"""`generate --hard-for`, and the recipe key `scene_indices` in which it stores its selection."""

import dataclasses

import numpy as np
import pytest
from support.generator_cli import read_label_files
from support.synthetic import compute_angle_degrees

from datagen.asset_library import AssetLibrary
from datagen.blender.scene_context import create_context
from datagen.blender.undo_stack import UndoStack
from datagen.recipe import load_recipe
from datagen.run import hard_scenes
from datagen.run.sharding import Shard
from transnormal2_core import load_predictor
from transnormal2_core.cli import main
from transnormal2_core.dataset import storage
from transnormal2_core.dataset.integrity import check_dataset
from transnormal2_core.readers import open_dataset

RECIPE = 'preset = "isolated"\nseed = 4\nviews = 1\nwidth = 64\nheight = 48\nquality = "draft"\nsamples = 4\n'


@pytest.fixture
def generate(tmp_path, capsys):
    """Return a function that runs `generate` into `tmp_path / name`, checks its exit status, and returns stderr."""

    def run_command(name, *options, recipe_lines="", expected_status=0):
        (tmp_path / "recipe.toml").write_text(RECIPE + recipe_lines)
        arguments = ["--out", tmp_path / name, "--recipe", tmp_path / "recipe.toml", "--workers", 1, *options]
        status = main(["generate", *map(str, arguments)])
        output = capsys.readouterr().err
        assert status == expected_status, output
        return output

    return run_command


def test_worst_scene_is_selected_and_dataset_resumes_without_model(generate, tmp_path):
    pytest.importorskip("torch")
    generate("all", "--scenes", 6)
    predictor = load_predictor(device="cpu")
    samples = [entry.read() for entry in open_dataset(tmp_path / "all").entries]
    errors = [compute_angle_degrees(predictor(s.rgb).normal, s.normal)[s.transparent].mean() for s in samples]
    worst_indices = [int(np.argmax(errors[:3])), 3 + int(np.argmax(errors[3:]))]

    root = tmp_path / "hard"
    for scene_count in (1, 2):
        generate("hard", "--scenes", scene_count, "--hard-for", "lite", "--device", "cpu")
    assert storage.read_manifest(root)["recipe"]["scene_indices"] == worst_indices
    assert not (root / ".previews").exists()
    storage.get_field_path(root, storage.format_sample_key(worst_indices[1], 0), "normal.exr").unlink()
    generate("hard", "--scenes", 2)
    assert check_dataset(root) == (2, [])
    assert read_label_files(root).items() <= read_label_files(tmp_path / "all").items()

    assert "select more with --hard-for" in generate("hard", "--scenes", 3, expected_status=1)
    assert "other scene_indices" in generate("hard", recipe_lines="scene_indices = [9]", expected_status=1)
    assert "made without --hard-for" in generate("all", "--hard-for", "lite", expected_status=1)


def test_unknown_model_is_refused_before_any_preview(generate, tmp_path):
    assert "--hard-for" in generate("data", "--hard-for", tmp_path / "missing", expected_status=1)
    assert not (tmp_path / "data").exists()


def test_preview_has_the_camera_of_the_full_sample(scene):
    recipe = load_recipe(preset="tabletop", seed=2, width=640, height=480, camera={"intrinsics": [600, 600, 320, 240]})
    views = []
    for each in (recipe, hard_scenes.create_preview_recipe(recipe, [1])):
        with UndoStack() as undo_stack:
            views += create_context(undo_stack, each, 1, AssetLibrary()).find_views([0])
    assert views[1].pose == pytest.approx(views[0].pose, abs=1e-2)
    assert np.divide(views[1].intrinsics, views[0].intrinsics) == pytest.approx([160 / (640 * 480) ** 0.5] * 4)


def test_ranking_keeps_the_proportions_of_the_stages():
    errors = {index: 40 + index if index < 3 else index for index in range(9)}
    stages = {index: "bin" if index < 3 else "lab" for index in errors}
    assert sorted(hard_scenes.rank_scenes(errors, stages)[:3]) == [2, 7, 8]


def test_shards_divide_the_selected_scenes():
    recipe = dataclasses.replace(load_recipe(scene_indices=[4, 6, 8]), views=2)
    for count in (2, 5):
        shards = [Shard(index, count).iter_views(recipe) for index in range(count)]
        samples = [(scene_index, view) for shard in shards for scene_index, views in shard for view in views]
        assert sorted(samples) == [(scene_index, view) for scene_index in (4, 6, 8) for view in (0, 1)]
