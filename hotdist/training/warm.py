"""Carry a solution over to a dataset with other rows, features or nodes."""

from collections.abc import Mapping

import numpy as np
import scipy.sparse as sp

from hotdist.features.union import FeatureUnion
from hotdist.kernels.layout import Multipliers
from hotdist.kernels.panels import PackedWeights
from hotdist.kernels.penalty import RESIDUALS_TO_WEIGHTS, TreeMatrix
from hotdist.model.input_map import InputMap
from hotdist.model.model import Model
from hotdist.objective.tree import ColumnTree
from hotdist.solvers.problem import Problem
from hotdist.taxonomy import NodePath, Taxonomy
from hotdist.training.loaded_rows import LoadedRows
from hotdist.training.plan import FitPlan

# A model's `extras` name each multiplier by its row's key, its slack in that row, and its
# competitor, which is stored as a "rival". With n slacks a row, a solver's example is
# row × n + slack.
_STORED = ("keys", "slacks", "rivals", "values")


def keyed_multipliers(
    problem: Problem, multipliers: Mapping[int, Multipliers], columns: np.ndarray
) -> dict[str, np.ndarray]:
    """Name a solver's multipliers for a model to store. `columns` maps its columns to the model's.

    A held-out fit makes no model, and gets none.
    """
    if not multipliers or problem.loss.held_out:
        return {}
    in_order = [multipliers[shard] for shard in sorted(multipliers)]
    examples, competitors, values = map(np.concatenate, zip(*in_order, strict=True))
    return {
        "keys": by_multiplier(problem.statistics.keys, problem, multipliers),
        "slacks": (examples % problem.loss.example_columns.shape[1]).astype(np.uint8),
        "rivals": columns[competitors].astype(np.int32),
        "values": values.astype(np.float32),
    }


def by_multiplier(
    by_row: Mapping[int, np.ndarray], problem: Problem, multipliers: Mapping[int, Multipliers]
) -> np.ndarray:
    """Return, for each multiplier, what `by_row` has for its row. Both go by shard."""
    n_slacks = problem.loss.example_columns.shape[1]
    rows = {shard: multipliers[shard].examples // n_slacks for shard in sorted(multipliers)}
    return np.concatenate([by_row[shard][rows[shard]] for shard in rows])


def carried_multipliers(
    earlier: Model, loaded: LoadedRows, plan: FitPlan
) -> dict[int, Multipliers]:
    """Give each row the multipliers that an earlier model has under its key, by shard."""
    stored = [earlier.extras.get(name, np.zeros(0)) for name in _STORED]
    if any(each.shape != (stored[0].size,) or each.dtype.kind not in "iuf" for each in stored):
        return {}
    old_keys, old_slacks, old_competitors, old_values = stored
    columns = _solver_columns(earlier, loaded, plan)
    n_slacks = plan.margin.example_columns(len(plan.label_costs)).shape[1]
    competitors = np.take(columns, old_competitors.astype(np.int64), mode="clip")
    known = (competitors >= 0) & (old_slacks >= 0) & (old_slacks < n_slacks)
    if not known.any():
        return {}

    # A table with a row for each distinct key, and a column for each slack and competitor.
    distinct, places = np.unique(old_keys[known], return_inverse=True)
    width = len(plan.columns)
    cells = (places, old_slacks[known].astype(np.int64) * width + competitors[known])
    shape = len(distinct), n_slacks * width
    table = sp.csr_array((old_values[known].astype(float), cells), shape)
    found = {}
    for shard, keys in loaded.statistics(None, with_keys=True).keys.items():
        at = np.minimum(np.searchsorted(distinct, keys), len(distinct) - 1)
        rows = np.flatnonzero(distinct[at] == keys)
        found[shard] = rows, at[rows]
    # Copies of a row share a key, and so share what was summed under it.
    copies = np.bincount(np.concatenate([at for _, at in found.values()]), minlength=len(distinct))
    carried = {}
    for shard, (rows, at) in found.items():
        part = table[at].tocoo()
        examples = (rows[part.row] * n_slacks + part.col // width).astype(np.int32)
        values = part.data / copies[at[part.row]]
        carried[shard] = Multipliers(examples, (part.col % width).astype(np.int32), values)
    return carried


def carried_weights(earlier: Model, loaded: LoadedRows, plan: FitPlan) -> PackedWeights | None:
    """Lay out an earlier model's weights for this plan, matching features and nodes by name.

    That cannot be done under a kernel, whose map differs from one dataset to the next.
    """
    old, new = earlier.scorer.input_map, loaded.input_map
    if old.kernel or new.kernel or earlier.scorer.layout.in_tiers:
        return None
    names = _feature_names(earlier.featurizer, old)
    places = {name: place for place, name in enumerate(names)}
    names = _feature_names(loaded.data.featurizer, new)
    old_features = np.array([places.get(name, -1) for name in names])
    panels, columns = loaded.panels(plan), _solver_columns(earlier, loaded, plan)
    old_columns = np.full(len(panels.of_column), -1)
    old_columns[columns[columns >= 0]] = np.flatnonzero(columns >= 0)
    entries, residuals = np.zeros(panels.size), earlier.scorer.weights
    for panel, weights in enumerate(panels.split(entries)):
        features = old_features[panels.support(panel)]
        sources = old_columns[panels.starts[panel] : panels.starts[panel + 1]]
        known = np.ix_(sources >= 0, features >= 0)
        weights[known] = residuals[sources[sources >= 0]][:, features[features >= 0]].toarray()

    # A model stores each column's difference from a mix of its ancestors, so add that mix back.
    problem, mixing = loaded.problem(plan, None), earlier.scorer.layout.mixing
    penalty = problem.penalty
    if mixing is not None and len(penalty.ancestors):
        below, above = old_columns[penalty.descendants], old_columns[penalty.ancestors]
        ratios = np.where(
            (below >= 0) & (above >= 0), -mixing.to_csr(len(columns))[below, above], 0
        )
        factors = TreeMatrix(penalty.pair_starts, penalty.ancestors, penalty.diagonal, ratios)
        problem.sweeper.sweep(factors, entries, RESIDUALS_TO_WEIGHTS, in_place=True)
    return PackedWeights.pack(entries.astype(np.float32), panels)


def _feature_names(featurizer: FeatureUnion, input_map: InputMap) -> list[object]:
    """Name the mapped features. Dense ones may share a name, so they are numbered too."""
    names = featurizer.feature_names(input_map.features)
    dense = input_map.n_dense
    bias = [None] if input_map.bias else []
    return [*enumerate(names[:dense]), *names[dense:], *bias]


def _solver_columns(earlier: Model, loaded: LoadedRows, plan: FitPlan) -> np.ndarray:
    """Map each of the earlier model's columns to the solver's for the same node, or to −1."""
    names = _column_names(plan.tree, loaded.data.taxonomy)
    places = {names[column]: at for at, column in enumerate(plan.columns.tolist())}
    old_names = _column_names(earlier.scorer.tree, earlier.taxonomy)
    return np.array([places.get(name, -1) for name in old_names])


def _column_names(tree: ColumnTree, taxonomy: Taxonomy) -> list[tuple[NodePath, bool]]:
    """Name each column by its node's path, and whether it is the leaf for "this node itself"."""
    paths = [taxonomy.paths[node] for node in tree.nodes.tolist()]
    return list(zip(paths, tree.is_itself.tolist(), strict=True))
