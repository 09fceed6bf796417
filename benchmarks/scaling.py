"""How rounds, time and memory grow.

python -m benchmarks.scaling blocks DATASET        rounds to a 1% gap, by the number of blocks
python -m benchmarks.scaling cores DATASET         time by threads and by worker processes
python -m benchmarks.scaling once SOURCE           the whole command at its defaults
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.measuring import describe_machine, gigabytes, hotdist, print_table
from hotdist import Dataset
from hotdist.execution import usable_cores

HEADER = ["", "Rounds", "Solve", "A round", "Gap", "Command", "Peak memory"]


def trained(
    name: str, dataset: Any, scratch: Path, *flags: object, repeats: int = 1
) -> list[object]:
    words = "train", dataset, "--out", scratch / "model", "--overwrite", *flags
    runs = sorted((hotdist(*words) for _ in range(repeats)), key=lambda x: x["solve_seconds"])
    result = runs[repeats // 2]
    seconds, rounds = result["solve_seconds"], result["rounds"]
    timing = [f"{seconds:.1f} s", f"{seconds / rounds:.2f} s"]
    return [
        name,
        rounds,
        *timing,
        f"{result['gap']:.2%}",
        f"{result['wall_seconds']:.1f} s",
        gigabytes(result),
    ]


def blocks(scratch: Path, dataset: str) -> list[list[object]]:
    counts = [n for n in (1, 2, 8, 16, 32, 64) if n <= len(Dataset.open(dataset).shards)]
    return [trained(f"{n} blocks", dataset, scratch, "--blocks", n) for n in counts]


def cores(scratch: Path, dataset: str) -> list[list[object]]:
    """Each row is the median of three runs."""
    counts = [2**power for power in range(usable_cores().bit_length())]
    setups = [["--threads", counts[-1]], *(["--workers", n, "--threads", 1] for n in counts)]
    return [
        trained(" ".join(map(str, flags)), dataset, scratch, *flags, "--no-calibrate", repeats=3)
        for flags in setups
    ]


def once(scratch: Path, *sources: str) -> list[list[object]]:
    return [trained(Path(source).name, source, scratch) for source in sources]


def main() -> None:
    studies: dict[str, Any] = {
        "blocks": blocks,
        "cores": cores,
        "once": once,
    }
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("datasets", nargs="*")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="hotdist-benchmark-") as scratch:
        results = studies[args.study](Path(scratch), *args.datasets)
    print_table(describe_machine(), [HEADER, *results])


if __name__ == "__main__":
    main()
