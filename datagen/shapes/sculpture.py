"""Free-form solids like toys and ornaments: smooth unions and differences of primitives, as a signed distance field."""

from random import Random

import numpy as np

from . import mesh
from .family import Part, Shape, family
from .isosurface import extract_surface, smooth_mesh

_GRID_SIZE = 60
_PRIMITIVES = ("ellipsoid", "ellipsoid", "fin", "ring", "limb", "horn", "block")


def _evaluate_primitive(rng: Random, kind: str, offsets: np.ndarray, radius: float) -> np.ndarray:
    """Return the approximate distances from 3 x N `offsets` to a randomly rotated and stretched primitive."""
    stretch = np.array([[rng.uniform(0.7, 1.35)] for _ in range(3)])
    x, y, z = (mesh.sample_rotation(rng) / stretch / radius).astype(np.float32) @ offsets
    radial = np.sqrt(x * x + y * y)
    if kind == "ellipsoid":
        distance = np.sqrt(radial**2 + z**2) - 1
    elif kind == "fin":
        distance = np.sqrt((radial - 1.3).clip(0) ** 2 + (z - rng.uniform(0, 0.4) * radial**2) ** 2) - 0.3
    elif kind == "ring":
        distance = np.sqrt((radial - 1) ** 2 + z**2) - rng.uniform(0.3, 0.5)
    elif kind == "block":
        distance = np.sqrt(sum((abs(values) - 0.65).clip(0) ** 2 for values in (x, y, z))) - rng.uniform(0.1, 0.3)
    else:
        along = z.clip(-1.8, 1.8)
        distance = np.sqrt(radial**2 + (z - along) ** 2) - 0.55 + (0.17 * along if kind == "horn" else 0)
    return distance * radius


def _blend_minimum(first: np.ndarray, second: np.ndarray, width: float) -> np.ndarray:
    return np.minimum(first, second) - (width - abs(first - second)).clip(0) ** 2 / (4 * width)


@family("freeform", weight=3)
def sculpture(rng: Random) -> Shape:
    coordinates = np.linspace(-1, 1, _GRID_SIZE, dtype=np.float32)
    points = np.stack(np.meshgrid(coordinates, coordinates, coordinates, indexing="ij")).reshape(3, -1)
    if rng.random() < 0.6:  # Mirror symmetry, without a crease on the mirror plane.
        points[0] = np.sqrt(points[0] ** 2 + 0.004)
    body = rng.choice(["ellipsoid", "ellipsoid", "ellipsoid", "block"])
    field = _evaluate_primitive(rng, body, points, rng.uniform(0.33, 0.5))
    for index in range(rng.randint(4, 13)):
        surface = np.flatnonzero(abs(field) < 0.02)
        offsets = points - points[:, surface[rng.randrange(len(surface))], None]
        radius = rng.uniform(0.14, 0.3) if index < 4 else rng.uniform(0.08, 0.18)
        width = rng.choice([0.05, 0.1, 0.2])
        if index >= 2 and rng.random() < 0.3:
            field = -_blend_minimum(-field, _evaluate_primitive(rng, "ellipsoid", offsets, 0.7 * radius), width)
        else:
            field = _blend_minimum(field, _evaluate_primitive(rng, rng.choice(_PRIMITIVES), offsets, radius), width)
    field = -_blend_minimum(-field, 0.96 - abs(points).max(axis=0), 0.1)
    solid = smooth_mesh(extract_surface(field.reshape((_GRID_SIZE,) * 3)), 2)
    vertices = (solid.vertices - solid.vertices.mean(axis=0)) @ mesh.sample_rotation(rng, rng.choice([20, 180])).T
    vertices *= rng.uniform(0.08, 0.18) / np.ptp(vertices, axis=0).max()
    return Shape([Part(mesh.Mesh(vertices, solid.faces).place_on_ground())])
