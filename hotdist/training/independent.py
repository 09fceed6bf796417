"""Solve problems that share no variable as tasks, and sum their bounds."""

import logging
import time
from collections import deque
from collections.abc import Generator, Sequence
from contextlib import closing
from functools import partial

import numpy as np

from hotdist.execution import Cached, Runner, describe_bytes
from hotdist.solvers.rounds import Round, StoppingRule
from hotdist.training.checkpoints import Checkpoints
from hotdist.training.finished_tasks import FinishedTasks
from hotdist.training.result import OnRound, SummedBounds, TaskRound
from hotdist.training.shards import MappedShards
from hotdist.training.subproblems import (
    ChosenRows,
    RowsByLabel,
    Solution,
    Subproblem,
    SubproblemSolver,
)
from hotdist.training.task_plan import TaskPlan, plan_tasks

__all__ = ["Solution", "Subproblem", "solve_all"]

logger = logging.getLogger(__name__)

_SUBMITTED_PER_THREAD = 3


def solve_all(
    runner: Runner,
    source: MappedShards,
    subproblems: Sequence[Subproblem],
    solver: SubproblemSolver,
    rule: StoppingRule,
    threads: int | None,
    checkpoints: Checkpoints | None,
    on_round: OnRound | None,
) -> tuple[list[Solution | None], SummedBounds]:
    """Return each solution, or None for those that `on_round` left undone, and the summed bounds.

    Every objective must be at least 0, which is the lower bound of an unsolved subproblem.
    """
    started, places = time.perf_counter(), {each: i for i, each in enumerate(subproblems)}
    figures = np.array([(each.start, each.start, 0.0) for each in subproblems]).reshape(-1, 3)
    bounds = SummedBounds(0, 0, 0)

    def count(solved: dict[Subproblem, Solution]) -> None:
        for each, found in solved.items():
            figures[places[each]] = found.bounds.start, found.bounds.upper, found.bounds.lower
            bounds.most_rounds = max(bounds.most_rounds, found.rounds)
        bounds.start, bounds.upper, bounds.lower = figures.sum(axis=0).tolist()

    with FinishedTasks(checkpoints, source.input_map, subproblems, rule) as finished:
        count(finished.solutions)
        left = [each for each in subproblems if each not in finished.solutions]
        plan = plan_tasks(left, source, runner.workers, threads)
        cost, done = sum(each.cost for each in left), 0.0
        with closing(_run(plan, runner, source, solver)) as results:
            for number, (solved, waited) in enumerate(results, 1):
                if number == 1:
                    bounds.loading_seconds = waited
                finished.add(solved)
                count(solved)
                seconds = time.perf_counter() - started
                done += sum(each.cost for each in solved)
                played = TaskRound(number, bounds.upper, bounds.lower, bounds.gap, seconds)
                played.tasks = len(plan.tasks) + len(plan.in_rounds)
                played.seconds_left = seconds * max(0, cost - done) / max(done, 1)
                bounds.history.append(Round(*played))
                if on_round and on_round(played) is True:
                    break
        if rule.ran_out(bounds):
            finished.store()
    return [finished.solutions.get(each) for each in subproblems], bounds


def _run(
    plan: TaskPlan, runner: Runner, source: MappedShards, solver: SubproblemSolver
) -> Generator[tuple[dict[Subproblem, Solution], float], None, None]:
    """Yield what each task solved, and the seconds that it waited for its worker's rows."""
    if plan.in_rounds:
        logger.info(
            "The rows (%s) outgrow a worker, so %s of the tasks are solved in rounds.",
            describe_bytes(sum(source.shard_bytes)),
            f"{len(plan.in_rounds):,}",
        )
    # Neighbours with the same rows, such as those that need them all, share one loading of them.
    waiting, n_shards = deque(plan.in_rounds), len(source.shard_bytes)
    while waiting:
        first = waiting[0]
        labels, working = first.labels, first.round_bytes + first.working_bytes // n_shards
        with runner.place(ChosenRows(source, labels), working) as blocks:
            while waiting and waiting[0].labels is labels:
                each = waiting.popleft()
                yield {each: solver.solve_in_rounds(each, blocks)}, 0.0
    if not plan.tasks:
        return
    tasks, load = deque(plan.tasks), partial(ChosenRows(source, None).load_all, plan.loaders)
    with runner.pool(
        solver, Cached(load) if plan.keeps_rows else source, threads=plan.threads
    ) as pool:

        def submit() -> None:
            while tasks and pool.pending < _SUBMITTED_PER_THREAD * runner.slots:
                pool.submit(solve_subproblems, tasks.popleft())

        submit()
        for task, (solutions, waited) in pool.completed():
            yield dict(zip(task, solutions, strict=True)), waited
            submit()


def solve_subproblems(
    task: list[Subproblem], solver: SubproblemSolver, source: Cached[RowsByLabel] | MappedShards
) -> tuple[list[Solution], float]:
    started, waited = time.perf_counter(), 0.0
    if isinstance(source, Cached):
        rows = source.get()
        waited = time.perf_counter() - started
    else:
        wanted = [each.labels for each in task if each.labels is not None]
        labels = np.unique(np.concatenate(wanted)) if len(wanted) == len(task) else None
        rows = ChosenRows(source, labels).load_all(1)
    return [solver.solve(each, rows.choose(each.labels)) for each in task], waited
