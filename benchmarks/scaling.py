"""How rounds, time and memory grow.

python -m benchmarks.scaling blocks DATASET        rounds to a 1% gap, by the number of blocks
python -m benchmarks.scaling cores DATASET         time by threads and by worker processes
python -m benchmarks.scaling rows SMALL LARGE      time a round and memory, on two datasets
python -m benchmarks.scaling tree                  generated trees of 39 and 2,320 nodes
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.measuring import describe_machine, gigabytes, hotdist, median_seconds, print_table
from hotdist import Dataset, ingest
from hotdist.execution import InlineRunner, usable_cores
from hotdist.kernels.layout import PackedWeights
from hotdist.model.input_map import InputMap
from hotdist.settings.training import TrainSettings
from hotdist.solvers.loss import open_batch
from hotdist.training.shards import MappedShards
from hotdist.training.task import Task

HEADER = ["", "Rounds", "Solve", "A round", "Gap", "Peak memory"]
TREE_ROWS, TREE_FEATURES, TERMS_A_ROW = 200_000, 50_000, 60


def trained(name: str, dataset: Any, scratch: Path, *flags: object) -> list[object]:
    result = hotdist("train", dataset, "--out", scratch / "model", "--overwrite", *flags)
    seconds, rounds = result["solve_seconds"], result["rounds"]
    timing = [f"{seconds:.1f} s", f"{seconds / rounds:.2f} s"]
    return [name, rounds, *timing, f"{result['gap']:.2%}", gigabytes(result)]


def blocks(scratch: Path, dataset: str) -> list[list[object]]:
    counts = [n for n in (1, 2, 8, 16, 32, 64) if n <= len(Dataset.open(dataset).shards)]
    return [trained(f"{n} blocks", dataset, scratch, "--blocks", n) for n in counts]


def cores(scratch: Path, dataset: str) -> list[list[object]]:
    counts = [2**power for power in range(usable_cores().bit_length())]
    return [
        trained(f"--{flag} {n}", dataset, scratch, f"--{flag}", n, "--no-bias")
        for flag in ("threads", "workers")
        for n in counts
    ]


def rows(scratch: Path, *datasets: str) -> list[list[object]]:
    names = [f"{Dataset.open(dataset).n_rows:,} rows" for dataset in datasets]
    return [trained(*pair, scratch, "--no-bias") for pair in zip(names, datasets, strict=True)]


def tree(scratch: Path) -> list[list[object]]:
    results = []
    for branching in [(3, 3, 3), (4, 3, 3, 3, 4, 4)]:
        dataset = _generate(scratch / f"levels-{len(branching)}", branching)
        name = f"{len(dataset.taxonomy) - 1:,} nodes, {sum(branching)} on a path's groups"
        print(f"{name}: {_scan_seconds_a_row(dataset) * 1e6:.2f} µs to score a row")
        results.append(trained(name, dataset.url, scratch))
    return results


def _generate(folder: Path, branching: tuple[int, ...]) -> Dataset:
    """Half of a row's terms follow Zipf's law, and half belong to the nodes on its path."""
    random, size = np.random.default_rng(0), (TREE_ROWS, TERMS_A_ROW)
    choices = random.integers(branching, size=(TREE_ROWS, len(branching)))
    nodes = np.cumsum((choices + 1) * 5 ** np.arange(len(branching)), axis=1)
    speakers = np.take_along_axis(nodes, random.integers(len(branching), size=size), axis=1)
    topical = (speakers * 7919 + random.integers(40, size=size) * 1013) % TREE_FEATURES
    common = (TREE_FEATURES ** random.random(size)).astype(int) - 1
    terms = np.sort(np.where(random.random(size) < 0.5, topical, common))
    fresh = np.diff(terms, prepend=-1) > 0
    starts = np.append(0, np.cumsum(fresh.sum(axis=1))).astype(np.int32)
    values = np.full(starts[-1], TERMS_A_ROW**-0.5, np.float32)
    columns = {
        "label": ["/".join(f"n{choice}" for choice in path) for path in choices.tolist()],
        "indices": pa.ListArray.from_arrays(starts, terms[fresh].astype(np.int32)),
        "values": pa.ListArray.from_arrays(starts, values),
    }
    pq.write_table(pa.table(columns), folder.with_suffix(".parquet"))
    return ingest(folder.with_suffix(".parquet"), folder, cluster=InlineRunner())


def _scan_seconds_a_row(dataset: Dataset) -> float:
    input_map = InputMap.linear(dataset.feature_counts, bias=True)
    loss = Task.of(dataset, TrainSettings.parse({})).loss(input_map.width, None)
    weights = PackedWeights.zeros(loss.n_features, loss.panel_starts)
    weights.data[:] = np.random.default_rng(0).random(len(weights.data), np.float32)
    with open_batch(loss, {0: MappedShards(dataset, input_map).load(0)}, threads=1) as batch:
        return median_seconds(lambda: batch.scan(weights)) / dataset.shards[0].rows


def main() -> None:
    studies: dict[str, Any] = {"blocks": blocks, "cores": cores, "rows": rows, "tree": tree}
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("datasets", nargs="*")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="hotdist-benchmark-") as scratch:
        results = studies[args.study](Path(scratch), *args.datasets)
    print_table(describe_machine(), [HEADER, *results])


if __name__ == "__main__":
    main()
