"""Project a one-vs-rest fit on many workers, from the times and bytes of its real tasks.

    python -m benchmarks.projection DATASET [--workers 32] [--gigabits 10]

The fit is planned for that many one-thread workers, and its tasks run here. They are then dealt
out again, each to the first worker that is free. Every worker first loads the rows. All bytes pass
through the coordinator's one link, and its own work is not shared out at all.
"""

import argparse
import heapq
import pickle
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, NamedTuple

import cloudpickle

from benchmarks.measuring import describe_machine, print_table
from hotdist import connect, train
from hotdist.execution import Cached, InlineRunner, Pool, WorkerResources
from hotdist.training.worker_count import measure_link


class Task(NamedTuple):
    seconds: float
    nbytes: int


class Recorder(InlineRunner):
    def __init__(self, planned: int) -> None:
        super().__init__()
        self.planned, self.tasks = planned, {}
        self.loading_seconds = self.pool_seconds = self.shared_bytes = 0

    @property
    def workers(self) -> list[WorkerResources]:
        return [WorkerResources.measure(1)] * self.planned

    @contextmanager
    def pool(self, *shared: object, threads: int | None = None) -> Iterator[Pool]:
        def timed(task: Any, item: object, place: int) -> object:
            started = time.thread_time()
            result = task(item, *shared)
            seconds = time.thread_time() - started
            self.tasks[place] = Task(seconds, len(pickle.dumps((item, result), 5)))
            return result

        started, places = time.perf_counter(), iter(range(10**9))
        self.shared_bytes = len(cloudpickle.dumps(shared))
        for each in shared:
            if isinstance(each, Cached):
                each.get()
        self.loading_seconds = time.perf_counter() - started
        with ThreadPoolExecutor(self.slots) as executor:
            yield Pool(lambda task, item: executor.submit(timed, task, item, next(places)))
        self.pool_seconds = time.perf_counter() - started


def task_phase(run: Recorder, workers: int, bytes_per_second: float, latency: float) -> float:
    link = workers * run.shared_bytes / bytes_per_second
    free, ends = [link + run.loading_seconds] * workers, []
    for _, task in sorted(run.tasks.items()):
        end = heapq.heappop(free) + latency + task.seconds
        heapq.heappush(free, end + task.nbytes / bytes_per_second)
        ends.append((end, task.nbytes))
    for end, nbytes in sorted(ends):
        link = max(link, end) + nbytes / bytes_per_second
    return link


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("dataset")
    parser.add_argument("--workers", type=int, default=32)
    parser.add_argument("--gigabits", type=float, default=10)
    args = parser.parse_args()
    with connect(workers=1) as cluster:
        latency = measure_link(cluster).task_seconds
    run = Recorder(args.workers)
    fitted = train(args.dataset, cluster=run, method="one-vs-rest", calibrate=False).training
    serial = fitted["solve_seconds"] - run.pool_seconds
    seconds, sizes = zip(*run.tasks.values(), strict=True)
    print(
        f"{len(seconds):,} tasks of {sum(seconds):.0f} s in all and {max(seconds):.1f} s at most, "
        f"with {sum(sizes) / 1e6:,.0f} MB; {run.loading_seconds:.1f} s to load the rows; "
        f"{serial:.1f} s on the coordinator; {1000 * latency:.0f} ms to send a task"
    )
    counts = sorted({min(2**power, args.workers) for power in range(12)})
    times = [serial + task_phase(run, n, args.gigabits * 1.25e8, latency) for n in counts]
    rows = [
        [n, f"{x:.1f} s", f"{times[0] / x / n:.0%}"] for n, x in zip(counts, times, strict=True)
    ]
    print_table(f"A projection; {describe_machine()}", [["Workers", "Fit", "Efficiency"], *rows])


if __name__ == "__main__":
    main()
