"""One-vs-rest beside PECOS XR-Linear, on the same features and threads.

    python -m benchmarks.one_vs_rest TRAIN TEST [--taxonomy FILE] --pecos PYTHON
    python -m benchmarks.one_vs_rest --topics ROWS DEPTH FEATURES --pecos PYTHON

TRAIN is raw files or a dataset. `--topics` uses the catalog's generator, with ten children a node.
PYTHON is the interpreter that has PECOS; `benchmarks/xr_linear.py` says how to make it.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from benchmarks.measuring import (
    all_rows,
    describe_machine,
    gigabytes,
    hotdist,
    median_seconds,
    print_table,
    run_module,
)
from hotdist import Dataset, Model
from hotdist.catalog.generators import TopicParameters, write_topics
from hotdist.dataset.batches import plan_batches, read_batches
from hotdist.execution import InlineRunner, usable_cores


def read_test(sources: list[str], data: Dataset) -> tuple[sp.csr_array, np.ndarray]:
    pieces = plan_batches(
        sources, data.featurizer, data.taxonomy, labelled=True, runner=InlineRunner()
    )
    batches = [
        batch for piece in pieces for batch in read_batches(piece, data.featurizer, data.taxonomy)
    ]
    paths = [path for batch in batches for (path,) in batch.label_paths]
    labels = np.array([data.taxonomy.index.get(path, -1) for path in paths])
    return sp.vstack([batch.features for batch in batches], format="csr"), labels


def compare(args: argparse.Namespace, scratch: Path) -> None:
    tree = ["--taxonomy", args.taxonomy] if args.taxonomy else []
    is_raw = not Dataset.is_at(args.train[0])
    dataset = scratch / "dataset" if is_raw else args.train[0]
    if is_raw:
        hotdist("ingest", *args.train, "--out", dataset, *tree)
    data = Dataset.open(dataset)
    test, truth = read_test(args.test, data)
    command = ["train", "--method", "one-vs-rest", "--out", scratch / "model", "--overwrite"]

    def ours(*flags: object) -> dict[str, Any]:
        result = hotdist(*command, *flags)
        scorer = Model.load(scratch / "model").scorer
        predicted = scorer.tree.nodes[scorer.predict_columns(test)]
        seconds = median_seconds(lambda: scorer.predict_columns(test, args.threads), 3)
        found = {
            "predict_seconds": seconds,
            "weights": scorer.by_panel.count,
            "predicted": predicted,
        }
        print(*flags, f"{result['solve_seconds']:.1f} s", gigabytes(result), flush=True)
        return result | found

    alone = [dataset, "--no-calibrate", "--threads"]
    runs = {"hotdist": [*alone, args.threads]}
    if args.prune:
        runs[f"hotdist --prune {args.prune}"] = [*alone, args.threads, "--prune", args.prune]
    if args.workers:
        runs |= {f"hotdist, {n} × 1 thread": [*alone, 1, "--workers", n] for n in (1, 2)}
    if args.whole:
        runs["hotdist, from the files, with calibration"] = [*args.train, *tree]
    hotdist(*command, *args.test, *tree, "--max-rounds", 1)  # compiles, if need be
    results = {name: ours(*flags) for name, flags in runs.items()}
    if args.pecos:
        features, labels = all_rows(data)
        for name, matrix in {"train": features, "test": test}.items():
            sp.save_npz(scratch / name, sp.csr_matrix(matrix), compressed=False)
        np.save(scratch / "labels", labels)
        del features, matrix
        peer = run_module("benchmarks.xr_linear", scratch, args.threads, python=args.pecos)
        results["PECOS XR-Linear"] = peer | {"predicted": np.load(scratch / "predicted.npy")}

    rows = [["", "Fit", "Gap", "Test error", "Predict a row", "Weights", "Command", "Peak memory"]]
    rows += [
        [
            name,
            f"{result['solve_seconds']:.1f} s",
            f"{result['gap']:.2%}" if "gap" in result else "-",
            f"{np.mean(result['predicted'] != truth):.1%}",
            f"{1e6 * result['predict_seconds'] / len(truth):.1f} µs",
            f"{result['weights']:,}",
            f"{result['wall_seconds']:.1f} s",
            gigabytes(result),
        ]
        for name, result in results.items()
    ]
    classes = np.count_nonzero(data.label_counts)
    print_table(f"{data.n_rows:,} rows, {classes:,} classes, {args.threads} threads", rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("train", nargs="?", type=lambda path: [path])
    parser.add_argument("test", nargs="?", type=lambda path: [path])
    parser.add_argument("--taxonomy")
    parser.add_argument("--topics", type=int, nargs=3, metavar=("ROWS", "DEPTH", "FEATURES"))
    parser.add_argument("--pecos", metavar="PYTHON")
    parser.add_argument("--threads", type=int, default=usable_cores())
    parser.add_argument("--prune", type=float, help="also fit with this --prune")
    parser.add_argument("--workers", action="store_true", help="also fit on one and two workers")
    parser.add_argument("--whole", action="store_true", help="also run train at its defaults")
    args = parser.parse_args()
    if not (args.topics or args.test):
        parser.error("give TRAIN and TEST, or --topics")
    print(describe_machine())
    with tempfile.TemporaryDirectory(prefix="hotdist-benchmark-") as scratch:
        if args.topics:
            rows, depth, features = args.topics
            shape = TopicParameters(rows=rows, depth=depth, branching=10, features=features)
            write_topics(scratch, shape)
            args.train, args.test = (
                sorted(map(str, Path(scratch).glob(f"{side}-*"))) for side in ("train", "test")
            )
        compare(args, Path(scratch))


if __name__ == "__main__":
    main()
