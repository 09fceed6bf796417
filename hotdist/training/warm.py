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
from hotdist.objective.tree import TOP, ColumnTree
from hotdist.taxonomy import NodePath, Taxonomy
from hotdist.training.loaded_rows import LoadedRows
from hotdist.training.plan import FitPlan

_STORED = ("keys", "slacks", "rivals", "values")


def keyed_multipliers(
    session: LoadedRows, plan: FitPlan, multipliers: Mapping[int, Multipliers]
) -> dict[str, np.ndarray]:
    """Name each multiplier by its row's key, its slack in the row, and its rival's model column."""
    if not multipliers:
        return {}
    keys, slacks = session.row_keys(), _slacks_per_row(plan)
    parts = sorted(multipliers.items())
    return {
        "keys": np.concatenate([keys[shard][part.examples // slacks] for shard, part in parts]),
        "slacks": np.concatenate([part.examples % slacks for _, part in parts]).astype(np.uint8),
        "rivals": plan.objective.columns[np.concatenate([part.rivals for _, part in parts])],
        "values": np.concatenate([part.values for _, part in parts]).astype(np.float32),
    }


def carried_multipliers(
    earlier: Model, session: LoadedRows, plan: FitPlan
) -> dict[int, Multipliers]:
    stored = [earlier.extras.get(name, np.zeros(0)) for name in _STORED]
    if any(each.shape != (stored[0].size,) or each.dtype.kind not in "iuf" for each in stored):
        return {}
    old_keys, old_slacks, old_rivals, old_values = stored
    columns, slacks = _solver_columns(earlier, session, plan), _slacks_per_row(plan)
    rivals = np.take(columns, old_rivals.astype(np.int64), mode="clip")
    known = (rivals >= 0) & (old_slacks >= 0) & (old_slacks < slacks)
    if not known.any():
        return {}
    distinct, places = np.unique(old_keys[known], return_inverse=True)
    width = len(plan.objective.columns)
    cells = (places, old_slacks[known].astype(np.int64) * width + rivals[known])
    table = sp.csr_array((old_values[known].astype(float), cells), (len(distinct), slacks * width))
    found = {}
    for shard, keys in session.row_keys().items():
        at = np.minimum(np.searchsorted(distinct, keys), len(distinct) - 1)
        rows = np.flatnonzero(distinct[at] == keys)
        found[shard] = rows, at[rows]
    # Copies of a row share a key, and so share what was summed under it.
    copies = np.bincount(np.concatenate([at for _, at in found.values()]), minlength=len(distinct))
    carried = {}
    for shard, (rows, at) in found.items():
        part = table[at].tocoo()
        examples = (rows[part.row] * slacks + part.col // width).astype(np.int32)
        values = part.data / copies[at[part.row]]
        carried[shard] = Multipliers(examples, (part.col % width).astype(np.int32), values)
    return carried


def carried_weights(earlier: Model, session: LoadedRows, plan: FitPlan) -> PackedWeights | None:
    """Match features by name. A kernel's map differs from one dataset to the next."""
    old, new = earlier.scorer.input_map, session.input_map
    if old.kernel or new.kernel or earlier.scorer.tiers:
        return None
    names = _feature_names(earlier.featurizer, old)
    old_rows = {name: row for row, name in enumerate(names)}
    names = _feature_names(session.data.featurizer, new)
    rows = np.array([old_rows.get(name, -1) for name in names])
    panels, columns = session.panels(plan), _solver_columns(earlier, session, plan)
    old_columns = np.full(len(panels.of_column), -1)
    old_columns[columns[columns >= 0]] = np.flatnonzero(columns >= 0)
    entries, residuals = np.zeros(panels.size), earlier.scorer.weights.tocsr()
    for panel, block in enumerate(panels.split(entries)):
        features = rows[panels.support(panel)]
        sources = old_columns[panels.starts[panel] : panels.starts[panel + 1]]
        known = np.ix_(sources >= 0, features >= 0)
        block[known] = residuals[sources[sources >= 0]][:, features[features >= 0]].toarray()
    problem, mixing = session.problem(plan, None), earlier.scorer.mixing
    penalty = problem.penalty
    if mixing is not None and len(penalty.ancestors):
        lower, upper = old_columns[penalty.descendants], old_columns[penalty.ancestors]
        ratios = np.where((lower >= 0) & (upper >= 0), -mixing[lower, upper], 0)
        factors = TreeMatrix(penalty.pair_starts, penalty.ancestors, penalty.diagonal, ratios)
        problem.sweeper.sweep(factors, entries, RESIDUALS_TO_WEIGHTS, in_place=True)
    return PackedWeights.pack(entries.astype(np.float32), panels)


def _feature_names(featurizer: FeatureUnion, input_map: InputMap) -> list[object]:
    """A dense block's features share a name, so they are numbered too. The bias has none."""
    names = featurizer.feature_names(input_map.features)
    dense = input_map.n_dense
    return [*enumerate(names[:dense]), *names[dense:], *[None] * input_map.bias]


def _slacks_per_row(plan: FitPlan) -> int:
    return int(plan.objective.margin.example_columns(len(plan.label_costs)).shape[1])


def _solver_columns(earlier: Model, session: LoadedRows, plan: FitPlan) -> np.ndarray:
    """For each of the earlier model's columns, this plan's column for the same node, or −1."""
    names = _column_names(plan.objective.tree, session.data.taxonomy)
    places = {names[column]: at for at, column in enumerate(plan.objective.columns.tolist())}
    old_names = _column_names(earlier.scorer.tree, earlier.taxonomy)
    return np.array([places.get(name, -1) for name in old_names])


def _column_names(tree: ColumnTree, taxonomy: Taxonomy) -> list[tuple[NodePath, bool]]:
    itself = (tree.parents != TOP) & (tree.nodes[tree.parents] == tree.nodes)
    paths = [taxonomy.paths[node] for node in tree.nodes.tolist()]
    return list(zip(paths, itself.tolist(), strict=True))
