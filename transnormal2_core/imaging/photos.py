"""Reading photographs and renders as an image viewer displays them: upright, in sRGB, and without alpha."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import OpenImageIO as oiio

from ..errors import UserError
from . import image_io
from .photo_formats import PILLOW_SUFFIXES, UNSUPPORTED_SUFFIXES

if TYPE_CHECKING:
    from PIL import Image

_UPRIGHT_ORIENTATION = 1  # Of the EXIF values 1 to 8.


def _read_webp_orientation(path: Path) -> int:
    """Return the EXIF orientation, which OpenImageIO up to 3.0 (Blender with Python 3.11) ignores in WebP files."""
    _, has_exif, exif = path.read_bytes().rpartition(b"EXIF")
    # The directory entry of tag 0x0112, with one 16-bit value, in either byte order.
    entry = re.search(rb"\x01\x12\0\x03\0\0\0\x01\0(.)|\x12\x01\x03\0\x01\0\0\0(.)", exif) if has_exif else None
    return ord(entry[1] or entry[2]) if entry else _UPRIGHT_ORIENTATION


def _apply_orientation(rgb: np.ndarray, orientation: int) -> np.ndarray:
    """Return an upright view. `ImageBufAlgo.reorient` is not used: in OpenImageIO 3.0 it gets 5 and 7 wrong."""
    transposed = rgb.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else rgb
    row_step = -1 if orientation in (3, 4, 7, 8) else 1
    column_step = -1 if orientation in (2, 3, 6, 7) else 1
    return transposed[::row_step, ::column_step]


def _list_exr_layers(file: oiio.ImageInput) -> dict[str, tuple[int, dict[str, int]]]:
    """Return `{layer name: (part index, {upper-case channel name: channel index})}`."""
    layers: dict[str, tuple[int, dict[str, int]]] = {}
    part_index = 0
    while file.seek_subimage(part_index, 0):
        for channel_index, full_name in enumerate(file.spec().channelnames):
            layer_name, _, channel_name = full_name.rpartition(".")
            layer_name = layer_name or (file.spec().get_string_attribute("name") if part_index else "")
            layers.setdefault(layer_name, (part_index, {}))[1][channel_name.upper()] = channel_index
        part_index += 1
    return layers


def _find_color_channels(file: oiio.ImageInput, path: Path) -> tuple[int, list[int]]:
    """Return the index of the EXR part that has the image, and the indices of its color and alpha channels."""
    layers = _list_exr_layers(file)
    rgb_names = [name for name, (_, channels) in layers.items() if channels.keys() >= set("RGB")]
    combined_names = [name for name in rgb_names if name.rpartition(".")[2].lower() in ("combined", "rgba", "beauty")]
    candidates = [name for name in rgb_names if name in ("", "Composite.Combined")] or combined_names or rgb_names
    if not candidates and len(layers) == 1:
        ((part_index, channels),) = layers.values()
        return part_index, [channels[name] for name in "YA" if name in channels] if "Y" in channels else [0]
    if len(candidates) != 1:
        names = ", ".join(candidates or layers)
        raise UserError(f"{path} has no single combined pass; it has: {names}. Save the one to use as its own image.")
    part_index, channels = layers[candidates[0]]
    return part_index, [channels[name] for name in "RGBA" if name in channels]


@contextmanager
def open_with_pillow(path: Path) -> Iterator["Image.Image"]:
    """Open a file with one of `PILLOW_SUFFIXES`. A decoding error, also inside the block, becomes a `UserError`."""
    import pillow_heif
    from PIL import Image

    pillow_heif.register_heif_opener()
    try:
        with Image.open(path) as image:
            image_io.check_pixel_count(path, image.width, image.height)
            yield image
    except (OSError, ValueError, EOFError, SyntaxError, RuntimeError, Image.DecompressionBombError) as error:
        raise UserError(f"{path} is damaged or not an image: {error}") from error


def _read_with_pillow(path: Path) -> np.ndarray:
    from PIL import ImageOps

    with open_with_pillow(path) as image:
        upright = ImageOps.exif_transpose(image)
        pixels = np.atleast_3d(np.asarray(upright if upright.mode == "I;16" else upright.convert("RGBA")))
    return np.ascontiguousarray(image_io.composite_to_rgb(pixels / np.float32(np.iinfo(pixels.dtype).max)), np.float32)


def _read_with_openimageio(path: Path) -> np.ndarray:
    with image_io.open_image(path) as file:
        format_name = file.format_name()
        if format_name == "openexr":
            part_index, channel_indices = _find_color_channels(file, path)
            file.seek_subimage(part_index, 0)
            pixels = image_io.read_pixels(file, path, "float", part_index)[..., channel_indices]
        else:
            color_count = 3 if file.spec().nchannels > 2 else 1
            channel_count = color_count + (file.spec().alpha_channel == color_count)
            pixels = image_io.read_pixels(file, path, "float")[..., :channel_count]
        spec = file.spec()
    is_premultiplied = format_name in ("openexr", "tiff") and not spec.get_int_attribute("oiio:UnassociatedAlpha", 0)
    rgb = image_io.composite_to_rgb(pixels, is_premultiplied)
    if format_name in ("openexr", "hdr"):
        rgb = image_io.linear_to_srgb(rgb)
    if format_name == "webp":
        orientation = _read_webp_orientation(path)
    else:
        orientation = spec.get_int_attribute("Orientation", _UPRIGHT_ORIENTATION)
    return np.ascontiguousarray(np.clip(_apply_orientation(rgb, orientation), 0, 1), np.float32)


def read_photo(path: Path) -> np.ndarray:
    """Return the upright image as H x W x 3 float32 sRGB in [0, 1], with any alpha composited over white."""
    suffix = path.suffix.lower()
    if suffix in UNSUPPORTED_SUFFIXES:
        raise UserError(f"{path} was skipped: {path.suffix} files cannot be read. Convert it to JPEG, PNG or TIFF.")
    return _read_with_pillow(path) if suffix in PILLOW_SUFFIXES else _read_with_openimageio(path)
