"""`dataset.json`: concurrent creation, hashing of the inputs, and private paths."""

import os
from pathlib import Path
from unittest.mock import Mock

import pytest

from datagen.recipe import load_recipe
from datagen.run import manifest
from transnormal2_core.dataset import storage
from transnormal2_core.dataset.packing import write_packed_manifest
from transnormal2_core.errors import UserError
from transnormal2_core.runtime.privacy import relativize_path


@pytest.mark.parametrize("has_hard_links", [True, False])
def test_second_of_two_concurrent_recipes_is_rejected(tmp_path, monkeypatch, has_hard_links):
    def refuse_link(*_):
        raise PermissionError

    if not has_hard_links:
        monkeypatch.setattr(os, "link", refuse_link)
    first, second = (load_recipe(seed=seed) for seed in (1, 2))
    manifests = [manifest.build_manifest(recipe, tmp_path) for recipe in (first, second)]
    manifest.write_manifest(tmp_path, first, manifests[0], None, adopt_seed=False)
    with pytest.raises(UserError, match="seed was 1 and is now 2"):
        manifest.write_manifest(tmp_path, second, manifests[1], None, adopt_seed=False)
    assert manifest.write_manifest(tmp_path, second, manifests[1], None, adopt_seed=True) == manifests[0]
    assert storage.read_manifest(tmp_path)["seed"] == 1


def test_resumed_run_hashes_each_input_once(tmp_path, monkeypatch):
    blend_path = tmp_path / "scene.blend"
    blend_path.write_bytes(b"content")
    recipe = load_recipe(blend=str(blend_path))
    root = tmp_path / "data"
    manifest.write_manifest(root, recipe, manifest.build_manifest(recipe, root), None, adopt_seed=False)
    hash_file = Mock(wraps=manifest.hash_file)
    monkeypatch.setattr(manifest, "hash_file", hash_file)
    manifest.write_manifest(root, recipe, manifest.build_manifest(recipe, root), None, adopt_seed=False)
    hash_file.assert_called_once_with(blend_path)


@pytest.mark.platforms("linux", "darwin")
def test_stored_paths_omit_home_directory_and_user_name(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/ada")
    assert relativize_path("/home/ada/parts", Path("/home/ada/runs/data")) == "../../parts"
    assert relativize_path("/home/ada/parts", Path("/scratch/data")) == "parts"
    assert relativize_path("/scratch/ada/parts", Path("/scratch/data")) == "parts"
    stored = {"format_version": 1, "recipe": {"assets": "/home/ada/parts", "blend": "C:\\Users\\ada\\a.blend"}}
    write_packed_manifest(tmp_path, stored, "coco")
    assert storage.read_manifest(tmp_path)["recipe"] == {"assets": "parts", "blend": "a.blend"}
    missing = ["texture /home/ada/my maps/a.png (damaged)", "library C:\\Users\\ada\\b.blend"]
    assert manifest.add_dependencies({}, Path(), [], missing)["missing"] == [
        "texture a.png (damaged)",
        "library b.blend",
    ]
