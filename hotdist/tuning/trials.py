"""The task that fits candidates without one fold of the rows, and scores them on it."""

import time
from dataclasses import dataclass, replace

import numpy as np

from hotdist.dataset.rows import Rows
from hotdist.errors import InputError
from hotdist.evaluation.held_out import score_held_out
from hotdist.execution import InlineRunner
from hotdist.model.averaging import average_scorers
from hotdist.model.scorer import Scorer
from hotdist.settings.training import FitSettings, TrainSettings, TuneSettings
from hotdist.solvers.loss import HeldOut
from hotdist.training.calibrating import calibrate_sets
from hotdist.training.fit import fit
from hotdist.training.one_vs_rest import with_ancestor_share
from hotdist.training.plan import FitPlan
from hotdist.training.result import Fit
from hotdist.training.session import TrainingSession, load
from hotdist.training.shards import TrainingData, fit_input_map
from hotdist.tuning.candidates import Candidate, Options, Space
from hotdist.tuning.spaces import ResidentSpaces

SHARE = "ancestor_share"  # it changes the scores and not the fit, so one fit serves all its values
# The errors of a model stop changing long before its gap has closed.
LOOSE = {"tol": 0.05, "max_rounds": 25}


@dataclass(frozen=True)
class Trial:
    candidates: tuple[Candidate, ...]  # in one space; those with a member in common share its fit
    fold: HeldOut
    shards: int  # how many of the dataset's are used
    loose: bool


@dataclass(frozen=True)
class Result:
    score: float
    rows: int
    rounds: int
    seconds: float  # of its fits, without making the features


def plan_of(data: TrainingData, space: Space, options: Options, settings: TuneSettings) -> FitPlan:
    shared = settings.model_dump(include=set(FitSettings.model_fields))
    if data.multi_label and settings.metric:
        shared["set_metric"] = settings.metric
    return FitPlan.of(data, TrainSettings.parse(shared | space.settings | dict(options)))


def fitted_part(options: Options) -> Options:
    return tuple(item for item in options if item[0] != SHARE)


def run_trial(trial: Trial, spaces: ResidentSpaces, settings: TuneSettings) -> list[Result] | str:
    """Return a result for each candidate, or why they cannot be fitted, such as lack of memory."""
    space, runner = trial.candidates[0].space, InlineRunner(threads=1)
    settings = settings.model_copy(update={"threads": 1, "blocks": None})
    try:
        data = spaces.rows_in(space, trial.shards)
        parts = (fitted_part(member) for each in trial.candidates for member in each.members)
        loose = tuple(LOOSE.items()) * trial.loose
        plans = {
            part: plan_of(data, space, part + loose, settings) for part in dict.fromkeys(parts)
        }
        first = next(iter(plans.values()))
        with load(data, fit_input_map(data, first.settings, runner), first, runner) as session:
            rows = session.held_out_rows(trial.fold)
            fits = {part: _timed_fit(session, plan, trial.fold) for part, plan in plans.items()}
        return [_result(each, fits, data, rows, settings) for each in trial.candidates]
    except InputError as error:
        return str(error)


def _timed_fit(session: TrainingSession, plan: FitPlan, fold: HeldOut) -> Fit:
    started = time.perf_counter()
    fitted = fit(session, plan, fold)
    return replace(fitted, seconds=time.perf_counter() - started, state=None)


def _result(
    candidate: Candidate,
    fits: dict[Options, Fit],
    data: TrainingData,
    rows: Rows,
    settings: TuneSettings,
) -> Result:
    members = []
    for options in candidate.members:
        fitted, share = fits[fitted_part(options)], dict(options).get(SHARE)
        members.append(fitted if share is None else with_ancestor_share(fitted, share))
    scorer = scorer_of(candidate, members)
    if data.multi_label:
        score = _score_sets(scorer, members[0].plan, data, rows)
    else:
        metrics = score_held_out(scorer, data.taxonomy, rows, data.inner_labels == "partial")
        score = metrics[settings.metric or "error"]
    return Result(
        float(score),
        len(rows if rows.source_rows is None else np.unique(rows.source_rows)),
        sum(len(member.bounds.history) for member in members),
        sum(member.seconds for member in members),
    )


def _score_sets(scorer: Scorer, plan: FitPlan, data: TrainingData, rows: Rows) -> float:
    """Fit the rule that makes the sets on each half of the rows, and score it on the other."""
    sides = np.unique(rows.keys, return_inverse=True)[1] % 2  # copies stay together
    halves = [rows.take(np.flatnonzero(sides == side)) for side in (0, 1)]
    rules = (calibrate_sets(scorer, half, data, plan) for half in halves)
    scored = (
        score_held_out(scorer, data.taxonomy, half, set_rule=rule)[plan.settings.set_metric]
        for half, rule in zip(reversed(halves), rules, strict=True)
    )
    return sum(scored) / 2


def scorer_of(candidate: Candidate, members: list[Fit]) -> Scorer:
    scorers = [member.scorer for member in members]
    return average_scorers(scorers, candidate.shares) if candidate.is_average else scorers[0]
