"""A stored recipe must keep giving the scenes that it gave, or a resumed dataset would mix two generators.

If a change fails these tests, put the new sampling behind a recipe key whose default keeps the old one. Do not update
the digests: they come from release 0.4.0.
"""

import dataclasses
import hashlib
import math
from collections.abc import Iterator
from random import Random

import numpy as np
import pytest

from datagen.asset_library import AssetLibrary
from datagen.plan import camera_sampling, textures
from datagen.plan.scene import plan_scene, sample_changed_materials
from datagen.plan.schema import TextureSpec
from datagen.recipe import load_recipe
from datagen.seeds import create_rng
from datagen.shapes.registry import load_families

SEEDS_AND_SCENES = ((11, 0), (11, 1), (0, 7), (2**40, 123456))


def quantize(value: float) -> int:
    """Round to 0.0001. The offset keeps round constants away from the boundaries, where the last bit would decide."""
    return math.floor(value * 1e4 + 1 / math.pi)


def iter_values(value: object) -> Iterator[object]:
    """Yield the leaves of `value`, without field names. Fields at their default are skipped, so new ones are too."""
    if dataclasses.is_dataclass(value):
        for field in dataclasses.fields(value):
            member = getattr(value, field.name)
            if isinstance(member, np.ndarray) or member != field.default:
                yield from iter_values(member)
    elif isinstance(value, np.ndarray) and value.size > 16:
        # The weights make the mean depend on the order of the rows.
        weighted = np.linspace(1, 2, len(value))[:, None] * value.reshape(len(value), -1)
        yield from iter_values([value.shape, weighted.mean(axis=0)[:3], np.abs(weighted).mean()])
    elif isinstance(value, list | tuple | np.ndarray):
        for member in value:
            yield from iter_values(member)
    else:
        yield quantize(float(value)) if isinstance(value, int | float | np.number) else value


def compute_digest(value: object) -> str:
    return hashlib.sha256(repr(list(iter_values(value))).encode()).hexdigest()[:16]


def sample_scene_and_cameras(preset: str, seed: int, scene_index: int) -> list[object]:
    recipe = load_recipe(preset=preset, seed=seed)
    plan = plan_scene(recipe, scene_index, AssetLibrary())
    roles = [role for spec in plan.objects for role in spec.roles]
    targets = np.array([spec.pose[:3, 3] for spec in plan.objects if spec.is_transparent])
    rng = create_rng(seed, scene_index, "view", 0)
    cameras = [camera_sampling.sample_camera(rng, recipe, (64, 48), plan.environment, targets, 1) for _ in range(4)]
    if plan.room:
        cameras.append(camera_sampling.sample_room_camera(rng, recipe, (64, 48), plan.room))
    exposure = camera_sampling.compute_exposure(rng, recipe, np.full((2, 2, 3), 0.1), np.ones((2, 2), bool))
    return [plan, sample_changed_materials(recipe, scene_index, AssetLibrary(), roles), cameras, exposure]


@pytest.mark.parametrize(
    ("preset", "expected"),
    [
        ("mixed", "f3a9be0ec9fd23d5"),
        ("tn-syn", "29939766c74a2d1a"),
        ("tabletop", "b52f8aa1127f7f09"),
        ("bin", "7eaba278006ab2b2"),
        ("room", "9c4d89fa85de1862"),
        ("interior", "d4c2663bc151931b"),
        ("isolated", "b279a2c38766bb35"),
        ("wide", "dfc8303b886a9569"),
    ],
)
def test_preset_gives_pinned_meshes_materials_lighting_and_cameras(preset, expected):
    assert compute_digest([sample_scene_and_cameras(preset, *pair) for pair in SEEDS_AND_SCENES]) == expected


@pytest.mark.parametrize(
    ("group", "expected"),
    [
        ("clutter", "c1f846250815f40a"),
        ("freeform", "bab4b6eeda9a6271"),
        ("furnishing", "a68afc1d5f3d3c90"),
        ("furniture", "055a584b26ed6114"),
        ("household", "de07d27e8372fca2"),
        ("labware", "312763075f8e7822"),
        ("ornament", "521f6f122a3e4945"),
        ("solid", "3d11b1aa8776c21d"),
    ],
)
def test_family_group_gives_pinned_shapes(group, expected):
    families = sorted(load_families().items())
    shapes = [(name, family.make(Random(5))) for name, family in families if family.group == group]
    assert compute_digest(shapes) == expected


def test_patterns_give_pinned_textures():
    images = [textures.generate_texture(TextureSpec(pattern, 3, 1, 128)) for pattern in sorted(textures.PATTERNS)]
    assert compute_digest(images) == "3a70de9efc2638ae"
