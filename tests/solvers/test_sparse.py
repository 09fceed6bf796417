"""Panels over supports, and pruning, against dense weights and the plain objective."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

from hotdist import Model, Taxonomy
from hotdist.solvers import pruning
from tests.training import reference
from tests.training.problems import Sample, sparse_panels, wordy_sample

pytestmark = pytest.mark.kernels

SPARSE_METHODS = ["orthogonal", "hierarchical", "multitask", "per-node"]


def true_objective(model, sample):
    costs = model.training["settings"]["C"] * sample.weights.astype(float)
    return reference.objective(model, sample.features, sample.labels, costs)


@given(
    st.integers(0, 10_000),
    st.integers(2, 25),
    st.sampled_from(SPARSE_METHODS),
    st.sampled_from([("dual", 1, 1000), ("dual", 3, 1000), ("dual", 1, 3), ("rda", 1, 30)]),
    st.booleans(),
)
def test_sparse_panels_solve_the_dense_problem(seed, nodes, method, run, bias):
    sample, (solver, blocks, rounds) = wordy_sample(seed, nodes), run
    options = {"method": method, "bias": bias, "tol": 1e-4}
    dense = sample.train(**options).training
    with sparse_panels():
        model = sample.train(**options, solver=solver, blocks=blocks, max_rounds=rounds)
    sparse = model.training
    assert sparse["upper"] == pytest.approx(true_objective(model, sample), rel=1e-9)
    assert max(sparse["lower"], dense["lower"]) <= min(sparse["upper"], dense["upper"])
    assert sparse["converged"] or rounds < 1000


@pytest.mark.slow
@pytest.mark.parametrize("method", ["orthogonal", "multitask"])
@pytest.mark.parametrize("averaging", ["accelerated", "line-search"])
def test_rda_closes_the_gap_on_sparse_panels(method, averaging):
    sample = wordy_sample(0)
    exact = sample.train(method=method, C=0.1, tol=1e-5).training
    with sparse_panels():
        found = sample.train(method=method, C=0.1, solver="rda", averaging=averaging).training
    assert found["converged"]
    assert found["lower"] <= exact["upper"]
    assert exact["lower"] <= found["upper"]


def test_a_group_holds_only_the_features_of_its_own_rows():
    sample = wordy_sample(1)
    with sparse_panels():
        scorer = sample.train(prune=0, bias=False).scorer
    rows, parents = scorer.input_map.apply(sample.features).toarray(), scorer.tree.parents
    columns = scorer.tree.label_columns(len(sample.taxonomy))[sample.labels]
    weights, checked = scorer.weights.toarray(), 0
    for column in np.flatnonzero(parents >= 0):
        below = [parents[column] in reference.path_of(parents, each) for each in columns]
        unused = ~rows[below].any(axis=0)
        if unused.mean() > 0.5:
            assert not weights[column, unused].any()
            checked += 1
    assert checked > 5


@pytest.mark.parametrize("solver", ["dual", "rda"])
def test_sparse_panels_resume_and_start_warm(solver, tmp_path):
    sample, out = wordy_sample(2), tmp_path / "model"
    exact = sample.train(tol=1e-5).training
    with sparse_panels():
        first = sample.train(out, solver=solver, max_rounds=4)
        warm = sample.train(solver="rda", warm_start=first, max_rounds=1).training
    # The checkpoint names its layout, so this run keeps it.
    resumed = sample.train(out, solver=solver, resume=True, max_rounds=30, prune=0)
    assert warm["upper"] == pytest.approx(first.training["upper"], rel=0.02)
    assert resumed.training["history"][:4] == first.training["history"]
    assert resumed.training["upper"] == pytest.approx(true_objective(resumed, sample), rel=1e-9)
    assert resumed.training["lower"] <= exact["upper"]


@pytest.mark.parametrize("sampled_rows", [100, 10_000])
def test_pruning_spends_the_room_in_the_gap_and_no_more(sampled_rows, monkeypatch, tmp_path):
    monkeypatch.setattr(pruning, "_SAMPLED_ROWS", sampled_rows)
    sample = wordy_sample(3, rows=400)
    whole, further = (sample.train(tol=0.05, threads=1, prune=least) for least in (0, 0.3))
    sample.train(tmp_path / "model", tol=0.05, threads=1)
    default = Model.load(tmp_path / "model")
    assert whole.scorer.weights.nnz > default.scorer.weights.nnz > further.scorer.weights.nnz
    assert default.training["converged"]
    assert np.abs(further.scorer.weights.data).min() >= 0.3
    for model in (whole, default, further):
        assert model.training["upper"] == pytest.approx(true_objective(model, sample), rel=1e-9)
    assert not further.training["converged"]


@pytest.mark.parametrize("method", ["path-loss", "orthogonal"])
@pytest.mark.parametrize(("length", "C"), [(1e3, 1), (1, 1e4), (1e6, 1)])
def test_upper_is_exact_where_rows_sit_on_their_margin_at_a_high_cost(method, length, C):
    random = np.random.default_rng(0)
    rows = random.normal(size=(60, 200)) * length / np.sqrt(200)
    taxonomy = Taxonomy([["a", "x"], ["a", "y"], ["b"]])
    labels = (2 + np.arange(60) % 3).astype(np.int32)
    sample = Sample(taxonomy, sp.csr_array(rows.astype(np.float32)), labels, np.ones(60, "f4"))
    model = sample.train(method=method, C=C, bias=False, max_rounds=100)
    assert model.training["upper"] == pytest.approx(true_objective(model, sample), rel=1e-6)
