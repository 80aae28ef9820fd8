"""Build the .blend files of the fine-tuning benchmark. Each stands for a user's own parts in their own scene.

None of the parts is one of the generator's shape families. Lengths are in metres.

usage: python benchmarks/fine_tuning_scenes.py TASK OUTPUT.blend [--arrangement N]
"""

import argparse
import math
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from random import Random

import bpy

Color = tuple[float, float, float]
Point2 = tuple[float, float]
Point3 = tuple[float, float, float]


def _create_material(color: Color, roughness: float, **inputs: float) -> bpy.types.Material:
    material = bpy.data.materials.new("Material")
    material.use_nodes = True
    shader = material.node_tree.nodes["Principled BSDF"]
    for name, value in {"Base Color": (*color, 1), "Roughness": roughness, **inputs}.items():
        shader.inputs[name].default_value = value
    return material


def _create_glass(color: Color = (1, 1, 1), roughness: float = 0) -> bpy.types.Material:
    return _create_material(color, roughness, **{"Transmission Weight": 1, "IOR": 1.49})


def _add_mesh(vertices: Sequence[Point3], faces: Sequence[Sequence[int]]) -> bpy.types.Object:
    mesh = bpy.data.meshes.new("Part")
    mesh.from_pydata(vertices, [], faces)
    mesh.shade_smooth()
    mesh.set_sharp_from_angle(angle=math.radians(35))
    obj = bpy.data.objects.new("Part", mesh)
    bpy.context.collection.objects.link(obj)
    return obj


def _connect_rings(rings: Sequence[Sequence[Point3]], closed: bool = False) -> bpy.types.Object:
    """Join counter-clockwise rings of equal length. `closed` joins the last to the first, in place of two caps."""
    count = len(rings[0])
    total = count * len(rings)
    faces: list[Sequence[int]] = []
    for start in range(0, total if closed else total - count, count):
        following = (start + count) % total
        faces += [
            (start + i, start + (i + 1) % count, following + (i + 1) % count, following + i) for i in range(count)
        ]
    if not closed:
        faces += [range(count)[::-1], range(total - count, total)]
    return _add_mesh([point for ring in rings for point in ring], faces)


def _create_ring(radii: Sequence[float], height: float) -> list[Point3]:
    step = 2 * math.pi / len(radii)
    return [(radius * math.cos(i * step), radius * math.sin(i * step), height) for i, radius in enumerate(radii)]


def _revolve_profile(profile: Sequence[Point2], closed: bool = False) -> bpy.types.Object:
    """Revolve (radius, height) points, given in millimetres, around z."""
    return _connect_rings([_create_ring([radius / 1000] * 40, height / 1000) for radius, height in profile], closed)


def _extrude_outline(outline: Sequence[Point2], length: float) -> bpy.types.Object:
    """Extrude a counter-clockwise outline along z. All values are in millimetres."""
    return _connect_rings([[(x / 1000, y / 1000, z / 1000) for x, y in outline] for z in (0, length)])


def _extrude_annulus(radii: Sequence[float], bore: float, length: float) -> bpy.types.Object:
    """Extrude the area between a circle of radius `bore` and the outer `radii`. All values are in millimetres."""
    outer = [radius / 1000 for radius in radii]
    inner = [bore / 1000] * len(radii)
    top = length / 1000
    rings = [_create_ring(outer, 0), _create_ring(outer, top), _create_ring(inner, top), _create_ring(inner, 0)]
    return _connect_rings(rings, closed=True)


def _add_box(location: Point3, size: Point3, material: bpy.types.Material) -> None:
    bpy.ops.mesh.primitive_cube_add(size=1, location=location)
    bpy.context.object.scale = size
    bpy.context.object.data.materials.append(material)


def _place_parts(
    parts: Sequence[bpy.types.Object],
    materials: Sequence[bpy.types.Material],
    positions: Sequence[Point2],
    lying_probability: float,
    rng: Random,
) -> None:
    """Put each part on the plane z = 0, centred on a random one of `positions`, upright or on its side."""
    for index, (part, (x, y)) in enumerate(zip(parts, rng.sample(positions, len(parts)), strict=True)):
        part.data.materials.append(materials[index % len(materials)])
        part.rotation_euler = (math.pi / 2 * (rng.random() < lying_probability), 0, rng.uniform(0, 2 * math.pi))
        rotation = part.rotation_euler.to_matrix()
        xs, ys, zs = zip(*(rotation @ vertex.co for vertex in part.data.vertices), strict=True)
        part.location = (x - (min(xs) + max(xs)) / 2, y - (min(ys) + max(ys)) / 2, 0.0003 - min(zs))


def _create_grid(column_count: int, row_count: int, spacing: float) -> list[Point2]:
    return [
        ((column - (column_count - 1) / 2) * spacing, (row - (row_count - 1) / 2) * spacing)
        for column in range(column_count)
        for row in range(row_count)
    ]


def _add_lighting(world_color: Color, lamps: Sequence[tuple[Point3, float, float]]) -> None:
    """Add a uniform world and area lamps that face the origin, each given as (location, size, watts)."""
    world = bpy.context.scene.world = bpy.data.worlds.new("World")
    world.use_nodes = True
    world.node_tree.nodes["Background"].inputs["Color"].default_value = (*world_color, 1)
    for location, size, watts in lamps:
        bpy.ops.object.light_add(type="AREA", location=location)
        lamp = bpy.context.object
        lamp.rotation_euler = lamp.location.to_track_quat("Z", "Y").to_euler()
        lamp.data.size = size
        lamp.data.energy = watts


def build_gears(rng: Random) -> None:
    """Acrylic gears, pulleys and stepped shafts on a green mat, in front of a tool wall."""
    _add_box((0, 0, -0.022), (3, 3, 0.04), _create_material((0.45, 0.3, 0.16), 0.6))
    _add_box((0, 0, -0.001), (0.6, 0.45, 0.002), _create_material((0.03, 0.22, 0.12), 0.7))
    line = _create_material((0.7, 0.7, 0.4), 0.7)
    for offset in range(-4, 5):
        _add_box((0.05 * offset, 0, 0), (0.002, 0.44, 0.0002), line)
        _add_box((0, 0.05 * offset, 0), (0.58, 0.002, 0.0003), line)
    _add_box((0, 1.2, 0.5), (3, 0.02, 1), _create_material((0.2, 0.3, 0.5), 0.5))
    parts = []
    for tooth_count, radius, length in [(10, 30, 25), (14, 42, 18), (8, 26, 45)] * 2:
        parts.append(_extrude_annulus([radius, radius, radius, radius - 8, radius - 8] * tooth_count, 9, length))
    for _ in range(3):
        parts.append(_revolve_profile([(38, 0), (38, 5), (24, 16), (38, 27), (38, 32), (8, 32), (8, 0)], closed=True))
        parts.append(_revolve_profile([(26, 0), (26, 22), (18, 22), (18, 52), (10, 52), (10, 82)]))
    _place_parts(parts, [_create_glass()], _create_grid(4, 3, 0.105), 0.35, rng)
    _add_lighting((0.3, 0.32, 0.36), [((0.6, -0.5, 1.2), 0.6, 18), ((-0.9, 0.3, 0.9), 0.3, 6)])


def _create_head(radius: float, height: float) -> list[Point2]:
    angles = [math.radians(degrees) for degrees in range(-60, 90, 16)]
    return [(radius * math.cos(angle), height + radius * math.sin(angle)) for angle in angles]


def build_chess(rng: Random) -> None:
    """Clear and smoked chess pieces on a board."""
    _add_box((0, 0, -0.04), (3, 3, 0.04), _create_material((0.25, 0.04, 0.05), 0.9))
    _add_box((0, 0, -0.012), (0.46, 0.46, 0.02), _create_material((0.12, 0.06, 0.03), 0.35))
    squares = _create_grid(8, 8, 0.05)
    woods = [_create_material((0.7, 0.55, 0.35), 0.3), _create_material((0.08, 0.04, 0.02), 0.3)]
    for index, (x, y) in enumerate(squares):
        _add_box((x, y, -0.001), (0.05, 0.05, 0.002), woods[(index + index // 8) % 2])
    foot = [(21, 0), (21, 6), (17, 9), (18, 12), (13, 17), (10, 25)]
    pawn = [*foot, (8, 34), (14, 36), (14, 39), *_create_head(12, 50)]
    bishop = [*foot, (7, 50), (15, 53), (8, 57), (12, 63), (14, 70), (12, 78), (7, 86), *_create_head(4, 92)]
    rook = [*foot[:-1], (12, 48), (18, 54), (18, 70), (12, 70), (12, 62)]
    queen = [*foot, (7, 62), (16, 66), (9, 71), (11, 84), (18, 98), (10, 96), *_create_head(6, 104)]
    knight = [(-20, 0), (20, 0), (20, 10), (12, 16), (20, 42), (14, 66), (2, 80), (-2, 70), (-23, 54), (-19, 44)]
    knight += [(-3, 48), (-13, 16), (-20, 10)]
    parts = [_revolve_profile(profile) for profile in [pawn] * 6 + [bishop] * 2 + [rook] * 4 + [queen] * 2]
    for _ in range(4):
        parts.append(_connect_rings([[(x / 1000, y, z / 1000) for x, z in knight] for y in (0.012, -0.012)]))
    inner_squares = [(x, y) for x, y in squares if max(abs(x), abs(y)) < 0.15]
    _place_parts(parts, [_create_glass(), _create_glass((0.75, 0.68, 0.6))], inner_squares, 0, rng)
    _add_lighting((0.25, 0.2, 0.16), [((-1.2, -0.4, 0.9), 0.9, 30), ((0.5, 0.6, 1.3), 0.15, 8)])


def build_conveyor(rng: Random) -> None:
    """Polycarbonate brackets, channels, hexagonal nuts and flanges on a ribbed conveyor belt."""
    _add_box((0, 0, -0.82), (8, 8, 0.04), _create_material((0.35, 0.35, 0.33), 0.8))
    belt = _create_material((0.04, 0.12, 0.4), 0.45)
    steel = _create_material((0.7, 0.7, 0.72), 0.3, Metallic=1)
    _add_box((0, 0, -0.02), (3, 0.4, 0.04), belt)
    for index in range(-12, 13):
        _add_box((0.11 * (index + 0.5), 0, 0), (0.004, 0.4, 0.004), belt)
    for side in (-1, 1):
        _add_box((0, 0.22 * side, -0.03), (3, 0.04, 0.1), steel)
    bracket = [(0, 0), (65, 0), (65, 12), (22, 12), (12, 22), (12, 55), (0, 55)]
    channel = [(0, 0), (56, 0), (56, 38), (46, 38), (46, 10), (10, 10), (10, 38), (0, 38)]
    hexagon = [30 / math.cos(math.radians(10 * index % 60 - 30)) for index in range(36)]
    parts = []
    for _ in range(3):
        parts += [_extrude_outline(bracket, 45), _extrude_outline(channel, 62), _extrude_annulus(hexagon, 16, 28)]
        parts.append(_revolve_profile([(38, 0), (38, 9), (21, 9), (21, 48), (14, 48), (14, 0)], closed=True))
    _place_parts(parts, [_create_glass((0.95, 0.98, 1), 0.05)], _create_grid(4, 3, 0.11), 0.5, rng)
    _add_lighting((0.4, 0.4, 0.4), [((0.4, 0, 1.1), 0.4, 9), ((-0.4, 0, 1.1), 0.4, 9)])


TASKS: dict[str, Callable[[Random], None]] = {"gears": build_gears, "chess": build_chess, "conveyor": build_conveyor}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("output", type=Path)
    parser.add_argument("--arrangement", type=int, default=0, help="the seed of the parts' positions and rotations")
    options = parser.parse_args()
    bpy.ops.wm.read_factory_settings(use_empty=True)
    TASKS[options.task](Random(options.arrangement))
    bpy.ops.object.camera_add(location=(0, -0.6, 0.45), rotation=(math.radians(55), 0, 0))
    bpy.context.scene.camera = bpy.context.object
    bpy.context.scene.render.engine = "CYCLES"
    bpy.ops.wm.save_as_mainfile(filepath=str(options.output.resolve()))
    os._exit(0)  # The bpy module can hang in its clean-up at exit.


if __name__ == "__main__":
    main()
