"""The order in which candidates are tried: what usually gains most comes first.

Features are compared under one fast method, and then its settings climb, all at once. Meanwhile
idle slots try every other method on the ingested features. The best of those move to the leader's
features, alone and averaged with it, and the best few of all race over the remaining folds.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from hotdist.errors import InputError
from hotdist.objective.methods import METHODS, ONE_VS_REST
from hotdist.training.tiers import FEW_LEAVES, GROUP_SIZE, has_one_tier
from hotdist.tuning.candidates import Candidate, Space, on_grid
from hotdist.tuning.sampling import Outline
from hotdist.tuning.scoreboard import NO_TIME, Scoreboard
from hotdist.tuning.spaces import has_node_names
from hotdist.tuning.trials import SHARE, fitted_part, plan_of

FAST_METHOD = ONE_VS_REST
_FEW_LANDMARKS, _MANY_LANDMARKS = 1000, (4000, 3000, 2000)
_MOST_CLIMBS = 4
_LEAST_GAIN = 0.005  # of the loss; a smaller gain on one fold is mostly noise
# Held-out rows share the training rows' wording, so they understate what characters gain on new
# text. Characters stay within this many times the best loss, at the price of slower trials.
_CHARACTERS_MARGIN = 1.05
_HOPELESS = 1.15  # times the leader's loss, which no other C would make up
_RIVALS, _RACERS = 2, 2
_AVERAGES = ((0.6, 0.4), (0.3, 0.7))  # the members' scores differ in scale, so two are tried
_MOST_DENSE_WEIGHTS = 30_000_000  # more take a gigabyte a trial, and far longer than the leader
_MOST_BUDGET_FOR_A_RIVAL = 0.05
# How many trials a sample must leave time for: of the dearest features, and of the leader's.
_TRIALS_OF_FEATURES, _TRIALS_AFTER_FEATURES = 8, 8


class Search:
    def __init__(self, board: Scoreboard, outline: Outline) -> None:
        self.board, self.outline, self.data = board, outline, board.data
        self.ingested = board.baseline.space
        starts = (self._start(method, self.ingested) for method in {FAST_METHOD: 0, **METHODS})
        self.first, *self.others = filter(self._suits_the_labels, starts)
        self.tries_names = board.settings.node_names is None and has_node_names(self.data)
        self.passed_over: set[Candidate] = set()  # those that characters were close enough to

    def run(self) -> Candidate:
        board = self.board
        screening = board.shards = board.journal.sample("first", lambda: self.outline.first_shards)
        board.run([board.baseline, *self._with_shares(self.first)], at_least=1)
        board.fill_with(filter(self._is_affordable, self.others))
        leader = self._climb(self._try_features())
        board.finish_fillers()
        self._try_rivals(leader, screening)
        return self._grow(self._race())

    def _start(self, method: str, space: Space, c: float | None = None) -> Candidate:
        own = {name: values[0] for name, values in METHODS[method].trials.items()}
        if method == FAST_METHOD and self.outline.leaves > FEW_LEAVES:
            own["group_size"] = GROUP_SIZE  # several times as fast as one tier, and nearly as good
        return Candidate.of(space, method=method, C=c or self.outline.c, **own)

    def _suits_the_labels(self, candidate: Candidate) -> bool:
        try:
            plan_of(self.data, candidate.space, candidate.members[0], self.board.settings)
        except InputError:
            return False
        return True

    def _with_shares(self, candidate: Candidate) -> list[Candidate]:
        shares = METHODS[candidate.options["method"]].trials.get(SHARE, ())
        has_effect = not self.data.multi_label and self.data.taxonomy.depths.max() > 1
        if candidate.is_average or not has_effect:
            shares = ()
        return [candidate, *(candidate.changed({SHARE: share}) for share in shares)]

    def _best_of(self, candidates: list[Candidate], at_least: int = 0) -> list[Candidate | None]:
        """Try the candidates, and return each with its best share, or None if it was skipped."""
        variants = list(map(self._with_shares, candidates))
        self.board.run((each for group in variants for each in group), at_least=at_least)
        return [next(iter(self.board.ranked(group)), None) for group in variants]

    def _resample(self, stage: str, candidate: Candidate, trials: int, least: int = 1) -> None:
        """Take as many shards as leave time for that many such trials."""
        board = self.board

        def choose() -> int:
            left = (board.seconds_left - board.refit_seconds(candidate)) * min(board.slots, trials)
            affordable = int(max(left, 0) / max(trials * board.seconds(candidate, 1), 1e-9))
            return max(least, min(affordable, self.outline.most_shards))

        if board.seconds_left > 0 or stage in board.journal.samples:
            board.shards = board.journal.sample(stage, choose)

    def _spaces(self) -> list[Space]:
        space = replace(self.ingested, node_names=self.ingested.node_names or self.tries_names)
        text = space.text
        if text:
            # Held-out rows cannot decide this, as the vocabulary has seen them.
            if text.min_documents is None and self.outline.is_short:
                text = text.model_copy(update={"min_documents": 1})
            kinds = [("both", 2), ("words", 2), ("words", 1)]
            changes = ({"text_features": kind, "word_ngrams": n} for kind, n in kinds)
            return [replace(space, text=text.model_copy(update=each)) for each in changes]
        landmarks = min(_FEW_LANDMARKS, self.outline.rows)
        gammas = self.outline.gammas.items()
        return [replace(space, kernel=k, gamma=gamma, landmarks=landmarks) for k, gamma in gammas]

    def _try_features(self) -> Candidate:
        board = self.board
        candidates = [
            replace(self.first, space=space).changed({"C": self.outline.c_at(space)})
            for space in self._spaces()
        ]
        self._resample("features", candidates[0], _TRIALS_OF_FEATURES)
        # The times so far may include compiling, so they do not rule out the likeliest gain.
        found = self._best_of([*candidates, self.first], at_least=board.seconds_left > 0)
        best, richest = next(iter(board.ranked(filter(None, found))), self.first), found[0]
        if richest and richest.space.text and self._is_close(richest, best):
            self.passed_over = {x for each in candidates[1:] for x in self._with_shares(each)}
            return richest
        return best

    def _is_close(self, candidate: Candidate, best: Candidate) -> bool:
        return self.board.loss(candidate) <= _CHARACTERS_MARGIN * self.board.loss(best)

    def _moves(self, candidate: Candidate) -> Iterator[tuple[str, Any]]:
        options, space = candidate.options, candidate.space
        yield "C", on_grid(options["C"], 1)
        for kind, weight in space.block_weights[1:]:  # the first block's stays, since C scales all
            for factor in (1.4, 1 / 1.4):
                weights = dict(space.block_weights) | {kind: float(f"{weight * factor:.2g}")}
                yield "block_weights", tuple(weights.items())
        for factor in (2, 0.5) if space.gamma else ():
            yield "gamma", float(f"{(space.gamma or 0) * factor:.3g}")
        yield "C", on_grid(options["C"], -1)
        if self.tries_names:
            yield "node_names", not space.node_names
        for name, values in METHODS[options["method"]].trials.items():
            yield from ((name, x) for x in values if name != SHARE and x != options[name])

    def _climb(self, start: Candidate) -> Candidate:
        """Try a step in every direction, take all that gain, and go on in those directions."""
        board = self.board
        self._resample("settings", start, _TRIALS_AFTER_FEATURES, least=board.shards)
        board.run([board.baseline], at_least=1)
        base, seen = start, {(name, _setting(start, name)) for name, _ in self._moves(start)}
        moves, found = list(self._moves(start)), []
        for _ in range(_MOST_CLIMBS):
            centre, *steps = self._best_of([base, *(base.changed({k: x}) for k, x in moves)])
            found += [centre, *steps]
            enough = board.loss(centre) * (1 - _LEAST_GAIN) if centre else -math.inf
            losses = {
                move: board.loss(step) for move, step in zip(moves, steps, strict=True) if step
            }
            gains = dict(
                m for m in sorted(losses, key=losses.__getitem__)[::-1] if losses[m] < enough
            )
            if not gains:
                break
            seen.update(moves)
            base = base.changed(gains)
            moves = [move for move in self._moves(base) if move[0] in gains and move not in seen]
        return next(iter(board.ranked(filter(None, found))), start)

    def _is_affordable(self, candidate: Candidate) -> bool:
        board, method = self.board, METHODS[candidate.options["method"]]
        width = candidate.space.landmarks or self.outline.width_in(candidate.space)
        if method.rule == "leaf" and len(self.data.taxonomy) * width > _MOST_DENSE_WEIGHTS:
            board.skipped[candidate] = "skipped: its dense weights are too large for this tree"
        elif board.seconds(candidate, board.shards) > max(
            _MOST_BUDGET_FOR_A_RIVAL * board.settings.budget_seconds,
            board.seconds(replace(self.first, space=candidate.space), board.shards) * 3,
        ):
            board.skipped[candidate] = NO_TIME
        return candidate not in board.skipped

    def _try_rivals(self, leader: Candidate, screening: int) -> None:
        board = self.board
        ranked = sorted(self.others, key=lambda each: board.loss(each, shards=screening))
        first = min(board.loss(each, shards=screening) for each in self._with_shares(self.first))
        close = [c for c in ranked if board.loss(c, shards=screening) < _HOPELESS * first + 1e-9]
        moved = (self._start(c.options["method"], leader.space, leader.options["C"]) for c in close)
        rivals = list(filter(self._is_affordable, moved))[:_RIVALS]
        board.run(rivals)
        for rival in board.ranked(rivals)[:1]:
            if board.loss(rival) > _HOPELESS * board.loss(leader):
                return
            own = {"C", *METHODS[rival.options["method"]].trials}
            steps = [rival.changed({k: x}) for k, x in self._moves(rival) if k in own]
            board.run(steps)
            pair = board.ranked([leader, board.ranked([rival, *steps])[0]])
            can_average = len(pair) == 2 and "group_size" not in leader.options
            if can_average and board.loss(pair[1]) <= _HOPELESS * board.loss(pair[0]):
                members = tuple(each.members[0] for each in pair)
                board.run(Candidate(leader.space, members, shares) for shares in _AVERAGES)

    def _race(self) -> Candidate:
        """Give the best few, and `train`'s defaults, more folds while there is time for all."""
        board = self.board
        fits: dict[object, Candidate] = {}  # of those that differ only in shares, the best
        for each in board.ranked():
            if each not in self.passed_over or each == board.baseline:
                fits.setdefault((each.space, tuple(map(fitted_part, each.members))), each)
        if not fits:
            raise InputError(next(iter(board.skipped.values())).removeprefix("skipped: "))
        singles = [each for each in fits.values() if not each.is_average][:_RACERS]
        averages = [each for each in fits.values() if each.is_average]
        racers = board.ranked([*averages, *singles, board.baseline])
        folds = (
            board.run_other_folds(sorted(racers, key=lambda each: not each.is_average))
            if racers[1:]
            else 1
        )
        return board.ranked(racers, folds)[0]

    def _dearer(self, winner: Candidate) -> Iterator[Candidate]:
        """What the search saved time on, the dearest first: landmarks, and a single tier."""
        for landmarks in (min(count, self.outline.rows) for count in _MANY_LANDMARKS):
            if winner.space.landmarks and landmarks > winner.space.landmarks:
                yield replace(winner, space=replace(winner.space, landmarks=landmarks))
        if "group_size" in winner.options and has_one_tier(self.outline.leaves, self.outline.rows):
            yield winner.changed({"group_size": None})

    def _grow(self, winner: Candidate) -> Candidate:
        board = self.board
        for dearer in self._dearer(winner):
            found = board.ranked(filter(None, self._best_of([dearer])))
            if found:
                is_better = board.loss(found[0]) < min(map(board.loss, [winner, board.baseline]))
                return found[0] if is_better else winner
        return winner


def _setting(candidate: Candidate, name: str) -> object:
    return candidate.options.get(name, getattr(candidate.space, name, None))
