"""Project a one-vs-rest fit on many workers, from the times and bytes of its real tasks.

    python -m benchmarks.projection DATASET [--gigabits 10] [--check]

The fit is planned for 32 threads, and its tasks run here, one at a time. They are then dealt out
again, each to the first thread that is free. Every worker first loads all the rows, and sends its
parts to the store over a link of its own. The coordinator's work is not shared out at all.
`--check` also runs the fit on one and on two real workers of one thread.
"""

import argparse
import heapq
import pickle
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle

from benchmarks.measuring import describe_machine, print_table
from hotdist import Dataset, connect, train
from hotdist.execution import Cached, InlineRunner, Pool, WorkerResources
from hotdist.model.parts import StoredPanel
from hotdist.training.shards import MappedShards
from hotdist.training.worker_count import measure_link

CLUSTERS = [(1, 1), (2, 1), (4, 1), (8, 1), (16, 1), (32, 1), (1, 8), (4, 8)]  # workers, threads
OPTIONS = {"method": "one-vs-rest", "calibrate": False, "overwrite": True}


class Task(NamedTuple):
    seconds: float  # of the processor
    stored: int  # bytes that it writes to the store
    returned: int  # and those that pass through the coordinator


class Recorder(InlineRunner):
    def __init__(self, planned: int) -> None:
        super().__init__(1)
        self.planned = planned
        self.tasks: list[Task] = []
        self.merges: list[Task] = []
        self.loading_seconds = self.joining_seconds = self.waiting_seconds = self.shared_bytes = 0

    @property
    def workers(self) -> list[WorkerResources]:
        return [WorkerResources.measure(1)] * self.planned

    def map(self, task: Any, items: Sequence[object], *shared: object) -> Iterator[Any]:
        for item in items:
            started, cpu = time.perf_counter(), time.thread_time()
            result = task(item, *shared)
            if isinstance(result, StoredPanel):  # it has read as much as it writes
                size = 2 * (result.stop - result.start)
                self.merges.append(Task(time.thread_time() - cpu, size, 0))
            self.waiting_seconds += time.perf_counter() - started
            yield result

    @contextmanager
    def pool(self, *shared: object, threads: int | None = None) -> Iterator[Pool]:
        def timed(task: Any, item: object) -> object:
            started = time.thread_time()
            result = task(item, *shared)
            seconds = time.thread_time() - started
            stored = sum(each.nbytes for each in result[0].values() if each.stored)
            self.tasks.append(Task(seconds, stored, len(pickle.dumps((item, result), 5))))
            return result

        self.shared_bytes = len(cloudpickle.dumps(shared))
        started = time.perf_counter()
        for each in shared:
            if isinstance(each, Cached):
                each.get()
        self.loading_seconds = time.perf_counter() - started
        with ThreadPoolExecutor(1) as executor:
            yield Pool(lambda task, item: executor.submit(timed, task, item))
        self.waiting_seconds += time.perf_counter() - started

    def time_joining(self, source: MappedShards) -> None:
        """Time the part of loading that a worker's threads cannot share."""
        started = time.thread_time()
        source.load_all(threads=2)
        self.joining_seconds = time.thread_time() - started


def dealt(tasks: list[Task], workers: int, threads: int, speed: float, latency: float) -> float:
    """Return the time that tasks take, if `speed` is that of each link in bytes a second."""
    free = [(0.0, worker) for _ in range(threads) for worker in range(workers)]
    heapq.heapify(free)
    waiting, solved, links = tasks[::-1], [], [0.0] * (workers + 1)  # the last is the coordinator's
    while waiting or solved:
        if waiting and free and not (solved and solved[0][0] < free[0][0]):
            (at, worker), task = heapq.heappop(free), waiting.pop()
            heapq.heappush(solved, (at + latency + task.seconds, worker, task))
            continue
        at, worker, task = heapq.heappop(solved)
        at = links[worker] = max(at, links[worker]) + task.stored / speed
        links[-1] = max(at, links[-1]) + task.returned / speed
        heapq.heappush(free, (at, worker))
    return links[-1]


def projected(run: Recorder, workers: int, threads: int, speed: float, latency: float) -> float:
    loading = run.joining_seconds + (run.loading_seconds - run.joining_seconds) / threads
    phases = (dealt(each, workers, threads, speed, latency) for each in (run.tasks, run.merges))
    return workers * run.shared_bytes / speed + loading + sum(phases)


def real_seconds(dataset: str, out: Path, workers: int) -> float:
    with connect(workers=workers) as cluster:
        list(cluster.map(abs, range(2 * workers)))  # so that the workers are up
        started = time.perf_counter()
        train(dataset, out, cluster=cluster, threads=1, **OPTIONS)
        return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("dataset")
    parser.add_argument("--gigabits", type=float, default=10)
    parser.add_argument("--check", action="store_true")
    args = parser.parse_args()
    with connect(workers=1) as cluster:
        latency = measure_link(cluster).task_seconds
    run = Recorder(32)
    with tempfile.TemporaryDirectory(prefix="hotdist-benchmark-") as scratch:
        out, started = Path(scratch, "model"), time.perf_counter()
        model = train(args.dataset, out, cluster=run, **OPTIONS)
        whole = time.perf_counter() - started - run.waiting_seconds
        real = {(n, 1): real_seconds(args.dataset, out, n) for n in (1, 2) if args.check}
    run.time_joining(MappedShards(Dataset.open(args.dataset), model.scorer.input_map))
    serial = model.training["solve_seconds"] - run.waiting_seconds
    seconds, stored, returned = zip(*run.tasks, strict=True)
    print(
        f"{len(seconds):,} tasks of {sum(seconds):.0f} s in all and {max(seconds):.1f} s at most "
        f"store {sum(stored) / 1e6:,.0f} MB and return {sum(returned) / 1e6:,.1f} MB; "
        f"{len(run.merges)} merges take {sum(each.seconds for each in run.merges):.1f} s; "
        f"{run.loading_seconds:.1f} s to load the rows; {1000 * latency:.0f} ms to send a task; "
        f"{serial:.2f} s of the fit and {whole:.2f} s of all of train on the coordinator"
    )
    times = {x: serial + projected(run, *x, args.gigabits * 1.25e8, latency) for x in CLUSTERS}
    rows = [["Workers", "Threads", "Fit", "Against a worker", "Against a thread", "Train", "Real"]]
    rows += [
        [
            workers,
            threads,
            f"{fit:.1f} s",
            f"{times[1, threads] / fit / workers:.0%}",
            f"{times[1, 1] / fit / workers / threads:.0%}",
            f"{fit + whole - serial:.1f} s",
            f"{real[workers, threads]:.1f} s" if (workers, threads) in real else "-",
        ]
        for (workers, threads), fit in times.items()
    ]
    print_table(f"Projected times and efficiencies; {describe_machine()}", rows)


if __name__ == "__main__":
    main()
