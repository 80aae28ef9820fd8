"""The user's mesh files as `AssetMesh` values, with their own size, normals and materials."""

import dataclasses
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from random import Random
from typing import Any

import bpy
import numpy as np

from transnormal2_core.errors import UserError

from ..asset_library import UNITLESS_SUFFIXES
from ..plan.assets import AssetMesh, join_asset_meshes
from ..recipe import METRES_PER_UNIT, Recipe
from .asset_coordinates import redirect_coordinates
from .asset_parts import AssetPart, find_studio, read_parts
from .blend_file import freeze_blocked_drivers, iterate_python_drivers
from .block_tracking import track_new_blocks
from .cameras import get_metres_per_unit
from .dependencies import Dependencies, find_dependencies, find_rendered_blocks, find_used_blocks
from .evaluation import inspect_render_scene
from .snapshot import ASSET_ROOT_PROPERTY
from .undo_stack import UndoStack

_MAX_SIZE_IN_METRES = 3  # A unitless file that is larger than this is assumed to be in millimetres.
_FIXED_UP_AXES = {".blend": "z", ".glb": "y", ".gltf": "y"}  # --up does not apply to these formats.
_LARGE_SIZE = 1.0  # Metres. A larger asset does not fit on every table.
_SHADING_TYPES = ("MATERIAL", "IMAGE", "NODETREE", "LIBRARY")
_IMPORT_OPERATORS: dict[str, Callable[..., object]] = {
    ".obj": bpy.ops.wm.obj_import,
    ".ply": bpy.ops.wm.ply_import,
    ".stl": bpy.ops.wm.stl_import,
}


@dataclass
class AssetFile:
    meshes: list[AssetMesh] = field(default_factory=list)  # One for each asset in the file.
    notes: list[str] = field(default_factory=list)  # What was assumed or left out.
    dependencies: Dependencies = field(default_factory=Dependencies)


def _create_scene(
    objects: Iterable[bpy.types.Object] = (), collections: Iterable[bpy.types.Collection] = ()
) -> bpy.types.Scene:
    scene = bpy.data.scenes.new("Asset")
    for obj in objects:
        scene.collection.objects.link(obj)
    for collection in collections:
        scene.collection.children.link(collection)
    return scene


def _open_library(path: Path, assets_only: bool = False) -> AbstractContextManager[tuple[Any, Any]]:
    """`bpy.data.libraries.load`. Its lists hold names inside the `with` block, and data-blocks after it."""
    return bpy.data.libraries.load(str(path), assets_only=assets_only)  # type: ignore[func-returns-value, return-value]


def _load_blend_scenes(path: Path) -> tuple[list[bpy.types.Scene], float, bool]:
    """Return a scene for each asset in the file, its metres per unit, and whether the assets are marked as such."""
    with _open_library(path, assets_only=True) as (source, _):
        marked_names = {*source.objects, *source.collections}
    with _open_library(path) as (source, target):
        object_names = sorted(source.objects)
        collection_names = sorted(source.collections)
        target.scenes = sorted(source.scenes)
        target.objects = list(object_names)
        target.collections = list(collection_names)
    scene = max(target.scenes, key=lambda scene: len(scene.objects), default=None)
    metres_per_unit = get_metres_per_unit(scene) if scene else 1.0
    named_blocks = zip([*object_names, *collection_names], [*target.objects, *target.collections], strict=True)
    marked_blocks = [block for name, block in named_blocks if name in marked_names]
    scenes = []
    for block in [scene[ASSET_ROOT_PROPERTY]] if scene and ASSET_ROOT_PROPERTY in scene else marked_blocks:
        block.hide_render = False
        is_object = block.id_type == "OBJECT"
        scenes.append(_create_scene([block, *block.children_recursive]) if is_object else _create_scene((), [block]))
        scenes[-1].frame_current = scene.frame_current if scene else 1
    if scenes:
        return scenes, metres_per_unit, True
    if scene is None or not scene.objects:
        instanced = {obj.instance_collection for obj in target.objects} - {None}
        excluded = [*instanced, *(collection for collection in target.collections if collection.hide_render)]
        scene = _create_scene(set(target.objects).difference(*(collection.all_objects for collection in excluded)))
    return [scene], metres_per_unit, False


def _import_scene(path: Path, up_axis: str) -> bpy.types.Scene:
    suffix = path.suffix.lower()
    with UndoStack() as undo_stack, track_new_blocks() as imported:
        # The glTF importer divides by the Unit Scale of the open scene, which may be the user's.
        undo_stack.set_properties(bpy.context.scene.unit_settings, scale_length=1)
        if suffix in UNITLESS_SUFFIXES:
            forward_axis = "NEGATIVE_Z" if up_axis == "y" else "Y"
            _IMPORT_OPERATORS[suffix](filepath=str(path), up_axis=up_axis.upper(), forward_axis=forward_axis)
        else:
            bpy.ops.import_scene.gltf(filepath=str(path))
    return _create_scene(block for block in imported if isinstance(block, bpy.types.Object))


def _read_scene(scene: bpy.types.Scene, metres_per_unit: float) -> list[AssetPart]:
    return inspect_render_scene(scene, scene.view_layers[0], lambda depsgraph: read_parts(depsgraph, metres_per_unit))


class AssetLoader:
    """Imports each file once. The imported materials exist until `undo_stack` closes."""

    def __init__(self, undo_stack: UndoStack, recipe: Recipe) -> None:
        self._undo_stack = undo_stack
        self._recipe = recipe
        self._files: dict[tuple[Path, bool], AssetFile] = {}

    def sample_mesh(self, path: Path, rng: Random, is_glass: bool) -> AssetMesh:
        """Return one of the file's assets, centred on the z axis and standing on z = 0."""
        meshes = self.load(path, is_glass).meshes
        return rng.choice(meshes) if len(meshes) > 1 else meshes[0]

    def load(self, path: Path, is_glass: bool) -> AssetFile:
        if (path, is_glass) not in self._files:
            try:
                with track_new_blocks() as imported:
                    self._files[path, is_glass] = self._read_file(path, self._recipe.keeps_asset_materials(is_glass))
            except (RuntimeError, OSError, UserError) as error:
                raise UserError(f"{path} could not be imported: {error}") from error
            finally:
                shading = {block for block in imported if block.id_type in _SHADING_TYPES}
                bpy.data.batch_remove(imported - shading)
                self._undo_stack.callback(bpy.data.batch_remove, shading)
        return self._files[path, is_glass]

    def _read_file(self, path: Path, keep_materials: bool) -> AssetFile:
        result = AssetFile()
        suffix = path.suffix.lower()
        up_axis = self._recipe.up if self._recipe.up != "auto" else "y" if suffix == ".obj" else "z"
        if suffix == ".blend":
            scenes, metres_per_unit, is_marked = _load_blend_scenes(path)
        else:
            scenes = [_import_scene(path, up_axis)]
            metres_per_unit = 1.0
            is_marked = False
        used_blocks = set()
        drivers = list(iterate_python_drivers()) if suffix == ".blend" else []
        blocked_drivers = []
        for scene in scenes:
            blocked_drivers += freeze_blocked_drivers(scene, scene.view_layers[0], drivers)
            parts = _read_scene(scene, metres_per_unit)
            if suffix == ".blend" and not is_marked and (studio := find_studio(parts)):
                names = ", ".join(sorted(f"'{obj.name}'" for obj in studio))
                result.notes.append(f"left out {names} as a studio floor or backdrop; mark the asset to select it")
                parts = [part for part in parts if part.owner not in studio]
            if not parts:
                continue
            mesh = join_asset_meshes([part.mesh for part in parts])
            mesh = mesh if keep_materials else mesh.remove_materials()
            for material in filter(None, mesh.materials):
                redirect_coordinates(material)
            used_blocks |= find_used_blocks(filter(None, mesh.materials))
            result.meshes.append(self._normalize(mesh, path, up_axis, result.notes))
        for scene in scenes if suffix == ".blend" else ():
            blocks = find_rendered_blocks(scene, scene.view_layers[0])
            used_blocks.update(block for block in blocks if block.id_type not in ("MATERIAL", "IMAGE", "WORLD"))
        result.dependencies = find_dependencies(used_blocks)
        result.dependencies.missing.update(f"{description} in {path}" for description in blocked_drivers)
        if not result.meshes:
            raise UserError("; ".join(["it holds no rendered mesh with faces", *sorted(result.dependencies.missing)]))
        return result

    def _normalize(self, mesh: AssetMesh, path: Path, up_axis: str, notes: list[str]) -> AssetMesh:
        """Return `mesh` in metres, centred on the z axis and standing on z = 0."""
        recipe = self._recipe
        low = mesh.vertices.min(axis=0)
        high = mesh.vertices.max(axis=0)
        size = float((high - low).max())
        if not (np.isfinite(size) and size > 0):
            raise UserError(f"its size is {size}.")
        units = "m"
        if path.suffix.lower() in UNITLESS_SUFFIXES:
            units = recipe.units if recipe.units != "auto" else "mm" if size > _MAX_SIZE_IN_METRES else "m"
            assumptions = [f"--units {units}"] * (recipe.units == "auto") + [f"--up {up_axis}"] * (recipe.up == "auto")
            if assumptions:
                height = (high - low)[2] * METRES_PER_UNIT[units]
                notes.append(f"assumed {' and '.join(assumptions)}, which makes it {height:.3g} m tall")
        size *= METRES_PER_UNIT[units]
        if size > _LARGE_SIZE and not recipe.fit_assets:
            notes.append(f"it is {size:.3g} m across; --fit-assets would scale it to suit a table")
        origin = np.append((low + high)[:2] / 2, low[2])
        file_up_axis = _FIXED_UP_AXES.get(path.suffix.lower(), up_axis)
        offset = (0.0 - origin * METRES_PER_UNIT[units]).tolist()
        record: dict[str, object] = {"file": path.name, "units": units, "up": file_up_axis, "offset": offset}
        return dataclasses.replace(mesh, vertices=(mesh.vertices - origin) * METRES_PER_UNIT[units], record=record)
