"""Sampling a scene's HDRI, background and lamps."""

import dataclasses
from pathlib import Path
from random import Random

import numpy as np

from ..recipe import Recipe
from ..seeds import sample_log_uniform
from .poses import make_orbit_pose
from .schema import Color, LampSpec, LightingSpec, RoomBounds

# "interior" is listed twice to double its probability.
BUNDLED_HDRIS = ("city", "courtyard", "forest", "interior", "interior", "night", "studio", "sunrise", "sunset")


def sample_lighting(
    rng: Random, recipe: Recipe, environment: str, room: RoomBounds | None, user_hdris: list[Path]
) -> LightingSpec:
    """Return the lighting of `environment`. A closed `room` gets ceiling lamps, and the HDRI lights its windows."""
    lighting = _sample_open_lighting(rng, recipe, environment, user_hdris)
    if room:
        lamps = _sample_ceiling_lamps(rng, room)
        return dataclasses.replace(lighting, lamps=lamps, strength=sample_log_uniform(rng, 0.3, 4))
    if environment == "isolated" and rng.random() < 0.65:
        grey = sample_log_uniform(rng, 0.01, 1.5)
        return dataclasses.replace(lighting, background=(grey, grey, grey))
    return lighting


def _sample_open_lighting(rng: Random, recipe: Recipe, environment: str, user_hdris: list[Path]) -> LightingSpec:
    """Return an HDRI and lamps that point at the origin. A studio has a dim HDRI and at least one large lamp."""
    is_studio = environment == "lab" and rng.random() < 0.6
    is_user_hdri = user_hdris and rng.random() < recipe.objects.from_assets
    hdri: str | Path = rng.choice(user_hdris) if is_user_hdri else rng.choice(BUNDLED_HDRIS)
    min_lamp_count = 1 if is_studio or environment == "isolated" else 0
    lamp_count = max(rng.randint(*recipe.light.lamps), min_lamp_count)
    lamps = [_sample_overhead_lamp(rng, is_studio) for _ in range(lamp_count)]
    strength = sample_log_uniform(rng, 0.03, 0.25) if is_studio else sample_log_uniform(rng, 0.3, 1.2)
    rotation = float(np.radians(rng.uniform(*recipe.light.hdri_rotation)))
    saturation = rng.uniform(0.15, 0.7)
    return LightingSpec(hdri, rotation, strength, saturation, lamps, max_bounces=rng.randint(*recipe.light.bounces))


def _sample_overhead_lamp(rng: Random, is_studio: bool) -> LampSpec:
    distance = rng.uniform(1.5, 2.1)
    color = _compute_lamp_color(rng.uniform(-0.12, 0.22))
    pose = make_orbit_pose(np.zeros(3), distance, rng.uniform(0, 360), rng.uniform(50, 88))
    size = rng.uniform(1, 2) if is_studio else sample_log_uniform(rng, 0.15, 1.4)
    return LampSpec(pose, size, sample_log_uniform(rng, 3, 12) * distance**2, color)


def _sample_ceiling_lamps(rng: Random, room: RoomBounds) -> list[LampSpec]:
    """Return lamps below the ceiling. Half point down, and the others at any elevation."""
    lamps = []
    for _ in range(rng.randint(1, 4)):
        position = [rng.uniform(-0.3, 0.3) * room.width, rng.uniform(-0.3, 0.3) * room.length, room.ceiling_z - 0.45]
        pose = make_orbit_pose(np.array(position), 0, rng.uniform(0, 360), rng.choice([90, rng.uniform(-90, 90)]))
        color = _compute_lamp_color(rng.uniform(-0.05, 0.35))
        lamps.append(LampSpec(pose, sample_log_uniform(rng, 0.1, 0.8), sample_log_uniform(rng, 8, 70), color))
    return lamps


def _compute_lamp_color(warmth: float) -> Color:
    """Return white for a `warmth` of 0, an orange tint above 0 and a blue tint below."""
    return 1, 1 - warmth / 2, 1 - warmth
