"""The tiers of a one-vs-rest model: how a dataset's tree is cut, and how a leaf's score is made."""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from hotdist.lazy_sparse import SparseArrays
from hotdist.model.layout import Layout
from hotdist.objective.scopes import Scopes, order_siblings, wide_siblings
from hotdist.objective.tree import TOP, ColumnTree
from hotdist.solvers.loss import HeldOut
from hotdist.training.loaded_rows import LoadedRows
from hotdist.training.plan import FitPlan
from hotdist.training.shards import TrainingData

# Accuracy hardly changes from 100 to 500. Smaller groups give a smaller model and faster answers,
# but more classifiers that see many rows.
GROUP_SIZE = 100
# One tier is a little more accurate, and its cost grows with leaves × rows.
FEW_LEAVES, _MOST_LEAVES, _MOST_PAIRS = 300, 2_000, 100_000_000
_GROUP_SHARE = 1.5  # of a group's score in those of its leaves; 1.5 to 2.5 are equally accurate
_NONZEROS_FOR_MEANS = 20_000_000  # more would place rare siblings better, and cost memory here


def has_one_tier(n_leaves: int, n_rows: int) -> bool:
    """Tell whether a tree is small enough to have one tier by default."""
    return n_leaves <= max(FEW_LEAVES, min(_MOST_PAIRS // n_rows, _MOST_LEAVES))


def choose_scopes(loaded: LoadedRows, plan: FitPlan, held_out: HeldOut | None) -> Scopes:
    """Choose the size of the groups, and cut the tree into them."""
    tree, size = plan.tree, plan.settings.group_size
    n_leaves = len(tree.leaves)
    if size is None:
        size = n_leaves if has_one_tier(n_leaves, loaded.n_rows) else GROUP_SIZE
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


def tier_layout(scopes: Scopes, ancestor_share: float) -> Layout:
    """Lay out a model with a panel for each scope.

    The score of a leaf or a group takes a share of each classifier whose span holds its own.
    """
    tree, spans = scopes.tree, scopes.spans
    size = len(spans)
    children = np.full(size, -1, np.int32)
    children[scopes.groups] = np.arange(1, len(scopes))
    columns = scopes.columns.astype(np.int32)
    base = _base_shares(tree, children, columns)

    # The columns of a chain of only children end together, and have the same number of leaves.
    leaves = tree.leaf_counts
    chains = np.unique(scopes.column_spans[:, 1] * len(tree) + leaves, return_inverse=True)[1]
    lenders = _lenders(tree, leaves, scopes.group_size if len(scopes) > 1 else 0)
    lengths = np.bincount(chains, lenders)
    given = base + ancestor_share * np.where(columns >= 0, lengths[chains[columns]], 0)

    # Pair each classifier that gives a share with the leaves and groups within its span.
    takers = np.flatnonzero(base)
    takers = takers[np.argsort(spans[takers, 0], kind="stable")]
    firsts, stops = np.searchsorted(spans[takers, 0], spans.T)
    counts = np.where(given > 0, stops - firsts, 0)
    givers = np.repeat(np.arange(size), counts)
    takers = takers[np.arange(len(givers)) + np.repeat(firsts - np.cumsum(counts) + counts, counts)]
    inside = spans[takers, 1] <= spans[givers, 1]
    takers, givers = takers[inside].astype(np.int32), givers[inside].astype(np.int32)
    shares = sp.csr_array((given[givers], (takers, givers)), shape=(size, size))
    return Layout.of_tiers(tree, scopes.starts.astype(np.int32), children, columns, shares)


def reshared(layout: Layout, factor: float) -> Layout:
    """Multiply the ancestors' share."""
    assert layout.shares
    starts, givers, shares = layout.shares
    base = _base_shares(layout.tree, layout.child_panels, layout.columns)[givers]
    return replace(layout, shares=SparseArrays(starts, givers, base + factor * (shares - base)))


def _base_shares(tree: ColumnTree, children: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return the share that each classifier gives as a group or a leaf, and not as an ancestor."""
    return np.where(children >= 0, _GROUP_SHARE, tree.is_leaf[columns].astype(float))
