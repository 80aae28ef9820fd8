"""The thumbnail of the latest rendered sample."""

from pathlib import Path

import bpy
import bpy.utils.previews

from transnormal2_core.imaging import image_io, thumbnails

from .. import images

_PREVIEW_NAME = "latest"
_MIN_SIDE = 256
_MAX_FILE_BYTES = 2_500_000  # A larger PNG takes longer to decode than one step of a job may.

_collections: list[bpy.utils.previews.ImagePreviewCollection] = []


def get_preview() -> bpy.types.ImagePreview | None:
    return _collections[0].get(_PREVIEW_NAME)


def load_thumbnail(path: Path) -> None:
    if path.is_file() and path.stat().st_size <= _MAX_FILE_BYTES:
        rgba = thumbnails.create_rgba_preview(image_io.read_image(path, "uint8"), _MIN_SIDE)
        images.set_preview_pixels(get_preview() or _collections[0].new(_PREVIEW_NAME), rgba)


def register() -> None:
    _collections.append(bpy.utils.previews.new())


def unregister() -> None:
    bpy.utils.previews.remove(_collections.pop())
