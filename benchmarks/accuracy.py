"""`hotdist tune` beside LinearSVC, each scored on the test rows.

    python -m benchmarks.accuracy FOLDER [--corpus NAME] [--encoder NAME] [--keep FOLDER]
    python -m benchmarks.accuracy FOLDER --corpus NAME --two-workers

FOLDER holds the corpora as docs/benchmarks.md lists them. A peer gets the best of its values of C
on the test rows, which favours it. The tuner never sees them. On WordNet the peer is PECOS, and
`benchmarks/xr_linear.py` says how to make the interpreter for --pecos.
"""

import argparse
import os
import shlex
import tempfile
import warnings
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

from benchmarks.measuring import describe_machine, hotdist, levels_of, print_table, run_module
from hotdist import Dataset, Model, evaluate, ingest
from hotdist.features.union import FeatureUnion

NEWS_TREE = Path(__file__).parents[1] / "data_catalog" / "20news-tree.txt"
NEWS = "20news/20news-bydate.tar.xz"
TOL = 0.1  # LIBLINEAR's own default; scikit-learn's takes several times as long
PEERS = {
    "usual": "Peer, usual features",
    "same": "Peer, same features",
    "embedding": "Peer, embedding alone",
    "hiclass": "HiClass",
}

Side = tuple[sp.csr_array, list[tuple[str, ...]]]  # features, and each row's path


@dataclass(frozen=True)
class Corpus:
    train: str
    test: str
    reading: dict[str, Any] = field(default_factory=dict)  # what it takes to read the files at all
    test_reading: dict[str, Any] = field(default_factory=dict)
    peers_features: dict[str, Any] = field(default_factory=dict)
    is_text: bool = True


def corpora(folder: Path) -> dict[str, Corpus]:
    one_path = {"multi_path": "drop", "inner_labels": "drop"}
    rcv1 = one_path | {"taxonomy": folder / "rcv1/rcv1.topics.hier.orig"}
    news = {"encoding": "latin-1", "taxonomy": NEWS_TREE, "include": "*-train/*"}
    naics = {"taxonomy": folder / "naics/2007-taxonomy.csv", "label_columns": "code"}
    clef = [f"imageclef07/ImCLEF07A_{side}.arff" for side in ("Train", "Test")]
    return {
        "rcv1": Corpus("rcv1/train.libsvm.xz", "rcv1/test.libsvm.xz", rcv1, is_text=False),
        "20news": Corpus(NEWS, NEWS, news, {"include": "*-test/*"}),
        "clinc150": Corpus("clinc150/train.csv", "clinc150/test.csv", {}, {}, {"word_ngrams": 2}),
        "imageclef": Corpus(clef[0], clef[1], is_text=False),
        "naics": Corpus("naics/2007-train.csv.xz", "naics/2007-test.csv.xz", naics),
        "occupations": Corpus("occupations/train.csv.xz", "occupations/test.csv.xz"),
        "wordnet": Corpus("wordnet/train.csv.xz", "wordnet/test.csv.xz"),
    }


def rows_as(featurizer: FeatureUnion, dataset: Dataset) -> Side:
    inputs = featurizer.stored_inputs(dataset.featurizer)
    parts = [dataset.read_records(shard, inputs) for shard in range(len(dataset.shards))]
    features = sp.vstack([featurizer.transform(records) for records, _ in parts], format="csr")
    return features, [dataset.taxonomy.paths[node] for _, nodes in parts for node in nodes.indices]


def for_sklearn(features: sp.csr_array) -> np.ndarray | sp.csr_matrix:
    if features.nnz > 0.5 * features.shape[0] * features.shape[1]:
        return features.toarray()
    arrays = (features.data, features.indices.astype(np.int32), features.indptr.astype(np.int32))
    return sp.csr_matrix(arrays, shape=features.shape)


def peer_error(training: Side, test: Side, args: argparse.Namespace, pecos: Path | None) -> str:
    """LinearSVC, or PECOS with that folder for its files."""
    labels, truth = (np.array(["/".join(path) for path in side[1]]) for side in (training, test))
    rows, test_rows = for_sklearn(training[0]), for_sklearn(test[0])
    if pecos and args.pecos:
        for name, matrix in {"train": rows, "test": test_rows}.items():
            sp.save_npz(pecos / name, sp.csr_matrix(matrix), compressed=False)
        np.save(pecos / "labels", labels)
        run_module("benchmarks.xr_linear", pecos, 2, python=args.pecos)
        return f"{np.mean(np.load(pecos / 'predicted.npy') != truth):.2%} (PECOS)"
    if pecos:
        return "-"
    fits = (LinearSVC(C=c, dual=True, tol=TOL, random_state=0).fit(rows, labels) for c in args.c)
    error, c = min((np.mean(fit.predict(test_rows) != truth), fit.C) for fit in fits)
    return f"{error:.2%} (C = {c:g})"


def hiclass_error(training: Side, test: Side) -> str:
    from hiclass import LocalClassifierPerParentNode

    errors = []
    for c in (10, 100, 1000):
        model = LocalClassifierPerParentNode(LogisticRegression(C=c))
        model.fit(for_sklearn(training[0]), levels_of(training[1]))
        predicted = (tuple(filter(None, row)) for row in model.predict(for_sklearn(test[0])))
        errors.append(np.mean([a != b for a, b in zip(predicted, test[1], strict=True)]))
    return f"{min(errors):.2%}"


def ingested(name: str, corpus: Corpus, args: argparse.Namespace, folder: Path) -> list[Dataset]:
    """Return the training and the test rows. Those that the folder holds are not read again."""
    encoder = {"encoder": args.encoder} if args.encoder and corpus.is_text else {}
    sides = {"train": (corpus.train, {}), "test": (corpus.test, corpus.test_reading)}
    return [
        Dataset.open(out)
        if Dataset.is_at(out := folder / f"{name}-{side}")
        else ingest(args.folder / source, out, **corpus.reading | own | encoder)
        for side, (source, own) in sides.items()
    ]


def tuned(rows: Dataset, out: Path, flags: str) -> list[str]:
    """Return the wall and processor time of the whole command, unless the model is there."""
    if out.exists():
        return ["kept", "kept"]
    before = os.times()
    seconds = hotdist("tune", rows.url, "--out", out, *shlex.split(flags))["wall_seconds"]
    used = sum(os.times()[2:4]) - sum(before[2:4])
    return [f"{seconds:.0f} s", f"{used:.0f} s"]


def measure(name: str, corpus: Corpus, args: argparse.Namespace, scratch: Path) -> list[object]:
    folder = args.keep or scratch
    sides, out = ingested(name, corpus, args, folder), folder / f"{name}.hotdist"
    times, model = tuned(sides[0], out, args.tune), Model.load(out)
    error = evaluate(model, sides[1])["error"]
    print(f"{name}: {error:.2%} by {model.training['leaderboard'][0]['name']}", flush=True)

    options = corpus.reading | corpus.peers_features | {"text_rules": "scikit-learn"}
    usual = ingest(args.folder / corpus.train, scratch / "usual", **options).featurizer
    featurizers = {"usual": usual, "same": model.featurizer, "hiclass": usual}
    if embedding := sides[0].featurizer.embedding:
        featurizers["embedding"] = replace(usual, kinds={"embedding": embedding}, weights={})
    errors = dict.fromkeys(args.peers, "-")
    for peer in errors.keys() & featurizers.keys():
        rows = [rows_as(featurizers[peer], side) for side in sides]
        if peer == "same" and model.scorer.input_map.kernel:
            rows = [(model.scorer.input_map.apply(features), paths) for features, paths in rows]
        pecos = scratch if name == "wordnet" else None
        errors[peer] = hiclass_error(*rows) if peer == "hiclass" else peer_error(*rows, args, pecos)
    return [f"{error:.2%}", *errors.values(), *times]


def by_workers(name: str, corpus: Corpus, args: argparse.Namespace, scratch: Path) -> list[object]:
    """With no limit of time, both try the same candidates. The times are of the whole command."""
    words = "tune", ingested(name, corpus, args, scratch)[0].url, "--out", scratch / "model"
    flags = "--overwrite", "--budget-seconds", 1e6, "--threads", 1, "--workers"
    one, two = runs = [hotdist(*words, *flags, workers) for workers in (1, 2)]
    tried = [{entry["name"] for entry in run["leaderboard"]} for run in runs]
    return [
        *(f"{run['wall_seconds']:.1f} s" for run in runs),
        f"{one['wall_seconds'] / two['wall_seconds']:.2f}",
        f"{one['search_seconds'] / two['search_seconds']:.2f}",
        "yes" if tried[0] == tried[1] else "no",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--corpus", action="append", choices=corpora(Path()))
    parser.add_argument("--encoder", help="for the corpora of text")
    parser.add_argument("--tune", default="", metavar="FLAGS", help="more flags for hotdist tune")
    parser.add_argument("--keep", type=Path, help="keep datasets and models here, and reuse them")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS)[:3])
    parser.add_argument("--c", type=float, nargs="+", default=[0.3, 1, 3, 10], help="LinearSVC's")
    parser.add_argument("--pecos", metavar="PYTHON", help="the interpreter that has PECOS")
    parser.add_argument("--two-workers", action="store_true", help="time two workers against one")
    args = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    heads = ["hotdist tune", *(PEERS[peer] for peer in args.peers), "Tuning", "Its CPU time"]
    title, run = "Test error", measure
    if args.two_workers:
        heads = ["One worker", "Two", "Speed-up", "Of the search alone", "Same candidates"]
        title, run = "Tuning on workers of one thread", by_workers
    rows: list[list[object]] = [["", *heads]]
    for name, corpus in corpora(args.folder).items():
        if name in (args.corpus or [name]):
            with tempfile.TemporaryDirectory(prefix="hotdist-benchmark-") as scratch:
                rows.append([name, *run(name, corpus, args, Path(scratch))])
            print(*rows[-1], flush=True)
    print_table(f"{title}; {describe_machine()}", rows)


if __name__ == "__main__":
    main()
