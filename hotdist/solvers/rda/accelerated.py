"""Minimise J(W) = loss + penalty by accelerated, preconditioned dual averaging.

Blocks sum a plane under the hinge loss, smoothed by μ (kernels/smoothing.py). The coordinator adds
the penalty's tangent, less a ridge λ, and gives the plane a weight a. With A the weight of all
planes, L a² = A and t = a / A, it then steps as in Xiao's accelerated RDA (JMLR 11, 2010):

    z      = the minimiser of  the weighted planes + A · ridge + a proximal term in the metric P
           = z + a (P + Aλ)⁻¹ (descent + λ (query − z))
    x      = query + t · (the change of z)
    query  = x + t′ (z − x),  where t′ is the next plane's t

`Curvature` gives P, and L follows the curvature that P leaves. A has a ceiling, so that old planes
fade as μ falls. None of this bears on the truth of the bounds. The upper one is J at a query, with
the real hinge. The lower one is the dual objective of an average of the rounds' multipliers, which
is feasible because each of them is.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from hotdist.errors import InputError
from hotdist.execution import Block, Blocks
from hotdist.kernels.acceleration import ColumnSums, Iterates, Metric, absorb, step
from hotdist.kernels.layout import Multipliers
from hotdist.kernels.panels import PackedWeights, Panels
from hotdist.kernels.penalty import MEASURE, SUMS_TO_RESIDUALS
from hotdist.kernels.smoothing import Moments, add_smoothed_planes
from hotdist.solvers.jobs import Job, ShardBatch, by_class
from hotdist.solvers.loss import Totals
from hotdist.solvers.problem import MISFIT, Problem, Solver, State
from hotdist.solvers.rounds import StoppingRule
from hotdist.solvers.sweeps import Signs

_SHARE_OF_ROWS = 0.25  # of their memory, which the threads' own sums may take

_FLOOR = 0.1  # of a typical row's cost · ‖x‖², for the features that no bending row has yet
_CENTRING = 0.99  # a little of the mean stays on the diagonal, to cover its rounding
_MEAN_SHARE = 0.5  # of the mean's curvature; the estimate of L covers the rest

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


@dataclass
class PlaneSums:
    """The sum of some rows' planes. Its size depends on the weights alone."""

    totals: Totals
    height: float  # of the plane at the weights that were sent; smoothing put it below the loss
    moments: Moments

    def __add__(self, other: "PlaneSums") -> "PlaneSums":
        moments = Moments(*map(np.add, self.moments, other.moments))
        return PlaneSums(self.totals + other.totals, self.height + other.height, moments)


@dataclass(frozen=True)
class SmoothedPlanes(Job):
    """A block's job. Each thread sums a slice of every shard into arrays of its own: no race."""

    weights: PackedWeights
    mu: float
    with_moments: bool
    may_round: bool  # see `Totals`

    def __call__(self, block: Block, _: object) -> PlaneSums:
        parts = [self._zero()]
        part_bytes = sum(array.nbytes for array in (parts[0].totals.sums, *parts[0].moments))

        def add_batch(batch: ShardBatch) -> None:
            # The room that is kept for loading a shard is free while the rows are summed.
            row_bytes = sum(shard.nbytes for shard in batch.shards.values())
            room = block.source.loading_bytes + _SHARE_OF_ROWS * row_bytes
            threads = min(batch.threads, 1 + int(room // part_bytes))
            parts.extend(self._zero() for _ in range(threads - len(parts)))
            batch.each(partial(self._add_slices, batch, threads), range(threads), parts)

        self.each_batch(block, add_batch)
        total = sum(parts[1:], parts[0])
        total.totals.blocks, total.totals.may_round = 1, self.may_round
        return total

    def _zero(self) -> PlaneSums:
        panels = self.loss.panels
        sums, squares = np.zeros((2, panels.size if self.with_moments else 0), np.float32)
        moments = Moments(np.zeros(len(panels.of_column)), sums, squares)
        return PlaneSums(Totals.zero(self.loss), 0.0, moments)

    def _add_slices(self, batch: ShardBatch, threads: int, thread: int, part: PlaneSums) -> None:
        tree, totals = self.loss.constraints, part.totals
        for examples in batch.examples:
            size = len(examples.costs) // examples.per_row
            order = by_class(examples, size * thread // threads, size * (thread + 1) // threads)
            loss, linear, height = add_smoothed_planes(
                examples, order, self.weights, tree, self.mu, totals.sums, totals.mass, part.moments
            )
            totals.loss += loss
            totals.linear += linear
            part.height += height


class Curvature(NamedTuple):
    """An estimate of each column's Σ cost · x xᵀ, over the rows on which its smoothed hinge bends.

    Over μ, that is the loss's curvature. The rows' mean is by far its steepest direction, so it
    gets a term of its own, and what is left is taken to be diagonal.
    """

    variances: np.ndarray  # float32, over the panels' entries
    means: np.ndarray  # float32, over the panels' entries
    mass: np.ndarray  # of the multipliers on each column, when the others were measured

    @classmethod
    def of(cls, moments: Moments, mass: np.ndarray, panels: Panels) -> Self:
        """Centre the moments, which are used up."""
        counts, means, variances = moments
        factors = 1 / np.sqrt(np.maximum(counts, 1e-30), dtype=np.float32)
        means *= np.repeat(factors, panels.heights[panels.of_column])
        variances -= _CENTRING * means * means
        return cls(np.maximum(variances, 0, out=variances), means, mass.copy())


class Preconditioner:
    """Makes a round's metric from the curvature, the smoothing and the penalty."""

    def __init__(self, problem: Problem) -> None:
        statistics, tree = problem.statistics, problem.loss.constraints
        mean_cost = problem.loss.label_costs @ statistics.label_weights / statistics.rows
        self.row_curvature = mean_cost * (statistics.mean_squares.sum() or 1.0)
        self.diagonal = problem.penalty.diagonal
        self.ridge_share = problem.penalty.convex_share(self.diagonal)
        self.ridge = self.ridge_share * self.diagonal
        self.groups = tree.parents + 1
        # Between leaves, only the top group is on every path.
        self.has_common_part = (tree.parents < 0) | (not tree.among_leaves)

    def stiffness(self, mu: float) -> float:
        """Return how many times the penalty's diagonal the metric is, at the least."""
        return float(1 + _FLOOR * self.row_curvature / mu / self.diagonal.max())

    def metric(self, curvature: Curvature, mass: np.ndarray, mu: float, weight: float) -> Metric:
        """Return P + Aλ, given the `mass` of this round's multipliers and the `weight` A."""
        # A step that overshoots wakes many rows on a column, whose next step must be shorter.
        growth = (mass + self.row_curvature) / (curvature.mass + self.row_curvature)
        scales = np.maximum(growth, 1) / mu
        floors = _FLOOR * self.row_curvature * scales + self.diagonal + weight * self.ridge
        common = self.has_common_part
        return Metric(
            curvature.variances,
            curvature.means,
            scales,
            _MEAN_SHARE * scales,
            floors,
            self.ridge,
            common_shares=np.where(common, self.ridge / self._group_sums(self.ridge), 0),
            common_steps=np.where(common, 1 / self._group_sums(floors), 0),
        )

    def _group_sums(self, per_column: np.ndarray) -> np.ndarray:
        return np.bincount(self.groups, per_column)[self.groups]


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

    def with_mu_times(self, factor: float) -> "_Schedule":
        return replace(self, mu=max(factor * self.mu, _LEAST_MU))

    def following(self, curvature: float) -> "_Schedule":
        """Move L towards the curvature that the last step met."""
        least = max(_LIPSCHITZ_FALL * self.lipschitz, self.least_lipschitz)
        return replace(self, lipschitz=max(least, min(curvature, _LIPSCHITZ_RISE * self.lipschitz)))


class AcceleratedSolver(Solver):
    def __init__(self, problem: Problem, blocks: Blocks, rule: StoppingRule) -> None:
        super().__init__(problem, blocks)
        self.rule, self.schedule = rule, _Schedule()
        self.preconditioner = Preconditioner(problem)
        self.average = Totals.zero(problem.loss)  # of the loss's planes, for the lower bound
        self.last_query = zeros = np.zeros(problem.loss.panels.size, np.float32)
        self.curvature = Curvature(zeros, zeros, np.zeros(len(problem.penalty.diagonal)))
        self._go_to(Iterates(zeros, zeros, zeros))

    def _own_state(self) -> dict[str, np.ndarray | float]:
        return {
            "last_query": self.last_query,
            **self.iterates._asdict(),
            **self.curvature._asdict(),
            **{name: getattr(self.average, name) for name in ("sums", "linear", "rounding")},
            **vars(self.schedule),
        }

    def restore(self, state: State) -> None:
        own = state.own
        for name, like in self.state().own.items():  # kernels check no index
            if name not in own or (own[name].shape, own[name].dtype) != (like.shape, like.dtype):
                raise InputError(MISFIT)
        super().restore(state)
        self.last_query = own["last_query"]
        self.curvature = Curvature(*(own[name] for name in Curvature._fields))
        linear, rounding = float(own["linear"]), float(own["rounding"])
        self.average = replace(self.average, sums=own["sums"], linear=linear, rounding=rounding)
        self.schedule = _Schedule(**{name: own[name].item() for name in vars(self.schedule)})
        self._go_to(Iterates(*(own[name] for name in Iterates._fields)))

    def start_near(
        self, weights: PackedWeights | None, multipliers: Mapping[int, Multipliers]
    ) -> None:
        problem = self.problem
        if multipliers:
            totals = self._repair(multipliers)
            self.signs.fit_to_sums(problem.sweeper, totals, self.bounds)
            self._prove(totals)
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
        if not value <= _RUNAWAY * bounds.at_zero:
            self._retreat()
        elif not schedule.steps and smoothing_cost > excess:
            # A warm start is nearer the optimum than this plane would lead, so lower μ first.
            self.schedule = schedule.with_mu_times(excess / smoothing_cost / 2)
        else:
            self._step(plane)
            self._prove(self.average)
            self._lower_mu(smoothing_cost, value - bounds.lower)

    def _go_to(self, iterates: Iterates) -> None:
        """Take up these iterates, with the packed query and its products."""
        self.iterates = iterates
        self.query = PackedWeights.pack(iterates.query, self.problem.loss.panels)
        entries = iterates.query.astype(np.float64)
        self.products = self.problem.sweeper.sweep(self.signs.factors, entries, MEASURE)[1]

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
                # Few rows bend on a rare class, so one estimate alone is noisy.
                for new, earlier in zip(measured, self.curvature, strict=True):
                    new += earlier
                    new /= 2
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
        factors, along_means = self.signs.factors, sums.along_means(metric)
        strides = weight, share, self.schedule.next_share
        _, self.products = problem.sweeper.run(
            step, factors, metric, along_means, strides, now, self.iterates, self.query
        )

    def _absorb(
        self, totals: Totals, metric: Metric, signs: np.ndarray
    ) -> tuple[Iterates, ColumnSums]:
        """Use up `totals` to update the lower bound's average, and find the query's descent."""
        old, factors = self.average, self.problem.penalty.factors_at(signs)
        share = min(1.0, _FORGETTING * self.schedule.next_share)
        last = self.iterates._replace(query=self.last_query)
        now = self.iterates._replace(descent=np.empty_like(last.descent))
        by_column, _ = self.problem.sweeper.run(
            absorb, factors, totals.sums, old.sums, share, metric, now, last
        )
        linear = old.linear + share * (totals.linear - old.linear)
        rounding = old.rounding + share * (totals.rounding - old.rounding)
        self.average = replace(totals, linear=linear, rounding=rounding)
        return now, ColumnSums(*by_column.T)

    def _prove(self, average: Totals) -> None:
        """Offer the dual objective of some multipliers, scaled down where that raises it."""
        problem = self.problem
        quadratic, _ = problem.sweeper.sweep(self.signs.factors, average.sums, SUMS_TO_RESIDUALS)
        quadratic = problem.before_rounding(quadratic, average.rounding)
        scale = average.linear / quadratic if quadratic > average.linear else 1.0
        self.bounds.offer_lower(scale * average.linear - scale**2 * quadratic / 2)

    def _lower_mu(self, smoothing_cost: float, excess: float) -> None:
        """Lower μ if it costs too much. `excess` is J at the last query less the lower bound."""
        bounds = self.bounds
        goal = self.rule.sufficient_upper(bounds) - bounds.lower
        allowed = max(_SHARE_OF_GAP * (bounds.upper - bounds.lower), _SHARE_OF_GOAL * goal)
        if smoothing_cost > allowed:
            fall = min(max(_MOST_OF_GAP * excess / smoothing_cost, _FASTEST_MU_FALL), _MU_FALL)
            self.schedule = self.schedule.with_mu_times(max(fall, allowed / smoothing_cost))
