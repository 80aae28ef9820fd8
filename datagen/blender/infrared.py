"""The two infrared images of an active-stereo camera, whose projector is the scene's only lamp."""

from collections.abc import Sequence
from typing import cast

import bpy
import numpy as np

from ..plan.poses import make_pose
from ..plan.schema import CameraSpec
from ..recipe import Sensor
from ..stereo import compute_disparity_count
from . import compat
from .cameras import get_metres_per_unit, use_view
from .compat import get_cycles_settings
from .labels import Capture
from .material_editing import MaterialEditor, list_materials
from .materials import add_approximate_shadow
from .nodes import add_math, add_node, add_vector_math, select_shader
from .rendering import isolate_view_layer, render_passes, stack_channels
from .scene_builder import create_object
from .transparency import has_glass, parse_material
from .undo_stack import UndoStack

_SAMPLES_PER_PIXEL = 8
_DOT_SIZE = 2.3  # Pixels. An integer would align the dots with the pixels, and bias the disparity.
_DOT_DENSITY = 0.35
_BACKGROUND_INTENSITY = 0.1  # Between the dots, relative to a dot.
_WATTS_AT_UNIT_DISTANCE = 40  # A dot on a white surface then has a radiance of about 1.


def _make_glass_pass_light(undo_stack: UndoStack) -> None:
    """Let the pattern cross glass in a straight line, because Cycles finds no refracted path to a point light."""
    for material in list_materials():
        if has_glass(parse_material(material)):
            editor = MaterialEditor(undo_stack, material)
            if surface := editor.get_original("Surface"):
                clear_surface = add_approximate_shadow(editor.tree, surface, (1, 1, 1))
                surface = select_shader(editor.tree, editor.classify().is_glass, surface, clear_surface)
                editor.set_output(surface, editor.get_original("Volume"), editor.get_original("Displacement"))


def _configure_render(undo_stack: UndoStack, scene: bpy.types.Scene, view_layer: bpy.types.ViewLayer) -> None:
    isolate_view_layer(undo_stack, scene, view_layer)
    compat.hide_grease_pencil(undo_stack, view_layer)
    _make_glass_pass_light(undo_stack)
    for obj in bpy.data.objects:
        if obj.type == "LIGHT":
            undo_stack.set_properties(obj, hide_render=True)
    compat.remove_world(undo_stack, scene, view_layer)
    undo_stack.set_properties(scene.render, use_motion_blur=False, use_freestyle=False)
    undo_stack.set_properties(
        get_cycles_settings(scene),
        samples=_SAMPLES_PER_PIXEL,
        use_adaptive_sampling=False,
        use_denoising=False,
        time_limit=0,
        diffuse_bounces=0,
        sample_clamp_direct=0,
        sample_clamp_indirect=0,
        pixel_filter_type="BLACKMAN_HARRIS",
        filter_width=1.5,
    )


def _add_projector(
    undo_stack: UndoStack, scene: bpy.types.Scene, pose: np.ndarray, focal_lengths: Sequence[float], distance: float
) -> None:
    """Add a point light that projects random dots along the -z axis of `pose`, for surfaces `distance` units away."""
    light = undo_stack.remove_on_exit(bpy.data.lights, cast(bpy.types.PointLight, bpy.data.lights.new("Dots", "POINT")))
    light.shadow_soft_size = 0
    light.energy = _WATTS_AT_UNIT_DISTANCE * distance**2
    tree = compat.reset_node_tree(light)
    direction = add_node(tree, "NewGeometry")["Incoming"]
    x, y, z = (add_vector_math(tree, "DOT_PRODUCT", direction, axis.tolist()) for axis in pose[:3, :3].T)
    column, row = (
        add_math(tree, "FLOOR", add_math(tree, "MULTIPLY", add_math(tree, "DIVIDE", offset, z), focal / _DOT_SIZE))
        for offset, focal in zip((x, y), focal_lengths, strict=True)
    )
    cell = add_node(tree, "CombineXYZ", {0: column, 1: row})[0]
    is_dot = add_math(tree, "LESS_THAN", add_node(tree, "TexWhiteNoise", {"Vector": cell})["Value"], _DOT_DENSITY)
    emission = add_node(tree, "Emission", {"Strength": add_math(tree, "MAXIMUM", is_dot, _BACKGROUND_INTENSITY)})[0]
    add_node(tree, "OutputLight", {"Surface": emission})
    create_object(undo_stack, scene, "Projector", light, pose)


def _render_pair(scene: bpy.types.Scene, view: CameraSpec | None, capture: Capture, sensor: Sensor) -> np.ndarray:
    metres_per_unit = get_metres_per_unit(scene)
    camera = capture.camera.scale_lengths(1 / metres_per_unit)
    baseline = sensor.baseline / metres_per_unit
    (fx, _, cx), (_, fy, cy), _ = camera.intrinsics
    depth = capture.labels.depth
    distance = float(np.median(depth[depth > 0])) / metres_per_unit if depth.any() else 1
    clip = view.clip if view else (scene.camera.data.clip_start, scene.camera.data.clip_end)
    margin = compute_disparity_count(sensor, fx)
    height, width = depth.shape
    images = []
    with UndoStack() as undo_stack:
        undo_stack.set_properties(
            scene.render, resolution_x=margin + width, resolution_y=height, resolution_percentage=100
        )
        _add_projector(undo_stack, scene, camera.camera_to_world @ make_pose((baseline / 2, 0, 0)), (fx, fy), distance)
        for seed, offset in enumerate((0, baseline)):
            undo_stack.set_properties(get_cycles_settings(scene), seed=seed)
            pose = camera.camera_to_world @ make_pose((offset, 0, 0))
            with use_view(scene, CameraSpec(pose, (fx, fy, cx + margin, cy), clip=clip)):
                # Most dyes are clear in the near infrared, so a surface reflects like its brightest channel.
                images.append(stack_channels(render_passes(scene), "Combined", "RGB").max(axis=2))
    return np.array(images)


def render_infrared_views(
    scene: bpy.types.Scene,
    view_layer: bpy.types.ViewLayer,
    views: Sequence[CameraSpec | None],
    captures: Sequence[Capture],
    sensor: Sensor,
) -> list[np.ndarray]:
    """Return the `radiance` of `stereo.compute_sensor_depth` for each of `views`, a perspective left camera."""
    with UndoStack() as undo_stack:
        _configure_render(undo_stack, scene, view_layer)
        return [_render_pair(scene, view, capture, sensor) for view, capture in zip(views, captures, strict=True)]
