"""Solid pieces of glass."""

from random import Random

import numpy as np

from . import curves, mesh
from .family import Part, Shape, family
from .mesh import Mesh


@family("solid")
def prism(rng: Random) -> Shape:
    radius = rng.uniform(0.012, 0.028)
    solid = mesh.make_cylinder(
        radius, rng.uniform(0.05, 0.13), 0.0006, curves.make_polygon(rng.choice([3, 3, 5, 6]), 0.04)
    )
    return Shape([Part(solid.rotate("y", 90).place_on_ground() if rng.random() < 0.5 else solid)])


@family("solid")
def ball(rng: Random) -> Shape:
    return Shape([Part(mesh.make_sphere(rng.uniform(0.02, 0.055)).place_on_ground())])


@family("solid")
def lens(rng: Random) -> Shape:
    radius = rng.uniform(0.025, 0.055)
    angle = rng.uniform(20, 55)
    dome = curves.make_arc((0, 0), radius / np.sin(np.radians(angle)), 90 - angle, 90)
    dome = dome - np.array([0, dome[0, 1] - 0.003])
    underside = dome[::-1] * (1, -1) + (0, 0.003) if rng.random() < 0.5 else [(0, 0), (radius, 0)]
    return Shape([Part(mesh.lathe_profile(np.vstack([underside, dome])).place_on_ground())])


@family("solid", can_topple=False)
def pane(rng: Random) -> Shape:
    width = rng.uniform(0.08, 0.24)
    height = rng.uniform(0.08, 0.2)
    thickness = rng.uniform(0.003, 0.008)
    sheet = Part(mesh.make_box(width, thickness, height, 0.0006).translate(z=0.0041))
    clamps = [
        mesh.make_box(0.6 * width, 0.012, 0.012).translate(0, side * (thickness / 2 + 0.0061), 0.003)
        for side in (-1, 1)
    ]
    stand = mesh.join_meshes([mesh.make_box(0.62 * width, 0.05, 0.004), *clamps])
    return Shape([sheet], [Part(stand, rng.choice(["wood", "metal"]))])


@family("solid")
def block(rng: Random) -> Shape:
    x, y, z = (rng.uniform(0.025, 0.09) for _ in range(3))
    return Shape([Part(mesh.make_box(x, y, z, rng.uniform(0.001, 0.008)))])


@family("solid")
def ring(rng: Random) -> Shape:
    radius = rng.uniform(0.025, 0.055)
    return Shape([Part(mesh.make_torus(radius, radius * rng.uniform(0.2, 0.5)).place_on_ground())])


def make_blob_mesh(rng: Random) -> Mesh:
    """Return a sphere with smooth bumps and dents, and a flat underside on z = 0."""
    angles = np.radians(np.linspace(-88, 88, 56))
    directions = mesh.revolve_profile(np.column_stack([np.cos(angles), np.sin(angles)]), curves.make_circle(96))
    displacement = np.zeros(directions.shape[:2])
    for _ in range(rng.randint(4, 22)):
        bump_direction = curves.normalize_vectors(np.array([rng.gauss(0, 1) for _ in range(3)]))
        displacement += rng.uniform(-0.35, 0.5) * np.exp((directions @ bump_direction - 1) * rng.choice([3, 6, 12, 30]))
    size = rng.uniform(0.028, 0.055)
    points = (
        directions
        * np.exp(0.6 * np.tanh(displacement / 0.6))[..., None]
        * [size * rng.uniform(0.7, 1.3) for _ in range(3)]
    )
    floor_z = 0.7 * points[0, 0, 2]
    blend_width = 0.08 * size
    points[..., 2] = blend_width * np.logaddexp(0, (points[..., 2] - floor_z) / blend_width)
    return mesh.loft_rings(points).place_on_ground()


@family("solid")
def blob(rng: Random) -> Shape:
    return Shape([Part(make_blob_mesh(rng))])
