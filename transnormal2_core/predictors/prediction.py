"""A model's result for one image. Blender imports this, so it needs only numpy and OpenImageIO."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike

from ..imaging import image_io


def resize_maps(values: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """Resize H x W x C `values` to `size`, which is (height, width)."""
    return values if values.shape[:2] == size else image_io.resize_image(values, *size)


@dataclass
class Prediction:
    """A model's maps for one image. Those that the model does not predict are None."""

    normal: np.ndarray  # H x W x 3 float32 unit vectors in `opengl` axes
    transparent: np.ndarray | None = None  # H x W bool
    # h x w x 3 at the model's working size: the boundary's logit, log depth, and log error in radians. Each is resized
    # when its property is first read, so that a large image costs no time or memory for maps that nobody uses.
    auxiliary: np.ndarray | None = field(default=None, repr=False)

    @cached_property
    def boundary(self) -> np.ndarray | None:
        """H x W float32: the probability that a pixel borders a step in depth."""
        logit = self._resize_auxiliary(0)
        return None if logit is None else 0.5 + 0.5 * np.tanh(logit / 2)

    @cached_property
    def relative_depth(self) -> np.ndarray | None:
        """H x W float32: depth along the optical axis, divided by its median over the image."""
        log_depth = self._resize_auxiliary(1)
        return None if log_depth is None else np.exp(log_depth - np.median(log_depth))

    @cached_property
    def expected_error(self) -> np.ndarray | None:
        """H x W float32: the model's estimate of its own angular error, in degrees."""
        log_error = self._resize_auxiliary(2)
        return None if log_error is None else np.minimum(np.degrees(np.exp(log_error)), 180)

    def _resize_auxiliary(self, channel: int) -> np.ndarray | None:
        if self.auxiliary is None:
            return None
        return resize_maps(self.auxiliary[..., channel, None], self.normal.shape[:2])[..., 0]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.normal, dtype)
