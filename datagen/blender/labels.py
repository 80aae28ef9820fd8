"""Exact first-surface labels, from one Cycles sample through each pixel's centre."""

from dataclasses import dataclass

import bpy
import numpy as np

from transnormal2_core.dataset.schema import ObjectRecord
from transnormal2_core.dataset.storage import Labels
from transnormal2_core.imaging import axes

from . import compat, label_materials, transparency
from .cameras import Projection, compute_projection, get_crop_offset, get_frame_size, get_metres_per_unit
from .compat import get_cycles_settings
from .evaluation import render_and_inspect
from .instance_table import InstanceTable, assign_pass_indices, create_instance_table
from .rendering import Passes, read_passes, render_passes, stack_channels
from .undo_stack import UndoStack

MAX_TRANSPARENT_BOUNCES = 1024  # Cycles' limit.


@dataclass
class Capture:
    """One view's labels, camera and image. Lengths are metres."""

    labels: Labels
    camera: Projection
    objects: list[ObjectRecord]
    is_verifiable: np.ndarray  # H x W: where the labels follow from the scene's own shaders alone.
    is_back_face: np.ndarray  # H x W: where the ray leaves a solid. False for geometry without a material.
    bounds: np.ndarray  # `InstanceTable.bounds` as one array.
    rgb: np.ndarray | None = None  # H x W x 3 uint8
    render_mismatch: dict[str, float] | None = None  # See `verification.measure_mismatch`.

    def get_rgb(self) -> np.ndarray:
        if self.rgb is None:
            raise ValueError("This capture has no image, because it was rendered with quality=None.")
        return self.rgb


def _configure_render(undo_stack: UndoStack, scene: bpy.types.Scene, view_layer: bpy.types.ViewLayer) -> None:
    compat.hide_grease_pencil(undo_stack, view_layer)
    compat.remove_world(undo_stack, scene, view_layer)
    undo_stack.set_properties(scene.render, engine="CYCLES", use_motion_blur=False, use_freestyle=False)
    undo_stack.set_properties(
        get_cycles_settings(scene),
        samples=1,
        sample_offset=0,
        seed=0,
        use_animated_seed=False,
        use_adaptive_sampling=False,
        use_denoising=False,
        time_limit=0,
        pixel_filter_type="GAUSSIAN",
        filter_width=0.01,
        transparent_max_bounces=MAX_TRANSPARENT_BOUNCES,
    )
    undo_stack.set_properties(
        view_layer,
        use_pass_normal=True,
        use_pass_z=True,
        use_pass_object_index=True,
        pass_alpha_threshold=0.5,
        use_volumes=False,
    )


class LabelRenderer:
    """Sets the scene up for label renders until `undo_stack` closes. See `apply_label_shaders` for `min_depth`."""

    def __init__(
        self,
        undo_stack: UndoStack,
        scene: bpy.types.Scene,
        view_layer: bpy.types.ViewLayer,
        min_depth: bpy.types.Image | None = None,
    ) -> None:
        self._scene = scene
        self._view_layer = view_layer
        self._has_shadow_catchers = scene.render.engine == "CYCLES"  # Other engines draw them as ordinary surfaces.
        self._instance_table: InstanceTable | None = None
        if not compat.supports_material_override(scene.render.engine):
            undo_stack.set_properties(view_layer, material_override=None)
        self._glass_materials = label_materials.apply_label_shaders(undo_stack, scene, view_layer, min_depth)
        assign_pass_indices(undo_stack)
        _configure_render(undo_stack, scene, view_layer)

    def render_labels(self, reuse_instance_table: bool = False) -> Capture:
        """Render the labels through the scene's active camera.

        `reuse_instance_table` keeps the previous render's objects, and so ignores geometry that follows the camera.
        """
        scene = self._scene
        metres_per_unit = get_metres_per_unit(scene)

        def get_instance_table(depsgraph: bpy.types.Depsgraph) -> InstanceTable:
            if not (reuse_instance_table and self._instance_table):
                self._instance_table = create_instance_table(depsgraph, self._glass_materials, metres_per_unit)
            return self._instance_table

        with UndoStack() as undo_stack:
            undo_stack.set_properties(scene.camera.data.dof, use_dof=False)
            image, instance_table = render_and_inspect(scene, get_instance_table)
            passes = read_passes(image, scene)
            aov = label_materials.decode_aov(passes)
            world_normal = stack_channels(passes, "Normal", "XYZ")
            camera = compute_projection(scene, self._view_layer, len(world_normal))
            normal = axes.normalize_vectors(world_normal @ camera.camera_to_world[:3, :3].astype(np.float32))
            has_surface = axes.has_surface(normal)
            ids = self._find_ids(passes, aov, has_surface, instance_table)
        is_shadow_catcher = np.array(instance_table.is_shadow_catcher)[ids] & self._has_shadow_catchers
        has_surface &= ~is_shadow_catcher
        normal[is_shadow_catcher] = 0
        ids[is_shadow_catcher] = 0
        override = np.array(instance_table.overrides)[ids]
        is_glass = has_surface & np.where(override, override == transparency.TRANSPARENT, aov.is_glass)
        for object_id in np.flatnonzero(np.bincount(ids[is_glass & (ids > 0)])):
            instance_table.objects[object_id - 1]["transparent"] = True
        depth = np.where(has_surface, passes["Depth.Z"] * np.float32(metres_per_unit), np.float32(0))
        is_verifiable = ~(is_shadow_catcher | aov.is_approximate) & (override == 0)
        labels = Labels(normal, depth, ids, is_glass)
        camera = camera.scale_lengths(metres_per_unit)
        bounds = np.array(instance_table.bounds)
        return Capture(labels, camera, instance_table.objects, is_verifiable, aov.is_back_face, bounds)

    def _find_ids(
        self,
        passes: Passes,
        aov: label_materials.SurfaceAov,
        has_surface: np.ndarray,
        instance_table: InstanceTable,
    ) -> np.ndarray:
        pass_indices = np.rint(passes[f"{compat.OBJECT_INDEX}.X"]).astype(np.int32)
        ids = instance_table.ids_by_pass_index[pass_indices * has_surface]
        if not instance_table.instance_ids:
            return ids
        is_instanced = np.isin(ids, list({source_id for source_id, _ in instance_table.instance_ids}))
        keys = aov.instance_key
        if (is_instanced & ~aov.has_material).any():
            keys = np.where(aov.has_material, keys, self._render_instance_keys(passes["Depth.Z"]))
        pairs, inverse = np.unique(ids[is_instanced] + 1j * keys[is_instanced].astype(float), return_inverse=True)
        instance_ids = [
            instance_table.instance_ids.get((int(pair.real), float(pair.imag)), int(pair.real)) for pair in pairs
        ]
        ids[is_instanced] = np.array(instance_ids, np.uint16)[inverse]
        return ids

    def _render_instance_keys(self, depth: np.ndarray) -> np.ndarray:
        """Return the keys of geometry without a material, which only a material override can make write the AOV."""
        scene = self._scene
        width, height = get_frame_size(scene)
        left, top = get_crop_offset(scene, len(depth))
        frame_depth = np.zeros((height, width), np.float32)
        frame_depth[top : top + depth.shape[0], left : left + depth.shape[1]] = depth
        with UndoStack() as undo_stack:
            material = label_materials.create_key_material(undo_stack, frame_depth)
            undo_stack.set_properties(self._view_layer, material_override=material)
            passes = render_passes(scene)
        return label_materials.decode_aov(passes).instance_key
