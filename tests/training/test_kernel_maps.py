"""Nyström maps against the exact kernel machine."""

import numpy as np
import pytest
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.svm import SVC

from hotdist import Model, Taxonomy, train
from tests.training.problems import Sample, random_sample

pytestmark = pytest.mark.kernels

KERNELS = {"rbf": {"gamma": 2.0}, "poly": {"gamma": 0.5, "degree": 3}}


def exact_kernel(kind, left, right):
    return pairwise_kernels(
        left.toarray().astype(float), right.toarray().astype(float), kind, **KERNELS[kind]
    )


@pytest.mark.parametrize("kind", KERNELS)
def test_with_every_row_a_landmark_the_map_gives_the_kernel(kind, tmp_path):
    sample, new = random_sample(0), random_sample(1).features
    sample.train(tmp_path / "model", kernel=kind, **KERNELS[kind], bias=False, max_rounds=1)
    mapped = Model.load(tmp_path / "model").scorer.input_map.apply
    products = (mapped(new) @ mapped(sample.features).T).toarray()
    np.testing.assert_allclose(products, exact_kernel(kind, new, sample.features), atol=1e-3)


@pytest.mark.parametrize("kind", KERNELS)
def test_with_every_row_a_landmark_the_model_is_the_exact_machine(kind):
    """On two classes, w₁ − w₂ is LIBSVM's solution at twice the C.

    LIBSVM always fits an intercept. Adding each row's mirror image, with the other label, in the
    kernel's own space makes that intercept zero, and doubles the loss.
    """
    rows, new = random_sample(2, rows=60).features, random_sample(3).features
    signs = np.where(rows.toarray()[:, :2].prod(axis=1) > 0, 1, -1)
    labels = np.where(signs > 0, 1, 2).astype(np.int32)
    sample = Sample(Taxonomy([["a"], ["b"]]), rows, labels, np.ones(60, np.float32))
    model = sample.train(kernel=kind, **KERNELS[kind], C=3, bias=False, tol=1e-6, prune=0)
    gram, across = exact_kernel(kind, rows, rows), exact_kernel(kind, new, rows)
    peer = SVC(kernel="precomputed", C=3, tol=1e-8)
    peer.fit(np.block([[gram, -gram], [-gram, gram]]), np.append(signs, -signs))
    scores = model.scorer.scores(new)
    expected = peer.decision_function(np.hstack([across, -across]))
    np.testing.assert_allclose(scores[:, 0] - scores[:, 1], expected, atol=0.02)


def test_workers_map_their_own_rows(two_workers):
    sample, options = random_sample(4, rows=90), {"kernel": "rbf", "landmarks": 30, "tol": 1e-3}
    here = sample.train(**options)
    there = train(sample.data(), cluster=two_workers, **options)
    assert there.scorer.input_map.kernel.width == 30
    assert there.training["upper"] == pytest.approx(here.training["upper"], rel=2e-3)
