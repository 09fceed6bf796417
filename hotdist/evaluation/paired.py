"""Compare two models on the same rows, by any metric, with the noise of that comparison.

If the models are equally good, swapping their answers to a row is as likely to widen the
difference as to narrow it. The noise is the standard deviation of the difference under such swaps.
For the error this is McNemar's test. Copies of a row are swapped together, so they count once.
"""

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from hotdist.evaluation.metrics import LOSSES, Outcome, Overlap


class Difference(NamedTuple):
    """Losses are metrics turned so that less is better, such as 1 − F1."""

    rows: int
    independent_rows: float  # fewer than `rows` where there are copies or unequal weights
    loss: float
    other_loss: float
    noise: float  # the standard error of `excess`
    cancelled: float  # what each model wins on some rows, and loses again on others

    @property
    def excess(self) -> float:
        return self.loss - self.other_loss


def compare(
    own: Sequence[Outcome],
    other: Sequence[Outcome],
    keys: np.ndarray,
    weights: np.ndarray,
    metric: str,
) -> Difference:
    """Compare two models' outcomes for the same rows. Rows with equal `keys` are copies."""
    groups = np.unique(keys, return_inverse=True)[1]
    by_group = sp.csr_array((weights.astype(float), (groups, np.arange(len(keys)))))
    parts = ["micro_f1", "macro_f1"] if metric == "mean_f1" else [metric]
    found = [_losses_and_swaps(own, other, by_group, part) for part in parts]
    losses, swaps = (np.mean(each, axis=0) for each in zip(*found, strict=True))
    group_weights = by_group.sum(axis=1)
    independent = group_weights.sum() ** 2 / (group_weights @ group_weights)
    return Difference(
        rows=len(keys),
        independent_rows=float(independent),
        loss=float(losses[0]),
        other_loss=float(losses[1]),
        noise=float(np.linalg.norm(swaps) / 2),
        cancelled=float(min(swaps[swaps > 0].sum(), -swaps[swaps < 0].sum()) / 2),
    )


def _losses_and_swaps(
    own: Sequence[Outcome], other: Sequence[Outcome], by_group: sp.csr_array, metric: str
) -> tuple[list[float], np.ndarray]:
    """Return both losses, and how far a swap of each group of copies moves their difference."""
    matrices = _term_matrices([*own, *other], metric)
    ours = [by_group @ matrix[: len(own)] for matrix in matrices]
    theirs = [by_group @ matrix[len(own) :] for matrix in matrices]
    our_loss, our_gains = _loss_and_gains(ours, theirs)
    their_loss, their_gains = _loss_and_gains(theirs, ours)
    return [our_loss, their_loss], our_gains - their_gains


def _loss_and_gains(own: list[sp.csr_array], other: list[sp.csr_array]) -> tuple[float, np.ndarray]:
    """Return a model's loss, and what it would gain by the other's answer to each group."""
    earned, possible = (terms.sum(axis=0) for terms in own)
    scores = _divided(earned, possible)
    n_ratios = max(np.count_nonzero(possible), 1)
    more_earned, more_possible = other[0] - own[0], other[1] - own[1]
    groups, ratios = (abs(more_earned) + abs(more_possible)).nonzero()
    gains = np.zeros(more_earned.shape[0])
    if len(groups):
        swapped = _divided(
            earned[ratios] + more_earned[groups, ratios],
            possible[ratios] + more_possible[groups, ratios],
        )
        gains += np.bincount(groups, (swapped - scores[ratios]) / n_ratios, len(gains))
    return 1 - scores.sum() / n_ratios, gains


def _divided(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return np.divide(above, below, out=np.zeros(len(above)), where=below > 1e-9 * below.max())


def _term_matrices(outcomes: Sequence[Outcome], metric: str) -> list[sp.csr_array]:
    """Return what each row earned and what it could have, as two matrices of rows × ratios."""
    numbers: dict[Hashable, int] = {metric: 0}
    terms = [
        (row, numbers.setdefault(ratio, len(numbers)), earned, possible)
        for row, outcome in enumerate(outcomes)
        for ratio, earned, possible in _terms(outcome, metric)
    ]
    rows, ratios, *values = np.array(terms, int).reshape(-1, 4).T
    return [sp.csr_array((each, (rows, ratios)), (len(outcomes), len(numbers))) for each in values]


def _terms(outcome: Outcome, metric: str) -> Iterator[tuple[Hashable, float, float]]:
    """Yield what a row earns and could earn of each ratio. A metric is the mean of its ratios."""
    true, answer, ranked = outcome
    if metric == "macro_f1":  # one ratio for each label
        if ranked is None:  # of a path, only the end is a label
            true, answer = ({max(nodes, key=len, default=())} for nodes in (true, answer))
        yield from ((label, 2, 2) for label in sorted(true & answer))
        yield from ((label, 0, 1) for label in sorted(true ^ answer))
        return
    hits = [label in true for label in ranked or ()]
    overlap = Overlap(1, true != answer, len(true), len(answer), len(true & answer), hits)
    part, whole = overlap.fraction(metric)
    yield metric, whole - part if metric in LOSSES else part, whole
