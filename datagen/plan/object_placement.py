"""Sampling the objects of a scene, and placing them without intersections."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from random import Random
from typing import NamedTuple

import numpy as np

from ..asset_library import AssetLibrary
from ..recipe import Recipe
from ..seeds import draw_event
from ..shapes.family import FURNITURE_GROUPS, TRANSPARENT_GROUPS, FamilyGroup, Part, Shape
from ..shapes.mesh import Mesh, join_meshes, make_rotation
from ..shapes.registry import load_families
from .assets import AssetMesh
from .family_selection import sample_candidate_families
from .material_sampling import MaterialSampler
from .poses import CLEARANCE, find_resting_rotation, make_pose
from .schema import ObjectSpec

MeshLoader = Callable[[Path, Random, bool], AssetMesh]  # The arguments are `path`, `rng` and `is_glass`.
MAX_BIN_FRACTION = 0.8  # The longest diagonal of an object, relative to the width of the bin that it falls into.
_MAX_PLACEMENT_TRIALS = 60


class SampledShape(NamedTuple):
    kind: str  # The name of the family or of the asset file.
    shape: Shape
    can_topple: bool


@dataclass
class PlacementArea:
    """A horizontal rectangle, and the circles that the objects on it occupy."""

    size: tuple[float, float]
    center: tuple[float, float, float] = (0, 0, 0)
    occupied_circles: list[tuple[float, float, float]] = field(default_factory=list)  # x, y from `center`; radius.

    def reserve_position(self, rng: Random, radius: float, spread: float) -> np.ndarray | None:
        """Return the world position of a free circle of `radius` and mark it occupied, or None if none is found.

        Positions are normally distributed about the centre. Their deviation starts at `spread` and grows each trial.
        """
        limits = [max(side / 2 - radius, 0) for side in self.size]
        for trial in range(_MAX_PLACEMENT_TRIALS):
            x, y = (np.clip(rng.gauss(0, spread * (1 + trial / 15)), -limit, limit) for limit in limits)
            if all(
                math.hypot(x - other_x, y - other_y) > radius + other_radius + 0.002
                for other_x, other_y, other_radius in self.occupied_circles
            ):
                self.occupied_circles.append((x, y, radius))
                return np.add(self.center, (x, y, 0))
        return None


@dataclass
class ObjectPlacer:
    rng: Random
    recipe: Recipe
    library: AssetLibrary
    material_sampler: MaterialSampler
    load_mesh: MeshLoader | None

    def create_object(self, kind: str, parts: list[Part], pose: np.ndarray, is_graduated: bool = False) -> ObjectSpec:
        """Return an object made of `parts`, with a sampled material for each."""
        materials = [self.material_sampler.sample_material(part.role, is_graduated) for part in parts]
        return ObjectSpec(kind, [part.mesh for part in parts], [part.role for part in parts], materials, pose)

    def scatter_objects(
        self, groups: tuple[FamilyGroup, ...], count_range: tuple[int, int], area: PlacementArea, spread: float
    ) -> list[ObjectSpec]:
        """Return objects of `groups` that rest on `area`. One for which no free position is found is omitted."""
        objects = []
        for _ in range(self.rng.randint(*count_range)):
            if sampled := self._sample_shape(groups):
                objects += self._place_shape(sampled, area, spread, varies_scale=groups[0] not in FURNITURE_GROUPS)
        return objects

    def create_dynamic_objects(
        self,
        groups: tuple[FamilyGroup, ...],
        count_range: tuple[int, int],
        max_diagonal: float = math.inf,
        upright_probability: float = 0,
    ) -> list[ObjectSpec]:
        """Return randomly rotated objects of `groups` at the origin, none of them longer than `max_diagonal`."""
        rng = self.rng
        objects = []
        for _ in range(rng.randint(*count_range)):
            if sampled := self._sample_shape(groups, max_diagonal, is_dynamic=True):
                shape = sampled.shape
                scale = min(self._sample_scale(shape), max_diagonal / shape.parts[0].mesh.measure_diagonal())
                is_upright = draw_event(rng, upright_probability)
                heading = make_rotation("z", rng.uniform(0, 360))
                tilt = make_rotation("x", 0 if is_upright else math.degrees(math.acos(rng.uniform(-1, 1))))
                parts = self._select_and_scale_parts(shape.parts, scale, is_upright)
                spec = self.create_object(sampled.kind, parts, make_pose((0, 0, 0), heading @ tilt), shape.graduated)
                spec.is_dynamic = True
                objects.append(spec)
        return objects

    def _sample_shape(
        self, groups: tuple[FamilyGroup, ...], max_diagonal: float = math.inf, is_dynamic: bool = False
    ) -> SampledShape | None:
        """Return one of the user's assets or a shape of `groups`, or None if the recipe excludes all of them.

        An object that `is_dynamic` has no holder, so families that can topple are preferred.
        """
        if asset := self._sample_asset(groups, max_diagonal):
            return asset
        families = load_families()
        names = sample_candidate_families(self.rng, self.recipe, groups)
        if is_dynamic:
            names = [name for name in names if families[name].can_topple] or names
        if not names:
            return None
        name = self.rng.choice(names)
        shape = families[name].make(self.rng)
        if groups[0] not in TRANSPARENT_GROUPS:
            shape.parts = [Part(part.mesh, "opaque") if part.role == "glass" else part for part in shape.parts]
        return SampledShape(name, shape, families[name].can_topple)

    def _sample_asset(self, groups: tuple[FamilyGroup, ...], max_diagonal: float) -> SampledShape | None:
        """Return an asset with the probability `objects.from_assets`, unless it would exceed `max_diagonal`."""
        rng = self.rng
        recipe = self.recipe
        is_glass = groups[0] in TRANSPARENT_GROUPS
        paths = self.library.glass if is_glass else self.library.opaque if groups == ("clutter",) else []
        if not (paths and self.load_mesh and rng.random() < recipe.objects.from_assets):
            return None
        path = rng.choice(paths)
        mesh = self.load_mesh(path, rng, is_glass)
        if recipe.fit_assets:
            mesh = mesh.fit_to_table(rng)
        elif mesh.measure_diagonal() * recipe.objects.asset_scale[1] > max_diagonal:
            return None
        return SampledShape(path.stem, Shape([Part(mesh, "glass" if is_glass else "opaque")]), can_topple=False)

    def _sample_scale(self, shape: Shape) -> float:
        ranges = self.recipe.objects
        return self.rng.uniform(*(ranges.asset_scale if isinstance(shape.parts[0].mesh, AssetMesh) else ranges.scale))

    def _select_and_scale_parts(self, parts: list[Part], scale: float, is_upright: bool) -> list[Part]:
        """Return `parts` scaled by `scale`. Glass keeps its liquid and its label with the recipe's probabilities."""
        probabilities = {"liquid": self.recipe.objects.filled * is_upright, "label": self.recipe.objects.labelled}
        if parts[0].role == "glass":
            parts = [part for part in parts if self.rng.random() < probabilities.get(part.role, 1)]
        return [Part(part.mesh.scale(scale, scale, scale), part.role) for part in parts]

    def _place_shape(
        self, sampled: SampledShape, area: PlacementArea, spread: float, varies_scale: bool
    ) -> list[ObjectSpec]:
        """Return the shape, its siblings and its holder at a free position of `area`, or nothing if there is none."""
        rng = self.rng
        shape = sampled.shape
        is_lying = sampled.can_topple and rng.random() < self.recipe.objects.lying
        scale = self._sample_scale(shape) if varies_scale else 1
        bodies = [self._select_and_scale_parts(parts, scale, not is_lying) for parts in (shape.parts, *shape.siblings)]
        holder = self._select_and_scale_parts(shape.holder, scale, is_upright=True) if shape.holder else []
        combined_mesh = join_meshes([part.mesh for parts in (*bodies, holder) for part in parts])
        tilt = self._sample_lying_rotation(combined_mesh) if is_lying else np.eye(3)
        rotation = make_rotation("z", rng.uniform(0, 360)) @ tilt
        vertices = combined_mesh.vertices @ rotation.T
        low = vertices.min(axis=0)
        high = vertices.max(axis=0)
        base_center = np.append((low + high)[:2] / 2, low[2] - CLEARANCE)
        position = area.reserve_position(rng, float(np.hypot(*(vertices - base_center)[:, :2].T).max()), spread)
        if position is None:
            return []
        pose = make_pose(position - base_center, rotation)
        objects = [self.create_object(sampled.kind, parts, pose, shape.graduated) for parts in bodies]
        return [*objects, self.create_object(f"{sampled.kind}_holder", holder, pose)] if holder else objects

    def _sample_lying_rotation(self, mesh: Mesh) -> np.ndarray:
        """Return a rotation that lays `mesh` on its side. A mesh with a wide top may be turned upside down instead."""
        radii = np.hypot(*mesh.vertices[:, :2].T)
        heights = mesh.vertices[:, 2]
        has_wide_top = radii[heights > 0.97 * heights.max()].max() > 0.7 * radii.max()
        return find_resting_rotation(mesh, upside_down=has_wide_top and self.rng.random() < 0.3)
