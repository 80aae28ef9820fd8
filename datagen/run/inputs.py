"""Inspect a recipe's .blend and assets in a worker, before any output is written."""

import logging
from pathlib import Path

from .. import asset_library
from ..asset_files import find_sidecar_files
from ..blender import blend_file
from ..blender.animation import find_fcurves
from ..blender.dependencies import Dependencies, find_dependencies, find_rendered_blocks, find_used_blocks
from ..blender.evaluation import get_active_scene
from ..blender.mesh_import import AssetLoader
from ..blender.scatter import check_surface
from ..blender.scene_context import open_user_scene
from ..blender.simulations import list_unbaked_simulations
from ..blender.undo_stack import UndoStack
from ..plan.environments import BIN_WIDTH_RANGE
from ..plan.object_placement import MAX_BIN_FRACTION
from ..recipe import Recipe
from .messages import InspectReply

logger = logging.getLogger(__name__)

_SIDECAR_DESCRIPTIONS = {".bin": "buffer", ".mtl": "material library"}  # Any other sidecar file is a texture.
_MAX_LISTED_IMAGES = 5


def _find_blend_dependencies(recipe: Recipe) -> Dependencies:
    scene = open_user_scene(recipe)
    _, view_layer = get_active_scene()
    if recipe.surface:
        check_surface(scene, view_layer, recipe)
    blocks = find_rendered_blocks(scene, view_layer)
    if recipe.first_frame is not None:
        # An object whose visibility is animated may be absent from the first frame.
        blocks |= find_used_blocks(obj for obj in scene.objects if find_fcurves(obj, "hide_render"))
    dependencies = find_dependencies(blocks)
    if recipe.first_frame is not None:
        dependencies.missing.update(list_unbaked_simulations(scene, blocks))
    dependencies.missing.update(blend_file.list_blocked_drivers(scene))
    return dependencies


def _add_sidecar_files(dependencies: Dependencies, asset_path: Path, keeps_materials: bool) -> None:
    for path in find_sidecar_files(asset_path):
        suffix = path.suffix.lower()
        if suffix == ".bin" or keeps_materials:
            dependencies.add_file(_SIDECAR_DESCRIPTIONS.get(suffix, "texture"), path)


def _inspect_assets(recipe: Recipe, dependencies: Dependencies) -> list[str]:
    """Import every asset, add what it needs to `dependencies`, and return notes for the user."""
    library = asset_library.scan_assets(recipe.assets)
    notes = []
    oversize_count = 0
    for path in (*library.glass, *library.opaque):
        logger.info("Reading %s", path.name)
        is_glass = path in library.glass
        with UndoStack() as undo_stack:
            asset_file = AssetLoader(undo_stack, recipe).load(path, is_glass)
        if asset_file.notes:
            notes.append(f"{path.relative_to(recipe.assets)}: {'; '.join(dict.fromkeys(asset_file.notes))}.")
        diagonal = max(mesh.measure_diagonal() for mesh in asset_file.meshes) * recipe.objects.asset_scale[1]
        oversize_count += diagonal > MAX_BIN_FRACTION * BIN_WIDTH_RANGE[0]
        dependencies.files |= asset_file.dependencies.files
        dependencies.missing |= asset_file.dependencies.missing
        _add_sidecar_files(dependencies, path, recipe.keeps_asset_materials(is_glass))
    if oversize_count and recipe.stages.bin and not (recipe.fit_assets or recipe.surface):
        notes.append(f"{oversize_count} asset(s) are too large for some bins, which get built-in shapes instead.")
    if library.unused_images:
        names = ", ".join(path.name for path in library.unused_images[:_MAX_LISTED_IMAGES])
        notes.append(f"{len(library.unused_images)} image(s) are neither colour maps nor panoramas: {names}.")
    return notes


def inspect_inputs(recipe: Recipe) -> InspectReply:
    dependencies = _find_blend_dependencies(recipe) if recipe.blend else Dependencies()
    notes = _inspect_assets(recipe, dependencies) if recipe.assets else []
    return InspectReply(files=sorted(dependencies.files), missing=sorted(dependencies.missing), notes=notes)
