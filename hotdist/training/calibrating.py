"""Fit a model's probabilities, on rows that a twin of it was not trained on."""

import logging
from dataclasses import replace

from hotdist.model.calibration import Calibration, fit_calibration
from hotdist.solvers.loss import HeldOut
from hotdist.solvers.problem import State
from hotdist.solvers.rounds import run_rounds
from hotdist.training.loaded import Loaded, Scored
from hotdist.training.task import Task

logger = logging.getLogger(__name__)

_FEWEST_ROWS, _MOST_ROWS, _MOST_SHARE = 50, 5_000, 0.2
_WARM_SHARE = 0.02  # without more of its rows, the model's multipliers are a worse start than none
_TWIN_TOL, _TWIN_ROUNDS = 0.05, 100


def calibrate_by_twin(loaded: Loaded, task: Task, solved: State) -> Calibration | None:
    if loaded.n_rows < _FEWEST_ROWS:
        return None
    held_out = HeldOut(0, min(_MOST_SHARE, _MOST_ROWS / loaded.n_rows), task.settings.seed)
    if not task.label_costs @ loaded.survey(held_out).label_weights > 0:
        return None
    loose = {"solver": "dual", "tol": _TWIN_TOL, "absolute_gap": None, "max_rounds": _TWIN_ROUNDS}
    twin = replace(task, settings=task.settings.model_copy(update=loose))
    solver = loaded.solver(twin, held_out)
    if held_out.stop <= _WARM_SHARE:
        solver.start_near(None, solved.multipliers)
    run_rounds(solver.play_round, solver.bounds, twin.rule)
    return calibration_of(task, loaded.score(task, solver.state().best, held_out))


def calibration_of(task: Task, held: Scored) -> Calibration | None:
    tree = task.objective.tree
    columns = tree.label_columns(len(task.label_costs))[held.labels]
    fitted = fit_calibration(held.scores, columns, held.weights, tree, task.objective.rule)
    return fitted if fitted.rows else None
