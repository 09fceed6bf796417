"""The gate's rules that need only figures: the user's limits, and what is put down to chance."""

import math
from typing import TYPE_CHECKING

from hotdist.evaluation.metrics import Metrics, value_of
from hotdist.settings.pipeline import GateSettings

if TYPE_CHECKING:
    from hotdist.evaluation.paired import Difference

ROUNDING = 1e-12  # sums over rows may be taken in another order
# Fewer would refuse good models by chance; more would pass worse ones on few test rows.
NOISE_IN_STANDARD_ERRORS = 3
# Noise must not excuse a large loss against the reference. From ENOUGH_ROWS on, it excuses half of
# the 3 points that the gate is meant to hold, which is as far from them as from no loss.
MOST_EXCUSED = 0.015
ENOUGH_ROWS = 1_000
SHARES_OF_ROWS = ("error", "micro_f1", "hierarchical_f1")
ROW_GROWTH_THAT_RENEWS = 1.05
CLASS_GROWTH_THAT_RENEWS = 1.1


def missed_limits(gate: GateSettings, converged: bool, metrics: Metrics) -> list[str]:
    """Return a reason to refuse for each of the user's limits that a model misses."""
    reasons = ["training did not converge"] if gate.converged and not converged else []
    for key, limit in gate.model_dump(exclude_none=True).items():
        bound, _, metric = key.partition("_")
        if bound == "max" and not (value := value_of(metrics, metric)) <= limit + ROUNDING:
            reasons.append(f"{metric} {value:.4g} is above gate.{key} {limit:g}")
        if bound == "min" and not (value := value_of(metrics, metric)) >= limit - ROUNDING:
            reasons.append(f"{metric} {value:.4g} is below gate.{key} {limit:g}")
    return reasons


def by_chance(gate: GateSettings, found: "Difference", against_reference: bool) -> float:
    """Return the largest difference between two models that is put down to chance."""
    chance = NOISE_IN_STANDARD_ERRORS * found.noise
    if not (against_reference and gate.compare_by in SHARES_OF_ROWS):
        return chance
    limit = MOST_EXCUSED * max(1, ENOUGH_ROWS / found.independent_rows)
    # Models of other rows win and lose many rows, and must differ by more. Damage only loses.
    return min(chance, max(limit, found.cancelled / 2))


def is_worse(gate: GateSettings, found: "Difference", chance: float) -> bool:
    return not found.excess <= gate.tolerance + chance + ROUNDING


def is_clearly_better(found: "Difference") -> bool:
    """Tell whether a gain is beyond chance, or so large that even very few rows show it."""
    return -found.excess > min(NOISE_IN_STANDARD_ERRORS * found.noise, found.other_loss / 2)


def renews_reference(
    gate: GateSettings, found: "Difference", row_growth: float, class_growth: float = 1.0
) -> bool:
    """Tell whether a candidate that has passed replaces the reference.

    Among models of as many rows the best on one test set is mostly lucky, and too hard to match.
    New classes take a few rows from the old ones, which is no slide.
    """
    if row_growth >= ROW_GROWTH_THAT_RENEWS:
        return found.excess <= ROUNDING or class_growth >= CLASS_GROWTH_THAT_RENEWS
    return -found.excess > by_chance(gate, found, against_reference=True) + ROUNDING


def share_of_mistakes(metrics: Metrics) -> float:
    """Return the error, or 1 − micro F1: whole label sets are too often wrong to tell much."""
    return 1 - metrics["micro_f1"] if "micro_f1" in metrics else metrics["error"]


def rises(before: float, rows_before: int, now: float, rows_now: int) -> bool:
    """Tell whether a share has grown by more than chance explains: a two-proportion z-test."""
    pooled = (before * rows_before + now * rows_now) / (rows_before + rows_now)
    variance = max(pooled * (1 - pooled), 0) * (1 / rows_before + 1 / rows_now)
    return now - before > NOISE_IN_STANDARD_ERRORS * math.sqrt(variance) + ROUNDING
