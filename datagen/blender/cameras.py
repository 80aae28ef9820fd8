"""Conversion between Blender's cameras and intrinsics with a pose."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

import bpy
import numpy as np

from transnormal2_core.errors import UserError
from transnormal2_core.imaging.camera import compute_intrinsics

from ..plan.camera_sampling import SENSOR_WIDTH_MM
from ..plan.schema import CameraSpec
from .evaluation import get_viewport_depsgraph
from .scene_builder import create_object
from .undo_stack import UndoStack


@dataclass(frozen=True)
class Projection:
    intrinsics: np.ndarray  # 3 x 3 in pixels; pixels per metre if orthographic.
    camera_to_world: np.ndarray  # 4 x 4, without scale. The camera looks along -z.
    is_orthographic: bool

    def scale_lengths(self, factor: float) -> "Projection":
        """Return the same camera in a world whose lengths are multiplied by `factor`."""
        intrinsics = self.intrinsics.copy()
        if self.is_orthographic:
            intrinsics[[0, 1], [0, 1]] /= factor
        camera_to_world = self.camera_to_world.copy()
        camera_to_world[:3, 3] *= factor
        return Projection(intrinsics, camera_to_world, self.is_orthographic)


def get_metres_per_unit(scene: bpy.types.Scene) -> float:
    """Return the Unit Scale. Blender ignores it if the unit system is None."""
    units = scene.unit_settings
    return 1.0 if units.system == "NONE" else float(f"{units.scale_length:.7g}")


def get_frame_size(scene: bpy.types.Scene) -> tuple[int, int]:
    """Return the width and height of the whole frame, before any border is cropped from it."""
    render = scene.render
    percentage = render.resolution_percentage
    return render.resolution_x * percentage // 100, render.resolution_y * percentage // 100


def require_camera(scene: bpy.types.Scene) -> None:
    if scene.camera is None or scene.camera.type != "CAMERA":
        raise UserError("The scene has no active camera. Add one, or choose one in the Scene properties.")
    if scene.camera.data.type not in ("PERSP", "ORTHO"):
        raise UserError(
            f"Panoramic and custom cameras are not supported, and this one has the type {scene.camera.data.type}. "
            "Use a perspective or orthographic one."
        )


def compute_lens_settings(intrinsics: tuple[float, ...], size: tuple[int, int]) -> dict[str, float | str]:
    """Return a camera's properties for the `intrinsics` fx, fy, cx, cy of a frame of `size` (width, height)."""
    fx, fy, cx, cy = intrinsics
    width, height = size
    return {
        "sensor_fit": "HORIZONTAL",
        "sensor_width": SENSOR_WIDTH_MM,
        "lens": fx / width * SENSOR_WIDTH_MM,
        "shift_x": 0.5 - cx / width,
        "shift_y": (cy - height / 2) * (fx / fy) / width,
    }


def require_perspective_camera(scene: bpy.types.Scene, feature: str) -> None:
    if scene.camera.data.type != "PERSP":
        raise UserError(f"{feature} needs a perspective camera, and the .blend's is orthographic.")


def apply_intrinsics(
    undo_stack: UndoStack, scene: bpy.types.Scene, camera_data: bpy.types.Camera, intrinsics: tuple[float, ...]
) -> None:
    """Give a perspective camera the `intrinsics` fx, fy, cx, cy, in pixels of the scene's whole frame."""
    pixel_aspect = intrinsics[0] / intrinsics[1]
    undo_stack.set_properties(camera_data, **compute_lens_settings(intrinsics, get_frame_size(scene)))
    undo_stack.set_properties(
        scene.render, pixel_aspect_x=max(1, 1 / pixel_aspect), pixel_aspect_y=max(1, pixel_aspect), use_border=False
    )


def apply_view(undo_stack: UndoStack, scene: bpy.types.Scene, view: CameraSpec | None) -> None:
    """Make `view` the scene's camera until `undo_stack` closes. None keeps the scene's own camera."""
    if view is None:
        require_camera(scene)
        return
    data = undo_stack.remove_on_exit(bpy.data.cameras, bpy.data.cameras.new("View"))
    data.sensor_fit = "HORIZONTAL"
    data.clip_start, data.clip_end = view.clip
    if view.intrinsics:
        apply_intrinsics(undo_stack, scene, data, view.intrinsics)
    else:
        data.type = "ORTHO"
        data.ortho_scale = view.span
        data.shift_x, data.shift_y = view.shift
        undo_stack.set_properties(scene.render, pixel_aspect_x=1, pixel_aspect_y=1, use_border=False)
    for marker in scene.timeline_markers:  # A render switches to the camera that a marker names.
        undo_stack.set_properties(marker, camera=None)
    undo_stack.set_properties(scene, camera=create_object(undo_stack, scene, "View", data, view.pose))
    if view.view_transform is not None:
        undo_stack.set_properties(scene.view_settings, view_transform=view.view_transform)
    if view.exposure is not None:
        undo_stack.set_properties(scene.view_settings, exposure=view.exposure)


@contextlib.contextmanager
def use_view(scene: bpy.types.Scene, view: CameraSpec | None) -> Iterator[UndoStack]:
    """Apply `view` within a `with` block, and yield the stack that undoes it."""
    with UndoStack() as undo_stack:
        apply_view(undo_stack, scene, view)
        yield undo_stack


def set_border(undo_stack: UndoStack, scene: bpy.types.Scene, mask: np.ndarray, crop: bool) -> None:
    """Render only the bounding box of `mask`, which has the size of the whole frame. Rounding may add a pixel."""
    height, width = mask.shape
    rows = np.flatnonzero(mask.any(axis=1))
    columns = np.flatnonzero(mask.any(axis=0))
    undo_stack.set_properties(
        scene.render,
        use_border=True,
        use_crop_to_border=crop,
        border_min_x=columns[0] / width,
        border_max_x=(columns[-1] + 1.5) / width,
        border_min_y=1 - (rows[-1] + 1) / height,
        border_max_y=1 - (rows[0] - 0.5) / height,
    )


def get_crop_offset(scene: bpy.types.Scene, rendered_height: int) -> tuple[int, int]:
    """Return the column and row of the frame at which an image that is cropped to the render border starts."""
    render = scene.render
    if not (render.use_border and render.use_crop_to_border):
        return 0, 0
    width, height = get_frame_size(scene)
    left = int(np.float32(render.border_min_x) * np.float32(width))
    bottom = int(np.float32(render.border_min_y) * np.float32(height))
    return left, height - rendered_height - bottom


def compute_projection(scene: bpy.types.Scene, view_layer: bpy.types.ViewLayer, rendered_height: int) -> Projection:
    """Return the active camera in scene units, for an image that may have been cropped to the render border."""
    render = scene.render
    depsgraph = get_viewport_depsgraph(scene, view_layer)
    camera = scene.camera.evaluated_get(depsgraph)
    width, height = get_frame_size(scene)
    projection_matrix = camera.calc_matrix_camera(
        depsgraph, x=width, y=height, scale_x=render.pixel_aspect_x, scale_y=render.pixel_aspect_y
    )
    intrinsics = compute_intrinsics(np.array(projection_matrix), width, height)
    intrinsics[:2, 2] -= get_crop_offset(scene, rendered_height)
    camera_to_world = np.array(camera.matrix_world)
    camera_to_world[:3, :3] /= np.linalg.norm(camera_to_world[:3, :3], axis=0)
    return Projection(intrinsics, camera_to_world, camera.data.type == "ORTHO")
