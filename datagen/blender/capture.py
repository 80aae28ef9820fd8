"""Rendering an image with its ground truth. The generator and the panel both use `capture_views`."""

from collections.abc import Sequence

import bpy
import numpy as np

from ..plan.schema import CameraSpec
from ..quality import Quality
from . import verification
from .cameras import use_view
from .compat import get_cycles_settings
from .labels import Capture, LabelRenderer
from .rendering import isolate_view_layer
from .rgb_render import render_image
from .undo_stack import UndoStack


def _prepare_rgb_render(
    undo_stack: UndoStack, scene: bpy.types.Scene, view_layer: bpy.types.ViewLayer, quality: Quality
) -> None:
    isolate_view_layer(undo_stack, scene, view_layer)
    if scene.world:  # Users' worlds have automatic sampling, which ignores this resolution.
        settings = get_cycles_settings(scene.world)
        resolution = max(settings.sample_map_resolution, quality.world_map_resolution)
        undo_stack.set_properties(settings, sample_map_resolution=resolution)


def capture_views(
    scene: bpy.types.Scene,
    quality: Quality | None,
    views: Sequence[CameraSpec | None] = (None,),
    view_layer: bpy.types.ViewLayer | None = None,
    verify: bool = False,
) -> list[Capture]:
    """Render each of `views`, where None is the scene's own camera, and leave the scene unchanged.

    If `quality` is None, only labels are rendered. With `verify`, they are compared with the image's own passes.
    Views come as a batch because editing the materials for the labels makes Cycles load them again.
    """
    view_layer = view_layer or scene.view_layers[0]
    captures = []
    with UndoStack() as undo_stack:
        isolate_view_layer(undo_stack, scene, view_layer)
        renderer = LabelRenderer(undo_stack, scene, view_layer)
        for view in views:
            with use_view(scene, view):
                captures.append(renderer.render_labels())
    if quality is None:
        return captures
    with UndoStack() as undo_stack:
        _prepare_rgb_render(undo_stack, scene, view_layer, quality)
        for view, capture in zip(views, captures, strict=True):
            with use_view(scene, view) as view_undo_stack:
                has_passes = verify and verification.enable_passes(view_undo_stack, scene, view_layer)
                capture.rgb, passes = render_image(scene, view_layer, quality, capture.labels.transparent, has_passes)
                if has_passes:
                    capture.render_mismatch = verification.measure_mismatch(scene, view_layer, capture, passes)
    return captures


def render_rgb_views(
    scene: bpy.types.Scene,
    quality: Quality,
    views: Sequence[CameraSpec | None],
    view_layer: bpy.types.ViewLayer,
    glass_masks: Sequence[np.ndarray],
) -> list[np.ndarray]:
    """Return H x W x 3 uint8 for each of `views`, without labels. `glass_masks` has each view's transparent mask."""
    images = []
    with UndoStack() as undo_stack:
        _prepare_rgb_render(undo_stack, scene, view_layer, quality)
        for view, glass_mask in zip(views, glass_masks, strict=True):
            with use_view(scene, view):
                images.append(render_image(scene, view_layer, quality, glass_mask)[0])
    return images
