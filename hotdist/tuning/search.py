"""The order in which candidates are tried, and which of them go on.

Spaces are compared with one method. The best space stays loaded, and every method is tried on it.
The best few then climb C and alpha, and the best of all those race over the remaining folds.
"""

import logging
import time
from contextlib import ExitStack
from typing import Any

from hotdist.errors import ClusterError, InputError
from hotdist.execution import Runner
from hotdist.objective.methods import METHODS
from hotdist.training.loaded import Loaded, load
from hotdist.training.shards import default_gamma, draw_landmarks, fit_input_map
from hotdist.training.task import has_partial_rows
from hotdist.tuning.climbing import climb, on_grid
from hotdist.tuning.spaces import Space, as_ingested, kernel_space, text_spaces
from hotdist.tuning.trials import Candidate, Trials

logger = logging.getLogger(__name__)

# In this order, each can start from the multipliers of the one before.
_METHODS: list[dict[str, Any]] = [
    {"method": "path-01", "sharing": 0.3},
    {"method": "path-01", "sharing": 0.1},
    {"method": "path-01", "sharing": 1.0},
    {"method": "flat"},
    {"method": "orthogonal"},
    {"method": "hierarchical"},
    {"method": "multitask"},
    {"method": "per-node"},
    {"method": "path-loss", "sharing": 0.3},
]
_FEW_LANDMARKS, _MANY_LANDMARKS = 1000, 4000
_CLIMBERS, _RACERS = 3, 5
_FITS_IN_A_REFIT = 3  # it has more rows and a tighter tolerance, and is saved
_FITS_IN_A_SPACE = 4  # making and loading its features, and the first fits
# By when each stage must end, as a share of the budget.
_SPACES_END, _METHODS_END, _CLIMBS_END = 0.5, 0.7, 0.8


class Search:
    def __init__(self, trials: Trials, runner: Runner, started: float) -> None:
        self.trials, self.runner, self.started = trials, runner, started
        self.data = trials.data
        whole_paths = not has_partial_rows(self.data)
        self.methods = [m for m in _METHODS if whole_paths or METHODS[m["method"]].rule != "leaf"]
        self.skipped: dict[str, str] = {}
        self.holding = ExitStack()  # the leader's shards
        self.leader: Candidate
        self.loaded: Loaded
        self._stage_end = 0.0

    def run(self) -> None:
        self._stage_end = _SPACES_END
        self._try_space(as_ingested(self.data), first=True)
        for space in text_spaces(self.data):
            self._try_space(space)
        if not self.data.reading.is_text:
            self._try_kernels()
        self._stage_end = _METHODS_END
        tried = [self._fit(m | {"C": self.leader.options["C"]}) for m in self.methods]
        self._stage_end = _CLIMBS_END
        for candidate in sorted(filter(None, tried), key=self.trials.loss)[:_CLIMBERS]:
            self._climb_c(candidate)
        self._try_alphas()
        self._stage_end = 1.0
        if kernel := self.leader.space.kernel:
            self._race(most_folds=2)  # more landmarks gain more than a surer choice does
            self._grow(kernel["kernel"], kernel["gamma"])
        else:
            self._race(len(self.trials.folds))

    @property
    def _deadline(self) -> float:
        return self.started + self._stage_end * self.trials.settings.budget_seconds

    def _fit_seconds(self, space: Space) -> float:
        """Guess from the fits so far, by their median: the first may have compiled the kernels."""
        own = [c for c in self.trials.candidates if c.space is space]
        rates = sorted(c.results[0].seconds / c.space.work for c in own or self.trials.candidates)
        return rates[(len(rates) - 1) // 2] * space.work if rates else 0.0

    def _has_time(self, fits: float, space: Space) -> bool:
        """Whether the stage has time for these fits, and the budget for a refit after them."""
        seconds = self._fit_seconds(space)
        done = time.monotonic() + fits * seconds
        end = self.started + self.trials.settings.budget_seconds
        return done < self._deadline and done + _FITS_IN_A_REFIT * seconds < end

    def _run_fold(self, candidate: Candidate, loaded: Loaded) -> None:
        self.trials.run_fold(candidate, loaded, self._deadline)
        line = "{metric} {score:.4f} on {held_out_rows:,} rows  {name}"
        logger.info("%s", line.format(**self.trials.entry(candidate)))

    def _fit(
        self, options: dict[str, Any], on: tuple[Space, Loaded] | None = None
    ) -> Candidate | None:
        """Score on the first fold, if there is time. By default, in the leader's space."""
        space, loaded = on or (self.leader.space, self.loaded)
        candidate = self.trials.candidate(space, options)
        if not candidate.results:
            if not self._has_time(1, space):
                return None
            self._run_fold(candidate, loaded)
        return candidate

    def _climb_c(self, start: Candidate, on: tuple[Space, Loaded] | None = None) -> Candidate:
        def step(best: Candidate, direction: int) -> Candidate | None:
            return self._fit(best.options | {"C": on_grid(best.options["C"], direction)}, on)

        return climb(self.trials, start, step)

    def _try_space(
        self, space: Space, *, first: bool = False, seek_c: bool = True
    ) -> Candidate | None:
        """Find the space's best C. If it beats the leader, its shards replace the leader's."""
        if not (first or self._has_time(_FITS_IN_A_SPACE, space)):
            self.skipped[space.name] = "skipped: it would not fit the time budget"
            return None
        with ExitStack() as holding:
            try:
                loaded = self._load(space, holding)
            except (InputError, ClusterError) as error:  # such as too little memory
                if first:
                    raise
                self.skipped[space.name] = f"skipped: {error}"
                return None
            if first:
                self.trials.drop_empty_folds(loaded)
            is_like = not first and space.kernel.get("kernel") == self.leader.space.kernel.get(
                "kernel"
            )
            options = self.leader.options if is_like else self.methods[0] | {"C": _first_c(loaded)}
            best = self.trials.candidate(space, dict(options))
            self._run_fold(best, loaded)
            if seek_c and (first or not self._is_hopeless(best)):
                best = self._climb_c(best, (space, loaded))
            if first or self.trials.loss(best) < self.trials.loss(self.leader, 1):
                self.holding.close()
                self.leader, self.loaded, self.holding = best, loaded, holding.pop_all()
            return best

    def _load(self, space: Space, holding: ExitStack) -> Loaded:
        task = self.trials.task(space, self.methods[0])
        view = space.view(self.data, self.runner)
        input_map = fit_input_map(view, task.settings, self.runner)
        return holding.enter_context(load(view, input_map, task, self.runner))

    def _is_hopeless(self, candidate: Candidate) -> bool:
        """Too far behind for another C to mend."""
        return self.trials.loss(candidate) > 1.2 * self.trials.loss(self.leader)

    def _try_kernels(self) -> None:
        settings = self.trials.task(self.leader.space, {"landmarks": _FEW_LANDMARKS}).settings
        sample = draw_landmarks(self.data, settings, self.runner)

        def attempt(kernel: str, gamma: float, seek_c: bool = True) -> Candidate | None:
            space = kernel_space(self.data, kernel, gamma, _FEW_LANDMARKS)
            return self._try_space(space, seek_c=seek_c)

        def step(best: Candidate, direction: int) -> Candidate | None:
            return attempt("rbf", best.space.kernel["gamma"] * 2.0**direction, seek_c=False)

        start = attempt("rbf", default_gamma(sample, "rbf"))
        if start is self.leader:
            climb(self.trials, self.leader, step)
        if start and not self._is_hopeless(start):
            attempt("poly", default_gamma(sample, "poly"))

    def _in_leading_space(self) -> list[Candidate]:
        """Best first, on the first fold."""
        own = (each for each in self.trials.candidates if each.space is self.leader.space)
        return sorted(own, key=lambda each: self.trials.loss(each, 1))

    def _try_alphas(self) -> None:
        """Try the best path method and the best orthogonal model with other alphas."""
        for kinds, shares in [(("path-01", "path-loss"), [0.5]), (("orthogonal",), [0.2, 0.8])]:
            ranked = self._in_leading_space()
            best = next((each for each in ranked if each.options["method"] in kinds), None)
            if best is None or self.trials.loss(best) > 1.1 * self.trials.loss(ranked[0]):
                continue
            limit = self.trials.task(best.space, best.options).objective.transfer.alpha_limit
            for share in shares if limit else ():
                self._fit(best.options | {"alpha": float(f"{share * (limit or 0):.3g}")})

    def _race(self, most_folds: int) -> None:
        """Give the best candidates a fold more each, and drop the last of them each time."""
        racers = self._in_leading_space()[:_RACERS]
        for folds in range(2, min(most_folds, len(self.trials.folds)) + 1):
            while len(racers) > 1 and not self._has_time(len(racers), self.leader.space):
                racers.pop()
            if len(racers) == 1:
                break
            for racer in racers:
                self._run_fold(racer, self.loaded)
            racers = sorted(racers, key=self.trials.loss)[: max(2, _RACERS + 1 - folds)]
        self.leader = racers[0]

    def _grow(self, kernel: str, gamma: float) -> None:
        """Try as many more landmarks as there is time for."""
        landmarks = _MANY_LANDMARKS
        while landmarks > _FEW_LANDMARKS:
            space = kernel_space(self.data, kernel, gamma, landmarks)
            if space.name == self.leader.space.name:
                return
            if self._has_time(_FITS_IN_A_SPACE, space):
                self._try_space(space, seek_c=False)
                return
            landmarks -= _FEW_LANDMARKS


def _first_c(loaded: Loaded) -> float:
    """C = 1 suits rows of length 1 and weight 1."""
    mean_weight = loaded.survey().label_weights.sum() / loaded.n_rows
    return on_grid(1 / mean_weight / max(loaded.row_length**2, 1e-3))
