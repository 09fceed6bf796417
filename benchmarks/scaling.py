"""How rounds, time and memory grow.

python -m benchmarks.scaling blocks DATASET        rounds to a 1% gap, by the number of blocks
python -m benchmarks.scaling cores DATASET         time by threads and by worker processes
python -m benchmarks.scaling once SOURCE           the whole command at its defaults

Flags of `hotdist train`, such as `--solver rda`, may follow.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.measuring import describe_machine, gigabytes, hotdist, print_table
from hotdist import Dataset
from hotdist.execution import usable_cores

HEADER = ["", "Rounds", "Solve", "A round", "Gap", "Command", "Peak memory"]


def trained(scratch: Path, setups: dict[str, list[object]], repeats: int = 1) -> list[list[object]]:
    """Give each setup's median run. They take turns, since the machine's speed drifts."""
    command = "train", "--out", scratch / "model", "--overwrite"
    turns = [[hotdist(*command, *words) for words in setups.values()] for _ in range(repeats)]
    rows = []
    for name, runs in zip(setups, zip(*turns, strict=True), strict=True):
        result = sorted(runs, key=lambda each: each["solve_seconds"])[repeats // 2]
        seconds, rounds = result["solve_seconds"], result["rounds"]
        solving = [rounds, f"{seconds:.1f} s", f"{seconds / rounds:.2f} s", f"{result['gap']:.2%}"]
        rows.append([name, *solving, f"{result['wall_seconds']:.1f} s", gigabytes(result)])
    return rows


def blocks(scratch: Path, flags: list[str], dataset: str) -> list[list[object]]:
    counts = [n for n in (1, 2, 8, 16, 32, 64) if n <= len(Dataset.open(dataset).shards)]
    return trained(scratch, {f"{n} blocks": [dataset, *flags, "--blocks", n] for n in counts})


def cores(scratch: Path, flags: list[str], dataset: str) -> list[list[object]]:
    """Each row is the median of three runs."""
    counts = [2**power for power in range(usable_cores().bit_length())]
    names = [f"--threads {counts[-1]}", *(f"--workers {n} --threads 1" for n in counts)]
    setups = {name: [dataset, *flags, *name.split(), "--no-calibrate"] for name in names}
    return trained(scratch, setups, repeats=3)


def once(scratch: Path, flags: list[str], *sources: str) -> list[list[object]]:
    return trained(scratch, {source: [source, *flags] for source in sources})


def main() -> None:
    studies: dict[str, Any] = {
        "blocks": blocks,
        "cores": cores,
        "once": once,
    }
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("datasets", nargs="*")
    args, flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory(prefix="hotdist-benchmark-") as scratch:
        results = studies[args.study](Path(scratch), flags, *args.datasets)
    print_table(describe_machine(), [HEADER, *results])


if __name__ == "__main__":
    main()
