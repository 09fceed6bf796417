"""Time the whole `hotdist ingest` command beside scikit-learn's LIBSVM loader, on the same files.

    python -m benchmarks.ingest FOLDER [--copies 10]

FOLDER holds `*.libsvm` files with one label a row. scikit-learn reads only numbers as labels, so
both are given copies in which the labels are numbered.
"""

import argparse
import json
import os
import tempfile
import time
from itertools import islice
from pathlib import Path
from typing import Any

from sklearn.datasets import load_svmlight_file

from benchmarks.measuring import hotdist


def measure(folder: Path) -> dict[str, Any]:
    """hotdist's time includes start-up, the shuffle and the writing; the peer's is loading only."""
    with tempfile.TemporaryDirectory(prefix="hotdist-benchmark-") as scratch:
        files = _number_labels(folder, Path(scratch, "sources"))
        _compile(files[0], Path(scratch))
        ours = _ingest(files[0].parent, Path(scratch, "dataset"))
        started = time.perf_counter()
        rows = nonzeros = 0
        for file in files:
            features = load_svmlight_file(str(file))[0]
            rows, nonzeros = rows + features.shape[0], nonzeros + features.nnz
        peer_seconds = time.perf_counter() - started
    if (rows, nonzeros) != (ours["rows"], ours["nonzeros"]):
        raise RuntimeError(f"scikit-learn read {rows} rows and {nonzeros} non-zeros, unlike {ours}")
    return ours | {"peer_seconds": peer_seconds, "speed_up": peer_seconds / ours["seconds"]}


def measure_growth(folder: Path, copies: int) -> dict[str, Any]:
    """Ingest every file that many times over, to show how time and memory grow."""
    with tempfile.TemporaryDirectory(prefix="hotdist-benchmark-") as scratch:
        sources, files = Path(scratch, "sources"), sorted(folder.resolve().glob("*.libsvm"))
        sources.mkdir()
        for number, file in enumerate(files * copies):
            (sources / f"{number}.libsvm").symlink_to(file)
        _compile(files[0], Path(scratch))
        return _ingest(sources, Path(scratch, "dataset"))


def _number_labels(folder: Path, target: Path) -> list[Path]:
    target.mkdir()
    numbers: dict[bytes, int] = {}
    for file in sorted(folder.glob("*.libsvm")):
        with file.open("rb") as lines, (target / file.name).open("wb") as copy:
            for line in lines:
                label = line.split(maxsplit=1)[0]
                copy.write(b"%d" % numbers.setdefault(label, len(numbers)) + line[len(label) :])
            copy.flush()
            os.fsync(copy.fileno())  # or the disk would still be busy with it during the timing
    return sorted(target.iterdir())


def _compile(file: Path, scratch: Path) -> None:
    with file.open("rb") as lines:
        (scratch / "start.libsvm").write_bytes(b"".join(islice(lines, 100)))
    _ingest(scratch / "start.libsvm", scratch / "start")


def _ingest(source: Path, out: Path) -> dict[str, Any]:
    result = hotdist("ingest", source, "--out", out)
    kept = {name: result[name] for name in ("rows", "nonzeros", "shards", "peak_bytes")}
    return kept | {"seconds": result["wall_seconds"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--copies", type=int, help="time hotdist alone, on this many copies")
    args = parser.parse_args()
    figures = measure_growth(args.folder, args.copies) if args.copies else measure(args.folder)
    print(json.dumps(figures, indent=1))


if __name__ == "__main__":
    main()
