"""Reading and validating recipes."""

import dataclasses
import json
import tomllib
from pathlib import Path

import pytest

from datagen.recipe import load_recipe
from transnormal2_core.errors import UserError
from transnormal2_core.runtime import settings
from transnormal2_core.training import config

CANONICAL_TOML = 'preset = "bin"\nscenes = 7\n[camera]\nfocal_length = [30, 30]\n'
RECIPE_DIRECTORY = Path(__file__).parents[2] / "recipes"


def load_recipe_text(tmp_path, content, **options):
    (path := tmp_path / "recipe.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_recipe(path, **options)


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + CANONICAL_TOML,
        CANONICAL_TOML.replace("\n", " \r\n"),
        'Preset = " Bin"\nscenes = 7.0\n[Camera]\nfocal-length = 30',
    ],
)
def test_load_recipe_accepts_bom_crlf_and_mixed_case_keys(tmp_path, content):
    assert load_recipe_text(tmp_path, content) == load_recipe_text(tmp_path, CANONICAL_TOML)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[camera]\nfocal_lenght = 30", "Did you mean 'camera.focal_length'"),
        ("focal_length = 30", "Did you mean 'camera.focal_length'"),
        ('preset = "bins"', "Did you mean 'bin'"),
        ("[camera]\ndistance = [2, 1]", r"\[low, high\]"),
        ("scenes = 1000000\nviews = 100", "10,000,000 samples at most"),
        ("width = 100000", "between 16 and 8,192"),
        ("scenes = true", "an integer"),
        ("preset = \u201cbin\u201d", "not valid TOML"),
        ('surface = "Tray"', "needs --blend"),
        ('blend = "cell.blend"\nassets = "parts"', "needs --surface"),
        ('blend = "cell.blend"\nassets = "."\nsurface = "Tray"', "is inside --assets"),
        ("[objects]\nglass = 0", "only with --surface"),
        ("format_version = 2", "format version 2"),
        (CANONICAL_TOML.encode("utf-16"), "Save it as UTF-8"),
    ],
)
def test_load_recipe_error_names_the_cause(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        load_recipe_text(tmp_path, content)


def test_options_override_file_which_overrides_preset(tmp_path):
    recipe = load_recipe_text(tmp_path, 'preset = "tn-syn"\nwidth = 300\nseed = 4', seed=0)
    assert (recipe.width, recipe.height, recipe.seed, recipe.variants) == (300, 800, 0, ("changed", "without"))
    assert load_recipe_text(tmp_path, settings.format_toml(recipe)) == recipe


@pytest.mark.parametrize("path", sorted(RECIPE_DIRECTORY.glob("*.toml")), ids=lambda path: path.stem)
def test_shipped_file_loads_with_each_of_its_values(path):
    loaded = load_recipe(path) if "data" in path.stem else config.load_train_config(True, path)
    actual = json.loads(json.dumps(dataclasses.asdict(loaded)))  # This converts tuples to lists, as TOML has them.
    for key, expected in tomllib.loads(path.read_text(encoding="utf-8")).items():
        if isinstance(expected, dict):
            assert {name: actual[key][name] for name in expected} == expected
        else:
            assert actual[key] == expected


@pytest.mark.parametrize(
    ("options", "side", "expected"),
    [
        ({}, 128, (16, 144)),
        ({}, 512, (8, 72)),
        ({}, 2000, (8, 40)),
        ({"quality": "draft"}, 256, (8, 24)),
        ({"samples": 5}, 256, (5, 5)),
    ],
)
def test_each_pass_takes_a_power_of_two_unless_the_recipe_sets_samples(options, side, expected):
    quality = load_recipe(**options).get_quality().adapt_to_size(side, side)
    assert (quality.samples_per_pixel, quality.glass_samples_per_pixel) == expected
