"""Selecting each view's camera by rejection sampling on thumbnail renders."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random
from typing import NamedTuple

import bpy
import numpy as np

from transnormal2_core.errors import UserError

from ..plan import camera_sampling
from ..plan.camera_path import CameraPath, sample_camera_path
from ..plan.schema import CameraSpec, RoomBounds
from ..recipe import Recipe
from ..seeds import create_rng
from . import compat, transparency
from .cameras import get_frame_size, get_metres_per_unit, use_view
from .compat import get_cycles_settings
from .evaluation import get_viewport_depsgraph
from .instance_table import assign_pass_indices
from .labels import LabelRenderer
from .rendering import isolate_view_layer, render_passes, stack_channels
from .undo_stack import UndoStack

_THUMBNAIL_SIDE = 48  # Pixels along the longer side.
_MAX_TRIALS = 40
_MAX_PATH_TRIALS = 16
_PATH_SHRINK_FACTOR = 0.75  # Each trial's loop is this much smaller than the last.
_PATH_SEGMENT_COUNT = 48  # For the collision test.
_PATH_THUMBNAIL_COUNT = 5
_MAX_PATH_PENALTY = 0.5  # Above that of the first view.
_PATH_CLEARANCE = 0.05  # The camera's least distance from any surface, relative to its distance from the pivot.
_ROOM_VIEW_PROBABILITY = 0.8  # The other views of an interior look at the glass on its table.


@dataclass(frozen=True)
class CameraTargets:
    environment: str  # A key of the recipe's [stages], or "blend" for the user's scene.
    points: np.ndarray  # N x 3 world positions for a camera to aim at.
    scale: float = 1  # The targets' size, relative to glassware on a table.
    room: RoomBounds | None = None
    has_glass: bool = True


@dataclass
class _Thumbnail:
    depth: np.ndarray  # H x W, in the scene's units; 0 where there is no surface.
    is_glass: np.ndarray
    linear_rgb: np.ndarray | None = None


class _Trial(NamedTuple):
    view: CameraSpec
    thumbnail: _Thumbnail
    penalty: float
    needs_glass: bool
    is_usable: bool  # Whether the view shows a surface and, where that is required, glass.


def _prepare_generated_thumbnails(
    undo_stack: UndoStack, scene: bpy.types.Scene, view_layer: bpy.types.ViewLayer
) -> Callable[[], _Thumbnail]:
    """The exposure of a generated view is computed from its thumbnail, so that is an ordinary render."""
    is_glass = np.array([False, *map(transparency.is_transparent, assign_pass_indices(undo_stack))])
    undo_stack.set_properties(get_cycles_settings(scene), samples=2, use_adaptive_sampling=False, use_denoising=False)
    undo_stack.set_properties(view_layer, use_pass_z=True, use_pass_object_index=True, pass_alpha_threshold=0)

    def render_thumbnail() -> _Thumbnail:
        passes = render_passes(scene)
        ids = np.rint(passes[f"{compat.OBJECT_INDEX}.X"]).astype(int).clip(0, len(is_glass) - 1)
        return _Thumbnail(passes["Depth.Z"] * (ids > 0), is_glass[ids], stack_channels(passes, "Combined", "RGB"))

    return render_thumbnail


def _prepare_label_thumbnails(
    undo_stack: UndoStack, scene: bpy.types.Scene, view_layer: bpy.types.ViewLayer
) -> Callable[[], _Thumbnail]:
    renderer = LabelRenderer(undo_stack, scene, view_layer)

    def render_thumbnail() -> _Thumbnail:
        labels = renderer.render_labels(reuse_instance_table=True).labels
        return _Thumbnail(labels.depth / get_metres_per_unit(scene), labels.transparent)

    return render_thumbnail


class _ViewSearch:
    """Sets the scene up for thumbnail renders until `undo_stack` closes."""

    def __init__(
        self,
        undo_stack: UndoStack,
        scene: bpy.types.Scene,
        view_layer: bpy.types.ViewLayer,
        recipe: Recipe,
        targets: CameraTargets,
    ) -> None:
        self._scene = scene
        self._view_layer = view_layer
        self._recipe = recipe
        self._targets = targets
        self._frame_size = get_frame_size(scene)
        width, height = (max(4, round(side * _THUMBNAIL_SIDE / max(self._frame_size))) for side in self._frame_size)
        self._intrinsics_scale = np.tile(np.divide((width, height), self._frame_size), 2)
        isolate_view_layer(undo_stack, scene, view_layer)
        undo_stack.set_properties(scene.render, resolution_x=width, resolution_y=height, resolution_percentage=100)
        # A GPU gains nothing at this size, and with the CPU every device selects the same views.
        undo_stack.set_properties(get_cycles_settings(scene), device="CPU")
        prepare = _prepare_label_thumbnails if targets.environment == "blend" else _prepare_generated_thumbnails
        self._render_thumbnail = prepare(undo_stack, scene, view_layer)

    def find_view(self, scene_index: int, view_index: int) -> _Trial:
        """Return the first sampled camera without a penalty, or else the best of `_MAX_TRIALS`."""
        recipe = self._recipe
        targets = self._targets
        rng = create_rng(recipe.seed, scene_index, "view", view_index)
        room = targets.room if targets.room and rng.random() < _ROOM_VIEW_PROBABILITY else None
        needs_glass = targets.has_glass and targets.environment != "room" and room is None
        trials = []
        for _ in range(_MAX_TRIALS):
            trials.append(self._evaluate_view(self._sample_view(rng, room), needs_glass))
            if trials[-1].penalty == 0:
                break
        best = min(trials, key=lambda trial: trial.penalty)
        thumbnail = best.thumbnail
        if not best.is_usable:
            raise UserError(
                f"None of {_MAX_TRIALS} cameras sees glass in scene {scene_index}. Widen the [camera] ranges."
            )
        if thumbnail.linear_rgb is None:
            return best
        exposure = camera_sampling.compute_exposure(rng, recipe, thumbnail.linear_rgb, thumbnail.depth > 0)
        view_transform = rng.choice(recipe.light.view_transforms)
        return best._replace(view=dataclasses.replace(best.view, exposure=exposure, view_transform=view_transform))

    def find_path_views(self, scene_index: int, view_indices: Sequence[int]) -> list[CameraSpec]:
        """Return views on a loop that starts at the scene's view 0, with that view's lens and exposure."""
        start = self.find_view(scene_index, 0)
        depth = start.thumbnail.depth
        pivot_distance = float(np.median(depth[start.thumbnail.is_glass if start.needs_glass else depth > 0]))
        rng = create_rng(self._recipe.seed, scene_index, "path")
        for trial_index in range(_MAX_PATH_TRIALS):
            extent = _PATH_SHRINK_FACTOR**trial_index
            path = sample_camera_path(rng, self._recipe, start.view.pose, pivot_distance, extent)
            clearance = extent * _PATH_CLEARANCE * pivot_distance
            if self._is_collision_free(path, clearance) and self._has_acceptable_views(path, start):
                return [dataclasses.replace(start.view, pose=path.compute_pose(index)) for index in view_indices]
        raise UserError(f"No camera path in scene {scene_index} avoids its objects. Reduce 'camera.path_arc'.")

    def _is_collision_free(self, path: CameraPath, clearance: float) -> bool:
        """Cast rays along the path's segments, and `clearance` far along each axis from their ends."""
        indices = np.linspace(0, path.loop_view_count, _PATH_SEGMENT_COUNT + 1)
        positions = [path.compute_pose(index)[:3, 3] for index in indices]
        probes = clearance * np.vstack([np.eye(3), -np.eye(3)])
        depsgraph = get_viewport_depsgraph(self._scene, self._view_layer)
        for origin, end in itertools.pairwise(positions):
            for ray in (end - origin, *probes):
                length = float(np.linalg.norm(ray))
                if length and self._scene.ray_cast(depsgraph, origin.tolist(), ray / length, distance=length)[0]:
                    return False
        return True

    def _has_acceptable_views(self, path: CameraPath, start: _Trial) -> bool:
        for index in np.linspace(0, path.loop_view_count, _PATH_THUMBNAIL_COUNT + 2)[1:-1]:
            view = dataclasses.replace(start.view, pose=path.compute_pose(index))
            trial = self._evaluate_view(view, start.needs_glass)
            if not trial.is_usable or trial.penalty > start.penalty + _MAX_PATH_PENALTY:
                return False
        return True

    def _sample_view(self, rng: Random, room: RoomBounds | None) -> CameraSpec:
        if room:
            return camera_sampling.sample_room_camera(rng, self._recipe, self._frame_size, room)
        targets = self._targets
        return camera_sampling.sample_camera(
            rng, self._recipe, self._frame_size, targets.environment, targets.points, targets.scale
        )

    def _evaluate_view(self, view: CameraSpec, needs_glass: bool) -> _Trial:
        thumbnail_view = dataclasses.replace(view, intrinsics=tuple(view.intrinsics * self._intrinsics_scale))
        with use_view(self._scene, thumbnail_view):
            thumbnail = self._render_thumbnail()
        glass_mask = thumbnail.is_glass if needs_glass else None
        target_offsets = self._targets.points - view.pose[:3, 3]
        distance = float(np.linalg.norm(target_offsets, axis=1).mean())
        penalty = camera_sampling.compute_view_penalty(self._recipe, glass_mask, thumbnail.depth, distance)
        is_usable = thumbnail.depth.any() and (glass_mask is None or glass_mask.any())
        return _Trial(view, thumbnail, penalty, needs_glass, bool(is_usable))


def search_views(
    scene: bpy.types.Scene,
    view_layer: bpy.types.ViewLayer,
    recipe: Recipe,
    scene_index: int,
    view_indices: Sequence[int],
    targets: CameraTargets,
) -> list[CameraSpec]:
    """Return a camera for each of `view_indices`. It does not depend on the other indices."""
    with UndoStack() as undo_stack:
        search = _ViewSearch(undo_stack, scene, view_layer, recipe, targets)
        if recipe.camera.path:
            return search.find_path_views(scene_index, view_indices)
        return [search.find_view(scene_index, view_index).view for view_index in view_indices]
