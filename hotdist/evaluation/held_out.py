"""Score rows that were held out of a fit, exactly as `evaluate` would score them."""

import numpy as np

from hotdist.dataset.rows import Rows
from hotdist.evaluation.metrics import Metrics, confusion_of, number_truths, score_confusion
from hotdist.evaluation.set_metrics import RANKS, SetSums, score_sets
from hotdist.model.scorer import Scorer
from hotdist.model.set_rule import SetRule
from hotdist.taxonomy import NodePath, Taxonomy


def score_held_out(
    scorer: Scorer,
    taxonomy: Taxonomy,
    rows: Rows,
    partial: bool = False,
    set_rule: SetRule | None = None,
) -> Metrics:
    if set_rule is None:
        predicted = scorer.tree.nodes[scorer.predict_columns(rows.features)]
        return score_answers(
            taxonomy, rows.labels, predicted, rows.weights, rows.source_rows, partial
        )
    assert rows.label_sets is not None
    probabilities = set_rule.probabilities(scorer, rows.features)
    chosen = set_rule.choose(probabilities)
    ranked = set_rule.ranked(probabilities, max(RANKS))[0]
    sums = SetSums.of(ranked, chosen, rows.label_sets, rows.weights)
    return score_sets(sums, set_rule.counts > 0)


def score_answers(
    taxonomy: Taxonomy,
    true: np.ndarray,
    predicted: np.ndarray,
    weights: np.ndarray,
    source_rows: np.ndarray | None,
    partial: bool,
) -> Metrics:
    """Score node numbers. The copies of a row that was split among its paths count as one row."""
    source_rows = np.arange(len(true)) if source_rows is None else source_rows
    _, firsts, owners = np.unique(source_rows, return_index=True, return_inverse=True)
    label_paths: list[list[NodePath]] = [[] for _ in firsts]
    for owner, node in zip(owners.tolist(), true.tolist(), strict=True):
        label_paths[owner].append(taxonomy.paths[node])
    answers = taxonomy.paths, predicted[firsts], np.bincount(owners, weights)
    truths, numbers = number_truths(label_paths)
    return score_confusion(confusion_of(truths, numbers, *answers, partial))
