"""Before the search: its folds, how many rows a worker can hold, and where settings start."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from hotdist.errors import InputError
from hotdist.execution import Runner
from hotdist.solvers.loss import HeldOut
from hotdist.training.folds import can_judge, fold_weights
from hotdist.training.shards import TrainingData, default_gamma
from hotdist.tuning.candidates import Space, on_grid
from hotdist.tuning.spaces import VOCABULARIES_KEPT

_FOLD_SHARE, _MOST_ROWS_PER_FOLD, _ENOUGH_HELD_OUT = 0.2, 30_000, 9_000
_FIRST_ROWS = 100_000  # until a trial has been timed
_DEAREST_TEXT, _DEAREST_KERNEL = 14, 4000  # times the ingested non-zeros; non-zeros a row
_BYTES_PER_NONZERO = 8
_COPIES_PER_TRIAL = 3  # weighted, mapped, and the solver's own
_TERMS_PER_WORD = {"words": 1, "chars": 8, "both": 9}  # distinct ones, in a vocabulary
_FEW_TERMS = 40  # in a longer text a rare term adds little, and such terms are many
_FEW_FEATURES = 1000  # beyond this, the landmarks cannot span a polynomial kernel


@dataclass(frozen=True)
class Outline:
    rows: int
    leaves: int  # at most, with those that have only a name
    width: int
    is_short: bool  # whether its texts have only a few terms each
    folds: list[HeldOut]
    has_lone_labels: bool  # nearly every held-out row takes its whole label with it
    first_shards: int
    most_shards: int  # that a worker has memory for
    threads: int  # trials at once on a worker
    mean_weight: float
    c: float  # as C = 1 suits rows of length 1 and weight 1
    gammas: dict[str, float]

    @classmethod
    def of(cls, data: TrainingData, seed: int, threads: int | None, runner: Runner) -> Self:
        rows, count = sum(shard.rows for shard in data.shards), len(data.shards)
        worker = min(runner.workers, key=lambda each: each.room)
        nonzeros = sum(shard.nonzeros for shard in data.shards)
        dearest = _DEAREST_TEXT * nonzeros if data.featurizer.is_text else _DEAREST_KERNEL * rows
        copies = worker.room / (_BYTES_PER_NONZERO * max(dearest, nonzeros))
        most = max(1, min(count, int(count * copies / (VOCABULARIES_KEPT + _COPIES_PER_TRIAL))))
        room_for = int((copies * count / most - VOCABULARIES_KEPT) / _COPIES_PER_TRIAL)
        first = max(1, min(most, count * _FIRST_ROWS // rows))

        share = min(_FOLD_SHARE, _MOST_ROWS_PER_FOLD * count / (rows * most))
        wanted = min(
            round(1 / _FOLD_SHARE), math.ceil(_ENOUGH_HELD_OUT * count / (share * rows * first))
        )
        folds = [HeldOut(i * share, (i + 1) * share, seed) for i in range(wanted)]
        seen = list(runner.map(_look_at, range(first), data, folds))
        n_rows, weight, squares, *held = np.sum([each.sums for each in seen], axis=0)
        by_label = np.sum([each.by_label for each in seen], axis=0)
        folds = [
            fold for fold, own in zip(folds, held, strict=True) if 0 < own < weight * (1 - 1e-9)
        ]
        if not folds:
            raise InputError(
                "No rows can be held out: nearly all are copies of one row, or have no weight. "
                "Use train."
            )
        return cls(
            rows,
            int(np.count_nonzero(data.taxonomy.is_leaf | (data.label_counts > 0))),
            int(np.count_nonzero(data.feature_counts)),
            nonzeros / rows - data.featurizer.n_dense <= _FEW_TERMS,
            folds,
            not can_judge(by_label, data.label_weights),
            first,
            most,
            max(1, min(threads or worker.threads, worker.threads, room_for)),
            weight / n_rows,
            on_grid(n_rows**2 / (weight * (squares or n_rows))),
            seen[0].gammas,
        )

    def c_at(self, space: Space) -> float:
        """Rows under a kernel have a length of about 1. Richer features bear a higher C."""
        return on_grid(3 / self.mean_weight) if space.landmarks else on_grid(self.c, 1)

    def width_in(self, space: Space) -> int:
        """Guess, taking the ingested features for words."""
        text = space.text
        return self.width * (
            _TERMS_PER_WORD[text.text_features] + 2 * (text.word_ngrams - 1) if text else 1
        )


class _Look(NamedTuple):
    sums: list[float]  # of rows, their weights, their squares, and then each fold's weights
    by_label: np.ndarray  # folds × nodes
    gammas: dict[str, float]


def _look_at(shard: int, data: TrainingData, folds: list[HeldOut]) -> _Look:
    rows = data.read_shard(shard)
    weights, values = rows.weights.astype(np.float64), rows.features.data.astype(np.float64)
    held = [weights[fold.mask(rows.keys)].sum() for fold in folds]
    kernels = ["rbf", "poly"][: 1 + (rows.features.shape[1] <= _FEW_FEATURES)]
    gammas = {kind: float(f"{default_gamma(rows.features, kind):.3g}") for kind in kernels}
    by_label = fold_weights(rows, folds, data.taxonomy)
    return _Look([len(rows), weights.sum(), values @ values, *held], by_label, gammas)
