"""Building a `ScenePlan` as a Blender scene."""

import functools
import json
from collections.abc import Callable
from typing import cast

import bpy
import numpy as np
from mathutils import Matrix

from ..plan.assets import COLOR_ATTRIBUTE, UV_ATTRIBUTE, AssetMesh
from ..plan.schema import LampSpec, LightingSpec, MaterialSpec, ObjectSpec, ScenePlan
from ..shapes.mesh import Mesh, join_meshes
from .compat import get_attribute_data, get_cycles_settings
from .materials import create_material, create_world
from .undo_stack import UndoStack

SHARP_ANGLE = np.radians(40)
KIND_PROPERTY = "transnormal2_kind"  # Custom properties that say what an object is.
MATERIAL_PROPERTY = "transnormal2_material"
ASSET_PROPERTY = "transnormal2_asset_record"  # JSON: the file that an imported mesh came from, and its scale.
METRIC_MESH_PROPERTY = "transnormal2_metric_mesh"  # The mesh is in metres, and its scale converts to the scene's unit.
_VERTEX_COLOR_MATERIAL = MaterialSpec("opaque", roughness=0.6, color_attribute=COLOR_ATTRIBUTE)


def _set_attribute(attribute: bpy.types.Attribute, property_name: str, values: np.ndarray) -> None:
    get_attribute_data(attribute).foreach_set(property_name, values.ravel())


def create_mesh(undo_stack: UndoStack, name: str, mesh: Mesh) -> bpy.types.Mesh:
    data = undo_stack.remove_on_exit(bpy.data.meshes, bpy.data.meshes.new(name))
    data.vertices.add(len(mesh.vertices))
    _set_attribute(data.attributes["position"], "vector", mesh.vertices.astype(np.float32))
    data.loops.add(mesh.faces.size)
    _set_attribute(data.attributes[".corner_vert"], "value", mesh.faces.astype(np.int32))
    data.polygons.add(len(mesh.faces))
    data.polygons.foreach_set("loop_start", np.arange(0, mesh.faces.size, 3, dtype=np.int32))
    data.update(calc_edges=True)
    return data


def create_object(
    undo_stack: UndoStack, scene: bpy.types.Scene, name: str, data: bpy.types.ID, pose: np.ndarray
) -> bpy.types.Object:
    obj = undo_stack.remove_on_exit(bpy.data.objects, bpy.data.objects.new(name, data))
    obj.matrix_world = Matrix(pose.tolist())
    scene.collection.objects.link(obj)
    return obj


def _apply_asset_attributes(data: bpy.types.Mesh, mesh: AssetMesh) -> None:
    data.shade_smooth()
    # Splitting every edge lets each corner store its normal relative to its own face, whatever its neighbours' are.
    _set_attribute(data.attributes.new("sharp_edge", "BOOLEAN", "EDGE"), "value", np.ones(len(data.edges), bool))
    data.normals_split_custom_set(mesh.normals.reshape(-1, 3))  # type: ignore[arg-type]
    # The first UV map is the default one.
    for name, values in sorted(mesh.attributes.items(), key=lambda entry: entry[0] != UV_ATTRIBUTE):
        if values.shape[2] == 4:
            _set_attribute(data.color_attributes.new(name, "FLOAT_COLOR", "CORNER"), "color", values)
        elif values.shape[2] == 3:
            _set_attribute(data.attributes.new(name, "FLOAT_VECTOR", "CORNER"), "vector", values)
        elif uv_map := data.uv_layers.new(name=name, do_init=False):  # None beyond Blender's limit of 8.
            uv_map.uv.foreach_set("vector", values.ravel())
    if COLOR_ATTRIBUTE in mesh.attributes:
        data.color_attributes.default_color_name = COLOR_ATTRIBUTE


def _create_planned_object(
    undo_stack: UndoStack,
    scene: bpy.types.Scene,
    instance_id: int,
    spec: ObjectSpec,
    get_material: Callable[[MaterialSpec], bpy.types.Material],
) -> bpy.types.Object:
    name = f"{instance_id:03d} {spec.kind}"  # Instance ids follow the order of names.
    data = create_mesh(undo_stack, name, join_meshes(spec.meshes))
    obj = create_object(undo_stack, scene, name, data, spec.pose)
    obj[KIND_PROPERTY] = spec.kind
    obj[MATERIAL_PROPERTY] = spec.materials[0].kind
    mesh = spec.meshes[0]
    if isinstance(mesh, AssetMesh):
        _apply_asset_attributes(data, mesh)
        has_colors = COLOR_ATTRIBUTE in mesh.attributes
        default_spec = _VERTEX_COLOR_MATERIAL if has_colors else spec.materials[0]
        slot_materials = [material or get_material(default_spec) for material in mesh.materials]
        material_indices = mesh.material_indices
        obj[ASSET_PROPERTY] = json.dumps({**mesh.record, "scale": mesh.scale_factor})
        if has_colors or any(mesh.materials):
            obj[MATERIAL_PROPERTY] = "own"
    else:
        data.set_sharp_from_angle(angle=SHARP_ANGLE)
        slot_materials = [get_material(material_spec) for material_spec in spec.materials]
        material_indices = np.repeat(np.arange(len(spec.meshes)), [len(part.faces) for part in spec.meshes])
    for material in slot_materials:
        data.materials.append(material)
    _set_attribute(data.attributes.new("material_index", "INT", "FACE"), "value", material_indices.astype(np.int32))
    return obj


def _create_lamp(undo_stack: UndoStack, scene: bpy.types.Scene, lamp: LampSpec) -> None:
    data = undo_stack.remove_on_exit(bpy.data.lights, cast(bpy.types.AreaLight, bpy.data.lights.new("Lamp", "AREA")))
    data.size = lamp.size
    data.energy = lamp.watts
    data.color = lamp.color
    create_object(undo_stack, scene, "Lamp", data, lamp.pose)


def _configure_cycles(scene: bpy.types.Scene, lighting: LightingSpec) -> None:
    scene.render.engine = "CYCLES"  # type: ignore[assignment]
    scene.render.dither_intensity = 0
    cycles = get_cycles_settings(scene)
    # Two nested vessels with liquid are a dozen surfaces deep; with fewer bounces, stacked glass turns black.
    cycles.max_bounces = lighting.max_bounces
    cycles.transmission_bounces = lighting.max_bounces
    cycles.transparent_max_bounces = 32
    cycles.glossy_bounces = 12
    cycles.diffuse_bounces = 3
    cycles.caustics_reflective = lighting.caustics
    cycles.caustics_refractive = lighting.caustics
    cycles.sample_clamp_indirect = 8
    cycles.use_light_tree = False


def _create_planned_objects(
    undo_stack: UndoStack, scene: bpy.types.Scene, specs: list[ObjectSpec]
) -> list[bpy.types.Object]:
    get_material = functools.cache(functools.partial(create_material, undo_stack))
    return [
        _create_planned_object(undo_stack, scene, instance_id, spec, get_material)
        for instance_id, spec in enumerate(specs, 1)
    ]


def enable_unbiased_caustics(undo_stack: UndoStack, scene: bpy.types.Scene) -> None:
    """Turn off the clamping and the blurring of indirect light, which remove most of a caustic's energy."""
    undo_stack.set_properties(get_cycles_settings(scene), sample_clamp_indirect=0, blur_glossy=0)


def add_to_user_scene(
    undo_stack: UndoStack, scene: bpy.types.Scene, specs: list[ObjectSpec], metres_per_unit: float, min_bounces: int
) -> list[bpy.types.Object]:
    """Add `specs`, which are in metres, to a user's `scene` until `undo_stack` closes, and return their objects."""
    objects = _create_planned_objects(undo_stack, scene, specs)
    for obj in objects:
        obj.matrix_world = Matrix.Scale(1 / metres_per_unit, 4) @ obj.matrix_world
        obj[METRIC_MESH_PROPERTY] = True
    if any(spec.is_transparent for spec in specs):
        cycles = get_cycles_settings(scene)
        for name in ("max_bounces", "transmission_bounces", "transparent_max_bounces"):
            undo_stack.set_properties(cycles, **{name: max(getattr(cycles, name), min_bounces)})
        if any(spec.materials[0].true_shadow for spec in specs):
            undo_stack.set_properties(cycles, caustics_reflective=True, caustics_refractive=True)
    return objects


def build_scene(undo_stack: UndoStack, scene: bpy.types.Scene, plan: ScenePlan) -> list[bpy.types.Object]:
    """Fill an empty `scene` until `undo_stack` closes, and return one object for each of `plan.objects`."""
    objects = _create_planned_objects(undo_stack, scene, plan.objects)
    for lamp in plan.lighting.lamps:
        _create_lamp(undo_stack, scene, lamp)
    world = create_world(undo_stack, plan.lighting)
    # The automatic importance map takes seconds to compute. This one serves the view search; `Quality` enlarges it.
    get_cycles_settings(world).sampling_method = "MANUAL"
    get_cycles_settings(world).sample_map_resolution = 256
    scene.world = world
    _configure_cycles(scene, plan.lighting)
    return objects
