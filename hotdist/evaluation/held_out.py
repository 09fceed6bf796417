"""A model's quality, as the fit that calibrates it shows on the rows that it was spared."""

import numpy as np
import scipy.sparse as sp

from hotdist.dataset.rows import Rows
from hotdist.evaluation.metrics import SetSums, commonest_nodes, score_paths, score_sets
from hotdist.model.precision import wilson_interval
from hotdist.model.scorer import Scorer
from hotdist.model.set_head import SetHead
from hotdist.model.training_record import HeldOutRecord
from hotdist.taxonomy import Taxonomy

_DEVIATIONS = 1.96  # two-sided 95%


def judge_paths(
    scorer: Scorer, taxonomy: Taxonomy, rows: Rows, partial: bool, commonest: int
) -> HeldOutRecord:
    """Score the answers, and the baseline of always answering with the node `commonest`."""
    answers = scorer.tree.nodes[scorer.predict_columns(rows.features)]
    error, baseline = (
        score_paths(nodes, taxonomy, rows, partial)["error"]
        for nodes in (answers, np.full(len(rows), commonest))
    )
    n_rows = len(np.unique(rows.origins[rows.weights > 0]))
    margin = _margin(error, rows.keys, rows.weights)
    return HeldOutRecord(rows=n_rows, error=error, margin=margin, baseline=baseline)


def judge_sets(
    head: SetHead, chosen: sp.csr_array, true: sp.csr_array, keys: np.ndarray, weights: np.ndarray
) -> HeldOutRecord:
    """Score the chosen sets, and the baseline of always answering with the commonest nodes."""
    sums = SetSums.of(None, chosen, true, weights)
    micro_f1 = score_sets(sums, head.counts > 0)["micro_f1"]
    constant, found = commonest_nodes(head.counts), sums.nodes[0]
    baseline = float(2 * found[constant].sum() / (len(constant) * sums.rows + found[1:].sum()))
    margin = _margin(micro_f1, keys, weights)
    n_rows = int(np.count_nonzero(weights))
    return HeldOutRecord(rows=n_rows, micro_f1=micro_f1, margin=margin, baseline=baseline)


def _margin(share: float, keys: np.ndarray, weights: np.ndarray) -> float:
    """Return how far the true share may lie from this one. Copies add weight, but no evidence."""
    by_key = np.bincount(np.unique(keys, return_inverse=True)[1], weights)
    low, high = wilson_interval(share, by_key.sum() ** 2 / (by_key @ by_key), _DEVIATIONS)
    return float(max(share - low, high - share))
