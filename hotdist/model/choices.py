"""The choices that lead rows to given columns, from which those columns' probabilities follow."""

from __future__ import annotations

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Self

import numpy as np

import hotdist.lazy_sparse as sp
from hotdist.model.scorer import Scorer
from hotdist.objective.tree import TOP, ColumnTree

# In a choice among many leaves the best few count one by one, and the rest in growing batches.
_BATCH_STARTS = np.unique(np.append(np.arange(32), np.geomspace(32, 2**31, 100).astype(int)))


@dataclass(frozen=True)
class Choices:
    """Each choice is among some options, such as siblings, of which one is taken."""

    # One entry a choice:
    rows: np.ndarray
    levels: np.ndarray
    sizes: np.ndarray  # how many options it has
    leads: np.ndarray  # the best option's lead over the mean
    taken: np.ndarray  # the taken option's score, less the best one's
    lengths: np.ndarray  # how many entries it has in the next two
    # One entry an option, or a batch of like options:
    shortfalls: np.ndarray  # its score, less the best one's
    counts: np.ndarray

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        return cls(*(np.concatenate([vars(part)[x.name] for part in parts]) for x in fields(cls)))

    @cached_property
    def _starts(self) -> np.ndarray:
        return self.lengths.cumsum() - self.lengths

    def logs(self, factors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each taken option's log probability, and its slope in the log of the factor."""
        logits = factors.repeat(self.lengths) * self.shortfalls
        terms = np.exp(np.maximum(logits, -60)) * self.counts  # denormals are slow
        totals = np.add.reduceat(terms, self._starts)
        expected = np.add.reduceat(terms * np.maximum(logits, -60), self._starts) / totals
        return factors * self.taken - np.log(totals), factors * self.taken - expected


def along_paths(scorer: Scorer, features: sp.csr_array, columns: np.ndarray) -> Choices:
    """Under descent, list a choice for each sibling group on each row's path to its column."""
    tree = scorer.tree
    paths = paths_to(tree, columns)
    on_path = paths != TOP
    groups = np.where(on_path, scorer.layout.panel_of[paths], -1)
    scores = scorer.search.route_scores(scorer.input_map.map_rows(features), groups)
    firsts = tree.group_starts[groups[on_path]]
    sizes = tree.group_starts[groups[on_path] + 1] - firsts
    starts = sizes.cumsum() - sizes
    shortfalls = scores - np.maximum.reduceat(scores, starts).repeat(sizes)
    leads = -np.add.reduceat(shortfalls, starts) / sizes
    taken = shortfalls[starts + paths[on_path] - firsts]
    rows, levels = np.nonzero(on_path)
    return Choices(
        rows, levels, sizes, leads, taken, sizes, shortfalls, np.ones(len(shortfalls), np.float32)
    )


def among_leaves(scores: np.ndarray, places: np.ndarray) -> Choices:
    """Under the leaf rule, list one choice a row: the option at its place in padded `scores`."""
    shortfalls, sizes, leads = shortfalls_of(scores)
    rows = np.arange(len(shortfalls))
    taken = shortfalls[rows, places]
    shortfalls = np.sort(shortfalls, axis=1)[:, ::-1]
    real, starts = shortfalls > -np.inf, _BATCH_STARTS[shortfalls.shape[1] > _BATCH_STARTS]
    counts = np.add.reduceat(real, starts, axis=1, dtype=np.float32)
    means = np.add.reduceat(np.where(real, shortfalls, 0), starts, axis=1) / np.maximum(counts, 1)
    lengths = np.full(len(rows), len(starts))
    levels = np.zeros_like(rows)
    return Choices(rows, levels, sizes, leads, taken, lengths, means.ravel(), counts.ravel())


def shortfalls_of(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a row's scores less its best, their number, and the best's lead over their mean."""
    shortfalls = np.subtract(scores, scores.max(axis=1, keepdims=True), dtype=np.float64)
    real = shortfalls > -np.inf
    sizes = real.sum(axis=1)
    return shortfalls, sizes, -shortfalls.sum(axis=1, where=real) / sizes


def paths_to(tree: ColumnTree, columns: np.ndarray) -> np.ndarray:
    """Return rows × levels of the columns from the top down to each one, padded with TOP."""
    paths = np.full((len(columns), tree.depths[columns].max(initial=1)), TOP)
    rows = np.arange(len(columns))
    while len(rows):
        paths[rows, tree.depths[columns] - 1] = columns
        columns = tree.parents[columns]
        rows, columns = rows[columns != TOP], columns[columns != TOP]
    return paths
