"""Image quality as the PSNR of a crop, against a converged render of it. A whole frame would take too long."""

import dataclasses
from collections.abc import Iterator

import bpy
import numpy as np

from datagen.asset_library import AssetLibrary
from datagen.blender.compat import get_cycles_settings
from datagen.blender.devices import select_device
from datagen.blender.scene_context import SceneContext, create_generated_context
from datagen.blender.undo_stack import UndoStack
from datagen.plan.schema import CameraSpec
from datagen.recipe import Recipe
from transnormal2_core.imaging import image_io
from transnormal2_core.runtime.system import get_cache_directory, get_cpu_count
from transnormal2_core.version import __version__

from . import plain_cycles

CROP_SIZE = 80
CROP_INTERIOR = np.s_[8:-8, 8:-8]  # At the edge of a crop, the denoiser lacks context.
_CROP_GLASS_FRACTION = 0.5

Window = tuple[slice, slice]  # Rows and columns.


@dataclasses.dataclass
class ReferenceCrop:
    """The part of a frame in which quality is measured."""

    window: Window
    glass_mask: np.ndarray
    converged: np.ndarray  # The window's converged render, in uint8.
    frame_glass_fraction: float

    def compute_psnr(self, image: np.ndarray) -> np.ndarray:
        """Return the PSNR of all pixels, with glass weighted as in the whole frame, and that of the glass."""
        errors = np.square(image / 255 - self.converged / 255).mean(axis=2)[CROP_INTERIOR]
        glass_mask = self.glass_mask[CROP_INTERIOR]
        glass_error = errors[glass_mask].mean()
        frame_error = np.average(
            [glass_error, errors[~glass_mask].mean()],
            weights=[self.frame_glass_fraction, 1 - self.frame_glass_fraction],
        )
        return -10 * np.log10([frame_error, glass_error])


def iter_scene_contexts(recipe: Recipe, device: str = "cpu") -> Iterator[SceneContext]:
    for index in range(recipe.scenes):
        with UndoStack() as undo_stack:
            context = create_generated_context(undo_stack, recipe, index, AssetLibrary())
            select_device(context.scene, device, thread_count=get_cpu_count())
            yield context


def crop_view(undo_stack: UndoStack, context: SceneContext, view: CameraSpec, window: Window) -> CameraSpec:
    """Set the render size to that of a crop, and return the view that shows `window` in it."""
    rows, columns = window
    fx, fy, cx, cy = view.intrinsics
    undo_stack.set_properties(context.scene.render, resolution_x=CROP_SIZE, resolution_y=CROP_SIZE)
    return dataclasses.replace(view, intrinsics=(fx, fy, cx - columns.start, cy - rows.start))


def render_window(
    context: SceneContext, view: CameraSpec, window: Window, samples_per_pixel: int, **cycles_settings: object
) -> np.ndarray:
    with UndoStack() as undo_stack:
        undo_stack.set_properties(get_cycles_settings(context.scene), **cycles_settings)
        return plain_cycles.render_image(context, crop_view(undo_stack, context, view, window), samples_per_pixel)


def load_reference_crop(
    context: SceneContext, view: CameraSpec, glass_mask: np.ndarray, samples_per_pixel: int
) -> ReferenceCrop:
    """Select the frame's crop, and render it unless it is cached."""
    size = len(glass_mask)
    starts = range(0, size - CROP_SIZE + 1, 16)
    windows = [np.s_[y : y + CROP_SIZE, x : x + CROP_SIZE] for y in starts for x in starts]
    window = min(windows, key=lambda window: abs(glass_mask[window][CROP_INTERIOR].mean() - _CROP_GLASS_FRACTION))
    key = __version__, bpy.app.version_string, context.recipe.seed, context.scene_index, size, samples_per_pixel
    name = "-".join(map(str, key)) + ".png"
    path = get_cache_directory() / "benchmarks" / name
    if not path.exists():
        converged = render_window(context, view, window, samples_per_pixel, seed=7, use_adaptive_sampling=False)
        image_io.write_image(path, converged)
    return ReferenceCrop(window, glass_mask[window], image_io.read_image(path, "uint8"), float(glass_mask.mean()))
