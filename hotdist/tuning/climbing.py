"""Hill climbing along one setting."""

import math
from collections.abc import Callable

from hotdist.tuning.trials import Candidate, Trials

_MOST_STEPS = 5


def climb(
    trials: Trials, start: Candidate, step: Callable[[Candidate, int], Candidate | None]
) -> Candidate:
    """Step up while that helps; if the first step up does not, step down."""
    best = start
    for direction in (1, -1):
        for _ in range(_MOST_STEPS):
            tried = step(best, direction)
            if tried is None or trials.loss(tried) >= trials.loss(best):
                break
            best = tried
        if best is not start:
            break
    return best


def on_grid(c: float, steps: int = 0) -> float:
    """Round to …, 0.3, 1, 3, 10, …, and go some steps along it."""
    return float(f"{10 ** ((round(2 * math.log10(c)) + steps) / 2):.1g}")
