"""Time `hotdist ingest` on generated tables, beside an earlier version in the same run.

    python -m benchmarks.tables [--rows 1000000] [--against cf26e19]

Each time is that of the whole command: start-up, parsing, TF-IDF, the shuffle and the writing.
"""

import argparse
import csv
import json
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.measuring import describe_machine, gigabytes, hotdist, print_table

ROOT = Path(__file__).parents[1]
COLUMNS = ["id", "title", "price", "category"]
SMALL_FILES = 1000


def products(count: int) -> Iterator[list[str]]:
    """Titles of ten words by Zipf's law. One in five has a comma, and so is quoted in a CSV."""
    random = np.random.default_rng(0)
    for row, words in enumerate((random.zipf(1.2, (count, 10)) % 50_000).tolist()):
        title = " ".join(f"word{word}" for word in words) + ", new" * (row % 5 == 0)
        yield [f"p{row}", title, f"{row % 997}.5", f"Shop {row % 10} > Shelf {row % 200}"]


def write_csv(path: Path, rows: Iterator[list[str]] | list[list[str]]) -> Path:
    with path.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(COLUMNS)
        writer.writerows(rows)
    return path


def write_sources(folder: Path, count: int) -> dict[str, Path]:
    lines, small, few = folder / "rows.jsonl", folder / "small", list(products(3 * SMALL_FILES))
    with lines.open("w") as file:
        file.writelines(
            json.dumps(dict(zip(COLUMNS, row, strict=True))) + "\n" for row in products(count)
        )
    small.mkdir()
    for number in range(SMALL_FILES):
        write_csv(small / f"{number}.csv", few[number::SMALL_FILES])
    return {
        f"One CSV of {count:,} rows": write_csv(folder / "rows.csv", products(count)),
        "The same as JSON Lines": lines,
        f"One CSV of {len(few):,} rows": write_csv(folder / "few.csv", few),
        f"The same as {SMALL_FILES:,} files": small,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--against", default="cf26e19", help="a commit of this repository")
    args = parser.parse_args()
    table = [["Generated source", "Seconds", args.against, "Speed-up", "Memory", args.against]]
    with tempfile.TemporaryDirectory(prefix="hotdist-benchmark-") as scratch:
        folder = Path(scratch)
        packed = subprocess.check_output(["git", "archive", args.against, "hotdist"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=packed, check=True)

        def ingest(code: Path, source: Path) -> dict:
            words = ["ingest", source, "--out", folder / f"{code.name}-dataset", "--overwrite"]
            return hotdist(*words, PYTHONPATH=str(code), PYTHONSAFEPATH="1")

        sources = write_sources(folder, args.rows)
        for code in (ROOT, folder):
            ingest(code, folder / "few.csv")  # compiles
        for title, source in sources.items():
            ours, earlier = ingest(ROOT, source), ingest(folder, source)
            if any(ours[key] != earlier[key] for key in ("rows", "nonzeros", "nodes")):
                raise RuntimeError(f"The two versions read {source} differently.")
            now, then = ours["wall_seconds"], earlier["wall_seconds"]
            times = [f"{now:.1f}", f"{then:.1f}", f"{then / now:.2f}"]
            table.append([title, *times, gigabytes(ours), gigabytes(earlier)])
    print_table(f"Ingest, on {describe_machine()}", table)


if __name__ == "__main__":
    main()
