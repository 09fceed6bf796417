"""The round loop and the stopping rule that all solvers share."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

_ROUNDING = 1e-14  # of the upper bound: a gap this small is float64 noise


class Round(NamedTuple):
    round: int
    upper: float
    lower: float
    gap: float
    seconds: float


def describe_gap(gap: float | None) -> str:
    if gap is None or math.isinf(gap):
        return "not yet known"
    return f"{100 * gap:.3g}%" if gap < 1 else f"{gap:,.0%}"


@dataclass
class Bounds:
    """lower ≤ min J ≤ upper, where upper is J at the best point seen."""

    at_zero: float  # J(0)
    upper: float
    lower: float
    history: list[Round] = field(default_factory=list)

    def copy(self) -> "Bounds":
        return replace(self, history=list(self.history))

    @property
    def rounds(self) -> int:
        """The number of rounds that count towards a rule's `max_rounds`."""
        return len(self.history)

    def offer_upper(self, value: float) -> bool:
        """Take `value` as the upper bound if it is the best yet, and tell whether it was."""
        improved = value < self.upper
        if improved:
            self.upper, self.lower = value, min(self.lower, value)
        return improved

    def offer_lower(self, value: float) -> None:
        if value > self.lower:
            self.lower = min(value, self.upper)

    @property
    def scale(self) -> float:
        """What the gap is relative to.

        Under strong regularisation min J is nearly J(0), and W = 0 would pass a plain relative
        test. So the gap must also be small beside all that there is to gain.
        """
        return min(abs(self.upper), self.at_zero - self.lower)

    @property
    def gap(self) -> float:
        width = self.upper - self.lower
        if width <= _ROUNDING * abs(self.upper):
            return 0.0
        return width / self.scale if self.scale > 0 and math.isfinite(width) else math.inf


@dataclass(frozen=True)
class StoppingRule:
    tol: float
    max_rounds: int
    absolute_gap: float | None = None

    def is_met(self, bounds: Bounds) -> bool:
        if self.absolute_gap is None:
            return bounds.gap <= self.tol
        return bounds.gap == 0 or bounds.upper - bounds.lower <= self.absolute_gap

    def ran_out(self, bounds: Bounds) -> bool:
        return not self.is_met(bounds) and bounds.rounds >= self.max_rounds

    def sufficient_upper(self, bounds: Bounds) -> float:
        """Return an upper bound that would meet the rule."""
        if self.absolute_gap is None:
            return bounds.lower + self.tol * min(abs(bounds.lower), bounds.at_zero - bounds.lower)
        return bounds.lower + self.absolute_gap


def asks_to_stop(answer: object) -> bool:
    """Tell whether a callback returned True, and not some other value, such as a count."""
    return isinstance(answer, bool | np.bool_) and bool(answer)


def run_rounds(
    play_round: Callable[[], None],
    bounds: Bounds,
    rule: StoppingRule,
    on_round: Callable[[Round], bool | None] | None = None,
) -> bool:
    """Play rounds until the rule is met, they run out, or `on_round` returns True.

    Tell whether the rule was met.
    """
    started = time.perf_counter() - (bounds.history[-1].seconds if bounds.history else 0)
    while not rule.is_met(bounds) and len(bounds.history) < rule.max_rounds:
        play_round()
        seconds = time.perf_counter() - started
        played = Round(len(bounds.history) + 1, bounds.upper, bounds.lower, bounds.gap, seconds)
        bounds.history.append(played)
        if on_round and asks_to_stop(on_round(played)):
            break
    return rule.is_met(bounds)
