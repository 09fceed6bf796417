from dataclasses import replace

import numpy as np
import pytest

from hotdist.model.choices import among_leaves
from hotdist.model.path_head import PathHead, fit_path_head
from tests.model.samples import KINDS, sample

each_kind = pytest.mark.parametrize("kind", KINDS)


def probabilities(case, head):
    runs = head.leaf_probabilities(case.model.scorer, case.features)
    return np.concatenate([run for _, run in runs])


def drawn_labels(case, head):
    tree, rng = case.model.scorer.tree, np.random.default_rng(0)
    below = probabilities(case, head).cumsum(axis=1)[:, :-1] < rng.random((len(case.rows), 1))
    return tree.nodes[tree.leaves[below.sum(axis=1)]]


def fitted(case, labels, weights=None):
    weights = np.ones(len(labels)) if weights is None else weights
    return fit_path_head(case.model.scorer, case.features[: len(labels)], labels, weights)


@each_kind
@pytest.mark.parametrize("scale", [1e-6, 1, 1e4])
@pytest.mark.parametrize("damping", [0, 0.5])
def test_fit_recovers_the_probabilities_that_drew_the_labels(kind, scale, damping):
    case, truth = sample(1, kind, rows=4000, bias=False), PathHead((2.5, 0.8), damping=damping)
    labels, expected = drawn_labels(case, truth), probabilities(case, truth)
    case = replace(case, rows=case.rows * scale)
    found = fitted(case, labels)
    assert found.rows == 4000
    assert found.damping == pytest.approx(damping, abs=0.12)
    assert np.abs(probabilities(case, found) - expected).max(axis=1).mean() < 0.02


@each_kind
def test_rows_without_weight_or_column_do_not_count(kind):
    case = sample(2, kind, rows=600)
    labels, weights = drawn_labels(case, PathHead()), np.ones(600)
    expected = fitted(case, labels[:200])
    weights[200:400], labels[400:] = 0, 0
    assert fitted(case, labels, weights) == expected


@each_kind
@pytest.mark.parametrize("rows", [0, 1, 3])
def test_a_few_right_rows_do_not_give_certainty(kind, rows):
    case = sample(3, kind, rows=1)
    case = replace(case, rows=case.rows.repeat(3, axis=0) / 10)
    found = fitted(case, np.full(rows, case.model.scorer.tree.nodes[case.choice(0)]))
    assert found.rows == rows
    assert not rows or 0.3 < probabilities(case, found).max() < 0.95


@each_kind
@pytest.mark.parametrize("seed", [4, 5])
@pytest.mark.parametrize("value", [0, 3e38])
def test_flat_or_overflowing_scores_still_give_probabilities(kind, seed, value):
    case = sample(seed, kind, rows=4, bias=False)
    labels = drawn_labels(case, PathHead())
    case.rows[: 1 if value else 4] = value
    np.testing.assert_allclose(probabilities(case, fitted(case, labels)).sum(axis=1), 1)


def test_batching_the_tail_of_many_leaves_hardly_moves_a_probability():
    scores = np.random.default_rng(0).normal(size=(20, 5000))
    choices = among_leaves(scores, np.zeros(20, int))
    assert len(choices.shortfalls) < 20 * 100
    exact = PathHead((2.0,)).log_softmax(scores)[:, 0]
    np.testing.assert_allclose(choices.logs(np.full(20, 2.0))[0], exact, atol=0.01)
