"""The surfaces behind glass, and the thickness of the glass, along each pixel's unrefracted ray.

Each label render hides the surfaces up to the previous one's depth. A ray ends at its first opaque surface.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import bpy
import numpy as np

from transnormal2_core.dataset.fields import LAYER_PREFIXES
from transnormal2_core.dataset.storage import Labels
from transnormal2_core.imaging.camera import unproject_depth

from ..plan.schema import CameraSpec
from .cameras import get_crop_offset, get_frame_size, get_metres_per_unit, set_border, use_view
from .images import create_image
from .label_materials import DEPTH_TOLERANCE
from .labels import Capture, LabelRenderer
from .rendering import isolate_view_layer
from .undo_stack import UndoStack

MAX_SURFACE_COUNT = 64  # For each ray. Glass behind these surfaces adds no thickness.
_BOUNDS_MARGIN = 1e-3  # Relative to a bounding box's longest side.


class PeeledView(NamedTuple):
    layers: list[Labels]  # The surfaces after the first, one for each of `LAYER_PREFIXES`.
    thickness: np.ndarray  # H x W float32: metres along the ray inside transparent solids.


class _Hits(NamedTuple):
    """One surface on each of N rays."""

    ray_indices: np.ndarray  # Into the pixels of the first surface's labels that are glass, in row-major order.
    depth: np.ndarray
    normal: np.ndarray
    instance: np.ndarray
    is_glass: np.ndarray
    is_back_face: np.ndarray


def _read_hits(capture: Capture, ray_indices: np.ndarray, pixels: tuple[np.ndarray, ...]) -> _Hits:
    labels = capture.labels
    arrays = (labels.depth, labels.normal, labels.instance, labels.transparent, capture.is_back_face)
    return _Hits(ray_indices, *(array[pixels] for array in arrays))


class _ThicknessIntegrator:
    """Sums the segments of each ray on which it has crossed more front faces than back faces of glass.

    So a liquid that overlaps its vessel's wall counts once. A segment must also end within the bounding box of an
    object that the ray has entered, because a sheet has no back face to leave through.
    """

    def __init__(self, capture: Capture) -> None:
        camera = capture.camera
        is_glass = capture.labels.transparent
        origins, ends = (
            unproject_depth(np.full(is_glass.shape, depth), camera.intrinsics, camera.is_orthographic)[is_glass]
            for depth in (0.0, 1.0)
        )
        self._origins = origins  # In the camera's frame.
        self._directions = ends - origins  # The step for one metre of depth.
        poses = np.array([np.eye(4), *(record["pose"] for record in capture.objects)])
        self._camera_to_object = np.linalg.pinv(poses) @ camera.camera_to_world
        margins = _BOUNDS_MARGIN * np.ptp(capture.bounds, axis=1).max(axis=1, keepdims=True)
        self._bounds_min = capture.bounds[:, 0] - margins
        self._bounds_max = capture.bounds[:, 1] + margins
        ray_count = len(origins)
        self._depth = np.zeros(ray_count)
        self._winding_numbers = np.zeros(ray_count, int)
        self._first_entered_ids = np.zeros(ray_count, int)
        self._last_entered_ids = np.zeros(ray_count, int)
        self.thickness = np.zeros(ray_count)

    def _is_within_bounds(self, points: np.ndarray, ids: np.ndarray) -> np.ndarray:
        matrices = self._camera_to_object[ids]
        local_points = np.einsum("nij,nj->ni", matrices[:, :3, :3], points) + matrices[:, :3, 3]
        return ((self._bounds_min[ids] <= local_points) & (local_points <= self._bounds_max[ids])).all(axis=1)

    def add_hits(self, hits: _Hits) -> None:
        rays = hits.ray_indices
        points = self._origins[rays] + hits.depth[:, None] * self._directions[rays]
        is_within_bounds = self._is_within_bounds(points, self._first_entered_ids[rays])
        is_within_bounds |= self._is_within_bounds(points, self._last_entered_ids[rays])
        winding_numbers = self._winding_numbers[rays] * is_within_bounds
        is_inside = winding_numbers > 0
        lengths = (hits.depth - self._depth[rays]) * np.linalg.norm(self._directions[rays], axis=1)
        self.thickness[rays] += lengths * is_inside
        self._depth[rays] = hits.depth
        is_entry = ~hits.is_back_face
        self._winding_numbers[rays] = np.maximum(winding_numbers + np.where(is_entry, 1, -1), 0)
        self._first_entered_ids[rays[is_entry & ~is_inside]] = hits.instance[is_entry & ~is_inside]
        self._last_entered_ids[rays[is_entry]] = hits.instance[is_entry]


class _DepthPeeler:
    """Sets the scene up for label renders with a minimum depth until `undo_stack` closes."""

    def __init__(self, undo_stack: UndoStack, scene: bpy.types.Scene, view_layer: bpy.types.ViewLayer) -> None:
        self._scene = scene
        self._frame_shape = get_frame_size(scene)[::-1]
        isolate_view_layer(undo_stack, scene, view_layer)
        self._image_undo_stack = undo_stack.enter_context(UndoStack())
        self._min_depth = create_image(self._image_undo_stack, "Minimum depth", np.zeros((1, 1)), is_data=True)
        self._renderer = LabelRenderer(undo_stack, scene, view_layer, self._min_depth)

    def _set_min_depth(self, min_depth: np.ndarray) -> None:
        """Replace the image, because with persistent data Blender 4 would not load new pixels of the same one."""
        with self._image_undo_stack.pop_all():
            image = create_image(self._image_undo_stack, "Minimum depth", min_depth, is_data=True)
            self._min_depth.user_remap(image)
        self._min_depth = image

    def iterate_hits(self, capture: Capture) -> Iterator[_Hits]:
        """Yield the first, second and later surfaces of the rays whose first surface in `capture` is glass."""
        rows, columns = np.nonzero(capture.labels.transparent)
        hits = _read_hits(capture, np.arange(len(rows)), (rows, columns))
        yield hits
        left, top = get_crop_offset(self._scene, len(capture.labels.depth))
        for surface_index in range(1, MAX_SURFACE_COUNT):
            if not hits.is_glass.any():
                return
            rays = hits.ray_indices[hits.is_glass]
            depth = hits.depth[hits.is_glass]
            hits = self._render_hits(rays, rows[rays] + top, columns[rays] + left, depth, surface_index == 1)
            # Geometry without a material has no depth test, so a ray can meet the same surface again.
            is_farther = hits.depth > depth
            hits = _Hits(*(array[is_farther] for array in hits))
            yield hits

    def _render_hits(
        self, ray_indices: np.ndarray, rows: np.ndarray, columns: np.ndarray, depth: np.ndarray, is_new_view: bool
    ) -> _Hits:
        """Return the first surfaces behind `depth` metres at these pixels of the whole frame."""
        min_depth = np.zeros(self._frame_shape, np.float32)
        min_depth[rows, columns] = depth * (1 + DEPTH_TOLERANCE) / get_metres_per_unit(self._scene)
        self._set_min_depth(min_depth)
        with UndoStack() as undo_stack:
            set_border(undo_stack, self._scene, min_depth > 0, crop=True)
            capture = self._renderer.render_labels(reuse_instance_table=not is_new_view)
            left, top = get_crop_offset(self._scene, len(capture.labels.depth))
        return _read_hits(capture, ray_indices, (rows - top, columns - left))


def _create_empty_labels(template: Labels) -> Labels:
    return Labels(*map(np.zeros_like, (template.normal, template.depth, template.instance, template.transparent)))


def _peel_view(peeler: _DepthPeeler, capture: Capture) -> PeeledView:
    rows, columns = np.nonzero(capture.labels.transparent)
    layers = [_create_empty_labels(capture.labels) for _ in LAYER_PREFIXES]
    integrator = _ThicknessIntegrator(capture)
    for surface_index, hits in enumerate(peeler.iterate_hits(capture)):
        integrator.add_hits(hits)
        if 1 <= surface_index <= len(layers):
            layer = layers[surface_index - 1]
            pixels = (rows[hits.ray_indices], columns[hits.ray_indices])
            layer.normal[pixels] = hits.normal
            layer.depth[pixels] = hits.depth
            layer.instance[pixels] = hits.instance
            layer.transparent[pixels] = hits.is_glass
    thickness = np.zeros_like(capture.labels.depth)
    thickness[rows, columns] = integrator.thickness
    return PeeledView(layers, thickness)


def peel_views(
    scene: bpy.types.Scene,
    view_layer: bpy.types.ViewLayer,
    views: Sequence[CameraSpec | None],
    captures: Sequence[Capture],
) -> list[PeeledView]:
    """Return what lies behind the glass in each of `captures`, which `capture_views` returned for `views`."""
    results = []
    with UndoStack() as undo_stack:
        peeler = _DepthPeeler(undo_stack, scene, view_layer)
        for view, capture in zip(views, captures, strict=True):
            with use_view(scene, view):
                results.append(_peel_view(peeler, capture))
    return results
