"""Solve a problem whole, in rounds over blocks of rows, as it must be if its nodes are coupled."""

import logging
from collections.abc import Callable

import numpy as np
import scipy.sparse as sp

from hotdist.execution import Blocks
from hotdist.model.layout import Layout
from hotdist.model.model import Model
from hotdist.model.scorer import Scorer
from hotdist.settings.training import TrainSettings
from hotdist.solvers.dual import DualSolver
from hotdist.solvers.problem import Problem, Solver, State
from hotdist.solvers.pruning import SavedWeights, save_weights, trial_weights
from hotdist.solvers.rda.accelerated import AcceleratedSolver
from hotdist.solvers.rda.solver import RdaSolver
from hotdist.solvers.rounds import Round, StoppingRule, run_rounds
from hotdist.training.loaded_rows import LoadedRows
from hotdist.training.plan import FitPlan
from hotdist.training.result import Fit
from hotdist.training.subproblems import FitRequest
from hotdist.training.warm import carried_multipliers, carried_weights, keyed_multipliers

logger = logging.getLogger(__name__)


def solve_whole(request: FitRequest) -> Fit:
    """Play rounds on all the workers' rows, from a checkpoint or a warm start if there is one."""
    loaded, plan, progress = request.loaded, request.plan, request.progress
    resumed = progress.stored_round
    panels = loaded.panels(plan, resumed.full_panels if resumed else None)
    problem = loaded.problem(plan, request.held_out)

    def play(solver: Solver) -> None:
        def after_round(played: Round) -> bool | None:
            progress.state = solver.state()
            progress.store_if_due()
            return request.on_round(played) if request.on_round else False

        if resumed:
            solver.restore(resumed.state(panels))
        else:
            _start_warm(solver, request)
        progress.state = solver.state()
        run_rounds(solver.play_round, solver.bounds, plan.stopping, after_round)
        progress.finish(solver.bounds)

    saved, state = solve(problem, loaded.blocks, plan.settings, plan.stopping, play)
    multipliers = keyed_multipliers(problem, state.multipliers, plan.columns)
    return Fit(plan, scorer_of(saved, loaded, plan), saved.bounds, multipliers, state)


def solve(
    problem: Problem,
    blocks: Blocks,
    settings: TrainSettings,
    rule: StoppingRule,
    play: Callable[[Solver], object],
) -> tuple[SavedWeights, State]:
    """Let `play` run the settings' solver, and return the weights to save and its last state."""
    solver: Solver
    if settings.solver == "dual":
        solver = DualSolver(problem, blocks, rule)
    elif settings.averaging == "accelerated":
        solver = AcceleratedSolver(problem, blocks, rule)
    else:
        solver = RdaSolver(problem, blocks, settings.averaging)
    play(solver)
    state = solver.state()
    del solver  # and its arrays, before the saved weights take up memory
    if problem.loss.held_out:
        return trial_weights(problem, state), state
    return save_weights(problem, blocks, state, rule, settings.prune), state


def scorer_of(saved: SavedWeights, loaded: LoadedRows, plan: FitPlan) -> Scorer:
    layout = Layout.of_tree(plan.tree, plan.method.rule, saved.mixing)
    # Columns that the solver has no weights for get empty rows.
    solved = saved.residuals
    sizes = np.zeros(len(plan.tree) + 1, solved.indptr.dtype)
    sizes[plan.columns + 1] = np.diff(solved.indptr)
    arrays = solved.data, solved.indices, np.cumsum(sizes, dtype=sizes.dtype)
    weights = sp.csr_array(arrays, shape=(len(plan.tree), solved.shape[1]))
    return Scorer.from_matrix(layout, loaded.input_map, weights)


def _start_warm(solver: Solver, request: FitRequest) -> None:
    """Move the solver near the request's `warm_start`, if that suits it."""
    start, loaded, plan = request.warm_start, request.loaded, request.plan
    if isinstance(start, Model):
        multipliers = carried_multipliers(start, loaded, plan)
        has_any = any(len(each.values) for each in multipliers.values())
        if plan.settings.solver == "dual" and not has_any:
            logger.warning("The earlier model has no multipliers of these rows: the start is cold.")
        else:
            solver.start_near(carried_weights(start, loaded, plan), multipliers)
    elif start and start.state:
        solver.start_near(start.state.best, start.state.multipliers)
