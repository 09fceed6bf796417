"""Pack subproblems into tasks of like cost that fit the workers' memory."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from hotdist.execution import WorkerResources
from hotdist.training.shards import MappedShards
from hotdist.training.subproblems import Subproblem

# More tasks balance the threads better, and lose less with a worker. But each costs the
# coordinator a few milliseconds, so the least is a twentieth of a second's work and the most five.
_TASKS_PER_THREAD = 16
LEAST_TASK_COST, _MOST_TASK_COST = 1e6, 1e8
_READING_TASKS_PER_THREAD = 2  # where each task reads every shard for its rows
_COPIES_OF_CHOSEN_ROWS = 4  # while they are taken out, and given features of their own


@dataclass(frozen=True)
class Schedule:
    tasks: list[list[Subproblem]]  # the costliest first
    in_rounds: list[Subproblem]  # those whose rows outgrow a worker
    keeps_rows: bool  # each worker loads all rows once; otherwise a task reads its own
    threads: int  # tasks at once on a worker
    loaders: int  # threads that may read shards for one task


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
    fitting.sort(key=lambda each: -each.cost)

    largest = max((needs[each] for each in fitting), default=1)
    threads = int(np.clip(room // largest, 1, most_threads))
    all_threads = sum(min(threads, worker.threads) for worker in workers)
    cost_per_thread = sum(each.cost for each in fitting) / all_threads
    if keeps_rows:
        most_cost = np.clip(cost_per_thread / _TASKS_PER_THREAD, LEAST_TASK_COST, _MOST_TASK_COST)
        most_rows = math.inf
        loaders = int(np.clip(room // max(1, loading), 1, most_threads))
    else:
        most_cost = cost_per_thread / _READING_TASKS_PER_THREAD
        most_rows = room / threads - max((needs[each] - rows[each] for each in fitting), default=0)
        loaders = 1
    tasks = _pack(fitting, most_cost, rows, most_rows)
    return Schedule(tasks, in_rounds, keeps_rows, threads, loaders)


def _pack(
    subproblems: list[Subproblem],
    most_cost: float,
    sizes: Mapping[Subproblem, float],
    most_size: float,
) -> list[list[Subproblem]]:
    """Fill one task after another, as far as both limits allow."""
    tasks: list[list[Subproblem]] = []
    cost = size = 0.0
    for each in subproblems:
        if not tasks or cost + each.cost > most_cost or size + sizes[each] > most_size:
            tasks.append([])
            cost = size = 0.0
        tasks[-1].append(each)
        cost += each.cost
        size += sizes[each]
    return tasks
