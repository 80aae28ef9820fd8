"""The render settings of each `--quality`. Labels do not depend on them."""

import math
from dataclasses import dataclass, replace
from typing import Literal

# Sample counts that scale are inversely proportional to the image's side between these two, in pixels.
_MAX_SCALING_SIDE = 800
_MIN_SCALING_SIDE = 256
_INTERIOR_FACTOR = 3
_MIN_CAUSTICS_SAMPLES_PER_PIXEL = 64
_NO_DENOISER_FACTOR = 8
_NO_DENOISER_GLASS_FACTOR = 3


def round_to_power_of_two(sample_count: float) -> int:
    """Cycles' sampling pattern is balanced only at these counts. After denoising, others lose about 0.5 dB."""
    return 2 ** round(math.log2(sample_count)) if sample_count else 0


@dataclass(frozen=True)
class Quality:
    samples_per_pixel: int
    glass_samples_per_pixel: int  # The total for a pixel of glass, which includes `samples_per_pixel`.
    prefilter: Literal["FAST", "ACCURATE"] | None = None  # Of OpenImageDenoise. None turns denoising off.
    world_map_resolution: int = 1024  # Of a generated world's importance map. A coarse one samples a small sun badly.
    scales_with_size: bool = False  # Whether smaller images get more samples, since each pixel holds more detail.

    def adapt_to_size(self, width: int, height: int) -> "Quality":
        """Return the settings for an image of `width` x `height` pixels, with a power of two for each render."""
        if not self.scales_with_size:
            return self
        side = (width * height) ** 0.5
        factor = min(max(_MAX_SCALING_SIDE / side, 1), _MAX_SCALING_SIDE / _MIN_SCALING_SIDE)
        sample_count = round_to_power_of_two(factor * self.samples_per_pixel)
        added_count = round_to_power_of_two(factor * (self.glass_samples_per_pixel - self.samples_per_pixel))
        return replace(self, samples_per_pixel=sample_count, glass_samples_per_pixel=sample_count + added_count)

    def adapt_to_interior(self) -> "Quality":
        """Return the settings for a scene with mostly indirect light, which makes opaque surfaces noisy too."""
        sample_count = min(_INTERIOR_FACTOR * self.samples_per_pixel, self.glass_samples_per_pixel)
        return replace(self, samples_per_pixel=sample_count)

    def adapt_to_caustics(self) -> "Quality":
        """Return the settings for unclamped caustics, which only few of an opaque surface's rays find."""
        sample_count = max(self.glass_samples_per_pixel, _MIN_CAUSTICS_SAMPLES_PER_PIXEL)
        return replace(self, samples_per_pixel=sample_count, glass_samples_per_pixel=sample_count)

    def without_denoiser(self) -> "Quality":
        """Return the settings for a Blender that was built without OpenImageDenoise."""
        if self.prefilter is None:
            return self
        sample_count = _NO_DENOISER_FACTOR * self.samples_per_pixel
        glass_sample_count = max(sample_count, _NO_DENOISER_GLASS_FACTOR * self.glass_samples_per_pixel)
        return replace(self, samples_per_pixel=sample_count, glass_samples_per_pixel=glass_sample_count, prefilter=None)


QUALITIES = {
    "draft": Quality(3, 8, "FAST", scales_with_size=True),
    "standard": Quality(7, 52, "ACCURATE", 2048, scales_with_size=True),
    "reference": Quality(512, 512, "ACCURATE", 4096),
}
