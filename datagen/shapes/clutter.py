"""Small opaque objects."""

from random import Random

import numpy as np

from . import curves, mesh
from .family import Part, Role, Shape, family
from .household import make_bowl_vessel, make_cup_with_handle, make_vase_vessel
from .mesh import Mesh
from .solids import make_blob_mesh
from .vessel import Vessel, make_bottle_cavity


def _make_opaque_shape(*meshes: Mesh, role: Role = "opaque") -> Shape:
    return Shape([Part(mesh.join_meshes(meshes).place_on_ground(), role)])


@family("clutter")
def carton(rng: Random) -> Shape:
    box = mesh.make_box(
        rng.uniform(0.04, 0.16), rng.uniform(0.03, 0.09), rng.uniform(0.03, 0.2), rng.uniform(0.001, 0.004)
    )
    return _make_opaque_shape(box, role=rng.choice(["label", "opaque"]))


@family("clutter")
def can(rng: Random) -> Shape:
    radius = rng.uniform(0.02, 0.05)
    height = rng.uniform(0.03, 0.16)
    rims = mesh.join_meshes([mesh.make_torus(radius, 0.0015).translate(z=z) for z in (0.0015, height)])
    return Shape([Part(mesh.make_cylinder(radius, height), rng.choice(["label", "opaque"])), Part(rims, "metal")])


@family("clutter")
def fruit(rng: Random) -> Shape:
    return _make_opaque_shape(
        mesh.make_sphere(rng.uniform(0.02, 0.05)).scale(rng.uniform(1, 1.4), 1, rng.uniform(0.8, 1))
    )


@family("clutter")
def stone(rng: Random) -> Shape:
    return _make_opaque_shape(make_blob_mesh(rng))


@family("clutter", can_topple=False)
def books(rng: Random) -> Shape:
    parts = []
    top_z = 0.0
    for _ in range(rng.randint(1, 4)):
        thickness = rng.uniform(0.008, 0.035)
        book = mesh.make_box(rng.uniform(0.14, 0.2), rng.uniform(0.1, 0.14), thickness, 0.002)
        parts.append(Part(book.rotate("z", rng.uniform(-20, 20)).translate(z=top_z), rng.choice(["label", "opaque"])))
        top_z += thickness + 1e-4
    return Shape(parts)


@family("clutter")
def crockery(rng: Random) -> Shape:
    kind = rng.choice(["mug", "bowl", "vase"])
    if kind == "mug":
        _, wall = make_cup_with_handle(rng, rng.uniform(0.032, 0.045), rng.uniform(0.08, 0.11), 0.004)
        return _make_opaque_shape(wall.mesh)
    return _make_opaque_shape((make_bowl_vessel(rng, 0.004) if kind == "bowl" else make_vase_vessel(rng)).wall().mesh)


@family("clutter")
def opaque_bottle(rng: Random) -> Shape:
    radius = rng.uniform(0.022, 0.04)
    body_height = rng.uniform(0.06, 0.16)
    section = curves.make_polygon(4, 0.5) if rng.random() < 0.4 else None
    cavity = make_bottle_cavity(radius, body_height, 0.012, 0.025, body_height + 0.05, 0.001, 0.02)
    vessel = Vessel(cavity, 0.001, section=section, section_top=body_height)
    label = vessel.make_label(rng, 0.012, body_height - 0.012)
    return Shape([Part(vessel.wall().mesh, "opaque"), label, vessel.make_cap(rng, 0.015)])


@family("clutter")
def turned_piece(rng: Random) -> Shape:
    """A cone, a candlestick, a chess piece or a nut."""
    radius = rng.uniform(0.02, 0.045)
    height = rng.uniform(0.04, 0.16)
    segment_count = rng.randint(1, 6)
    side = [(radius * rng.uniform(0.15, 1), height * (index + 1) / segment_count) for index in range(segment_count)]
    profile = curves.fillet_corners([(0, 0), (radius, 0), *side, (0, height)], rng.choice([0.001, 0.01]))
    section = curves.make_polygon(rng.choice([3, 4, 6]), 0.05) if rng.random() < 0.3 else None
    return _make_opaque_shape(mesh.lathe_profile(profile, section))


@family("clutter")
def tape_roll(rng: Random) -> Shape:
    outer_radius = rng.uniform(0.025, 0.055)
    height = rng.uniform(0.012, 0.05)
    inner_radius = 0.7 * outer_radius
    seam_radius = 0.85 * outer_radius
    corners = [
        (seam_radius, 0),
        (outer_radius, 0),
        (outer_radius, height),
        (inner_radius, height),
        (inner_radius, 0),
        (seam_radius - 1e-4, 0),
    ]
    return _make_opaque_shape(
        mesh.lathe_profile(curves.fillet_corners(corners, rng.choice([0.001, 0.006])), is_cyclic=True)
    )


@family("clutter")
def bent_rod(rng: Random) -> Shape:
    """A pen, a cable or a hand tool, lying flat."""
    corners = [(0.05 * index - 0.075, rng.uniform(-0.03, 0.03)) for index in range(rng.randint(2, 4))]
    return _make_opaque_shape(
        mesh.make_tube(curves.fillet_corners(corners, 0.02), rng.uniform(0.003, 0.01)).rotate("x", 90)
    )


@family("clutter")
def figurine(rng: Random) -> Shape:
    """A body with spheres, tori and boxes attached to its upper half."""
    body = make_blob_mesh(rng)
    pieces = [body]
    upper_vertices = body.vertices[body.vertices[:, 2] > 0.5 * body.vertices[:, 2].max()]
    for _ in range(rng.randint(3, 8)):
        size = rng.uniform(0.007, 0.018)
        piece = rng.choice(
            [mesh.make_sphere(size), mesh.make_torus(size, 0.35 * size), mesh.make_box(size, 2 * size, size, 0.003)]
        )
        piece = piece.scale(1, rng.uniform(0.5, 1.6), 1)
        piece = piece.rotate("x", rng.uniform(0, 180)).rotate("z", rng.uniform(0, 180))
        position = upper_vertices[rng.randrange(len(upper_vertices))]
        pieces.append(piece.translate(position[0], position[1], max(position[2], -piece.vertices[:, 2].min())))
    return _make_opaque_shape(*pieces)


@family("clutter", can_topple=False)
def cloth(rng: Random) -> Shape:
    x, y = np.meshgrid(np.linspace(-1, 1, 48) * rng.uniform(0.06, 0.12), np.linspace(-1, 1, 48) * 0.08)
    waves = sum(np.sin(rng.gauss(0, 55) * x + rng.gauss(0, 55) * y + rng.uniform(0, 6)) for _ in range(5))
    top = np.dstack([x, y, 0.004 * np.logaddexp(0, waves) + 0.001])
    return _make_opaque_shape(mesh.loft_rings(np.concatenate([top, top[:, ::-1] - (0, 0, 0.001)], axis=1)))
