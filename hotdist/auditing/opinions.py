"""Cross-validation: for every row, the opinion of a model that was trained without it."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
import scipy.sparse as sp

from hotdist.dataset.rows import Rows, stacked
from hotdist.errors import InputError
from hotdist.model.answers import answer
from hotdist.model.calibration import Calibration
from hotdist.model.parts import ModelParts
from hotdist.model.search import column_logs
from hotdist.model.set_rule import SetRule
from hotdist.settings.prediction import AnswerSettings
from hotdist.solvers.loss import HeldOut
from hotdist.taxonomy import ROOT
from hotdist.training.calibrating import calibrate, calibrate_sets
from hotdist.training.fit import fit
from hotdist.training.folds import (
    LONE_LABELS,
    are_known,
    can_judge,
    fold_weights,
    own_label_weights,
)
from hotdist.training.plan import FitPlan
from hotdist.training.session import TrainingSession
from hotdist.training.shards import TrainingData

logger = logging.getLogger(__name__)

_CALIBRATION_ROWS = 5_000


@dataclass(frozen=True)
class Opinions:
    """An entry for each row. The matrices are rows × nodes, without the ancestors of a label."""

    shards: np.ndarray
    places: np.ndarray  # within the shard
    source_rows: np.ndarray
    given: sp.csr_array
    suggested: sp.csr_array
    given_probability: np.ndarray
    suggested_probability: np.ndarray

    @classmethod
    def stack(cls, parts: list[Self]) -> Self:
        columns = ([getattr(part, field.name) for part in parts] for field in fields(cls))
        return cls(*map(stacked, columns))


def cross_validate(
    session: TrainingSession, plan: FitPlan, folds: int, n_shards: int, seed: int, checks: bool
) -> Iterator[Opinions]:
    """Yield the opinions on the first `n_shards` shards, a shard and a fold at a time."""
    data = session.data
    parts = [HeldOut(number / folds, (number + 1) / folds, seed) for number in range(folds)]
    by_shard = session.runner.map(_fold_weights, range(n_shards), data, parts)
    held = sum(by_shard, next(by_shard))
    if checks and not can_judge(held, own_label_weights(data)):
        raise InputError(
            f"No model can judge these rows: {LONE_LABELS}. Add rows, or pass --no-checks to "
            "judge such labels by their parents."
        )
    for number, fold in enumerate(parts):
        logger.info("Fitting model %d of %d.", number + 1, folds)
        stop = min(fold.stop, fold.start + _CALIBRATION_ROWS / session.n_rows)
        sample = session.held_out_rows(HeldOut(fold.start, stop, seed))
        if len(sample) == session.n_rows:
            raise InputError("No row can be held out, since all are copies of one row.")
        scorer = fit(session, plan, fold).scorer
        fitted: Calibration | SetRule | None = (
            calibrate_sets(scorer, sample, data, plan)
            if data.multi_label
            else calibrate(scorer, sample)
        )
        model = ModelParts(
            taxonomy=data.taxonomy,
            scorer=scorer,
            featurizer=data.featurizer,
            inner_labels=data.inner_labels,
            training={},
            calibration=fitted if isinstance(fitted, Calibration) else None,
            set_rule=fitted if isinstance(fitted, SetRule) else None,
        )
        known = are_known(held[number], data.label_weights) @ data.taxonomy.lineage
        yield from session.runner.map(_opinions_on, range(n_shards), data, model, fold, known)


def _fold_weights(shard: int, data: TrainingData, folds: list[HeldOut]) -> np.ndarray:
    return fold_weights(data.read_shard(shard), folds, data.taxonomy)


def _opinions_on(
    shard: int, data: TrainingData, model: ModelParts, fold: HeldOut, known: np.ndarray
) -> Opinions:
    """`known` marks the nodes that the model had rows for."""
    rows = data.read_shard(shard)
    places = np.flatnonzero(fold.mask(rows.keys))
    rows = rows.take(places)
    assert rows.source_rows is not None
    found = (_on_sets if model.set_rule else _on_paths)(model, rows, known)
    return Opinions(np.full(len(places), shard), places, rows.source_rows, *found)


def _on_paths(
    model: ModelParts, rows: Rows, known: np.ndarray
) -> tuple[sp.csr_array, sp.csr_array, np.ndarray, np.ndarray]:
    scorer, taxonomy = model.scorer, model.taxonomy
    best = answer(model, rows.features, AnswerSettings.parse({"probability": True}))
    assert best.probabilities is not None
    # A model cannot know a label whose rows it did not see, so that is judged by its parent.
    judged = rows.labels.copy()
    while (alone := ~known[judged] & (taxonomy.parents[judged] > ROOT)).any():
        judged[alone] = taxonomy.parents[judged[alone]]
    nodes, topmost = np.unique(scorer.tree.nodes, return_index=True)
    own = scorer.tree.label_columns(len(taxonomy))[judged]
    columns = np.where(judged == rows.labels, own, topmost[np.searchsorted(nodes, judged)])
    logs = column_logs(scorer, model.calibration, rows.features, columns)
    marks = np.ones(len(rows), bool)
    given, suggested = (
        sp.csr_array((marks, each, np.arange(len(rows) + 1)), (len(rows), len(taxonomy)))
        for each in (rows.labels, best.nodes)
    )
    return given, suggested, np.exp(logs), best.probabilities


def _on_sets(
    model: ModelParts, rows: Rows, known: np.ndarray
) -> tuple[sp.csr_array, sp.csr_array, np.ndarray, np.ndarray]:
    """A set is as probable as its least probable part: a label that it has, or lacks."""
    assert model.set_rule
    assert rows.label_sets is not None
    chances = model.set_rule.probabilities(model.scorer, rows.features)
    sets = rows.label_sets, model.set_rule.choose(chances) > 0
    given, suggested = map(model.taxonomy.deepest, sets)
    judged = np.flatnonzero(known | (model.taxonomy.parents == ROOT))
    doubts = [abs(chances - each)[:, judged].max(axis=1).toarray().ravel() for each in sets]
    return given, suggested, 1 - doubts[0], 1 - doubts[1]
