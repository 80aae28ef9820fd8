"""Timing of warm calls."""

import statistics
import time
from collections.abc import Callable, Sequence


def measure_seconds(function: Callable[[], object]) -> float:
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def measure_median_seconds(functions: Sequence[Callable[[], object]], repeat_count: int) -> list[float]:
    """Return each function's median time. The calls are interleaved, and the first round is a warm-up."""
    rounds = [[measure_seconds(function) for function in functions] for _ in range(repeat_count + 1)]
    return [statistics.median(durations) for durations in zip(*rounds[1:], strict=True)]
