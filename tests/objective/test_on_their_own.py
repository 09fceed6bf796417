"""RDA and the orthogonality penalty, each used alone."""

import numpy as np
import pytest

from hotdist import HotdistError, OrthogonalPenalty, Taxonomy, minimize_rda
from tests.training.problems import random_taxonomy

TARGET = np.array([3.0, -0.2, 0.7, -5.0])


def distance(point):
    return np.abs(point - TARGET).sum(), np.sign(point - TARGET)


@pytest.mark.parametrize("averaging", ["line-search", "uniform"])
def test_rda_brackets_a_minimum_known_in_closed_form(averaging):
    best = np.clip(TARGET, -2, 2)
    least = distance(best)[0] + best @ best / 4
    found = minimize_rda(distance, 0.5, np.zeros(4), tol=0.005, averaging=averaging)
    assert found.converged
    assert all(each.lower <= least + 1e-9 <= each.upper + 2e-9 for each in found.history)
    np.testing.assert_allclose(found.point, best, atol=0.1)


def test_rda_takes_any_strongly_convex_regulariser():
    class ElasticNet:
        modulus = 0.5

        def value(self, point):
            return 0.25 * point @ point + 0.4 * np.abs(point).sum()

        def minimizer(self, slope):
            return -np.sign(slope) * np.maximum(np.abs(slope) - 0.4, 0) / 0.5

    best = np.clip(TARGET, -1.2, 1.2)
    found = minimize_rda(distance, ElasticNet(), np.ones(4), tol=1e-3)
    assert found.converged
    assert found.lower <= distance(best)[0] + ElasticNet().value(best) <= found.upper + 1e-9


def test_the_penalty_follows_its_formula():
    penalty = OrthogonalPenalty(Taxonomy([["a", "x"], ["b"]]), alpha=0.5, diagonal="subtree")
    a, b, x = np.array([[1.0, 2.0], [0.0, 3.0], [1.0, -2.0]])
    expected = (2 * a @ a + b @ b + x @ x) / 2 + 0.5 * abs(a @ x)
    assert penalty.value(np.column_stack([a, b, x])) == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(8))
def test_the_penalty_is_as_convex_as_it_says(seed):
    random = np.random.default_rng(seed)
    taxonomy = random_taxonomy(random, 10)
    penalty = OrthogonalPenalty(taxonomy, diagonal="ones")
    paths = taxonomy.paths[1:]
    related = np.array([[u != v and u == v[: len(u)] for v in paths] for u in paths])
    comparison = np.eye(10) - penalty.alpha * (related | related.T)
    assert penalty.modulus == pytest.approx(np.linalg.eigvalsh(comparison)[0])
    for here, there in random.normal(size=(50, 2, 3, 10)):
        step = there - here
        under = penalty.value(here) + np.vdot(penalty.subgradient(here), step)
        assert penalty.value(there) >= under + penalty.modulus * np.vdot(step, step) / 2 - 1e-9


@pytest.mark.parametrize(
    ("k", "reason"),
    [
        (np.eye(2), "shape"),
        ([[1, 0, 2], [0, 1, 0], [2, 0, 1]], "convexity limit"),
        ([[1, 0.1, 0], [0.1, 1, 0], [0, 0, 1]], "neither is an ancestor"),
        ([[1, 0, 0.1], [0, 1, 0], [0, 0, 1]], "symmetric"),
    ],
)
def test_a_faulty_k_is_refused(k, reason):
    with pytest.raises(HotdistError, match=reason):
        OrthogonalPenalty(Taxonomy([["a", "x"], ["b"]]), k=k)
