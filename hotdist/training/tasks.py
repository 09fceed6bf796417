"""Run a fit's subproblems as tasks, and sum their bounds."""

import logging
import time
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np

from hotdist.execution import Cached, Runner, describe_bytes
from hotdist.solvers.rounds import Round
from hotdist.training.chosen_rows import ChosenRows, RowsByLabel
from hotdist.training.request import FitRequest
from hotdist.training.result import Fit, SummedBounds, TaskRound
from hotdist.training.schedule import Schedule, schedule_tasks
from hotdist.training.shards import MappedShards
from hotdist.training.subproblems import Solution, Split, Subproblem, SubproblemSolver
from hotdist.training.warm import joined_multipliers

logger = logging.getLogger(__name__)

_SUBMITTED_PER_THREAD = 3


class _TaskResult(NamedTuple):
    task: list[Subproblem]
    solutions: list[Solution]
    loading_seconds: float  # that it waited for its worker's rows


def solve_as_tasks(request: FitRequest, split: Split) -> Fit:
    """Solve the subproblems that no checkpoint has, until all are done or `on_round` ends it."""
    loaded, plan, progress = request.loaded, request.plan, request.progress
    started = time.perf_counter()
    bounds = SummedBounds(split.subproblems)
    bounds.add(progress.resume_tasks(split.subproblems))
    left = [each for each in split.subproblems if each not in progress.solutions]
    schedule = schedule_tasks(left, loaded.source, loaded.runner.workers, plan.settings.threads)
    whole_cost = sum(each.cost for each in left)
    cost_done = 0.0
    with closing(_run(schedule, loaded.runner, loaded.source, split.solver)) as results:
        for number, result in enumerate(results, 1):
            if number == 1:
                loaded.loading_seconds += result.loading_seconds
            solved = dict(zip(result.task, result.solutions, strict=True))
            bounds.add(solved)
            cost_done += sum(each.cost for each in solved)
            seconds = time.perf_counter() - started
            played = TaskRound(number, bounds.upper, bounds.lower, bounds.gap, seconds)
            played.tasks = len(schedule.tasks) + len(schedule.in_rounds)
            played.seconds_left = seconds * max(0, whole_cost - cost_done) / max(cost_done, 1)
            bounds.history.append(Round(*played))
            if progress.end_task(played, solved):
                break
    solutions = progress.finish(bounds)
    multipliers = joined_multipliers([each.arrays for each in solutions.values()])
    return Fit(plan, split.scorer_of(solutions), bounds, multipliers)


def _run(
    schedule: Schedule, runner: Runner, source: MappedShards, solver: SubproblemSolver
) -> Generator[_TaskResult, None, None]:
    """Yield the result of each task as it ends."""
    if schedule.in_rounds:
        yield from _run_in_rounds(schedule.in_rounds, runner, source, solver)
    if not schedule.tasks:
        return
    waiting = deque(schedule.tasks)
    load_all = partial(ChosenRows(source, None).load_all, schedule.loaders)
    rows = Cached(load_all) if schedule.keeps_rows else source
    with runner.pool(solver, rows, threads=schedule.threads) as pool:

        def submit() -> None:
            while waiting and pool.pending < _SUBMITTED_PER_THREAD * runner.slots:
                pool.submit(solve_task, waiting.popleft())

        submit()
        for task, (solutions, loading_seconds) in pool.completed():
            yield _TaskResult(task, solutions, loading_seconds)
            submit()


def _run_in_rounds(
    subproblems: list[Subproblem], runner: Runner, source: MappedShards, solver: SubproblemSolver
) -> Iterator[_TaskResult]:
    """Solve one subproblem after another, each with its rows spread over all the workers."""
    logger.info(
        "The rows (%s) outgrow a worker, so %s of the tasks are solved in rounds.",
        describe_bytes(sum(source.shard_bytes)),
        f"{len(subproblems):,}",
    )
    # Neighbours with the same rows, such as those that need them all, share one loading of them.
    for _, group in groupby(subproblems, key=lambda each: id(each.labels)):
        neighbours = list(group)
        first = neighbours[0]
        working = first.round_bytes + first.working_bytes // len(source.shard_bytes)
        with runner.place(ChosenRows(source, first.labels), working) as blocks:
            for each in neighbours:
                yield _TaskResult([each], [solver.solve_in_rounds(each, blocks)], 0.0)


def solve_task(
    task: list[Subproblem], solver: SubproblemSolver, source: Cached[RowsByLabel] | MappedShards
) -> tuple[list[Solution], float]:
    """Solve subproblems on a worker. Also return the seconds spent waiting for its cached rows."""
    if isinstance(source, Cached):
        started = time.perf_counter()
        rows = source.get()
        waited = time.perf_counter() - started
    else:
        wanted = [each.labels for each in task if each.labels is not None]
        labels = np.unique(np.concatenate(wanted)) if len(wanted) == len(task) else None
        rows = ChosenRows(source, labels).load_all(threads=1)
        waited = 0.0
    return [solver.solve(each, *rows.compacted(each.labels)) for each in task], waited
