"""A model inside a service: one text, the file, calibration, start-up, and a large tree's top 5.

    python -m benchmarks.serving FOLDER [--part NAME] [--keep FOLDER]

FOLDER holds the corpora as docs/benchmarks.md lists them.
"""

import argparse
import csv
import lzma
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path

import numpy as np
import scipy.sparse as sp

import hotdist
from benchmarks.measuring import describe_machine, median_seconds, print_table
from hotdist import Model, Taxonomy
from hotdist.features.union import FeatureUnion
from hotdist.model.input_map import InputMap
from hotdist.model.layout import Layout
from hotdist.model.path_head import fit_path_head
from hotdist.model.scorer import Scorer
from hotdist.objective.tree import ColumnTree

Lines = Iterator[tuple[str, str]]

OWN_SOURCE = Path(hotdist.__file__).parents[1]
FIRST_ANSWER = "import sys, hotdist; hotdist.Model.load(sys.argv[1]).predict(['pizza delivery'])"
BINS = 15  # as in `hotdist evaluate`


@dataclass
class Naics:
    folder: Path
    scratch: Path

    def rows(self, side: str) -> tuple[list[str], list[str]]:
        with lzma.open(self.folder / f"2007-{side}.csv.xz", "rt", newline="") as file:
            rows = list(csv.DictReader(file))
        return [row["text"] for row in rows], [row["code"] for row in rows]

    def python(self, *words: object) -> None:
        command, paths = [sys.executable, *map(str, words)], {"PYTHONPATH": str(OWN_SOURCE)}
        subprocess.run(
            command, cwd=self.scratch, env=os.environ | paths, capture_output=True, check=True
        )

    def trained(self, name: str, *flags: str) -> Path:
        out = self.scratch / f"{name}.hotdist"
        if not out.exists():
            rows, tree = self.folder / "2007-train.csv.xz", self.folder / "2007-taxonomy.csv"
            words = [rows, "--taxonomy", tree, "--label-column", "code", "--out", out, *flags]
            self.python("-m", "hotdist", "train", *words)
        return out

    @cached_property
    def model(self) -> Model:
        return Model.load(self.trained("default"))

    def are_right(self, paths: list[str]) -> np.ndarray:
        return np.array([path.rpartition("/")[2] for path in paths]) == self.rows("test")[1]


def microseconds_each(ask: Callable[[object], object], items: list[object]) -> float:
    return median_seconds(lambda: [ask(item) for item in items]) / len(items) * 1e6


def one_text(naics: Naics) -> Lines:
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.pipeline import make_pipeline, make_union
    from sklearn.svm import LinearSVC

    words = TfidfVectorizer(sublinear_tf=True, ngram_range=(1, 2))
    characters = TfidfVectorizer(sublinear_tf=True, analyzer="char_wb", ngram_range=(2, 5))
    # How far it is trained does not change the time of an answer.
    peer = make_pipeline(make_union(words, characters), LinearSVC(tol=1)).fit(*naics.rows("train"))
    texts: list[object] = [[text] for text in naics.rows("test")[0][::10]]
    theirs, ours = (microseconds_each(each.predict, texts) for each in (peer, naics.model))
    yield "One text, the same features and LinearSVC", f"{theirs:,.0f} µs"
    yield "One text, hotdist", f"{ours:,.0f} µs, {theirs / ours:.1f} times as fast"
    ranked = microseconds_each(lambda text: naics.model.top_k(text, 5), texts)
    yield "One text's top 5", f"{ranked:,.0f} µs"


def file_size(naics: Naics) -> Lines:
    for name, flags in {"default": [], "unpruned": ["--prune", "0"]}.items():
        path = naics.trained(name, *flags)
        error = 1 - naics.are_right(Model.load(path).predict(naics.rows("test")[0])).mean()
        yield f"The {name} model", f"{path.stat().st_size / 1e6:.2f} MB, {error:.2%} errors"


def calibration(naics: Naics) -> Lines:
    """A test set of this size shows some error even for true probabilities, so give that too."""
    answers = naics.model.answers(naics.rows("test")[0], probability=True)
    probabilities = np.array([answer["probability"] for answer in answers])
    bins = np.minimum(probabilities * BINS, BINS - 1).astype(int)

    def error(right: np.ndarray) -> float:
        return float(np.abs(np.bincount(bins, right - probabilities)).sum() / len(probabilities))

    found = error(naics.are_right([answer["prediction"] for answer in answers]))
    draws = np.random.default_rng(0).random((1000, len(probabilities))) < probabilities
    low, middle, high = np.quantile([*map(error, draws)], [0.05, 0.5, 0.95])
    yield "Calibration error", f"{found:.4f}"
    yield "The same for true probabilities", f"{middle:.4f}; 90% within {low:.4f} to {high:.4f}"


def coding(naics: Naics) -> Lines:
    test = naics.folder / "2007-test.csv.xz"
    precise = {"precision": 0.95}
    for options in ({"confidence": 0.95, "min_depth": 5}, precise, precise | {"min_depth": 1}):
        for step in hotdist.evaluate(naics.model, test, **options)["by_depth"]:
            yield (
                f"{options}, depth {step['depth']}",
                "{coverage:.1%} of rows, {accuracy:.1%} right".format(**step),
            )


def start_up(naics: Naics) -> Lines:
    path = naics.trained("default")
    seconds = median_seconds(lambda: naics.python("-c", FIRST_ANSWER, path))
    yield "From starting Python to the first answer", f"{seconds:.2f} s"


def generated_model(n_rows: int) -> tuple[Model, sp.csr_array, np.ndarray]:
    """Ten children a node, five levels deep. Each node has a word, which its rows mostly have."""
    taxonomy, rng = Taxonomy(product("0123456789", repeat=5)), np.random.default_rng(0)
    tree = ColumnTree.grow(taxonomy, taxonomy.is_leaf.astype(int), predict_inner=False)
    size, common = len(tree), 20  # every node also has a small weight for each common word
    noise = sp.csr_array(rng.normal(size=(size, common)) / 15)
    weights = sp.hstack([sp.eye_array(size), noise], dtype=np.float32)
    input_map = InputMap(np.arange(size + common, dtype=np.int32), bias=False)
    scorer = Scorer.from_matrix(Layout.of_tree(tree, "descent"), input_map, weights)
    leaves = rng.choice(tree.leaves, n_rows)
    own = scorer.layout.paths[leaves]
    own.data *= rng.random(own.nnz) < 0.8
    shared = sp.csr_array(rng.random((n_rows, common)) < 0.3)
    rows, labels = sp.hstack([own, shared], format="csr", dtype=np.float32), tree.nodes[leaves]
    model = Model(
        taxonomy=taxonomy,
        scorer=scorer,
        featurizer=FeatureUnion.for_vectors(size + common),
        inner_labels="leaf",
        training={},
        head=fit_path_head(scorer, rows, labels, np.ones(n_rows)),
    )
    return model, rows, labels


def large_tree(_: Naics) -> Lines:
    model, rows, labels = generated_model(2000)
    error = np.mean(np.array(model.taxonomy.names)[labels] != model.predict(rows))
    yield "A generated model", f"{len(model.taxonomy) - 1:,} nodes, {error:.0%} errors"
    alone: list[object] = [rows[[row]] for row in range(200)]
    for name, beam in {"exact": None, "by a beam of 5": 5}.items():

        def ask(some: object, beam: int | None = beam) -> object:
            return model.top_k(some, 5, beam=beam)

        each, batched = microseconds_each(ask, alone), microseconds_each(ask, [rows]) / len(labels)
        yield f"Its top 5, {name}", f"{each:,.0f} µs for one row, {batched:,.0f} µs in a batch"
    yield "Every node's probability", f"{microseconds_each(model.probabilities, alone[:3]):,.0f} µs"


PARTS = {
    "text": one_text,
    "size": file_size,
    "calibration": calibration,
    "coding": coding,
    "start": start_up,
    "large": large_tree,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--part", action="append", choices=PARTS)
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep and reuse models here")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="hotdist-benchmark-") as temporary:
        scratch = (args.keep or Path(temporary)).resolve()
        scratch.mkdir(parents=True, exist_ok=True)
        naics = Naics(args.folder.resolve() / "naics", scratch)
        lines = [line for name in args.part or PARTS for line in PARTS[name](naics)]
    print_table(f"NAICS 2007 at the defaults, and a generated tree; {describe_machine()}", lines)


if __name__ == "__main__":
    main()
