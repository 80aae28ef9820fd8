"""The edges between adjacent grid nodes, each of which either follows the normals or crosses a step in depth."""

from typing import NamedTuple

import numpy as np

from ..predictors.prediction import Prediction
from .grid import Grid, compute_cosines
from .solver import DifferenceSolver

DEFAULT_ERROR_DEGREES = 12.0  # For a model that predicts no expected error.
DEFAULT_BOUNDARY = 0.5  # The probability of a step at the mask's outline, for a model that predicts no boundaries.
ERROR_FLOOR_RADIANS = 0.05
_OUTLINE_CUT = np.float32(4)  # In interpolation, crossing the mask's outline counts as this many steps.
_UNIT_STEP = 0.02  # The residual, in log depth, at which a step's variance does not depend on `StepLoss.power`.


class StepLoss(NamedTuple):
    floor: float  # In log depth. The loss is quadratic for smaller residuals.
    power: float  # 0.5 gives the absolute value. Above it the loss is concave: one step costs less than a ramp.


def get_log_relative_depth(prediction: Prediction) -> np.ndarray:
    """Return H x W float32 values, which are 0 if the model predicts no relative depth."""
    if prediction.relative_depth is None:
        return np.zeros(prediction.normal.shape[:2], np.float32)
    return np.log(prediction.relative_depth)


class SurfaceGraph:
    """The edges of `grid` that touch a free node. The unknowns are log depths, which linearize perspective."""

    def __init__(self, prediction: Prediction, grid: Grid, is_free: np.ndarray, mask: np.ndarray) -> None:
        """`is_free` has a bool for each node. Steps are expected along the outline of the H x W bool `mask`."""
        self.grid = grid
        self._normal = prediction.normal
        first, second = grid.list_edges()
        is_used = is_free[first] | is_free[second]
        self.first = first[is_used]
        self.second = second[is_used]
        self.solver = DifferenceSolver(self.first, self.second, is_free)

        self.normals = grid.sample(prediction.normal)
        self.differences = grid.compute_edge_differences(self.normals, self.first, self.second)
        errors = DEFAULT_ERROR_DEGREES if prediction.expected_error is None else grid.sample(prediction.expected_error)
        # An angular error changes the slope more at a grazing angle.
        slope_errors = (np.radians(errors) + ERROR_FLOOR_RADIANS) / compute_cosines(self.normals, grid.rays)
        self._variances = (slope_errors[self.first] ** 2 + slope_errors[self.second] ** 2) / 2

        outline = mask[:, 1:] != mask[:, :-1], mask[1:] != mask[:-1]
        if (boundary := prediction.boundary) is None:
            steps = outline[0] * np.float32(DEFAULT_BOUNDARY), outline[1] * np.float32(DEFAULT_BOUNDARY)
        else:  # The pixels on both sides of a step are boundary pixels.
            steps = np.minimum(boundary[:, 1:], boundary[:, :-1]), np.minimum(boundary[1:], boundary[:-1])
        self.step_probabilities = grid.reduce_along_edges(*steps)[is_used]
        self.step_odds = self.step_probabilities / (1.05 - self.step_probabilities)
        self._cuts = steps[0] ** 2 + _OUTLINE_CUT * outline[0], steps[1] ** 2 + _OUTLINE_CUT * outline[1]

    def compute_residuals(self, log_depth: np.ndarray) -> np.ndarray:
        """Return the part of each edge's difference in the nodes' `log_depth` that the normals do not explain."""
        return log_depth[self.second] - log_depth[self.first] - self.differences

    def solve(
        self,
        log_depth: np.ndarray,
        expected_steps: np.ndarray | float,
        step_scales: np.ndarray,
        targets: np.ndarray,
        target_weights: np.ndarray,
        loss: StepLoss,
    ) -> np.ndarray:
        """Return the nodes' log depths after one iteration of reweighted least squares from `log_depth`.

        An edge's variance is that of its normals plus that of a step, which grows with `step_scales` and with the
        edge's residual. The more the step dominates, the more the edge's difference includes `expected_steps`.
        `target_weights` are per unit of image area, so the result does not depend on the grid's stride.
        """
        residuals = self.compute_residuals(log_depth) - expected_steps
        squared_residuals = (residuals**2 + loss.floor**2) / _UNIT_STEP**2
        step_variances = step_scales * squared_residuals**loss.power / self.grid.spacing
        weights = 1 / (self._variances + step_variances)
        differences = self.differences + step_variances * weights * expected_steps
        return self.solver.solve(differences, weights, targets, target_weights * self.grid.spacing**2)

    def interpolate_depth(self, log_depth: np.ndarray, selection: np.ndarray, guide: np.ndarray) -> np.ndarray:
        """Return the depths of the pixels in `selection`. See `Grid.interpolate`."""
        return np.exp(self.grid.interpolate(log_depth, selection, self._normal, self._cuts, guide))
