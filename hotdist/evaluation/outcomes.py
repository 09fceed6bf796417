"""Each row's true labels beside an answer, which is what a paired comparison needs."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from hotdist.dataset.batches import Batch
from hotdist.evaluation.metrics import judged_pair
from hotdist.evaluation.set_metrics import RANKS
from hotdist.model.model import Model
from hotdist.model.search import rank
from hotdist.settings.prediction import SearchSettings
from hotdist.taxonomy import NodePath


class Outcome(NamedTuple):
    true: set[NodePath]  # with all ancestors, as is the answer
    answer: set[NodePath]
    ranked: Sequence[NodePath] | None = None  # the most probable labels; None for one path


def outcomes(model: Model, batch: Batch, settings: SearchSettings) -> list[Outcome]:
    """Answer the rows as `evaluate` does."""
    assert batch.label_paths is not None
    paths, rule = model.taxonomy.paths, model.set_rule
    if rule is None:
        ranking = rank(model.scorer, model.calibration, batch.features, beam=settings.beam)
        nodes = model.scorer.tree.nodes[ranking.leaves[:, 0]].tolist()
        rows = zip(batch.label_paths, nodes, strict=True)
        return [_of_path(model, true, paths[node]) for true, node in rows]
    probabilities = rule.probabilities(model.scorer, batch.features)
    asked = settings.model_dump(include={"precision", "confidence", "at_least_one"})
    chosen, ranked = rule.choose(probabilities, **asked), rule.ranked(probabilities, max(RANKS))[0]
    answers = (chosen.indices[start:stop] for start, stop in pairwise(chosen.indptr))
    return [
        Outcome(
            with_ancestors(true),
            with_ancestors(paths[node] for node in answer),
            [paths[x] for x in best],
        )
        for true, answer, best in zip(batch.label_paths, answers, ranked, strict=True)
    ]


def constant_outcomes(model: Model, label_paths: Iterable[list[NodePath]]) -> list[Outcome]:
    """Give every row the commonest training label, or the commonest set with the best micro F1."""
    paths, rule = model.taxonomy.paths, model.set_rule
    if rule is None:
        commonest = paths[int(np.argmax(model.training["label_counts"]))]
        return [_of_path(model, true, commonest) for true in label_paths]
    nodes = 1 + np.argsort(-rule.counts[1:], kind="stable")
    hits, sizes = np.cumsum(rule.counts[nodes]), np.arange(1, len(nodes) + 1)
    size = sizes[np.argmax(hits / (sizes * model.training["rows"] + hits[-1]))]
    answer = with_ancestors(paths[node] for node in nodes[:size])
    ranked = [paths[node] for node in nodes[: max(RANKS)]]
    return [Outcome(with_ancestors(true), answer, ranked) for true in label_paths]


def _of_path(model: Model, true: list[NodePath], answer: NodePath) -> Outcome:
    nearest, counted = judged_pair(tuple(true or [()]), answer, model.inner_labels == "partial")
    return Outcome(with_ancestors([nearest]), with_ancestors([counted]))


def with_ancestors(paths: Iterable[NodePath]) -> set[NodePath]:
    return {path[:end] for path in paths for end in range(1, len(path) + 1)}
