"""RDA beside the dual solver, on `orthogonal` to a gap of 1%.

python -m benchmarks.solvers rounds DATASET...    rounds at C = 1, C = 10 and the paper's setting
python -m benchmarks.solvers growth DATASET...    the coordinator's memory, and a round's traffic
python -m benchmarks.solvers project DATASET      a projection to many workers; it needs 128 shards
python -m benchmarks.solvers draw DATASET FILE    both bounds against rounds, by averaging
"""

import argparse
import json
import math
import pickle
import resource
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from benchmarks.measuring import describe_machine, print_table, run_module
from hotdist import Dataset, HotdistError, connect, train
from hotdist.execution import InlineRunner, usable_cores
from hotdist.execution.dask.payload import Template
from hotdist.training.worker_count import measure_link

SOLVERS = ("rda", "dual")
PAPER = {"average_loss": True, "diagonal": "subtree", "bias": False}
WORKERS = (1, 8, 32, 128)
BYTES_PER_SECOND = 10e9 / 8
DRAWN_ROUNDS = 150


def solve(dataset: str, **options: Any) -> dict[str, Any]:
    return train(dataset, method="orthogonal", calibrate=False, **options).training


def rounds(*datasets: str) -> None:
    rows: list[list[object]] = [["", "Rows", "C = 1", "C = 10", "The paper's", "Overlap"]]
    for dataset in datasets:
        try:
            solve(dataset, **PAPER, alpha=1, max_rounds=1)
            paper = PAPER | {"alpha": 1}
        except HotdistError as refusal:
            print(f"{dataset} gets the default alpha: {refusal}")
            paper = PAPER
        counts, overlap = [], True
        for setting in ({"C": 1}, {"C": 10}, paper):
            rda, dual = (solve(dataset, solver=solver, **setting) for solver in SOLVERS)
            counts.append(rda["rounds"] if rda["converged"] else "did not converge")
            overlap &= max(rda["lower"], dual["lower"]) <= min(rda["upper"], dual["upper"])
        rows.append([Path(dataset).name, f"{rda['rows']:,}", *counts, overlap])
    print_table("RDA's rounds, and whether its bounds overlap the dual solver's", rows)


def wire_bytes(value: object) -> int:
    buffers: list[pickle.PickleBuffer] = []
    head = pickle.dumps(value, 5, buffer_callback=buffers.append)
    return len(head) + sum(buffer.raw().nbytes for buffer in buffers)


@dataclass
class Exchange:
    """One job's way out to the blocks, and its sum's way back."""

    bytes_out: int
    bytes_back: int
    block_bytes: int = 0  # of one block's sum
    slowest_block: float = 0.0
    all_blocks: float = 0.0
    hop_seconds: float = 0.0  # to pack one block's sum, unpack it and add it to another
    waited: float = 0.0


class Recorder:
    """A runner whose rounds are noted, until `on_round` hands each to `played`."""

    def __init__(self, runner: Any, exchange: Callable[..., tuple[Any, Exchange]]) -> None:
        self.runner, self.exchange = runner, exchange
        self.played: list[tuple[Exchange, float]] = []  # with the coordinator's seconds
        self.clock = 0.0

    def __getattr__(self, name: str) -> Any:
        return getattr(self.runner, name)

    @contextmanager
    def place(self, *arguments: Any) -> Iterator["Recorder"]:
        with self.runner.place(*arguments) as self.blocks:
            yield self

    def run(self, job: Any, states: Mapping[int, object]) -> Any:
        started = time.perf_counter()
        total, self.last = self.exchange(self.blocks, job, states)
        self.last.waited = time.perf_counter() - started
        return total

    def on_round(self, played: Any) -> None:
        self.played.append((self.last, played.seconds - self.clock - self.last.waited))
        self.clock = played.seconds


def sized(job: Any, total: Any) -> Exchange:
    return Exchange(wire_bytes(Template(job, getattr(job, "constants", ()))), wire_bytes(total))


def on_workers(blocks: Any, job: Any, states: Mapping[int, object]) -> tuple[Any, Exchange]:
    total = blocks.run(job, states)
    return total, sized(job, total)


def timed_here(blocks: Any, job: Any, states: Mapping[int, object]) -> tuple[Any, Exchange]:
    """Run each block on one thread, and take that thread's processor time."""

    def run_block(block: Any) -> tuple[Any, float]:
        started = time.thread_time()
        return job(replace(block, threads=1), states), time.thread_time() - started

    with ThreadPoolExecutor(usable_cores()) as pool:
        results = pool.map(run_block, blocks.blocks)
        first, seconds = next(results)
        total, times = first, [seconds]
        for part, seconds in results:
            total = total + part
            times.append(seconds)
    started, buffers = time.perf_counter(), []
    head = pickle.dumps(first, 5, buffer_callback=buffers.append)
    _ = first + pickle.loads(head, buffers=buffers)
    hop = time.perf_counter() - started
    timing = {"slowest_block": max(times), "all_blocks": sum(times), "hop_seconds": hop}
    return total, replace(sized(job, total), block_bytes=wire_bytes(first), **timing)


def coordinator(dataset: str, solver: str) -> None:
    """Train with calibration on two worker processes, and print what this process needed."""
    with connect(workers=2) as cluster:
        run = Recorder(cluster, on_workers)
        options = {"method": "orthogonal", "solver": solver, "blocks": 2, "on_round": run.on_round}
        found = train(dataset, cluster=run, **options).summary()
    found["coordinator_bytes"] = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    traffic = [each.bytes_out + each.bytes_back for each, _ in run.played]
    print(json.dumps(found | {"usual": statistics.median(traffic), "most": max(traffic)}))


def growth(*datasets: str) -> None:
    header = [
        "",
        "Rows",
        "Rounds",
        "Solve",
        "Coordinator",
        "A usual round",
        "The largest",
        "Bounds",
    ]
    rows: list[list[object]] = [header]
    for solver in SOLVERS:
        for dataset in datasets:
            found = run_module("benchmarks.solvers", "coordinator", dataset, solver)
            solving = [f"{found['rows']:,}", found["rounds"], f"{found['solve_seconds']:.0f} s"]
            sizes = [
                f"{found[key] / 1e6:,.0f} MB" for key in ("coordinator_bytes", "usual", "most")
            ]
            rows.append([solver, *solving, *sizes, "{lower:,.0f} to {upper:,.0f}".format(**found)])
    print_table("Two workers: the coordinator's peak memory, and a round's traffic", rows)


def round_seconds(played: Exchange, own_seconds: float, workers: int, latency: float) -> float:
    """The job goes down a binomial tree, and the sums come back up it."""
    levels = math.ceil(math.log2(workers))
    # Multipliers gather on the way up, so all of them cross about two links in turn.
    gathered = 2 * (played.bytes_back - played.block_bytes)
    sent = (levels + 1) * (played.bytes_out + played.block_bytes) + gathered
    hops = (levels + 1) * (latency + played.hop_seconds)
    return played.slowest_block + own_seconds + hops + sent / BYTES_PER_SECOND


def project(dataset: str) -> None:
    with connect(workers=1) as cluster:
        latency = measure_link(cluster).task_seconds
    header = ["", "Workers", "Rounds", "Rows' work", "Slowest block", "Coordinator", "Solve"]
    rows: list[list[object]] = [header]
    for solver in SOLVERS:
        solve(dataset, solver=solver, max_rounds=2, prune=0)  # loads the kernels
        for workers in (n for n in WORKERS if n <= len(Dataset.open(dataset).shards)):
            run = Recorder(InlineRunner(1), timed_here)
            options = {"blocks": workers, "threads": 1, "prune": 0, "on_round": run.on_round}
            solve(dataset, cluster=run, solver=solver, **options)
            parts = [(x.all_blocks, x.slowest_block, own) for x, own in run.played]
            means = [f"{1000 * statistics.mean(each):,.0f} ms" for each in zip(*parts, strict=True)]
            whole = sum(round_seconds(*each, workers, latency) for each in run.played)
            rows.append([solver, workers, len(run.played), *means, f"{whole:.1f} s"])
    print_table(f"A mean round, and a projected solve; {1000 * latency:.0f} ms a task", rows)


def draw(dataset: str, file: str) -> None:
    from matplotlib.figure import Figure

    from hotdist.evaluation.charts import BLUE, ORANGE

    figure = Figure((9, 3.4), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for axes, averaging in zip(panels, ("uniform", "accelerated"), strict=True):
        found = solve(dataset, solver="rda", averaging=averaging, max_rounds=DRAWN_ROUNDS)
        for bound, colour in (("upper", ORANGE), ("lower", BLUE)):
            points = [(each["round"], each[bound]) for each in found["history"]]
            axes.plot(*zip(*points, strict=True), color=colour, label=f"{bound} bound")
        title = f"{averaging}: a gap of {found['gap']:.1%} after {found['rounds']} rounds"
        axes.set(title=title, xlabel="round", xlim=(0, DRAWN_ROUNDS))
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("objective")
    panels[0].yaxis.set_major_formatter("{x:,.0f}")
    panels[1].legend(frameon=False)
    figure.savefig(file, dpi=110)


def main() -> None:
    studies: list[Callable[..., None]] = [rounds, growth, project, draw, coordinator]
    by_name = {study.__name__: study for study in studies}
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("study", choices=by_name)
    parser.add_argument("arguments", nargs="+")
    args = parser.parse_args()
    if args.study != "coordinator":  # which `growth` runs, in a process of its own
        print(describe_machine())
    by_name[args.study](*args.arguments)


if __name__ == "__main__":
    main()
