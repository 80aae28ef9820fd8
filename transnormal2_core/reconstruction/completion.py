"""Metric depth on glass and in holes, from a prediction and the sensor's depth around them.

The weights were tuned on generated scenes with a simulated sensor. All depths in this module's constants are log
depths, so 0.01 is 1 % of the distance from the camera.
"""

import math

import numpy as np

from ..errors import UserError
from ..imaging import edges
from ..imaging.depth_files import clean_depth, resample_depth
from ..predictors.prediction import Prediction
from .grid import Grid
from .occlusion import estimate_occlusion
from .surface_graph import StepLoss, SurfaceGraph, get_log_relative_depth

MAX_UNKNOWN_COUNT = 10_000
ITERATION_COUNT = 4
MARGIN = 0.015  # Of the image's mean side. Readings this close to the mask are checked before they are used.
MAX_READING_ERROR = 0.03  # A reading in the margin is replaced if it is further than this from the solution.

# An edge's step scale is a constant plus a multiple of the odds of a boundary, on the mask's outline and elsewhere.
OUTLINE_STEP_SCALE = 0.0003
OUTLINE_ODDS_SCALE = 0.8
INNER_STEP_SCALE = 0.0002
INNER_ODDS_SCALE = 0.12
INTERSECTION_FACTOR = 0.00013  # Of the step scale, where the outline of the glass lies behind its neighbor.
# At an edge where the glass is probably hidden by its neighbor, such as the near wall of a bin:
MAX_INTERSECTION_OCCLUSION = 0.04  # Above this probability, the glass may stay behind the neighbor.
OCCLUSION_STEP_FACTOR = 10.0  # The step scale grows by this factor times the squared probability.
OCCLUSION_BACKGROUND_POWER = 12.0  # The neighbor's weight in the background is (1 - probability) to this power.
SILHOUETTE_GAP = 0.015  # Added to the expected step at a silhouette, which is not a contact.
FIRST_LOSS = StepLoss(floor=0.0006, power=0.72)  # Keeps the first iteration close to the prior's steps.
LOSS = StepLoss(floor=0.015, power=0.72)

INFLATION = 1.5  # The prior's height above the background, relative to that of a hemisphere over the mask.
RELATIVE_ERROR_SCALE = 0.05  # Relative depth with this error has the same weight as the inflated mask.

# The weights of a node's targets. A weight halves where the solution differs from the target by its tolerance.
PRIOR_WEIGHT = 7.5
PRIOR_TOLERANCE = 0.05
READING_WEIGHT = 1e5
READING_TOLERANCE = 0.01
BACKGROUND_WEIGHT = 330.0  # Applies only to glass that lies behind the background.


class TooFewReadingsError(UserError):
    """No reading away from the glass fixes the depth's scale."""


class _CompletionProblem:
    """The nodes that are not `is_trusted` are the unknowns. The arguments are H x W."""

    def __init__(
        self, graph: SurfaceGraph, depth: np.ndarray, glass: np.ndarray, is_trusted: np.ndarray, guide: np.ndarray
    ) -> None:
        self._graph = graph
        self._is_glass = graph.grid.sample(glass)
        self._is_fixed = graph.grid.sample(is_trusted)
        readings = graph.grid.sample(depth)
        self._has_reading = readings > 0
        self._readings = np.log(np.where(self._has_reading, readings, 1))
        # 1 for an edge that leaves the glass, -1 for one that enters it, and 0 for the others.
        self._outward = self._is_glass[graph.first].astype(int) - self._is_glass[graph.second]

        relative = graph.grid.sample(guide)
        self._relative_error = self._measure_error(relative) if relative.any() else math.inf
        self._occlusion = estimate_occlusion(graph, self._outward, self._readings, relative, self._relative_error)
        paraboloid = np.square(graph.grid.rays[:, :2]).sum(axis=1)
        # Harmonic interpolation. That of a paraboloid exceeds it by the squared height of a hemisphere over a disk.
        self._background, smooth_relative, smooth_paraboloid = graph.solver.solve(
            np.zeros(len(graph.first)),
            (1 - self._occlusion) ** OCCLUSION_BACKGROUND_POWER + 1e-5,
            np.stack([self._readings, relative, paraboloid]),
            1e-9,
        )
        self._relative_relief = relative - smooth_relative
        self._thickness = np.sqrt(np.maximum(smooth_paraboloid - paraboloid, 0)) * self._is_glass
        self._uncertainty = min(1.0, 0.05 + self._relative_error / 0.02)  # Scales the terms that correct the prior.

    def _measure_error(self, relative: np.ndarray) -> float:
        """Return the median error of `relative` between trusted readings that are 5 % of the image apart."""
        first, second = self._graph.grid.list_edges(max(1, round(0.05 / self._graph.grid.spacing)))
        offsets = self._readings - relative
        errors = np.abs(offsets[first] - offsets[second])[self._is_fixed[first] & self._is_fixed[second]]
        return float(np.median(errors)) if len(errors) else RELATIVE_ERROR_SCALE

    def _estimate_prior(self) -> np.ndarray:
        """Return log depths that use no normals: the background, raised by the relative depth or the inflated mask."""
        reliability = 1 / (1 + (self._relative_error / RELATIVE_ERROR_SCALE) ** 2)
        return self._background + reliability * self._relative_relief - (1 - reliability) * INFLATION * self._thickness

    def _compute_targets(self, log_depth: np.ndarray, prior: np.ndarray, is_first: bool) -> tuple[np.ndarray, ...]:
        """Return each node's target and weight, from the prior, a reading in the margin, and the background."""
        prior_weights = PRIOR_WEIGHT / self._uncertainty**2 / (1 + ((log_depth - prior) / PRIOR_TOLERANCE) ** 2)
        reading_errors = 0 if is_first else log_depth - self._readings
        reading_weights = READING_WEIGHT * self._has_reading / (1 + (reading_errors / READING_TOLERANCE) ** 2)
        background_weights = BACKGROUND_WEIGHT * (self._is_glass & (log_depth > self._background))
        weights = prior_weights + reading_weights + background_weights
        sums = prior_weights * prior + reading_weights * self._readings + background_weights * self._background
        return np.where(self._is_fixed, self._readings, sums / weights), weights

    def solve(self) -> np.ndarray:
        """Return the log depth of every node."""
        graph = self._graph
        prior = self._estimate_prior()
        prior_steps = graph.compute_residuals(prior)
        gaps = self._outward * (1 - self._occlusion) * self._uncertainty * SILHOUETTE_GAP
        expected_steps = np.maximum(graph.step_probabilities, self._occlusion) * (prior_steps + gaps)
        step_scales = np.where(
            self._outward,
            OUTLINE_STEP_SCALE + OUTLINE_ODDS_SCALE * graph.step_odds,
            INNER_STEP_SCALE + INNER_ODDS_SCALE * graph.step_odds,
        )
        step_scales = step_scales + OCCLUSION_STEP_FACTOR * self._occlusion**2
        is_unoccluded = self._occlusion < MAX_INTERSECTION_OCCLUSION
        targets, weights = self._compute_targets(prior, prior, is_first=True)
        log_depth = graph.solve(prior, expected_steps, step_scales, targets, weights, FIRST_LOSS)
        for _ in range(ITERATION_COUNT - 1):
            # Glass can stand in front of its support by any distance, but cannot sink into it.
            is_intersecting = is_unoccluded & (self._outward * graph.compute_residuals(log_depth) < 0)
            scales = np.where(is_intersecting, step_scales * INTERSECTION_FACTOR, step_scales)
            targets, weights = self._compute_targets(log_depth, prior, is_first=False)
            log_depth = graph.solve(log_depth, expected_steps, scales, targets, weights, LOSS)
        return log_depth


def _get_glass_mask(prediction: Prediction, mask: np.ndarray | None) -> np.ndarray:
    if mask is None:
        if prediction.transparent is None:
            raise UserError("Depth completion needs a glass mask, and this model predicts none. Give one, or use lite.")
        return prediction.transparent
    if mask.shape != prediction.normal.shape[:2]:
        raise UserError(f"The mask has the shape {mask.shape}, but the image has {prediction.normal.shape[:2]}.")
    return mask > 0


def complete_depth(
    prediction: Prediction, depth: np.ndarray, intrinsics: np.ndarray, mask: np.ndarray | None = None
) -> np.ndarray:
    """Return H x W float32 depth in the unit of `depth`, with a value at every pixel.

    `depth` is resampled to the prediction's size. `intrinsics` are 3 x 3 for that size. An H x W `mask` replaces the
    predicted glass. `transnormal2_core.complete_depth` documents the rest.
    """
    glass = _get_glass_mask(prediction, mask)
    completed = resample_depth(clean_depth(depth), glass.shape)
    completed[glass] = 0
    is_trusted = (completed > 0) & ~edges.dilate_mask(glass, max(1, round(MARGIN * math.sqrt(glass.size))))
    is_unknown = ~is_trusted
    if not is_unknown.any():
        return completed
    grid = Grid(glass.shape, math.ceil(math.sqrt(is_unknown.sum() / MAX_UNKNOWN_COUNT)), intrinsics)
    if not grid.sample(is_trusted).any():
        raise TooFewReadingsError(
            f"The depth map has too few readings away from the glass ({is_trusted.sum()} pixels) to fix the scale."
        )
    graph = SurfaceGraph(prediction, grid, grid.sample(is_unknown), glass)
    guide = get_log_relative_depth(prediction)
    log_depth = _CompletionProblem(graph, completed, glass, is_trusted, guide).solve()
    solved = graph.interpolate_depth(log_depth, is_unknown, guide)
    readings = completed[is_unknown]
    completed[is_unknown] = np.where(np.abs(readings / solved - 1) < MAX_READING_ERROR, readings, solved)
    return completed
