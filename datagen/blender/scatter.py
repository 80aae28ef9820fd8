"""Dropping planned objects onto the `surface` of a user's scene. Lengths are in metres."""

import dataclasses
from random import Random
from typing import cast

import bpy
import numpy as np
from bpy_extras.object_utils import world_to_camera_view
from mathutils import Vector

from transnormal2_core.errors import UserError

from ..plan.schema import ObjectSpec
from ..recipe import Recipe
from ..seeds import create_rng
from ..shapes.mesh import Mesh, make_rotation
from .cameras import get_metres_per_unit
from .convex_hull import compute_convex_hull, select_extreme_points
from .physics import simulate_fall
from .scatter_geometry import Obstacles, Surface, create_bvh, read_obstacles

_MAX_CENTER_TRIALS = 5000
_MAX_CLUSTER_TRIALS = 5
_MAX_POSITION_TRIALS = 100
_MAX_SIMULATION_ROUNDS = 4
_DROP_HEIGHT = 0.002
_MAX_SUPPORT_SLOPE = 0.6  # The height difference under an object, relative to its radius.
_IMAGE_MARGIN = 0.05  # The fraction of the image, along each border, in which no object is placed.
_FOOTPRINT_DIRECTIONS = np.array([(1, 0), (1, 1), (0, 1), (-1, 1), (-1, 0), (-1, -1), (0, -1), (1, -1)])


class _Region:
    """The points of a surface at which objects may be placed. With `own_camera`, those within the camera's image."""

    def __init__(self, scene: bpy.types.Scene, surface: Surface, own_camera: bool) -> None:
        self._scene = scene
        self._camera = scene.camera if own_camera else None
        self._metres_per_unit = get_metres_per_unit(scene)
        self.surface = surface

    def find_point(self, x: float, y: float) -> np.ndarray | None:
        """Return the point of the region at (`x`, `y`), or None if there is none."""
        z = self.surface.find_top_z(x, y)
        if z is None:
            return None
        point = np.array([x, y, z])
        if self._camera:
            location = Vector((point / self._metres_per_unit).tolist())
            projected = world_to_camera_view(self._scene, self._camera, location)
            if projected.z <= 0 or max(abs(projected.x - 0.5), abs(projected.y - 0.5)) > 0.5 - _IMAGE_MARGIN:
                return None
        return point

    def sample_point(self, rng: Random) -> np.ndarray:
        for _ in range(_MAX_CENTER_TRIALS):
            candidate = self._cast_camera_ray(rng, self._camera) if self._camera else self._sample_level_face(rng)
            if candidate is not None and (point := self.find_point(candidate[0], candidate[1])) is not None:
                return point
        advice = " in the camera's view. Aim the camera at it, or sample cameras with --views" if self._camera else ""
        raise UserError(f"--surface '{self.surface.name}' has no horizontal top face{advice}.")

    def _sample_level_face(self, rng: Random) -> np.ndarray:
        areas = self.surface.cumulative_areas
        triangle = self.surface.level_triangles[np.searchsorted(areas, rng.random() * areas[-1])]
        return np.diff([0, *sorted((rng.random(), rng.random())), 1]) @ triangle

    def _cast_camera_ray(self, rng: Random, camera: bpy.types.Object) -> np.ndarray | None:
        """Return where the ray through a random pixel meets the surface. This finds a small view of a large floor."""
        data = cast(bpy.types.Camera, camera.data)
        corners = np.array(data.view_frame(scene=self._scene))
        frame_point = Vector([rng.uniform(low, high) for low, high in _compute_bounds(corners).T])
        matrix = camera.matrix_world.normalized()
        origin = matrix @ Vector((frame_point.x, frame_point.y, 0) if data.type == "ORTHO" else (0, 0, 0))
        position = self.surface.bvh.ray_cast(origin * self._metres_per_unit, matrix @ frame_point - origin)[0]
        return None if position is None else np.array(position)


@dataclasses.dataclass
class _Cluster:
    """The initial poses of objects that are normally distributed about `center`."""

    region: _Region
    obstacles: Obstacles
    center: np.ndarray
    spread: float  # The initial standard deviation, which grows for an object that finds no position.
    half_width: float  # No object's centre is farther from `center` along x or y.
    boxes: list[np.ndarray] = dataclasses.field(default_factory=list)  # 2 x 3 bounds of the placed objects.

    def contains(self, point: np.ndarray) -> bool:
        return bool(abs(point - self.center)[:2].max() <= self.half_width)

    def place_object(self, rng: Random, spec: ObjectSpec) -> ObjectSpec | None:
        """Return a copy of `spec` at a free pose just above the surface or the earlier objects, or None."""
        hull = compute_convex_hull(select_extreme_points(np.concatenate([mesh.vertices for mesh in spec.meshes])))
        for trial in range(_MAX_POSITION_TRIALS):
            deviation = min(self.spread * (1 + trial / 25), self.half_width / 2)
            # Every other trial is near the centre, for a surface that is small compared with `spread`.
            deviation *= rng.random() ** 2 if trial % 2 else 1
            x, y = (rng.gauss(mean, deviation) for mean in self.center[:2])
            point = self.region.find_point(x, y)
            if point is None or not self.contains(point):
                continue
            pose = np.eye(4)
            pose[:3, :3] = make_rotation("z", rng.uniform(0, 360)) @ spec.pose[:3, :3]
            rotated_hull = Mesh(hull.vertices @ pose[:3, :3].T, hull.faces)
            may_stack = not spec.is_upright or trial >= _MAX_POSITION_TRIALS // 2
            offset = self._find_offset(rotated_hull, point, may_stack)
            if offset is not None:
                pose[:3, 3] = offset
                self.boxes.append(_compute_bounds(rotated_hull.vertices) + offset)
                return dataclasses.replace(spec, pose=pose)
        return None

    def _find_offset(self, hull: Mesh, point: np.ndarray, may_stack: bool) -> np.ndarray | None:
        """Return the translation that puts `hull` above `point`, or None if it would overhang or hit an obstacle."""
        bounds = _compute_bounds(hull.vertices)
        offset = point - (*bounds.mean(axis=0)[:2], bounds[0, 2])
        outline = hull.vertices[(hull.vertices[:, :2] @ _FOOTPRINT_DIRECTIONS.T).argmax(axis=0)] + offset
        heights = np.array([point[2], *(self.region.surface.find_top_z(x, y) for x, y, _ in outline)], float)
        radius = np.ptp(bounds, axis=0)[:2].max() / 2
        if not abs(heights - point[2]).max() <= _MAX_SUPPORT_SLOPE * radius:  # A missing height is NaN.
            return None
        offset[2] += heights.max() - point[2] + _DROP_HEIGHT
        for box in sorted(self.boxes, key=lambda box: box[0, 2]):
            if ((bounds[0] + offset < box[1] + _DROP_HEIGHT) & (bounds[1] + offset > box[0] - _DROP_HEIGHT)).all():
                if not may_stack:
                    return None
                offset[2] = box[1, 2] + _DROP_HEIGHT - bounds[0, 2]
        if (
            self.obstacles.measure_headroom(point + np.array([0, 0, _DROP_HEIGHT]))
            < bounds[1, 2] + offset[2] - point[2]
        ):
            return None
        return None if self.obstacles.bvh.overlap(create_bvh(hull.translate(*offset))) else offset

    def settle_objects(self, specs: list[ObjectSpec], collider_half_width: float) -> list[ObjectSpec]:
        """Simulate `specs`, and return those that come to rest on or above the surface."""
        for round_index in range(_MAX_SIMULATION_ROUNDS):
            if not specs:
                break
            is_moving = simulate_fall(specs, self.obstacles.mesh, self.center, collider_half_width)
            is_last_round = round_index == _MAX_SIMULATION_ROUNDS - 1
            remaining = []
            for spec, moves in zip(specs, is_moving, strict=True):
                center = spec.compute_world_vertices().mean(axis=0)
                if self.contains(center) and self.region.surface.is_below(center) and not (moves and is_last_round):
                    remaining.append(spec)
            # A removed object may have supported others, so they are simulated again.
            if len(remaining) == len(specs) and not any(is_moving):
                break
            specs = remaining
        return specs


def _compute_bounds(points: np.ndarray) -> np.ndarray:
    return np.array([points.min(axis=0), points.max(axis=0)])


def check_surface(scene: bpy.types.Scene, view_layer: bpy.types.ViewLayer, recipe: Recipe) -> None:
    """Raise if no object can be placed on the recipe's `surface`."""
    _Region(scene, Surface(scene, view_layer, recipe.surface), recipe.own_camera).sample_point(Random(0))


def drop_objects(
    scene: bpy.types.Scene, view_layer: bpy.types.ViewLayer, recipe: Recipe, scene_index: int, specs: list[ObjectSpec]
) -> list[ObjectSpec]:
    """Return those of `specs` that come to rest on the recipe's `surface`, with their final poses."""
    if not specs:
        raise UserError(
            f"Scene {scene_index} has no objects: 'objects.exclude' leaves no family for 'objects.clutter'."
        )
    rng = create_rng(recipe.seed, scene_index, "scatter")
    surface = Surface(scene, view_layer, recipe.surface)
    region = _Region(scene, surface, recipe.own_camera)
    diagonal = max(mesh.measure_diagonal() for spec in specs for mesh in spec.meshes)
    for _ in range(_MAX_CLUSTER_TRIALS):
        center = region.sample_point(rng)
        spread = max(rng.uniform(*recipe.scatter.spread), diagonal / 4)
        half_width = 4 * spread + diagonal
        obstacles = read_obstacles(scene, view_layer, surface, center, half_width + diagonal)
        cluster = _Cluster(region, obstacles, center, spread, half_width)
        # Upright objects come first, so that they stand on the surface and not on other objects.
        placed = [cluster.place_object(rng, spec) for spec in sorted(specs, key=lambda spec: not spec.is_upright)]
        if settled := cluster.settle_objects([spec for spec in placed if spec], half_width + diagonal):
            for spec in settled:
                if not spec.is_upright:
                    spec.remove_liquid()  # Its level is fixed to the vessel.
            return settled
    raise UserError(
        f"No object of scene {scene_index} comes to rest on --surface '{recipe.surface}', which measures "
        f"{' x '.join(f'{side:.3g}' for side in (surface.high - surface.low)[:2])} m. The largest object measures "
        f"{diagonal:.3g} m. Check the .blend's Unit Scale, --units, and that the surface has free space above it."
    )
