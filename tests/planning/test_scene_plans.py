"""The objects that a recipe's plans hold."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from datagen.asset_library import AssetLibrary
from datagen.plan.family_selection import check_families, get_allowed_families
from datagen.plan.scene import plan_scene
from datagen.recipe import PRESETS, load_recipe
from datagen.shapes.family import TRANSPARENT_GROUPS
from transnormal2_core.errors import UserError


@pytest.mark.parametrize("preset", PRESETS)
@settings(derandomize=True, deadline=None, database=None, max_examples=2)
@given(st.integers(0, 2**32), st.integers(0, 10**6))
def test_plan_has_glass_and_does_not_depend_on_scene_count(preset, seed, scene_index):
    recipes = (load_recipe(preset=preset, seed=seed, scenes=scene_count) for scene_count in (1, 9))
    first, second = (plan_scene(recipe, scene_index, AssetLibrary()) for recipe in recipes)
    assert [(spec.kind, spec.materials, spec.pose.tolist()) for spec in first.objects] == [
        (spec.kind, spec.materials, spec.pose.tolist()) for spec in second.objects
    ]
    assert any(spec.is_transparent for spec in first.objects)
    assert all(np.isfinite(spec.compute_world_vertices()).all() for spec in first.objects)


def test_named_freeform_families_are_drawn_without_the_freeform_key():
    recipe = load_recipe(preset="tabletop", objects={"families": ["shell", "sculpture"]})
    plans = [plan_scene(recipe, scene_index, AssetLibrary()) for scene_index in range(3)]
    assert {spec.kind for plan in plans for spec in plan.objects if spec.is_transparent} == {"shell", "sculpture"}


def test_group_name_selects_all_its_families():
    recipe = load_recipe(objects={"families": ["solid", "vial"], "exclude": ["pane"]})
    expected = ["ball", "blob", "block", "lens", "prism", "ring", "vial"]
    assert get_allowed_families(recipe, *TRANSPARENT_GROUPS) == expected


@pytest.mark.parametrize(
    ("objects", "message"),
    [
        ({"families": ["beeker"]}, "Did you mean 'beaker'"),
        ({"exclude": ["labwear"]}, "Did you mean 'labware'"),
        ({"families": ["chair"]}, "leave no transparent family"),
    ],
)
def test_check_families_reports_unusable_selection(objects, message):
    with pytest.raises(UserError, match=message):
        check_families(load_recipe(objects=objects))
