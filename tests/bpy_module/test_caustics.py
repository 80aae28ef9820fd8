"""The light that reaches a floor through glass, against Fresnel's equations."""

import dataclasses

import numpy as np
import pytest

from datagen.asset_library import AssetLibrary
from datagen.blender import scene_context
from datagen.blender.cameras import use_view
from datagen.blender.rendering import render_passes
from datagen.blender.undo_stack import UndoStack
from datagen.plan.poses import make_orbit_pose, make_pose
from datagen.plan.scene import plan_scene
from datagen.plan.schema import CameraSpec, LampSpec, MaterialSpec, ObjectSpec
from datagen.recipe import load_recipe
from datagen.shapes.mesh import make_box

IOR = 1.5
REFLECTANCE = ((IOR - 1) / (IOR + 1)) ** 2
PANE_TRANSMITTANCE = (1 - REFLECTANCE) / (1 + REFLECTANCE)  # At normal incidence, with internal reflections.


def plan_pane_above_floor(*arguments):
    """Return the recipe's plan, with a horizontal pane between one lamp and the floor in place of its content."""
    plan = plan_scene(*arguments)
    true_shadow = next(spec for spec in plan.objects if spec.is_transparent).materials[0].true_shadow
    glass = MaterialSpec("clear", ior=IOR, true_shadow=true_shadow)
    floor = MaterialSpec("opaque", (0.5, 0.5, 0.5), roughness=1)
    plan.objects = [
        ObjectSpec("floor", [make_box(2, 2, 0.1)], ["floor"], [floor], make_pose((0, 0, -0.1))),
        ObjectSpec("pane", [make_box(0.15, 0.15, 0.004)], ["glass"], [glass], make_pose((0, 0, 0.2))),
    ]
    lamp = LampSpec(make_pose((0, 0, 1.8)), size=0.25, watts=25, color=(1, 1, 1))
    plan.lighting = dataclasses.replace(plan.lighting, lamps=[lamp], background=(0, 0, 0))
    return plan


def measure_transmittance(light):
    """Return the brightness of the floor in the pane's shadow, relative to the same floor without the pane."""
    recipe = load_recipe(preset="isolated", width=16, height=16, light=light)
    view = CameraSpec(make_orbit_pose(np.zeros(3), 0.3, 0, 30), span=0.03)
    with UndoStack() as undo_stack:
        context = scene_context.create_context(undo_stack, recipe, 0, AssetLibrary())
        undo_stack.set_properties(context.scene.cycles, samples=1024, use_adaptive_sampling=False, use_denoising=False)
        with use_view(context.scene, view):
            shadowed = render_passes(context.scene)["Combined.G"].mean()
            context.scene.objects["002 pane"].hide_render = True
            context.scene.cycles.samples = 8
            return shadowed / render_passes(context.scene)["Combined.G"].mean()


def test_caustics_transmit_the_fresnel_fraction_and_true_shadows_less(scene, monkeypatch):
    monkeypatch.setattr(scene_context, "plan_scene", plan_pane_above_floor)
    assert measure_transmittance({"caustics": 1}) == pytest.approx(PANE_TRANSMITTANCE, abs=0.05)
    # The control: with clamping, the same measurement is far outside that tolerance.
    assert measure_transmittance({"true_shadows": 1}) < PANE_TRANSMITTANCE - 0.2


@pytest.mark.parametrize(("options", "expected"), [({}, 64), ({"quality": "reference"}, 512), ({"samples": 5}, 5)])
def test_caustics_raise_the_sample_count_unless_it_is_given(scene, options, expected):
    recipe = load_recipe(preset="isolated", light={"caustics": 1}, **options)
    with UndoStack() as undo_stack:
        quality = scene_context.create_context(undo_stack, recipe, 0, AssetLibrary()).get_quality()
    assert (quality.samples_per_pixel, quality.glass_samples_per_pixel) == (expected, expected)
