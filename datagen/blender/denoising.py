"""Running Cycles' denoiser on passes that were merged outside Cycles. Its only interface is a file."""

import tempfile
from pathlib import Path

import bpy
import numpy as np

from transnormal2_core.imaging import image_io

COLOR_CHANNELS = ("Combined.R", "Combined.G", "Combined.B")
GUIDE_CHANNELS = (*(f"Denoising Albedo.{name}" for name in "RGB"), *(f"Denoising Normal.{name}" for name in "XYZ"))
_MOTION_CHANNELS = tuple(f"Vector.{name}" for name in "XYZW")  # Required, though only a temporal denoiser reads them.


def denoise_passes(scene: bpy.types.Scene, view_layer: bpy.types.ViewLayer, passes: np.ndarray) -> np.ndarray:
    """Return H x W x 3 linear colours, denoised with the scene's settings.

    `passes` is H x W x 9: `COLOR_CHANNELS`, then `GUIDE_CHANNELS`.
    """
    channel_names = [f"Layer.{name}" for name in (*COLOR_CHANNELS, *GUIDE_CHANNELS, *_MOTION_CHANNELS)]
    padded_passes = np.pad(passes, ((0, 0), (0, 0), (0, len(_MOTION_CHANNELS))))
    with tempfile.TemporaryDirectory() as directory, bpy.context.temp_override(scene=scene, view_layer=view_layer):
        path = Path(directory, "passes.exr")
        image_io.write_image(path, padded_passes, channel_names, {"cycles.Layer.samples": "1", "compression": "none"})
        bpy.ops.cycles.denoise_animation(input_filepath=str(path), output_filepath=str(path))
        channels = image_io.read_channels(path)
    return np.dstack([channels[name] for name in channel_names[:3]])
