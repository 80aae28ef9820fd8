"""Rendering and writing the samples of one scene, with their variants."""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import bpy
import numpy as np

from transnormal2_core.dataset import storage
from transnormal2_core.dataset.fields import LAYER_PREFIXES
from transnormal2_core.dataset.integrity import Images
from transnormal2_core.dataset.schema import SampleMeta
from transnormal2_core.runtime.files import atomic_write

from ..asset_library import AssetLibrary
from ..plan.poses import make_pose
from ..plan.scene import CLAY, sample_changed_materials
from ..plan.schema import TRANSPARENT_KINDS, CameraSpec, MaterialSpec
from ..quality import Quality
from ..seeds import create_rng
from ..stereo import compute_sensor_depth
from . import variants
from .cameras import apply_view, get_metres_per_unit
from .capture import capture_views, render_rgb_views
from .compat import get_cycles_settings
from .depth_peeling import peel_views
from .flow import compute_static_flow, render_animated_flow
from .images import get_size
from .infrared import render_infrared_views
from .labels import Capture
from .materials import create_material, create_world
from .scene_context import SceneContext
from .undo_stack import UndoStack

_CLAY_QUALITY = Quality(4, 4, world_map_resolution=0)  # Clay has no noise, so its samples only antialias the edges.
_SAVED_SAMPLES_PER_PIXEL = 128


@dataclass(frozen=True)
class ViewBatch:
    """Views of one scene, and their captures with the scene's own materials."""

    context: SceneContext
    library: AssetLibrary
    view_indices: Sequence[int]
    views: Sequence[CameraSpec | None]
    captures: list[Capture]


def _replace_materials(undo_stack: UndoStack, context: SceneContext, specs: list[MaterialSpec]) -> set[str]:
    """Apply `specs` to the material slots, then to the user's materials. Return the transparent objects' names."""
    slot_count = len(context.material_slots)
    transparent_names = set()
    for (slot, _), spec in zip(context.material_slots, specs[:slot_count], strict=True):
        undo_stack.set_properties(slot, material=create_material(undo_stack, spec))
        if spec.kind in TRANSPARENT_KINDS:
            transparent_names.add(slot.id_data.name)
    for material, spec in zip(context.user_materials, specs[slot_count:], strict=True):
        variants.replace_shader(undo_stack, material, spec)
    return transparent_names


def _apply_clay(undo_stack: UndoStack, context: SceneContext) -> None:
    """Make the scene look as in the Solid viewport."""
    scene = context.scene
    undo_stack.set_properties(scene, world=create_world(undo_stack, None))
    with contextlib.suppress(TypeError):  # A user's OCIO configuration may have no such view.
        undo_stack.set_properties(scene.view_settings, look="None", view_transform="Standard")
    undo_stack.set_properties(scene.view_settings, exposure=0)
    if context.user_materials:  # A material override would close the holes in them.
        variants.fill_empty_slots(undo_stack, CLAY)
        _replace_materials(undo_stack, context, [CLAY] * (len(context.material_slots) + len(context.user_materials)))
    else:
        undo_stack.set_properties(context.view_layer, material_override=create_material(undo_stack, CLAY))


def _render_changed_variant(batch: ViewBatch) -> list[Images]:
    context = batch.context
    views = batch.views
    captures = batch.captures
    roles = [role for _, role in context.material_slots]
    roles += ["opaque" for _ in context.user_materials]
    specs = sample_changed_materials(context.recipe, context.scene_index, batch.library, roles)
    with UndoStack() as undo_stack:
        if specs is None:
            _apply_clay(undo_stack, context)
            transparent_names = set()
            quality = _CLAY_QUALITY
            views = [view and dataclasses.replace(view, exposure=None, view_transform=None) for view in views]
        else:
            transparent_names = _replace_materials(undo_stack, context, specs)
            quality = context.get_quality()
        ids = [entry["id"] for entry in captures[0].objects if entry["name"] in transparent_names]
        glass_masks = [capture.labels.transparent & np.isin(capture.labels.instance, ids) for capture in captures]
        images = render_rgb_views(context.scene, quality, views, context.view_layer, glass_masks)
    return [{"changed_rgb.png": image} for image in images]


def _render_without_variant(batch: ViewBatch) -> list[Images]:
    context = batch.context
    with UndoStack() as undo_stack:
        variants.remove_glass(undo_stack, context.scene, context.user_materials)
        captures = capture_views(context.scene, context.get_quality(), batch.views, context.view_layer)
    return [
        {
            "without_rgb.png": capture.get_rgb(),
            "without_normal.exr": capture.labels.normal,
            "without_depth.exr": capture.labels.depth,
        }
        for capture in captures
    ]


def _render_layers_variant(batch: ViewBatch) -> list[Images]:
    results = []
    for layers, thickness in peel_views(batch.context.scene, batch.context.view_layer, batch.views, batch.captures):
        images = {"thickness.exr": thickness}
        for prefix, labels in zip(LAYER_PREFIXES, layers, strict=True):
            images[f"{prefix}normal.exr"] = labels.normal
            images[f"{prefix}depth.exr"] = labels.depth
            images[f"{prefix}instance.png"] = labels.instance
        results.append(images)
    return results


def _render_sensor_variant(batch: ViewBatch) -> list[Images]:
    context = batch.context
    recipe = context.recipe
    pairs = render_infrared_views(context.scene, context.view_layer, batch.views, batch.captures, recipe.sensor)
    results = []
    for view_index, capture, radiance in zip(batch.view_indices, batch.captures, pairs, strict=True):
        noise_seed = create_rng(recipe.seed, context.scene_index, "sensor", view_index).getrandbits(64)
        focal_length = capture.camera.intrinsics[0, 0]
        depth = compute_sensor_depth(radiance, recipe.sensor, focal_length, np.random.default_rng(noise_seed))
        results.append({"sensor_depth.exr": depth})
    return results


def _render_flow_variant(batch: ViewBatch) -> list[Images]:
    context = batch.context
    if context.recipe.own_camera:
        (view_index,) = batch.view_indices
        return [{"flow.exr": render_animated_flow(context, view_index, batch.captures[0])}]
    next_views = filter(None, context.find_views([view_index + 1 for view_index in batch.view_indices]))
    metres_per_unit = get_metres_per_unit(context.scene)
    next_poses = [make_pose(view.pose[:3, 3] * metres_per_unit, view.pose[:3, :3]) for view in next_views]
    return [
        {"flow.exr": compute_static_flow(capture, pose)}
        for capture, pose in zip(batch.captures, next_poses, strict=True)
    ]


# For each key of `fields.VARIANT_FIELDS`, the function that returns its fields for each view.
VARIANT_RENDERERS: dict[str, Callable[[ViewBatch], list[Images]]] = {
    "without": _render_without_variant,
    "changed": _render_changed_variant,
    "layers": _render_layers_variant,
    "sensor": _render_sensor_variant,
    "flow": _render_flow_variant,
}


def _create_metadata(
    context: SceneContext, view_index: int, view: CameraSpec | None, capture: Capture, device: str, recipe_id: str
) -> SampleMeta:
    height, width = capture.labels.depth.shape
    pixel_counts = np.bincount(capture.labels.instance.ravel(), minlength=len(capture.objects) + 1)
    splits = context.recipe.splits
    meta: SampleMeta = {
        "scene": context.scene_index,
        "view": view_index,
        "recipe_id": recipe_id,
        "split": storage.assign_split(context.scene_index, splits.val, splits.test),
        "stage": context.camera_targets.environment,
        "width": width,
        "height": height,
        "projection": "orthographic" if capture.camera.is_orthographic else "perspective",
        "intrinsics": capture.camera.intrinsics.tolist(),
        "camera_to_world": capture.camera.camera_to_world.tolist(),
        "exposure": view.exposure if view else None,
        "view_transform": view.view_transform if view else None,
        "device": device,
        "glass_share": float(capture.labels.transparent.mean()),
        "objects": [{**entry, "pixels": int(pixel_counts[entry["id"]])} for entry in capture.objects],
    }
    if (frame_number := context.recipe.get_frame_number(view_index)) is not None:
        meta["frame"] = frame_number
    if capture.render_mismatch is not None:
        meta["render_mismatch"] = capture.render_mismatch
    return meta


def write_samples(
    context: SceneContext, library: AssetLibrary, view_indices: list[int], root: Path, device: str, recipe_id: str
) -> None:
    """Render the views `view_indices` with the recipe's variants, and write them to the dataset at `root`."""
    # Label shaders and instance tables hold for one frame, so each frame of an animation is a batch.
    batches = [view_indices] if context.recipe.first_frame is None else [[index] for index in view_indices]
    for batch_indices in batches:
        with context.use_frame(batch_indices[0]):
            _write_batch(context, library, batch_indices, root, device, recipe_id)


def _write_batch(
    context: SceneContext, library: AssetLibrary, view_indices: list[int], root: Path, device: str, recipe_id: str
) -> None:
    recipe = context.recipe
    views = context.find_views(view_indices)
    has_user_files = bool(recipe.blend or recipe.assets)
    captures = capture_views(context.scene, context.get_quality(), views, context.view_layer, verify=has_user_files)
    batch = ViewBatch(context, library, view_indices, views, captures)
    results = [render(batch) for variant, render in VARIANT_RENDERERS.items() if variant in recipe.variants]
    for index, (view_index, view, capture) in enumerate(zip(view_indices, views, captures, strict=True)):
        key = storage.format_sample_key(context.scene_index, view_index)
        meta = _create_metadata(context, view_index, view, capture, device, recipe_id)
        variant_images = {field: values for result in results for field, values in result[index].items()}
        storage.write_sample(root, key, capture.get_rgb(), capture.labels, meta, variant_images=variant_images)


def _pack_images() -> None:
    for image in bpy.data.images:
        is_unsaved = image.source == "GENERATED" and image.is_dirty
        if not image.packed_file and (is_unsaved or (image.source == "FILE" and get_size(image)[0])):
            image.pack()


def save_blend(context: SceneContext, view_index: int, path: Path) -> None:
    """Write a sample's scene, with its camera and textures, as a file that opens and renders by itself."""
    with context.use_frame(view_index), UndoStack() as undo_stack, atomic_write(path) as partial_path:
        apply_view(undo_stack, context.scene, context.find_views([view_index])[0])
        _pack_images()
        undo_stack.set_properties(get_cycles_settings(context.scene), samples=_SAVED_SAMPLES_PER_PIXEL)
        bpy.data.libraries.write(str(partial_path), {context.scene}, compress=True)
