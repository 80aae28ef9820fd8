"""Describing a 3D Viewport as JSON data, and rendering a copy of its scene as the viewport draws it."""

import dataclasses
from typing import TypedDict

import bpy
import numpy as np

from transnormal2_core.imaging.camera import compute_intrinsics
from transnormal2_core.runtime.files import JsonObject

from ..plan.schema import CameraSpec
from . import compat
from .undo_stack import UndoStack

_WORKBENCH_SHADING_TYPES = ("WIREFRAME", "SOLID")
_OUTLINE_DISPLAY_TYPES = ("WIRE", "BOUNDS")


class ViewportState(TypedDict):
    view: JsonObject  # The fields of a `CameraSpec`.
    size: tuple[int, int]  # Width, height.
    shading: str  # `View3DShading.type`.
    backface_culling: bool
    visible: list[str]  # The names of the view layer's objects that the viewport draws.


def _compute_camera(space: bpy.types.SpaceView3D, size: tuple[int, int]) -> CameraSpec:
    region = space.region_3d
    projection = np.array(region.window_matrix, np.float64)
    pose = np.array(region.view_matrix.inverted(), np.float64)
    z_scale, z_offset = projection[2, 2:]
    if region.is_perspective:
        (fx, _, cx), (_, fy, cy), _ = compute_intrinsics(projection, *size)
        return CameraSpec(pose, (fx, fy, cx, cy), clip=(z_offset / (z_scale - 1), z_offset / (z_scale + 1)))
    # An orthographic viewport also shows what is behind its origin, so the camera moves behind the near plane.
    near = (z_offset + 1) / z_scale
    far = (z_offset - 1) / z_scale
    pose[:3, 3] += pose[:3, 2] * (1 - near)
    shift = (-projection[0, 3] / 2, -projection[1, 3] / projection[1, 1] * projection[0, 0] / 2)
    return CameraSpec(pose, clip=(1, 1 + far - near), span=2 / projection[0, 0], shift=shift)


def describe_viewport(
    space: bpy.types.SpaceView3D, view_layer: bpy.types.ViewLayer, size: tuple[int, int]
) -> ViewportState:
    """Return what `space` shows. `size` is the width and height to render it at."""
    view = _compute_camera(space, size)
    return {
        "view": {**dataclasses.asdict(view), "pose": view.pose.tolist()},
        "size": size,
        "shading": space.shading.type,
        "backface_culling": space.shading.show_backface_culling,
        "visible": [obj.name for obj in view_layer.objects if obj.visible_get(view_layer=view_layer, viewport=space)],
    }


def _exclude_collection(undo_stack: UndoStack, scene: bpy.types.Scene, collection: bpy.types.Collection) -> None:
    pending = [child for view_layer in scene.view_layers for child in view_layer.layer_collection.children]
    while pending:
        layer_collection = pending.pop()
        if layer_collection.collection == collection:
            undo_stack.set_properties(layer_collection, exclude=True)
        pending += layer_collection.children


def _apply_visibility(undo_stack: UndoStack, scene: bpy.types.Scene, state: ViewportState) -> None:
    visible_names = set(state["visible"])
    scene_objects = set(scene.objects)
    is_workbench = state["shading"] in _WORKBENCH_SHADING_TYPES
    instanced_collections = filter(None, (obj.instance_collection for obj in scene_objects))
    instanced_objects = {obj for collection in instanced_collections for obj in collection.all_objects}
    for collection in bpy.data.collections:
        undo_stack.set_properties(collection, hide_render=collection.hide_viewport)
    for obj in bpy.data.objects:
        is_drawn = obj.name in visible_names if obj in scene_objects else not obj.hide_viewport
        is_hidden = not is_drawn or (is_workbench and obj.display_type in _OUTLINE_DISPLAY_TYPES)
        if obj in instanced_objects and not is_drawn and not obj.hide_viewport:
            is_hidden = False  # `hide_render` would also hide its instances, which the viewport draws.
            for collection in list(obj.users_collection):
                _exclude_collection(undo_stack, scene, collection)
        undo_stack.set_properties(obj, hide_render=is_hidden, show_instancer_for_render=obj.show_instancer_for_viewport)
        if is_workbench:
            undo_stack.set_properties(obj, visible_camera=True)


def _apply_geometry_settings(undo_stack: UndoStack, scene: bpy.types.Scene) -> None:
    """Give the render the viewport's modifiers and levels of detail."""
    for obj in bpy.data.objects:
        for modifier in obj.modifiers:
            is_enabled = modifier.show_viewport and (obj.mode != "EDIT" or modifier.show_in_editmode)
            undo_stack.set_properties(modifier, show_render=is_enabled)
            for render_name, viewport_name in (("render_levels", "levels"), ("render_steps", "steps")):
                if hasattr(modifier, render_name):
                    undo_stack.set_properties(modifier, **{render_name: getattr(modifier, viewport_name)})
    for curve in bpy.data.curves:
        undo_stack.set_properties(curve, render_resolution_u=0, render_resolution_v=0)
    for metaball in bpy.data.metaballs:
        undo_stack.set_properties(metaball, render_resolution=metaball.resolution)
    undo_stack.set_properties(scene.render, simplify_subdivision_render=scene.render.simplify_subdivision)


def apply_viewport_state(undo_stack: UndoStack, scene: bpy.types.Scene, state: ViewportState) -> CameraSpec:
    """Make a copy of the viewport's `scene` render only the geometry that the viewport draws. Return its camera."""
    _apply_visibility(undo_stack, scene, state)
    _apply_geometry_settings(undo_stack, scene)
    width, height = state["size"]
    undo_stack.set_properties(scene.render, resolution_x=width, resolution_y=height, resolution_percentage=100)
    if state["shading"] in _WORKBENCH_SHADING_TYPES:
        undo_stack.set_properties(scene.render, engine=compat.WORKBENCH)
        undo_stack.set_properties(scene.display.shading, show_backface_culling=state["backface_culling"])
    elif state["shading"] == "MATERIAL":
        undo_stack.set_properties(scene.render, engine=compat.EEVEE)
    return CameraSpec(**{**state["view"], "pose": np.array(state["view"]["pose"])})
