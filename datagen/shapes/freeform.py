"""Bottles, shells and solids of any cross-section. `objects.freeform` draws them, as glass and as opaque clutter."""

from random import Random

import numpy as np

from . import curves, mesh
from .family import Part, Shape, family
from .mesh import Mesh
from .solids import make_blob_mesh
from .vessel import Vessel, cup


def sample_section(rng: Random) -> np.ndarray:
    """Return a star-convex N x 2 outline of about unit radius: a rounded polygon, a superellipse, a star or lobes."""
    kind = rng.choice(["polygon", "polygon", "superellipse", "lobes", "lobes", "star"])
    if kind == "polygon":
        return curves.make_polygon(rng.choice([3, 4, 4, 4, 5, 6, 8]), rng.uniform(0.04, 0.55))
    circle = curves.make_circle(96)
    angles = np.arctan2(circle[:, 1], circle[:, 0])
    if kind == "superellipse":
        return circle / np.linalg.norm(circle, rng.uniform(2, 7), axis=1, keepdims=True)
    if kind == "star":
        wave = np.abs(np.cos(angles * rng.choice([2, 3, 4, 5, 6, 8]) / 2)) ** rng.choice([0.6, 1, 2, 4])
        return circle * (0.75 + rng.uniform(0.15, 0.5) * wave)[:, None]
    waves = [rng.uniform(0, 0.5 / order) * np.cos(order * angles + rng.uniform(0, 7)) for order in range(2, 7)]
    return circle * np.exp(np.sum(waves, axis=0))[:, None]


def _fill_vessel(vessel: Vessel) -> Mesh:
    """Return the solid with the outside of `vessel`."""
    return mesh.loft_rings(vessel.revolve_profile(vessel.outer_profile[1:]))


def _make_bottle(rng: Random, section: np.ndarray, taper: float, aspect_ratio: float) -> Shape:
    """Return a hollow or solid bottle whose body has `section`, flattened by `aspect_ratio`, under a round neck."""
    radius = rng.uniform(0.02, 0.05)
    height = radius * rng.uniform(1.3, 4.2)
    neck_radius = radius * aspect_ratio * rng.uniform(0.3, 0.75)
    neck_start = height + radius * rng.uniform(0.15, 1)
    thickness = rng.choice([0.0006, 0.0012, 0.003])
    corners = [(0, thickness), (radius, thickness), (radius * taper, height), (neck_radius, neck_start)]
    corners.append((neck_radius, neck_start + rng.uniform(0.012, 0.04)))
    cavity = curves.fillet_corners(
        corners, [rng.uniform(0.002, 0.012), rng.uniform(0.003, 0.025), 0.005], 2 * curves.FILLET_STEP
    )
    vessel = Vessel(cavity, thickness, section=section * (1, aspect_ratio), section_top=neck_start - 0.02)
    if rng.random() < 0.3:
        return Shape([Part(_fill_vessel(vessel).place_on_ground())])
    if rng.random() < 0.7:
        return Shape([vessel.wall()])
    return Shape([vessel.wall(), vessel.make_cap(rng, 0.01)])


@family("freeform")
def shaped_bottle(rng: Random) -> Shape:
    return _make_bottle(rng, sample_section(rng), rng.uniform(0.85, 1.2), rng.choice([1, rng.uniform(0.5, 1)]))


@family("freeform", weight=2)
def flat_sided_bottle(rng: Random) -> Shape:
    section = curves.make_polygon(rng.choice([4, 4, 4, 4, 6]), rng.uniform(0.08, 0.5))
    return _make_bottle(rng, section, 1, rng.choice([1, rng.uniform(0.45, 1)]))


@family("freeform", weight=2)
def shell(rng: Random) -> Shape:
    """A thin tray, mould or cup that opens upward or downward."""
    radius = rng.uniform(0.022, 0.06)
    thickness = rng.uniform(0.0006, 0.003)
    height = radius * rng.choice([rng.uniform(0.35, 0.9), rng.uniform(0.9, 3)])
    cavity = cup(radius, height, thickness, rng.choice([0.002, 0.006, 0.015, 0.04]), rng.uniform(0.6, 1))
    wall = Vessel(cavity, thickness, section=sample_section(rng)).wall().mesh
    return Shape([Part(wall.rotate("x", 180 * (rng.random() < 0.45)).place_on_ground())])


@family("freeform")
def extrusion(rng: Random) -> Shape:
    radius = rng.uniform(0.02, 0.055)
    height = rng.uniform(0.012, 0.09)
    corners = [(0, 0), (radius, 0), (radius * rng.choice([1, rng.uniform(0.5, 1)]), height), (0, height)]
    bevels = [rng.choice([0.001, 0.003, 0.01, 0.04]) for _ in range(2)]
    solid = mesh.lathe_profile(curves.fillet_corners(corners, bevels), sample_section(rng))
    return Shape([Part(solid.scale(1, rng.uniform(0.6, 1), 1))])


@family("freeform")
def revolution(rng: Random) -> Shape:
    """A random smooth profile, hollow or solid, often with ripples along its height or around it."""
    height_fractions = np.linspace(0, 1, 64)
    waves = [
        rng.uniform(0, 0.45 / order) * np.sin(order * 2.6 * height_fractions + rng.uniform(0, 7)) for order in (1, 2, 3)
    ]
    radii = rng.uniform(0.02, 0.048) * np.exp(np.sum(waves, axis=0))
    if rng.random() < 0.35:
        radii += rng.uniform(0.0003, 0.001) * np.sin(height_fractions * rng.uniform(25, 55))
    thickness = rng.uniform(0.0006, 0.003)
    side = np.column_stack([radii, thickness + 0.004 + height_fractions * rng.uniform(0.06, 0.2)])
    base = curves.fillet_corners([(0, thickness), (radii[0], thickness), side[0]], 0.003)[:-1]
    section = curves.make_ribbed_circle(rng.randint(5, 12), rng.uniform(0.01, 0.05)) if rng.random() < 0.25 else None
    vessel = Vessel(np.vstack([base, side]), thickness, section=section)
    body = _fill_vessel(vessel) if rng.random() < 0.25 else vessel.wall().mesh
    x, y, z = body.vertices.T
    twisted = (x + 1j * y) * np.exp(1j * z * rng.choice([0, 0, rng.uniform(-12, 12)]))
    return Shape([Part(Mesh(np.column_stack([twisted.real, twisted.imag, z]), body.faces).place_on_ground())])


def _sample_primitive(rng: Random, size: float) -> Mesh:
    kind = rng.choice(["box", "box", "cylinder", "cone", "ellipsoid", "torus"])
    if kind == "box":
        x, y, z = (size * rng.uniform(0.5, 2.5) for _ in range(3))
        return mesh.make_box(x, y, z, size * rng.choice([0.005, 0.05, 0.25]))
    if kind == "cylinder":
        return mesh.make_cylinder(size, size * rng.uniform(0.4, 3), size * rng.choice([0.01, 0.1]))
    if kind == "cone":
        return mesh.lathe_profile([(0, 0), (size, 0), (0.01 * size, 2 * size), (0, 2 * size)])
    if kind == "ellipsoid":
        return mesh.make_sphere(size).scale(1, rng.uniform(0.5, 1), rng.uniform(0.5, 1.6))
    return mesh.make_torus(size, size * rng.uniform(0.15, 0.5))


def _rotate_randomly(rng: Random, solid: Mesh) -> Mesh:
    return Mesh(solid.vertices @ mesh.sample_rotation(rng).T, solid.faces)


@family("freeform")
def primitive(rng: Random) -> Shape:
    solid = _sample_primitive(rng, rng.uniform(0.02, 0.06))
    return Shape([Part((_rotate_randomly(rng, solid) if rng.random() < 0.3 else solid).place_on_ground())])


@family("ornament")
def assembly(rng: Random) -> Shape:
    """Overlapping solids, like a toy or an appliance."""
    solids = [make_blob_mesh(rng) if rng.random() < 0.4 else _sample_primitive(rng, rng.uniform(0.02, 0.05))]
    for _ in range(rng.randint(2, 7)):
        vertices = rng.choice(solids).vertices
        solid = _rotate_randomly(rng, _sample_primitive(rng, rng.uniform(0.006, 0.022)))
        solids.append(solid.translate(*vertices[rng.randrange(len(vertices))]))
    return Shape([Part(mesh.join_meshes(solids).place_on_ground(), "opaque")])


@family("ornament", can_topple=False)
def plant(rng: Random) -> Shape:
    length = rng.uniform(0.03, 0.07)
    leaf = mesh.loft_rings(mesh.revolve_profile(curves.make_arc((0, 0), 1, -84, 84)[::2], curves.make_circle(10)))
    leaf = leaf.scale(length * rng.uniform(0.15, 0.5), 0.001, length).place_on_ground()
    leaves = [
        leaf.rotate("x", rng.uniform(5, 80)).rotate("z", rng.uniform(0, 360)).translate(z=rng.uniform(0.05, 0.14))
        for _ in range(rng.randint(8, 30))
    ]
    foliage = mesh.join_meshes([mesh.make_cylinder(0.003, 0.14), *leaves])
    return Shape([Part(mesh.make_cylinder(0.035, 0.05, 0.004), "opaque"), Part(foliage, "opaque")])
