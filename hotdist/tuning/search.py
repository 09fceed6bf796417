"""The order in which candidates are tried: what usually gains most comes first.

Features are compared under one fast method, and then its settings climb, all at once. Meanwhile
idle slots try every other method on the ingested features. The best of those move to the leader's
features, and the best few of all race over the remaining folds.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, NamedTuple, Self

import numpy as np

from hotdist.dataset.ingestion.text_choice import SHORT_TEXT_WORDS
from hotdist.dataset.node_names import name_texts
from hotdist.dataset.rows import TrainingData
from hotdist.errors import InputError
from hotdist.execution import Runner
from hotdist.objective.methods import FASTEST_METHOD, METHODS
from hotdist.settings.training import TuneSettings
from hotdist.solvers.loss import HeldOut
from hotdist.training.folds import can_judge, fold_weights
from hotdist.training.one_vs_rest import FEW_LEAVES, GROUP_SIZE, has_one_tier
from hotdist.training.shards import default_gamma
from hotdist.tuning.candidates import (
    SHARE,
    VOCABULARIES_KEPT,
    Candidate,
    Space,
    as_ingested,
    on_grid,
)
from hotdist.tuning.scoreboard import NO_TIME, Scoreboard
from hotdist.tuning.trials import plan_of

_MOST_FOLDS, _MOST_ROWS_PER_FOLD, _ENOUGH_HELD_OUT = 5, 30_000, 9_000
_FIRST_ROWS = 100_000  # until a trial has been timed
_DEAREST_TEXT, _DEAREST_KERNEL = 14, 4000  # non-zeros a word, and a row
_BYTES_PER_NONZERO = 8
_COPIES_PER_TRIAL = 3  # weighted, mapped, and the solver's own
_LONGEST_CHARACTERS = 5  # ingest may have taken fewer, for a method with dense weights
_FEW_FEATURES = 1000  # beyond this, the landmarks cannot span a polynomial kernel

_FEW_LANDMARKS, _MANY_LANDMARKS = 1000, (4000, 3000, 2000)
_MOST_CLIMBS = 4
_LEAST_GAIN = 0.005  # of the loss; a smaller gain on one fold is mostly noise
# Held-out rows share the training rows' wording, so they understate what characters gain on new
# text. Characters stay within this many times the best loss, at the price of slower trials.
_CHARACTERS_MARGIN = 1.05
_HOPELESS = 1.15  # times the leader's loss, which no other C would make up
_CHALLENGERS = 2  # other methods that are tried on the leader's features
_RACERS = 2
_MOST_DENSE_WEIGHTS = 30_000_000  # more take a gigabyte a trial, and far longer than the leader
_MOST_BUDGET_FOR_A_METHOD = 0.05
_TRIALS_A_STAGE = 8  # that a sample must leave time for


@dataclass(frozen=True)
class Outline:
    rows: int
    leaves: int  # at most, with those that have only a name
    width: int  # the features, or for text about the distinct words
    has_short_texts: bool
    folds: list[HeldOut]
    has_lone_labels: bool  # nearly every held-out row takes its whole label with it
    first_shards: int
    most_shards: int  # that a worker has memory for
    threads: int  # trials at once on a worker
    mean_weight: float
    c: float  # as C = 1 suits rows of length 1 and weight 1
    gammas: dict[str, float]  # of each kernel that is worth trying

    @classmethod
    def of(cls, data: TrainingData, seed: int, threads: int | None, runner: Runner) -> Self:
        rows, count = data.n_rows, len(data.shards)
        worker = min(runner.workers, key=lambda each: each.room)
        nonzeros, terms_per_word = data.nonzeros, as_ingested(data).terms_per_word
        dense = rows * data.featurizer.n_dense
        words = (nonzeros - dense) / terms_per_word
        is_text = data.featurizer.is_text
        dearest = _DEAREST_TEXT * (words + dense) if is_text else _DEAREST_KERNEL * rows
        copies = worker.room / (_BYTES_PER_NONZERO * max(dearest, nonzeros))  # of all the rows
        most = max(1, min(count, int(count * copies / (VOCABULARIES_KEPT + _COPIES_PER_TRIAL))))
        trials_in_memory = int((copies * count / most - VOCABULARIES_KEPT) / _COPIES_PER_TRIAL)
        first = max(1, min(most, count * _FIRST_ROWS // rows))

        share = min(1 / _MOST_FOLDS, _MOST_ROWS_PER_FOLD * count / (rows * most))
        wanted = min(_MOST_FOLDS, math.ceil(_ENOUGH_HELD_OUT * count / (share * rows * first)))
        folds = [HeldOut(i * share, (i + 1) * share, seed) for i in range(wanted)]
        sums, gammas = zip(*runner.map(_survey, range(first), data, folds), strict=True)
        total = _Sums._make(map(sum, zip(*sums, strict=True)))
        has_both_sides = (total.held > 0) & (total.held < total.weight * (1 - 1e-9))
        if not has_both_sides.any():
            raise InputError(
                "No rows can be held out: nearly all are copies of one row, or have no weight. "
                "Use train."
            )
        return cls(
            rows=rows,
            leaves=int(np.count_nonzero(data.taxonomy.is_leaf | (data.label_counts > 0))),
            width=int(np.count_nonzero(data.feature_counts)) // terms_per_word,
            has_short_texts=words / rows <= SHORT_TEXT_WORDS,
            folds=list(compress(folds, has_both_sides)),
            has_lone_labels=not can_judge(total.held_by_label, data.label_weights),
            first_shards=first,
            most_shards=most,
            threads=max(1, min(threads or worker.threads, worker.threads, trials_in_memory)),
            mean_weight=total.weight / total.rows,
            c=on_grid(total.rows**2 / (total.weight * (total.squares or total.rows))),
            gammas=gammas[0],
        )

    def c_at(self, space: Space) -> float:
        """Return the first C to try. Richer features bear more, and a kernel's have length 1."""
        return on_grid(3 / self.mean_weight) if space.landmarks else on_grid(self.c, 1)

    def width_in(self, space: Space) -> int:
        """Guess the number of features in a space."""
        return space.landmarks or self.width * space.terms_per_word


class _Sums(NamedTuple):
    rows: int
    weight: float
    squares: float  # of the features' values
    held: np.ndarray  # each fold's weight
    held_by_label: np.ndarray  # folds × nodes


def _survey(shard: int, data: TrainingData, folds: list[HeldOut]) -> tuple[_Sums, dict[str, float]]:
    """Return a shard's sums, and the default gamma of each kernel that suits it."""
    rows = data.read_shard(shard)
    weights, values = rows.weights.astype(np.float64), rows.features.data.astype(np.float64)
    held = np.array([weights[fold.mask(rows.keys)].sum() for fold in folds])
    by_label = fold_weights(rows, folds, data.taxonomy)
    kernels = ["rbf", "poly"] if rows.features.shape[1] <= _FEW_FEATURES else ["rbf"]
    gammas = {kind: float(f"{default_gamma(rows.features, kind):.3g}") for kind in kernels}
    return _Sums(len(rows), weights.sum(), values @ values, held, by_label), gammas


class Search:
    def __init__(self, board: Scoreboard, outline: Outline, settings: TuneSettings) -> None:
        self.board, self.outline, self.settings = board, outline, settings
        self.budget, self.data = board.budget, board.budget.data
        methods = dict.fromkeys([FASTEST_METHOD, *METHODS])
        starts = [self._start(method, board.baseline.space, outline.c) for method in methods]
        self.first, *self.others = filter(self._suits_the_labels, starts)
        self.tries_names = settings.node_names is None and bool(name_texts(self.data))
        self.passed_over: set[Candidate] = set()  # those that characters were close enough to

    def run(self) -> Candidate:
        """Take every step of the search, and return the winner."""
        board, first_sample = self.board, self.board.shards
        board.run([board.baseline, *self._with_shares(self.first)], force_first=True)
        board.run_in_background(filter(self._is_affordable, self.others))
        leader = self._climb(self._try_features())
        board.finish_background()
        self._try_challengers(leader, first_sample)
        return self._enlarge(self._race())

    def _start(self, method: str, space: Space, c: float) -> Candidate:
        """Return the first candidate of a method."""
        options = {name: values[0] for name, values in METHODS[method].trials.items()}
        if METHODS[method].has_tiers and self.outline.leaves > FEW_LEAVES:
            options["group_size"] = GROUP_SIZE  # several times as fast as one tier, nearly as good
        return Candidate(space, method).changed(C=c, **options)

    def _suits_the_labels(self, candidate: Candidate) -> bool:
        try:
            plan_of(self.data, self.settings, **candidate.settings)
        except InputError:
            return False
        return True

    def _with_shares(self, candidate: Candidate) -> list[Candidate]:
        """Return a candidate, and its variants with each share for the ancestors."""
        if self.data.multi_label or self.data.taxonomy.depths.max() == 1:
            return [candidate]
        shares = METHODS[candidate.method].trials.get(SHARE, ())
        return [candidate, *(candidate.changed(**{SHARE: share}) for share in shares)]

    def _try(self, candidates: list[Candidate], force_first: bool = False) -> list[Candidate]:
        """Score the candidates, and return each with its best share, or as it is if skipped."""
        variants = [self._with_shares(candidate) for candidate in candidates]
        self.board.run((each for group in variants for each in group), force_first)
        return [(self.board.ranked(group) or group)[0] for group in variants]

    def _resample(self, stage: str, candidate: Candidate, least: int = 1) -> None:
        """Take as many shards as leave time for a stage of such trials."""
        budget, samples = self.budget, self.board.journal.samples
        if stage not in samples and budget.seconds_left > 0:
            seconds = budget.seconds_to_search([candidate]) * min(budget.slots, _TRIALS_A_STAGE)
            seconds_a_shard = max(_TRIALS_A_STAGE * budget.trial_seconds(candidate, 1), 1e-9)
            affordable = int(seconds / seconds_a_shard)
            samples[stage] = max(least, min(affordable, self.outline.most_shards))
        self.board.shards = samples.get(stage, self.board.shards)

    def _spaces(self) -> list[Space]:
        """Return the features to compare, the richest first."""
        space = self.first.space
        if self.tries_names:
            space = replace(space, node_names=True)
        if text := space.text:
            # Held-out rows cannot decide on rare terms, as the vocabulary has seen those rows.
            if text.min_documents is None and self.outline.has_short_texts:
                text = replace(text, min_documents=1)
            text = replace(text, char_ngrams=max(text.char_ngrams, _LONGEST_CHARACTERS))
            kinds = [("both", 2), ("words", 2), ("words", 1)]
            texts = (replace(text, text_features=kind, word_ngrams=n) for kind, n in kinds)
            return [replace(space, text=each) for each in texts]
        landmarks = min(_FEW_LANDMARKS, self.outline.rows)
        gammas = self.outline.gammas.items()
        return [replace(space, kernel=k, gamma=gamma, landmarks=landmarks) for k, gamma in gammas]

    def _try_features(self) -> Candidate:
        board = self.board
        candidates = [self._start(FASTEST_METHOD, x, self.outline.c_at(x)) for x in self._spaces()]
        self._resample("features", candidates[0])
        # The times so far may include compiling, so they do not rule out the likeliest gain.
        found = self._try([*candidates, self.first], force_first=self.budget.seconds_left > 0)
        if not (ranked := board.ranked(found)):
            return self.first
        richest, best = found[0], ranked[0]
        if richest.space.text and board.loss(richest) <= _CHARACTERS_MARGIN * board.loss(best):
            self.passed_over = {x for each in candidates[1:] for x in self._with_shares(each)}
            return richest
        return best

    def _moves(self, candidate: Candidate) -> Iterator[tuple[str, Any]]:
        """Yield each setting that may change by one step, with its new value."""
        space = candidate.space
        yield "C", on_grid(candidate["C"], 1)
        for kind, weight in space.kind_weights[1:]:  # the first stays, since C scales them all
            for factor in (1.4, 1 / 1.4):
                weights = dict(space.kind_weights) | {kind: float(f"{weight * factor:.2g}")}
                yield "kind_weights", tuple(weights.items())
        if space.gamma:
            yield from (("gamma", float(f"{space.gamma * factor:.3g}")) for factor in (2, 0.5))
        yield "C", on_grid(candidate["C"], -1)
        if self.tries_names:
            yield "node_names", not space.node_names
        for name, values in METHODS[candidate.method].trials.items():
            yield from ((name, x) for x in values if name != SHARE and x != candidate[name])

    def _climb(self, start: Candidate) -> Candidate:
        """Try a step in every direction, take all that gain, and go on in those directions."""
        board = self.board
        self._resample("settings", start, least=board.shards)
        board.run([board.baseline], force_first=True)
        base, found = start, []
        moves = list(self._moves(start))
        seen = {(name, start[name]) for name, _ in moves}
        for _ in range(_MOST_CLIMBS):
            centre, *steps = self._try([base, *(base.changed(**{name: x}) for name, x in moves)])
            found += [centre, *steps]
            losses = dict(zip(moves, map(board.loss, steps), strict=True))
            enough = board.loss(centre) * (1 - _LEAST_GAIN)
            gains: dict[str, Any] = {}  # the best value of each setting
            for name, value in sorted(moves, key=losses.__getitem__):
                if losses[name, value] < enough:
                    gains.setdefault(name, value)
            if not gains or not board.results(centre):
                break
            seen.update(moves)
            base = base.changed(**gains)
            moves = [move for move in self._moves(base) if move[0] in gains and move not in seen]
        return (board.ranked(found) or [start])[0]

    def _is_affordable(self, candidate: Candidate) -> bool:
        """Tell whether another method is worth its memory and time. If not, list it as skipped."""
        board, seconds = self.board, self.budget.trial_seconds
        weights = len(self.data.taxonomy) * self.outline.width_in(candidate.space)
        most_seconds = max(
            _MOST_BUDGET_FOR_A_METHOD * self.settings.budget_seconds,
            3 * seconds(replace(self.first, space=candidate.space), board.shards),
        )
        if METHODS[candidate.method].rule == "leaf" and weights > _MOST_DENSE_WEIGHTS:
            board.skipped[candidate] = "its dense weights are too large for this tree"
        elif seconds(candidate, board.shards) > most_seconds:
            board.skipped[candidate] = NO_TIME
        return candidate not in board.skipped

    def _try_challengers(self, leader: Candidate, first_sample: int) -> None:
        """Move the best other methods to the leader's features, and let the best try settings."""
        board = self.board

        def first_loss(candidate: Candidate) -> float:
            return board.loss(candidate, shards=first_sample)

        limit = _HOPELESS * min(map(first_loss, self._with_shares(self.first))) + 1e-9
        close = [each for each in sorted(self.others, key=first_loss) if first_loss(each) < limit]
        moved = [self._start(each.method, leader.space, leader["C"]) for each in close]
        challengers = list(filter(self._is_affordable, moved))[:_CHALLENGERS]
        board.run(challengers)
        for best in board.ranked(challengers)[:1]:
            if board.loss(best) <= _HOPELESS * board.loss(leader):
                own = {"C", *METHODS[best.method].trials}
                board.run(best.changed(**{name: x}) for name, x in self._moves(best) if name in own)

    def _race(self) -> Candidate:
        """Give the best few, and `train`'s defaults, more folds while there is time for all."""
        board = self.board
        best_by_fit: dict[Candidate, Candidate] = {}
        for each in board.ranked():
            if each not in self.passed_over or each == board.baseline:
                best_by_fit.setdefault(each.without_share, each)
        if not best_by_fit:
            raise InputError(next(iter(board.skipped.values())))
        # One fold is too few to choose among shares, and they all come from the same fit.
        best = list(best_by_fit.values())[:_RACERS]
        racers = board.ranked(
            [*(x for each in best for x in self._with_shares(each)), board.baseline]
        )
        folds = board.run_other_folds(racers) if len(racers) > 1 else 1
        return board.ranked(racers, folds)[0]

    def _enlarge(self, winner: Candidate) -> Candidate:
        """Try what the search saved time on: as many landmarks as time allows, or a single tier."""
        board, outline, larger = self.board, self.outline, []
        for landmarks in (min(count, outline.rows) for count in _MANY_LANDMARKS):
            if winner.space.landmarks and landmarks > winner.space.landmarks:
                larger.append(winner.changed(landmarks=landmarks))
        if winner["group_size"] and has_one_tier(outline.leaves, outline.rows):
            larger.append(winner.changed(group_size=None))
        for candidate in larger:
            (tried,) = self._try([candidate])
            if board.results(tried):
                is_better = board.loss(tried) < min(board.loss(winner), board.loss(board.baseline))
                return tried if is_better else winner
        return winner
