"""Reading, writing and resampling images, top row first, with OpenImageIO, which Blender also ships."""

import functools
import os
import re
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import numpy as np
import OpenImageIO as oiio

from ..errors import UserError
from ..runtime.files import atomic_write
from . import axes

PixelType = Literal["uint8", "uint16", "float"]  # `float` is float32, with integers scaled to [0, 1].

MAX_PIXELS = 120_000_000
_JPEG_MARKER = re.compile(rb"\xff([^\x00\x01\xd0-\xd8\xff])")  # Excludes stuffing, fill and restart bytes.
_JPEG_END_OF_IMAGE = b"\xd9"


@functools.cache
def disable_thread_pools() -> None:
    """Make OpenImageIO and OpenEXR single-threaded in this process. Call it before forking: no pool survives a fork."""
    oiio.attribute("threads", 1)
    oiio.attribute("exr_threads", -1)


def _configure_threads() -> None:
    """Disable the pools, since callers already run in parallel. Blender shares them, so there they stay as they are."""
    if "bpy" not in sys.modules:
        disable_thread_pools()


def check_pixel_count(path: Path, width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise UserError(f"{path} is {width} x {height}; the limit is {MAX_PIXELS:,} pixels.")


@contextmanager
def open_image(path: Path) -> Iterator[oiio.ImageInput]:
    """Open `path` for reading, with alpha as it is stored. The size is checked before any pixel is decoded."""
    if not path.is_file():
        raise UserError(f"{path} does not exist.")
    _configure_threads()
    hints = oiio.ImageSpec()
    hints.attribute("oiio:UnassociatedAlpha", 1)
    file = oiio.ImageInput.open(str(path), hints)
    if file is None:
        raise UserError(f"{path} is damaged or not an image: {oiio.geterror().strip()}")
    try:
        check_pixel_count(path, file.spec().width, file.spec().height)
        yield file
    finally:
        file.close()


def _has_jpeg_end_marker(content: bytes) -> bool:
    """Return whether the main image's end marker is present. Segments are skipped, since a thumbnail has one too."""
    position = 2
    while marker := _JPEG_MARKER.search(content, position):
        if marker[1] == _JPEG_END_OF_IMAGE:
            return True
        position = marker.end() + int.from_bytes(content[marker.end() : marker.end() + 2])
    return False


def read_pixels(file: oiio.ImageInput, path: Path, dtype: PixelType, part_index: int = 0) -> np.ndarray:
    """Return the H x W x C pixels of one part of `file`, which was opened from `path`."""
    pixels = file.read_image(part_index, 0, 0, file.spec().nchannels, dtype)
    error_message = file.geterror()
    if file.format_name() == "jpeg" and pixels is not None:
        # libjpeg reports both harmless deviations and truncation as warnings, and only the first warning is kept.
        error_message = "" if _has_jpeg_end_marker(path.read_bytes()) else "it has no end marker"
    if error_message or pixels is None:
        raise UserError(f"{path} is damaged or truncated: {error_message.strip()}")
    return pixels.reshape(file.spec().height, file.spec().width, -1)


def read_image(path: Path, dtype: PixelType = "float") -> np.ndarray:
    """Return the H x W x C values as stored, without color conversion or rotation."""
    with open_image(path) as file:
        return read_pixels(file, path, dtype)


def read_channels(path: Path) -> dict[str, np.ndarray]:
    """Return every H x W float32 channel of a multilayer or multi-part EXR, by name."""
    channels: dict[str, np.ndarray] = {}
    with open_image(path) as file:
        part_index = 0
        while file.seek_subimage(part_index, 0):
            planes = np.moveaxis(read_pixels(file, path, "float", part_index), -1, 0)
            channels.update(zip(file.spec().channelnames, planes, strict=True))
            part_index += 1
    return channels


def read_mask(path: Path) -> np.ndarray:
    """Return an H x W mask that is true where any color channel is non-zero."""
    pixels = read_image(path)
    return pixels[..., : 3 if pixels.shape[-1] > 2 else 1].max(axis=-1) > 0


def verify_image_file(path: Path) -> None:
    """Raise if the file is missing, truncated or damaged."""
    read_image(path, "uint8" if path.suffix == ".png" else "float")


def linear_to_srgb(linear: np.ndarray) -> np.ndarray:
    """Apply the sRGB transfer function to values that are clipped to [0, 1]. NaN becomes 0."""
    linear = np.clip(np.nan_to_num(linear), 0, 1)
    return np.where(linear <= 0.0031308, linear * 12.92, 1.055 * linear ** (1 / 2.4) - 0.055)


def to_uint8(colors: np.ndarray) -> np.ndarray:
    """Quantize floats in [0, 1] to uint8."""
    return (np.clip(colors, 0, 1) * 255 + 0.5).astype(np.uint8)


def composite_to_rgb(pixels: np.ndarray, premultiplied: bool = False) -> np.ndarray:
    """Return H x W x 3 from gray or RGB floats with optional alpha, which is composited over white."""
    color_count = 3 if pixels.shape[-1] > 2 else 1
    rgb = pixels[..., :color_count]
    if pixels.shape[-1] > color_count:
        alpha = pixels[..., color_count : color_count + 1]
        rgb = (rgb if premultiplied else rgb * alpha) + (1 - alpha)
    return np.broadcast_to(rgb, (*rgb.shape[:2], 3))


def _check_free_space(path: Path) -> None:
    """Raise OSError if one more byte cannot be appended. OpenImageIO ignores a failure of its last buffered write."""
    with path.open("r+b") as file:
        byte_count = file.seek(0, os.SEEK_END)
        file.write(bytes(1))
        file.flush()
        file.truncate(byte_count)


def write_image(
    path: Path, pixels: np.ndarray, channel_names: Sequence[str] = (), attributes: Mapping[str, str] | None = None
) -> None:
    """Write H x W or H x W x C values atomically, in the array's data type and the format of the path's suffix."""
    _configure_threads()
    pixels = np.ascontiguousarray(pixels.reshape(*pixels.shape[:2], -1))
    type_name = {"float32": "float", "float16": "half"}.get(pixels.dtype.name, pixels.dtype.name)
    spec = oiio.ImageSpec(pixels.shape[1], pixels.shape[0], pixels.shape[2], type_name)
    if channel_names:
        spec.channelnames = tuple(channel_names)
    spec.attribute("compression", "jpeg:90" if path.suffix == ".jpg" else "zip:2")
    spec.attribute("png:filter", 0x10)  # Only the Sub filter: trying all five costs more time than it saves space.
    spec.attribute("DateTime", "2000:01:01 00:00:00")  # A constant, so that equal pixels give equal files.
    for name, value in (attributes or {}).items():
        spec.attribute(name, value)
    with atomic_write(path) as partial_path:
        file = oiio.ImageOutput.create(str(partial_path))
        is_written = file.open(str(partial_path), spec) and file.write_image(pixels)
        if not (file.close() and is_written):
            raise OSError(f"Could not write {path} (is the disk full?): {file.geterror()}")
        _check_free_space(partial_path)


def encode_image(pixels: np.ndarray, suffix: str) -> bytes:
    """Return the content of an image file in the format of `suffix`."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, f"image{suffix}")
        write_image(path, pixels)
        return path.read_bytes()


def resize_image(pixels: np.ndarray, height: int, width: int) -> np.ndarray:
    """Resample H x W x C values with an antialiasing triangle filter, to float32 (integers scale to [0, 1])."""
    _configure_threads()
    source = oiio.ImageBuf(np.ascontiguousarray(pixels))
    region = oiio.ROI(0, width, 0, height, 0, 1, 0, pixels.shape[2])
    return oiio.ImageBufAlgo.resize(source, filtername="triangle", roi=region).get_pixels("float")


def read_array(path: Path) -> np.ndarray:
    """Return the array in a `.npy` file."""
    try:
        with path.open("rb") as file:
            return np.lib.format.read_array(file, allow_pickle=False)
    except (ValueError, EOFError) as error:
        raise UserError(f"{path} is damaged or not an array: {error}") from error


def read_normals(path: Path, axis_convention: str = "opengl") -> np.ndarray:
    """Return H x W x 3 `opengl` unit normals from a file of signed vectors or `(n + 1) / 2` colors.

    `axis_convention` is that of the file. A `.npy` array may also be 3 x H x W, and have a batch axis of length 1.
    """
    suffix = path.suffix.lower()
    values = read_array(path) if suffix == ".npy" else read_image(path)[..., :3]
    stored_shape = values.shape
    if values.ndim == 4 and len(values) == 1:
        values = values[0]
    if values.ndim == 3 and len(values) == 3 != values.shape[2]:
        values = np.moveaxis(values, 0, 2)
    if values.ndim != 3 or values.shape[2] != 3:
        raise UserError(f"{path} has the shape {stored_shape}; normals are H x W x 3 or 3 x H x W.")
    if values.dtype.kind == "u":
        values = values / np.float32(np.iinfo(values.dtype).max)
    is_signed = suffix in (".npy", ".exr") and not axes.is_encoded(values)
    normals = axes.normalize_vectors(values) if is_signed else axes.decode_normals(values)
    return axes.convert_axes(normals, axis_convention)


def write_normals(path: Path, normals: np.ndarray, axis_convention: str = "opengl") -> None:
    """Write `opengl` normals in `axis_convention`: signed in `.npy` and `.exr`, and otherwise as 8-bit colors."""
    normals = axes.convert_axes(normals, axis_convention)
    if path.suffix == ".npy":
        with atomic_write(path) as partial_path:
            np.save(partial_path, normals)
    else:
        write_image(path, normals if path.suffix == ".exr" else axes.encode_normals(normals))
