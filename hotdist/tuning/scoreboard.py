"""Run trials side by side within the time budget, and keep their scores."""

import logging
import math
import time
from collections import deque
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from itertools import takewhile
from typing import Any, NotRequired

import numpy as np

from hotdist.dataset.rows import TrainingData
from hotdist.evaluation.metrics import as_loss
from hotdist.execution import Pool
from hotdist.model.training_record import CandidateRecord
from hotdist.objective.methods import METHODS
from hotdist.solvers.loss import HeldOut
from hotdist.training.one_vs_rest import FEW_LEAVES, has_one_tier
from hotdist.tuning.candidates import Candidate, as_ingested
from hotdist.tuning.trials import Journal, Result, Trial, run_trial
from hotdist.wording import counted

logger = logging.getLogger(__name__)

_FITS_IN_A_REFIT = 3  # it has more rows and a tighter tolerance, and a held-out fit to calibrate
_UNTRIED_METHOD_COST = 2  # times that of the dearest method so far that predicts by the same rule
_DENSE_COST = 0.3  # of a dense feature's value, against a sparse one
NO_TIME = "it would not fit the time budget"


class Budget:
    def __init__(self, data: TrainingData, seconds: float, slots: int) -> None:
        self.data = data
        self.slots = slots  # how many trials run at once
        self._end = time.monotonic() + seconds
        self._rates: dict[str, dict[str, float]] = {}  # seconds a unit of work, by method and space

    @property
    def seconds_left(self) -> float:
        return self._end - time.monotonic()

    def record(self, candidate: Candidate, shards: int, seconds: float) -> None:
        """Learn from a trial's time. The fastest counts: the first may have compiled code."""
        rates, space = self._rates.setdefault(candidate.method, {}), candidate.space.name
        rates[space] = min(seconds / self._work(candidate, shards), rates.get(space, math.inf))

    def trial_seconds(self, candidate: Candidate, shards: int) -> float:
        """Guess the time of a trial from those most like it."""
        if rates := self._rates.get(candidate.method):
            rate = rates.get(candidate.space.name, min(rates.values()))
        else:
            fastest = {method: min(rates.values()) for method, rates in self._rates.items()}
            rule = METHODS[candidate.method].rule
            alike = [rate for method, rate in fastest.items() if METHODS[method].rule == rule]
            rate = _UNTRIED_METHOD_COST * max(alike or fastest.values(), default=0)
        return rate * self._work(candidate, shards)

    def seconds_to_search(self, possible_winners: list[Candidate]) -> float:
        """Return the time that is left, less that of training the dearest of these on all rows.

        That fit has every slot, though it gains less from each than the search does.
        """
        dearest = max(self.trial_seconds(each, len(self.data.shards)) for each in possible_winners)
        return self.seconds_left - _FITS_IN_A_REFIT * dearest / math.sqrt(self.slots)

    def _work(self, candidate: Candidate, shards: int) -> float:
        """Return a number that the time of a fit goes by, among the fits of one method."""
        data, space, ingested = self.data, candidate.space, as_ingested(self.data)
        rows = data.n_rows
        if space.landmarks:
            work = _DENSE_COST * rows * space.landmarks
        else:
            dense = rows * data.featurizer.n_dense
            sparse = (data.nonzeros - dense) * space.terms_per_word / ingested.terms_per_word
            work = rows + sparse + _DENSE_COST * dense
        leaves = int(np.count_nonzero(data.label_counts))
        is_ungrouped = METHODS[candidate.method].has_tiers and not candidate["group_size"]
        if is_ungrouped and has_one_tier(leaves, rows):
            work *= max(leaves / FEW_LEAVES, 1)
        return work * shards / len(data.shards)


class Entry(CandidateRecord):
    """A candidate on the leaderboard, with all that docs/tuning.md lists."""

    settings: dict[str, Any] | None
    features: dict[str, Any] | None
    block_weights: NotRequired[dict[str, float] | None]
    train_defaults: NotRequired[bool]
    sample: NotRequired[float]


@dataclass
class Scoreboard:
    """All candidates see the same folds in the same order, and are compared on one sample."""

    metric: str
    folds: list[HeldOut]
    baseline: Candidate  # what `train` would fit
    pool: Pool
    budget: Budget
    journal: Journal  # after a resume, it knows results that the search has not come to yet
    shards: int  # the sample that is in use
    skipped: dict[Candidate, str] = field(default_factory=dict)  # with the reason
    _tried: dict[Candidate, int] = field(default_factory=dict)  # with its largest sample
    _results: dict[str, Result] = field(default_factory=dict)
    _running: list[Trial] = field(default_factory=list)
    _background: deque[Trial] = field(default_factory=deque)

    def results(self, candidate: Candidate, shards: int | None = None) -> list[Result]:
        """Return a candidate's results on the first folds, as far as it has come."""
        keys = (self._key(candidate, fold, shards or self.shards) for fold in self.folds)
        return [self._results[key] for key in takewhile(self._results.__contains__, keys)]

    def loss(self, candidate: Candidate, folds: int = 1, shards: int | None = None) -> float:
        """Return the score such that less is better, or infinity without that many folds."""
        results = self.results(candidate, shards)[:folds]
        return self._loss_of(results) if len(results) == folds else math.inf

    def ranked(
        self, candidates: Iterable[Candidate] | None = None, folds: int = 1
    ) -> list[Candidate]:
        """Sort those that have a score, the best first. Ties do not go by which ended first."""
        given = self._tried if candidates is None else dict.fromkeys(candidates)
        scored = [each for each in given if self.loss(each, folds) < math.inf]
        return sorted(
            scored, key=lambda c: (self.loss(c, folds), c != self.baseline, len(c.name), c.name)
        )

    def run(self, candidates: Iterable[Candidate], force_first: bool = False) -> None:
        """Score the candidates on the first fold, in this order, while there is time."""
        self._run(self._trials(candidates, self.folds[0]), force_first)

    def run_in_background(self, candidates: Iterable[Candidate]) -> None:
        """Queue candidates for the slots that the steps of the search leave idle."""
        self._background.extend(self._trials(candidates, self.folds[0]))

    def finish_background(self) -> None:
        trials = [*self._running, *self._background]
        self._background.clear()
        self._run(trials)

    def run_other_folds(self, candidates: list[Candidate]) -> int:
        """Take as many folds as there is time for, and return how many all the candidates have."""
        budget, trials = self.budget, []
        seconds_left = budget.seconds_to_search(candidates)
        for number, fold in enumerate(self.folds[1:], 1):
            own = self._trials(candidates, fold)
            seconds = sum(budget.trial_seconds(trial.candidates[0], self.shards) for trial in own)
            if number * seconds / budget.slots < seconds_left or all(map(self._is_stored, own)):
                trials += own
        self._run(trials)
        return min(len(self.results(each)) for each in candidates)

    def leaderboard(self, winner: Candidate) -> list[Entry]:
        """List the winner, then the others by how far they got and by score, then the skipped."""

        def place(candidate: Candidate) -> tuple[object, ...]:
            shards = self._tried[candidate]
            results = self.results(candidate, shards)
            loss = self._loss_of(results)
            return candidate != winner, -shards, -len(results), loss, candidate.name

        untried = [each for each in self.skipped if each not in self._tried]
        return [self._entry(each, winner) for each in sorted(self._tried, key=place) + untried]

    def _entry(self, candidate: Candidate, winner: Candidate) -> Entry:
        space, shards = candidate.space, self._tried.get(candidate)
        results = self.results(candidate, shards)
        entry = Entry(
            name=candidate.name,
            status=f"skipped: {self.skipped.get(candidate)}",
            metric=self.metric,
            score=None,
            held_out_rows=sum(result.rows for result in results),
            rounds=sum(result.rounds for result in results),
            seconds=math.fsum(result.seconds for result in results),
            settings=None,
            features=None,
        )
        if shards:
            dropped = f"dropped after {counted(len(results), 'fold')}"
            entry["status"] = "chosen" if candidate == winner else dropped
            entry["score"] = _mean_score(results)
            entry["settings"] = candidate.settings
            entry["features"] = asdict(space.text) if space.text else None
            entry["block_weights"] = dict(space.kind_weights) or None
            entry["train_defaults"] = candidate == self.baseline
            entry["sample"] = shards / len(self.budget.data.shards)
        return entry

    def _loss_of(self, results: list[Result]) -> float:
        return as_loss(self.metric, _mean_score(results))

    def _key(self, candidate: Candidate, fold: HeldOut, shards: int) -> str:
        return f"{candidate.name}; fold {self.folds.index(fold)}; {shards} shards"

    def _keys(self, trial: Trial) -> list[str]:
        return [self._key(each, trial.fold, trial.shards) for each in trial.candidates]

    def _is_stored(self, trial: Trial) -> bool:
        return all(key in self.journal.results for key in self._keys(trial))

    def _trials(self, candidates: Iterable[Candidate], fold: HeldOut) -> list[Trial]:
        """Put candidates that have a fit in common in one trial."""
        by_fit: dict[tuple[Candidate, bool], list[Candidate]] = {}
        for candidate in dict.fromkeys(candidates):
            loose = candidate != self.baseline  # which is fitted just as `train` would
            by_fit.setdefault((candidate.without_share, loose), []).append(candidate)
        return [Trial(tuple(own), fold, self.shards, loose) for (_, loose), own in by_fit.items()]

    def _run(self, trials: list[Trial], force_first: bool = False) -> None:
        """Return when each trial has ended or been skipped. Background trials may still run."""
        waiting = deque(trials)
        while True:
            while waiting and len(self._running) < self.budget.slots:
                trial = waiting.popleft()
                self._start(trial, force=force_first and trial is trials[0])
            if not waiting and not any(trial in self._running for trial in trials):
                return
            while self._background and len(self._running) < self.budget.slots:
                self._start(self._background.popleft(), force=False)
            self._finish(*next(self.pool.completed()))

    def _start(self, trial: Trial, force: bool) -> None:
        first, budget = trial.candidates[0], self.budget
        if self._is_stored(trial):
            self._take_stored(trial)
        elif trial not in self._running:
            seconds_left = budget.seconds_to_search([first, *self.ranked()[:1]])
            if force or budget.trial_seconds(first, trial.shards) < seconds_left:
                self._running.append(trial)
                self.pool.submit(run_trial, trial)
            else:
                self.skipped.setdefault(first, NO_TIME)

    def _finish(self, trial: Trial, outcome: list[Result] | str) -> None:
        self._running.remove(trial)
        if isinstance(outcome, str):
            self.skipped[trial.candidates[0]] = outcome
            return
        self.journal.add(dict(zip(self._keys(trial), outcome, strict=True)))
        self._take_stored(trial)
        pairs = zip(trial.candidates, outcome, strict=True)
        best, result = min(pairs, key=lambda pair: self._loss_of([pair[1]]))
        line = f"{result.score:.4f} on {result.rows:,} rows in {result.seconds:,.1f} s  {best.name}"
        logger.info("%s %s", self.metric, line)

    def _take_stored(self, trial: Trial) -> None:
        for candidate, key in zip(trial.candidates, self._keys(trial), strict=True):
            self._results[key] = self.journal.results[key]
            self._tried[candidate] = max(trial.shards, self._tried.get(candidate, 0))
            self.budget.record(candidate, trial.shards, self._results[key].seconds)


def _mean_score(results: list[Result]) -> float:
    return sum(each.score * each.rows for each in results) / sum(each.rows for each in results)
