"""Rank a row's leaves by probability, at the cost of the groups that the search visits."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

import hotdist.lazy_sparse as sp
from hotdist.model.calibration import Calibration
from hotdist.model.choices import along_paths
from hotdist.model.scorer import Scorer
from hotdist.objective.tree import TOP


@dataclass(frozen=True)
class Ranking:
    leaves: np.ndarray  # rows × k columns, best first; −1 where a beam over tiers met fewer
    logs: np.ndarray  # their log probabilities
    path: np.ndarray  # rows × levels: the most probable child of each in turn, the leaf repeated
    path_logs: np.ndarray

    def back_off(self, confidence: float) -> tuple[np.ndarray, np.ndarray]:
        """Keep each best leaf that reaches `confidence`, or else go as far down `path` as does.

        Return the columns and their log probabilities. TOP and NaN stand for abstaining. Above one
        half, every column that reaches the confidence is on the path.
        """
        rows = np.arange(len(self.path))
        reached = (np.exp(self.path_logs) >= confidence).sum(axis=1)
        columns = np.where(reached > 0, self.path[rows, reached - 1], TOP)
        logs = np.where(reached > 0, self.path_logs[rows, reached - 1], np.nan)
        sure = np.exp(self.logs[:, 0]) >= confidence
        return np.where(sure, self.leaves[:, 0], columns), np.where(sure, self.logs[:, 0], logs)


def rank(
    scorer: Scorer,
    calibration: Calibration | None,
    features: sp.csr_array,
    top_k: int | None = None,
    beam: int | None = None,
    may_back_off: bool = True,
) -> Ranking:
    """With neither `top_k` nor `beam`, the one leaf is that of `Scorer.predict_columns`.

    Under descent, `top_k` alone gives exactly the most probable leaves.
    """
    from hotdist.kernels import search as kernels

    calibration, n_leaves = calibration or Calibration(), len(scorer.tree.leaves)
    with_paths = may_back_off or scorer.rule == "descent"
    out = _empty_ranks(scorer, features.shape[0], min(top_k or 1, n_leaves), with_paths)
    if scorer.rule == "descent":
        if beam is None:
            beam = 1 if top_k is None else kernels.BEST_FIRST
        else:
            beam = min(max(beam, top_k or 1), n_leaves)
        _rank_paths(scorer, calibration, features, 0, beam, out)
        return Ranking(*out)
    for span, columns, logs in leaf_logs(scorer, calibration, features, beam):
        part = kernels.Ranks(*(array[span] for array in out))
        kernels.rank_leaves(columns, logs, scorer.tree.parents, part)
    return Ranking(*out)


def leaf_logs(
    scorer: Scorer, calibration: Calibration | None, features: sp.csr_array, beam: int | None = None
) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
    """Yield a run of rows, all the leaves that they can get, and their log probabilities."""
    from hotdist.kernels.search import EVERY_LEAF

    calibration, by_paths = calibration or Calibration(), scorer.rule == "descent"
    count = len(scorer.tree.leaves) if by_paths else scorer.search.most_leaves(beam)
    step = scorer.run_length(count)
    for first in range(0, features.shape[0], step):
        span = slice(first, min(first + step, features.shape[0]))
        if by_paths:
            out = _empty_ranks(scorer, span.stop - first, count)
            _rank_paths(scorer, calibration, features, first, EVERY_LEAF, out)
            yield span, out[0], out[1]
        else:
            rows = scorer.input_map.rows(features, first, span.stop)
            columns, scores = scorer.search.leaf_scores(rows, beam)
            yield span, columns, calibration.leaf_logs(scores)


def leaf_probabilities(
    scorer: Scorer, calibration: Calibration | None, features: sp.csr_array
) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield a run of rows, and its rows × `tree.leaves` of probabilities."""
    leaves = scorer.tree.leaves
    places = np.append(np.cumsum(scorer.tree.is_leaf) - 1, len(leaves))  # the last is for padding
    for span, columns, logs in leaf_logs(scorer, calibration, features):
        chances = np.zeros((len(logs), len(leaves) + 1))
        np.put_along_axis(chances, places[columns], np.exp(logs), axis=1)
        yield span, chances[:, :-1]


def column_logs(
    scorer: Scorer, calibration: Calibration | None, features: sp.csr_array, columns: np.ndarray
) -> np.ndarray:
    """Return the log probability of one column for each row; −∞ outside a beam over tiers."""
    calibration, tree, out = calibration or Calibration(), scorer.tree, np.empty(len(columns))
    if scorer.rule == "descent":
        step = scorer.run_length(int(np.diff(tree.group_starts).max()))
        for first in range(0, len(out), step):
            span = slice(first, first + step)
            choices = along_paths(scorer, features[span], columns[span])
            factors = calibration.factors(choices.levels, choices.sizes, choices.leads)
            out[span] = np.bincount(choices.rows, choices.logs(factors)[0])
        return out
    for span, met, logs in leaf_logs(scorer, calibration, features):
        wanted = columns[span, None]
        while (deeper := (met > wanted) & ~tree.is_leaf[wanted]).any():
            met = np.where(deeper, tree.parents[met], met)
        out[span] = np.logaddexp.reduce(logs, axis=1, where=met == wanted, initial=-np.inf)
    return out


def _empty_ranks(
    scorer: Scorer, n_rows: int, count: int, with_paths: bool = True
) -> tuple[np.ndarray, ...]:
    shapes = (n_rows, count), (n_rows, scorer.tree.depths[-1] * with_paths)
    return tuple(np.empty(shape, kind) for shape in shapes for kind in (np.int32, np.float64))


def _rank_paths(
    scorer: Scorer,
    calibration: Calibration,
    features: sp.csr_array,
    first: int,
    beam: int,
    out: tuple[np.ndarray, ...],
) -> None:
    """Fill `out` for the rows from `first` on."""
    from hotdist.kernels import search as kernels

    shape = np.array(calibration.sharpness), float(calibration.damping), float(calibration.crowding)
    step = scorer.run_length(1)
    for done in range(0, len(out[0]), step):
        part = kernels.Ranks(*(array[done : done + step] for array in out))
        rows = scorer.input_map.rows(features, first + done, first + done + len(part.leaves))
        kernels.rank_paths(rows, scorer.search.panels, *shape, beam, part)
