"""A recipe's scene, ready to render: built from its plan, or opened from the user's .blend."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import cast

import bpy
import numpy as np

from ..asset_library import AssetLibrary
from ..plan.assets import AssetMesh
from ..plan.scene import has_caustics, plan_scattered_objects, plan_scene
from ..plan.schema import CameraSpec, ObjectSpec, RoomBounds
from ..quality import Quality
from ..recipe import Recipe
from ..shapes.family import Role
from .blend_file import open_blend
from .cameras import apply_intrinsics, get_metres_per_unit, require_camera, require_perspective_camera
from .evaluation import get_active_scene, inspect_render_scene
from .instance_table import iterate_geometry
from .material_editing import list_materials, switch_to_cycles
from .mesh_import import AssetLoader
from .physics import settle_objects
from .scatter import drop_objects
from .scene_builder import add_to_user_scene, build_scene, enable_unbiased_caustics
from .transparency import has_glass, parse_material
from .undo_stack import UndoStack
from .view_search import CameraTargets, search_views

_MAX_TARGETS = 1000
_GLASSWARE_DIAGONAL = 0.2  # Metres. The recipe's camera distances suit objects of this size,
_MAX_GLASSWARE_DIAGONAL = 0.5  # and up to this one.


@dataclass
class SceneContext:
    recipe: Recipe
    scene_index: int
    scene: bpy.types.Scene
    view_layer: bpy.types.ViewLayer
    camera_targets: CameraTargets
    material_slots: list[tuple[bpy.types.MaterialSlot, Role]]  # Each material slot and its role.
    user_materials: list[bpy.types.Material] = field(default_factory=list)  # Those of the .blend or of the assets.

    def get_quality(self) -> Quality:
        """A user's scene may be an interior, so it gets an interior's samples per pixel."""
        quality = self.recipe.get_quality()
        if has_caustics(self.recipe, self.scene_index) and not self.recipe.samples:
            return quality.adapt_to_caustics()
        is_interior = self.camera_targets.environment in ("room", "interior", "blend")
        return quality.adapt_to_interior() if is_interior else quality

    @contextmanager
    def use_frame(self, view_index: int) -> Iterator[None]:
        """Put the scene at the frame of `view_index`. This does nothing unless the recipe renders an animation."""
        frame_number = self.recipe.get_frame_number(view_index)
        with UndoStack() as undo_stack:
            if frame_number is not None:
                undo_stack.callback(self.scene.frame_set, self.scene.frame_current)
                self.scene.frame_set(frame_number)
                _set_up_own_camera(undo_stack, self.scene, self.recipe)  # A marker may have selected another camera.
            yield

    def find_views(self, view_indices: list[int]) -> list[CameraSpec | None]:
        if self.recipe.own_camera:
            return [None] * len(view_indices)
        return list(
            search_views(self.scene, self.view_layer, self.recipe, self.scene_index, view_indices, self.camera_targets)
        )


def _set_resolution(undo_stack: UndoStack, scene: bpy.types.Scene, recipe: Recipe) -> None:
    undo_stack.set_properties(
        scene.render, resolution_x=recipe.width, resolution_y=recipe.height, resolution_percentage=100, use_border=False
    )


def _compute_planned_targets(
    environment: str, specs: list[ObjectSpec], room: RoomBounds | None = None
) -> CameraTargets:
    """Aim at the centres of the transparent objects' bounding boxes, or of all objects' if there are none."""
    glass_specs = [spec for spec in specs if spec.is_transparent]
    target_specs = glass_specs or specs
    vertex_arrays = [spec.compute_world_vertices() for spec in target_specs]
    centers = np.array([(vertices.min(axis=0) + vertices.max(axis=0)) / 2 for vertices in vertex_arrays])
    diagonals = [spec.meshes[0].measure_diagonal() for spec in target_specs if isinstance(spec.meshes[0], AssetMesh)]
    scale = max([1, *np.divide(diagonals, _MAX_GLASSWARE_DIAGONAL)])
    return CameraTargets(environment, centers, scale, room, has_glass=bool(glass_specs))


def _list_planned_materials(
    objects: list[bpy.types.Object], specs: list[ObjectSpec]
) -> tuple[list[tuple[bpy.types.MaterialSlot, Role]], list[bpy.types.Material]]:
    """Return the slots that have a sampled material, each with its role, and the materials that assets came with."""
    assets = [mesh for spec in specs for mesh in spec.meshes if isinstance(mesh, AssetMesh)]
    asset_materials = list(dict.fromkeys(material for mesh in assets for material in mesh.materials if material))
    material_slots = [
        (slot, spec.roles[min(slot_index, len(spec.roles) - 1)])
        for obj, spec in zip(objects, specs, strict=True)
        for slot_index, slot in enumerate(obj.material_slots)
        if slot.material not in asset_materials
    ]
    return material_slots, asset_materials


def create_generated_context(
    undo_stack: UndoStack, recipe: Recipe, scene_index: int, library: AssetLibrary
) -> SceneContext:
    """Plan and build a new scene, which is removed when `undo_stack` closes."""
    plan = plan_scene(recipe, scene_index, library, AssetLoader(undo_stack, recipe).sample_mesh)
    settle_objects(plan)
    scene = undo_stack.remove_on_exit(bpy.data.scenes, bpy.data.scenes.new(f"Glass {recipe.seed}-{scene_index}"))
    objects = build_scene(undo_stack, scene, plan)
    _set_resolution(undo_stack, scene, recipe)
    material_slots, user_materials = _list_planned_materials(objects, plan.objects)
    targets = _compute_planned_targets(plan.environment, plan.objects, plan.room)
    return SceneContext(recipe, scene_index, scene, scene.view_layers[0], targets, material_slots, user_materials)


def _check_own_camera(scene: bpy.types.Scene, recipe: Recipe) -> None:
    require_camera(scene)
    if recipe.camera.intrinsics:
        require_perspective_camera(scene, "'camera.intrinsics'")
    if "sensor" in recipe.variants:
        require_perspective_camera(scene, "The variant 'sensor'")


def _set_up_own_camera(undo_stack: UndoStack, scene: bpy.types.Scene, recipe: Recipe) -> None:
    _check_own_camera(scene, recipe)
    if recipe.camera.intrinsics:
        apply_intrinsics(undo_stack, scene, cast(bpy.types.Camera, scene.camera.data), recipe.camera.intrinsics)


def open_user_scene(recipe: Recipe) -> bpy.types.Scene:
    """Return the scene of the recipe's .blend, and raise if the recipe cannot render it."""
    if Path(bpy.data.filepath) != Path(recipe.blend):
        open_blend(recipe.blend)
    scene, _ = get_active_scene()
    if recipe.first_frame is None:
        scene.frame_set(scene.frame_current, subframe=scene.frame_subframe)  # This selects the camera of a marker.
    else:
        scene.frame_set(recipe.first_frame)
    if recipe.own_camera:
        _check_own_camera(scene, recipe)
    return scene


def _find_camera_targets(depsgraph: bpy.types.Depsgraph, glass_materials: set[bpy.types.Material]) -> CameraTargets:
    """Aim at the transparent objects, or at all objects if there are none."""
    glass_boxes: list[np.ndarray] = []
    opaque_boxes: list[np.ndarray] = []
    for geometry in iterate_geometry(depsgraph):
        boxes = glass_boxes if geometry.has_glass(glass_materials) else opaque_boxes
        if len(boxes) < _MAX_TARGETS and geometry.owner.visible_camera and geometry.bounds.any():
            boxes.append(geometry.bounds @ geometry.matrix[:3, :3].T + geometry.matrix[:3, 3])
    corners = np.array(glass_boxes or opaque_boxes or np.zeros((1, 8, 3)))
    diagonal = float(np.median(np.linalg.norm(np.ptp(corners, axis=1), axis=1)))
    scale = max(diagonal, 1e-3) / _GLASSWARE_DIAGONAL
    return CameraTargets("blend", corners.mean(axis=1), scale, has_glass=bool(glass_boxes))


def create_user_context(undo_stack: UndoStack, recipe: Recipe) -> SceneContext:
    """Open the recipe's .blend, and set its scene up for the recipe until `undo_stack` closes."""
    scene = open_user_scene(recipe)
    _, view_layer = get_active_scene()
    switch_to_cycles(undo_stack, scene)
    if not recipe.own_size:
        _set_resolution(undo_stack, scene, recipe)
    materials = sorted(list_materials(), key=lambda material: material.name_full)
    targets = CameraTargets("blend", np.zeros((1, 3)))
    if not (recipe.own_camera or recipe.surface):
        glass_materials = {material for material in materials if has_glass(parse_material(material))}
        targets = inspect_render_scene(
            scene, view_layer, lambda depsgraph: _find_camera_targets(depsgraph, glass_materials)
        )
    if recipe.own_camera:
        _set_up_own_camera(undo_stack, scene, recipe)
    return SceneContext(recipe, 0, scene, view_layer, targets, [], materials)


def create_scattered_context(
    undo_stack: UndoStack, recipe: Recipe, scene_index: int, library: AssetLibrary
) -> SceneContext:
    """Open the recipe's .blend, with objects dropped onto its `surface` until `undo_stack` closes."""
    base = create_user_context(undo_stack, recipe)
    specs = plan_scattered_objects(recipe, scene_index, library, AssetLoader(undo_stack, recipe).sample_mesh)
    specs = drop_objects(base.scene, base.view_layer, recipe, scene_index, specs)
    metres_per_unit = get_metres_per_unit(base.scene)
    objects = add_to_user_scene(undo_stack, base.scene, specs, metres_per_unit, recipe.light.bounces[1])
    material_slots, asset_materials = _list_planned_materials(objects, specs)
    targets = _compute_planned_targets("blend", specs)
    return replace(
        base,
        scene_index=scene_index,
        camera_targets=replace(targets, points=targets.points / metres_per_unit, scale=targets.scale / metres_per_unit),
        material_slots=material_slots,
        user_materials=base.user_materials + asset_materials,
    )


def create_context(undo_stack: UndoStack, recipe: Recipe, scene_index: int, library: AssetLibrary) -> SceneContext:
    """Return the scene `scene_index` of any recipe. It exists until `undo_stack` closes."""
    if recipe.surface:
        context = create_scattered_context(undo_stack, recipe, scene_index, library)
    elif recipe.blend:
        context = create_user_context(undo_stack, recipe)
    else:
        context = create_generated_context(undo_stack, recipe, scene_index, library)
    if has_caustics(recipe, scene_index):
        enable_unbiased_caustics(undo_stack, context.scene)
    return context
