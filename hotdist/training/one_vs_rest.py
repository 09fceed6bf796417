"""Split one-vs-rest into subproblems, each of which is a run of one scope's classifiers."""

import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from hotdist.execution import Blocks
from hotdist.kernels.vectors import LANES
from hotdist.lazy_sparse import SparseArrays
from hotdist.model.model import Model
from hotdist.model.scorer import Scorer
from hotdist.model.weights import Run
from hotdist.objective.scopes import Scopes
from hotdist.solvers.loss import LoadedShard
from hotdist.solvers.one_vs_rest.blocks import solve_in_rounds
from hotdist.solvers.one_vs_rest.certificate import Certificate, Goal
from hotdist.solvers.one_vs_rest.loss import SquaredHinge, panels_of
from hotdist.solvers.one_vs_rest.panels import PanelSolver
from hotdist.solvers.rounds import Bounds
from hotdist.training.request import FitRequest
from hotdist.training.result import Fit
from hotdist.training.subproblems import Solution, Split, Subproblem
from hotdist.training.tiers import choose_scopes, reshared, tier_layout

logger = logging.getLogger(__name__)

# A subproblem has panels for about this many non-zeros in all, a tenth of a second's work. Fewer
# would balance workers better, but each subproblem prepares its rows anew.
_NONZEROS_PER_SUBPROBLEM = 2_000_000
_BYTES_PER_ROW, _BYTES_PER_FEATURE = 112, 400  # of `PanelSolver`, besides the rows themselves
# The weights that pruning leaves a classifier, for each non-zero of its rows and of all features.
_KEPT_PER_NONZERO, _KEPT_SHARE = 0.05, 0.25
_BYTES_PER_WEIGHT = 8


def split(request: FitRequest) -> Split:
    """Choose the classifiers and their scopes, and cut each scope into subproblems."""
    loaded, plan = request.loaded, request.plan
    if isinstance(request.start, Model):
        logger.warning("--warm-start has no effect with --method %s.", plan.settings.method)
    scopes = choose_scopes(loaded, plan, request.held_out)
    loss = _loss(request, scopes)
    subproblems, n_weights = _subproblems(request, scopes, loss.label_spans)
    working = max(each.working_bytes for each in subproblems)
    loaded.tell_memory(_BYTES_PER_WEIGHT * n_weights + working)
    goal = Goal(plan.rule, sum(each.start for each in subproblems), plan.settings.prune)

    def scorer_of(solutions: dict[Subproblem, Solution]) -> Scorer:
        runs = [_run(each, solutions.pop(each)) for each in list(solutions)]
        layout = tier_layout(scopes, plan.settings.ancestor_share)
        return Scorer.from_runs(layout, loaded.input_map, runs)

    return Split(subproblems, _Solver(loss, scopes.spans, goal, plan.settings.seed), scorer_of)


def with_ancestor_share(fitted: Fit, share: float) -> Fit:
    """Change the share of a fit that had one above 0. Its weights and bounds stay as they are."""
    plan, scorer = fitted.plan, fitted.scorer
    layout = reshared(scorer.layout, share / plan.settings.ancestor_share)
    plan = plan.with_settings(ancestor_share=share)
    return replace(fitted, plan=plan, scorer=replace(scorer, layout=layout))


def _loss(request: FitRequest, scopes: Scopes) -> SquaredHinge:
    """State the loss, in which each label is a span of the tree."""
    data, input_map, plan = request.loaded.data, request.loaded.input_map, request.plan
    columns = scopes.tree.label_columns(len(data.taxonomy))
    has_column = columns >= 0
    spans = np.where(has_column[:, None], scopes.column_spans[columns], (0, len(scopes.tree) + 1))
    # A single label above the leaves does not say which of those below it the row has.
    open_until = np.where(has_column & (not data.multi_label), spans[:, 1], 0)
    return SquaredHinge(
        input_map.width,
        input_map.n_dense,
        np.column_stack([spans, open_until]).astype(np.int32),
        plan.label_costs,
        request.held_out,
        data.taxonomy if data.multi_label and plan.settings.class_weight else None,
    )


def _subproblems(
    request: FitRequest, scopes: Scopes, label_spans: np.ndarray
) -> tuple[list[Subproblem], float]:
    """Return the subproblems, and about how many weights pruning will leave them."""
    loaded = request.loaded
    all_rows, row_size, width = loaded.n_rows, loaded.row_size, loaded.input_map.width
    costs = request.plan.label_costs * loaded.data.label_weights
    subproblems = []
    n_weights = 0.0
    for scope, labels in enumerate(_labels_of_scopes(scopes, label_spans)):
        if labels is None:
            n_rows, cost = all_rows, costs.sum()
        else:
            n_rows = min(all_rows, loaded.data.label_counts[labels].sum())
            cost = costs[labels].sum()
        nonzeros = max(n_rows, 1) * row_size
        working = _BYTES_PER_ROW * n_rows + _BYTES_PER_FEATURE * min(width, nonzeros)
        in_scope = range(scopes.starts[scope], scopes.starts[scope + 1])
        n_weights += len(in_scope) * min(_KEPT_PER_NONZERO * nonzeros, _KEPT_SHARE * width)
        step = LANES * max(1, int(_NONZEROS_PER_SUBPROBLEM / nonzeros))
        for place in range(0, len(in_scope), step):
            classifiers = in_scope[place : place + step]
            subproblems.append(
                Subproblem(
                    name=f"classifiers-{classifiers.start}",
                    labels=labels,
                    cost=nonzeros * math.ceil(len(classifiers) / LANES),
                    start=float(cost * len(classifiers)),
                    detail=classifiers,
                    working_bytes=int(working),
                )
            )
    return subproblems, n_weights


def _labels_of_scopes(scopes: Scopes, label_spans: np.ndarray) -> Iterator[np.ndarray | None]:
    """Yield the labels within each scope. The first has all rows, for which None stands."""
    yield None
    in_order = np.argsort(label_spans[:, 0])
    spans = scopes.spans[scopes.groups]
    places = np.searchsorted(label_spans[in_order, 0], spans)
    for (first, stop), span_end in zip(places, spans[:, 1], strict=True):
        begin_within = in_order[first:stop]
        yield np.sort(begin_within[label_spans[begin_within, 1] <= span_end])


@dataclass(frozen=True, eq=False)
class _Solver:
    """Implements `SubproblemSolver`. A subproblem's `detail` is the range of its classifiers."""

    loss: SquaredHinge
    spans: np.ndarray  # of all the classifiers
    goal: Goal
    seed: int

    def solve(self, subproblem: Subproblem, shard: LoadedShard, features: np.ndarray) -> Solution:
        terms, labels = self.loss.terms(shard), self.loss.labels(shard)
        solver = PanelSolver(terms, len(features), labels, self.goal, self._seed(subproblem))
        found = [solver.solve(panel) for panel in panels_of(self.spans[subproblem.detail])]
        return _solution(found, features)

    def solve_in_rounds(self, subproblem: Subproblem, blocks: Blocks) -> Solution:
        panels = panels_of(self.spans[subproblem.detail])
        found = solve_in_rounds(blocks, self.loss, panels, self.goal, self._seed(subproblem))
        return _solution(found, np.arange(self.loss.width))

    def _seed(self, subproblem: Subproblem) -> int:
        return int(np.random.default_rng([self.seed, subproblem.detail.start]).integers(2**62))


def _solution(found: list[Certificate], features: np.ndarray) -> Solution:
    """Join panels of sixteen into the form that the model holds, so that workers share that job."""
    runs = []
    for place, certificate in enumerate(found):
        rows, masks, values = certificate.best
        runs.append(Run.from_masks(LANES * place, features[rows].astype(np.int32), masks, values))
    run = Run.joined(runs)
    terms = [(each.bounds.start, each.bounds.upper, each.bounds.lower) for each in found]
    bounds = Bounds(*np.sum(terms, axis=0).tolist())
    sweeps = math.ceil(max(each.sweeps for each in found))
    return Solution(bounds, {"support": run.support, **run.rows._asdict()}, sweeps)


def _run(subproblem: Subproblem, solution: Solution) -> Run:
    arrays = solution.arrays
    rows = SparseArrays(arrays["starts"], arrays["indices"], arrays["values"])
    return Run(subproblem.detail.start, arrays["support"], rows)
