"""Run a fit's subproblems as tasks: pack them to fit the workers, and sum their bounds."""

import hashlib
import logging
import math
import time
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby

import numpy as np

from hotdist import compile_notice
from hotdist.execution import Cached, Runner, WorkerResources, describe_bytes
from hotdist.solvers.rounds import Bounds, Round, asks_to_stop
from hotdist.training.parts import PanelJoiner
from hotdist.training.result import Fit, Solution
from hotdist.training.shards import MappedShards, RowsByLabel
from hotdist.training.subproblems import FitRequest, Split, Subproblem, SubproblemSolver

logger = logging.getLogger(__name__)

_SUBMITTED_PER_THREAD = 3
# More tasks balance the threads better, and lose less with a worker. But each costs the
# coordinator a few milliseconds, so the least is a twentieth of a second's work and the most five.
_TASKS_PER_THREAD = 16
LEAST_TASK_WORK, _MOST_TASK_WORK = 1e6, 1e8
_READING_TASKS_PER_THREAD = 2  # where each task reads every shard for its rows
_COPIES_OF_CHOSEN_ROWS = 4  # while they are taken out, and given features of their own

Task = list[Subproblem]
TaskResult = tuple[dict[str, Solution], float]  # by name; and the seconds of waiting for rows


class TaskRound(Round):
    """What `on_round` gets as each independent task ends: `round` of `tasks` are done."""

    tasks: int
    seconds_left: float

    def __str__(self) -> str:
        """Tell of the tasks, since the bounds say little until all are done."""
        done = f"{self.round:,} of {self.tasks:,} tasks done in {self.seconds:,.1f} s"
        left = self.seconds_left
        rough = f"{left:.0f} s" if left < 100 else f"{left / 60:,.0f} min"
        can_tell = self.round < self.tasks and not compile_notice.skews(self.seconds)
        return f"{done}, about {rough} left" if can_tell else done


class SummedBounds(Bounds):
    """The sum of subproblems' bounds, where an unsolved one has zero weights.

    Its history has an entry for each task, and a rule limits the rounds of each subproblem.
    """

    def __init__(self, subproblems: Sequence[Subproblem]) -> None:
        super().__init__(0, 0, 0)
        self._places = {each.name: place for place, each in enumerate(subproblems)}
        self._terms = np.array([(each.at_zero, each.at_zero, 0.0) for each in subproblems])
        self._most_rounds = 0

    def add(self, solved: Mapping[str, Solution]) -> None:
        for name, solution in solved.items():
            bounds = solution.bounds
            self._terms[self._places[name]] = bounds.at_zero, bounds.upper, bounds.lower
            self._most_rounds = max(self._most_rounds, solution.rounds)
        self.at_zero, self.upper, self.lower = self._terms.sum(axis=0).tolist()

    @property
    def rounds(self) -> int:
        return self._most_rounds


@dataclass(frozen=True)
class Schedule:
    tasks: list[Task]  # the costliest first
    in_rounds: list[Subproblem]  # those whose rows outgrow a worker
    keeps_rows: bool  # each worker loads all rows once; otherwise a task reads its own
    threads: int  # tasks at once on a worker
    loaders: int  # threads that may read shards for one task


def solve_as_tasks(request: FitRequest, split: Split) -> Fit:
    """Solve the subproblems that no checkpoint has, until all are done or `on_round` ends it."""
    loaded, plan, progress = request.loaded, request.plan, request.progress
    started = time.perf_counter()
    bounds = SummedBounds(split.subproblems)
    resumed = progress.sufficient_solutions(_digest(split.subproblems))
    for name in split.joiner.lost(resumed, loaded.runner) if split.joiner else []:
        del resumed[name]
    progress.resume_tasks(resumed, len(split.subproblems))
    bounds.add(resumed)
    left = [each for each in split.subproblems if each.name not in resumed]
    schedule = schedule_tasks(left, loaded.source, loaded.runner.workers, plan.settings.threads)
    whole_work = sum(each.work for each in left)
    work_done = 0.0
    with closing(_run(schedule, loaded.runner, loaded.source, split)) as results:
        for number, (task, (solved, waited)) in enumerate(results, 1):
            if number == 1:
                loaded.loading_seconds += waited
            progress.keep_solutions(solved)
            progress.store_if_due()
            bounds.add(solved)
            work_done += sum(each.work for each in task)
            seconds = time.perf_counter() - started
            played = TaskRound(number, bounds.upper, bounds.lower, bounds.gap, seconds)
            played.tasks = len(schedule.tasks) + len(schedule.in_rounds)
            played.seconds_left = seconds * max(0, whole_work - work_done) / max(work_done, 1)
            bounds.history.append(Round(*played))
            if request.on_round and asks_to_stop(request.on_round(played)):
                break
    named = progress.finish(bounds)
    solutions = {each: named.pop(each.name) for each in split.subproblems if each.name in named}
    return split.join(solutions, bounds)


def _digest(subproblems: Sequence[Subproblem]) -> str:
    """Identify a split. Solutions of another split of the problem would void the bounds."""
    digest = hashlib.sha256()
    for each in subproblems:
        digest.update(each.name.encode() + b"\0")
        digest.update(b"all" if each.labels is None else each.labels.astype("<i4").tobytes())
    return digest.hexdigest()


def _run(
    schedule: Schedule, runner: Runner, source: MappedShards, split: Split
) -> Generator[tuple[Task, TaskResult], None, None]:
    """Yield each task with its result, as it ends."""
    if schedule.in_rounds:
        yield from _run_in_rounds(schedule.in_rounds, runner, source, split)
    if not schedule.tasks:
        return
    waiting = deque(schedule.tasks)
    rows = Cached(partial(source.load_all, schedule.loaders)) if schedule.keeps_rows else source
    with runner.pool(split.solver, split.joiner, rows, threads=schedule.threads) as pool:

        def submit() -> None:
            while waiting and pool.pending < _SUBMITTED_PER_THREAD * runner.slots:
                pool.submit(solve_task, waiting.popleft())

        submit()
        for completed in pool.completed():
            yield completed
            submit()


def _run_in_rounds(
    subproblems: list[Subproblem], runner: Runner, source: MappedShards, split: Split
) -> Iterator[tuple[Task, TaskResult]]:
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
        with runner.place(replace(source, labels=first.labels), working) as blocks:
            for each in neighbours:
                solution = split.solver.solve_in_rounds(each, blocks)
                yield [each], (_kept([each], [solution], split.joiner), 0.0)


def solve_task(
    task: Task,
    solver: SubproblemSolver,
    joiner: PanelJoiner | None,
    source: Cached[RowsByLabel] | MappedShards,
) -> TaskResult:
    """Solve subproblems on a worker, from the rows that it keeps or else from the shards."""
    if isinstance(source, Cached):
        started = time.perf_counter()
        rows = source.get()
        waited = time.perf_counter() - started
    else:
        wanted = [each.labels for each in task if each.labels is not None]
        labels = np.unique(np.concatenate(wanted)) if len(wanted) == len(task) else None
        rows = replace(source, labels=labels).load_all(threads=1)
        waited = 0.0
    solutions = (solver.solve(each, *rows.compacted(each.labels)) for each in task)
    return _kept(task, solutions, joiner), waited


def _kept(
    task: Task, solutions: Iterable[Solution], joiner: PanelJoiner | None
) -> dict[str, Solution]:
    if joiner:
        solutions = joiner.keep(zip((each.detail for each in task), solutions, strict=True))
    return dict(zip((each.name for each in task), solutions, strict=True))


def schedule_tasks(
    subproblems: Sequence[Subproblem],
    source: MappedShards,
    workers: Sequence[WorkerResources],
    threads: int | None,
) -> Schedule:
    """Decide how to run subproblems. Any worker may get any task, so the smallest one decides."""
    room = min(worker.room for worker in workers)
    most_threads = max(min(threads or each.threads, each.threads) for each in workers)
    all_rows, loading = sum(source.shard_bytes), source.loading_bytes

    # The bytes of each subproblem's rows, and those that solving it takes besides.
    rows = {each: all_rows * source.share_with(each.labels) for each in subproblems}
    working = {}
    for each in subproblems:
        copies = 0 if each.labels is None else _COPIES_OF_CHOSEN_ROWS
        working[each] = max(1, each.working_bytes + copies * rows[each])

    keeps_rows = all_rows + max([loading, *working.values()]) <= room
    if keeps_rows:
        room -= all_rows
        needs = working
    else:
        needs = {each: rows[each] + max(loading, working[each]) for each in subproblems}
    in_rounds = [each for each in subproblems if needs[each] > room]
    fitting = [each for each in subproblems if needs[each] <= room]
    fitting.sort(key=lambda each: -each.work)

    largest = max((needs[each] for each in fitting), default=1)
    threads = int(np.clip(room // largest, 1, most_threads))
    all_threads = sum(min(threads, worker.threads) for worker in workers)
    work_per_thread = sum(each.work for each in fitting) / all_threads
    if keeps_rows:
        most_work = np.clip(work_per_thread / _TASKS_PER_THREAD, LEAST_TASK_WORK, _MOST_TASK_WORK)
        most_rows = math.inf
        loaders = int(np.clip(room // max(1, loading), 1, most_threads))
    else:
        most_work = work_per_thread / _READING_TASKS_PER_THREAD
        most_rows = room / threads - max((needs[each] - rows[each] for each in fitting), default=0)
        loaders = 1
    tasks = _pack(fitting, most_work, rows, most_rows)
    return Schedule(tasks, in_rounds, keeps_rows, threads, loaders)


def _pack(
    subproblems: list[Subproblem],
    most_work: float,
    sizes: Mapping[Subproblem, float],
    most_size: float,
) -> list[Task]:
    """Fill one task after another, as far as both limits allow."""
    tasks: list[Task] = []
    work = size = 0.0
    for each in subproblems:
        shares_rows = tasks and each.labels is tasks[-1][-1].labels
        size += 0 if shares_rows else sizes[each]
        if not tasks or work + each.work > most_work or size > most_size:
            tasks.append([])
            work, size = 0.0, sizes[each]
        tasks[-1].append(each)
        work += each.work
    return tasks
