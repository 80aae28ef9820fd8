"""The color scale of angular errors, and the lights that shade a normal map."""

import numpy as np

MAX_ERROR_DEGREES = 60  # The top of the color scale.
# Lightness rises monotonically, so the scale is also readable in grayscale and with a color vision deficiency.
COLOR_STOPS = np.array([(12, 14, 48), (72, 30, 128), (168, 48, 120), (238, 104, 60), (250, 190, 60), (252, 252, 200)])
# Close to the Solid viewport's studio light: each lamp's direction in `opengl` axes, brightness and wrap.
SOLID_LIGHTS = (((-0.41, 0.35, 0.84), 0.53, 0), ((0.52, 0.83, 0.21), 0.06, 0.5), ((0.62, -0.56, -0.54), 0.09, 0.2))
SOLID_AMBIENT = 0.04
_INVALID_COLOR = (64, 64, 64)
_LEVEL_COUNT = 255  # The palette's last entry, after these, is `_INVALID_COLOR`.


def _build_palette() -> np.ndarray:
    levels = np.linspace(0, 1, _LEVEL_COUNT)
    stop_positions = np.linspace(0, 1, len(COLOR_STOPS))
    colors = np.column_stack([np.interp(levels, stop_positions, channel) for channel in COLOR_STOPS.T])
    return np.vstack([colors.round(), _INVALID_COLOR]).astype(np.uint8)


def colorize_errors(errors: np.ndarray, valid_mask: np.ndarray) -> np.ndarray:
    """Return H x W x 3 uint8 colors for H x W errors in degrees. Pixels outside `valid_mask` are gray."""
    max_level = _LEVEL_COUNT - 1
    levels = np.minimum(errors * (max_level / MAX_ERROR_DEGREES) + 0.5, max_level)
    return _build_palette()[np.where(valid_mask, levels, _LEVEL_COUNT).astype(np.uint8)]
