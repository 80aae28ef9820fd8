"""Rendering a subset of the pixels. Cycles takes no mask, so a holdout mesh at the near plane ends the other rays."""

import bpy
import numpy as np

from transnormal2_core.imaging.camera import unproject_depth

from ..shapes.mesh import Mesh
from . import compat
from .cameras import Projection, set_border
from .compat import get_cycles_settings
from .scene_builder import create_mesh, create_object
from .undo_stack import UndoStack


def supports_stencil(scene: bpy.types.Scene) -> bool:
    """Return whether `apply_stencil` leaves the selected pixels of `scene` unchanged."""
    # Shadow catchers and Grease Pencil are composited into the Combined pass, which then holds more than light and
    # coverage. Lights are shadow catchers by default.
    objects = [obj for obj in bpy.data.objects if obj.type != "LIGHT"]
    if any(obj.is_shadow_catcher or obj.type in compat.GREASE_PENCIL_TYPES for obj in objects):
        return False
    # Blur would smear the stencil, Freestyle would outline it, and the stencil sets a render border of its own.
    render = scene.render
    return not (scene.camera.data.dof.use_dof or render.use_motion_blur or render.use_freestyle or render.use_border)


def _create_stencil_mesh(scene: bpy.types.Scene, camera: Projection, mask: np.ndarray) -> Mesh:
    """Return a rectangle just behind the near plane for each run of False in a row, in the camera's frame."""
    rows, columns = np.nonzero(np.diff(np.pad(mask, ((0, 0), (1, 1)), constant_values=True), axis=1))
    x = columns.reshape(-1, 2)[:, [0, 1, 1, 0]].ravel()
    y = (rows[::2, None] + np.array([0, 0, 1, 1])).ravel()
    # These intrinsics give the rays through the pixels' corners instead of their centres.
    corner_intrinsics = camera.intrinsics + np.array([[0, 0, 0.5], [0, 0, 0.5], [0, 0, 0]])
    depth = np.full(np.add(mask.shape, 1), 1.5 * scene.camera.data.clip_start)
    vertices = unproject_depth(depth, corner_intrinsics, camera.is_orthographic)[y, x]
    faces = np.arange(0, len(vertices), 4)[:, None] + np.array([0, 1, 2, 0, 2, 3])
    return Mesh(vertices, faces.reshape(-1, 3))


def apply_stencil(undo_stack: UndoStack, scene: bpy.types.Scene, camera: Projection, mask: np.ndarray) -> None:
    """Render only the pixels of the H x W `mask`. Wherever a pixel's filter reaches outside it, alpha is below 1."""
    mesh = create_mesh(undo_stack, "Stencil", _create_stencil_mesh(scene, camera, mask))
    material = undo_stack.remove_on_exit(bpy.data.materials, bpy.data.materials.new("Stencil"))
    compat.reset_node_tree(material)
    mesh.materials.append(material)
    obj = create_object(undo_stack, scene, "Stencil", mesh, camera.camera_to_world)
    obj.is_holdout = True
    for ray_type in ("diffuse", "glossy", "transmission", "volume_scatter", "shadow"):
        setattr(obj, f"visible_{ray_type}", False)
    set_border(undo_stack, scene, mask, crop=False)
    # Covered pixels stop at Cycles' first convergence check. With this threshold, the other pixels rarely do.
    undo_stack.set_properties(
        get_cycles_settings(scene), use_adaptive_sampling=True, adaptive_threshold=0.004, adaptive_min_samples=8
    )
