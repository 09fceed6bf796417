"""What held-out rows can say. Copies share a fold, so a fold may hold every row of a label."""

import numpy as np

from hotdist.dataset.rows import Rows
from hotdist.solvers.loss import HeldOut
from hotdist.taxonomy import ROOT, Taxonomy

# Some held-out labels should be unknown to the fit: they stand for the new labels that new rows
# bring. With fewer known than this, a fold measures little but their absence.
_LEAST_KNOWN_SHARE = 0.25
_ROUNDING = 1e-5  # of a label's summed weight

LONE_LABELS = "nearly every label has only one distinct row, so none is left to learn it from"


def sum_by_label(rows: Rows, weights: np.ndarray, taxonomy: Taxonomy) -> np.ndarray:
    """Sum `weights` over the rows of each deepest label. The root has those with none."""
    if rows.label_sets is None:
        return np.bincount(rows.labels, weights, len(taxonomy))
    sums: np.ndarray = weights.astype(np.float64) @ taxonomy.deepest(rows.label_sets)
    sums[ROOT] = weights[np.diff(rows.label_sets.indptr) == 0].sum(dtype=np.float64)
    return sums


def fold_weights(rows: Rows, folds: list[HeldOut], taxonomy: Taxonomy) -> np.ndarray:
    """Return folds × nodes of the held-out rows' summed weights."""
    masked = (rows.weights * fold.mask(rows.keys) for fold in folds)
    return np.array([sum_by_label(rows, weights, taxonomy) for weights in masked])


def are_known(held: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """Mark the labels that keep some of their whole weight when a fold's is held out."""
    return whole - held > _ROUNDING * whole


def can_judge(held: np.ndarray, whole: np.ndarray) -> bool:
    """Tell whether a fit could answer enough of a fold. `held` may have a row for each fold."""
    answerable = (held * are_known(held, whole))[..., 1:].sum()
    return bool(answerable > _LEAST_KNOWN_SHARE * held[..., 1:].sum())
