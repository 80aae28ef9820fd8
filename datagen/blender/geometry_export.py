"""Read the meshes of a scene's objects as they are rendered, for exports that need models."""

import bpy
import numpy as np

from transnormal2_core.dataset.bop.meshes import MeshCategory, ObjectMesh
from transnormal2_core.dataset.schema import ObjectRecord

from ..recipe import Recipe
from ..shapes.mesh import make_rotation
from ..shapes.registry import load_families
from .asset_parts import read_array
from .cameras import get_metres_per_unit
from .evaluation import inspect_render_scene
from .instance_table import (
    InstanceTable,
    RenderedGeometry,
    assign_pass_indices,
    create_instance_table,
    iterate_geometry,
)
from .scene_builder import METRIC_MESH_PROPERTY
from .scene_context import SceneContext
from .undo_stack import UndoStack


def _get_category(recipe: Recipe, record: ObjectRecord, source: bpy.types.Object) -> MeshCategory:
    if recipe.assets and "offset" in record.get("asset", {}):
        return "asset"
    if recipe.blend and not (recipe.surface and source.get(METRIC_MESH_PROPERTY)):
        return "blend"
    return "generated" if record["kind"].removesuffix("_holder") in load_families() else "environment"


def _compute_file_to_object(record: ObjectRecord) -> np.ndarray:
    asset = record["asset"]
    transform = np.eye(4)
    if asset["up"] == "y":
        transform[:3, :3] = make_rotation("x", 90).round()
    transform[:3, 3] = np.multiply(asset["offset"], asset["scale"])
    return transform


def _get_instance_id(table: InstanceTable, geometry: RenderedGeometry) -> int:
    """Return 0 for geometry that has no id."""
    source_id = int(table.ids_by_pass_index[geometry.source.pass_index])
    return source_id if geometry.instance_key is None else table.instance_ids.get((source_id, geometry.instance_key), 0)


def _read_meshes(
    depsgraph: bpy.types.Depsgraph, context: SceneContext, instance_ids: set[int]
) -> dict[int, ObjectMesh]:
    metres_per_unit = get_metres_per_unit(context.scene)
    table = create_instance_table(depsgraph, set(), metres_per_unit)
    arrays_by_pointer = {}  # Instances share their arrays.
    meshes = {}
    for geometry in iterate_geometry(depsgraph):
        instance_id = _get_instance_id(table, geometry)
        data = geometry.data
        if instance_id not in instance_ids or not isinstance(data, bpy.types.Mesh) or not data.polygons:
            continue
        if data.as_pointer() not in arrays_by_pointer:
            corners = read_array(data.loop_triangles, "vertices", 3, np.int32)
            used_vertices, faces = np.unique(corners, return_inverse=True)
            scale = 1 if geometry.source.get(METRIC_MESH_PROPERTY) else metres_per_unit
            arrays_by_pointer[data.as_pointer()] = (
                read_array(data.vertices, "co", 3)[used_vertices].astype(np.float64) * scale,
                read_array(data.vertex_normals, "vector", 3)[used_vertices],
                faces.reshape(-1, 3),
            )
        record = table.objects[instance_id - 1]
        category = _get_category(context.recipe, record, geometry.source)
        file_to_object = _compute_file_to_object(record) if category == "asset" else np.eye(4)
        meshes[instance_id] = ObjectMesh(
            record["name"], category, *arrays_by_pointer[data.as_pointer()], file_to_object
        )
    return meshes


def read_object_meshes(context: SceneContext, instance_ids: set[int]) -> dict[int, ObjectMesh]:
    """Return the meshes of those `instance_ids`, as in `instance.png`, that are meshes with faces."""
    with UndoStack() as undo_stack:
        assign_pass_indices(undo_stack)
        return inspect_render_scene(
            context.scene, context.view_layer, lambda depsgraph: _read_meshes(depsgraph, context, instance_ids)
        )
