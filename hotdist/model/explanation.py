"""The words or features behind a model's choices."""

from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse as sp

from hotdist.errors import InputError, did_you_mean
from hotdist.model.answers import log_probabilities, ranked_leaves
from hotdist.model.scorer import Scorer
from hotdist.objective.tree import TOP, ColumnTree

if TYPE_CHECKING:
    from hotdist.model.model import Model

KERNEL_FEATURES_TRIED = 500


def explain_rows(model: "Model", features: sp.csr_array, count: int) -> list[dict[str, Any]]:
    """Explain each choice on a row's path by what the row's features add to its margin.

    A feature's part is how far the margin over the runner-up would fall without it.
    """
    return [_explain_row(model, features[[row]], count) for row in range(features.shape[0])]


def _explain_row(model: "Model", row: sp.csr_array, count: int) -> dict[str, Any]:
    scorer, tree = model.scorer, model.scorer.tree
    row.sum_duplicates()
    row.eliminate_zeros()
    logs = next(log_probabilities(model, row))
    leaf = int(ranked_leaves(model, logs, None)[0, 0])
    scores = scorer.scores(row)[0].astype(np.float64)
    features, parts = _parts_of_scores(scorer, row, scores)
    if scorer.rule == "leaf":
        scores, parts = tree.path_sums(scores), tree.path_sums(parts)
    champions = _champions(scorer, scores)

    choices = []
    for column in _path_to(tree, leaf):
        rivals = np.setdiff1d(np.flatnonzero(tree.parents == tree.parents[column]), column)
        if not len(rivals):
            continue
        rival = rivals[scores[champions[rivals]].argmax()]
        ours, theirs = champions[column], champions[rival]
        gains = parts[:, ours] - parts[:, theirs]
        choices.append(
            {
                "node": column_name(model, column),
                "probability": float(np.exp(logs[0, column])),
                "runner_up": column_name(model, rival),
                "margin": float(scores[ours] - scores[theirs]),
                "for": _strongest(model, features, gains, count),
                "against": _strongest(model, features, -gains, count),
            }
        )
    return {"prediction": model.taxonomy.names[tree.nodes[leaf]], "choices": choices}


def strongest_features(
    model: "Model", count: int, node: str | None = None
) -> dict[str, list[tuple[str, float]]]:
    """Return, for each node with siblings, the features that most favour it over their mean."""
    scorer, tree = model.scorer, model.scorer.tree
    if scorer.input_map.kernel:
        raise InputError(
            "A kernel model has no weight for each feature. Explain a row instead, with --text or "
            "a SOURCE."
        )
    wanted = np.ones(len(tree), bool) if node is None else _columns_below(model, node)
    features = scorer.input_map.features
    weights = scorer.weights[: len(features)]
    if scorer.rule == "leaf":
        weights = _with_mean_of_leaves_below(weights, tree)
    found = {}
    for first, stop in zip(tree.group_starts[:-1], tree.group_starts[1:], strict=True):
        if stop - first > 1 and wanted[first:stop].any():
            group = weights[:, first:stop].T.copy()
            group -= group.mean(axis=0)
            for column in first + np.flatnonzero(wanted[first:stop]):
                found[column] = _strongest(model, features, group[column - first], count)
    in_tree_order = sorted(found, key=lambda column: _path_to(tree, column))
    return {column_name(model, column): found[column] for column in in_tree_order}


def column_name(model: "Model", column: int) -> str:
    tree = model.scorer.tree
    node, parent = tree.nodes[column], tree.parents[column]
    itself = parent != TOP and tree.nodes[parent] == node
    return model.taxonomy.names[node] + (" (itself)" if itself else "")


def _path_to(tree: ColumnTree, column: int) -> list[int]:
    return [] if column == TOP else [*_path_to(tree, tree.parents[column]), int(column)]


def _parts_of_scores(
    scorer: Scorer, row: sp.csr_array, scores: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return features of the row, and how far each column's score falls without each of them."""
    if not scorer.input_map.kernel:
        mapped = scorer.input_map.apply(row)
        real = mapped.indices < len(scorer.input_map.features)  # not the constant feature
        places = mapped.indices[real]
        return scorer.input_map.features[places], mapped.data[real, None] * scorer.weights[places]
    tried = np.argsort(-np.abs(row.data), kind="stable")[:KERNEL_FEATURES_TRIED]
    copies = row[np.zeros(len(tried), int)]
    copies.data[copies.indptr[:-1] + tried] = 0
    return row.indices[tried], scores - scorer.scores(copies)


def _champions(scorer: Scorer, scores: np.ndarray) -> np.ndarray:
    """Return the column whose score competes for each column: itself, or its best leaf."""
    champions = np.arange(len(scorer.tree))
    if scorer.rule == "leaf":
        starts = scorer.tree.group_starts
        for first, stop in zip(starts[-2:0:-1], starts[:1:-1], strict=True):
            group = champions[first:stop]
            champions[scorer.tree.parents[first]] = group[scores[group].argmax()]
    return champions


def _with_mean_of_leaves_below(weights: np.ndarray, tree: ColumnTree) -> np.ndarray:
    """Under the best-leaf rule an inner node wins through its leaves; under `flat`, only so."""
    weights, leaves, starts = weights.copy(), tree.is_leaf.astype(np.float32), tree.group_starts
    for first, stop in zip(starts[-2:0:-1], starts[:1:-1], strict=True):
        parent = tree.parents[first]
        leaves[parent] = leaves[first:stop].sum()
        weights[:, parent] += weights[:, first:stop] @ (leaves[first:stop] / leaves[parent])
    return weights


def _columns_below(model: "Model", name: str) -> np.ndarray:
    taxonomy, tree = model.taxonomy, model.scorer.tree
    nodes = [node for node, full in enumerate(taxonomy.names) if full == name]
    nodes = nodes or [node for node, path in enumerate(taxonomy.paths) if path[-1:] == (name,)]
    if not nodes:
        raise InputError(f"The model has no node {name!r}.{did_you_mean(name, taxonomy.names)}")
    return tree.path_sums(np.isin(tree.nodes, nodes).astype(int)) > 0


def _strongest(
    model: "Model", features: np.ndarray, values: np.ndarray, count: int
) -> list[tuple[str, float]]:
    places = np.flatnonzero(values > 0)
    if len(places) > count:
        places = places[np.argpartition(-values[places], count)[:count]]
    places = places[np.argsort(-values[places], kind="stable")]
    names = model.reading.feature_names(features[places])
    return list(zip(names, values[places].tolist(), strict=True))
