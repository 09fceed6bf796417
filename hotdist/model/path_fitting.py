"""Fit a `PathHead` on rows that the scorer was not trained on.

The loss has two parts: the log loss of the true label, and that of the claim that the answer is
right. The second is what users act on; the first keeps the runners-up honest.
"""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from hotdist.model.choices import Choices, along_paths, among_leaves
from hotdist.model.path_head import SMALLEST_LEAD, PathHead
from hotdist.model.scorer import Scorer

_LABEL_SHARE = 0.2  # more of it gives better runners-up, and worse probabilities of the answer
_PRIOR_ROWS = 1.0  # keeps levels with few rows near the others, and the exponents near 0
_MOST_OPTIONS = 5_000_000  # under descent; a few numbers are fitted, so a sample is as good


def fit_path_head(
    scorer: Scorer, features: sp.csr_array, labels: np.ndarray, weights: np.ndarray
) -> PathHead:
    """Fit on rows whose `labels` are nodes. Those with no weight, or no column, are left out."""
    tree = scorer.tree
    columns = tree.label_columns(max(tree.nodes.max(), labels.max(initial=0)) + 1)[labels]
    usable = (labels >= 0) & (columns >= 0) & (weights > 0)
    if scorer.layout.rule == "leaf":
        usable &= tree.is_leaf[columns]
    rows = np.flatnonzero(usable)
    if not len(rows):
        return PathHead()
    if scorer.layout.rule == "leaf":
        found = _leaf_choices(scorer, features[rows], columns[rows])
    else:
        siblings = np.diff(tree.group_starts).repeat(np.diff(tree.group_starts))
        n_options = tree.path_sums(siblings.astype(int))[columns[rows]].sum()
        rows = rows[:: 1 + n_options // _MOST_OPTIONS]
        found = _path_choices(scorer, features[rows], columns[rows])
    return _minimise(*found, weights[rows] / weights[rows].sum(dtype=np.float64))


def _path_choices(
    scorer: Scorer, features: sp.csr_array, columns: np.ndarray
) -> tuple[Choices, Choices, np.ndarray]:
    """Return the choices that lead to the labels and to the answers, and which are right."""
    answers, depths = scorer.predict_columns(features), scorer.tree.depths
    while (deeper := (depths[answers] > depths[columns]) & ~scorer.tree.is_leaf[columns]).any():
        answers[deeper] = scorer.tree.parents[answers[deeper]]  # the label says no more than this
    to_labels = along_paths(scorer, features, columns)
    return to_labels, along_paths(scorer, features, answers), answers == columns


def _leaf_choices(
    scorer: Scorer, features: sp.csr_array, columns: np.ndarray
) -> tuple[Choices, Choices, np.ndarray]:
    """Like `_path_choices`, under the leaf rule."""
    parts, right = [], []
    for span in scorer.spans(len(columns), scorer.search.most_leaves()):
        met, scores, _ = scorer.search.leaf_scores(scorer.input_map.rows(features, span))
        is_true = met == columns[span, None]
        right.append(is_true[np.arange(len(met)), scores.argmax(axis=1)])
        # A label that the beam missed counts as the last of the leaves that it met.
        last = np.where(met >= 0, scores, np.inf).argmin(axis=1)
        parts.append(among_leaves(scores, np.where(is_true.any(1), is_true.argmax(1), last)))
    to_labels = replace(Choices.joined(parts), rows=np.arange(len(columns)))
    return to_labels, replace(to_labels, taken=np.zeros(len(columns))), np.concatenate(right)


def _minimise(
    to_labels: Choices, to_answers: Choices, right: np.ndarray, shares: np.ndarray
) -> PathHead:
    """Minimise the loss, over parameters in which the log of a choice's factor is linear."""
    from scipy.optimize import minimize

    n_rows, n_levels = len(right), max(to_labels.levels.max(), to_answers.levels.max()) + 1
    is_real = to_labels.leads > SMALLEST_LEAD
    if not is_real.any():
        return PathHead(rows=n_rows)
    # Leads and sizes are measured against typical ones, so that the scores' scale plays no part.
    lead = np.median(to_labels.leads[is_real])
    size = np.exp(np.log(to_labels.sizes[is_real]).mean())

    def design(choices: Choices) -> np.ndarray:
        damping = -np.log(np.maximum(choices.leads, SMALLEST_LEAD) / lead)
        columns = np.ones(len(damping)), damping, np.log(choices.sizes / size)
        return np.column_stack([*columns, np.eye(n_levels)[choices.levels]])

    by_label, by_answer = design(to_labels), design(to_answers)
    # As in Platt's method, targets are softened by a row's worth, so that the factors stay finite.
    softening = 1 / (n_rows + 2)
    targets = np.where(right, 1 - softening, softening)
    label_shares = _LABEL_SHARE * shares[to_labels.rows]
    prior = np.append(0, np.full(n_levels + 2, _PRIOR_ROWS / n_rows))

    def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        logs, slopes = to_labels.logs(np.exp(by_label @ point) / lead)
        value = prior @ point**2 / 2 - label_shares @ logs
        gradient = prior * point - (label_shares * slopes) @ by_label
        logs, slopes = to_answers.logs(np.exp(by_answer @ point) / lead)
        logs = np.bincount(to_answers.rows, logs, n_rows) - 1e-12
        doubts = -np.expm1(logs)
        value -= shares @ (targets * logs + (1 - targets) * np.log(doubts))
        pulls = shares * (targets - (1 - targets) * np.exp(logs) / doubts)
        return value, gradient - (pulls[to_answers.rows] * slopes) @ by_answer

    start = np.append([1.0, 0.25, 0], np.zeros(n_levels))
    bounds = [(-5, 9), (0, 0.9), (-1, 1), *[(-3, 3)] * n_levels]
    options = {"ftol": 1e-6, "maxiter": 50}
    point = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x
    common, damping, crowding = point[:3].tolist()
    inverse_temperatures = np.exp(common + point[3:]) * lead ** (damping - 1) / size**crowding
    return PathHead(tuple(inverse_temperatures.tolist()), n_rows, damping, crowding)
