"""Forward optical flow: H x W x 2 float32 pixels, right and down, by which each pixel's first surface moves.

It is 0 where there is no surface.
"""

import bpy
import numpy as np

from transnormal2_core.errors import UserError
from transnormal2_core.imaging.camera import unproject_depth

from . import compat
from .cameras import Projection, compute_projection
from .labels import Capture, LabelRenderer
from .rendering import isolate_view_layer, render_passes, stack_channels
from .scene_context import SceneContext
from .undo_stack import UndoStack

_INTRINSIC_PROPERTIES = ("lens", "sensor_width", "sensor_height", "shift_x", "shift_y", "ortho_scale")


def compute_static_flow(capture: Capture, next_camera_to_world: np.ndarray) -> np.ndarray:
    """Return the flow of a static scene whose perspective camera moves to a 4 x 4 pose in metres.

    It is also 0 for a point that the camera passes, which has no position in the next image.
    """
    depth = capture.labels.depth
    (fx, _, _), (_, fy, _), _ = capture.camera.intrinsics
    transform = np.linalg.inv(next_camera_to_world) @ capture.camera.camera_to_world
    points = unproject_depth(depth, capture.camera.intrinsics)
    next_points = points @ transform[:3, :3].T + transform[:3, 3]
    is_valid = (depth > 0) & (next_points[..., 2] < 0)
    start, end = (values[is_valid, :2] / -values[is_valid, 2:] for values in (points, next_points))
    flow = np.zeros((*depth.shape, 2), np.float32)
    flow[is_valid] = (end - start) * (fx, -fy)
    return flow


def _render_vector_pass(scene: bpy.types.Scene, view_layer: bpy.types.ViewLayer) -> np.ndarray:
    """Return the flow to the next frame with this frame's intrinsics. Cycles ignores some changes to them."""
    camera_data = scene.camera.data
    with UndoStack() as undo_stack:
        isolate_view_layer(undo_stack, scene, view_layer)
        LabelRenderer(undo_stack, scene, view_layer)
        undo_stack.set_properties(camera_data, **{name: getattr(camera_data, name) for name in _INTRINSIC_PROPERTIES})
        undo_stack.set_properties(camera_data.dof, use_dof=False)
        undo_stack.set_properties(view_layer, use_pass_vector=True)
        # With persistent data, Blender 5.3 does not compute the motion matrices of a camera that has not changed.
        undo_stack.set_properties(scene.render, use_persistent_data=False)
        passes = render_passes(scene)
    # Z and W hold this frame's position minus the next frame's, with y up.
    return stack_channels(passes, "Vector", "ZW") * (-1, 1)


def _compute_camera_at(context: SceneContext, view_index: int, rendered_height: int) -> Projection | None:
    """Return the current camera at the frame of `view_index`, or None if a marker selects another camera there."""
    camera = context.scene.camera
    with context.use_frame(view_index):
        if context.scene.camera != camera:
            return None
        return compute_projection(context.scene, context.view_layer, rendered_height)


def render_animated_flow(context: SceneContext, view_index: int, capture: Capture) -> np.ndarray:
    """Return the flow from the current frame, which is that of `view_index` and `capture`, to the next frame.

    If a marker selects another camera at the next frame, the flow is still that of this frame's camera.
    """
    scene = context.scene
    depth = capture.labels.depth
    camera = compute_projection(scene, context.view_layer, len(depth))
    next_camera = _compute_camera_at(context, view_index + 1, len(depth)) or camera
    if camera.is_orthographic and not compat.HAS_ORTHOGRAPHIC_MOTION_VECTORS:
        previous_camera = _compute_camera_at(context, view_index - 1, len(depth)) or camera
        if any((other.camera_to_world != camera.camera_to_world).any() for other in (previous_camera, next_camera)):
            raise UserError(
                f"Blender {bpy.app.version_string} cannot compute the optical flow of a moving orthographic camera. "
                "Use Blender 5.3 or later, or a perspective camera."
            )
    intrinsics = camera.intrinsics
    next_intrinsics = next_camera.intrinsics
    starts = np.indices(depth.shape)[::-1].transpose(1, 2, 0) + 0.5
    ends = starts + _render_vector_pass(scene, context.view_layer)
    zoom = next_intrinsics.diagonal()[:2] / intrinsics.diagonal()[:2]
    ends = (ends - intrinsics[:2, 2]) * zoom + next_intrinsics[:2, 2]
    return np.where(depth[..., None] > 0, ends - starts, 0).astype(np.float32)
