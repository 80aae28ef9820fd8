"""The interface of every predictor."""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..errors import UserError
from ..imaging import axes, image_io, photos
from ..model_store.options import ModelOptions
from .prediction import Prediction

ImageInput = str | os.PathLike[str] | ArrayLike
_DOMAIN_CODES = {"auto": -1, "opaque": 0, "transparent": 1}


class RawOutput(NamedTuple):
    maps: np.ndarray  # N x H x W x 3 vectors in `opengl` axes. An optional fourth channel holds transparency logits.
    auxiliary: np.ndarray | None = None  # N x h x w x 3, as `Prediction.auxiliary`


def convert_to_rgb_image(image: ImageInput) -> np.ndarray:
    """Return H x W x 3 float32 in [0, 1] for any `image` that `Predictor.__call__` accepts."""
    if isinstance(image, str | os.PathLike):
        return photos.read_photo(Path(image))
    if hasattr(image, "convert") and getattr(image, "mode", None) not in ("RGB", "RGBA", "L", "I;16"):
        image = image.convert("RGBA")  # A Pillow image whose array would hold palette indices or CMYK.
    pixels = np.asarray(image)
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    if pixels.ndim != 3 or pixels.shape[2] > 4 or not pixels.size:
        raise UserError(f"An image must have the shape H x W x 3 (or x 1, or x 4), got {pixels.shape}.")
    if pixels.dtype in (np.uint8, np.uint16):
        pixels = pixels.astype(np.float32) / np.iinfo(pixels.dtype).max
    elif pixels.dtype.kind != "f":
        raise UserError(f"An image must be uint8, uint16, or floats from 0 to 1, got {pixels.dtype}.")
    elif not -0.01 <= pixels.min() <= pixels.max() <= 1.01:
        raise UserError(f"An image must be floats from 0 to 1, got values from {pixels.min()} to {pixels.max()}.")
    return np.ascontiguousarray(image_io.composite_to_rgb(pixels), np.float32)


def _create_prediction(maps: np.ndarray, auxiliary: np.ndarray | None) -> Prediction:
    """Convert the arrays of one image in a `RawOutput`."""
    if not np.isfinite(maps.sum()):
        raise UserError("The model's output is NaN. Its weights may be damaged; or try --dtype fp32.")
    normal = axes.normalize_vectors(maps[..., :3])
    normal[~axes.has_surface(normal)] = (0, 0, 1)  # Opposite neighbours can cancel in a resize.
    return Prediction(normal, maps[..., 3] > 0 if maps.shape[2] > 3 else None, auxiliary)


class Predictor(ABC):
    """A loaded model. To add one, implement `_run` and return the subclass from `loading.create_predictor`."""

    predicts_transparency = False
    fallback_reason = ""  # Why the device `auto` runs this model on the CPU.
    max_batch_pixels = 0  # Callers may batch images of one size up to this total.

    def __init__(self, options: ModelOptions, description: str) -> None:
        self.options = options
        self.description = description

    def __call__(self, image: ImageInput, mask: np.ndarray | None = None) -> Prediction:
        """Predict the normals of one image.

        Args:
            image: A file's path, a Pillow image, or an H x W x 3 array of uint8, uint16 or floats in [0, 1].
            mask: An H x W array that is positive on transparent pixels. It overrides the option `domain`.

        Returns:
            The maps, at the image's size.

        Raises:
            UserError: The image or mask is invalid, memory ran out, or the model's output is NaN.
        """
        return self.predict_batch([convert_to_rgb_image(image)], [mask])[0]

    def predict_batch(self, images: Sequence[np.ndarray], masks: Sequence[np.ndarray | None]) -> list[Prediction]:
        """Predict for H x W x 3 float32 `images` of one size in [0, 1], each with an H x W mask or None."""
        domains = np.stack([self._create_domain(mask, images[0].shape[:2]) for mask in masks])
        output = self._run(np.stack(images), domains)
        if not isinstance(output, RawOutput):
            output = RawOutput(output)
        auxiliaries = [None] * len(images) if output.auxiliary is None else list(output.auxiliary)
        return [_create_prediction(maps, auxiliary) for maps, auxiliary in zip(output.maps, auxiliaries, strict=True)]

    def _create_domain(self, mask: np.ndarray | None, size: tuple[int, ...]) -> np.ndarray:
        if mask is None:
            return np.full((*size, 1), _DOMAIN_CODES[self.options.domain], np.int8)
        if mask.shape != size:
            raise UserError(f"The mask has the shape {mask.shape}, but the image has {size}.")
        return (mask > 0).astype(np.int8)[..., None]

    @abstractmethod
    def _run(self, images: np.ndarray, domains: np.ndarray) -> np.ndarray | RawOutput:
        """Map N x H x W x 3 `images` in [0, 1] to a `RawOutput`, or to its `maps` alone.

        `domains` is N x H x W x 1: 1 for transparent, 0 for opaque and -1 for the model's default.
        """
