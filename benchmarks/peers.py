"""hotdist beside LIBLINEAR and HiClass, at C = 1 with no bias.

    python -m benchmarks.peers TRAIN TEST --taxonomy FILE

TRAIN and TEST are folders of sparse Parquet or LIBSVM files. The peers come with the `peers` extra.
"""

import argparse
import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from benchmarks.contenders import error_of
from benchmarks.measuring import describe_machine, gigabytes, hotdist, print_table, run_module
from hotdist import Dataset, Model

REPEATS = 3


def median_run(run: Any) -> dict[str, Any]:
    return sorted((run() for _ in range(REPEATS)), key=lambda each: each["solve_seconds"])[1]


def compare(scratch: Path, skipped: list[str]) -> None:
    training, test, model = scratch / "train", scratch / "test", scratch / "model"

    def command(dataset: Path, *flags: object) -> dict[str, Any]:
        fixed = "--overwrite", "--no-bias", "--method", "orthogonal"
        return hotdist("train", dataset, "--out", model, *fixed, *flags)

    def contender(name: str, *more: object) -> dict[str, Any]:
        return run_module("benchmarks.contenders", name, training, test, *more)

    short = ["train", test, "--out", model, "--overwrite", "--max-rounds", 2]
    cold, warm = (hotdist(*short, NUMBA_CACHE_DIR=str(scratch / "numba")) for _ in range(2))
    print(f"Compilation, needed once: {cold['wall_seconds'] - warm['wall_seconds']:.1f} s")
    hotdist(*short)
    hotdist(*short, "--solver", "rda")

    ours = median_run(lambda: command(training))
    results = {
        "hotdist orthogonal": ours | {"error": error_of(Model.load(model), Dataset.open(test))}
    }
    by_rda = median_run(lambda: command(training, "--solver", "rda"))
    error = error_of(Model.load(model), Dataset.open(test))
    results["hotdist orthogonal, by RDA"] = by_rda | {"error": error}
    if "liblinear" not in skipped:
        peer = contender("liblinear")
        results["hotdist flat"] = median_run(lambda: contender("flat", peer["upper"]))
        results["LIBLINEAR -s 4"] = peer
    if "hiclass" not in skipped:
        results["HiClass, logistic, C = 10"] = contender("hiclass")
    _print_results(results)
    beyond = ours["wall_seconds"] - ours["solve_seconds"]
    print(f"The whole train command: {ours['wall_seconds']:.1f} s, the solve and {beyond:.1f} s")


def _print_results(results: dict[str, dict[str, Any]]) -> None:
    rows: list[list[object]] = [
        ["", "Solve", "Speed-up", "Rounds", "Objective", "Gap", "Test error", "Peak memory"]
    ]
    peer = results.get("LIBLINEAR -s 4")
    for name, result in results.items():
        rows.append(
            [
                name,
                f"{result['solve_seconds']:.1f} s",
                f"{peer['solve_seconds'] / result['solve_seconds']:.1f}" if peer else "-",
                result.get("rounds", "-"),
                f"{result['upper']:,.0f}" if "upper" in result else "-",
                f"{result['gap']:.2%}" if "gap" in result else "-",
                f"{result['error']:.2%}",
                gigabytes(result),
            ]
        )
    print_table(f"Training; hotdist's is the median of {REPEATS} runs", rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("train")
    parser.add_argument("test")
    parser.add_argument("--taxonomy")
    parser.add_argument("--skip", action="append", default=[], choices=["liblinear", "hiclass"])
    args = parser.parse_args()
    missing = [name for name in ("liblinear", "hiclass") if not find_spec(name)]
    print(describe_machine(), *(f"{name} is not installed" for name in missing), sep="; ")
    tree = ["--taxonomy", args.taxonomy] if args.taxonomy else []
    with tempfile.TemporaryDirectory(prefix="hotdist-benchmark-") as scratch:
        for side in ("train", "test"):
            read = hotdist("ingest", getattr(args, side), "--out", Path(scratch, side), *tree)
            print("{side}: {rows:,} rows, {nonzeros:,} non-zeros".format(side=side, **read))
        compare(Path(scratch), args.skip + missing)


if __name__ == "__main__":
    main()
