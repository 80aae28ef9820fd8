"""The operators of the panel Generate Dataset."""

import dataclasses
import shlex
import sys
import tomllib
from pathlib import Path

import bpy
import psutil
import pytest
from support.extension import (
    get_message,
    get_summary,
    operators,
    set_properties,
)

from datagen import cli
from transnormal2_core.dataset import storage
from transnormal2_core.dataset.integrity import check_dataset
from transnormal2_core.runtime.settings import format_toml


def test_default_settings_draw_new_seed_for_each_dataset(addon, scene, tmp_path):
    scene.transnormal2.dataset.scenes = 1
    seeds = {addon.generate.recipes.prepare_dataset(scene, tmp_path / name).seed for name in ("a", "b", "c")}
    assert len(seeds) == 3
    operators.save_recipe(filepath=str(tmp_path / "random.toml"))
    assert "seed" not in tomllib.loads((tmp_path / "random.toml").read_text())


def test_explicit_seed_survives_saving_and_loading_recipe(addon, scene, tmp_path):
    settings = scene.transnormal2.dataset
    settings.seed = 9
    assert scene.transnormal2["format_version"] == 1
    operators.save_recipe(filepath=str(tmp_path / "fixed.toml"))
    set_properties(settings, seed=0, use_random_seed=True)
    operators.load_recipe(filepath=str(tmp_path / "fixed.toml"))
    assert addon.generate.recipes.prepare_dataset(scene, tmp_path / "data").seed == 9


def test_generate_uses_loaded_recipe_and_assets_and_copied_command_resumes_it(addon, scene, tmp_path):
    recipe_path = tmp_path / "recipe.toml"
    recipe_path.write_text(
        'preset = "tabletop"\nscenes = 1\nviews = 1\nwidth = 48\nheight = 32\nquality = "draft"\n'
        "[objects]\nfrom_assets = 1"
    )
    operators.load_recipe(filepath=str(recipe_path))
    operators.save_recipe(filepath=str(recipe_path))
    assert tomllib.loads(recipe_path.read_text())["objects"]["from_assets"] == 1
    bpy.data.objects["Ball"].transnormal2_use_as = "GLASS"
    directory = tmp_path / "my data"
    settings = scene.transnormal2.dataset
    set_properties(settings, folder=str(directory), device="cpu")
    operators.generate()
    assert check_dataset(directory) == (1, [])
    assert '"kind": "Ball"' in (directory / "scene_000000/view_0000.meta.json").read_text()

    stored_seed = storage.read_manifest(directory)["seed"]
    assert f"(seed {stored_seed})" in get_message(addon, "dataset")
    assert addon.generate.recipes.prepare_dataset(scene, directory).seed == stored_seed
    settings.views = 2
    command = addon.generate.recipes.build_command_line(scene, directory)
    assert "--device cpu" in command
    arguments = [word.strip('"') for word in shlex.split(command, posix=not psutil.WINDOWS)]
    assert cli.main(arguments[2:], "") == 0
    assert check_dataset(directory) == (2, [])


@pytest.mark.parametrize(
    ("camera", "expected"),
    [("path", (False, None, 4, True)), ("scene", (True, None, 1, False)), ("animation", (True, -2, 6, False))],
)
def test_camera_and_surface_survive_recipe_file_and_command_line(addon, scene, tmp_path, monkeypatch, camera, expected):
    settings = scene.transnormal2.dataset
    set_properties(settings, preset="open", surface="Cube", scenes=3, seed=1, camera=camera, frames=(-2, 3))
    bpy.data.objects["Ball"].transnormal2_use_as = "GLASS"
    recipe = addon.generate.recipes.prepare_dataset(scene, tmp_path / "data")
    assert (recipe.own_camera, recipe.first_frame, recipe.views, recipe.camera.path) == expected
    assert (recipe.surface, recipe.scenes, Path(recipe.assets).name) == ("Cube", 3, "assets")

    parsed_recipes = []
    monkeypatch.setattr("datagen.run.launcher.generate_dataset", lambda parsed, *_: parsed_recipes.append(parsed))
    command = addon.generate.recipes.build_command_line(scene, tmp_path / "data")
    cli.main([word.strip('"') for word in shlex.split(command, posix=not psutil.WINDOWS)][2:], "")
    assert dataclasses.asdict(parsed_recipes[0]) == dataclasses.asdict(recipe)

    (tmp_path / "recipe.toml").write_text(format_toml(recipe))
    set_properties(settings, surface="", camera="random", frames=(1, 1))
    operators.load_recipe(filepath=str(tmp_path / "recipe.toml"))
    assert addon.generate.recipes.prepare_dataset(scene, tmp_path / "data") == recipe


def test_checkboxes_and_camera_select_the_variants(addon, scene, tmp_path):
    settings = scene.transnormal2.dataset
    set_properties(settings, layers=True, sensor=True, camera="path")
    recipe_path = tmp_path / "recipe.toml"
    operators.save_recipe(filepath=str(recipe_path))
    assert tomllib.loads(recipe_path.read_text())["variants"] == ["flow", "layers", "sensor"]
    operators.load_recipe(filepath=str(recipe_path))
    set_properties(settings, layers=False, camera="random")
    assert addon.generate.recipes.prepare_dataset(scene, tmp_path / "data").variants == ("sensor",)


def test_preview_replaces_earlier_preview_and_keeps_user_objects(scene):
    set_properties(scene.transnormal2.dataset, preset="isolated", seed=9, size=(48, 32), quality="draft")
    user_object_names = set(scene.objects.keys())
    for _ in range(2):
        operators.preview()
        preview_scene = bpy.context.window_manager.windows[0].scene
        assert len(bpy.data.scenes) == 2
        assert set(bpy.data.objects.keys()) == user_object_names | set(preview_scene.objects.keys())
        assert preview_scene.camera
        assert preview_scene.transnormal2.dataset.seed == 9
        assert not preview_scene.transnormal2.dataset.use_random_seed
    assert not bpy.data.libraries


def test_hard_cases_are_selected_with_bundled_model_and_generate_resumes_them(addon, scene, tmp_path):
    settings = scene.transnormal2.dataset
    set_properties(settings, preset="isolated", folder=str(tmp_path), scenes=1, views=1, size=(48, 32), quality="draft")
    operators.generate_hard_cases()
    (scene_index,) = storage.read_manifest(tmp_path)["recipe"]["scene_indices"]
    settings.views = 2
    operators.generate()
    assert storage.list_sample_keys(tmp_path) == [storage.format_sample_key(scene_index, view) for view in (0, 1)]


def test_fine_tuned_model_runs_with_and_without_engine(addon, scene, preferences, tmp_path):
    pytest.importorskip("accelerate")
    settings = scene.transnormal2.dataset
    set_properties(settings, preset="open", folder=str(tmp_path / "own"), views=2, size=(48, 32), quality="draft")
    set_properties(settings, seed=0, steps=1)
    operators.generate()
    preferences.interpreter = sys.executable
    operators.fine_tune()
    operators.use_model(compare=True)
    operators.estimate_normals()
    assert get_summary(addon)["model"].startswith("own-model-1")
    assert get_summary(addon)["comparison"]["model"].startswith("lite")
    preferences.comparison_model = "NONE"
    preferences.interpreter = ""  # Training exported the model to ONNX.
    operators.estimate_normals()
    assert get_summary(addon)["model"].startswith("own-model-1")
