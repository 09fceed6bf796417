"""Replace 5% of NAICS 2007's labels at random, and count them in the audit's top 5%.

python -m benchmarks.auditing FOLDER [--seeds 3]
"""

import argparse
import csv
import lzma
import random
import tempfile
from pathlib import Path

from benchmarks.measuring import describe_machine, hotdist, print_table


def share_found(naics: Path, scratch: Path, seed: int) -> tuple[float, float]:
    """Return the share, and the seconds of the whole command."""
    with lzma.open(naics / "2007-train.csv.xz", "rt", newline="") as file:
        rows = list(csv.DictReader(file))
    chance, codes = random.Random(seed), sorted({row["code"] for row in rows})
    replaced = chance.sample(rows, len(rows) // 20)
    for row in replaced:
        row["code"] = chance.choice([code for code in codes if code != row["code"]])
    source, out = scratch / f"rows-{seed}.csv", scratch / f"suspects-{seed}.csv"
    with source.open("w", newline="") as file:
        table = csv.DictWriter(file, rows[0])
        table.writeheader()
        table.writerows(rows)
    reading = ["--label-column", "code", "--taxonomy", naics / "2007-taxonomy.csv"]
    seconds = hotdist("audit", source, *reading, "--out", out)["wall_seconds"]
    with out.open(newline="") as file:
        top = [row["id"] for row in csv.DictReader(file)][: len(replaced)]
    return len({row["id"] for row in replaced} & {*top}) / len(replaced), seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    rows: list[list[object]] = [["Seed", "Found", "Command"]]
    with tempfile.TemporaryDirectory(prefix="hotdist-benchmark-") as scratch:
        for seed in range(args.seeds):
            share, seconds = share_found(args.folder / "naics", Path(scratch), seed)
            rows.append([seed, f"{share:.1%}", f"{seconds:.0f} s"])
    print_table(describe_machine(), rows)


if __name__ == "__main__":
    main()
