"""Fit candidates on loaded shards, and score them on held-out rows."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hotdist.errors import InputError
from hotdist.evaluation.metrics import score_nodes
from hotdist.model.calibration import Calibration
from hotdist.model.search import likeliest_path
from hotdist.objective.methods import METHODS
from hotdist.settings.training import FitSettings, TrainSettings, TuneSettings
from hotdist.solvers.loss import HeldOut
from hotdist.solvers.problem import State
from hotdist.solvers.rounds import run_rounds
from hotdist.training.calibrating import calibration_of
from hotdist.training.loaded import Loaded
from hotdist.training.shards import TrainingData
from hotdist.training.task import Task
from hotdist.tuning.spaces import Space

_FOLD_SHARE, _MOST_ROWS_A_FOLD, _ENOUGH_ROWS = 0.2, 30_000, 15_000
# The errors of a model stop changing long before its gap has closed.
_LOOSE = {"tol": 0.05, "max_rounds": 25}


@dataclass(frozen=True)
class FoldResult:
    labels: np.ndarray
    predictions: np.ndarray
    weights: np.ndarray
    rounds: int
    seconds: float
    calibration: Calibration | None


@dataclass(eq=False)
class Candidate:
    space: Space
    options: dict[str, Any]  # settings of `train`
    results: list[FoldResult] = field(default_factory=list)  # on the first folds

    @property
    def name(self) -> str:
        numbers = (f"{name}={x:.3g}" for name, x in self.options.items() if name != "method")
        return f"{self.options['method']} {' '.join(numbers)}, {self.space.name}"


class Trials:
    """Every candidate so far. All of them see the same folds, in the same order."""

    def __init__(self, data: TrainingData, settings: TuneSettings) -> None:
        self.data, self.settings = data, settings
        rows = sum(shard.rows for shard in data.shards)
        share = min(_FOLD_SHARE, _MOST_ROWS_A_FOLD / rows)
        count = min(round(1 / _FOLD_SHARE), math.ceil(_ENOUGH_ROWS / (share * rows)))
        self.folds = [HeldOut(i * share, (i + 1) * share, settings.seed) for i in range(count)]
        self.candidates: list[Candidate] = []
        self._last: tuple[tuple[Any, ...], State] | None = None

    def task(self, space: Space, options: Mapping[str, Any]) -> Task:
        shared = self.settings.model_dump(include=set(FitSettings.model_fields))
        return Task.of(self.data, TrainSettings.parse({**shared, **space.kernel, **options}))

    def drop_empty_folds(self, loaded: Loaded) -> None:
        whole = loaded.survey().label_weights.sum()
        shares = {fold: loaded.survey(fold).label_weights.sum() / whole for fold in self.folds}
        self.folds = [fold for fold, share in shares.items() if 0 < share < 1 - 1e-9]
        if not self.folds:
            raise InputError(
                "No rows can be held out: nearly all are copies of one row, or have no weight. "
                "Use train."
            )

    def candidate(self, space: Space, options: dict[str, Any]) -> Candidate:
        known = (c for c in self.candidates if c.space is space and c.options == options)
        return next(known, None) or Candidate(space, options)

    def run_fold(self, candidate: Candidate, loaded: Loaded, deadline: float = math.inf) -> None:
        """Fit and score on the candidate's next fold. At the deadline, score what there is."""
        started, fold = time.monotonic(), self.folds[len(candidate.results)]
        task = self.task(candidate.space, candidate.options | _LOOSE)
        method = METHODS[task.settings.method]
        kinship = (candidate.space, fold, method.margin, method.leaves_only)
        solver = loaded.solver(task, fold)
        if self._last and self._last[0] == kinship:
            solver.start_near(self._last[1].best, self._last[1].multipliers)
        self.forget_last_fit()
        run_rounds(
            solver.play_round,
            solver.bounds,
            task.rule,
            lambda played: played.upper < solver.bounds.start and time.monotonic() > deadline,
        )
        state = solver.state()
        self._last = kinship, state
        held = loaded.score(task, state.best, fold)
        predictions = _predicted_nodes(task, held.scores)
        facts = (len(state.bounds.history), time.monotonic() - started, calibration_of(task, held))
        if not candidate.results:
            self.candidates.append(candidate)
        candidate.results.append(FoldResult(held.labels, predictions, held.weights, *facts))

    def forget_last_fit(self) -> None:
        self._last = None

    def score(self, candidate: Candidate, folds: int | None = None) -> float:
        results = candidate.results[:folds]
        labels, predictions, weights = (
            np.concatenate([getattr(result, name) for result in results])
            for name in ("labels", "predictions", "weights")
        )
        partial = self.data.inner_labels == "partial"
        scores = score_nodes(
            self.data.taxonomy, labels, predictions, partial=partial, weights=weights
        )
        return float(scores[self.settings.metric])

    def loss(self, candidate: Candidate, folds: int | None = None) -> float:
        """The score, such that less is better."""
        score = self.score(candidate, folds)
        return 1 - score if self.settings.metric == "macro_f1" else score

    def entry(self, candidate: Candidate) -> dict[str, Any]:
        space, results = candidate.space, candidate.results
        return {
            "name": candidate.name,
            "settings": {**candidate.options, **space.kernel},
            "features": space.text and space.text.model_dump(),
            "metric": self.settings.metric,
            "score": self.score(candidate),
            "held_out_rows": sum(len(result.labels) for result in results),
            "rounds": sum(result.rounds for result in results),
            "seconds": sum(result.seconds for result in results),
        }


def _predicted_nodes(task: Task, scores: np.ndarray) -> np.ndarray:
    tree = task.objective.tree
    if task.objective.rule == "descent":
        return tree.nodes[likeliest_path(scores, tree)[:, -1]]
    return tree.nodes[tree.leaves[tree.path_sums(scores)[:, tree.leaves].argmax(axis=1)]]
