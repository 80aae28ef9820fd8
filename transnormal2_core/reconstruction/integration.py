"""Depth up to scale from a prediction alone: the normals give the shapes, and the relative depth arranges them."""

import math

import numpy as np

from ..predictors.prediction import Prediction
from .grid import Grid
from .surface_graph import StepLoss, SurfaceGraph, get_log_relative_depth

MAX_NODE_COUNT = 40_000
ITERATION_COUNT = 6
STEP_SCALE = 0.0002
ODDS_SCALE = 1.0
RELATIVE_DEPTH_WEIGHT = 100.0
FLAT_WEIGHT = 1.0  # Without relative depth, a flat target only fixes the scale.
LOSS = StepLoss(floor=0.002, power=1.0)


def estimate_depth(prediction: Prediction, intrinsics: np.ndarray) -> np.ndarray:
    """Return H x W float32 depth along the optical axis, with a median of 1. `intrinsics` are 3 x 3 in pixels."""
    size = prediction.normal.shape[:2]
    grid = Grid(size, math.ceil(math.sqrt(size[0] * size[1] / MAX_NODE_COUNT)), intrinsics)
    mask = np.zeros(size, bool) if prediction.transparent is None else prediction.transparent
    graph = SurfaceGraph(prediction, grid, np.ones(len(grid.rays), bool), mask)
    guide = get_log_relative_depth(prediction)
    targets = grid.sample(guide)
    weights = np.full(len(targets), FLAT_WEIGHT if prediction.relative_depth is None else RELATIVE_DEPTH_WEIGHT)
    step_scales = STEP_SCALE + ODDS_SCALE * graph.step_odds
    log_depth = targets
    for _ in range(ITERATION_COUNT):
        log_depth = graph.solve(log_depth, 0, step_scales, targets, weights, LOSS)
    depth = graph.interpolate_depth(log_depth, np.ones(size, bool), guide).reshape(size)
    return depth / np.median(depth)
