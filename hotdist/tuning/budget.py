"""The time that a search has left, and guesses of what a fit will take."""

import math
import time

import numpy as np

from hotdist.objective.methods import METHODS
from hotdist.settings.text import TextSettings
from hotdist.training.shards import TrainingData
from hotdist.training.tiers import FEW_LEAVES, has_one_tier
from hotdist.tuning.candidates import Candidate
from hotdist.tuning.spaces import as_ingested

_FITS_IN_A_REFIT = 3  # it has more rows and a tighter tolerance, and a held-out fit to calibrate
_UNTRIED_METHOD_COST = 2  # times that of the dearest method so far that predicts by the same rule
_CHARACTER_GRAMS_PER_WORD = 3  # of each length
_DENSE_COST = 0.3  # of a dense feature's value, against a sparse one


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
        data, space = self.data, candidate.space
        rows = sum(shard.rows for shard in data.shards)
        if space.landmarks:
            work = _DENSE_COST * rows * space.landmarks
        else:
            dense = rows * data.featurizer.n_dense
            sparse: float = sum(shard.nonzeros for shard in data.shards) - dense
            if space.text and (ingested := as_ingested(data).text):
                sparse *= _terms_per_word(space.text) / _terms_per_word(ingested)
            work = rows + sparse + _DENSE_COST * dense
        leaves = int(np.count_nonzero(data.label_counts))
        is_ungrouped = METHODS[candidate.method].has_tiers and not candidate["group_size"]
        if is_ungrouped and has_one_tier(leaves, rows):
            work *= max(leaves / FEW_LEAVES, 1)
        return work * shards / len(data.shards)


def _terms_per_word(text: TextSettings) -> float:
    words, chars = text.word_ngrams, _CHARACTER_GRAMS_PER_WORD * (text.char_ngrams - 1)
    return {"words": words, "chars": chars, "both": words + chars}[text.text_features]
