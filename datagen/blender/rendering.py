"""Rendering a scene and reading the result as arrays. Blender gives access to the pixels through a file only."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

import bpy
import numpy as np

from transnormal2_core.errors import UserError
from transnormal2_core.imaging import image_io

from . import compat
from .cameras import get_frame_size
from .evaluation import run_render, select_view_layer
from .undo_stack import UndoStack

MAX_PIXELS = 8192 * 8192

Passes = dict[str, np.ndarray]  # H x W linear values, top row first, by channel names such as `Normal.X`.


def isolate_view_layer(undo_stack: UndoStack, scene: bpy.types.Scene, view_layer: bpy.types.ViewLayer) -> None:
    """Render `view_layer` alone, over the world's background. Raise UserError if the frame exceeds `MAX_PIXELS`."""
    width, height = get_frame_size(scene)
    if width * height > MAX_PIXELS:
        raise UserError(f"The render size {width} x {height} is above the limit of {MAX_PIXELS:,} pixels.")
    select_view_layer(undo_stack, scene, view_layer)
    undo_stack.set_properties(scene.render, film_transparent=False)
    undo_stack.set_properties(view_layer, samples=0)


def stack_channels(passes: Passes, pass_name: str, channels: str) -> np.ndarray:
    """Return H x W x len(`channels`) values of a pass. `channels` has one letter for each, such as "XYZ"."""
    return np.dstack([passes[f"{pass_name}.{channel}"] for channel in channels])


@contextlib.contextmanager
def _save_temporary_file(
    image: bpy.types.Image,
    scene: bpy.types.Scene,
    file_format: compat.FileFormat,
    file_name: str,
    **image_settings: str,
) -> Iterator[Path]:
    with UndoStack() as undo_stack, tempfile.TemporaryDirectory() as directory:
        compat.set_file_format(undo_stack, scene.render.image_settings, file_format)
        undo_stack.set_properties(scene.render.image_settings, color_management="FOLLOW_SCENE", **image_settings)
        path = Path(directory, file_name)
        try:
            image.save_render(str(path), scene=scene)
        except RuntimeError as error:
            raise UserError(f"Blender could not save the render to {path} (is the disk full?): {error}") from error
        yield path


def read_display_pixels(image: bpy.types.Image, scene: bpy.types.Scene) -> np.ndarray:
    """Return `image` as H x W x 3 uint8, after the scene's view transform."""
    with _save_temporary_file(image, scene, "TARGA_RAW", "render.tga", color_mode="RGB") as path:
        return image_io.read_image(path, "uint8")


def read_passes(image: bpy.types.Image, scene: bpy.types.Scene) -> Passes:
    """Return every pass of the Render Result `image`, as float32."""
    lossless = {"color_depth": "32", "exr_codec": "NONE"}
    with _save_temporary_file(image, scene, "OPEN_EXR_MULTILAYER", "render.exr", **lossless) as path:
        channels = image_io.read_channels(path)
    return {".".join(name.split(".")[-2:]): values for name, values in channels.items()}


def render_passes(scene: bpy.types.Scene) -> Passes:
    return read_passes(run_render(scene), scene)


def render_display_pixels(scene: bpy.types.Scene) -> np.ndarray:
    return read_display_pixels(run_render(scene), scene)
