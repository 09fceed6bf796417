"""Time `hotdist ingest` on generated tables.

    python -m benchmarks.tables [--rows 1000000]

Each time is that of the whole command: start-up, parsing, TF-IDF, the shuffle and the writing.
"""

import argparse
import csv
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.measuring import describe_machine, gigabytes, hotdist, print_table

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
    args = parser.parse_args()
    table = [["Generated source", "Seconds", "Memory"]]
    with tempfile.TemporaryDirectory(prefix="hotdist-benchmark-") as scratch:
        folder = Path(scratch)

        def ingest(source: Path) -> dict:
            return hotdist("ingest", source, "--out", folder / "dataset", "--overwrite")

        sources = write_sources(folder, args.rows)
        ingest(folder / "few.csv")  # compiles
        for title, source in sources.items():
            measured = ingest(source)
            table.append([title, f"{measured['wall_seconds']:.1f}", gigabytes(measured)])
    print_table(f"Ingest, on {describe_machine()}", table)


if __name__ == "__main__":
    main()
