"""The environment `interior`: a closed, furnished room with windows. The top of its table is at z = 0."""

import dataclasses
from collections.abc import Callable
from random import Random

import numpy as np

from ..shapes import mesh
from ..shapes.family import FURNITURE_GROUPS, GLASS_GROUPS, Part, Role
from ..shapes.furniture import make_cabinet_parts, make_table_parts
from ..shapes.registry import load_families
from .family_selection import get_allowed_families
from .object_placement import ObjectPlacer, PlacementArea
from .poses import CLEARANCE, make_pose
from .schema import EnvironmentLayout, ObjectSpec, RoomBounds

_FITTING_DEPTH = 0.65  # Metres along each wall that free-standing objects keep clear of.


def _make_furniture(placer: ObjectPlacer) -> list[Part]:
    names = get_allowed_families(placer.recipe, *FURNITURE_GROUPS)
    return load_families()[placer.rng.choice(names)].make(placer.rng).parts if names else _make_column(placer.rng, 1)


def _make_counter(rng: Random) -> list[Part]:
    width = rng.uniform(0.9, 2.5)
    upper = [Part(part.mesh.translate(0, 0.12, 1.45), part.role) for part in make_cabinet_parts(rng, width, 0.36, 0.7)]
    return [*make_cabinet_parts(rng, width, 0.6, 0.9), *upper]


def _make_door(rng: Random) -> list[Part]:
    leaf = mesh.join_meshes(
        [mesh.make_box(0.82, 0.04, 2, 0.004).translate(0.41), mesh.make_box(0.12, 0.05, 0.02).translate(0.7, -0.04, 1)]
    )
    leaf = leaf.rotate("z", -rng.choice([0, rng.uniform(0, 90)])).translate(-0.41, -0.04)
    return [Part(mesh.make_box(0.98, 0.06, 2.08, 0.008), "paint"), Part(leaf, rng.choice(["wood", "paint"]))]


def _make_staircase(rng: Random) -> list[Part]:
    steps = [
        mesh.make_box(0.27, 0.8, 0.18 * (index + 1), 0.005).translate(0.265 * index)
        for index in range(rng.randint(3, 8))
    ]
    return [Part(mesh.join_meshes(steps), rng.choice(["wood", "paint", "floor"]))]


def _make_column(rng: Random, height: float) -> list[Part]:
    return [Part(mesh.make_box(rng.uniform(0.3, 1.2), rng.uniform(0.2, 0.9), height), rng.choice(["wall", "paint"]))]


def _make_curtain(rng: Random, height: float) -> list[Part]:
    x_values = np.linspace(0, rng.uniform(0.5, 1.2), 120)
    folds = np.column_stack([x_values, 0.035 * np.sin(x_values * rng.uniform(25, 60) + np.sin(x_values * 9))])
    outline = np.vstack([folds, folds[::-1] + np.array([0, 0.004])])
    rings = np.stack([np.insert(outline, 2, z, axis=1) for z in (0.1, 0.11, height - 0.11, height - 0.1)])
    return [Part(mesh.loft_rings(rings), "opaque")]


def _make_fitting(placer: ObjectPlacer, height: float) -> list[Part]:
    """Return a random object that stands against a wall of `height`."""
    rng = placer.rng
    weights: dict[Callable[[], list[Part]], float] = {
        lambda: _make_furniture(placer): 6,
        lambda: _make_counter(rng): 1.5,
        lambda: _make_door(rng): 2,
        lambda: _make_staircase(rng): 0.2,
        lambda: _make_column(rng, height): 1,
        lambda: _make_curtain(rng, height): 1,
    }
    return rng.choices(list(weights), list(weights.values()))[0]()


def _furnish_wall(placer: ObjectPlacer, length: float, height: float) -> list[ObjectSpec]:
    """Return furniture, doors, pictures and shelves on the -y side of a wall in the plane y = 0."""
    rng = placer.rng
    objects = []
    x = -length / 2 + rng.uniform(0.02, 0.7)
    while x < length / 2 - 0.9:
        parts = _make_fitting(placer, height)
        vertices = np.concatenate([part.mesh.vertices for part in parts])
        low = vertices.min(axis=0)
        high = vertices.max(axis=0)
        width = high[0] - low[0]
        if rng.random() < 0.8 and x + width < length / 2:
            objects.append(placer.create_object("fitting", parts, make_pose((x - low[0], -high[1] - 0.02, CLEARANCE))))
        if high[2] < 1.3 and rng.random() < 0.5:
            size = np.array([rng.uniform(0.3, 1.2), rng.uniform(0.02, 0.06), rng.uniform(0.3, 0.8)])
            canvas = mesh.make_box(*(size + np.array([-0.06, 0.004, -0.06]))).translate(z=0.03)
            parts = [Part(mesh.make_box(*size), rng.choice(["wood", "opaque"])), Part(canvas, "picture")]
            objects.append(placer.create_object("picture", parts, make_pose((x + width / 2, 0, rng.uniform(1.2, 1.5)))))
        elif high[2] < 1.3 and rng.random() < 0.4:
            center = (x + width / 2, -0.14, rng.uniform(1.3, 1.8))
            board = mesh.make_box(width, 0.28, 0.03, 0.003).translate(z=-0.03)
            objects.append(placer.create_object("shelf", [Part(board, "wood")], make_pose(center)))
            objects += placer.scatter_objects(("clutter",), (1, 3), PlacementArea((width, 0.28), center), 0.3)
        x += width + rng.uniform(0.02, 0.6)
    return objects


def _make_wall(rng: Random, length: float, height: float) -> list[mesh.Mesh]:
    """Return the wall, which may have a window, and its skirting board and mullions. Its face is the plane y = 0."""
    trim = [mesh.make_box(length, 0.03, 0.09, 0.005)]
    if rng.random() < 0.6:
        return [mesh.make_box(length + 0.4, 0.2, height + 0.05).translate(y=0.1), trim[0]]
    opening = rng.uniform(0.8, 0.7 * length)
    panels = [
        mesh.make_box(length, 0.198, rng.uniform(0.3, 1)),
        mesh.make_box(length, 0.198, height - 2.1).translate(z=2.15),
    ]
    panels += [
        mesh.make_box(length / 2, 0.2, height + 0.05).translate(side * (opening / 2 + length / 4)) for side in (-1, 1)
    ]
    positions = np.linspace(-opening / 2, opening / 2, rng.randint(3, 5))
    trim += [mesh.make_box(0.05, 0.05, height).translate(x, 0.1) for x in positions]
    return [mesh.join_meshes(panels).translate(y=0.1), mesh.join_meshes(trim)]


def _make_shell(placer: ObjectPlacer, width: float, length: float, height: float) -> list[ObjectSpec]:
    """Return the floor at z = 0, the ceiling, and the walls with their fittings."""
    rng = placer.rng
    slab = mesh.make_box(width + 0.5, length + 0.5, 0.1)
    beams = np.arange(-width / 2, width / 2, rng.uniform(0.7, 2)) if rng.random() < 0.25 else ()
    ceiling = mesh.join_meshes([slab, *(mesh.make_box(0.15, length, 0.2, 0.005).translate(x, 0, -0.19) for x in beams)])
    objects = [
        placer.create_object("floor", [Part(slab, "floor")], make_pose((0, 0, -0.1 - CLEARANCE))),
        placer.create_object(
            "ceiling", [Part(ceiling, rng.choice(["paint", "paint", "wall"]))], make_pose((0, 0, height))
        ),
    ]
    roles: list[Role] = [rng.choice(["wall", "paint"]), "paint"]
    materials = [placer.material_sampler.sample_material(role) for role in roles]
    for index, (wall_length, distance) in enumerate([(width, length / 2), (length, width / 2)] * 2):
        rotation = mesh.make_rotation("z", 90 * index)
        wall = [ObjectSpec("wall", _make_wall(rng, wall_length, height), roles, materials)]
        objects += _transform_objects(
            wall + _furnish_wall(placer, wall_length, height), make_pose(rotation @ (0, distance, 0), rotation)
        )
    return objects


def _transform_objects(objects: list[ObjectSpec], matrix: np.ndarray) -> list[ObjectSpec]:
    return [dataclasses.replace(spec, pose=matrix @ spec.pose) for spec in objects]


def plan_interior(placer: ObjectPlacer) -> EnvironmentLayout:
    rng = placer.rng
    ranges = placer.recipe.objects
    placer.material_sampler.prefers_white_surfaces = rng.random() < 0.6
    width = rng.uniform(3.4, 8)
    length = rng.uniform(3.4, 7)
    height = rng.uniform(2.4, 3.4)
    table_height = rng.uniform(0.4, 0.8)
    objects = _make_shell(placer, width, length, height)
    objects.append(placer.create_object("table", make_table_parts(rng, 1.3, 0.8, table_height), make_pose()))
    if rng.random() < 0.4:
        rug = mesh.make_box(rng.uniform(1.5, 3), rng.uniform(1.2, 2.4), 0.008)
        objects.append(placer.create_object("rug", [Part(rug, rng.choice(["picture", "surface"]))], make_pose()))
    table_area = PlacementArea((1.3, 0.8), (0, 0, table_height))
    objects += placer.scatter_objects(GLASS_GROUPS, ranges.glass, table_area, 0.25)
    objects += placer.scatter_objects(("clutter",), ranges.clutter, table_area, 0.3)
    floor_area = PlacementArea(
        (width - 2 * _FITTING_DEPTH, length - 2 * _FITTING_DEPTH), occupied_circles=[(0, 0, 0.7)]
    )
    objects += placer.scatter_objects(FURNITURE_GROUPS, ranges.furniture, floor_area, 1.3)
    enlarged_recipe = dataclasses.replace(placer.recipe, objects=dataclasses.replace(ranges, scale=(2.0, 6.0)))
    objects += dataclasses.replace(placer, recipe=enlarged_recipe).scatter_objects(
        ("clutter",), (1, 5), floor_area, 1.5
    )
    room = RoomBounds(width, length, -table_height, height - table_height)
    return EnvironmentLayout(_transform_objects(objects, make_pose((0, 0, -table_height))), room=room)
