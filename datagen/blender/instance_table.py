"""The objects and instances of a render, and the ids that `instance.png` gives them."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import cast

import bpy
import numpy as np
from mathutils import Matrix

from transnormal2_core.dataset.schema import ObjectRecord
from transnormal2_core.errors import UserError

from . import transparency
from .evaluation import get_original
from .scene_builder import ASSET_PROPERTY, KIND_PROPERTY, MATERIAL_PROPERTY, METRIC_MESH_PROPERTY
from .undo_stack import UndoStack

MAX_OBJECTS = 32767  # The largest pass index.
GEOMETRY_TYPES = ("MESH", "CURVE", "SURFACE", "META", "FONT", "CURVES", "POINTCLOUD")
_NO_PERSISTENT_ID = 2**31 - 1


@dataclass
class InstanceTable:
    """Id n is `objects[n - 1]`. The other lists are indexed by id."""

    objects: list[ObjectRecord] = field(default_factory=list)
    overrides: list[int] = field(default_factory=lambda: [0])  # 0, transparency.TRANSPARENT or transparency.OPAQUE.
    is_shadow_catcher: list[bool] = field(default_factory=lambda: [False])
    # 2 x 3: the minimum and maximum of the geometry in metres, in the frame of its `pose`.
    bounds: list[np.ndarray] = field(default_factory=lambda: [np.zeros((2, 3))])
    ids_by_pass_index: np.ndarray = field(default_factory=lambda: np.zeros(MAX_OBJECTS + 1, np.uint16))
    # The ids of instances, by their source's id and Cycles' random number for them.
    instance_ids: dict[tuple[int, float], int] = field(default_factory=dict)


def assign_pass_indices(undo_stack: UndoStack) -> list[bpy.types.Object]:
    """Number the file's geometry objects from 1 in the order of their names, and return them."""
    objects = sorted((obj for obj in bpy.data.objects if obj.type in GEOMETRY_TYPES), key=lambda obj: obj.name_full)
    if len(objects) > MAX_OBJECTS:
        raise UserError(f"The file has {len(objects):,} objects; the limit is {MAX_OBJECTS:,}.")
    for pass_index, obj in enumerate(objects, 1):
        undo_stack.set_properties(obj, pass_index=pass_index)
    return objects


def _list_used_materials(obj: bpy.types.Object) -> list[bpy.types.Material]:
    """Return the materials that the faces of an evaluated object have."""
    materials = [slot.material for slot in obj.material_slots]
    if len(materials) > 1 and obj.type == "MESH" and obj.data.polygons:
        indices = np.zeros(len(obj.data.polygons), np.int32)
        if attribute := obj.data.attributes.get("material_index"):
            attribute.data.foreach_get("value", indices)
        materials = [materials[index] for index in np.flatnonzero(np.bincount(indices.clip(0, len(materials) - 1)))]
    return [get_original(material) for material in materials if material]


@dataclass(frozen=True)
class RenderedGeometry:
    """One piece of geometry in a render."""

    source: bpy.types.Object  # The original object that the geometry comes from.
    owner: bpy.types.Object  # The original object that instances it, or `source`.
    matrix: np.ndarray
    materials: list[bpy.types.Material]
    bounds: np.ndarray  # 8 x 3, in the geometry's own frame.
    instance_key: float | None = None  # Cycles' random number, if it is an instance.
    data: bpy.types.ID | None = None  # The evaluated geometry. It is valid only as long as the dependency graph.

    @property
    def override(self) -> int:
        return self.owner.get(transparency.OVERRIDE_PROPERTY) or self.source.get(transparency.OVERRIDE_PROPERTY, 0)

    def has_glass(self, glass_materials: set[bpy.types.Material]) -> bool:
        if self.override:
            return self.override == transparency.TRANSPARENT
        return not glass_materials.isdisjoint(self.materials)


def _is_nested(entry: bpy.types.DepsgraphObjectInstance) -> bool:
    return cast(Sequence[int], entry.persistent_id)[1] != _NO_PERSISTENT_ID


def iterate_geometry(depsgraph: bpy.types.Depsgraph) -> Iterator[RenderedGeometry]:
    """Yield the geometry of a render. Beyond `MAX_OBJECTS` instances, only those of new geometry are yielded."""
    instance_count = 0
    geometry_cache: dict[tuple[bpy.types.Object, int], tuple[list[bpy.types.Material], np.ndarray]] = {}
    for entry in depsgraph.object_instances:
        obj = cast(bpy.types.Object, entry.object)
        if obj.type not in GEOMETRY_TYPES or not entry.show_self:
            continue
        source = get_original(obj)
        owner = get_original(entry.parent) if entry.parent else source
        # The mesh that a curve or a text evaluates to is listed as its instance, at the first level of nesting.
        is_instance = entry.is_instance and (owner != source or _is_nested(entry))
        key = (source, obj.data.as_pointer())
        instance_count += is_instance
        if key not in geometry_cache:
            geometry_cache[key] = (_list_used_materials(obj), np.array(obj.bound_box))
        elif is_instance and instance_count > MAX_OBJECTS:
            continue
        instance_key = float(np.float32(entry.random_id % 2**32)) / 2**32 if is_instance else None
        yield RenderedGeometry(
            source, owner, np.array(entry.matrix_world), *geometry_cache[key], instance_key, obj.data
        )


def _get_world_matrix(obj: bpy.types.Object, depsgraph: bpy.types.Depsgraph) -> Matrix:
    evaluated = obj.evaluated_get(depsgraph)
    if evaluated.is_evaluated:
        return evaluated.matrix_world
    # `matrix_world` is not computed for an object that the render does not use.
    if obj.parent:
        return _get_world_matrix(obj.parent, depsgraph) @ obj.matrix_parent_inverse @ obj.matrix_basis
    return obj.matrix_basis


def _add_entry(
    instance_table: InstanceTable,
    geometry: RenderedGeometry,
    glass_materials: set[bpy.types.Material],
    metres_per_unit: float,
) -> int:
    source = geometry.source
    material = next(iter([*filter(glass_materials.__contains__, geometry.materials), *geometry.materials]), None)
    pose = geometry.matrix.copy()
    pose[:3, 3] *= metres_per_unit
    if source.get(METRIC_MESH_PROPERTY):
        pose[:3, :3] *= metres_per_unit
    entry: ObjectRecord = {
        "id": len(instance_table.objects) + 1,
        "name": geometry.owner.name,
        "kind": source.get(KIND_PROPERTY, source.name),
        "material": source.get(MATERIAL_PROPERTY, material.name if material else "none"),
        "transparent": geometry.has_glass(glass_materials),
        "pose": pose.round(7).tolist(),
    }
    if asset_json := source.get(ASSET_PROPERTY):
        entry["asset"] = json.loads(asset_json)
    instance_table.objects.append(entry)
    instance_table.overrides.append(geometry.override)
    instance_table.is_shadow_catcher.append(source.is_shadow_catcher or geometry.owner.is_shadow_catcher)
    instance_table.bounds.append(np.array([geometry.bounds.min(axis=0), geometry.bounds.max(axis=0)]) * metres_per_unit)
    return len(instance_table.objects)


def create_instance_table(
    depsgraph: bpy.types.Depsgraph, glass_materials: set[bpy.types.Material], metres_per_unit: float
) -> InstanceTable:
    """Give each object an id in the order of their names, then each instance. It needs `assign_pass_indices`."""
    direct: dict[bpy.types.Object, RenderedGeometry] = {}
    instances: list[RenderedGeometry] = []
    sources = {obj for obj in depsgraph.scene.original.objects if obj.type in GEOMETRY_TYPES}
    for geometry in iterate_geometry(depsgraph):
        sources.add(geometry.source)
        if geometry.instance_key is None:
            direct[geometry.source] = geometry
        elif len(instances) < MAX_OBJECTS:
            instances.append(geometry)
    instance_table = InstanceTable()
    for source in sorted(sources, key=lambda obj: obj.name_full):
        if source not in direct:
            matrix = np.array(_get_world_matrix(source, depsgraph))
            materials = _list_used_materials(source.evaluated_get(depsgraph))
            direct[source] = RenderedGeometry(source, source, matrix, materials, np.zeros((8, 3)))
        object_id = _add_entry(instance_table, direct[source], glass_materials, metres_per_unit)
        if source.type in GEOMETRY_TYPES:
            instance_table.ids_by_pass_index[source.pass_index] = object_id
    for instance in instances:
        assert instance.instance_key is not None
        key = (int(instance_table.ids_by_pass_index[instance.source.pass_index]), instance.instance_key)
        instance_table.instance_ids[key] = _add_entry(instance_table, instance, glass_materials, metres_per_unit)
    return instance_table
