"""Before the search: its folds, how many rows a worker can hold, and where settings start."""

import math
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple, Self

import numpy as np

from hotdist.errors import InputError
from hotdist.execution import Runner
from hotdist.solvers.loss import HeldOut
from hotdist.training.folds import can_judge, fold_weights
from hotdist.training.shards import TrainingData, default_gamma
from hotdist.tuning.candidates import Space, on_grid
from hotdist.tuning.spaces import VOCABULARIES_KEPT

_MOST_FOLDS, _MOST_ROWS_PER_FOLD, _ENOUGH_HELD_OUT = 5, 30_000, 9_000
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
    has_short_texts: bool
    folds: list[HeldOut]
    has_lone_labels: bool  # nearly every held-out row takes its whole label with it
    first_shards: int
    most_shards: int  # that a worker has memory for
    threads: int  # trials at once on a worker
    mean_weight: float
    c: float  # as C = 1 suits rows of length 1 and weight 1
    gammas: dict[str, float]  # of each kernel that is worth trying

    @classmethod
    def of(cls, data: TrainingData, seed: int, threads: int | None, runner: Runner) -> Self:
        rows, count = sum(shard.rows for shard in data.shards), len(data.shards)
        worker = min(runner.workers, key=lambda each: each.room)
        nonzeros = sum(shard.nonzeros for shard in data.shards)
        dearest = _DEAREST_TEXT * nonzeros if data.featurizer.is_text else _DEAREST_KERNEL * rows
        copies = worker.room / (_BYTES_PER_NONZERO * max(dearest, nonzeros))  # of all the rows
        most = max(1, min(count, int(count * copies / (VOCABULARIES_KEPT + _COPIES_PER_TRIAL))))
        trials_in_memory = int((copies * count / most - VOCABULARIES_KEPT) / _COPIES_PER_TRIAL)
        first = max(1, min(most, count * _FIRST_ROWS // rows))

        share = min(1 / _MOST_FOLDS, _MOST_ROWS_PER_FOLD * count / (rows * most))
        wanted = min(_MOST_FOLDS, math.ceil(_ENOUGH_HELD_OUT * count / (share * rows * first)))
        folds = [HeldOut(i * share, (i + 1) * share, seed) for i in range(wanted)]
        sums, gammas = zip(*runner.map(_survey, range(first), data, folds), strict=True)
        total = _Sums._make(map(sum, zip(*sums, strict=True)))
        has_both_sides = (total.held > 0) & (total.held < total.weight * (1 - 1e-9))
        if not has_both_sides.any():
            raise InputError(
                "No rows can be held out: nearly all are copies of one row, or have no weight. "
                "Use train."
            )
        return cls(
            rows=rows,
            leaves=int(np.count_nonzero(data.taxonomy.is_leaf | (data.label_counts > 0))),
            width=int(np.count_nonzero(data.feature_counts)),
            has_short_texts=nonzeros / rows - data.featurizer.n_dense <= _FEW_TERMS,
            folds=list(compress(folds, has_both_sides)),
            has_lone_labels=not can_judge(total.held_by_label, data.label_weights),
            first_shards=first,
            most_shards=most,
            threads=max(1, min(threads or worker.threads, worker.threads, trials_in_memory)),
            mean_weight=total.weight / total.rows,
            c=on_grid(total.rows**2 / (total.weight * (total.squares or total.rows))),
            gammas=gammas[0],
        )

    def c_at(self, space: Space) -> float:
        """Return the first C to try. Richer features bear more, and a kernel's have length 1."""
        return on_grid(3 / self.mean_weight) if space.landmarks else on_grid(self.c, 1)

    def width_in(self, space: Space) -> int:
        """Guess the number of features in a space, taking the ingested ones for words."""
        if text := space.text:
            return self.width * (_TERMS_PER_WORD[text.text_features] + 2 * (text.word_ngrams - 1))
        return space.landmarks or self.width


class _Sums(NamedTuple):
    rows: int
    weight: float
    squares: float  # of the features' values
    held: np.ndarray  # each fold's weight
    held_by_label: np.ndarray  # folds × nodes


def _survey(shard: int, data: TrainingData, folds: list[HeldOut]) -> tuple[_Sums, dict[str, float]]:
    """Return a shard's sums, and the default gamma of each kernel that suits it."""
    rows = data.read_shard(shard)
    weights, values = rows.weights.astype(np.float64), rows.features.data.astype(np.float64)
    held = np.array([weights[fold.mask(rows.keys)].sum() for fold in folds])
    by_label = fold_weights(rows, folds, data.taxonomy)
    kernels = ["rbf", "poly"] if rows.features.shape[1] <= _FEW_FEATURES else ["rbf"]
    gammas = {kind: float(f"{default_gamma(rows.features, kind):.3g}") for kind in kernels}
    return _Sums(len(rows), weights.sum(), values @ values, held, by_label), gammas
