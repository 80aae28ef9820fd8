"""Sampling a material for each role that a part can have."""

import colorsys
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random

from ..recipe import Range, Recipe
from ..seeds import draw_event, sample_log_uniform
from ..shapes.family import Role
from .schema import GLASS_KINDS, Color, MaterialSpec, TextureSpec
from .textures import PICTURE

# A pattern that is repeated is drawn more often.
_SURFACE_PATTERNS = (
    *("wood", "wood", "wood", "planks", "planks", "marble"),
    *("granite", "concrete", "tiles", "fabric", "fabric", "mosaic"),
)
_FLOOR_PATTERNS = ("planks", "planks", "tiles", "tiles", "concrete", "granite", "marble", "fabric", "mosaic", "wood")
_WALL_PATTERNS = ("concrete", "concrete", "tiles", "planks", "fabric", "mosaic")
_CLUTTER_PATTERNS = ("wood", "marble", "granite", "concrete", "fabric", "mosaic", "printed")
# For each role of a large surface: its patterns, and the probability that it has a texture.
_LARGE_SURFACE_TEXTURES = {
    "surface": (_SURFACE_PATTERNS, 0.82),
    "floor": (_FLOOR_PATTERNS, 0.92),
    "wall": (_WALL_PATTERNS, 0.5),
}


@dataclass
class MaterialSampler:
    rng: Random
    recipe: Recipe
    user_textures: list[Path]
    true_shadows: bool = False  # See `MaterialSpec.true_shadow`.
    prefers_white_surfaces: bool = False  # Whether most benches and cabinets are white, as in a laboratory.

    def sample_material(self, role: Role, is_graduated: bool = False) -> MaterialSpec:
        """Return a material for a part with `role`. Glass that `is_graduated` usually gets printed marks."""
        rng = self.rng
        if role == "glass":
            return self._sample_glass_material(is_graduated)
        if role == "liquid":
            color = self._sample_color((0.25, 0.95), (0.7, 1)) if rng.random() < 0.6 else (0.98, 0.99, 1)
            return MaterialSpec("liquid", color, ior=rng.uniform(1.33, 1.4), true_shadow=self.true_shadows)
        if role == "metal" or (role in ("opaque", "cap") and rng.random() < 0.12):
            return MaterialSpec("metal", self._sample_color((0, 0.3), (0.35, 0.9)), rng.uniform(0.15, 0.5))
        if role == "label":
            return self._sample_textured_material(("printed", "printed", "mosaic"), (0.1, 0.25), 256)
        if role == "picture":
            return self._sample_textured_material((PICTURE,), (1, 3), 512)
        if role == "wood":
            return self._sample_textured_material(("wood",), (0.2, 0.6), 256)
        return self._sample_opaque_material(role)

    def sample_changed_material(self, role: Role) -> MaterialSpec:
        """Return a material for the variant `changed`, in which 70 % of glass and liquid becomes opaque."""
        return self.sample_material("opaque" if role in ("glass", "liquid") and self.rng.random() < 0.7 else role)

    def _sample_opaque_material(self, role: Role) -> MaterialSpec:
        rng = self.rng
        if role in ("surface", "paint") and self.prefers_white_surfaces and rng.random() < 0.85:
            return MaterialSpec("opaque", self._sample_color((0, 0.06), (0.6, 0.9)), rng.uniform(0.2, 0.6))
        patterns, texture_probability = _LARGE_SURFACE_TEXTURES.get(role, ((), 0))
        if rng.random() < texture_probability:
            return self._sample_textured_material(patterns, (0.3, 1) if role == "surface" else (0.5, 2), 512)
        if role == "opaque" and rng.random() < 0.35:
            return self._sample_textured_material(_CLUTTER_PATTERNS, (0.1, 0.4), 256)
        if role in ("opaque", "cap") and rng.random() < 0.65:
            color = self._sample_color((0.5, 0.97), (0.1, 0.75))
        else:
            color = self._sample_color((0, 0.2), (0.03, 0.85))
        return MaterialSpec("opaque", color, rng.uniform(0.15, 0.8))

    def _sample_color(self, saturation_range: Range, value_range: Range) -> Color:
        rng = self.rng
        return colorsys.hsv_to_rgb(rng.random(), rng.uniform(*saturation_range), rng.uniform(*value_range))

    def _sample_textured_material(
        self, patterns: tuple[str, ...], tile_size_range: Range, resolution: int
    ) -> MaterialSpec:
        rng = self.rng
        is_user_texture = self.user_textures and rng.random() < self.recipe.objects.from_assets
        pattern: str | Path = rng.choice(self.user_textures) if is_user_texture else rng.choice(patterns)
        if not is_user_texture and draw_event(rng, self.recipe.materials.pictures):
            pattern = PICTURE
        texture = TextureSpec(pattern, rng.getrandbits(31), sample_log_uniform(rng, *tile_size_range), resolution)
        roughness = 0.9 if pattern == "fabric" else rng.uniform(0.2, 0.8)
        has_bump = draw_event(rng, self.recipe.materials.bump)
        bump_height = texture.tile_size * sample_log_uniform(rng, 0.0005, 0.004) if has_bump else 0
        return MaterialSpec("opaque", roughness=roughness, texture=texture, bump_height=bump_height)

    def _sample_glass_material(self, is_graduated: bool) -> MaterialSpec:
        rng = self.rng
        ranges = self.recipe.materials
        kind = rng.choices(GLASS_KINDS, ranges.glass_weights)[0]
        if kind == "tinted":
            color = self._sample_color((0.08, 0.5), (0.8, 1))
        else:
            color = self._sample_color((0, 0.015), (0.975, 1))
        roughness = {"frosted": rng.uniform(*ranges.frost), "plastic": rng.uniform(0.02, 0.1)}.get(kind, 0)
        material = MaterialSpec(kind, color, roughness, rng.uniform(*ranges.ior), true_shadow=self.true_shadows)
        if rng.random() < ranges.smudged:
            smudges = TextureSpec("smudges", rng.getrandbits(31), rng.uniform(0.08, 0.2), 128)
            material = replace(material, smudges=smudges)
        if is_graduated and rng.random() < 0.7:
            material = replace(material, graduation_spacing=rng.uniform(0.005, 0.012))
        return material
