"""Split one-vs-rest: its tree into tiers of scopes, and their classifiers into subproblems.

A large tree is cut into *groups* of leaves, each with a classifier of its own. A *scope* is the
classifiers that see the same rows: those at the top, or those within one group. It becomes a panel
of the model. With the columns in depth-first order, what lies below a node or a group is a range,
its *span*. A *lender* is an ancestor whose score is added, in part, to those of its leaves.
"""

import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from hotdist import storage
from hotdist.dataset.rows import TrainingData
from hotdist.execution import Blocks
from hotdist.kernels.vectors import LANES
from hotdist.lazy_sparse import SparseRows
from hotdist.model.layout import Layout
from hotdist.model.model import Model
from hotdist.model.parts import HELD_OUT
from hotdist.model.scorer import Scorer
from hotdist.objective.scopes import Scopes, order_siblings, wide_siblings
from hotdist.objective.tree import TOP, ColumnTree
from hotdist.solvers.loss import HeldOut, LoadedShard
from hotdist.solvers.one_vs_rest.blocks import solve_in_rounds
from hotdist.solvers.one_vs_rest.bundles import (
    BundleSolver,
    Certificate,
    Goal,
    SquaredHinge,
    bundles_of,
    join_bundles,
)
from hotdist.solvers.rounds import Bounds
from hotdist.training.loaded_rows import LoadedRows
from hotdist.training.parts import MOST_IN_ONE_FILE, PanelJoiner
from hotdist.training.plan import FitPlan
from hotdist.training.result import Fit, Solution
from hotdist.training.subproblems import FitRequest, Split, Subproblem

logger = logging.getLogger(__name__)

# A subproblem has bundles for about this many non-zeros in all, a tenth of a second's work. Fewer
# would balance workers better, but each subproblem prepares its rows anew.
_NONZEROS_PER_SUBPROBLEM = 2_000_000
_BYTES_PER_ROW, _BYTES_PER_FEATURE = 112, 400  # of `BundleSolver`, besides the rows themselves
# The weights that pruning leaves a classifier, for each non-zero of its rows and of all features.
_KEPT_PER_NONZERO, _KEPT_SHARE = 0.05, 0.25
_TIGHT_GAP = 1e-3  # leaves little room to prune
_BYTES_PER_WEIGHT = 8

# Accuracy hardly changes from 100 to 500. Smaller groups give a smaller model and faster answers,
# but more classifiers that see many rows.
GROUP_SIZE = 100
# One tier is a little more accurate, and its cost grows with leaves × rows.
FEW_LEAVES, _MOST_LEAVES, _MOST_PAIRS = 300, 2_000, 100_000_000
_GROUP_SHARE = 1.5  # of a group's score in those of its leaves; 1.5 to 2.5 are equally accurate
_NONZEROS_FOR_MEANS = 20_000_000  # more would place rare siblings better, and cost memory here


def split(request: FitRequest) -> Split:
    """Choose the classifiers and their scopes, and cut each scope into subproblems."""
    loaded, plan = request.loaded, request.plan
    if isinstance(request.warm_start, Model):
        logger.warning("--warm-start has no effect with --method %s.", plan.settings.method)
    scopes = _choose_scopes(loaded, plan, request.held_out)
    loss = _loss(request, scopes)
    subproblems, n_weights = _subproblems(request, scopes, loss.label_spans)
    working = max(each.working_bytes for each in subproblems)
    input_map, weight_bytes = loaded.input_map, _BYTES_PER_WEIGHT * n_weights
    joiner = PanelJoiner(scopes.starts.astype(np.int32), input_map.width, input_map.n_dense)
    # The estimate may be too low, and parts that prove small are gathered into one file.
    if (folder := loaded.parts_folder) and len(scopes) > 1 and weight_bytes > MOST_IN_ONE_FILE / 2:
        folder = storage.join(folder, HELD_OUT) if request.held_out else folder
        joiner = joiner.writing_to(folder, loaded.runner)
    if not request.held_out:
        loaded.tell_memory(working if joiner.folder else working + weight_bytes)
    goal = Goal(plan.stopping, sum(each.at_zero for each in subproblems), plan.settings.prune)

    def join(solutions: dict[Subproblem, Solution], bounds: Bounds) -> Fit:
        solved = [(each.detail, solutions.pop(each)) for each in list(solutions)]
        layout = _layout(scopes, plan.settings.ancestor_share)
        scorer = Scorer(layout, input_map, joiner.join(solved, loaded.runner))
        return Fit(plan, scorer, bounds, multipliers={})

    return Split(subproblems, _Solver(loss, scopes.spans, goal, plan.settings.seed), join, joiner)


def with_ancestor_share(fitted: Fit, share: float) -> Fit:
    """Change the share of a fit that had one above 0. Its weights and bounds stay as they are."""
    plan, scorer = fitted.plan, fitted.scorer
    assert scorer.layout.shares
    starts, givers, shares = scorer.layout.shares
    base = _base_shares(plan.tree, scorer.layout.child_panels, scorer.layout.columns)[givers]
    shares = base + share / plan.settings.ancestor_share * (shares - base)
    layout = replace(scorer.layout, shares=SparseRows(starts, givers, shares))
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
    all_rows, row_size, width = loaded.data.n_rows, loaded.row_size, loaded.input_map.width
    costs = request.plan.label_costs * loaded.data.label_weights
    keeps_most = request.plan.settings.prune == 0 or request.plan.settings.tol < _TIGHT_GAP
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
        kept = min(_KEPT_PER_NONZERO * nonzeros, _KEPT_SHARE * width) + loaded.input_map.n_dense
        n_weights += len(in_scope) * (min(nonzeros, width) if keeps_most else kept)
        step = LANES * max(1, int(_NONZEROS_PER_SUBPROBLEM / nonzeros))
        for place in range(0, len(in_scope), step):
            classifiers = in_scope[place : place + step]
            subproblems.append(
                Subproblem(
                    name=f"classifiers-{classifiers.start}",
                    labels=labels,
                    work=nonzeros * math.ceil(len(classifiers) / LANES),
                    at_zero=float(cost * len(classifiers)),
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
        solver = BundleSolver(terms, len(features), labels, self.goal, self._seed(subproblem))
        found = [solver.solve(bundle) for bundle in bundles_of(self.spans[subproblem.detail])]
        return _solution(found, features)

    def solve_in_rounds(self, subproblem: Subproblem, blocks: Blocks) -> Solution:
        bundles = bundles_of(self.spans[subproblem.detail])
        found = solve_in_rounds(blocks, self.loss, bundles, self.goal, self._seed(subproblem))
        return _solution(found, np.arange(self.loss.width))

    def _seed(self, subproblem: Subproblem) -> int:
        return int(np.random.default_rng([self.seed, subproblem.detail.start]).integers(2**62))


def _solution(found: list[Certificate], features: np.ndarray) -> Solution:
    """Join bundles into the form that the model holds, so that the workers share that job."""
    support, rows = join_bundles([each.best for each in found], len(features))
    terms = [(each.bounds.at_zero, each.bounds.upper, each.bounds.lower) for each in found]
    bounds = Bounds(*np.sum(terms, axis=0).tolist())
    sweeps = math.ceil(max(each.sweeps for each in found))
    arrays = {"support": features[support].astype(np.int32), **rows._asdict()}
    return Solution(bounds, arrays, sweeps)


def has_one_tier(n_leaves: int, n_rows: int) -> bool:
    """Tell whether a tree is small enough to have one tier by default."""
    return n_leaves <= max(FEW_LEAVES, min(_MOST_PAIRS // n_rows, _MOST_LEAVES))


def _choose_scopes(loaded: LoadedRows, plan: FitPlan, held_out: HeldOut | None) -> Scopes:
    """Choose the size of the groups, and cut the tree into them."""
    tree, size = plan.tree, plan.settings.group_size
    n_leaves = len(tree.leaves)
    if size is None:
        size = n_leaves if has_one_tier(n_leaves, loaded.data.n_rows) else GROUP_SIZE
    scopes = _scopes_of_size(loaded, plan, held_out, size)
    if len(scopes) == 1 and size < n_leaves:  # too few leaves were left over for a second group
        return _scopes_of_size(loaded, plan, held_out, n_leaves)
    return scopes


def _scopes_of_size(
    loaded: LoadedRows, plan: FitPlan, held_out: HeldOut | None, size: int
) -> Scopes:
    """Choose the columns that get a classifier, and put like siblings into the same group."""
    tree = plan.tree
    n_leaves, leaves = len(tree.leaves), tree.leaf_counts
    trained = np.ones(len(tree), bool)
    if not loaded.data.multi_label:
        # An only child has the same rows as its parent, so one classifier serves both.
        only_child = (tree.parents != TOP) & (leaves[tree.parents] == leaves)
        lends = _lenders(tree, leaves, size if n_leaves > size else 0) & (leaves > 1) & ~only_child
        trained = tree.is_leaf | (lends & (plan.settings.ancestor_share > 0))
    wide = wide_siblings(tree, leaves, size)
    sums = _row_sums(loaded, tree, wide, held_out) if wide.any() else None
    return Scopes.build(tree, trained, size, order_siblings(tree, leaves, size, wide, sums))


def _lenders(tree: ColumnTree, leaves: np.ndarray, group_size: int) -> np.ndarray:
    """Mark the ancestors that add to a leaf's score. Those within a group would add nothing."""
    return ~tree.is_leaf & (leaves > group_size)


def _row_sums(
    loaded: LoadedRows, tree: ColumnTree, wanted: np.ndarray, held_out: HeldOut | None
) -> sp.csr_array:
    """Return columns × features. The wanted columns hold the sum of the rows at or below them."""
    data = loaded.data
    owners = tree.path_sums(wanted * np.arange(1, len(tree) + 1))  # none is below another
    columns = tree.label_columns(len(data.taxonomy))
    owners = np.where(columns >= 0, owners[columns], 0) - 1
    nodes = np.flatnonzero(owners >= 0)
    entries = (np.ones(len(nodes), np.float32), (nodes, owners[nodes]))
    by_node = sp.csr_array(entries, shape=(len(owners), len(tree)))
    enough = np.searchsorted(
        np.cumsum([each.nonzeros for each in data.shards]), _NONZEROS_FOR_MEANS
    )
    shards = range(min(int(enough) + 1, len(data.shards)))
    parts = loaded.runner.map(_shard_sums, shards, data, by_node, held_out)
    return sum(parts, next(parts))


def _shard_sums(
    shard: int, data: TrainingData, by_node: sp.csr_array, held_out: HeldOut | None
) -> sp.csr_array:
    rows = data.read_shard(shard)
    owners = by_node[rows.labels] if rows.label_sets is None else rows.label_sets @ by_node
    counted = np.ones(len(rows), bool) if held_out is None else ~held_out.mask(rows.keys)
    return sp.csr_array((owners * counted[:, None]).T.tocsr() @ rows.features, dtype=np.float32)


def _layout(scopes: Scopes, ancestor_share: float) -> Layout:
    """Lay out a model with a panel for each scope.

    The score of a leaf or a group takes a share of each classifier whose span holds its own.
    """
    tree, spans = scopes.tree, scopes.spans
    size = len(spans)
    children = np.full(size, -1, np.int32)
    children[scopes.groups] = np.arange(1, len(scopes))
    columns = scopes.columns.astype(np.int32)
    base = _base_shares(tree, children, columns)

    given = base + ancestor_share * np.where(columns >= 0, _lenders_served(scopes)[columns], 0)
    takers, givers = _nested_pairs(spans, inner=np.flatnonzero(base), is_outer=given > 0)
    shares = sp.csr_array((given[givers], (takers, givers)), shape=(size, size))
    return Layout.of_tiers(tree, scopes.starts.astype(np.int32), children, columns, shares)


def _lenders_served(scopes: Scopes) -> np.ndarray:
    """Count the lenders in each column's chain of only children, which share one classifier."""
    tree, leaves = scopes.tree, scopes.tree.leaf_counts
    # The columns of a chain end together, and have the same number of leaves.
    chains = np.unique(scopes.column_spans[:, 1] * len(tree) + leaves, return_inverse=True)[1]
    lenders = _lenders(tree, leaves, scopes.group_size if len(scopes) > 1 else 0)
    return np.bincount(chains, lenders)[chains]


def _nested_pairs(
    spans: np.ndarray, inner: np.ndarray, is_outer: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Pair each of the `inner` spans with each outer one that holds it, and return both sides."""
    inner = inner[np.argsort(spans[inner, 0], kind="stable")]
    firsts, stops = np.searchsorted(spans[inner, 0], spans.T)  # of those that begin in each span
    counts = np.where(is_outer, stops - firsts, 0)
    holders = np.repeat(np.arange(len(spans)), counts)
    places_in_holder = np.arange(len(holders)) - np.repeat(np.cumsum(counts) - counts, counts)
    held = inner[firsts[holders] + places_in_holder]
    ends_inside = spans[held, 1] <= spans[holders, 1]
    return held[ends_inside].astype(np.int32), holders[ends_inside].astype(np.int32)


def _base_shares(tree: ColumnTree, children: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return the share that each classifier gives as a group or a leaf, and not as an ancestor."""
    return np.where(children >= 0, _GROUP_SHARE, tree.is_leaf[columns].astype(float))
