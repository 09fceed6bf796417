"""Thresholds at which a wanted share of the answers is right, from rows that the fit did not see.

A row has an *offer* for each level, the inner node on its most probable path, and last its full
answer. It is given the last offer whose probability reaches the threshold of that place. A row
with no known feature could only be guessed at, so its offers reach none.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

import hotdist.lazy_sparse as sp
from hotdist.errors import InputError
from hotdist.model.scorer import Scorer
from hotdist.objective.tree import TOP, ColumnTree

if TYPE_CHECKING:
    from hotdist.kernels.search import Ranking

NEVER = np.inf  # the threshold of a level at which no answer is given
_DEVIATIONS = 1.645  # one-sided 95%


class Offers(NamedTuple):
    """Rows × (levels + 1). A probability is 0 past the inner nodes, and for a guess."""

    columns: np.ndarray
    probabilities: np.ndarray

    @classmethod
    def of(cls, ranking: Ranking, scorer: Scorer, features: sp.csr_array) -> Self:
        inner = np.where(scorer.tree.is_leaf[ranking.path], 0, np.exp(ranking.path_logs))
        probabilities = np.column_stack([inner, np.exp(ranking.logs[:, 0])])
        probabilities[scorer.input_map.knows_none_of(features)] = 0
        return cls(np.column_stack([ranking.path, ranking.leaves[:, 0]]), probabilities)

    def choose(self, thresholds: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's column and its probability. TOP and NaN stand for abstaining."""
        passes = self.probabilities >= thresholds
        rows, answers = np.arange(len(passes)), passes.any(axis=1)
        last = passes.shape[1] - 1 - passes[:, ::-1].argmax(axis=1)
        return (
            np.where(answers, self.columns[rows, last], TOP),
            np.where(answers, self.probabilities[rows, last], np.nan),
        )


def wilson_interval(
    share: np.ndarray | float, n_rows: np.ndarray | float, deviations: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the range of true shares that could well have given this one on so many rows."""
    pull = deviations**2 / n_rows
    spread = np.sqrt(pull * np.maximum(share * (1 - share), 0) + pull**2 / 4)
    return (share + pull / 2 - spread) / (1 + pull), (share + pull / 2 + spread) / (1 + pull)


@dataclass(frozen=True, eq=False)
class HeldOutOffers:
    """The probabilities of distinct held-out rows' offers, and which of those were right."""

    probabilities: np.ndarray
    right: np.ndarray
    weights: np.ndarray  # by row
    _thresholds: dict[tuple[float, int], np.ndarray] = field(default_factory=dict, repr=False)

    def thresholds(self, precision: float, min_depth: int) -> np.ndarray:
        """Return the thresholds at which the answers of each depth have this precision."""
        if (precision, min_depth) not in self._thresholds:
            self._thresholds[precision, min_depth] = self._fit(precision, min_depth)
        return self._thresholds[precision, min_depth]

    def _fit(self, precision: float, min_depth: int) -> np.ndarray:
        """Go up from the full answers, each time with the rows that have no answer yet."""
        full = self.probabilities.shape[1] - 1
        thresholds, best = np.full(full + 1, NEVER), 0.0
        waiting = np.ones(len(self.weights), bool)
        for place in range(full, min(min_depth - 1, full) - 1, -1):
            candidates, assured = self._assured_precisions(place, waiting)
            thresholds[place] = candidates[assured >= precision].min(initial=NEVER)
            waiting &= self.probabilities[:, place] < thresholds[place]
            best = max(best, assured.max(initial=0))
        if waiting.all():
            coarser = " allow coarser answers with --min-depth," if min_depth > 1 else ""
            raise InputError(
                f"This model's {len(waiting):,} held-out rows support a precision of at most "
                f"{np.floor(1000 * best) / 1000:g}. Ask for a lower --precision,{coarser} or run "
                "`hotdist calibrate` on more rows."
            )
        return thresholds

    def _assured_precisions(self, place: int, among: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each probability at a place, and a lower bound on the precision from there up."""
        rows = np.flatnonzero(among & (self.probabilities[:, place] > 0))
        rows = rows[np.argsort(-self.probabilities[rows, place], kind="stable")]
        probabilities, weights = self.probabilities[rows, place], self.weights[rows]
        totals = weights.cumsum()
        shares = (weights * self.right[rows, place]).cumsum() / totals
        # Rows of unequal weights say as much as fewer equal ones.
        assured = wilson_interval(shares, totals**2 / (weights**2).cumsum(), _DEVIATIONS)[0]
        ends_tie = np.diff(probabilities, append=-1) != 0
        return probabilities[ends_tie], assured[ends_tie]

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {"probabilities": self.probabilities, "right": self.right, "weights": self.weights}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], tree: ColumnTree) -> Self:
        probabilities, right, weights = arrays["probabilities"], arrays["right"], arrays["weights"]
        if not (
            probabilities.shape == right.shape == (weights.size, tree.depths[-1] + 1)
            and (right.dtype, weights.ndim) == (bool, 1)
            and np.all((probabilities >= 0) & (probabilities <= 1))
            and np.all((weights > 0) & np.isfinite(weights))
        ):
            raise ValueError("the answers to its held-out rows are out of range")
        return cls(probabilities, right, weights)
