"""One fit on loaded shards: its rounds, its checkpoints, and the model that it gives."""

import logging
import math
import time
from collections.abc import Callable
from typing import Any

from hotdist.errors import ClusterError, StorageError
from hotdist.model.calibration import Calibration
from hotdist.model.model import Model
from hotdist.model.scorer import Scorer
from hotdist.solvers.problem import Solver, State
from hotdist.solvers.rounds import Round, run_rounds
from hotdist.training.checkpoints import Checkpoint, Checkpoints
from hotdist.training.loaded import Loaded
from hotdist.training.task import Task
from hotdist.training.warm import keyed_multipliers

logger = logging.getLogger(__name__)

OnRound = Callable[[Round], Any]


class Progress:
    """Holds the state after the last whole round, and stores it now and then and on a failure."""

    def __init__(self, loaded: Loaded, checkpoints: Checkpoints | None, seconds: float) -> None:
        self.input_map, self.checkpoints, self.seconds = loaded.input_map, checkpoints, seconds
        self.state: State | None = None
        self.stored_at = time.monotonic()

    def note(self, state: State) -> None:
        self.state = state
        if time.monotonic() - self.stored_at >= self.seconds:
            try:
                self._store()
            except StorageError as error:
                logger.warning("Training goes on without this checkpoint. %s", error)
            self.stored_at = time.monotonic()

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if not isinstance(error, KeyboardInterrupt | ClusterError | StorageError):
            return
        try:
            note = self._store()
        except StorageError as failure:
            note = f"No checkpoint could be written. {failure}"
        if note:
            raise type(error)(f"{error} {note}".strip()) from None

    def _store(self) -> str | None:
        if not (self.checkpoints and self.state):
            return None
        self.checkpoints.write(Checkpoint(self.input_map, self.state))
        return (
            f"Round {len(self.state.bounds.history):,} is in the checkpoint "
            f"{self.checkpoints.shown}; run again with --resume to go on from it."
        )


def solve(solver: Solver, task: Task, progress: Progress, on_round: OnRound | None) -> State:
    def after_round(played: Round) -> bool:
        progress.note(solver.state())
        return on_round is not None and on_round(played) is True

    progress.state = solver.state()
    run_rounds(solver.play_round, solver.bounds, task.rule, after_round)
    return solver.state()


def warn_of_scale(loaded: Loaded, task: Task, solved: State) -> None:
    """Name the likely cause of a poor outcome."""
    bounds, length = solved.bounds, loaded.row_length
    if bounds.upper == bounds.start:
        logger.warning("No weights were better than zero, so this model predicts nothing useful.")
    elif task.rule.is_met(bounds):
        return
    if not 0.1 < length < 10:
        logger.warning(
            "The rows have a length of about %.2g. Training needs far fewer rounds on features "
            "that are scaled alike, to a length of about 1.",
            length,
        )


def build_model(
    loaded: Loaded, task: Task, solved: State, seconds: float, calibration: Calibration | None
) -> Model:
    data, objective, bounds = loaded.data, task.objective, solved.bounds
    training = {
        "settings": task.settings.model_dump(mode="json"),
        "alpha": objective.transfer.alpha,
        "alpha_limit": objective.transfer.alpha_limit,
        "upper": float(bounds.upper),
        "lower": float(bounds.lower),
        "gap": float(bounds.gap) if math.isfinite(bounds.gap) else None,
        "rounds": len(bounds.history),
        "converged": bool(task.rule.is_met(bounds)),
        "solve_seconds": seconds,
        "rows": loaded.n_rows,
        "dataset_fingerprint": data.fingerprint,
        "history": [
            {name: value for name, value in each._asdict().items() if name != "gap"}
            for each in bounds.history
        ],
        "label_counts": data.label_counts.tolist(),
    }
    weights = objective.model_weights(solved.best.unpack())
    return Model(
        taxonomy=data.taxonomy,
        scorer=Scorer(objective.tree, objective.rule, loaded.input_map, weights),
        reading=data.reading,
        inner_labels=data.inner_labels,
        training=training,
        calibration=calibration,
        extras=keyed_multipliers(loaded, task, solved.multipliers),
    )
