"""Cross-validation: for every row, the opinion of a model that was trained without it."""

import logging
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from hotdist.dataset.dataset import Dataset
from hotdist.dataset.node_names import WithNodeNames, name_rows
from hotdist.dataset.rows import Rows, stacked
from hotdist.dataset.views import with_text_features
from hotdist.errors import InputError
from hotdist.execution import Runner
from hotdist.model.answers import answer
from hotdist.model.calibration import Calibration
from hotdist.model.parts import ModelParts
from hotdist.model.search import column_logs
from hotdist.model.set_rule import SetRule
from hotdist.objective.methods import FASTEST_METHOD
from hotdist.settings.prediction import AnswerSettings, AuditSettings
from hotdist.settings.text import TextSettings
from hotdist.settings.training import TrainSettings
from hotdist.solvers.loss import HeldOut
from hotdist.taxonomy import ROOT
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
            parts += runner.map(_opinions_on, shards, data, model, fold, known)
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
    probabilities = model.set_rule.probabilities(model.scorer, rows.features)
    sets = rows.label_sets, model.set_rule.choose(probabilities) > 0
    given, suggested = map(model.taxonomy.deepest, sets)
    judged = np.flatnonzero(known | (model.taxonomy.parents == ROOT))
    doubts = [abs(probabilities - each)[:, judged].max(axis=1).toarray().ravel() for each in sets]
    return given, suggested, 1 - doubts[0], 1 - doubts[1]
