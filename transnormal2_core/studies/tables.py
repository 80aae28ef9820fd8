"""The table that the studies share."""

from collections.abc import Sequence

from ..evaluation.scores import ModelScores
from ..evaluation.tables import Table
from ..imaging.metrics import REGIONS


def compute_mean_errors(scores: ModelScores) -> dict[str, float | None]:
    """Return the mean angular error in degrees for each region, or None if it has no pixels."""
    return {region: scores.histograms[region].compute_summary()["mean"] for region in REGIONS}


def tabulate_mean_errors(methods: Sequence[ModelScores]) -> Table:
    """Return a row for each method, with its mean angular error in degrees for each region."""
    return [["method", *REGIONS], *([scores.model_name, *compute_mean_errors(scores).values()] for scores in methods)]
