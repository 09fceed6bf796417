"""Fit a model's probabilities.

A model is too sure of its own training rows. So a second, looser fit is made without some of them,
the held-out fit, and the probabilities are fitted to its scores on those rows.
"""

import logging
import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from hotdist import storage
from hotdist.dataset.dataset import Dataset
from hotdist.dataset.ingestion.draft import SLICES_PER_CHUNK
from hotdist.dataset.node_names import without_names
from hotdist.dataset.rows import Rows, TrainingData
from hotdist.dataset.views import FirstShards
from hotdist.evaluation.held_out import judge_paths, judge_sets
from hotdist.execution.protocols import Result
from hotdist.model.head import Head
from hotdist.model.parts import HELD_OUT, PartWeights, remove_parts
from hotdist.model.path_head import PathHead, fit_path_head
from hotdist.model.precision import HeldOutLabels
from hotdist.model.scorer import Scorer
from hotdist.model.set_head import ScoredRows, SetHead, fit_set_head
from hotdist.model.training_record import HeldOutRecord
from hotdist.solvers.dual import DualSolver
from hotdist.solvers.loss import HeldOut
from hotdist.solvers.pruning import trial_weights
from hotdist.solvers.rounds import StoppingRule, run_rounds
from hotdist.taxonomy import ROOT, Taxonomy
from hotdist.training.coupled import scorer_of
from hotdist.training.fit import fit
from hotdist.training.folds import can_judge, sum_by_label
from hotdist.training.loaded_rows import LoadedRows, load_rows
from hotdist.training.plan import FitPlan
from hotdist.training.result import Fit, OnRound

logger = logging.getLogger(__name__)

_FEWEST_ROWS, _MOST_ROWS, _MOST_SHARE = 50, 5_000, 0.2
_FEWEST_HELD_OUT = 5  # distinct rows; the fewest rows would hold out ten on average
_WARM_SHARE = 0.02  # without more of its rows, the model is a worse start than none
_ROUNDS_TO_SETTLE = 2  # after one, the held-out error is some 5% too high
_LOOSE_GAP = 0.05
# The solver stays the same: under RDA, no multipliers may pile up on the coordinator.
_LOOSE = {"averaging": "accelerated", "tol": _LOOSE_GAP, "max_rounds": 100, "absolute_gap": None}
# Rare labels need more held-out rows than a few temperatures do. Each fold of them costs a fit.
_MOST_ROWS_OF_SETS = 15_000
_ROWS_OF_SAMPLE, _ROWS_PER_LEAF, _MOST_SHARE_OF_SAMPLE = 500_000, 1_000, 0.5
_NONZEROS_WORTH_TELLING = 20_000_000


class Calibration(NamedTuple):
    head: Head
    held_out: HeldOutRecord | None = None


def calibrate_by_held_out_fit(
    loaded: LoadedRows, plan: FitPlan, fitted: Fit | None = None
) -> Calibration:
    """Fit the head that turns a fit's scores into answers. `fitted`, that fit, may save work."""
    data = loaded.data
    if not plan.settings.calibrate or without_names(data).n_rows < _FEWEST_ROWS:
        return Calibration(_unfitted_set_head(data, plan) if data.multi_label else PathHead())
    if fitted:
        return _calibrate(data, loaded, plan, fitted)
    sample = _bounded_sample(data, plan)
    # At a small C the scores grow with the rows, so a sample's rows must count for the others.
    mean_cost = plan.label_costs @ data.label_weights / data.n_rows
    factor = np.clip(1 / mean_cost, 1, data.n_rows / sample.n_rows)
    plan = replace(plan, label_costs=factor * plan.label_costs)
    with load_rows(sample, plan, loaded.runner, loaded.input_map) as few:
        few.parts_folder = loaded.parts_folder
        try:
            calibration = _calibrate(data, few, plan, None)
        finally:
            if loaded.parts_folder:
                remove_parts(storage.join(loaded.parts_folder, HELD_OUT))
    if calibration.held_out and sample is not data:
        calibration.held_out["sample_rows"] = sample.n_rows
    return calibration


def _bounded_sample(data: TrainingData, plan: FitPlan) -> TrainingData:
    """Return a sample from which a fit learns nearly as much as from all the rows."""
    dataset = without_names(data)
    if not isinstance(dataset, Dataset):  # only ingest shuffles the rows
        return data
    wanted = max(_ROWS_OF_SAMPLE, _ROWS_PER_LEAF * len(plan.tree.leaves))
    # Fewer shards would leave out whole stretches of the sources, which may be sorted by label.
    share = max(wanted / dataset.n_rows, 1 / SLICES_PER_CHUNK)
    if share > _MOST_SHARE_OF_SAMPLE:
        return data
    return FirstShards(data, dataset, math.ceil(share * len(dataset.shards)))


def _calibrate(
    data: TrainingData, loaded: LoadedRows, plan: FitPlan, fitted: Fit | None
) -> Calibration:
    """Calibrate a model of `data` on the loaded rows, which may be a sample of it."""
    if data.multi_label:
        return _calibrate_sets_by_folds(_unfitted_set_head(data, plan), loaded, plan)
    held_out = HeldOut(0, min(_MOST_SHARE, _MOST_ROWS / loaded.data.n_rows), plan.settings.seed)
    rows = loaded.held_out_rows(held_out)
    if not _can_calibrate(rows, data, plan):
        return Calibration(PathHead())
    if held_out.stop > _WARM_SHARE or not (fitted and fitted.state):
        scorer = _loose_fit(loaded, plan, held_out)
    else:
        forgetful = _fit_by_forgetting(loaded, fitted, held_out)
        scorer = forgetful or _loose_fit(loaded, plan, held_out, _stop_when_near(fitted))
    commonest = int(without_names(data).label_weights.argmax())
    facts = data.taxonomy, data.inner_labels == "partial", commonest
    return _near_weights(loaded, partial(_calibrate_paths, rows, *facts), scorer)


def _near_weights(loaded: LoadedRows, job: Callable[[Scorer], Result], scorer: Scorer) -> Result:
    """Run a job here or, if the weights are in parts, on a worker."""
    if isinstance(scorer.by_panel, PartWeights):
        return next(loaded.runner.map(job, [scorer]))
    return job(scorer)


def _calibrate_paths(
    rows: Rows, taxonomy: Taxonomy, is_partial: bool, commonest: int, scorer: Scorer
) -> Calibration:
    labels = HeldOutLabels(rows.labels, rows.weights, rows.keys, rows.origins)
    head = _fit_path_head(scorer, rows).with_offers(scorer, rows.features, labels, is_partial)
    return Calibration(head, judge_paths(scorer, taxonomy, rows, is_partial, commonest))


def fit_head(scorer: Scorer, rows: Rows, data: TrainingData, plan: FitPlan) -> Head:
    """Fit a head, for paths or for sets, on rows of `data` that the scorer was not trained on."""
    if data.multi_label:
        head = _unfitted_set_head(data, plan)
        return fit_set_head(head, _scored(head, rows, scorer))
    return _fit_path_head(scorer, rows)


def _fit_path_head(scorer: Scorer, rows: Rows) -> PathHead:
    # Copies of a row add weight, but no evidence.
    pairs = np.column_stack([rows.keys, rows.labels.astype(np.uint64)])
    _, firsts, owners = np.unique(pairs, axis=0, return_index=True, return_inverse=True)
    weights = np.bincount(owners.ravel(), rows.weights)
    return fit_path_head(scorer, rows.features[firsts], rows.labels[firsts], weights)


def _calibrate_sets_by_folds(head: SetHead, loaded: LoadedRows, plan: FitPlan) -> Calibration:
    """Hold out one fold after another, until enough rows are scored for the rare labels too."""
    wanted = min(1, _MOST_ROWS_OF_SETS / loaded.data.n_rows)
    share = min(_MOST_SHARE, wanted)
    scored, keys = [], []
    for fold in range(round(wanted / share)):
        held_out = HeldOut(fold * share, (fold + 1) * share, plan.settings.seed)
        rows = loaded.held_out_rows(held_out)
        if _can_calibrate(rows, loaded.data, plan):
            scorer = _loose_fit(loaded, plan, held_out)
            scored.append(_near_weights(loaded, partial(_scored, head, rows), scorer))
            del scorer  # before the next fit
            keys.append(rows.keys)
    if not scored:
        return Calibration(head)
    held = ScoredRows.stack(scored)
    head = fit_set_head(head, held)
    chosen = head.choose(head.probabilities_of(held.candidates))
    return Calibration(
        head, judge_sets(head, chosen, held.label_sets, np.concatenate(keys), held.weights)
    )


def _can_calibrate(rows: Rows, data: TrainingData, plan: FitPlan) -> bool:
    """Tell whether a fit without these rows would fare on them as the model does on new ones."""
    if len(np.unique(rows.keys[rows.weights > 0])) < _FEWEST_HELD_OUT:
        return False
    is_trained = plan.label_costs > 0
    held = np.where(is_trained, sum_by_label(rows, rows.weights, data.taxonomy), 0)
    # Rows of the nodes' names are not counted, since they may say nothing of the real ones.
    whole = without_names(data).label_weights
    return can_judge(held, np.where(is_trained, whole, 0))


def _unfitted_set_head(data: TrainingData, plan: FitPlan) -> SetHead:
    counts = np.array(data.node_counts)
    counts[ROOT] = data.n_rows
    return SetHead.unfitted(data.taxonomy, plan.settings.set_metric, counts, data.label_counts > 0)


def _scored(head: SetHead, rows: Rows, scorer: Scorer) -> ScoredRows:
    assert rows.label_sets is not None
    return ScoredRows.of(head, scorer, rows.features, rows.label_sets, rows.weights, counted=True)


def _loose_fit(
    loaded: LoadedRows, plan: FitPlan, held_out: HeldOut, on_round: OnRound | None = None
) -> Scorer:
    """Fit from zero without the held-out rows, and to a wider gap."""
    if loaded.data.n_rows * loaded.row_size > _NONZEROS_WORTH_TELLING:
        logger.info("Fitting a looser model without some rows, for the probabilities.")
    return fit(loaded, plan.with_settings(**_LOOSE), held_out, on_round=on_round).scorer


def _stop_when_near(fitted: Fit) -> OnRound | None:
    """End a held-out fit of nearly all the rows once its J is near the full fit's lower bound.

    RDA's weights are good long before its own lower bound shows it. At a small C this cannot tell,
    since the rows that are left out change J by more than any weights do.
    """
    bounds = fitted.bounds
    is_strongly_regularised = bounds.scale < bounds.upper
    if is_strongly_regularised:
        return None
    return lambda played: played.upper <= (1 + _LOOSE_GAP) * bounds.lower


def _fit_by_forgetting(loaded: LoadedRows, fitted: Fit, held_out: HeldOut) -> Scorer | None:
    """Make a large fit forget a few of its rows, which costs far less than fitting without them."""
    assert fitted.state
    if not fitted.state.multipliers:  # they say what each row has taught, and RDA keeps none
        return None
    problem = replace(loaded.problem(fitted.plan, held_out), most_passes=1)
    if problem.statistics.blocks > 1:  # the weights would lag, and still know the rows
        return None
    # The held-out rows' multipliers go at once, and the other rows then settle without them.
    solver = DualSolver(problem, loaded.blocks, StoppingRule(0, _ROUNDS_TO_SETTLE))
    solver.start_near(fitted.state.best, fitted.state.multipliers)
    run_rounds(solver.play_round, solver.bounds, solver.rule)
    last = replace(solver.state(), best=solver.query, best_signs=solver.signs.values)
    return scorer_of(trial_weights(problem, last), loaded, fitted.plan)
