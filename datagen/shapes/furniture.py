"""Furniture, and the tables, benches and bins of the environments."""

from random import Random

from . import curves, mesh
from .family import Part, Shape, family
from .vessel import Vessel, cup


def _make_legs(rng: Random, size_x: float, size_y: float, height: float) -> mesh.Mesh:
    thickness = rng.uniform(0.03, 0.06)
    if rng.random() < 0.5:
        leg = mesh.make_box(thickness, thickness, height, 0.003)
    else:
        leg = mesh.make_cylinder(thickness / 2, height)
    x = size_x / 2 - thickness
    y = size_y / 2 - thickness
    return mesh.join_meshes([leg.translate(sign_x * x, sign_y * y) for sign_x in (-1, 1) for sign_y in (-1, 1)])


def make_table_parts(rng: Random, size_x: float, size_y: float, height: float) -> list[Part]:
    """Return a table on z = 0 whose top is at `height`."""
    thickness = rng.uniform(0.02, 0.05)
    top = mesh.make_box(size_x, size_y, thickness, rng.uniform(0.002, 0.01)).translate(z=height - thickness)
    return [
        Part(top, "surface"),
        Part(_make_legs(rng, size_x, size_y, height - thickness / 2), rng.choice(["wood", "metal"])),
    ]


def make_cabinet_parts(rng: Random, size_x: float, size_y: float, height: float) -> list[Part]:
    """Return a cabinet on z = 0 with doors or drawers on both long sides, and a worktop at `height`."""
    column_count = max(1, round(size_x / 0.45))
    row_count = rng.choice([1, 1, 2, 3])
    cell_width = (size_x - 0.06) / column_count
    cell_height = (height - 0.13) / row_count
    front = mesh.make_box(cell_width - 0.008, 0.02, cell_height - 0.008, 0.003)
    handle = mesh.make_box(0.12, 0.026, 0.012, 0.005)
    fronts = []
    handles = []
    for side in (-1, 1):
        for index in range(column_count * row_count):
            x = (index % column_count - (column_count - 1) / 2) * cell_width
            z = 0.08 + index // column_count * cell_height
            fronts.append(front.translate(x, side * (size_y / 2 - 0.035), z))
            handles.append(handle.translate(x, side * (size_y / 2 - 0.016), z + 0.8 * cell_height))
    carcass = mesh.join_meshes([mesh.make_box(size_x - 0.04, size_y - 0.08, height - 0.02, 0.003), *fronts])
    top = mesh.make_box(size_x, size_y, 0.035, 0.004).translate(z=height - 0.035)
    return [Part(top, "surface"), Part(carcass, "paint"), Part(mesh.join_meshes(handles), "metal")]


def make_bin_parts(rng: Random, size_x: float, size_y: float, height: float) -> list[Part]:
    """Return an open bin whose inner floor, at z = 0.004, is `size_x` by `size_y`, with `size_x` >= `size_y`."""
    flare = rng.uniform(0.01, 0.05)
    cavity = cup(size_y / 2 + flare, height, 0.004, 0.008, size_y / (size_y + 2 * flare))
    lip = curves.fillet_corners([cavity[-2], cavity[-1], cavity[-1] + (0.02, 0.001)], 0.008)
    wall = Vessel([*cavity[:-2], *lip], 0.004, section=curves.make_polygon(4, 0.08)).wall()
    return [Part(mesh.elongate_mesh(wall.mesh, size_x - size_y, 0), "opaque")]


@family("furniture", can_topple=False)
def side_table(rng: Random) -> Shape:
    return Shape(make_table_parts(rng, rng.uniform(0.4, 1.1), rng.uniform(0.4, 0.7), rng.uniform(0.4, 0.75)))


@family("furniture", can_topple=False)
def cabinet(rng: Random) -> Shape:
    return Shape(make_cabinet_parts(rng, rng.uniform(0.5, 1.4), rng.uniform(0.4, 0.6), rng.uniform(0.6, 1.8)))


@family("furniture", can_topple=False)
def chair(rng: Random) -> Shape:
    size = rng.uniform(0.38, 0.48)
    height = rng.uniform(0.4, 0.48)
    seat = mesh.make_box(size, size, 0.05, 0.02).translate(z=height - 0.03)
    back = mesh.make_box(size - 0.01, 0.035, rng.uniform(0.3, 0.5), 0.015)
    back = back.rotate("x", -8).translate(0, size / 2 - 0.03, height)
    return Shape([Part(mesh.join_meshes([seat, back]), "opaque"), Part(_make_legs(rng, size, size, height), "wood")])


@family("furniture", can_topple=False)
def sofa(rng: Random) -> Shape:
    seat_count = rng.randint(1, 3)
    bevel = rng.uniform(0.03, 0.08)
    width = 0.6 * seat_count
    pieces = [
        mesh.make_box(width + 0.1, 0.78, 0.28, 0.02),
        mesh.make_box(width + 0.2, 0.22, 0.85, bevel).translate(0, 0.33),
    ]
    pieces += [mesh.make_box(0.18, 0.84, 0.6, bevel).translate(side * (width / 2 + 0.09)) for side in (-1, 1)]
    pieces += [
        mesh.make_box(0.59, 0.64, 0.17, bevel).translate(0.6 * index + 0.3 - width / 2, -0.09, 0.27)
        for index in range(seat_count)
    ]
    return Shape([Part(mesh.join_meshes(pieces), "opaque")])


@family("furniture", can_topple=False)
def bookcase(rng: Random) -> Shape:
    width = rng.uniform(0.6, 1.2)
    shelf_count = rng.randint(3, 5)
    frame = [mesh.make_box(0.02, 0.3, 0.36 * shelf_count + 0.03).translate(side * width / 2) for side in (-1, 1)]
    frame += [
        mesh.make_box(width, 0.29, 0.02).translate(z=0.36 * shelf_index) for shelf_index in range(shelf_count + 1)
    ]
    color_groups: list[list[mesh.Mesh]] = [[], [], []]
    for index in range(8 * shelf_count):
        book = mesh.make_box(rng.uniform(0.4, 0.95) * width / 9, rng.uniform(0.14, 0.24), rng.uniform(0.16, 0.3), 0.002)
        color_groups[index % 3].append(book.translate((index % 8 - 3.5) * width / 9, 0, 0.36 * (index // 8) + 0.0201))
    return Shape(
        [Part(mesh.join_meshes(frame), "wood"), *(Part(mesh.join_meshes(books), "opaque") for books in color_groups)]
    )


@family("furniture", can_topple=False)
def floor_lamp(rng: Random) -> Shape:
    height = rng.uniform(1.1, 1.6)
    radius = rng.uniform(0.14, 0.24)
    stand = mesh.join_meshes(
        [mesh.make_cylinder(0.14, 0.025, 0.008), mesh.make_cylinder(0.012, height).translate(z=0.01)]
    )
    shade = Vessel(cup(radius, 0.25, 0.003, 0.01, rng.uniform(0.5, 1)), 0.003).wall().mesh
    return Shape([Part(stand, "metal"), Part(shade.rotate("x", 180).translate(z=height + 0.012), "paint")])


@family("furniture", can_topple=False)
def pouffe(rng: Random) -> Shape:
    radius = rng.uniform(0.18, 0.35)
    height = rng.uniform(0.3, 0.6)
    return Shape([Part(mesh.make_cylinder(radius, height, bevel=rng.uniform(0.01, 0.12)), "opaque")])
