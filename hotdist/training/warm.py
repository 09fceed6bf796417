"""Carry a solution over to a dataset with other rows, features or nodes."""

from collections.abc import Mapping

import numpy as np
import scipy.sparse as sp

from hotdist.kernels.layout import Multipliers, PackedWeights
from hotdist.model.model import Model
from hotdist.objective.tree import TOP, ColumnTree
from hotdist.taxonomy import NodePath, Taxonomy
from hotdist.training.loaded import Loaded
from hotdist.training.task import Task

_STORED = ("keys", "slacks", "rivals", "values")


def keyed_multipliers(
    loaded: Loaded, task: Task, multipliers: Mapping[int, Multipliers]
) -> dict[str, np.ndarray]:
    """Name each multiplier by its row's key, its slack in the row, and its rival's model column."""
    if not multipliers:
        return {}
    keys, slacks = loaded.survey().keys, _slacks_a_row(task)
    parts = sorted(multipliers.items())
    return {
        "keys": np.concatenate([keys[shard][part.examples // slacks] for shard, part in parts]),
        "slacks": np.concatenate([part.examples % slacks for _, part in parts]).astype(np.uint8),
        "rivals": task.objective.columns[np.concatenate([part.rivals for _, part in parts])],
        "values": np.concatenate([part.values for _, part in parts]).astype(np.float32),
    }


def carried_multipliers(earlier: Model, loaded: Loaded, task: Task) -> dict[int, Multipliers]:
    stored = [earlier.extras.get(name, np.zeros(0)) for name in _STORED]
    if any(each.shape != (stored[0].size,) or each.dtype.kind not in "iuf" for each in stored):
        return {}
    old_keys, old_slacks, old_rivals, old_values = stored
    columns, slacks = _solver_columns(earlier, loaded, task), _slacks_a_row(task)
    rivals = np.take(columns, old_rivals.astype(np.int64), mode="clip")
    known = (rivals >= 0) & (old_slacks >= 0) & (old_slacks < slacks)
    if not known.any():
        return {}
    distinct, places = np.unique(old_keys[known], return_inverse=True)
    width = len(task.objective.columns)
    cells = (places, old_slacks[known].astype(np.int64) * width + rivals[known])
    table = sp.csr_array((old_values[known].astype(float), cells), (len(distinct), slacks * width))
    found = {}
    for shard, keys in loaded.survey().keys.items():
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


def carried_weights(earlier: Model, loaded: Loaded, task: Task) -> PackedWeights | None:
    """Match features by name. A kernel's map differs from one dataset to the next."""
    old, new = earlier.scorer.input_map, loaded.input_map
    if old.kernel or new.kernel or not np.isfinite(earlier.scorer.weights).all():
        return None
    names = [*earlier.reading.feature_names(old.features), *[None] * old.bias]
    old_rows = {name: row for row, name in enumerate(names)}
    names = [*loaded.data.reading.feature_names(new.features), *[None] * new.bias]
    rows = np.array([old_rows.get(name, -1) for name in names])
    columns = _solver_columns(earlier, loaded, task)
    kept, shared = np.flatnonzero(rows >= 0), np.flatnonzero(columns >= 0)
    weights = np.zeros((new.width, len(task.objective.columns)), np.float32)
    weights[np.ix_(kept, columns[shared])] = earlier.scorer.weights[np.ix_(rows[kept], shared)]
    return PackedWeights.pack(weights, task.objective.margin.panel_starts)


def _slacks_a_row(task: Task) -> int:
    return int(task.objective.margin.example_columns(len(task.label_costs)).shape[1])


def _solver_columns(earlier: Model, loaded: Loaded, task: Task) -> np.ndarray:
    """For each of the earlier model's columns, this task's column for the same node, or −1."""
    names = _column_names(task.objective.tree, loaded.data.taxonomy)
    places = {names[column]: at for at, column in enumerate(task.objective.columns.tolist())}
    old_names = _column_names(earlier.scorer.tree, earlier.taxonomy)
    return np.array([places.get(name, -1) for name in old_names])


def _column_names(tree: ColumnTree, taxonomy: Taxonomy) -> list[tuple[NodePath, bool]]:
    itself = (tree.parents != TOP) & (tree.nodes[tree.parents] == tree.nodes)
    paths = [taxonomy.paths[node] for node in tree.nodes.tolist()]
    return list(zip(paths, itself.tolist(), strict=True))
