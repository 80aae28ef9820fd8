"""The geometry of a user's scene that scattered objects rest on and collide with, in metres."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

import bpy
import numpy as np
from mathutils.bvhtree import BVHTree

from transnormal2_core.errors import UserError, make_unknown_name_error

from ..shapes.mesh import Mesh, join_meshes
from .asset_parts import MAX_TRIANGLES, read_triangles
from .cameras import get_metres_per_unit
from .evaluation import get_original, inspect_render_scene, iter_mesh_instances

UP = (0.0, 0.0, 1.0)
DOWN = (0.0, 0.0, -1.0)
_MIN_NORMAL_Z = float(np.cos(np.radians(30)))  # Objects slide off steeper faces.


def create_bvh(mesh: Mesh) -> BVHTree:
    return BVHTree.FromPolygons(mesh.vertices.tolist(), mesh.faces.tolist(), all_triangles=True)


def _read_meshes(
    scene: bpy.types.Scene,
    view_layer: bpy.types.ViewLayer,
    is_selected: Callable[[set[bpy.types.Object], np.ndarray], bool],
) -> list[Mesh]:
    """Return the rendered meshes for which `is_selected(objects, corners)` holds, in world coordinates.

    `objects` are the mesh's object and its instancer, and `corners` are the 8 x 3 corners of its bounding box.
    """
    metres_per_unit = get_metres_per_unit(scene)

    def read_selected(depsgraph: bpy.types.Depsgraph) -> list[Mesh]:
        meshes = []
        triangle_count = 0
        for entry, obj in iter_mesh_instances(depsgraph):
            objects = {get_original(obj), get_original(entry.parent or obj)}
            matrix = np.array(entry.matrix_world, float)[:3] * metres_per_unit
            corners = np.array(obj.bound_box) @ matrix[:, :3].T + matrix[:, 3]
            if all(source.visible_camera for source in objects) and is_selected(objects, corners):
                triangle_count += len(obj.data.loops) - 2 * len(obj.data.polygons)
                if triangle_count > MAX_TRIANGLES:
                    raise UserError(f"The objects at --surface have over {MAX_TRIANGLES:,} triangles. Decimate them.")
                meshes.append(read_triangles(cast(bpy.types.Mesh, obj.data), matrix))
        return meshes

    return inspect_render_scene(scene, view_layer, read_selected)


class Surface:
    """The object `name` of a scene. Objects are placed on the faces of it that are topmost and nearly horizontal."""

    def __init__(self, scene: bpy.types.Scene, view_layer: bpy.types.ViewLayer, name: str) -> None:
        names = sorted({obj.name for obj in scene.objects})
        if name not in names:
            raise make_unknown_name_error("--surface object", name, names)
        meshes = _read_meshes(scene, view_layer, lambda objects, _: any(obj.name == name for obj in objects))
        if not meshes:
            raise UserError(f"--surface '{name}' has no faces that the camera renders. Name a visible mesh.")
        mesh = join_meshes(meshes)
        self.name = name
        self.bvh = create_bvh(mesh)
        self.low = mesh.vertices.min(axis=0)
        self.high = mesh.vertices.max(axis=0)
        triangles = mesh.vertices[mesh.faces]
        area_vectors = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])
        is_level = abs(area_vectors[:, 2]) > _MIN_NORMAL_Z * np.linalg.norm(area_vectors, axis=1)
        if not is_level.any():
            raise UserError(f"--surface '{name}' has no face within 30 degrees of horizontal. Gravity is along -z.")
        self.level_triangles = triangles[is_level]  # M x 3 x 3
        self.cumulative_areas = np.cumsum(abs(area_vectors[is_level, 2]))

    def find_top_z(self, x: float, y: float) -> float | None:
        """Return the z of the topmost face at (`x`, `y`), or None if there is none or it is too steep."""
        position, normal, _, _ = self.bvh.ray_cast((x, y, self.high[2] + 0.01), DOWN)
        return position.z if position is not None and abs(normal.z) > _MIN_NORMAL_Z else None

    def is_below(self, point: np.ndarray) -> bool:
        return self.bvh.ray_cast(point.tolist(), DOWN)[0] is not None


@dataclass
class Obstacles:
    """The scene's geometry, including the surface, within a square column."""

    mesh: Mesh
    bvh: BVHTree
    solids_bvh: BVHTree | None  # Without ceilings and rooms, which extend over the entire surface.

    def measure_headroom(self, point: np.ndarray) -> float:
        """Return the free height above `point`, which is 0 inside a solid."""
        if self.solids_bvh:
            _, normal, _, _ = self.solids_bvh.ray_cast(point.tolist(), UP)
            if normal is not None and normal.z > 0:
                return 0
        distance = self.bvh.ray_cast(point.tolist(), UP)[3]
        return np.inf if distance is None else distance


def read_obstacles(
    scene: bpy.types.Scene, view_layer: bpy.types.ViewLayer, surface: Surface, center: np.ndarray, half_width: float
) -> Obstacles:
    """Return the triangles that come within `half_width` of `center` along x and y, and are not below `surface`."""
    low = np.append(center[:2] - half_width, surface.low[2] - 0.01)
    high = np.append(center[:2] + half_width, np.inf)

    def overlaps_column(points: np.ndarray) -> np.ndarray:
        return ((points.max(axis=-2) >= low) & (points.min(axis=-2) <= high)).all(axis=-1)

    cropped_meshes = []
    solids = []
    for mesh in _read_meshes(scene, view_layer, lambda _, corners: bool(overlaps_column(corners))):
        cropped = Mesh(mesh.vertices, mesh.faces[overlaps_column(mesh.vertices[mesh.faces])]).remove_unused_vertices()
        cropped_meshes.append(cropped)
        margins = [surface.low - mesh.vertices.min(axis=0), mesh.vertices.max(axis=0) - surface.high]
        if np.min(np.array(margins)[:, :2]) < -0.01:
            solids.append(cropped)
    mesh = join_meshes(cropped_meshes)
    return Obstacles(mesh, create_bvh(mesh), create_bvh(join_meshes(solids)) if solids else None)
