"""Fit a method whose nodes share variables, in rounds over blocks of rows."""

import logging
import time

from hotdist.execution import Blocks
from hotdist.model.model import Model
from hotdist.model.scorer import Scorer
from hotdist.settings.training import TrainSettings
from hotdist.solvers.dual.solver import DualSolver
from hotdist.solvers.loss import HeldOut
from hotdist.solvers.problem import Problem, Solver, State
from hotdist.solvers.pruning import SavedWeights, save_weights, trial_weights
from hotdist.solvers.rda.accelerated import AcceleratedSolver
from hotdist.solvers.rda.solver import RdaSolver
from hotdist.solvers.rounds import Round, StoppingRule, run_rounds
from hotdist.training.checkpoints import Checkpoints, Progress
from hotdist.training.loaded_rows import LoadedRows
from hotdist.training.plan import FitPlan
from hotdist.training.result import Fit, OnRound
from hotdist.training.warm import carried_multipliers, carried_weights

logger = logging.getLogger(__name__)


def fit_coupled(
    session: LoadedRows,
    plan: FitPlan,
    held_out: HeldOut | None,
    start: Fit | Model | None,
    on_round: OnRound | None,
    checkpoints: Checkpoints | None,
) -> Fit:
    started = time.perf_counter() - session.loading_seconds
    resumed = checkpoints.resumed if checkpoints else None
    panels = session.panels(plan, resumed.full_panels if resumed else None)
    problem, blocks = session.problem(plan, held_out), session.blocks
    solver = make_solver(problem, blocks, plan.settings, plan.rule)
    if resumed:
        solver.restore(resumed.state(panels))
    elif isinstance(start, Model):
        _start_from_model(solver, start, session, plan)
    elif start and start.state and start.plan.has_constraints_of(plan):
        solver.start_near(start.state.best, start.state.multipliers)

    with Progress(checkpoints, session.input_map, solver.state()) as progress:
        state = _solve(solver, plan.rule, progress, on_round)
        del solver  # and its arrays, before the saved weights take up memory
        if held_out:
            saved = trial_weights(problem, state)
        else:
            saved = save_weights(problem, blocks, state, plan.rule, plan.settings.prune)
    scorer = scorer_of(saved, session, plan)
    seconds = time.perf_counter() - session.loading_seconds - started
    return Fit(plan, held_out, scorer, saved.bounds, seconds, state)


def make_solver(
    problem: Problem, blocks: Blocks, settings: TrainSettings, rule: StoppingRule
) -> Solver:
    if settings.solver == "dual":
        return DualSolver(problem, blocks, rule)
    if settings.averaging == "accelerated":
        return AcceleratedSolver(problem, blocks, rule)
    return RdaSolver(problem, blocks, settings.averaging)


def _solve(
    solver: Solver, rule: StoppingRule, progress: Progress, on_round: OnRound | None
) -> State:
    def after_round(played: Round) -> bool:
        progress.note(solver.state())
        return on_round is not None and on_round(played) is True

    run_rounds(solver.play_round, solver.bounds, rule, after_round)
    if rule.ran_out(solver.bounds):
        progress.store()
    return solver.state()


def scorer_of(saved: SavedWeights, session: LoadedRows, plan: FitPlan) -> Scorer:
    objective = plan.objective
    weights = objective.model_weights(saved.residuals)
    return Scorer(objective.tree, objective.method.rule, session.input_map, weights, saved.mixing)


def _start_from_model(solver: Solver, earlier: Model, session: LoadedRows, plan: FitPlan) -> None:
    multipliers = carried_multipliers(earlier, session, plan)
    if plan.settings.solver == "dual" and not any(len(m.values) for m in multipliers.values()):
        logger.warning("The earlier model has no multipliers of these rows: the start is cold.")
    else:
        solver.start_near(carried_weights(earlier, session, plan), multipliers)
