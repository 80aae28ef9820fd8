"""Moving pixels into and out of Blender's images and previews."""

import bpy
import numpy as np

from datagen.blender.images import get_pixels, get_size


def find_local_image(name: str) -> bpy.types.Image | None:
    """Return the image `name` of the open file, ignoring linked images of the same name."""
    return bpy.data.images.get((name, None))


def read_pixels(image: bpy.types.Image) -> np.ndarray:
    """Return H x W x C float32, top row first."""
    width, height = get_size(image)
    return get_pixels(image).reshape(height, width, -1)[::-1]


def pack_file_content(image: bpy.types.Image, content: bytes, suffix: str, is_data: bool) -> None:
    """Replace the pixels of `image` with `content`, the bytes of a `suffix` file, and pack them into the .blend."""
    image.pack(data=content, data_len=len(content))
    image.filepath_raw = f"//{image.name}{suffix}"
    if image.source != "FILE":  # Each of these assignments reloads the image.
        image.source = "FILE"
    if is_data and not image.colorspace_settings.is_data:
        image.colorspace_settings.is_data = True  # Selects the OCIO role `data`, whatever its colour space is named.
    image.buffers_free()
    image.gl_free()


def set_preview_pixels(preview: bpy.types.ImagePreview, rgba: np.ndarray) -> None:
    """`rgba` is H x W x 4 uint8, bottom row first."""
    height, width = rgba.shape[:2]
    preview.image_size = (width, height)  # type: ignore[assignment]
    preview.image_pixels.foreach_set(rgba.view(np.int32).ravel().data)
