"""Dropping planned objects into a bin or onto a user's scene, with Blender's rigid body simulation."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import bmesh
import bpy
import numpy as np

from ..plan.poses import compute_center_of_mass, make_pose
from ..plan.schema import ObjectSpec, ScenePlan
from ..shapes.mesh import Mesh, join_meshes, make_box
from .convex_hull import approximate_convex_hull, compute_convex_hull, select_extreme_points
from .scene_builder import create_mesh, create_object
from .undo_stack import UndoStack

_UNITS_PER_METRE = 20  # Bullet is tuned for bodies about one unit across.
_COLLISION_MARGIN = 0.004  # Simulation units.
_FRAME_COUNT = 150
_REST_FRAME_COUNT = 10  # A body is at rest if no point of it moves farther than `_REST_DISTANCE` in this many frames.
_REST_DISTANCE = 0.001  # Metres.
_HULL_PADDING = 0.0005  # Metres. A hull cuts corners, so this keeps the real surfaces apart.
_FLOOR_CLEARANCE = 0.0005  # Metres. Between the points of its hull, a round body would reach into the floor.


def _create_simulation_scene(undo_stack: UndoStack, substep_count: int) -> bpy.types.Scene:
    scene = undo_stack.remove_on_exit(bpy.data.scenes, bpy.data.scenes.new("Simulation"))
    collection = undo_stack.remove_on_exit(bpy.data.collections, bpy.data.collections.new("Bodies"))
    with bpy.context.temp_override(scene=scene):
        bpy.ops.rigidbody.world_add()
    world = scene.rigidbody_world
    world.collection = collection
    world.point_cache.frame_end = _FRAME_COUNT
    world.substeps_per_frame = substep_count
    world.solver_iterations = 20
    scene.frame_end = _FRAME_COUNT
    scene.gravity = (0, 0, -25)
    return scene


def _add_body(
    undo_stack: UndoStack, scene: bpy.types.Scene, data: bpy.types.Mesh, pose: np.ndarray
) -> bpy.types.Object:
    obj = create_object(undo_stack, scene, "Body", data, pose)
    scene.rigidbody_world.collection.objects.link(obj)
    return obj


def _add_bin(undo_stack: UndoStack, scene: bpy.types.Scene, bin_size: tuple[float, float]) -> list[bpy.types.Object]:
    """Add the bin's floor, and walls that rise far above its rim so that no object falls out."""
    box = create_mesh(undo_stack, "Wall", make_box(40, 40, 400).translate(z=-200))
    x, y = (_UNITS_PER_METRE * (side - 0.012) / 2 + 20 for side in bin_size)
    positions = [(0, 0, -200), (x, 0, 0), (-x, 0, 0), (0, y, 0), (0, -y, 0)]
    return [_add_body(undo_stack, scene, box, make_pose(position)) for position in positions]


def _add_obstacles(undo_stack: UndoStack, scene: bpy.types.Scene, mesh: Mesh, half_width: float) -> bpy.types.Object:
    """Add the part of `mesh` within `half_width` of the z axis. Bullet's contacts with large triangles are inexact."""
    data = create_mesh(undo_stack, "Obstacles", Mesh(mesh.vertices * _UNITS_PER_METRE, mesh.faces))
    clipped = bmesh.new()
    clipped.from_mesh(data)
    for normal in np.array([(1, 0, 0), (-1, 0, 0), (0, 1, 0), (0, -1, 0)]):
        bmesh.ops.bisect_plane(
            clipped,
            geom=[*clipped.verts, *clipped.edges, *clipped.faces],
            plane_co=normal * half_width * _UNITS_PER_METRE,
            plane_no=normal,
            clear_outer=True,
        )
    clipped.to_mesh(data)
    clipped.free()
    return _add_body(undo_stack, scene, data, make_pose())


def _compute_padded_hull(points: np.ndarray) -> Mesh:
    """Return a coarse hull of `points` in simulation units. The bin scenes of stored recipes depend on this one."""
    points = points + _HULL_PADDING * points / np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-9)
    return compute_convex_hull(select_extreme_points(points * _UNITS_PER_METRE))


def _compute_tight_hull(points: np.ndarray) -> Mesh:
    """Return a hull of `points` in simulation units, whose error is within the collision margin."""
    return approximate_convex_hull(points * _UNITS_PER_METRE, _COLLISION_MARGIN)


@dataclass(frozen=True)
class _SimulationSettings:
    static_shape: Literal["BOX", "MESH"]
    compute_hull: Callable[[np.ndarray], Mesh]
    substep_count: int
    clearance: float  # Metres by which the final poses are raised.
    angular_damping: float
    use_deactivation: bool  # Whether a body that has almost stopped is no longer simulated.


_BIN_SETTINGS = _SimulationSettings("BOX", _compute_padded_hull, 6, _FLOOR_CLEARANCE, 0.6, use_deactivation=False)
# A triangle has no thickness, so a fast body would pass through it in one long step. The strong damping stops
# round objects from rolling off a table.
_SURFACE_SETTINGS = _SimulationSettings("MESH", _compute_tight_hull, 15, 0, 0.95, use_deactivation=True)


def _add_dynamic_body(
    undo_stack: UndoStack,
    scene: bpy.types.Scene,
    object_spec: ObjectSpec,
    center_of_mass: np.ndarray,
    compute_hull: Callable[[np.ndarray], Mesh],
) -> bpy.types.Object:
    """Add the object's convex hull, with its origin at `center_of_mass` as Bullet requires."""
    points = np.concatenate([mesh.vertices for mesh in object_spec.meshes]) - center_of_mass
    hull = create_mesh(undo_stack, "Hull", compute_hull(points))
    matrix = object_spec.pose @ make_pose(center_of_mass)
    return _add_body(undo_stack, scene, hull, make_pose(matrix[:3, 3] * _UNITS_PER_METRE, matrix[:3, :3]))


def _configure_body(obj: bpy.types.Object, is_static: bool, settings: _SimulationSettings) -> None:
    body = obj.rigid_body
    body.type = "PASSIVE" if is_static else "ACTIVE"
    body.collision_shape = settings.static_shape if is_static else "CONVEX_HULL"
    body.use_margin = True
    body.collision_margin = _COLLISION_MARGIN
    body.friction = 0.7
    body.linear_damping = 0.3
    body.angular_damping = settings.angular_damping
    body.use_deactivation = settings.use_deactivation
    body.deactivate_linear_velocity = 0.1
    body.deactivate_angular_velocity = 0.15


def _run_simulation(
    undo_stack: UndoStack,
    scene: bpy.types.Scene,
    static_bodies: list[bpy.types.Object],
    object_specs: list[ObjectSpec],
    settings: _SimulationSettings,
) -> list[bool]:
    """Set each object's pose to its final one. Return whether each object is still moving."""
    centers = [compute_center_of_mass(join_meshes(object_spec.meshes)) for object_spec in object_specs]
    bodies = [
        _add_dynamic_body(undo_stack, scene, object_spec, center, settings.compute_hull)
        for object_spec, center in zip(object_specs, centers, strict=True)
    ]
    scene.frame_set(1)  # This creates each object's `rigid_body`.
    for obj in (*static_bodies, *bodies):
        _configure_body(obj, obj in static_bodies, settings)

    def simulate_frames(first: int, last: int) -> list[np.ndarray]:
        """Return the objects' world vertices at the frame `last`."""
        for frame_number in range(first, last + 1):
            scene.frame_set(frame_number)
        depsgraph = scene.view_layers[0].depsgraph
        assert depsgraph is not None
        for object_spec, obj, center in zip(object_specs, bodies, centers, strict=True):
            matrix = np.array(obj.evaluated_get(depsgraph).matrix_world)
            position = matrix[:3, 3] / _UNITS_PER_METRE + (0, 0, settings.clearance)
            object_spec.pose = make_pose(position, matrix[:3, :3]) @ make_pose(-center)
        return [object_spec.compute_world_vertices() for object_spec in object_specs]

    earlier = simulate_frames(1, _FRAME_COUNT - _REST_FRAME_COUNT)
    final = simulate_frames(_FRAME_COUNT - _REST_FRAME_COUNT + 1, _FRAME_COUNT)
    return [bool(abs(after - before).max() > _REST_DISTANCE) for before, after in zip(earlier, final, strict=True)]


def settle_objects(plan: ScenePlan) -> None:
    """Set the pose of each dynamic object of `plan` to the one in which it comes to rest."""
    if plan.bin_size is None:
        return
    object_specs = [object_spec for object_spec in plan.objects if object_spec.is_dynamic]
    with UndoStack() as undo_stack:
        scene = _create_simulation_scene(undo_stack, _BIN_SETTINGS.substep_count)
        walls = _add_bin(undo_stack, scene, plan.bin_size)
        _run_simulation(undo_stack, scene, walls, object_specs, _BIN_SETTINGS)


def simulate_fall(object_specs: list[ObjectSpec], obstacles: Mesh, center: np.ndarray, half_width: float) -> list[bool]:
    """Let the objects fall onto `obstacles`, and update their poses. Return whether each object is still moving.

    Only the obstacles within `half_width` of the point `center` along x and y take part.
    """
    # Bullet computes in float32, so the simulation is centred on its origin.
    for object_spec in object_specs:
        object_spec.pose = make_pose(-center) @ object_spec.pose
    with UndoStack() as undo_stack:
        scene = _create_simulation_scene(undo_stack, _SURFACE_SETTINGS.substep_count)
        static_body = _add_obstacles(undo_stack, scene, obstacles.translate(*-center), half_width)
        is_moving = _run_simulation(undo_stack, scene, [static_body], object_specs, _SURFACE_SETTINGS)
    for object_spec in object_specs:
        object_spec.pose = make_pose(center) @ object_spec.pose
    return is_moving
