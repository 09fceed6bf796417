"""Cross-validation: for every row, the opinion of a model that was trained without it."""

import logging
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from hotdist.dataset.dataset import Dataset
from hotdist.dataset.node_names import WithNodeNames, name_rows
from hotdist.dataset.rows import stacked
from hotdist.dataset.views import with_text_features
from hotdist.errors import InputError
from hotdist.execution import Runner
from hotdist.model.head import Answers, Head
from hotdist.model.path_head import PathHead
from hotdist.model.scorer import Scorer
from hotdist.model.set_head import SetHead
from hotdist.objective.methods import FASTEST_METHOD
from hotdist.settings.prediction import AnswerSettings, AuditSettings
from hotdist.settings.text import TextSettings
from hotdist.settings.training import TrainSettings
from hotdist.solvers.loss import HeldOut
from hotdist.taxonomy import ROOT, Taxonomy
from hotdist.training.calibrating import calibrate, calibrate_sets
from hotdist.training.fit import fit
from hotdist.training.folds import LONE_LABELS, are_known, can_judge, fold_weights
from hotdist.training.loaded_rows import load_rows
from hotdist.training.plan import FitPlan
from hotdist.training.shards import TrainingData

logger = logging.getLogger(__name__)

# A ranking settles long before the gap closes. A high share for the ancestors tells a label in the
# wrong branch from a near miss.
_FIT = {"method": FASTEST_METHOD, "tol": 0.05, "ancestor_share": 0.5}
# Characters and node names find more wrong labels among short texts, at four times the cost.
_SHORT_TEXT_TERMS, _MOST_ROWS_FOR_CHARACTERS = 40, 200_000
_FEWEST_ROWS, _CALIBRATION_ROWS = 20, 5_000


class Opinions(NamedTuple):
    """An entry for each row. The matrices are rows × nodes, without the ancestors of a label."""

    shards: np.ndarray
    places: np.ndarray  # within the shard
    source_rows: np.ndarray
    given: sp.csr_array
    suggested: sp.csr_array
    given_probability: np.ndarray
    suggested_probability: np.ndarray


def cross_validate(
    dataset: Dataset, settings: AuditSettings, runner: Runner, checks: bool
) -> Opinions:
    """Fit a model without each fold, and gather its opinions on that fold's rows."""
    if dataset.n_rows < _FEWEST_ROWS:
        raise InputError(
            f"An audit needs {_FEWEST_ROWS} rows or more to learn from, and there are "
            f"{dataset.n_rows}."
        )
    data, shards = _with_richer_text(dataset, runner), range(len(dataset.shards))
    options = _FIT | settings.model_dump(include={"C", "seed", "threads"})
    plan, count = FitPlan.of(data, TrainSettings.parse(options)), settings.folds
    folds = [HeldOut(x / count, (x + 1) / count, settings.seed) for x in range(count)]
    held = sum(runner.map(_fold_weights, shards, dataset, folds), np.zeros(1))
    if checks and not can_judge(held, dataset.label_weights):
        raise InputError(
            f"No model can judge these rows: {LONE_LABELS}. Add rows, or pass --no-checks to "
            "judge such labels by their parents."
        )
    parts: list[Opinions] = []
    with load_rows(data, plan, runner) as loaded:
        for number, fold in enumerate(folds):
            logger.info("Fitting model %d of %d.", number + 1, count)
            stop = min(fold.stop, fold.start + _CALIBRATION_ROWS / loaded.n_rows)
            sample = loaded.held_out_rows(replace(fold, stop=stop))
            if len(sample) == loaded.n_rows:
                raise InputError("No row can be held out, since all are copies of one row.")
            scorer = fit(loaded, plan, fold).scorer
            head: Head = (
                calibrate_sets(scorer, sample, data, plan)
                if data.multi_label
                else calibrate(scorer, sample) or PathHead()
            )
            known = are_known(held[number], data.label_weights) @ data.taxonomy.lineage
            parts += runner.map(_opinions_on, shards, data, scorer, head, fold, known)
    return Opinions._make(map(stacked, zip(*parts, strict=True)))


def _with_richer_text(dataset: Dataset, runner: Runner) -> TrainingData:
    """Add characters and the nodes' names to short texts, unless the user chose the features."""
    given, defaults = dataset.manifest.settings, TextSettings.parse({}).model_dump()
    terms = dataset.nonzeros / dataset.n_rows - dataset.featurizer.n_dense
    if (
        "text" not in dataset.featurizer.kinds
        or any(given.get(name, value) != value for name, value in defaults.items())
        or terms > _SHORT_TEXT_TERMS
        or dataset.n_rows > _MOST_ROWS_FOR_CHARACTERS
    ):
        return dataset
    names = name_rows(dataset)[1]
    richer = TextSettings.parse({"text_features": "both", "min_documents": 1})
    view = with_text_features(dataset, richer, runner, names)
    return WithNodeNames(view) if names else view


def _fold_weights(shard: int, data: TrainingData, folds: list[HeldOut]) -> np.ndarray:
    return fold_weights(data.read_shard(shard), folds, data.taxonomy)


def _opinions_on(
    shard: int, data: TrainingData, scorer: Scorer, head: Head, fold: HeldOut, known: np.ndarray
) -> Opinions:
    """Judge a shard's rows of one fold. `known` marks the nodes that the model had rows for."""
    rows, taxonomy = data.read_shard(shard), data.taxonomy
    places = np.flatnonzero(fold.mask(rows.keys))
    rows = rows.take(places)
    assert rows.source_rows is not None
    origins = np.full(len(places), shard), places, rows.source_rows
    if isinstance(head, SetHead):
        # A set is as probable as its least probable part: a label that it has, or lacks.
        probabilities = head.probabilities(scorer, rows.features)
        sets = rows.label_sets, head.choose(probabilities) > 0
        judged = np.flatnonzero(known | (taxonomy.parents == ROOT))
        doubts = [abs(probabilities - x)[:, judged].max(axis=1).toarray().ravel() for x in sets]
        given, suggested = map(taxonomy.deepest, sets)
        return Opinions(*origins, given, suggested, 1 - doubts[0], 1 - doubts[1])
    assert isinstance(head, PathHead)
    best = head.answer(scorer, rows.features, AnswerSettings.parse({"probability": True}))
    assert best.probabilities is not None
    logs = head.column_logs(scorer, rows.features, _judged(rows.labels, scorer, taxonomy, known))
    given, suggested = (each.to_matrix(len(taxonomy)) for each in (Answers(rows.labels), best))
    return Opinions(*origins, given, suggested, np.exp(logs), best.probabilities)


def _judged(
    labels: np.ndarray, scorer: Scorer, taxonomy: Taxonomy, known: np.ndarray
) -> np.ndarray:
    """Return each label's column, or an ancestor's if the model saw none of the label's rows."""
    judged = labels.copy()
    while (alone := ~known[judged] & (taxonomy.parents[judged] > ROOT)).any():
        judged[alone] = taxonomy.parents[judged[alone]]
    nodes, topmost = np.unique(scorer.tree.nodes, return_index=True)
    own = scorer.tree.label_columns(len(taxonomy))[judged]
    return np.where(judged == labels, own, topmost[np.searchsorted(nodes, judged)])
