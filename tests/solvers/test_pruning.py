"""Default pruning keeps the answers, wherever the gap has room for weights that decide them."""

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.preprocessing import normalize

from hotdist import Taxonomy, evaluate, train
from hotdist.execution import InlineRunner
from tests.training.problems import METHOD_NAMES, Sample, tasks_in_rounds

ROWS, CLASSES = 1200, 60


def texts(weight=1.0):
    """Each row has four common words, and two of the six of its class."""
    random, classes = np.random.default_rng(0), np.arange(ROWS) % CLASSES
    own = 20 + 6 * classes[:, None] + random.integers(6, size=(ROWS, 2))
    words = np.hstack([random.integers(20, size=(ROWS, 4)), own])
    counts = sp.csr_array((np.ones(words.size), (np.arange(ROWS).repeat(6), words.ravel())))
    paths = [(f"{number // 10}", f"{number:02}") for number in range(CLASSES)]
    taxonomy = Taxonomy(paths)
    labels = np.array([taxonomy.index[path] for path in paths], np.int32)[classes]
    features = sp.csr_array(normalize(counts), dtype=np.float32)
    return Sample(taxonomy, features, labels, np.full(ROWS, weight, np.float32))


def cost_of_pruning(sample, **options):
    truth, errors = np.array(sample.taxonomy.names)[sample.labels], []
    for prune in (None, 0):
        model = sample.train(prune=prune, threads=1, **options)
        assert model.training["converged"]
        errors.append(np.mean(model.predict(sample.features) != truth))
    assert errors[1] < 0.5
    return errors[0] - errors[1]


@pytest.mark.parametrize(
    ("weight", "options"),
    [
        (1, {"average_loss": True}),
        (1 / ROWS, {}),
        (1, {"C": 1e-6}),
        (1, {"C": 1e-3, "bias": False}),
        (1, {"C": 1e-3, "group_size": 10}),
    ],
)
def test_one_vs_rest_under_a_strong_penalty(weight, options):
    assert cost_of_pruning(texts(weight), method="one-vs-rest", **options) < 0.005


def test_one_vs_rest_in_rounds_over_blocks():
    with tasks_in_rounds(blocks=2):
        assert cost_of_pruning(texts(), method="one-vs-rest", average_loss=True) < 0.005


@pytest.mark.parametrize("method", METHOD_NAMES)
def test_the_other_methods_with_a_wide_gap(method):
    assert cost_of_pruning(texts(), method=method, C=0.01, tol=0.5) < 0.005


@pytest.mark.slow
@pytest.mark.parametrize(
    ("corpus", "files", "options"),
    [
        ("clinc150", "{}.csv", {"method": "one-vs-rest", "average_loss": True}),
        ("clinc150", "{}.csv", {"method": "one-vs-rest", "C": 0.001}),
        ("clinc150", "{}.csv", {"method": "flat", "C": 0.01, "tol": 0.2}),
        ("imageclef07", "ImCLEF07A_{}.arff", {"C": 0.0001}),
    ],
)
def test_real_corpora(corpora, corpus, files, options):
    sides = ("train", "test") if corpus == "clinc150" else ("Train", "Test")
    source, test = (corpora / corpus / files.format(side) for side in sides)
    runner = InlineRunner(1)
    pruned, whole = (
        evaluate(train(source, cluster=runner, prune=prune, **options), test, cluster=runner)
        for prune in (None, 0)
    )
    assert pruned["error"] < whole["error"] + 0.005
