"""Pack subproblems into tasks of like cost that fit the workers' memory."""

from collections.abc import Iterator, Sequence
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
class TaskPlan:
    tasks: list[list[Subproblem]]  # the costliest first
    in_rounds: list[Subproblem]  # those whose rows outgrow a worker
    keeps_rows: bool  # each worker loads all rows once; otherwise a task reads its own
    threads: int  # tasks at once on a worker
    loaders: int  # threads that may read shards for one task


def plan_tasks(
    subproblems: Sequence[Subproblem],
    source: MappedShards,
    workers: Sequence[WorkerResources],
    threads: int | None,
) -> TaskPlan:
    """Any worker may get any task, so the one with the least memory decides."""
    room, loading = min(worker.room for worker in workers), source.loading_bytes
    threads = min(threads or 2**31, max(worker.threads for worker in workers))
    all_rows, counts = sum(source.shard_bytes), source.data.label_counts
    per_row = all_rows / sum(shard.rows for shard in source.data.shards)
    rows, working = {}, {}
    for each in subproblems:
        own = 0 if each.labels is None else min(all_rows, per_row * counts[each.labels].sum())
        rows[each] = all_rows if each.labels is None else own
        working[each] = max(1, each.working_bytes + _COPIES_OF_CHOSEN_ROWS * own)

    keeps_rows = all_rows + max([loading, *working.values()]) <= room
    if keeps_rows:
        needs, room = working, room - all_rows
    else:
        needs = {each: rows[each] + max(loading, working[each]) for each in subproblems}
    fitting = sorted((x for x in subproblems if needs[x] <= room), key=lambda x: -x.cost)
    in_rounds = [each for each in subproblems if needs[each] > room]
    largest = max((needs[each] for each in fitting), default=1)
    loaders = int(np.clip(room // max(1, loading), 1, threads)) if keeps_rows else 1
    threads = int(np.clip(room // largest, 1, threads))
    share = sum(x.cost for x in fitting) / sum(min(threads, each.threads) for each in workers)
    if keeps_rows:
        tasks = _pack(
            fitting, np.clip(share / _TASKS_PER_THREAD, LEAST_TASK_COST, _MOST_TASK_COST), {}, 0
        )
    else:
        spare = room / threads - max((needs[x] - rows[x] for x in fitting), default=0)
        tasks = _pack(fitting, share / _READING_TASKS_PER_THREAD, rows, spare)
    return TaskPlan(list(tasks), in_rounds, keeps_rows, threads, loaders)


def _pack(
    subproblems: list[Subproblem],
    most_cost: float,
    sizes: dict[Subproblem, float],
    most_size: float,
) -> Iterator[list[Subproblem]]:
    task: list[Subproblem] = []
    cost = size = 0.0
    for each in subproblems:
        cost, size = cost + each.cost, size + sizes.get(each, 0)
        if task and (cost > most_cost or size > most_size):
            yield task
            task, cost, size = [], each.cost, sizes.get(each, 0)
        task.append(each)
    if task:
        yield task
