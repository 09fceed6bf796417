"""Fit a model's probabilities, on rows that a twin of it was not trained on."""

import math
from dataclasses import replace

from hotdist.model.calibration import Calibration, fit_calibration
from hotdist.solvers.dual import DualSolver
from hotdist.solvers.loss import HeldOut
from hotdist.solvers.problem import State
from hotdist.solvers.rounds import StoppingRule, run_rounds
from hotdist.training.loaded import Loaded, Scored
from hotdist.training.task import Task

_FEWEST_ROWS, _MOST_ROWS, _MOST_SHARE = 50, 5_000, 0.2
_WARM_SHARE = 0.02  # without more of its rows, the model is a worse start than none
_FROM_NOTHING = StoppingRule(tol=0.05, max_rounds=100)


def calibrate_by_twin(loaded: Loaded, task: Task, solved: State) -> Calibration | None:
    if loaded.n_rows < _FEWEST_ROWS:
        return None
    held_out = HeldOut(0, min(_MOST_SHARE, _MOST_ROWS / loaded.n_rows), task.settings.seed)
    if not task.label_costs @ loaded.survey(held_out).label_weights > 0:
        return None
    problem = loaded.problem(task, held_out)
    if held_out.stop <= _WARM_SHARE and solved.multipliers:
        # The held-out rows' multipliers go at once. The weights follow by about 1 / √blocks of the
        # way in each step, and two steps come before the first round.
        rounds = math.ceil(3 * math.sqrt(problem.survey.blocks)) - 2
        twin = DualSolver(replace(problem, most_passes=1), loaded.blocks, StoppingRule(0, rounds))
        twin.start_near(solved.best, solved.multipliers)
        run_rounds(twin.play_round, twin.bounds, twin.rule)
        weights = twin.query
    else:
        twin = DualSolver(problem, loaded.blocks, _FROM_NOTHING)
        run_rounds(twin.play_round, twin.bounds, twin.rule)
        weights = twin.best
    return calibration_of(task, loaded.score(task, weights, held_out))


def calibration_of(task: Task, held: Scored) -> Calibration | None:
    tree = task.objective.tree
    columns = tree.label_columns(len(task.label_costs))[held.labels]
    fitted = fit_calibration(held.scores, columns, held.weights, tree, task.objective.rule)
    return fitted if fitted.rows else None
