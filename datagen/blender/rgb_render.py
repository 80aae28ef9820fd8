"""Rendering images in display colours, with more samples per pixel on glass.

Glass holds most of a denoised image's error. So the frame is rendered with few samples and the glass again with many,
and their weighted mean is denoised once.
"""

import bpy
import numpy as np

from transnormal2_core.imaging.edges import dilate_mask

from ..quality import Quality
from . import compat, denoising, stencil
from .cameras import compute_projection, get_frame_size
from .compat import get_cycles_settings
from .evaluation import run_render
from .images import create_image
from .rendering import Passes, read_display_pixels, read_passes, render_passes
from .undo_stack import UndoStack

_GLASS_MARGIN = 2  # Pixels around the glass. The outer one is lost to the pixel filter.
_MAX_GLASS_FRACTION = 0.8  # From this fraction of the frame on, a second render saves nothing.


def _render_once(scene: bpy.types.Scene, needs_passes: bool) -> tuple[np.ndarray, Passes]:
    image = run_render(scene)
    return read_display_pixels(image, scene), read_passes(image, scene) if needs_passes else {}


def _render_twice(
    undo_stack: UndoStack,
    scene: bpy.types.Scene,
    view_layer: bpy.types.ViewLayer,
    quality: Quality,
    second_render_mask: np.ndarray,
) -> tuple[np.ndarray, Passes]:
    cycles = get_cycles_settings(scene)
    channel_names = (*denoising.COLOR_CHANNELS, *(denoising.GUIDE_CHANNELS if quality.prefilter else ()))
    undo_stack.set_properties(cycles, samples=quality.samples_per_pixel, use_denoising=False)
    undo_stack.set_properties(get_cycles_settings(view_layer), denoising_store_passes=bool(quality.prefilter))
    first = render_passes(scene)

    camera = compute_projection(scene, view_layer, len(second_render_mask))
    stencil.apply_stencil(undo_stack, scene, camera, second_render_mask)
    undo_stack.set_properties(
        cycles, samples=quality.glass_samples_per_pixel - quality.samples_per_pixel, seed=cycles.seed ^ 1
    )
    second = render_passes(scene)

    second_weight = (second["Combined.A"] > 0.9999) * np.float32(cycles.samples / quality.glass_samples_per_pixel)
    merged = np.dstack([first[name] + second_weight * (second[name] - first[name]) for name in channel_names])
    colors = denoising.denoise_passes(scene, view_layer, merged) if quality.prefilter else merged
    return read_display_pixels(create_image(undo_stack, "Merged", colors), scene), first


def _configure_denoiser(undo_stack: UndoStack, scene: bpy.types.Scene, quality: Quality) -> None:
    undo_stack.set_properties(get_cycles_settings(scene), use_denoising=bool(quality.prefilter))
    if quality.prefilter:
        undo_stack.set_properties(
            get_cycles_settings(scene),
            denoiser="OPENIMAGEDENOISE",
            denoising_input_passes="RGB_ALBEDO_NORMAL",
            denoising_quality="HIGH",
            denoising_prefilter=quality.prefilter,
        )


def render_image(
    scene: bpy.types.Scene,
    view_layer: bpy.types.ViewLayer,
    quality: Quality,
    glass_mask: np.ndarray,
    needs_passes: bool = False,
) -> tuple[np.ndarray, Passes]:
    """Render through the scene's camera, with its own engine. `glass_mask` is that view's H x W transparent mask.

    Return H x W x 3 uint8, and the passes of the whole frame, which may be empty unless `needs_passes` is set.
    """
    with UndoStack() as undo_stack:
        if scene.render.engine != "CYCLES":
            samples_per_pixel = min(scene.eevee.taa_render_samples, quality.glass_samples_per_pixel)
            undo_stack.set_properties(scene.eevee, taa_render_samples=samples_per_pixel)
            return _render_once(scene, needs_passes)
        quality = quality.adapt_to_size(*get_frame_size(scene))
        if not compat.has_denoiser():
            quality = quality.without_denoiser()
        undo_stack.set_properties(get_cycles_settings(scene), time_limit=0, use_adaptive_sampling=False)
        _configure_denoiser(undo_stack, scene, quality)
        second_render_mask = dilate_mask(glass_mask, _GLASS_MARGIN)
        saves_time = (
            quality.glass_samples_per_pixel > quality.samples_per_pixel
            and 0 < second_render_mask.mean() < _MAX_GLASS_FRACTION
        )
        if saves_time and stencil.supports_stencil(scene):
            return _render_twice(undo_stack, scene, view_layer, quality, second_render_mask)
        undo_stack.set_properties(
            get_cycles_settings(scene),
            samples=quality.glass_samples_per_pixel if glass_mask.any() else quality.samples_per_pixel,
        )
        return _render_once(scene, needs_passes)
