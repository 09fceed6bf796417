"""Label sets: hotdist's rule beside scikit-learn's one-vs-rest LinearSVC, each on one thread.

    python -m benchmarks.label_sets FOLDER [--corpus rcv1|generated] [--no-peers]

FOLDER holds the corpora as docs/benchmarks.md lists them. The generated corpus has hundreds of rare
labels. Everything is fitted on the training rows alone, at its defaults, from rows in memory.
scikit-learn computes every F1, over all nodes, on sets that are closed under ancestors.
"""

import argparse
import tempfile
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import get_args

import numpy as np
import scipy.sparse as sp
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.metrics import f1_score
from sklearn.model_selection import KFold
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import LinearSVC

import hotdist
from benchmarks.measuring import all_rows, describe_machine, print_table
from hotdist.dataset.rows import Rows
from hotdist.execution import InlineRunner
from hotdist.settings.training import SetMetric
from hotdist.taxonomy import Taxonomy
from hotdist.training.in_memory import RowsInMemory

Corpus = tuple[Taxonomy, Rows, Rows]
Outcome = tuple[str, sp.csr_array, float]  # a name, the test rows' sets, and seconds to fit


def rows_of(taxonomy: Taxonomy, features: sp.csr_array, sets: sp.csr_array) -> Rows:
    size = features.shape[0]
    keys = np.random.default_rng(0).integers(2**63, size=size, dtype=np.uint64)
    deepest = taxonomy.deepest(sets)
    return Rows(features, deepest.indices[deepest.indptr[:-1]], np.ones(size, "f4"), keys, sets)


def rcv1(folder: Path) -> Corpus:
    reading = {"taxonomy": folder / "rcv1/rcv1.topics.hier.orig", "multi_path": "keep"}
    sides = []
    with tempfile.TemporaryDirectory() as scratch:
        for side in ("train", "test"):
            source, out = folder / f"rcv1/{side}.libsvm.xz", f"{scratch}/{side}"
            data = hotdist.ingest(source, out, cluster=InlineRunner(), **reading)
            features = all_rows(data)[0]
            features.resize(features.shape[0], 47_236)
            sets = sp.vstack(
                [data.read_shard(x).label_sets for x in range(len(data.shards))], "csr"
            )
            sides.append(rows_of(data.taxonomy, features, sets))
    return data.taxonomy, sides[0], sides[1]


def generated(n_rows: int = 6000, n_groups: int = 20, group_size: int = 25) -> Corpus:
    """Leaves are as common as Zipf's law says, so that most have fewer than ten rows."""
    rng, n_leaves, n_terms, length = np.random.default_rng(0), n_groups * group_size, 20_000, 60
    paths = [(f"g{leaf % n_groups}", f"l{leaf}") for leaf in range(n_leaves)]
    taxonomy = Taxonomy(paths)
    leaves = np.array([taxonomy.index[path] for path in paths])
    vocabularies = rng.integers(n_terms // 10, size=(len(taxonomy), 20))  # they overlap
    shares = 1 / np.arange(1, n_leaves + 1) ** 1.1

    def side() -> tuple[sp.csr_array, sp.csr_array]:
        labels = rng.choice(leaves, (n_rows, 4), p=shares / shares.sum())
        labels = np.where(np.arange(4) < rng.integers(1, 5, (n_rows, 1)), labels, labels[:, :1])
        topics = np.take_along_axis(labels, rng.integers(4, size=(n_rows, length)), axis=1)
        topics = np.where(rng.random(topics.shape) < 0.3, taxonomy.parents[topics], topics)
        topical = vocabularies[topics, (21 ** rng.random(topics.shape)).astype(int) - 1]
        common = n_terms - (n_terms ** rng.random(topics.shape)).astype(int)
        terms = np.where(rng.random(topics.shape) < 0.4, topical, common)
        return _counted(terms, n_terms), taxonomy.close(_counted(labels, len(taxonomy)))

    sides = side(), side()
    weighting = TfidfTransformer(sublinear_tf=True).fit(sides[0][0])
    train, test = (rows_of(taxonomy, sp.csr_array(weighting.transform(x)), y) for x, y in sides)
    return taxonomy, train, test


def _counted(columns: np.ndarray, width: int) -> sp.csr_array:
    rows = np.indices(columns.shape, np.int32)[0].ravel()
    places = rows, columns.ravel().astype(np.int32)
    return sp.csr_array((np.ones(columns.size, np.float32), places), (len(columns), width))


def ours(taxonomy: Taxonomy, train: Rows, test: Rows) -> Iterator[Outcome]:
    data, runner = RowsInMemory([train], taxonomy), InlineRunner(threads=1)
    variants = {"hotdist --no-calibrate": {"calibrate": False}}
    variants |= {f"hotdist --set-metric {x}": {"set_metric": x} for x in get_args(SetMetric)}
    hotdist.train(data, cluster=runner, threads=1)  # this may compile
    for name, options in variants.items():
        started = time.process_time()
        model = hotdist.train(data, cluster=runner, threads=1, **options)
        seconds, head = time.process_time() - started, model.head
        yield name, head.choose(head.probabilities(model.scorer, test.features)) > 0, seconds


def peers(taxonomy: Taxonomy, train: Rows, test: Rows) -> Iterator[Outcome]:
    features, true = train.features.astype(np.float64), train.label_sets.toarray()

    def scores(rows: np.ndarray, of: sp.csr_array) -> np.ndarray:
        with warnings.catch_warnings(action="ignore"):  # of labels that no row has
            fitted = OneVsRestClassifier(LinearSVC()).fit(features[rows], true[rows])
        return np.where(true[rows].any(axis=0), fitted.decision_function(of), -np.inf)

    started = time.process_time()
    tested = scores(np.arange(len(true)), test.features)
    yield "LinearSVC", taxonomy.close(sp.csr_array(tested > 0)), time.process_time() - started
    held = np.empty(true.shape)
    for rest, fold in KFold(5, shuffle=True, random_state=0).split(true):
        held[fold] = scores(rest, features[fold])
    folds_seconds = time.process_time() - started
    for name, width in (("one threshold", true.size), ("a threshold for each node", len(true))):
        started = time.process_time()
        cuts = list(map(best_threshold, held.T.reshape(-1, width), true.T.reshape(-1, width)))
        seconds = folds_seconds + time.process_time() - started
        yield f"LinearSVC, five folds, {name}", taxonomy.close(sp.csr_array(tested > cuts)), seconds


def best_threshold(scores: np.ndarray, true: np.ndarray) -> float:
    """Return the threshold with the best F1, or 0 if none finds a label."""
    order = np.argsort(-scores)[: np.count_nonzero(scores > -np.inf)]
    f1 = np.cumsum(true[order]) / (np.arange(1, len(order) + 1) + true.sum())
    return float(scores[order[f1.argmax() :][:2]].mean()) if f1.any() else 0.0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--corpus", choices=["rcv1", "generated"], action="append")
    parser.add_argument("--no-peers", action="store_true")
    args = parser.parse_args()
    print(describe_machine())
    for name in args.corpus or ["rcv1", "generated"]:
        corpus = taxonomy, train, test = rcv1(args.folder) if name == "rcv1" else generated()
        table = [["", "micro F1", "macro F1", "CPU seconds to fit"]]
        for contender, sets, seconds in [
            *ours(*corpus),
            *(() if args.no_peers else peers(*corpus)),
        ]:
            given = {"y_true": test.label_sets[:, 1:], "y_pred": sets[:, 1:], "zero_division": 0}
            f1 = [f"{100 * f1_score(**given, average=each):.1f}" for each in ("micro", "macro")]
            table.append([contender, *f1, f"{seconds:.2f}"])
        rare = np.count_nonzero(train.label_sets.sum(axis=0)[1:] < 10)
        nodes = f"{len(taxonomy) - 1} nodes, {rare} with fewer than 10 rows"
        print_table(f"{name}: {len(train):,} training rows; {nodes}", table)


if __name__ == "__main__":
    main()
