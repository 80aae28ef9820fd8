"""The inputs that exist only in this Blender process: the pixels of a viewport or of an image data-block."""

from pathlib import Path
from typing import cast

import bpy
import numpy as np

from datagen.blender import rendering
from datagen.blender.images import get_size
from datagen.blender.undo_stack import UndoStack
from transnormal2_core.errors import UserError
from transnormal2_core.imaging import image_io
from transnormal2_core.imaging.photo_formats import OPENIMAGEIO_SUFFIXES
from transnormal2_core.service import exchange_files

from .. import images, viewports

_MIN_SIDE = 4  # Blender's smallest render resolution.


def compute_viewport_size(viewport: bpy.types.Area, max_side: int) -> tuple[int, int]:
    """Return the viewport's width and height, scaled down so that neither exceeds `max_side`."""
    region = viewports.get_main_region(viewport)
    scale = min(1, max_side / max(region.width, region.height))
    return max(_MIN_SIDE, round(region.width * scale)), max(_MIN_SIDE, round(region.height * scale))


def write_viewport_input(
    viewport: bpy.types.Area,
    scene: bpy.types.Scene,
    view_layer: bpy.types.ViewLayer,
    size: tuple[int, int],
    directory: Path,
) -> None:
    """Draw `viewport` off screen at `size` (width, height) without overlays, and save it as the model's input."""
    import gpu

    width, height = size
    space = viewports.get_space(viewport)
    view = space.region_3d
    region = viewports.get_main_region(viewport)
    offscreen = gpu.types.GPUOffScreen(width, height)
    try:
        with UndoStack() as undo_stack:
            undo_stack.set_properties(space.overlay, show_overlays=False)
            offscreen.draw_view3d(
                scene, view_layer, space, region, view.view_matrix, view.window_matrix, do_color_management=True
            )
        buffer = offscreen.texture_color.read()
    finally:
        offscreen.free()
    # With more than one dimension, Blender reports wrong strides.
    buffer.dimensions = [width * height * 4]
    rgba = np.frombuffer(cast(memoryview, buffer), np.uint8).reshape(height, width, 4)
    np.save(directory / exchange_files.INPUT_FILE, rgba[::-1, :, :3])


def _read_display_pixels(image: bpy.types.Image, scene: bpy.types.Scene) -> np.ndarray:
    """Return H x W x 3 uint8 sRGB."""
    if image.type in ("RENDER_RESULT", "COMPOSITING"):
        return rendering.read_display_pixels(image, scene)
    if get_size(image) == (0, 0):
        raise UserError(f"The image '{image.name}' has no pixels.")
    rgb = image_io.composite_to_rgb(images.read_pixels(image), premultiplied=image.is_float)
    is_linear = image.is_float and not image.colorspace_settings.is_data
    return image_io.to_uint8(image_io.linear_to_srgb(rgb) if is_linear else rgb)


def write_image_input(image: bpy.types.Image | None, scene: bpy.types.Scene, directory: Path) -> Path | None:
    """Save the pixels of `image` as the model's input, or return the path of its unmodified file.

    The worker reads a file itself because, unlike Blender, it applies the EXIF orientation.
    """
    if image is None:
        raise UserError("Choose an image first.")
    path = Path(bpy.path.abspath(image.filepath, library=image.library))
    if image.source != "FILE" or image.is_dirty or path.suffix.lower() not in OPENIMAGEIO_SUFFIXES:
        np.save(directory / exchange_files.INPUT_FILE, _read_display_pixels(image, scene))
        return None
    if image.packed_file:
        path = directory / f"photo{path.suffix}"
        path.write_bytes(image.packed_file.data)
    return path
