"""Score rows that were held out of a fit, exactly as `evaluate` would score them."""

import numpy as np

from hotdist.dataset.rows import Rows
from hotdist.evaluation.metrics import Metrics, confusion_of, number_truths, score_confusion
from hotdist.evaluation.set_metrics import RANKS, SetSums, score_sets
from hotdist.model.scorer import Scorer
from hotdist.model.set_head import SetHead
from hotdist.taxonomy import NodePath, Taxonomy


def score_held_out_paths(scorer: Scorer, taxonomy: Taxonomy, rows: Rows, partial: bool) -> Metrics:
    """Score one path a row. The copies of a row that was split among its paths count as one."""
    source_rows = np.arange(len(rows)) if rows.source_rows is None else rows.source_rows
    _, firsts, owners = np.unique(source_rows, return_index=True, return_inverse=True)
    label_paths: list[list[NodePath]] = [[] for _ in firsts]
    for owner, node in zip(owners.tolist(), rows.labels.tolist(), strict=True):
        label_paths[owner].append(taxonomy.paths[node])
    truths, true = number_truths(label_paths)
    predicted = scorer.tree.nodes[scorer.predict_columns(rows.features)][firsts]
    weights = np.bincount(owners, rows.weights)
    return score_confusion(confusion_of(truths, true, taxonomy.paths, predicted, weights, partial))


def score_held_out_sets(scorer: Scorer, head: SetHead, rows: Rows) -> Metrics:
    assert rows.label_sets is not None
    probabilities = head.probabilities(scorer, rows.features)
    ranked = head.ranked(probabilities, max(RANKS))[0]
    sums = SetSums.of(ranked, head.choose(probabilities), rows.label_sets, rows.weights)
    return score_sets(sums, head.counts > 0)
