"""The baseline generator: Cycles as BlenderProc sets it up, on our scenes and cameras.

One process, persistent data, Blender's default sampling and denoiser settings, and one full render with passes for
each image. The bounces stay raised, because glass turns black without them.
"""

from pathlib import Path

import bpy
import numpy as np

from datagen.asset_library import AssetLibrary
from datagen.blender import rendering
from datagen.blender.cameras import apply_view
from datagen.blender.compat import get_cycles_settings
from datagen.blender.materials import create_material
from datagen.blender.scene_context import SceneContext
from datagen.blender.undo_stack import UndoStack
from datagen.plan.scene import sample_changed_materials
from datagen.plan.schema import CameraSpec
from transnormal2_core.imaging import image_io


def configure_cycles(context: SceneContext) -> None:
    scene = context.scene
    layer = context.view_layer
    scene.render.use_persistent_data = True
    get_cycles_settings(scene).use_light_tree = True
    get_cycles_settings(scene).use_denoising = True
    scene.world.cycles.sampling_method = "AUTOMATIC"
    layer.use_pass_normal = True
    layer.use_pass_z = True
    layer.use_pass_object_index = True


def render_image(context: SceneContext, view: CameraSpec | None, samples_per_pixel: int) -> np.ndarray:
    with UndoStack() as undo_stack:
        apply_view(undo_stack, context.scene, view)
        get_cycles_settings(context.scene).samples = samples_per_pixel
        return rendering.render_display_pixels(context.scene)


def _write_render(
    context: SceneContext, view: CameraSpec | None, samples_per_pixel: int, stem: Path, has_labels: bool
) -> None:
    image_io.write_image(stem.with_suffix(".png"), render_image(context, view, samples_per_pixel))
    if has_labels:
        result = next(image for image in bpy.data.images if image.type == "RENDER_RESULT")
        passes = rendering.read_passes(result, context.scene)
        label_passes = [
            values for name, values in passes.items() if name.startswith(("Normal", "Depth", "Index", "Object"))
        ]
        image_io.write_image(stem.with_suffix(".exr"), np.dstack(label_passes))


def write_sample(context: SceneContext, view: CameraSpec | None, samples_per_pixel: int, stem: Path) -> None:
    _write_render(context, view, samples_per_pixel, stem, has_labels=True)


def hide_glass(undo_stack: UndoStack, context: SceneContext) -> None:
    for obj in {slot.id_data for slot, role in context.material_slots if role == "glass"}:
        undo_stack.set_properties(obj, hide_render=True)


def write_variants(context: SceneContext, views: list[CameraSpec | None], samples_per_pixel: int, stem: Path) -> None:
    roles = [role for _, role in context.material_slots]
    with UndoStack() as undo_stack:
        hide_glass(undo_stack, context)
        for view in views:
            _write_render(context, view, samples_per_pixel, stem.with_name(f"{stem.name}-without"), has_labels=True)
    with UndoStack() as undo_stack:
        for (slot, _), material_spec in zip(
            context.material_slots,
            sample_changed_materials(context.recipe, context.scene_index, AssetLibrary(), roles) or (),
            strict=True,
        ):
            undo_stack.set_properties(slot, material=create_material(undo_stack, material_spec))
        for view in views:
            _write_render(context, view, samples_per_pixel, stem.with_name(f"{stem.name}-changed"), has_labels=False)
