"""Run trials side by side within the time budget, and keep their scores."""

import logging
import math
import time
from collections import deque
from collections.abc import Iterable, Sequence
from itertools import takewhile
from typing import Any

from hotdist.evaluation.metrics import loss_of
from hotdist.execution import Pool
from hotdist.objective.methods import METHODS
from hotdist.settings.training import TuneSettings
from hotdist.solvers.loss import HeldOut
from hotdist.training.shards import TrainingData
from hotdist.tuning.candidates import Candidate, Options, Space
from hotdist.tuning.journal import Journal
from hotdist.tuning.spaces import work_of
from hotdist.tuning.trials import Result, Trial, fitted_part, run_trial

logger = logging.getLogger(__name__)

NO_TIME = "skipped: it would not fit the time budget"
_FITS_IN_A_REFIT = 3  # it has more rows and a tighter tolerance, and a twin for its probabilities
_UNTRIED_METHOD_COST = 2  # times that of the dearest method so far that predicts by the same rule


class Scoreboard:
    """All candidates see the same folds in the same order, and are compared on one sample."""

    def __init__(
        self,
        data: TrainingData,
        settings: TuneSettings,
        folds: list[HeldOut],
        baseline: Candidate,
        pool: Pool,
        slots: int,
        journal: Journal,
    ) -> None:
        self.data, self.settings, self.folds, self.baseline = data, settings, folds, baseline
        self.pool, self.slots, self.journal = pool, slots, journal
        self.shards = len(data.shards)  # the sample that is in use
        self.skipped: dict[Candidate, str] = {}
        self.tried: dict[Candidate, int] = {}  # with the largest sample that each was tried on
        self._started = time.monotonic()
        self._running: list[Trial] = []
        self._seen: set[str] = set()  # the journal may know more, from before a resume
        self._fillers: deque[Trial] = deque()
        self._rates: dict[tuple[str, str], float] = {}  # seconds for a unit of work

    def _key(self, candidate: Candidate, fold: HeldOut, shards: int) -> str:
        return f"{candidate.name}; fold {self.folds.index(fold)}; {shards} shards"

    def _keys(self, trial: Trial) -> list[str]:
        return [self._key(each, trial.fold, trial.shards) for each in trial.candidates]

    def results(self, candidate: Candidate, shards: int | None = None) -> list[Result]:
        """On the first folds, as far as this run has come."""
        keys = (self._key(candidate, fold, shards or self.shards) for fold in self.folds)
        return [self.journal.results[key] for key in takewhile(self._seen.__contains__, keys)]

    def score(self, candidate: Candidate, folds: int | None, shards: int | None = None) -> float:
        results = self.results(candidate, shards)[:folds]
        return sum(each.score * each.rows for each in results) / sum(each.rows for each in results)

    def loss(self, candidate: Candidate, folds: int = 1, shards: int | None = None) -> float:
        """The score, such that less is better. It is infinite without that many folds."""
        if len(self.results(candidate, shards)) < folds:
            return math.inf
        return self._loss_of(self.score(candidate, folds, shards))

    def _loss_of(self, score: float) -> float:
        metric = self.settings.metric or "error"
        return loss_of({metric: score}, metric)

    def ranked(
        self, candidates: Iterable[Candidate] | None = None, folds: int = 1
    ) -> list[Candidate]:
        """Best first. Names break ties, so that the order in which tasks ended has no part."""
        given = dict.fromkeys(self.tried if candidates is None else candidates)
        scored = [each for each in given if self.loss(each, folds) < math.inf]
        return sorted(
            scored, key=lambda c: (self.loss(c, folds), c != self.baseline, len(c.name), c.name)
        )

    @property
    def seconds_left(self) -> float:
        return self._started + self.settings.budget_seconds - time.monotonic()

    def seconds(self, candidate: Candidate, shards: int) -> float:
        """Guess the time of a trial from the fastest so far: the first may have compiled code."""
        space, members = candidate.space, candidate.members
        return sum(self._rate(space, x) * self._work(space, x, shards) for x in members)

    def _work(self, space: Space, options: Options, shards: int) -> float:
        return work_of(space, options, self.data) * shards / len(self.data.shards)

    def _rate(self, space: Space, options: Options) -> float:
        method = dict(options)["method"]
        if (method, space.name) in self._rates:
            return self._rates[method, space.name]
        fastest: dict[str, float] = {}
        for (name, _), rate in self._rates.items():
            fastest[name] = min(rate, fastest.get(name, rate))
        alike = [x for name, x in fastest.items() if METHODS[name].rule == METHODS[method].rule]
        return fastest.get(method, _UNTRIED_METHOD_COST * max(alike or fastest.values(), default=0))

    def refit_seconds(self, candidate: Candidate) -> float:
        """The refit has every slot, though it gains less from each than the search does."""
        whole = self.seconds(candidate, len(self.data.shards))
        return _FITS_IN_A_REFIT * whole / math.sqrt(self.slots)

    def _has_time(self, trial: Trial) -> bool:
        dearest = _dearest(trial)
        refit = max(map(self.refit_seconds, [dearest, *self.ranked()[:1]]))
        return self.seconds(dearest, trial.shards) + refit < self.seconds_left

    def fill_with(self, candidates: Iterable[Candidate]) -> None:
        """Queue candidates for the slots that a step of the search leaves idle."""
        self._fillers.extend(self._trials(candidates, 0))

    def finish_fillers(self) -> None:
        trials = [*self._running, *self._fillers]
        self._fillers.clear()
        self._run(trials)

    def run(self, candidates: Iterable[Candidate], at_least: int = 0) -> None:
        """Score the candidates in this order while there is time, and `at_least` in any case."""
        self._run(self._trials(candidates, 0), at_least)

    def run_other_folds(self, candidates: list[Candidate]) -> int:
        """Take as many folds as there is time for, and return how many all the candidates have."""
        trials = self._trials(candidates, 0)
        seconds = sum(self.seconds(_dearest(trial), trial.shards) for trial in trials) / self.slots
        left = self.seconds_left - max(map(self.refit_seconds, candidates))
        folds = range(1, len(self.folds))
        wanted = [x for x in folds if x * seconds < left or self._is_known(candidates, x)]
        self._run([trial for fold in wanted for trial in self._trials(candidates, fold)])
        return min(len(self.results(each)) for each in candidates)

    def _is_known(self, candidates: list[Candidate], fold: int) -> bool:
        keys = (self._key(each, self.folds[fold], self.shards) for each in candidates)
        return all(key in self.journal.results for key in keys)

    def _trials(self, candidates: Iterable[Candidate], fold: int) -> list[Trial]:
        """Put candidates that have a fit in common in one trial."""
        groups: list[tuple[set[object], list[Candidate]]] = []
        for candidate in dict.fromkeys(candidates):
            loose = candidate != self.baseline  # which is fitted just as `train` would
            fits = {(candidate.space, loose, fitted_part(each)) for each in candidate.members}
            if kin := next((group for group in groups if group[0] & fits), None):
                kin[0].update(fits)
                kin[1].append(candidate)
            else:
                groups.append((set(fits), [candidate]))
        return [
            Trial(tuple(group), self.folds[fold], self.shards, group[0] != self.baseline)
            for _, group in groups
        ]

    def _run(self, trials: Sequence[Trial], at_least: int = 0) -> None:
        waiting = deque(enumerate(trials))
        while True:
            while len(self._running) < self.slots and waiting:
                place, trial = waiting.popleft()
                self._start(trial, needed=place < at_least)
            if not waiting and not any(trial in self._running for trial in trials):
                return
            while len(self._running) < self.slots and self._fillers:
                self._start(self._fillers.popleft(), needed=False)
            trial, outcome = next(self.pool.completed())
            self._running.remove(trial)
            self._finish(trial, outcome)

    def _start(self, trial: Trial, needed: bool) -> None:
        keys = self._keys(trial)
        if all(key in self.journal.results for key in keys):
            self._note(trial, [self.journal.results[key] for key in keys])
        elif trial in self._running:
            return
        elif needed or self._has_time(trial):
            self._running.append(trial)
            self.pool.submit(run_trial, trial)
        else:
            self.skipped.setdefault(trial.candidates[0], NO_TIME)

    def _finish(self, trial: Trial, outcome: list[Result] | str) -> None:
        if isinstance(outcome, str):
            self.skipped[trial.candidates[0]] = f"skipped: {outcome}"
            return
        self.journal.add(dict(zip(self._keys(trial), outcome, strict=True)))
        self._note(trial, outcome)
        pairs = zip(trial.candidates, outcome, strict=True)
        best, result = min(pairs, key=lambda pair: self._loss_of(pair[1].score))
        line = f"{result.score:.4f} on {result.rows:,} rows in {result.seconds:,.1f} s  {best.name}"
        logger.info("%s %s", self.settings.metric, line)

    def _note(self, trial: Trial, results: list[Result]) -> None:
        for candidate, result in zip(trial.candidates, results, strict=True):
            self._seen.add(self._key(candidate, trial.fold, trial.shards))
            self.tried[candidate] = max(trial.shards, self.tried.get(candidate, 0))
            if not candidate.is_average:
                kind = candidate.options["method"], candidate.space.name
                rate = result.seconds / self._work(
                    candidate.space, candidate.members[0], trial.shards
                )
                self._rates[kind] = min(rate, self._rates.get(kind, rate))

    def leaderboard(self, winner: Candidate) -> list[dict[str, Any]]:
        """The winner, then the others by how far they got and by score, then those not tried."""

        def place(candidate: Candidate) -> tuple[object, ...]:
            shards = self.tried[candidate]
            folds = len(self.results(candidate, shards))
            loss = self.loss(candidate, folds, shards)
            return candidate != winner, -shards, -folds, loss, candidate.name

        entries = [self._entry(each, winner) for each in sorted(self.tried, key=place)]
        untried = {each: why for each, why in self.skipped.items() if each not in self.tried}
        unscored: dict[str, object] = dict.fromkeys(["settings", "features", "score"])
        unscored |= {
            "metric": self.settings.metric,
            "held_out_rows": 0,
            "rounds": 0,
            "seconds": 0.0,
        }
        return entries + [{"name": c.name, **unscored, "status": why} for c, why in untried.items()]

    def _entry(self, candidate: Candidate, winner: Candidate) -> dict[str, Any]:
        space, shards = candidate.space, self.tried[candidate]
        results = self.results(candidate, shards)
        status = f"dropped after {len(results)} fold{'s' * (len(results) > 1)}"
        return {
            "name": candidate.name,
            "settings": candidate.options | space.settings,
            "features": space.text and space.text.model_dump(),
            "block_weights": dict(space.block_weights) or None,
            "train_defaults": candidate == self.baseline,
            "sample": shards / len(self.data.shards),
            "metric": self.settings.metric,
            "score": self.score(candidate, None, shards),
            "held_out_rows": sum(result.rows for result in results),
            "rounds": sum(result.rounds for result in results),
            "seconds": sum(result.seconds for result in results),
            "status": "chosen" if candidate == winner else status,
        }


def _dearest(trial: Trial) -> Candidate:
    return max(trial.candidates, key=lambda each: len(each.members))
