"""One contender of `benchmarks.peers`, in a process of its own so that its memory is its own."""

import json
import sys
import time
from typing import Any

import numpy as np
import scipy.sparse as sp

from benchmarks.measuring import all_rows, levels_of
from hotdist import Dataset, Model, train
from hotdist.execution import usable_cores


def liblinear(training: Dataset, test: Dataset) -> dict[str, Any]:
    from liblinear import liblinearutil

    features, labels = all_rows(training)
    problem = liblinearutil.problem(labels.astype(float), sp.csr_matrix(features, dtype=float))
    started = time.perf_counter()
    model = liblinearutil.train(problem, "-s 4 -c 1 -q")
    seconds = time.perf_counter() - started
    del problem
    classes = np.array(model.get_labels())
    weights = np.ctypeslib.as_array(model.w, (model.get_nr_feature(), len(classes)))
    objective = float(np.sum(weights**2)) / 2
    for first in range(0, len(labels), 50_000):
        scores = features[first : first + 50_000, : len(weights)] @ weights
        is_true = labels[first : first + 50_000, None] == classes
        objective += float(np.sum((scores + ~is_true).max(axis=1) - scores[is_true]))
    test_features, paths = _test_rows(test, len(weights))
    predicted = classes[(test_features @ weights).argmax(axis=1)]
    error = _error([training.taxonomy.paths[node] for node in predicted], paths)
    return {"solve_seconds": seconds, "upper": objective, "error": error}


def hiclass(training: Dataset, test: Dataset) -> dict[str, Any]:
    from hiclass import LocalClassifierPerParentNode
    from sklearn.linear_model import LogisticRegression

    features, labels = all_rows(training)
    levels = levels_of(training.taxonomy.paths)[labels]
    model = LocalClassifierPerParentNode(LogisticRegression(C=10), n_jobs=usable_cores())
    started = time.perf_counter()
    model.fit(sp.csr_matrix(features), levels)
    seconds = time.perf_counter() - started
    test_features, paths = _test_rows(test, features.shape[1])
    predicted = [tuple(filter(None, row)) for row in model.predict(sp.csr_matrix(test_features))]
    return {"solve_seconds": seconds, "error": _error(predicted, paths)}


def flat(training: Dataset, test: Dataset, target: str) -> dict[str, Any]:
    """Stop in the first round whose objective is no worse than `target`."""
    options = {"method": "flat", "bias": False, "tol": 1e-6, "calibrate": False}
    model = train(training, on_round=lambda played: played.upper <= float(target), **options)
    return model.summary() | {"error": error_of(model, test)}


def error_of(model: Model, test: Dataset) -> float:
    features, paths = _test_rows(test, model.featurizer.n_features)
    nodes = model.scorer.tree.nodes[model.scorer.predict_columns(features)]
    return _error([model.taxonomy.paths[node] for node in nodes], paths)


def _test_rows(test: Dataset, width: int) -> tuple[sp.csr_array, list[tuple[str, ...]]]:
    features, labels = all_rows(test)
    features.resize(len(labels), width)
    return features, [test.taxonomy.paths[node] for node in labels]


def _error(predicted: list[Any], paths: list[Any]) -> float:
    return float(np.mean([one != other for one, other in zip(predicted, paths, strict=True)]))


if __name__ == "__main__":
    name, *urls = sys.argv[1:4]
    contender: Any = {"liblinear": liblinear, "hiclass": hiclass, "flat": flat}[name]
    print(json.dumps(contender(*map(Dataset.open, urls), *sys.argv[4:])))
