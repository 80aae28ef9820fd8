"""Which side of the glass's outline is in front. A boundary's probability says that there is a step, not its sign."""

import numpy as np

from ..imaging import axes
from .surface_graph import SurfaceGraph

# The terms of a logistic model, fitted on generated scenes.
BIAS = -4.4
FACING_WEIGHT = 2.7  # A surface turns away from the camera at its own silhouette, but not where something hides it.
OUTWARD_WEIGHT = 2.0  # There its normal also points out of the outline.
GAP_WEIGHT = 3.5  # An occluder is nearer than the glass's other neighbors.
GAP_SCALE = 0.15  # In log depth.
RELATIVE_WEIGHT = 0.7  # For a step in the relative depth that is as large as that map's error.
CONTACT_PROBABILITY = 0.03  # An edge whose probability of a step is well below this is a contact.
_MIN_RELATIVE_ERROR = 0.001
_OUTLINE_WEIGHT = 1e-3


def estimate_occlusion(
    graph: SurfaceGraph, outward: np.ndarray, readings: np.ndarray, relative: np.ndarray, relative_error: float
) -> np.ndarray:
    """Return, for each edge that crosses the outline, the probability that its other node hides its node of glass.

    `outward` is 1 for an edge that leaves the glass, -1 for one that enters it, and 0 for the others, which get 0.
    `readings` and `relative` are the nodes' log depths from the sensor and from the model.
    """
    is_outline = outward != 0
    inner = np.where(outward > 0, graph.first, graph.second)[is_outline]
    outer = np.where(outward > 0, graph.second, graph.first)[is_outline]
    # With the outline almost cut, each region of glass takes the mean depth of its neighbors.
    surroundings = graph.solver.solve(np.zeros(len(outward)), np.where(is_outline, _OUTLINE_WEIGHT, 1), readings, 1e-9)
    rays = axes.normalize_vectors(graph.grid.rays[inner])
    directions = axes.normalize_vectors(axes.normalize_vectors(graph.grid.rays[outer]) - rays)
    normals = graph.normals[inner]
    logits = BIAS - FACING_WEIGHT * axes.dot_product(normals, rays)
    logits -= OUTWARD_WEIGHT * axes.dot_product(normals, directions)
    logits += GAP_WEIGHT * np.tanh((surroundings[inner] - surroundings[outer]) / GAP_SCALE)
    logits += RELATIVE_WEIGHT * (relative[inner] - relative[outer]) / (relative_error + _MIN_RELATIVE_ERROR)
    probabilities = np.zeros(len(outward))
    probabilities[is_outline] = (1 + np.tanh(logits / 2)) / 2
    return probabilities * graph.step_probabilities / (graph.step_probabilities + CONTACT_PROBABILITY)
