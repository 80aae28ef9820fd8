"""Furniture that only the environment `interior` uses. Its back faces +y, so that it can stand against a wall."""

from random import Random

from . import mesh
from .family import Part, Role, Shape, family
from .furniture import make_table_parts
from .solids import make_blob_mesh


@family("furnishing", can_topple=False)
def bed(rng: Random) -> Shape:
    width = rng.uniform(0.9, 1.8)
    height = rng.uniform(0.2, 0.35)
    headboard = mesh.make_box(width + 0.06, 0.06, rng.uniform(0.7, 1.2), 0.01).translate(y=0.98)
    frame = mesh.join_meshes([mesh.make_box(width, 1.95, height, 0.01), headboard])
    mattress = mesh.make_box(width - 0.02, 1.9, 0.24, rng.uniform(0.04, 0.1)).translate(z=height - 0.02)
    pillow = make_blob_mesh(rng).scale(4.5, 3.5, 1.5)
    pillows = mesh.join_meshes([pillow.translate(side * width / 4, 0.7, height + 0.19) for side in (-1, 1)])
    return Shape([Part(frame, "wood"), Part(mattress, "opaque"), Part(pillows, "paint")])


@family("furnishing", can_topple=False)
def desk(rng: Random) -> Shape:
    """A desk with a monitor and a keyboard."""
    width = rng.uniform(0.4, 0.7)
    stand = [mesh.make_box(0.22, 0.16, 0.012, 0.004), mesh.make_box(0.05, 0.02, 0.25, 0.004).translate(y=0.03)]
    casing = mesh.join_meshes([*stand, mesh.make_box(width, 0.03, 0.6 * width, 0.005).translate(z=0.12)])
    screen = mesh.make_box(width - 0.03, 0.004, 0.6 * width - 0.03).translate(0, -0.015, 0.135)
    keyboard = mesh.make_box(0.42, 0.13, 0.018, 0.004).translate(y=-0.3)
    angle = rng.uniform(-25, 25)
    devices: list[tuple[mesh.Mesh, Role]] = [
        (casing, "opaque"),
        (screen, rng.choice(["picture", "opaque"])),
        (keyboard, "label"),
    ]
    parts = [Part(solid.rotate("z", angle).translate(0, 0.15, 0.74), role) for solid, role in devices]
    return Shape([*make_table_parts(rng, rng.uniform(1.1, 1.9), rng.uniform(0.65, 0.85), 0.74), *parts])


@family("furnishing", can_topple=False)
def office_chair(rng: Random) -> Shape:
    height = rng.uniform(0.42, 0.52)
    spokes = [mesh.make_box(0.3, 0.04, 0.04, 0.01).translate(0.15).rotate("z", 72 * index) for index in range(5)]
    arms = [mesh.make_box(0.05, 0.3, 0.03, 0.012).translate(side * 0.26, 0.08, height + 0.22) for side in (-1, 1)]
    frame = mesh.join_meshes(
        [*spokes, mesh.make_cylinder(0.025, height).translate(z=0.01), *arms[: rng.choice([0, 2])]]
    )
    back = (
        mesh.make_box(0.47, 0.07, rng.uniform(0.4, 0.75), 0.03)
        .rotate("x", -rng.uniform(3, 15))
        .translate(0, 0.22, height)
    )
    upholstery = mesh.join_meshes([mesh.make_box(0.48, 0.48, 0.08, 0.035).translate(z=height - 0.02), back])
    return Shape([Part(upholstery, "opaque"), Part(frame, "metal")])


@family("furnishing", can_topple=False)
def round_table(rng: Random) -> Shape:
    radius = rng.uniform(0.18, 0.6)
    height = rng.uniform(0.4, 0.8)
    pedestal = mesh.join_meshes(
        [mesh.make_cylinder(0.6 * radius, 0.03, 0.01), mesh.make_cylinder(rng.uniform(0.02, 0.08), height)]
    )
    top = mesh.make_cylinder(radius, 0.035, 0.008).translate(z=height - 0.01)
    return Shape([Part(top, "surface"), Part(pedestal, rng.choice(["wood", "metal"]))])
