"""Fit the head for label sets, on rows that the scores' models were not trained on.

The probabilities are a logistic regression, fitted by Newton's method. The thresholds follow from
them: one more label raises an F1 of F exactly if its probability is above F / 2 (Lipton, Elkan and
Naryanaswamy, "Optimal thresholding of classifiers to maximize F1 measure", 2014). Taking F from
the probabilities, and not from the few labels of a rare node, keeps such a node's threshold steady.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy.sparse as sp
from scipy.special import expit

from hotdist.model.candidates import Candidates, Pairs, find_candidates
from hotdist.model.scorer import Scorer
from hotdist.model.set_head import PRECISION_THRESHOLDS, SetHead, terms
from hotdist.settings.training import SetMetric
from hotdist.taxonomy import ROOT

_WEIGHTS_OF_F1: dict[SetMetric, tuple[int, int]] = {  # micro, macro
    "mean_f1": (1, 1),
    "micro_f1": (1, 0),
    "macro_f1": (0, 1),
}
# Precisions of Gaussian priors. The coefficients' is centred on the unfitted head.
_COEFFICIENT_PRIOR, _OFFSET_PRIOR = 1.0, 4.0
_MOST_STEPS, _SETTLED = 30, 1e-3
_THRESHOLD_STEPS = 8
_PRIOR_LABELS = 2  # a node's F1 is drawn to the mean, as if it had this many more labels
_LOWEST_THRESHOLD = 0.05


@dataclass(frozen=True, eq=False)
class ScoredRows:
    """Held-out rows. Those of several folds, each scored by its own model, can be stacked."""

    candidates: Candidates
    label_sets: sp.csr_array
    weights: np.ndarray

    @classmethod
    def of(
        cls,
        head: SetHead,
        scorer: Scorer,
        features: sp.csr_array,
        label_sets: sp.csr_array,
        weights: np.ndarray,
        *,
        counted: bool,
    ) -> Self:
        """Score the rows. `counted` says that they are among the head's counts of rows."""
        counts = head.counts
        if counted:
            counts = counts - np.bincount(label_sets.indices, minlength=len(counts))
            counts[ROOT] -= len(weights)
        parts = find_candidates(head.taxonomy, scorer, features, np.maximum(counts, 0))
        return cls(Candidates.stack(list(parts)), label_sets, weights)

    @classmethod
    def stack(cls, parts: list[Self]) -> Self:
        return cls(
            Candidates.stack([part.candidates for part in parts]),
            sp.vstack([part.label_sets for part in parts], format="csr"),
            np.concatenate([part.weights for part in parts]),
        )


def fit_set_head(head: SetHead, held: ScoredRows) -> SetHead:
    """Fit a head with the metric and counts of `head`. With no labels to go by it is unfitted."""
    head = SetHead.unfitted(head.taxonomy, head.metric, head.counts, head.is_label)
    labels = float(held.weights @ np.diff(held.label_sets.indptr))
    if not labels > 0:
        return head
    mean_weight = held.weights[held.weights > 0].mean(dtype=np.float64)
    pairs = held.candidates.pairs
    weights, is_true = held.weights[pairs.rows] / mean_weight, pairs.are_in(held.label_sets)
    head = _fit_probabilities(head, held.candidates, is_true, weights)
    probabilities = head.probabilities_of(held.candidates).data

    passed = np.searchsorted(PRECISION_THRESHOLDS, probabilities, side="right")

    def at_or_above_each_threshold(amounts: np.ndarray) -> np.ndarray:
        between = np.bincount(passed, amounts, len(PRECISION_THRESHOLDS) + 1)[1:]
        return np.cumsum(between[::-1])[::-1]

    right = at_or_above_each_threshold(weights * is_true)
    chosen = at_or_above_each_threshold(weights)
    # The training counts say more of a rare node's labels than a sample of held-out rows does.
    true = head.counts * (labels / mean_weight / max(head.counts[1:].sum(), 1))
    true[ROOT] = 0
    return replace(
        head,
        rows=int(np.count_nonzero(held.weights)),
        precisions=right / (chosen + 1),  # one wrong label more, so that a few prove nothing
        thresholds=_best_thresholds(head.metric, pairs, probabilities, weights, true),
    )


def _fit_probabilities(
    head: SetHead, candidates: Candidates, is_true: np.ndarray, weights: np.ndarray
) -> SetHead:
    """Take Newton steps on the coefficients and the offsets, each halved until it gains."""
    design, nodes = terms(candidates.signals), candidates.pairs.nodes
    targets, weights = is_true.astype(np.float32), weights.astype(np.float32)
    n_terms, n_nodes = len(design), len(head.offsets)
    centre = np.append(head.coefficients, head.offsets)
    prior = np.repeat([_COEFFICIENT_PRIOR, _OFFSET_PRIOR], [n_terms, n_nodes])

    def judge(point: np.ndarray) -> tuple[float, np.ndarray]:
        single = point.astype(np.float32)
        logits = single[:n_terms] @ design + single[n_terms:][nodes]
        losses = np.maximum(logits, 0) + np.log1p(np.exp(-np.abs(logits))) - targets * logits
        loss = (weights * losses).sum(dtype=np.float64) + prior @ (point - centre) ** 2 / 2
        return loss, expit(logits)

    point = centre
    loss, probabilities = judge(point)
    for _ in range(_MOST_STEPS):
        misses, spreads = (
            weights * (probabilities - targets),
            weights * probabilities * (1 - probabilities),
        )
        slope = np.append(design @ misses, np.bincount(nodes, misses, n_nodes))
        slope += prior * (point - centre)
        # The offsets' part of the Hessian is diagonal, so they are eliminated first.
        scaled = design * spreads
        by_node = sp.csc_array((spreads, nodes, np.arange(len(nodes) + 1)), (n_nodes, len(nodes)))
        across = (by_node @ design.T).astype(np.float64)
        diagonal = np.bincount(nodes, spreads, n_nodes) + _OFFSET_PRIOR
        reduced = scaled @ design.T - (across.T / diagonal) @ across + np.diag(prior[:n_terms])
        shared = np.linalg.solve(reduced, slope[:n_terms] - (slope[n_terms:] / diagonal) @ across)
        step = np.append(shared, (slope[n_terms:] - across @ shared) / diagonal)
        for share in 0.5 ** np.arange(10):
            new_loss, new_probabilities = judge(point - share * step)
            if new_loss < loss:
                break
        else:
            break
        gain = loss - new_loss
        point = point - share * step
        loss, probabilities = new_loss, new_probabilities
        if gain < _SETTLED * loss:
            break
    return replace(head, coefficients=point[:n_terms], offsets=point[n_terms:])


def _best_thresholds(
    metric: SetMetric,
    pairs: Pairs,
    probabilities: np.ndarray,
    weights: np.ndarray,
    true: np.ndarray,
) -> np.ndarray:
    """Find the thresholds at which one more label neither raises nor lowers the expected metric.

    With D true and chosen labels, one of probability p adds about (2p − F) / D to an F1 of F. A
    rare node has a small D, so its own F1 sets its threshold. Micro F1 sets a common node's.
    """
    likely = probabilities >= _LOWEST_THRESHOLD
    nodes, probabilities, weights = pairs.nodes[likely], probabilities[likely], weights[likely]
    micro, macro = _WEIGHTS_OF_F1[metric]
    thresholds = np.full(len(true), 0.4)
    for _ in range(_THRESHOLD_STEPS):
        chosen = weights * (probabilities >= thresholds[nodes])
        right = np.bincount(nodes, chosen * probabilities, len(true))
        sizes = np.bincount(nodes, chosen, len(true)) + np.maximum(true, right)
        mean = np.mean(right[true > 0] / sizes[true > 0])
        halves = (right + _PRIOR_LABELS * mean) / (sizes + _PRIOR_LABELS)
        of_micro = micro / sizes.sum()
        of_macro = macro / np.count_nonzero(true) / (sizes + _PRIOR_LABELS)
        thresholds = (of_micro * right.sum() / sizes.sum() + of_macro * halves) / (
            of_micro + of_macro
        )
        thresholds = np.maximum(thresholds, _LOWEST_THRESHOLD)
    return thresholds


# BEGIN old names
fit_set_rule = fit_set_head
# END old names
