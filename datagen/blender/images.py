"""Conversion between arrays and Blender images."""

from collections.abc import Sequence, Sized
from typing import cast

import bpy
import numpy as np

from .undo_stack import UndoStack


def get_size(image: bpy.types.Image) -> tuple[int, int]:
    """Load `image` and return its width and height, which are 0 if it cannot be read."""
    width, height = cast(Sequence[int], image.size)
    return width, height


def get_value_count(image: bpy.types.Image) -> int:
    return len(cast(Sized, image.pixels))


def get_pixels(image: bpy.types.Image) -> np.ndarray:
    """Return the values of `image` as a flat float32 array in Blender's order, bottom row first."""
    pixels = np.empty(get_value_count(image), np.float32)
    image.pixels.foreach_get(pixels)
    return pixels


def set_pixels(image: bpy.types.Image, pixels: np.ndarray) -> None:
    """Fill `image` from H x W grey values or H x W x 3 colours, top row first. Alpha becomes 1."""
    rgba = np.ones((*pixels.shape[:2], 4), np.float32)
    rgba[..., :3] = np.atleast_3d(pixels)[::-1]
    image.pixels.foreach_set(rgba.ravel())  # type: ignore[arg-type]


def create_image(
    undo_stack: UndoStack, name: str, pixels: np.ndarray, float_buffer: bool = True, is_data: bool = False
) -> bpy.types.Image:
    """Return an image that holds `pixels`, as in `set_pixels`, until `undo_stack` closes."""
    height, width = pixels.shape[:2]
    image = bpy.data.images.new(name, width, height, float_buffer=float_buffer, is_data=is_data)
    set_pixels(undo_stack.remove_on_exit(bpy.data.images, image), pixels)
    return image
