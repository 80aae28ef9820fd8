"""The meshes of every family, and how families are found."""

import re
import sys
from pathlib import Path
from random import Random

import numpy as np
import pytest

from datagen import shapes
from datagen.asset_library import AssetLibrary
from datagen.plan.family_selection import get_allowed_families
from datagen.plan.scene import plan_scene
from datagen.recipe import load_recipe
from datagen.shapes.family import TRANSPARENT_GROUPS, Shape
from datagen.shapes.isosurface import extract_surface
from datagen.shapes.registry import load_families

MANUAL = (Path(__file__).parents[2] / "docs" / "generating.md").read_text(encoding="utf-8")
EXAMPLE_MODULE = re.search(r"```python\n(.*?)```", MANUAL, re.DOTALL)[1]


def assert_closed_outward_and_on_ground(shape: Shape) -> None:
    parts = [*shape.parts, *shape.holder, *(part for sibling in shape.siblings for part in sibling)]
    for part in parts:
        faces = part.mesh.faces.astype(np.int64)
        vertex_count = len(part.mesh.vertices)
        starts = faces.ravel()
        ends = np.roll(faces, 1, axis=1).ravel()
        edges = np.sort(starts * vertex_count + ends)
        assert np.array_equal(edges, np.sort(ends * vertex_count + starts)), "an edge has no opposite edge"
        assert np.linalg.det(part.mesh.vertices[faces]).sum() > 0, "the faces point inward"
    assert min(part.mesh.vertices[:, 2].min() for part in parts) == pytest.approx(0, abs=1e-3)


@pytest.fixture
def add_module(tmp_path, monkeypatch):
    """Return a function that adds a module with the given source to `datagen.shapes` until the test ends."""
    monkeypatch.setattr(shapes, "__path__", [*shapes.__path__, str(tmp_path)])

    def write_module(source: str) -> None:
        (tmp_path / "added_module.py").write_text(source)
        load_families.cache_clear()

    yield write_module
    sys.modules.pop("datagen.shapes.added_module", None)
    load_families.cache_clear()


@pytest.mark.parametrize("name", load_families())
def test_family_meshes_are_closed_outward_and_on_ground(name):
    for seed in range(4):
        assert_closed_outward_and_on_ground(load_families()[name].make(Random(f"{name}/{seed}")))


def test_manual_lists_each_family_under_its_group():
    rows = re.findall(r"^\| `(\w+)` \|[^|]*\| (`.*`) \|$", MANUAL.partition("## Families")[2].partition("##")[0], re.M)
    documented = {name: group for group, names in rows for name in re.findall(r"\w+", names)}
    assert documented == {name: family.group for name, family in load_families().items() if family.group != "optional"}


def test_manual_example_adds_a_family_that_appears_only_when_named(add_module):
    default_names = get_allowed_families(load_recipe(), *TRANSPARENT_GROUPS)
    add_module(EXAMPLE_MODULE.replace("shot_glass", "example_glass"))
    assert_closed_outward_and_on_ground(load_families()["example_glass"].make(Random(0)))
    assert get_allowed_families(load_recipe(), *TRANSPARENT_GROUPS) == default_names
    plan = plan_scene(load_recipe(preset="tn-syn", objects={"families": ["example_glass"]}), 0, AssetLibrary())
    assert {spec.kind for spec in plan.objects if spec.is_transparent} == {"example_glass"}


def test_load_families_rejects_duplicate_name(add_module):
    add_module(EXAMPLE_MODULE.replace("shot_glass", "beaker"))
    with pytest.raises(ValueError, match="both declare 'beaker'"):
        load_families()


def test_extract_surface_recovers_sphere_radius_and_volume():
    distances = np.linalg.norm(np.indices((24, 24, 24)) - 11.3, axis=0)
    sphere = extract_surface(distances - 9)
    assert np.linalg.norm(sphere.vertices - 11.3, axis=1) == pytest.approx(9, abs=0.1)
    assert sphere.compute_volume() == pytest.approx(4 / 3 * np.pi * 9**3, rel=0.03)
