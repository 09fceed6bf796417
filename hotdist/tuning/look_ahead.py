"""Guess the search's next trials, so that no slot waits for the slowest trial of a step."""

from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace

from hotdist.tuning.scoreboard import Scoreboard
from hotdist.tuning.search import Search
from hotdist.tuning.trials import Result, Trial

_JUST_BEHIND = 1e-6


def next_trials(search: Search) -> list[Trial]:
    """Play the search again from its start, as if the running trials came just behind the best."""
    replay = copy(search)
    replay.board = board = _Rehearsal(search.board)
    replay.passed_over = set()
    with suppress(_UnknownScoresError):
        replay.run()
    return board.wanted


class _UnknownScoresError(Exception):
    pass


class _Rehearsal(Scoreboard):
    """Runs and stores nothing, and stops at the first step that has trials not yet started."""

    def __init__(self, real: Scoreboard) -> None:
        journal = copy(real.journal)
        journal.results, journal.samples = dict(journal.results), dict(journal.samples)
        super().__init__(
            real.data, real.settings, real.folds, real.baseline, real.pool, real.slots, journal
        )
        self._real, self._started, self._rates = real, real._started, dict(real._rates)
        self.wanted: list[Trial] = []

    def _run(self, trials: Sequence[Trial], at_least: int = 0) -> None:
        real, running = self._real, []
        for trial in trials:
            keys = self._keys(trial)
            if isinstance(early := real._early.get(trial), list):
                self.journal.results.update(zip(keys, early, strict=True))
            if all(key in self.journal.results for key in keys):
                self._note(trial, [self.journal.results[key] for key in keys])
            elif trial in real._running:
                running.append(trial)
            elif not early and trial.candidates[0] not in real.skipped and self._has_time(trial):
                self.wanted.append(trial)
        if self.wanted or not (ranked := self.ranked()):
            raise _UnknownScoresError
        self._put_just_behind(self.results(ranked[0])[0], running)

    def _put_just_behind(self, best: Result, trials: list[Trial]) -> None:
        worse = 1 if self._loss_of(1) > self._loss_of(0) else -1
        guess = replace(best, score=best.score + worse * _JUST_BEHIND)
        for trial in trials:
            self.journal.results.update(dict.fromkeys(self._keys(trial), guess))
            self._seen.update(self._keys(trial))
            self.tried.update(dict.fromkeys(trial.candidates, trial.shards))
