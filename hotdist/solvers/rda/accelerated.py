"""Minimise J(W) = loss + penalty by accelerated, preconditioned dual averaging.

Blocks sum a plane under the hinge loss, smoothed by μ (kernels/smoothing.py). The coordinator adds
the penalty's tangent, less a ridge λ, and gives the plane a weight a. With A the weight of all
planes, L a² = A and t = a / A, it then steps as in Xiao's accelerated RDA (JMLR 11, 2010):

    z      = the minimiser of  the weighted planes + A · ridge + a proximal term in the metric P
           = z + a (P + Aλ)⁻¹ (descent + λ (query − z))
    x      = query + t · (the change of z)
    query  = x + t′ (z − x),  where t′ is the next plane's t

P is in curvature.py, and L follows the curvature that P leaves. A has a ceiling, so that old planes
fade as μ falls. None of this bears on the truth of the bounds. The upper one is J at a query, with
the real hinge. The lower one is the dual objective of an average of the rounds' multipliers, which
is feasible because each of them is.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from hotdist.errors import InputError
from hotdist.execution import Blocks
from hotdist.kernels.acceleration import ColumnSums, Iterates, Metric, absorb, step
from hotdist.kernels.layout import Multipliers
from hotdist.kernels.panels import PackedWeights
from hotdist.kernels.penalty import MEASURE, SUMS_TO_RESIDUALS
from hotdist.solvers.jobs import Repair
from hotdist.solvers.loss import Totals
from hotdist.solvers.problem import MISFIT, Problem, State
from hotdist.solvers.rda.curvature import Curvature, Preconditioner
from hotdist.solvers.rda.smoothed import PlaneSums, SmoothedPlanes
from hotdist.solvers.rounds import StoppingRule
from hotdist.solvers.signs import Signs

# The constants took the fewest rounds on text and image corpora, from a tiny C to 100.
# μ falls until smoothing costs this share of the gap, or this share of the gap that is wanted.
_SHARE_OF_GAP, _SHARE_OF_GOAL = 0.15, 0.6
# It falls by the first factor in a round, or faster while smoothing is most of the gap.
_MU_FALL, _FASTEST_MU_FALL, _MOST_OF_GAP = 0.9, 0.5, 0.7
_LEAST_MU = 1e-15  # gains near 1 cannot differ by less
_LIPSCHITZ_FALL, _LIPSCHITZ_RISE = 0.85, 4.0  # the most in a round
_MOST_RIDGE = 2.0  # Aλ may reach this many times the least of P; more makes W oscillate
_FORGETTING = 2.0  # a plane's share of the lower bound's average, in units of t
_FIRST_STEPS, _FIRST_INTERVAL, _INTERVAL = 12, 3, 12  # between measurements of the curvature
_SIGN_STRIDE = 3.0  # times the root of the stiffness, which bears so much more curvature
_RUNAWAY = 10.0  # a query this many times as bad as W = 0 is given up


@dataclass(frozen=True)
class _Schedule:
    """The numbers that set the length of a step."""

    mu: float = 1.0
    lipschitz: float = 4.0  # L
    least_lipschitz: float = 1.0
    total_weight: float = 0.0  # A
    steps: int = 0

    @property
    def next_weight(self) -> float:
        return (1 + math.sqrt(1 + 4 * self.lipschitz * self.total_weight)) / (2 * self.lipschitz)

    @property
    def next_share(self) -> float:
        return self.next_weight / (self.total_weight + self.next_weight)

    @property
    def measures_curvature(self) -> bool:
        return self.steps % (_FIRST_INTERVAL if self.steps < _FIRST_STEPS else _INTERVAL) == 0

    def sharpened(self, factor: float) -> "_Schedule":
        return replace(self, mu=max(factor * self.mu, _LEAST_MU))

    def following(self, curvature: float) -> "_Schedule":
        """Move L towards the curvature that the last step met."""
        least = max(_LIPSCHITZ_FALL * self.lipschitz, self.least_lipschitz)
        return replace(self, lipschitz=max(least, min(curvature, _LIPSCHITZ_RISE * self.lipschitz)))


@dataclass(frozen=True)
class _Average:
    """The average of the loss's planes. Its fields mean what they do in `Totals`."""

    sums: np.ndarray
    linear: float = 0.0
    rounding: float = 0.0


class AcceleratedSolver:
    def __init__(self, problem: Problem, blocks: Blocks, rule: StoppingRule) -> None:
        self.problem, self.blocks, self.rule = problem, blocks, rule
        panels = problem.loss.panels
        self.bounds, self.signs = problem.first_bounds(), Signs(problem.penalty)
        self.best, self.best_signs = PackedWeights.zeros(panels), self.signs.values
        self.preconditioner, self.schedule = Preconditioner(problem), _Schedule()
        zeros = np.zeros(panels.size, np.float32)
        self.curvature = Curvature(zeros, zeros, np.zeros(len(panels.of_column)))
        self.average, self.last_query = _Average(np.zeros(panels.size)), zeros
        self._go_to(Iterates(zeros, zeros, zeros))

    def state(self) -> State:
        own = {
            "signs": self.signs.values,
            "last_query": self.last_query,
            **self.iterates._asdict(),
            **self.curvature._asdict(),
            **vars(self.average),
            **vars(self.schedule),
        }
        arrays = {name: np.asarray(value) for name, value in own.items()}
        return State(self.bounds.copy(), self.best, self.best_signs, own=arrays)

    def restore(self, state: State) -> None:
        own = state.own
        for name, like in self.state().own.items():  # kernels check no index
            if name not in own or (own[name].shape, own[name].dtype) != (like.shape, like.dtype):
                raise InputError(MISFIT)
        self.bounds, self.best, self.best_signs = state.bounds.copy(), state.best, state.best_signs
        self.signs, self.last_query = Signs(self.problem.penalty, own["signs"]), own["last_query"]
        self.curvature = Curvature(*(own[name] for name in Curvature._fields))
        self.average = _Average(own["sums"], float(own["linear"]), float(own["rounding"]))
        self.schedule = _Schedule(**{name: own[name].item() for name in vars(self.schedule)})
        self._go_to(Iterates(*(own[name] for name in Iterates._fields)))

    def start_near(
        self, weights: PackedWeights | None, multipliers: Mapping[int, Multipliers]
    ) -> None:
        problem = self.problem
        if multipliers:
            totals = self.blocks.run(Repair(problem.loss, problem.threads), multipliers)
            self.signs.fit_to_sums(problem.sweeper, totals, self.bounds)
            self._prove(_Average(totals.sums, totals.linear, totals.rounding))
        if weights is not None:
            if not multipliers:
                self.signs.fit_to_weights(problem.sweeper, weights.unpack(np.float64), self.bounds)
            self._start_at(weights)

    def play_round(self) -> None:
        problem, bounds, schedule = self.problem, self.bounds, self.schedule
        job = SmoothedPlanes(
            problem.loss,
            problem.threads,
            self.query,
            schedule.mu,
            with_moments=schedule.measures_curvature,
            may_round=problem.may_round(bounds),
        )
        plane = self.blocks.run(job, {})
        value = plane.totals.loss + problem.penalty.value(self.products)
        if bounds.offer_upper(value):
            self.best, self.best_signs = self.query, self.signs.values
        smoothing_cost, excess = plane.totals.loss - plane.height, value - bounds.lower
        if not value <= _RUNAWAY * bounds.start:
            self._retreat()
        elif not schedule.steps and smoothing_cost > excess:
            # A warm start is nearer the optimum than this plane would lead, so ask for a sharper.
            self.schedule = schedule.sharpened(excess / smoothing_cost / 2)
        else:
            self._step(plane)
            self._prove(self.average)
            self._lower_mu(smoothing_cost, value - bounds.lower)

    def _go_to(self, iterates: Iterates) -> None:
        problem, self.iterates = self.problem, iterates
        self.query = PackedWeights.pack(iterates.query, problem.loss.panels)
        entries = iterates.query.astype(np.float64)
        self.products = problem.sweeper.sweep(self.signs.factors, entries, MEASURE)[1]

    def _start_at(self, weights: PackedWeights) -> None:
        self.schedule = replace(self.schedule, total_weight=0.0, steps=0)
        entries = weights.unpack()
        self._go_to(Iterates(entries, entries, np.zeros_like(entries)))

    def _retreat(self) -> None:
        """Start again from the best weights. If steps led astray, shorten all later ones."""
        if self.schedule.steps:
            least = min(2 * self.schedule.least_lipschitz, 1e30)
            self.schedule = replace(self.schedule, lipschitz=4 * least, least_lipschitz=least)
        self.signs = Signs(self.problem.penalty, self.best_signs)
        self._start_at(self.best)

    def _step(self, plane: PlaneSums) -> None:
        """Add a plane to the averages, and move to the next query."""
        problem, schedule, totals = self.problem, self.schedule, plane.totals
        panels = problem.loss.panels
        if schedule.measures_curvature:
            measured = Curvature.of(plane.moments, totals.mass, panels)
            if schedule.steps >= _FIRST_STEPS:
                measured.blend_in(self.curvature)
            self.curvature = measured
        # The new L is measured in this metric, so the metric has to take A from the old L.
        expected = schedule.total_weight + schedule.next_weight
        metric = self.preconditioner.metric(self.curvature, totals.mass, schedule.mu, expected)
        stiffness = self.preconditioner.stiffness(schedule.mu)

        # The method of multipliers on the absolute values: the tangent is taken at signs that lean
        # towards those of the products, and the signs then follow at the pace of the weights.
        leaning = self.signs.ahead(self.products, _SIGN_STRIDE * math.sqrt(stiffness))
        now, sums = self._absorb(totals, metric, leaning)
        if schedule.steps:
            schedule = schedule.following(sums.secant(metric, schedule.lipschitz))
        weight, share = schedule.next_weight, schedule.next_share
        ceiling = _MOST_RIDGE * stiffness / self.preconditioner.ridge_share
        total = min(schedule.total_weight + weight, ceiling)
        self.schedule = replace(schedule, total_weight=total, steps=schedule.steps + 1)
        signs = self.signs.values
        self.signs = Signs(problem.penalty, signs + share * (leaning - signs))

        self.last_query, self.query = now.query, PackedWeights.zeros(panels)
        self.iterates = Iterates(np.empty_like(now.query), np.empty_like(now.query), now.descent)
        _, self.products = problem.sweeper.run(
            step,
            self.signs.factors,
            metric,
            sums.along_means(metric),
            (weight, share, self.schedule.next_share),
            now,
            self.iterates,
            self.query,
        )

    def _absorb(
        self, totals: Totals, metric: Metric, signs: np.ndarray
    ) -> tuple[Iterates, ColumnSums]:
        """Use up `totals` to update the lower bound's average, and find the query's descent."""
        sweeper, old, last = self.problem.sweeper, self.average, self.iterates
        factors = self.problem.penalty.factors_at(signs)
        share = min(1.0, _FORGETTING * self.schedule.next_share)
        now = last._replace(descent=np.empty_like(last.descent))

        def absorb_tiles(edges: np.ndarray) -> np.ndarray:
            return absorb(
                factors,
                sweeper.tiling,
                edges,
                totals.sums,
                old.sums,
                share,
                metric,
                now,
                self.last_query,
                last.descent,
            )

        sums = ColumnSums(*np.sum(sweeper.each_share(absorb_tiles), axis=0).T)
        self.average = _Average(
            totals.sums,
            old.linear + share * (totals.linear - old.linear),
            old.rounding + share * (totals.rounding - old.rounding),
        )
        return now, sums

    def _prove(self, average: _Average) -> None:
        """Offer the dual objective of some multipliers, scaled down where that raises it."""
        problem = self.problem
        quadratic, _ = problem.sweeper.sweep(self.signs.factors, average.sums, SUMS_TO_RESIDUALS)
        quadratic = problem.before_rounding(quadratic, average.rounding)
        scale = average.linear / quadratic if quadratic > average.linear else 1.0
        self.bounds.offer_lower(scale * average.linear - scale**2 * quadratic / 2)

    def _lower_mu(self, smoothing_cost: float, excess: float) -> None:
        """`excess` is how far J at the last query was above the lower bound."""
        bounds = self.bounds
        goal = self.rule.sufficient_upper(bounds) - bounds.lower
        allowed = max(_SHARE_OF_GAP * (bounds.upper - bounds.lower), _SHARE_OF_GOAL * goal)
        if smoothing_cost > allowed:
            fall = min(max(_MOST_OF_GAP * excess / smoothing_cost, _FASTEST_MU_FALL), _MU_FALL)
            self.schedule = self.schedule.sharpened(max(fall, allowed / smoothing_cost))
