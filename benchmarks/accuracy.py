"""`hotdist tune` at its defaults beside LinearSVC and HiClass, each scored on the test rows.

    python -m benchmarks.accuracy FOLDER [--corpus NAME]

FOLDER holds the corpora as docs/benchmarks.md lists them. Each peer gets the best of several values
of C on the test rows, which favours it. The tuner never sees them.
"""

import argparse
import tempfile
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

from benchmarks.measuring import describe_machine, hotdist, levels_of, print_table
from hotdist import Dataset, Model, ingest
from hotdist.data.reading import Reading

NEWS_TREE = Path(__file__).parents[1] / "data_catalog" / "20news-tree.txt"
NEWS = "20news/20news-bydate.tar.xz"


@dataclass(frozen=True)
class Corpus:
    train: str
    test: str
    reading: dict[str, Any]  # what it takes to read the files at all
    peers_features: dict[str, Any]
    test_reading: dict[str, Any]


def corpora(folder: Path) -> dict[str, Corpus]:
    one_path = {"multi_path": "drop", "inner_labels": "drop"}
    rcv1 = one_path | {"taxonomy": folder / "rcv1/rcv1.topics.hier.orig"}
    news = {"encoding": "latin-1", "taxonomy": NEWS_TREE, "include": "*-train/*"}
    clef = [f"imageclef07/ImCLEF07A_{side}.arff" for side in ("Train", "Test")]
    return {
        "rcv1": Corpus("rcv1/train.libsvm.xz", "rcv1/test.libsvm.xz", rcv1, {}, {}),
        "20news": Corpus(NEWS, NEWS, news, {}, {"include": "*-test/*"}),
        "clinc150": Corpus("clinc150/train.csv", "clinc150/test.csv", {}, {"word_ngrams": 2}, {}),
        "imageclef": Corpus(*clef, {}, {}, {}),
    }


def flags(options: dict[str, Any]) -> list[str]:
    return [word for name, x in options.items() for word in (f"--{name.replace('_', '-')}", str(x))]


def rows_as(reading: Reading, dataset: Dataset) -> tuple[sp.csr_array, list[tuple[str, ...]]]:
    """Return a dataset's rows in the features of `reading`, and their paths."""
    parts = [dataset.read_records(shard, reading.inputs) for shard in range(len(dataset.shards))]
    features = sp.vstack([reading.transform(records) for records, _ in parts], format="csr")
    return features, [dataset.taxonomy.paths[node] for _, nodes in parts for node in nodes]


def for_sklearn(features: sp.csr_array) -> Any:
    if features.nnz > 0.5 * features.shape[0] * features.shape[1]:
        return features.toarray()
    arrays = (features.data, features.indices.astype(np.int32), features.indptr.astype(np.int32))
    return sp.csr_matrix(arrays, shape=features.shape)


def linear_svc_error(training: tuple[Any, Any], test: tuple[Any, Any]) -> float:
    labels, truth = (np.array(["/".join(path) for path in side[1]]) for side in (training, test))
    rows, test_rows = for_sklearn(training[0]), for_sklearn(test[0])
    fits = (LinearSVC(C=c, dual=True, random_state=0).fit(rows, labels) for c in (0.3, 1, 3, 10))
    return min(float(np.mean(fit.predict(test_rows) != truth)) for fit in fits)


def hiclass_error(training: tuple[Any, Any], test: tuple[Any, Any]) -> float:
    from hiclass import LocalClassifierPerParentNode

    errors = []
    for c in (10, 100, 1000):
        model = LocalClassifierPerParentNode(LogisticRegression(C=c))
        model.fit(for_sklearn(training[0]), levels_of(training[1]))
        predicted = (tuple(filter(None, row)) for row in model.predict(for_sklearn(test[0])))
        errors.append(np.mean([a != b for a, b in zip(predicted, test[1], strict=True)]))
    return float(min(errors))


def measure(folder: Path, corpus: Corpus, scratch: Path) -> list[object]:
    source, test_source, out = folder / corpus.train, folder / corpus.test, scratch / "model"
    tuned = hotdist("tune", source, "--out", out, *flags(corpus.reading))
    error = hotdist("evaluate", out, test_source, *flags(corpus.test_reading))["error"]
    model = Model.load(out)
    print(f"{corpus.train}: {tuned['leaderboard'][0]['name']}")

    training = ingest(source, scratch / "train", **corpus.reading, **corpus.peers_features)
    test = ingest(test_source, scratch / "test", **corpus.reading | corpus.test_reading)
    usual = [rows_as(training.reading, side) for side in (training, test)]
    chosen = [rows_as(model.reading, side) for side in (training, test)]
    if model.scorer.input_map.kernel:
        chosen = [(model.scorer.input_map.apply(rows), paths) for rows, paths in chosen]
    peer = linear_svc_error(*usual)
    is_same = chosen[0][0].shape == usual[0][0].shape
    same = [peer if is_same else linear_svc_error(*chosen), hiclass_error(*chosen)]
    errors = [error, peer, same[1] if is_same else hiclass_error(*usual), *same]
    return [*(f"{each:.2%}" for each in errors), f"{tuned['wall_seconds']:.0f} s"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--corpus", action="append", choices=corpora(Path()))
    args = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    same = ["LinearSVC, same features", "HiClass, same features"]
    rows: list[list[object]] = [["", "hotdist tune", "LinearSVC", "HiClass", *same, "Tuning"]]
    for name, corpus in corpora(args.folder).items():
        if name in (args.corpus or [name]):
            with tempfile.TemporaryDirectory(prefix="hotdist-benchmark-") as scratch:
                rows.append([name, *measure(args.folder, corpus, Path(scratch))])
            print(*rows[-1], flush=True)
    print_table(f"Test error; {describe_machine()}", rows)


if __name__ == "__main__":
    main()
