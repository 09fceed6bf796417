"""The task that makes one fit without a fold of the rows, and scores it on that fold."""

import time
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hotdist.dataset.rows import Rows
from hotdist.errors import InputError
from hotdist.evaluation.held_out import score_held_out_paths, score_held_out_sets
from hotdist.evaluation.metrics import value_of
from hotdist.execution import InlineRunner
from hotdist.settings.training import FitSettings, TrainSettings, TuneSettings
from hotdist.solvers.loss import HeldOut
from hotdist.training.calibrating import calibrate_sets
from hotdist.training.fit import fit
from hotdist.training.loaded_rows import load_rows
from hotdist.training.one_vs_rest import with_ancestor_share
from hotdist.training.plan import FitPlan
from hotdist.training.result import Fit
from hotdist.training.shards import TrainingData
from hotdist.tuning.candidates import SHARE, Candidate
from hotdist.tuning.spaces import ResidentSpaces

# The errors of a model stop changing long before its gap has closed.
LOOSE = {"tol": 0.05, "max_rounds": 25}


@dataclass(frozen=True)
class Trial:
    candidates: tuple[Candidate, ...]  # they differ only in the ancestors' share
    fold: HeldOut
    shards: int  # how many of the dataset's are used
    loose: bool


class Result(NamedTuple):
    score: float
    rows: int
    rounds: int
    seconds: float  # of the fit, without making the features


def plan_of(data: TrainingData, settings: TuneSettings, **options: object) -> FitPlan:
    """Plan a fit with these options of `train`, and those that the user gave to `tune`."""
    given = settings.model_dump(include=set(FitSettings.model_fields))
    if data.multi_label:
        given["set_metric"] = settings.metric
    return FitPlan.of(data, TrainSettings.parse(given | options))


def run_trial(trial: Trial, spaces: ResidentSpaces, settings: TuneSettings) -> list[Result] | str:
    """Return a result for each candidate, or why they cannot be fitted, such as lack of memory."""
    common, runner = trial.candidates[0].without_share, InlineRunner(threads=1)
    options = common.settings | LOOSE if trial.loose else common.settings
    try:
        data = spaces.rows_in(common.space, trial.shards)
        plan = plan_of(data, settings, threads=1, blocks=None, **options)
        with load_rows(data, plan, runner) as loaded:
            rows = loaded.held_out_rows(trial.fold)
            started = time.perf_counter()
            fitted = fit(loaded, plan, trial.fold)
            seconds = time.perf_counter() - started
        scores = [_score(fitted, each[SHARE], data, rows, settings) for each in trial.candidates]
    except InputError as error:
        return str(error)
    n_rows = len(rows if rows.source_rows is None else np.unique(rows.source_rows))
    return [Result(score, n_rows, len(fitted.bounds.history), seconds) for score in scores]


def _score(
    fitted: Fit, share: float | None, data: TrainingData, rows: Rows, settings: TuneSettings
) -> float:
    assert settings.metric
    scorer = fitted.scorer if share is None else with_ancestor_share(fitted, share).scorer
    if not data.multi_label:
        partial = data.inner_labels == "partial"
        return value_of(score_held_out_paths(scorer, data.taxonomy, rows, partial), settings.metric)
    # The rule that makes the sets is fitted on each half of the rows, and scored on the other.
    sides = np.unique(rows.keys, return_inverse=True)[1] % 2  # copies stay together
    halves = [rows.take(np.flatnonzero(sides == side)) for side in (0, 1)]
    scores = []
    for fitting, scoring in (halves, halves[::-1]):
        head = calibrate_sets(scorer, fitting, data, fitted.plan)
        scores.append(value_of(score_held_out_sets(scorer, head, scoring), settings.metric))
    return sum(scores) / 2
