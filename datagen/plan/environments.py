"""One planner for each key of the recipe's `stages`. The surface that the glass stands on is at or near z = 0."""

from collections.abc import Callable
from random import Random

import numpy as np

from ..shapes import mesh
from ..shapes.family import GLASS_GROUPS, FamilyGroup, Part
from ..shapes.furniture import make_bin_parts, make_cabinet_parts, make_table_parts
from .interior import plan_interior
from .object_placement import MAX_BIN_FRACTION, ObjectPlacer, PlacementArea
from .poses import CLEARANCE, make_pose
from .schema import EnvironmentLayout, ObjectSpec

BIN_WIDTH_RANGE = (0.28, 0.42)  # Metres.
_FLOOR_SIZE = 14  # Metres.


def _create_floor(placer: ObjectPlacer, floor_z: float) -> ObjectSpec:
    slab = Part(mesh.make_box(_FLOOR_SIZE, _FLOOR_SIZE, 0.1), "floor")
    return placer.create_object("floor", [slab], make_pose((0, 0, floor_z - 0.1 - CLEARANCE)))


def _create_walls(placer: ObjectPlacer, floor_z: float, distances: list[float]) -> list[ObjectSpec]:
    """Return a wall at each of `distances` along +y, -x, -y and +x. There is no ceiling, so the HDRI lights them."""
    parts = [Part(mesh.make_box(9, 0.1, 2.6), "wall"), Part(mesh.make_box(9, 0.13, 0.09, 0.006), "paint")]
    template = placer.create_object("wall", parts, make_pose())
    walls = []
    for index, distance in enumerate(distances):
        rotation = mesh.make_rotation("z", 90 * index)
        # Each wall is 1 mm lower than the last, so that no faces are coplanar where they cross.
        pose = make_pose(rotation @ (0, distance + 0.07, floor_z - 0.001 * index), rotation)
        walls.append(ObjectSpec("wall", template.meshes, template.roles, template.materials, pose))
    return walls


def _scatter_glass_and_clutter(
    placer: ObjectPlacer, area: PlacementArea, glass_groups: tuple[FamilyGroup, ...] = GLASS_GROUPS
) -> list[ObjectSpec]:
    spread = placer.rng.uniform(0.07, 0.17)
    glass = placer.scatter_objects(glass_groups, placer.recipe.objects.glass, area, spread)
    clutter = placer.scatter_objects(("clutter",), placer.recipe.objects.clutter, area, 1.7 * spread)
    return [*glass, *clutter]


def plan_lab(placer: ObjectPlacer) -> EnvironmentLayout:
    """Plan a laboratory bench, with mostly white surfaces and mostly labware."""
    rng = placer.rng
    placer.material_sampler.prefers_white_surfaces = True
    size_x = rng.uniform(1.1, 2.4)
    size_y = rng.uniform(0.6, 1)
    height = rng.uniform(0.8, 0.95)
    make_parts = make_cabinet_parts if rng.random() < 0.75 else make_table_parts
    bench = placer.create_object("bench", make_parts(rng, size_x, size_y, height), make_pose((0, 0, -height)))
    objects = [bench, _create_floor(placer, -height)]
    if rng.random() < 0.5:
        parts = make_cabinet_parts(rng, size_x, 0.4, height + rng.uniform(0.1, 0.9))
        pose = make_pose((0, size_y / 2 + 0.2 + rng.choice([0.005, 0.8]), -height))
        objects.append(placer.create_object("cabinet", parts, pose))
    if rng.random() < 0.4:
        objects += _create_walls(placer, -height, [size_y / 2 + 1.3, size_x / 2 + rng.uniform(0.1, 1.5)])
    glass_groups: tuple[FamilyGroup, ...] = ("labware",) if rng.random() < 0.6 else GLASS_GROUPS
    objects += _scatter_glass_and_clutter(placer, PlacementArea((size_x, size_y)), glass_groups)
    return EnvironmentLayout(objects)


def plan_tabletop(placer: ObjectPlacer) -> EnvironmentLayout:
    """Plan a table or cabinet in front of one to three walls."""
    rng = placer.rng
    size_x = rng.uniform(0.8, 1.8)
    size_y = rng.uniform(0.6, 1.1)
    height = rng.uniform(0.5, 0.9)
    make_parts = make_table_parts if rng.random() < 0.75 else make_cabinet_parts
    parts = make_parts(rng, size_x, size_y, height)
    back_distance = size_y / 2 + rng.choice([0.01, rng.uniform(0.1, 1.5)])
    wall_distances = [back_distance, size_x / 2 + rng.uniform(0.01, 1.5), 2.6]
    objects = [placer.create_object("table", parts, make_pose((0, 0, -height))), _create_floor(placer, -height)]
    objects += _create_walls(placer, -height, wall_distances[: rng.choice([1, 2, 2, 3])])
    furniture_area = PlacementArea((2.4, 1.4), (size_x / 2 + 1.3, back_distance - 0.75, -height))
    objects += placer.scatter_objects(("furniture",), (0, 2), furniture_area, 0.6)
    objects += _scatter_glass_and_clutter(placer, PlacementArea((size_x, size_y)))
    return EnvironmentLayout(objects)


def plan_floor(placer: ObjectPlacer) -> EnvironmentLayout:
    """Plan objects on a ground plane without walls."""
    floor = _create_floor(placer, 0)
    floor.materials = [placer.material_sampler.sample_material(placer.rng.choice(["floor", "surface"]))]
    return EnvironmentLayout([floor, *_scatter_glass_and_clutter(placer, PlacementArea((1.6, 1.6)))])


def plan_bin(placer: ObjectPlacer) -> EnvironmentLayout:
    """Plan a bin with dynamic objects above it, which the rigid-body simulation then drops."""
    rng = placer.rng
    size_y = rng.uniform(*BIN_WIDTH_RANGE)
    size = (size_y * rng.uniform(1.05, 1.6), size_y)
    parts = make_bin_parts(rng, *size, rng.uniform(0.08, 0.22))
    container = placer.create_object("tote", parts, make_pose((0, 0, -0.004)))
    max_diagonal = MAX_BIN_FRACTION * size_y
    # Clutter falls first, so that it does not cover the glass.
    dynamic_objects = placer.create_dynamic_objects(("clutter",), placer.recipe.objects.clutter, max_diagonal)
    dynamic_objects += placer.create_dynamic_objects(GLASS_GROUPS, placer.recipe.objects.glass, max_diagonal)
    _set_drop_positions(rng, dynamic_objects, size)
    return EnvironmentLayout([container, _create_floor(placer, -0.004), *dynamic_objects], size)


def _set_drop_positions(rng: Random, objects: list[ObjectSpec], bin_size: tuple[float, float]) -> None:
    """Move each object to a random x and y in the bin, and up until its bounding sphere touches no earlier one."""
    spheres: list[tuple[np.ndarray, float]] = []
    for spec in objects:
        vertices = spec.compute_world_vertices()
        center = (vertices.min(axis=0) + vertices.max(axis=0)) / 2
        radius = float(np.linalg.norm(vertices - center, axis=1).max())
        position = np.array([*(rng.uniform(-1, 1) * (side / 2 - radius - 0.01) for side in bin_size), radius + 0.01])
        while any(np.linalg.norm(position - other) < radius + other_radius + 0.005 for other, other_radius in spheres):
            position[2] += 0.02
        spheres.append((position, radius))
        spec.pose[:3, 3] = position - center


def plan_room(placer: ObjectPlacer) -> EnvironmentLayout:
    """Plan a table among furniture, within three or four walls and without a ceiling."""
    rng = placer.rng
    size_x = rng.uniform(4, 6)
    size_y = rng.uniform(4, 6)
    table_height = rng.uniform(0.45, 0.78)
    parts = make_table_parts(rng, 1.2, 0.75, table_height)
    objects = [placer.create_object("table", parts, make_pose((0, 0, -table_height)))]
    objects.append(_create_floor(placer, -table_height))
    wall_distances = [size_y / 2, size_x / 2] * 2
    objects += _create_walls(placer, -table_height, wall_distances[: rng.choice([3, 4])])
    floor_area = PlacementArea((size_x, size_y), (0, 0, -table_height), [(0, 0, 0.72)])
    objects += placer.scatter_objects(("furniture",), placer.recipe.objects.furniture, floor_area, 1.3)
    objects += _scatter_glass_and_clutter(placer, PlacementArea((1.2, 0.75)))
    return EnvironmentLayout(objects)


def plan_isolated(placer: ObjectPlacer) -> EnvironmentLayout:
    """Plan a few objects without a floor, as in a product photograph or a new Blender file."""
    area = PlacementArea((0.6, 0.6))
    glass = placer.scatter_objects(GLASS_GROUPS, (1, 2), area, 0.04)
    return EnvironmentLayout([*glass, *placer.scatter_objects(("clutter",), (1, 3), area, 0.05)])


ENVIRONMENT_PLANNERS: dict[str, Callable[[ObjectPlacer], EnvironmentLayout]] = {
    "lab": plan_lab,
    "tabletop": plan_tabletop,
    "floor": plan_floor,
    "bin": plan_bin,
    "room": plan_room,
    "interior": plan_interior,
    "isolated": plan_isolated,
}
