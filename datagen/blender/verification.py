"""Comparing labels with the passes of the image's own render, in which Cycles evaluates the unedited materials."""

import bpy
import numpy as np

from transnormal2_core.imaging.edges import dilate_mask

from . import compat
from .cameras import get_metres_per_unit
from .compat import get_cycles_settings
from .labels import Capture
from .rendering import Passes, render_passes, stack_channels
from .shader_graph import iterate_nodes
from .transparency import MIN_VISIBLE_WEIGHT
from .undo_stack import UndoStack

_DEPTH_TOLERANCE = 0.01  # Relative.
_BACKGROUND_DEPTH = 1e9  # The Z pass is above this where there is no surface.
_MIN_TRANSMISSION = 0.25
_MIN_OPAQUE_ALPHA = 0.99
_FILTER_RADIUS = 2  # Pixels over which the pixel filter spreads a surface's transmission.
_SCATTERING_NODE_TYPES = ("VOLUME_SCATTER", "PRINCIPLED_VOLUME", "VOLUME_COEFFICIENTS")


def _has_scattering_volume(scene: bpy.types.Scene) -> bool:
    owners = [owner for owner in (*bpy.data.materials, scene.world) if owner and owner.users]
    trees = filter(None, map(compat.get_node_tree, owners))
    return any(node.type in _SCATTERING_NODE_TYPES for tree in trees for node, _ in iterate_nodes(tree))


def enable_passes(undo_stack: UndoStack, scene: bpy.types.Scene, view_layer: bpy.types.ViewLayer) -> bool:
    """Enable the passes that `measure_mismatch` reads. Return False if they would not describe the pixels' centres."""
    if scene.render.engine != "CYCLES" or scene.render.use_motion_blur or scene.camera.data.dof.use_dof:
        return False
    if any(obj.type in ("VOLUME", *compat.GREASE_PENCIL_TYPES) for obj in bpy.data.objects):
        return False
    if _has_scattering_volume(scene):
        return False
    # The Z pass comes from sample 0 alone, which Cycles sends through the pixel's centre.
    undo_stack.set_properties(get_cycles_settings(scene), sample_offset=0)
    undo_stack.set_properties(
        view_layer, use_pass_z=True, use_pass_transmission_color=True, pass_alpha_threshold=MIN_VISIBLE_WEIGHT
    )
    return True


def _compute_max_channel(passes: Passes, name: str) -> np.ndarray:
    return stack_channels(passes, name, "RGB").max(axis=2)


def _find_opaque_pixels(scene: bpy.types.Scene, view_layer: bpy.types.ViewLayer, depth: np.ndarray) -> np.ndarray:
    """Return where the surface at `depth`, in metres, is diffuse and transmits nothing. This renders one sample."""
    with UndoStack() as undo_stack:
        undo_stack.set_properties(
            get_cycles_settings(scene), samples=1, use_denoising=False, use_adaptive_sampling=False
        )
        # Cycles writes a normal only for a surface whose alpha reaches the threshold.
        undo_stack.set_properties(
            view_layer, use_pass_normal=True, use_pass_diffuse_color=True, pass_alpha_threshold=_MIN_OPAQUE_ALPHA
        )
        passes = render_passes(scene)
    has_normal = stack_channels(passes, "Normal", "XYZ").any(axis=2)
    stops_at_depth = has_normal & np.isclose(passes["Depth.Z"] * get_metres_per_unit(scene), depth, 1e-5, 0)
    is_diffuse = _compute_max_channel(passes, compat.DIFFUSE_COLOR) > 0
    return stops_at_depth & is_diffuse & (_compute_max_channel(passes, compat.TRANSMISSION_COLOR) == 0)


def measure_mismatch(
    scene: bpy.types.Scene, view_layer: bpy.types.ViewLayer, capture: Capture, passes: Passes
) -> dict[str, float]:
    """Return the fractions of the frame on which the image's `passes` contradict the labels. It needs `enable_passes`.

    `depth`: the first visible surface is at another depth. `transparent`: it refracts, and is not labelled as glass.
    `opaque`: it is labelled as glass, and transmits nothing.
    """
    labels = capture.labels
    depth = np.where(passes["Depth.Z"] < _BACKGROUND_DEPTH, passes["Depth.Z"], 0) * get_metres_per_unit(scene)
    has_wrong_depth = np.abs(depth - labels.depth) > _DEPTH_TOLERANCE * labels.depth
    # Cycles writes no Z for a holdout, so the pass keeps the depth of an invisible surface in front of it.
    is_holdout = (passes["Combined.A"] < 0.999) & (labels.depth == 0)
    refracts = _compute_max_channel(passes, compat.TRANSMISSION_COLOR) > _MIN_TRANSMISSION
    may_refract = dilate_mask(labels.transparent | ~capture.is_verifiable, _FILTER_RADIUS)
    is_false_glass = labels.transparent & capture.is_verifiable
    if is_false_glass.any():
        is_false_glass &= _find_opaque_pixels(scene, view_layer, labels.depth)
    return {
        "depth": float(np.mean(has_wrong_depth & capture.is_verifiable & ~is_holdout)),
        "transparent": float(np.mean(refracts & ~may_refract)),
        "opaque": float(np.mean(is_false_glass)),
    }
