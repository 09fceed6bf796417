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
    session: TrainingSession, plan: FitPlan, folds: int, n_shards: int, seed: int
) -> Iterator[Opinions]:
    """Yield the opinions on the first `n_shards` shards, a shard and a fold at a time."""
    data = session.data
    for number in range(folds):
        logger.info("Fitting model %d of %d.", number + 1, folds)
        fold = HeldOut(number / folds, (number + 1) / folds, seed)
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
        yield from session.runner.map(_opinions_on, range(n_shards), data, model, fold)


def _opinions_on(shard: int, data: TrainingData, model: ModelParts, fold: HeldOut) -> Opinions:
    rows = data.read_shard(shard)
    places = np.flatnonzero(fold.mask(rows.keys))
    rows = rows.take(places)
    assert rows.source_rows is not None
    found = _on_sets(model, rows) if model.set_rule else _on_paths(model, rows, data.node_counts)
    return Opinions(np.full(len(places), shard), places, rows.source_rows, *found)


def _on_paths(
    model: ModelParts, rows: Rows, counts: np.ndarray
) -> tuple[sp.csr_array, sp.csr_array, np.ndarray, np.ndarray]:
    scorer, taxonomy = model.scorer, model.taxonomy
    best = answer(model, rows.features, AnswerSettings.parse({"probability": True}))
    assert best.probabilities is not None
    # A model cannot know a label whose only row it did not see, so that is judged by its parent.
    known = rows.labels.copy()
    while (alone := (counts[known] == 1) & (taxonomy.parents[known] > ROOT)).any():
        known[alone] = taxonomy.parents[known[alone]]
    nodes, topmost = np.unique(scorer.tree.nodes, return_index=True)
    own = scorer.tree.label_columns(len(taxonomy))[known]
    columns = np.where(known == rows.labels, own, topmost[np.searchsorted(nodes, known)])
    logs = column_logs(scorer, model.calibration, rows.features, columns)
    marks = np.ones(len(rows), bool)
    given, suggested = (
        sp.csr_array((marks, each, np.arange(len(rows) + 1)), (len(rows), len(taxonomy)))
        for each in (rows.labels, best.nodes)
    )
    return given, suggested, np.exp(logs), best.probabilities


def _on_sets(
    model: ModelParts, rows: Rows
) -> tuple[sp.csr_array, sp.csr_array, np.ndarray, np.ndarray]:
    """A set is as probable as its least probable part: a label that it has, or lacks."""
    assert model.set_rule
    assert rows.label_sets is not None
    chances = model.set_rule.probabilities(model.scorer, rows.features)
    sets = rows.label_sets, model.set_rule.choose(chances) > 0
    given, suggested = map(model.taxonomy.deepest, sets)
    doubts = [abs(chances - each).max(axis=1).toarray().ravel() for each in sets]
    return given, suggested, 1 - doubts[0], 1 - doubts[1]
