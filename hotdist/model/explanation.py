"""The words or features behind a model's choices."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

import hotdist.lazy_sparse as sp
from hotdist.errors import InputError
from hotdist.model.choices import along_paths, paths_to
from hotdist.model.head import NO_KNOWN_FEATURE
from hotdist.model.path_head import PathHead
from hotdist.model.scorer import Scorer

if TYPE_CHECKING:
    from hotdist.model.model import Model
    from hotdist.model.set_head import SetHead

KERNEL_FEATURES_TRIED = 500

Effects = list[tuple[str, float]]  # features by name, each with what it adds to a score


def explain_rows(model: Model, features: sp.csr_array, count: int) -> list[dict[str, Any]]:
    """Explain each choice on a row's path by what the row's features add to its margin.

    A feature's effect is how far the margin over the runner-up would fall without it.
    """
    features = features.copy()
    features.sum_duplicates()
    features.eliminate_zeros()
    explain: Callable[..., dict[str, Any]] = _explain_set if model.label_sets else _explain_path
    guesses = model.scorer.input_map.knows_none_of(features).tolist()
    return [
        explain(model, model.head, features[[row]], count) | {NO_KNOWN_FEATURE: is_guess}
        for row, is_guess in enumerate(guesses)
    ]


def _explain_set(model: Model, head: SetHead, row: sp.csr_array, count: int) -> dict[str, Any]:
    """Explain each label by its own classifier, which competes with the label's absence.

    A row with no label is explained by the one that came nearest.
    """
    probabilities = head.probabilities(model.scorer, row)
    nodes = head.choose(probabilities).indices
    shown = head.choose(probabilities, at_least_one=True)
    columns = model.scorer.tree.label_columns(len(model.taxonomy))[shown.indices]
    stored_to_actual, weigh = model.scorer.layout.stored_to_actual, _weigher(model, row, count)
    choices = [
        {
            **_named(model, column, "node", "name"),
            "probability": probability,
            "runner_up": None,
            **weigh(stored_to_actual[[column]]),
        }
        for column, probability in zip(columns, shown.data.tolist(), strict=True)
        if column >= 0 and stored_to_actual[[column]].nnz  # in tiers, an inner node may have none
    ]
    named = {"prediction_name": [model.display_names[x] for x in nodes]} if model.has_names else {}
    return {"prediction": [model.taxonomy.names[x] for x in nodes], **named, "choices": choices}


def _explain_path(model: Model, head: PathHead, row: sp.csr_array, count: int) -> dict[str, Any]:
    scorer, tree = model.scorer, model.scorer.tree
    leaf = scorer.predict_columns(row)
    path = paths_to(tree, leaf)[0]
    logs = head.column_logs(scorer, row[np.zeros(len(path), int)], path)
    blend, weigh = scorer.layout.column_blend, _weigher(model, row, count)
    choices = []
    for column, runner_up, ours, theirs in _contests(scorer, row, path):
        choices.append(
            {
                **_named(model, column, "node", "name"),
                "probability": float(np.exp(logs[tree.depths[column] - 1])),
                **_named(model, runner_up, "runner_up", "runner_up_name"),
                **weigh(blend[[ours]] - blend[[theirs]]),
            }
        )
    node = tree.nodes[leaf[0]]
    named = {"prediction_name": model.display_names[node]} if model.has_names else {}
    return {"prediction": model.taxonomy.names[node], **named, "choices": choices}


def _contests(
    scorer: Scorer, row: sp.csr_array, path: np.ndarray
) -> Iterator[tuple[int, int, int, int]]:
    """Yield each column of the path that has a runner-up, that one, and whose scores they go by.

    Under descent those are their own. Under the leaf rule they are their best leaves'.
    """
    tree = scorer.tree
    if scorer.layout.rule == "descent":
        choices = along_paths(scorer, row, path[-1:])
        for column, shortfalls in zip(
            path, np.split(choices.shortfalls, choices.sizes.cumsum()), strict=False
        ):
            first = int(np.searchsorted(tree.parents, tree.parents[column]))
            shortfalls[column - first] = -np.inf
            if len(shortfalls) > 1:
                runner_up = first + int(shortfalls.argmax())
                yield column, runner_up, column, runner_up
        return
    [leaves], [scores], _ = scorer.search.leaf_scores(scorer.input_map.map_rows(row))
    leaves = leaves[np.argsort(-scores, kind="stable")[: (leaves >= 0).sum()]]
    paths = paths_to(tree, leaves)
    shared = (paths[:, : len(path)] == path).sum(axis=1)
    for level, best in zip(*np.unique(shared, return_index=True), strict=True):
        if level < len(path):
            yield path[level], paths[best, level], path[-1], leaves[best]


def _weigher(
    model: Model, row: sp.csr_array, count: int
) -> Callable[[sp.csr_array], dict[str, Any]]:
    """Return a function from a sum of classifiers to its score, and the features behind that."""
    input_map = model.scorer.input_map
    mapped = input_map.apply(row)
    weights_of = model.scorer.by_panel.summer(mapped.indices)
    if input_map.kernel:
        tried = np.argsort(-np.abs(row.data), kind="stable")[:KERNEL_FEATURES_TRIED]
        copies = row[np.zeros(len(tried), int)]
        copies.data[copies.indptr[:-1] + tried] = 0
        features, changes = row.indices[tried], mapped.data - input_map.apply(copies).toarray()
    else:
        real = len(mapped.indices) - input_map.bias
        features = input_map.features[mapped.indices[:real]]
        changes = sp.diags_array(mapped.data).tocsr()[:real]
    # The entries of an embedding mean nothing apart, and share one name. So do the parts of words.
    is_part = model.featurizer.are_word_parts(features)
    is_pooled = is_part | (features >= model.featurizer.n_features - model.featurizer.n_dense)
    names = model.featurizer.feature_names(features[is_pooled])
    pooled_names = np.where(is_part[is_pooled], "(parts of words)", np.array(names, str)).tolist()

    def weigh(classifiers: sp.csr_array) -> dict[str, Any]:
        direction = weights_of(classifiers).toarray()[0]
        gains = changes @ direction
        by_name: dict[str, float] = defaultdict(float)
        for name, gain in zip(pooled_names, gains[is_pooled].tolist(), strict=True):
            by_name[name] += gain
        sides = {}
        for side, sign in (("for", 1), ("against", -1)):
            effects = _strongest(model, features[~is_pooled], sign * gains[~is_pooled], count)
            effects += [(name, sign * gain) for name, gain in by_name.items() if sign * gain > 0]
            sides[side] = sorted(effects, key=lambda effect: -effect[1])
        return {"margin": float(mapped.data @ direction), **sides}

    return weigh


def strongest_features(model: Model, count: int, node: str | None = None) -> dict[int, Effects]:
    """Return, for each column with siblings, the features that most favour it over their mean.

    Among label sets, a column competes with no other, and its largest weights count.
    """
    scorer, tree, input_map = model.scorer, model.scorer.tree, model.scorer.input_map
    if input_map.kernel:
        raise InputError(
            "A kernel model has no weight for each feature. Explain a row instead, with --text or "
            "a SOURCE."
        )
    wanted = np.ones(len(tree), bool) if node is None else _columns_below(model, node)
    is_part = model.featurizer.are_word_parts(input_map.features)
    shown = np.flatnonzero(~is_part)[input_map.n_dense :]
    features, weights_of = input_map.features[shown], scorer.by_panel.summer(shown)
    merits: Iterator[tuple[int, np.ndarray, np.ndarray]]
    if model.label_sets:
        stored_to_actual = scorer.layout.stored_to_actual
        has_own = np.diff(stored_to_actual.indptr) > 0
        own = ((x, weights_of(stored_to_actual[[x]])) for x in np.flatnonzero(wanted & has_own))
        merits = ((int(column), row.indices, row.data) for column, row in own)
    else:
        merits = _over_siblings(scorer, weights_of, wanted, count)
    found = {x: _strongest(model, features[places], values, count) for x, places, values in merits}
    columns = np.array(list(found), int)
    in_tree_order = columns[np.lexsort(paths_to(tree, columns).T[::-1])]
    return {column: found[column] for column in in_tree_order.tolist()}


def _over_siblings(
    scorer: Scorer,
    weights_of: Callable[[sp.csr_array], sp.csr_array],
    wanted: np.ndarray,
    count: int,
) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Yield a column, features among which are its best, and their lead over its siblings."""
    tree, blend = scorer.tree, scorer.layout.column_blend
    if scorer.layout.rule == "leaf":
        # An inner node wins through its leaves, so it stands for their mean.
        below = scorer.layout.paths[tree.leaves].T.tocsr()
        blend = sp.diags_array(1 / below.sum(axis=1)) @ below @ blend[tree.leaves]
    for first, stop in pairwise(tree.group_starts.tolist()):
        if stop - first == 1 or not wanted[first:stop].any():
            continue
        group = weights_of(blend[first:stop])
        means = group.sum(axis=0) / (stop - first)
        lowest = np.flatnonzero(means < 0)  # a column gains on these with no weight of its own
        lowest = lowest[np.argsort(means[lowest], kind="stable")]
        for place in np.flatnonzero(wanted[first:stop]).tolist():
            span = slice(*group.indptr[place : place + 2])
            own = group.indices[span]
            others = np.setdiff1d(lowest[: count + len(own)], own, assume_unique=True)
            excess = np.append(group.data[span] - means[own], -means[others])
            yield first + place, np.append(own, others), excess


def column_name(model: Model, column: int) -> str:
    tree = model.scorer.tree
    name = model.taxonomy.names[tree.nodes[column]]
    return f"{name} (itself)" if tree.is_itself[column] else name


def _named(model: Model, column: int, key: str, name_key: str) -> dict[str, str]:
    node = model.scorer.tree.nodes[column]
    named = {name_key: model.display_names[node]} if model.has_names else {}
    return {key: column_name(model, column), **named}


def _columns_below(model: Model, name: str) -> np.ndarray:
    taxonomy, tree = model.taxonomy, model.scorer.tree
    nodes = [node for node, full in enumerate(taxonomy.names) if full == name]
    aliases = enumerate(zip(taxonomy.parts, taxonomy.titles, taxonomy.ids, strict=True))
    nodes = nodes or [node for node, own in aliases if name in own]
    if not nodes:
        from hotdist.model.node_names import node_named

        nodes = [node_named(name, taxonomy, model.featurizer, f"The model has no node {name!r}")]
    return model.scorer.layout.paths @ np.isin(tree.nodes, nodes) > 0


def _strongest(model: Model, features: np.ndarray, values: np.ndarray, count: int) -> Effects:
    places = np.flatnonzero(values > 0)
    if len(places) > count:
        places = places[values[places] >= np.partition(values[places], -count)[-count]]
    places = places[np.lexsort((features[places], -values[places]))][:count]
    names = model.featurizer.feature_names(features[places])
    return list(zip(names, values[places].tolist(), strict=True))
