"""Detection of predictions that are in another axis convention than the one stated."""

import itertools

import numpy as np

from ..imaging import axes

_SIGN_COMBINATIONS = np.array(list(itertools.product((1, -1), repeat=3)), np.float32)  # The identity is first.
_PIXEL_STRIDE = 7
_MIN_ERROR_REDUCTION = 0.3


class AxisFlipDetector:
    """Accumulates the angular error under each of the eight combinations of axis signs."""

    def __init__(self) -> None:
        self._error_sums = np.zeros(len(_SIGN_COMBINATIONS))

    def add_normals(self, predicted: np.ndarray, ground_truth: np.ndarray, valid_mask: np.ndarray) -> None:
        grid = np.s_[::_PIXEL_STRIDE, ::_PIXEL_STRIDE]
        products = (predicted[grid] * ground_truth[grid])[valid_mask[grid]]
        self._error_sums += np.arccos((products @ _SIGN_COMBINATIONS.T).clip(-1, 1)).sum(axis=0)

    def get_warning(self, stated_convention: str | None) -> str | None:
        """Return a warning if negating axes would reduce the error, with the --axes value that does so, if any."""
        best_index = int(self._error_sums.argmin())
        if not self._error_sums[best_index] < (1 - _MIN_ERROR_REDUCTION) * self._error_sums[0]:
            return None
        signs = _SIGN_COMBINATIONS[best_index]
        axis_names = " and ".join(name for name, sign in zip("xyz", signs, strict=True) if sign < 0)
        reduction_percent = 100 * (1 - self._error_sums[best_index] / self._error_sums[0])
        warning = f"The axes look wrong: flipping {axis_names} would reduce the error by {reduction_percent:.0f} %."
        if stated_convention:
            actual_signs = tuple(signs * axes.AXIS_SIGNS[stated_convention])
            warning += "".join(
                f" Try --axes {name}." for name, value in axes.AXIS_SIGNS.items() if value == actual_signs
            )
        return warning
