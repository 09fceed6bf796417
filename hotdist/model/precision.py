"""Thresholds at which a wanted share of the answers is right, from rows that the fit did not see.

A row's *offers* are the inner nodes on its most probable path, and its full answer. With L levels,
an inner node of depth d has the place d − 1, and a full answer of depth d the place L + d − 1. A
row is given its last offer whose probability reaches the threshold of that place.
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
    """Rows × places. A probability is −1 where there is no offer, and 0 for a mere guess."""

    columns: np.ndarray
    probabilities: np.ndarray

    @classmethod
    def of(cls, ranking: Ranking, scorer: Scorer, features: sp.csr_array) -> Self:
        tree, leaves = scorer.tree, ranking.leaves[:, :1]
        columns = np.hstack([ranking.path, leaves.repeat(ranking.path.shape[1], axis=1)])
        is_depth = tree.depths[leaves] - tree.is_itself[leaves] == np.arange(tree.depths[-1]) + 1
        is_offer = np.hstack([~tree.is_leaf[ranking.path], is_depth])
        logs = np.hstack([ranking.path_logs, np.broadcast_to(ranking.logs[:, :1], is_depth.shape)])
        is_guess = scorer.input_map.knows_none_of(features)[:, None]
        return cls(columns, np.where(is_offer, np.where(is_guess, 0, np.exp(logs)), -1))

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


class HeldOutLabels(NamedTuple):
    """One entry for each path of each held-out row."""

    nodes: np.ndarray  # the root, for a label outside the taxonomy
    weights: np.ndarray
    keys: np.ndarray
    source_rows: np.ndarray


@dataclass(frozen=True, eq=False)
class HeldOutOffers:
    """The probabilities of distinct held-out rows' offers, and which of those were right."""

    probabilities: np.ndarray
    right: np.ndarray
    weights: np.ndarray  # by row
    _thresholds: dict[object, np.ndarray] = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, offers: Offers, scorer: Scorer, labels: HeldOutLabels, partial: bool) -> Self:
        """Judge offers as `evaluate` does. Under `partial`, any node below the label is right."""
        tree, paths = scorer.tree, scorer.layout.paths
        columns = tree.label_columns(max(tree.nodes.max(), labels.nodes.max()) + 1)[labels.nodes]
        true, given = (x.ravel() for x in np.broadcast_arrays(columns[:, None], offers.columns))
        is_related = paths[true, given] + (paths[given, true] if partial else 0) > 0
        fits = (is_related & (true != TOP)).reshape(offers.columns.shape)
        # A row that was split among its paths is right if any of those is.
        _, firsts, owners = np.unique(labels.source_rows, return_index=True, return_inverse=True)
        right = np.zeros((len(firsts), fits.shape[1]), bool)
        np.logical_or.at(right, owners, fits)
        # Copies of a row add weight, but no evidence.
        alike = np.column_stack([labels.keys[firsts], np.packbits(right, axis=1)])
        _, distinct, copies = np.unique(alike, axis=0, return_index=True, return_inverse=True)
        weights = np.bincount(copies.ravel()[owners], labels.weights)
        kept = distinct[weights > 0]
        return cls(offers.probabilities[firsts[kept]], right[kept], weights[weights > 0])

    def thresholds(self, precision: float, min_depth: int | None) -> np.ndarray:
        """Return each place's threshold. With `min_depth`, every depth has the precision alone."""
        if (precision, min_depth) not in self._thresholds:
            self._thresholds[precision, min_depth] = self._fit(precision, min_depth)
        return self._thresholds[precision, min_depth]

    def _fit(self, precision: float, min_depth: int | None) -> np.ndarray:
        """Go up from the full answers, each time with the rows that have no answer yet."""
        n_levels = self.probabilities.shape[1] // 2
        full, inner = [*range(n_levels, 2 * n_levels)], range((min_depth or 1) - 1, n_levels)
        groups = [[place] for place in (*full, *inner[::-1])] if min_depth else [full]
        thresholds, best = np.full(2 * n_levels, NEVER), 0.0
        waiting = np.ones(len(self.weights), bool)
        for places in groups:
            candidates, assured = self._assured_precisions(places, waiting)
            thresholds[places] = candidates[assured >= precision].min(initial=NEVER)
            waiting &= (self.probabilities[:, places] < thresholds[places]).all(axis=1)
            best = max(best, assured.max(initial=0))
        if waiting.all():
            may_be_coarser = min_depth != 1 and n_levels > 1
            coarser = " allow coarser answers with --min-depth," if may_be_coarser else ""
            raise InputError(
                f"This model's {len(waiting):,} distinct held-out rows support a precision of at "
                f"most {np.floor(1000 * best) / 1000:g}. Ask for a lower --precision,{coarser} or "
                "run `hotdist calibrate` on more rows."
            )
        return thresholds

    def _assured_precisions(
        self, places: list[int], among: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each probability at some places, and a lower bound on the precision from it up."""
        rows, at = np.nonzero(among[:, None] & (self.probabilities[:, places] > 0))
        order = np.argsort(-self.probabilities[:, places][rows, at], kind="stable")
        rows, place = rows[order], np.array(places)[at[order]]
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
            probabilities.shape == right.shape == (weights.size, 2 * tree.depths[-1])
            and (right.dtype, weights.ndim) == (bool, 1)
            and np.all(np.abs(probabilities) <= 1)
            and np.all((weights > 0) & np.isfinite(weights))
        ):
            raise ValueError("the answers to its held-out rows are out of range")
        return cls(probabilities, right, weights)
