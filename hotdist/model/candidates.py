"""The few nodes that might be in a row's label set, and what the scores say of each."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import scipy.sparse as sp
from scipy.special import expit

from hotdist.model.scorer import Scorer
from hotdist.taxonomy import ROOT, Taxonomy

# A row's candidates are its best-scored nodes, any others near the boundary, and their ancestors.
# More would find a few more improbable labels, at a cost that grows in proportion.
_BEST, _NEAR = 24, -0.5
_LARGEST_SCORE = 3.0  # the margin is at 1, and little is learned from scores far past it
_ABSENT = -1.5  # the score of a sibling or child that is no candidate
_ROWS_AT_ONCE = 1024


@dataclass(frozen=True, eq=False)
class Pairs:
    """The stored entries of a rows × nodes matrix whose rows are closed under ancestors."""

    matrix: sp.csr_array  # with sorted indices

    @cached_property
    def rows(self) -> np.ndarray:
        return np.repeat(np.arange(self.matrix.shape[0]), np.diff(self.matrix.indptr))

    @property
    def nodes(self) -> np.ndarray:
        return self.matrix.indices

    @cached_property
    def keys(self) -> np.ndarray:
        return self.rows * self.matrix.shape[1] + self.nodes

    def places(self, rows: np.ndarray, nodes: np.ndarray) -> np.ndarray:
        """Find pairs among the stored entries."""
        return np.searchsorted(self.keys, rows * self.matrix.shape[1] + nodes)

    def links(self, relation: sp.csr_array) -> tuple[np.ndarray, np.ndarray]:
        """Return the places of each two pairs of one row whose nodes are in the relation."""
        related = relation[self.nodes]
        owners = np.repeat(np.arange(len(self.nodes)), np.diff(related.indptr))
        return owners, self.places(self.rows[owners], related.indices)

    def holding(self, values: np.ndarray) -> sp.csr_array:
        """Return the matrix with other values."""
        return sp.csr_array((values, self.nodes, self.matrix.indptr), self.matrix.shape)

    def only(self, kept: np.ndarray) -> sp.csr_array:
        """Return the matrix with only the marked entries."""
        starts = np.append(0, np.cumsum(kept))[self.matrix.indptr]
        return sp.csr_array((self.matrix.data[kept], self.nodes[kept], starts), self.matrix.shape)

    def are_in(self, sets: sp.csr_array) -> np.ndarray:
        return np.isin(self.keys, Pairs(sets).keys, assume_unique=True)


@dataclass(frozen=True, eq=False)
class Candidates:
    pairs: Pairs
    signals: np.ndarray  # float32, signals × pairs; docs/label-sets.md lists them

    @classmethod
    def stack(cls, parts: list[Self]) -> Self:
        matrix = sp.vstack([part.pairs.matrix for part in parts], format="csr")
        return cls(Pairs(matrix), np.hstack([part.signals for part in parts]))


def find_candidates(
    taxonomy: Taxonomy, scorer: Scorer, features: sp.csr_array, counts: np.ndarray
) -> Iterator[Candidates]:
    """Yield the candidates of one span of rows after another; no rows give one empty span.

    `counts` has each node's rows among those that the scorer was trained on.
    """
    for first in range(0, max(features.shape[0], 1), _ROWS_AT_ONCE):
        scores, worst_groups = scorer.node_scores(features[first : first + _ROWS_AT_ONCE])
        nodes = scorer.tree.nodes[scores.indices]
        yield _candidates(
            taxonomy, scores.indptr, nodes, _clipped(scores.data), _clipped(worst_groups), counts
        )


def _candidates(
    taxonomy: Taxonomy,
    starts: np.ndarray,
    nodes: np.ndarray,
    scores: np.ndarray,
    worst_groups: np.ndarray,
    counts: np.ndarray,
) -> Candidates:
    n_rows = len(starts) - 1
    rows = np.repeat(np.arange(n_rows), np.diff(starts))
    # A node is no better than the worst group on the way to it, unless all have a full margin.
    merits = np.where(worst_groups < 1, np.minimum(scores, worst_groups), scores)
    kept = merits >= np.minimum(_kth_largest(merits, starts, _BEST), _NEAR)[rows]
    marks = np.ones(kept.sum(), bool)
    best = sp.csr_array((marks, (rows[kept], nodes[kept])), (n_rows, len(taxonomy)))
    pairs = Pairs((best @ taxonomy.lineage).sorted_indices())

    places = pairs.places(rows, nodes)
    found = np.append(pairs.keys, -1)[places] == rows * len(taxonomy) + nodes
    score, worst_group = (
        _largest(places[found], x[found], len(pairs.nodes)) for x in (scores, worst_groups)
    )
    is_scored = score > -np.inf
    if not is_scored.all():  # in tiers, an inner node may have no classifier of its own
        below, above = pairs.links(taxonomy.lineage)
        score, worst_group = (
            np.where(is_scored, x, _largest(above, x[below], len(x))) for x in (score, worst_group)
        )
    return Candidates(pairs, _signals(taxonomy, pairs, score, worst_group, is_scored, counts))


def _signals(
    taxonomy: Taxonomy,
    pairs: Pairs,
    score: np.ndarray,
    worst_group: np.ndarray,
    is_scored: np.ndarray,
    counts: np.ndarray,
) -> np.ndarray:
    rows, nodes, n_rows = pairs.rows, pairs.nodes, pairs.matrix.shape[0]
    parents, is_leaf = taxonomy.parents[nodes], taxonomy.is_leaf[nodes]
    children, above = pairs.links(taxonomy.parent_matrix)
    worst_parent = -_largest(children, -score[above], len(score))

    # Siblings are adjacent. A node's best sibling is its group's best, or else the runner-up.
    groups = np.cumsum(np.diff(rows * len(taxonomy) + parents, prepend=-1) != 0) - 1
    first = _largest(groups, score, len(score))[groups]
    is_sole_best = (score == first) & (np.bincount(groups, score == first)[groups] == 1)
    second = _largest(groups[~is_sole_best], score[~is_sole_best], len(score))[groups]

    log_rows = np.log1p(counts[nodes])
    signals = [  # a stored head has its coefficients in this order
        score,
        np.where(np.isfinite(worst_parent), worst_parent, 1),
        np.maximum(np.where(is_sole_best, second, first), _ABSENT),  # the best sibling's score
        np.maximum(_largest(above, score[children], len(score)), _ABSENT),  # the best child's
        worst_group,
        _largest(rows, score, n_rows)[rows],  # the row's best
        np.maximum(_largest(rows[is_leaf], score[is_leaf], n_rows), _ABSENT)[rows],  # best leaf's
        np.log(np.bincount(rows, expit(4 * score))[rows]),  # a soft count of positive scores
        log_rows / 4 - 1,  # the node's training rows
        (log_rows - np.log1p(counts[parents])) / 2,  # their share of its parent's
        parents == ROOT,
        is_leaf,
        is_scored,
    ]
    return np.array(signals, np.float32)


def _clipped(scores: np.ndarray) -> np.ndarray:
    """Clip scores. Huge feature values overflow float32 ones, and their sum may be NaN."""
    return np.clip(np.nan_to_num(scores), -_LARGEST_SCORE, _LARGEST_SCORE)


def _largest(groups: np.ndarray, values: np.ndarray, n_groups: int) -> np.ndarray:
    largest = np.full(n_groups, -np.inf, values.dtype)
    np.maximum.at(largest, groups, values)
    return largest


def _kth_largest(values: np.ndarray, starts: np.ndarray, k: int) -> np.ndarray:
    sizes = np.diff(starts)
    padded = np.full((len(sizes), max(k, sizes.max(initial=0))), -np.inf, values.dtype)
    padded[np.arange(padded.shape[1]) < sizes[:, None]] = values
    return np.partition(padded, -k, axis=1)[:, -k]
