"""Regularised dual averaging, for any convex φ with a subgradient plus a strongly convex Ψ."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from hotdist.errors import InputError
from hotdist.solvers.rounds import Bounds, Round, StoppingRule, run_rounds

Averaging = Literal["line-search", "uniform"]

_STRIDE = 0.2  # of the way from the best point to the minimiser of the averaged model


class Plane(NamedTuple):
    """φ(w) ≥ intercept + ⟨slope, w⟩ for every w."""

    intercept: float
    slope: np.ndarray


class Regularizer(Protocol):
    @property
    def modulus(self) -> Any:
        """λ such that Ψ − ½ Σ λ w² is convex: a number, or an array that broadcasts to w."""

    def value(self, point: np.ndarray, /) -> float: ...

    def minimizer(self, slope: np.ndarray, /) -> np.ndarray:
        """Return the w that minimises ⟨slope, w⟩ + Ψ(w)."""


@dataclass(frozen=True)
class Ridge:
    """Ψ(w) = ½ Σ modulus · w²."""

    modulus: Any

    def value(self, point: np.ndarray) -> float:
        return float(np.vdot(point, self.modulus * point)) / 2

    def minimizer(self, slope: np.ndarray) -> np.ndarray:
        return slope * (-1 / self.modulus)


class DualAverage:
    """An average of planes under φ. With Ψ it is a model under φ + Ψ, whose minimum is a bound."""

    def __init__(self, psi: Regularizer, averaging: Averaging) -> None:
        self.psi, self.averaging = psi, averaging
        self.plane: Plane | None = None
        self.count, self.moved = 0, False

    def set(self, plane: Plane) -> None:
        """Make a plane the average, and find the model's `minimizer` and its minimum, `lower`."""
        self.plane, self.minimizer = plane, self.psi.minimizer(plane.slope)
        dot = float(np.vdot(plane.slope, self.minimizer))
        least = dot / 2 if isinstance(self.psi, Ridge) else dot + self.psi.value(self.minimizer)
        self.lower = plane.intercept + least

    def add(self, new: Plane) -> None:
        """Mix in a plane, whose slope is used up."""
        self.count += 1
        if self.plane is None:
            self.moved = True
            self.set(new)
            return
        rise, turn = new.intercept - self.plane.intercept, new.slope
        turn -= self.plane.slope
        share = 1 / self.count
        if self.averaging == "line-search":  # exact for a ridge, and safe for any Ψ
            gain = rise + float(np.vdot(turn, self.minimizer))
            curvature = float(np.vdot(turn, turn / self.psi.modulus))
            share = gain / max(gain, curvature) if gain > 0 else 0.0
        self.moved = share > 0
        if self.moved:
            turn *= share
            turn += self.plane.slope
            self.set(Plane(self.plane.intercept + share * rise, turn))

    def next_query(self, best: np.ndarray) -> np.ndarray:
        if self.averaging == "uniform" or not self.moved:
            return self.minimizer
        query = self.minimizer - best
        query *= _STRIDE
        query += best
        return query


@dataclass(frozen=True)
class Minimum:
    """lower ≤ min (φ + Ψ) ≤ upper, which is the value at `point`."""

    point: np.ndarray
    upper: float
    lower: float
    converged: bool
    history: list[Round]


def minimize_rda(
    phi: Callable[[np.ndarray], tuple[float, np.ndarray]],
    psi: Regularizer | float,
    start: np.ndarray,
    *,
    tol: float = 0.01,
    absolute_gap: float | None = None,
    max_rounds: int = 10_000,
    averaging: Averaging = "line-search",
) -> Minimum:
    """Minimise φ + Ψ from `start`, with an upper and a lower bound in every round.

    `phi(w)` returns φ(w) and a subgradient. `psi` is a number λ, for (λ/2)‖w‖², or an object with
    `modulus`, `value(w)` and `minimizer(slope)`, the w that minimises ⟨slope, w⟩ + Ψ(w).
    """
    regularizer = Ridge(psi) if isinstance(psi, int | float) else psi
    if averaging not in ("line-search", "uniform") or not np.all(regularizer.modulus > 0):
        raise InputError("averaging must be 'line-search' or 'uniform', and psi's modulus above 0.")

    def measure(point: np.ndarray) -> tuple[float, Plane]:
        value, slope = phi(point)
        slope = np.array(slope, float)
        plane = Plane(float(value - np.vdot(slope, point)), slope)
        return float(value + regularizer.value(point)), plane

    best = np.array(start, float)
    first_value, first_plane = measure(best)
    average = DualAverage(regularizer, averaging)
    average.add(first_plane)
    bounds = Bounds(first_value, upper=first_value, lower=min(first_value, average.lower))

    def play_round() -> None:
        nonlocal best
        query = average.next_query(best)
        value, plane = measure(query)
        if bounds.offer_upper(value):
            best = query
        average.add(plane)
        bounds.offer_lower(average.lower)

    converged = run_rounds(play_round, bounds, StoppingRule(tol, max_rounds, absolute_gap))
    return Minimum(best, bounds.upper, bounds.lower, converged, bounds.history)
