"""`hotdist train` with no flags beside LinearSVC, and beside single words under `orthogonal`.

    python -m benchmarks.defaults FOLDER [--corpus NAME]
    python -m benchmarks.defaults DATASET --margins

FOLDER holds the corpora as docs/benchmarks.md lists them.
"""

import argparse
import statistics
import tempfile
import time
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import LinearSVC

from benchmarks.accuracy import Corpus, corpora, for_sklearn, rows_as
from benchmarks.measuring import describe_machine, gigabytes, hotdist, print_table
from hotdist import Dataset, Model, evaluate, ingest
from hotdist.dataset.node_names import name_rows
from hotdist.features.union import FeatureUnion
from hotdist.settings.ingest import IngestSettings

PLAIN = ["--text-rules", "scikit-learn", "--no-node-names", "--method", "orthogonal"]
MOST_CLASSES = 2000  # LinearSVC has a weight for every class and feature


def text_corpora(folder: Path) -> dict[str, Corpus]:
    known = {name: corpus for name, corpus in corpora(folder).items() if corpus.is_text}
    return known | {"naics-flat": replace(known["naics"], reading={"label_columns": "code"})}


def peer(featurizer: FeatureUnion, sides: list[Dataset], with_names: bool) -> str:
    """Fit LinearSVC at its defaults. Its time leaves out reading the rows and making features."""
    (rows, paths), (test_rows, truth) = (rows_as(featurizer, side) for side in sides)
    if with_names:
        tree = sides[0].taxonomy
        nodes, texts = name_rows(tree, sides[0].label_counts, "leaf")
        rows = sp.vstack([rows, featurizer.matrix(texts)], format="csr")
        paths += [tree.paths[node] for node in nodes]
    if len(set(paths)) > MOST_CLASSES:
        return "-"
    started = time.perf_counter()
    fit = LinearSVC(random_state=0).fit(for_sklearn(rows), [*map("/".join, paths)])
    seconds = time.perf_counter() - started
    wrong = fit.predict(for_sklearn(test_rows)) != np.array([*map("/".join, truth)])
    return f"{wrong.mean():.2%}, {seconds:.0f} s"


def measure(folder: Path, corpus: Corpus, scratch: Path, peers: bool) -> list[str]:
    flags = [
        x for name, value in corpus.reading.items() for x in (IngestSettings.flag(name), value)
    ]
    sides = [
        ingest(folder / corpus.train, scratch / "train", **corpus.reading),
        ingest(folder / corpus.test, scratch / "test", **corpus.reading | corpus.test_reading),
    ]
    ours, theirs = [], []
    for more in (PLAIN, []):
        out = scratch / "model"
        run = hotdist("train", folder / corpus.train, "--out", out, "--overwrite", *flags, *more)
        model = Model.load(out)
        error, size = evaluate(model, sides[1])["error"], out.stat().st_size / 1e6
        ours.append(f"{error:.2%}, {run['wall_seconds']:.0f} s, {gigabytes(run)}, {size:.1f} MB")
        theirs.append(peer(model.featurizer, sides, bool(run["name_rows"])) if peers else "-")
    return [*ours, f"{run['held_out']['error']:.2%}", *theirs]


def margins(dataset: Path, scratch: Path, solver: str, repeats: int) -> list[list[str]]:
    """Time both margins in turn, with a new seed each time."""
    runs: dict[str, list[dict[str, float]]] = {"orthogonal": [], "orthogonal-by-level": []}
    for seed in range(repeats):
        for method, results in runs.items():
            flags = "--method", method, "--solver", solver, "--seed", seed, "--overwrite"
            results.append(hotdist("train", dataset, "--out", scratch / "model", *flags))
    keys = "rounds", "solve_seconds", "wall_seconds"
    medians = [
        [statistics.median(run[key] for run in each) for key in keys] for each in runs.values()
    ]
    lines = [*zip(runs, medians, strict=True), ("Ratio", np.divide(*medians[::-1]))]
    return [[name, *(f"{figure:.2f}" for figure in figures)] for name, figures in lines]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--corpus", action="append", choices=text_corpora(Path()))
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--margins", action="store_true", help="time both orthogonal methods")
    parser.add_argument("--solver", default="dual", help="for --margins")
    parser.add_argument("--repeats", type=int, default=5, help="for --margins")
    args = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    with tempfile.TemporaryDirectory(prefix="hotdist-benchmark-") as scratch:
        if args.margins:
            rows = [["", "Rounds", "Solve, s", "Whole command, s"]]
            rows += margins(args.folder, Path(scratch), args.solver, args.repeats)
        else:
            rows = [["", "Words, orthogonal", "Defaults", "Held out", "Peer, words", "Peer, same"]]
            for name, corpus in text_corpora(args.folder).items():
                if name in (args.corpus or [name]):
                    own = Path(scratch, name)
                    rows.append([name, *measure(args.folder, corpus, own, not args.no_peers)])
                    print(*rows[-1], sep=" | ", flush=True)
    print_table(f"hotdist train; {describe_machine()}", rows)


if __name__ == "__main__":
    main()
