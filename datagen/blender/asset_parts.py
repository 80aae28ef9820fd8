"""Reading the rendered geometry of an imported file, without the helpers and the studio around the asset."""

from dataclasses import dataclass
from typing import cast

import bpy
import numpy as np

from transnormal2_core.errors import UserError

from ..plan.assets import COLOR_ATTRIBUTE, UV_ATTRIBUTE, AssetMesh
from ..shapes.mesh import Mesh
from .asset_coordinates import compute_coordinates
from .compat import get_attribute_data
from .evaluation import get_original, iter_mesh_instances

MAX_TRIANGLES = 5_000_000
_MIN_STUDIO_SIZE = 0.5  # Metres, for a floor or a backdrop that is not a flat sheet.
_MIN_STUDIO_RATIO = 1.5  # Its size, relative to the asset's width.
_MAX_SLAB_THICKNESS = 0.11  # Relative to its size.


@dataclass
class AssetPart:
    owner: bpy.types.Object  # The original object that holds or instances the geometry.
    mesh: AssetMesh  # In the world's frame, in metres.


def read_array(
    collection: bpy.types.bpy_prop_collection, name: str, width: int, dtype: type = np.float32
) -> np.ndarray:
    values: np.ndarray = np.empty(len(collection) * width, dtype)
    collection.foreach_get(name, values)
    return values.reshape(-1, width)


def read_triangles(data: bpy.types.Mesh, matrix: np.ndarray) -> Mesh:
    """Return the triangles of `data`, transformed by the affine `matrix`, without their shading."""
    vertices = read_array(data.vertices, "co", 3) @ matrix[:3, :3].T + matrix[:3, 3]
    mesh = Mesh(vertices, read_array(data.loop_triangles, "vertices", 3, np.int32))
    return mesh.flip_faces() if np.linalg.det(matrix[:3, :3]) < 0 else mesh


def _read_attributes(data: bpy.types.Mesh, corners: np.ndarray, faces: np.ndarray) -> dict[str, np.ndarray]:
    """Return the UV maps and colour attributes by name. Those that shaders use by default also get our names."""
    attributes = {}
    for uv_map in data.uv_layers:
        attributes[uv_map.name] = read_array(uv_map.uv, "vector", 2)[corners]
        if uv_map.active_render:
            attributes[UV_ATTRIBUTE] = attributes[uv_map.name]
    for index, colors in enumerate(data.color_attributes):
        attributes[colors.name] = read_array(get_attribute_data(colors), "color", 4)[
            faces if colors.domain == "POINT" else corners
        ]
        if index == max(data.color_attributes.render_color_index, 0):
            attributes[COLOR_ATTRIBUTE] = attributes[colors.name]
    return attributes


def _read_mesh(obj: bpy.types.Object, matrix: np.ndarray) -> AssetMesh:
    data = cast(bpy.types.Mesh, obj.data)
    corners = read_array(data.loop_triangles, "loops", 3, np.int32)
    linear = matrix[:3, :3]
    if np.linalg.det(linear) < 0:  # Mirroring reverses the winding.
        corners = corners[:, ::-1]
    faces = read_array(data.loops, "vertex_index", 1, np.int32)[corners, 0]
    normals = read_array(data.corner_normals, "vector", 3)[corners] @ np.linalg.pinv(linear)
    normals /= np.maximum(np.linalg.norm(normals, axis=2, keepdims=True), 1e-30)
    materials = [slot.material and slot.material.original for slot in obj.material_slots] or [None]
    indices = read_array(data.loop_triangles, "material_index", 1, np.int32)[:, 0].clip(0, len(materials) - 1)
    used_vertices, compact_faces = np.unique(faces, return_inverse=True)
    positions = read_array(data.vertices, "co", 3)
    vertices = positions[used_vertices] @ linear.T + matrix[:3, 3]
    attributes = _read_attributes(data, corners, faces)
    if any(materials):
        attributes |= compute_coordinates(data, positions[faces])
    return AssetMesh(vertices, compact_faces.reshape(-1, 3), normals.astype(np.float32), indices, materials, attributes)


def _find_helpers(objects: list[bpy.types.Object]) -> set[bpy.types.Object]:
    """Return the objects that only shape other objects: Boolean operands, deformation cages and bone shapes."""
    helpers = set()
    for obj in objects:
        for modifier in obj.modifiers:
            if isinstance(modifier, bpy.types.BooleanModifier) and modifier.operand_type == "COLLECTION":
                helpers.update(set(getattr(modifier.collection, "all_objects", ())) - {obj})
            elif isinstance(modifier, bpy.types.BooleanModifier | bpy.types.MeshDeformModifier):
                helpers.add(modifier.object)
        helpers.update(bone.custom_shape for bone in getattr(obj.pose, "bones", ()))
    return helpers


def _is_hidden(obj: bpy.types.Object) -> bool:
    return not obj.visible_camera or obj.is_shadow_catcher or obj.is_holdout or obj.display_type == "WIRE"


def read_parts(depsgraph: bpy.types.Depsgraph, metres_per_unit: float) -> list[AssetPart]:
    """Return the visible geometry of a render's dependency graph."""
    helpers = _find_helpers([get_original(block) for block in depsgraph.ids if isinstance(block, bpy.types.Object)])
    parts = []
    triangle_count = 0
    for entry, obj in iter_mesh_instances(depsgraph):
        owner = get_original(entry.parent or obj)
        if any(source in helpers or _is_hidden(source) for source in (owner, get_original(obj))):
            continue
        triangle_count += len(obj.data.loops) - 2 * len(obj.data.polygons)
        if triangle_count > MAX_TRIANGLES:
            raise UserError(f"it has more than {MAX_TRIANGLES:,} triangles. Decimate it.")
        parts.append(AssetPart(owner, _read_mesh(obj, np.array(entry.matrix_world, float) * metres_per_unit)))
    return parts


def _measure_size(mesh: AssetMesh) -> float:
    return float(np.ptp(mesh.vertices, axis=0).max())


def _is_flat(mesh: AssetMesh) -> bool:
    variances = np.linalg.eigvalsh(np.cov(mesh.vertices.T))
    return bool(variances[0] < 1e-8 * variances[2])


def _is_open(mesh: AssetMesh) -> bool:
    """The oriented areas of a closed surface sum to zero."""
    a, b, c = mesh.vertices[mesh.faces].swapaxes(0, 1)
    areas = np.cross(b - a, c - a)
    return bool(np.linalg.norm(areas.sum(axis=0)) > 0.1 * np.linalg.norm(areas, axis=1).sum())


def _is_slab(mesh: AssetMesh) -> bool:
    thickness, width, length = np.sort(np.ptp(mesh.vertices, axis=0))
    return bool(thickness < _MAX_SLAB_THICKNESS * length and width > 0.25 * length)


def _may_be_studio(part: AssetPart) -> bool:
    mesh = part.mesh
    if getattr(part.owner.parent, "type", "EMPTY") != "EMPTY":
        return False
    return _is_flat(mesh) or (_measure_size(mesh) >= _MIN_STUDIO_SIZE and (_is_slab(mesh) or _is_open(mesh)))


def _surrounds(mesh: AssetMesh, low: np.ndarray, high: np.ndarray) -> bool:
    """Return whether `mesh` is much wider than the box from `low` to `high`, and under, around or apart from it."""
    if _measure_size(mesh) < _MIN_STUDIO_RATIO * (high - low)[:2].max():
        return False
    margin = 0.02 * (high - low).max()
    mesh_low = mesh.vertices.min(axis=0)
    mesh_high = mesh.vertices.max(axis=0)
    is_apart = (mesh_low > high + margin).any() or (mesh_high < low - margin).any()
    is_under = mesh_high[2] <= (low[2] + high[2]) / 2 + margin
    return bool(is_apart or is_under or not _is_slab(mesh))


def find_studio(parts: list[AssetPart]) -> set[bpy.types.Object]:
    """Return the owners of floors, backdrops and light panels: sheets and slabs much wider than the other parts."""
    candidates: list[AssetPart] = []
    asset_parts: list[AssetPart] = []
    for part in parts:
        (candidates if _may_be_studio(part) else asset_parts).append(part)
    if not asset_parts:  # The asset is itself a sheet or a slab.
        max_size = _MIN_STUDIO_RATIO**2 * min((_measure_size(part.mesh) for part in parts), default=0)
        asset_parts = [part for part in parts if _measure_size(part.mesh) <= max_size]
    if not asset_parts:
        return set()
    vertices = np.concatenate([part.mesh.vertices for part in asset_parts])
    low = vertices.min(axis=0)
    high = vertices.max(axis=0)
    studio = {part.owner for part in candidates if _surrounds(part.mesh, low, high)}
    return studio - {part.owner for part in asset_parts}
