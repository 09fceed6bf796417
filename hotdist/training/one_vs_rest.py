"""Fit one-vs-rest: its classifiers as independent subproblems, and their weights as a scorer."""

import logging
import math
import time
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from hotdist.execution import Blocks, describe_bytes, release_freed_memory
from hotdist.kernels.lanes import LANES
from hotdist.kernels.panel_weights import count_weights, scatter
from hotdist.model.model import Model
from hotdist.model.scorer import Scorer
from hotdist.objective.scopes import Scopes
from hotdist.solvers.loss import HeldOut, LoadedShard
from hotdist.solvers.one_vs_rest.blocks import solve_in_rounds
from hotdist.solvers.one_vs_rest.certificate import Certificate, Goal, SparsePanel
from hotdist.solvers.one_vs_rest.loss import SquaredHinge, panels_of
from hotdist.solvers.one_vs_rest.panels import PanelSolver
from hotdist.solvers.rounds import Bounds
from hotdist.training.checkpoints import Checkpoints
from hotdist.training.independent import solve_all
from hotdist.training.loaded_rows import WORTH_TELLING_BYTES, LoadedRows
from hotdist.training.plan import FitPlan
from hotdist.training.result import Fit, OnRound
from hotdist.training.subproblems import Solution, Subproblem, compact
from hotdist.training.tiers import choose_scopes, make_tiers, reshared

logger = logging.getLogger(__name__)

# A subproblem has panels for about this many non-zeros in all, a tenth of a second's work. Fewer
# would balance workers better, but each subproblem prepares its rows anew.
_NONZEROS_PER_SUBPROBLEM = 2_000_000
_BYTES_PER_ROW, _BYTES_PER_FEATURE = 112, 400  # of `PanelSolver`, besides the rows themselves
# The weights that pruning leaves a classifier, for each non-zero of its rows and of all features.
_KEPT_PER_NONZERO, _KEPT_SHARE, _BYTES_PER_WEIGHT = 0.05, 0.25, 8


def fit_one_vs_rest(
    session: LoadedRows,
    plan: FitPlan,
    held_out: HeldOut | None,
    start: Fit | Model | None,
    on_round: OnRound | None,
    checkpoints: Checkpoints | None,
) -> Fit:
    started, settings, input_map = time.perf_counter(), plan.settings, session.input_map
    if isinstance(start, Model):
        logger.warning("--warm-start has no effect with --method one-vs-rest.")
    scopes = choose_scopes(session, plan, held_out)
    loss = _loss(session, plan, scopes, held_out)
    subproblems = _subproblems(session, plan, scopes, loss.label_spans)
    if session.is_first_fit():
        _tell_memory(session, subproblems)
    goal = Goal(plan.rule, sum(each.start for each in subproblems), settings.prune)
    solutions, bounds = solve_all(
        session.runner,
        session.source,
        subproblems,
        _Solver(loss, goal, settings.seed),
        plan.rule,
        settings.threads,
        checkpoints,
        on_round,
    )
    firsts = [each.detail.first for each in subproblems]
    weights = _gather(solutions, firsts, (len(scopes.columns), input_map.width))
    tiers = make_tiers(scopes, settings.ancestor_share)
    scorer = Scorer(scopes.tree, "leaf", input_map, weights, tiers=tiers)
    seconds = time.perf_counter() - started - bounds.loading_seconds
    return Fit(plan, held_out, scorer, bounds, seconds)


def _tell_memory(session: LoadedRows, subproblems: list[Subproblem]) -> None:
    rows = sum(session.source.shard_bytes) + max(each.working_bytes for each in subproblems)
    weights, width = 0.0, session.input_map.width
    for each in subproblems:
        nonzeros = each.cost / len(panels_of(each.detail.spans))
        weights += len(each.detail.spans) * min(_KEPT_PER_NONZERO * nonzeros, _KEPT_SHARE * width)
    if rows + _BYTES_PER_WEIGHT * weights > WORTH_TELLING_BYTES:
        logger.info(
            "Training needs about %s of memory on a worker that keeps all the rows, and roughly %s "
            "for the model, or less with --prune.",
            describe_bytes(rows),
            describe_bytes(_BYTES_PER_WEIGHT * weights),
        )


def with_ancestor_share(fitted: Fit, share: float) -> Fit:
    """Change the share of a fit that had one above 0. Its weights and bounds stay as they are."""
    plan, scorer = fitted.plan, fitted.scorer
    assert scorer.tiers
    tiers = reshared(scorer.tiers, scorer.tree, share / plan.settings.ancestor_share)
    settings = plan.settings.model_copy(update={"ancestor_share": share})
    return replace(
        fitted, plan=replace(plan, settings=settings), scorer=replace(scorer, tiers=tiers)
    )


@dataclass(frozen=True)
class _Classifiers:
    first: int
    spans: np.ndarray


@dataclass(frozen=True)
class _Solver:
    loss: SquaredHinge
    goal: Goal
    seed: int

    def solve(self, subproblem: Subproblem, shard: LoadedShard) -> Solution:
        features = np.arange(self.loss.width, dtype=np.int32)
        if subproblem.labels is not None:
            shard, features = compact(shard, self.loss.width)
        terms, labels = self.loss.terms(shard), self.loss.labels(shard)
        solver = PanelSolver(terms, len(features), labels, self.goal, self._seed(subproblem))
        return _solution(
            [solver.solve(each) for each in panels_of(subproblem.detail.spans)], features
        )

    def solve_in_rounds(self, subproblem: Subproblem, blocks: Blocks) -> Solution:
        panels = panels_of(subproblem.detail.spans)
        found = solve_in_rounds(blocks, self.loss, panels, self.goal, self._seed(subproblem))
        return _solution(found, np.arange(self.loss.width, dtype=np.int32))

    def _seed(self, subproblem: Subproblem) -> int:
        return int(np.random.default_rng([self.seed, subproblem.detail.first]).integers(2**62))


def _solution(found: list[Certificate], features: np.ndarray) -> Solution:
    start, upper, lower = np.sum(
        [(c.bounds.start, c.bounds.upper, c.bounds.lower) for c in found], 0
    )
    sweeps = math.ceil(max(panel.sweeps for panel in found))
    rows, masks, values = zip(*(panel.best for panel in found), strict=True)
    arrays = {
        "features": features[np.concatenate(rows)].astype(np.int32),
        "masks": np.concatenate(masks),
        "values": np.concatenate(values),
        "sizes": np.array([(len(a), len(b)) for a, b in zip(rows, values, strict=True)]),
    }
    return Solution(Bounds(float(start), float(upper), float(lower)), arrays, sweeps)


def _panels(solution: Solution) -> list[SparsePanel]:
    arrays, cuts = solution.arrays, np.cumsum(solution.arrays["sizes"], axis=0)[:-1]
    features, masks = (
        np.split(arrays["features"], cuts[:, 0]),
        np.split(arrays["masks"], cuts[:, 0]),
    )
    return list(map(SparsePanel, features, masks, np.split(arrays["values"], cuts[:, 1])))


def _gather(
    solutions: list[Solution | None], firsts: list[int], shape: tuple[int, int]
) -> sp.csc_array:
    """Write the weights straight into their matrix. A subproblem with no solution has none."""
    solved = [(first, each) for first, each in zip(firsts, solutions, strict=True) if each]
    starts = np.zeros(shape[1] + 1, np.int64)
    for _, solution in solved:
        count_weights(solution.arrays["features"], solution.arrays["masks"], starts[1:])
    starts = np.cumsum(starts)
    if _BYTES_PER_WEIGHT * starts[-1] > WORTH_TELLING_BYTES:
        release_freed_memory()
    classifiers, values = np.empty(starts[-1], np.int32), np.empty(starts[-1], np.float32)
    places = starts.copy()
    for first, solution in solved:
        for place, panel in enumerate(_panels(solution)):
            scatter(*panel, first + LANES * place, places, classifiers, values)
    if starts[-1] < 2**31:  # or SciPy would widen the classifiers to match
        starts = starts.astype(np.int32)
    return sp.csc_array((values, classifiers, starts), shape)


def _loss(
    session: LoadedRows, plan: FitPlan, scopes: Scopes, held_out: HeldOut | None
) -> SquaredHinge:
    data, input_map, tree = session.data, session.input_map, scopes.tree
    columns = tree.label_columns(len(data.taxonomy))
    spans = np.where(columns[:, None] >= 0, scopes.column_spans[columns], (0, len(tree) + 1))
    # A single label above the leaves does not say which of those below it the row has.
    open_to = np.where(columns >= 0, spans[:, 1], 0) * (not data.multi_label)
    return SquaredHinge(
        input_map.width,
        input_map.n_dense,
        np.column_stack([spans, open_to]).astype(np.int32),
        plan.label_costs,
        held_out,
        data.taxonomy if data.multi_label and plan.settings.class_weight else None,
    )


def _subproblems(
    session: LoadedRows, plan: FitPlan, scopes: Scopes, label_spans: np.ndarray
) -> list[Subproblem]:
    """They depend on the data alone, so that a run can be resumed on another cluster."""
    data, input_map = session.data, session.input_map
    costs, in_order = plan.label_costs * data.label_weights, np.argsort(label_spans[:, 0])
    ranges = np.searchsorted(label_spans[in_order, 0], scopes.spans[scopes.groups])
    found = []
    for scope in range(len(scopes)):
        labels, n_rows, cost = None, session.n_rows, costs.sum()
        if scope:
            labels = in_order[slice(*ranges[scope - 1])]
            labels = np.sort(
                labels[label_spans[labels, 1] <= scopes.spans[scopes.groups[scope - 1], 1]]
            )
            n_rows, cost = min(n_rows, data.label_counts[labels].sum()), costs[labels].sum()
        nonzeros = max(n_rows, 1) * session.row_size
        working = _BYTES_PER_ROW * n_rows + _BYTES_PER_FEATURE * min(input_map.width, nonzeros)
        step = LANES * max(1, int(_NONZEROS_PER_SUBPROBLEM / nonzeros))
        for first in range(scopes.starts[scope], scopes.starts[scope + 1], step):
            spans = scopes.spans[first : min(first + step, scopes.starts[scope + 1])]
            found.append(
                Subproblem(
                    name=f"classifiers-{first}",
                    labels=labels,
                    cost=nonzeros * len(panels_of(spans)),
                    start=float(cost * len(spans)),
                    detail=_Classifiers(first, spans),
                    working_bytes=int(working),
                )
            )
    return found
