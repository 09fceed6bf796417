"""What must hold on any tree."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

from hotdist import Model
from hotdist.kernels.panels import PackedWeights, Panels
from hotdist.solvers import jobs
from hotdist.solvers.dual import DualSolver
from hotdist.solvers.rda.solver import Subgradient
from tests.training import reference
from tests.training.problems import METHOD_NAMES, loaded_with, random_sample

pytestmark = pytest.mark.kernels

seeds = st.integers(0, 10_000)
sizes = st.integers(2, 14)
options = st.fixed_dictionaries(
    {
        "method": st.sampled_from(METHOD_NAMES),
        "C": st.sampled_from([0.01, 0.5, 5.0]),
        "bias": st.booleans(),
        "diagonal": st.sampled_from(["ones", "subtree"]),
        "sharing": st.sampled_from([0.3, 1.0]),
        "beta": st.sampled_from([0.5, 1.0]),
    }
)


@given(seeds, sizes, options, st.sampled_from([1, 3]))
def test_the_solvers_intervals_overlap(seed, nodes, options, blocks):
    sample = random_sample(seed, nodes=nodes)
    dual = sample.train(**options, tol=1e-3, blocks=blocks).training
    rda = sample.train(**options, solver="rda", max_rounds=100).training
    assert dual["converged"]
    assert max(dual["lower"], rda["lower"]) <= min(dual["upper"], rda["upper"]) * (1 + 1e-6)


@pytest.mark.parametrize("solver", ["dual", "rda"])
@given(seed=seeds, nodes=sizes, options=options, rounds=st.integers(1, 12))
def test_the_upper_bound_is_the_objective_of_the_saved_model(
    tmp_path_factory, solver, seed, nodes, options, rounds
):
    sample, path = random_sample(seed, nodes=nodes), tmp_path_factory.mktemp("saved") / "model"
    if options["method"].startswith("path"):
        options = options | {"alpha": 0.05}
    sample.train(path, **options, solver=solver, max_rounds=rounds)
    model, costs = Model.load(path), options["C"] * sample.weights.astype(float)
    expected = reference.objective(model, sample.features, sample.labels, costs)
    assert model.training["upper"] == pytest.approx(expected, rel=1e-9)


@given(seeds, st.sampled_from([3, 14, 300]), st.sampled_from([8, 70_000]))
def test_the_compiled_pass_equals_the_scipy_one(seed, nodes, width):
    sample, random = random_sample(seed, rows=90, nodes=nodes), np.random.default_rng(seed)
    spread = np.sort(random.choice(width, 8, replace=False))[sample.features.indices]
    arrays = (sample.features.data, spread, sample.features.indptr)
    sample.features = sp.csr_array(arrays, shape=(90, width))
    task, loading = loaded_with(sample, method="orthogonal", C=2)
    with loading as loaded:
        tree, width = task.tree, loaded.input_map.width
        panels = Panels.dense(width, tree.group_starts)
        loss = replace(loaded.problem(task, None).loss, panels=panels)
        weights = random.normal(size=(width, len(tree))).astype(np.float32)
        packed = PackedWeights.pack(weights.T.ravel(), loss.panels)
        totals = loaded.blocks.run(Subgradient(loss, 1, packed), {})
        features = loaded.input_map.apply(sample.features).astype(float)
    columns = tree.label_columns(len(sample.taxonomy))[sample.labels]
    expected, slope = reference.sibling_pass(
        features, columns, 2.0 * sample.weights, tree.parents, weights.astype(float)
    )
    assert totals.loss == pytest.approx(expected, rel=1e-5)
    np.testing.assert_allclose(-totals.sums, slope.T.ravel(), atol=1e-5)


def test_racing_threads_leave_a_lower_bound_that_the_multipliers_prove(monkeypatch):
    monkeypatch.setattr(jobs, "_NONZEROS_PER_THREAD", 1)
    sample = random_sample(3, rows=6000, features=20, nodes=12)
    task, loading = loaded_with(sample, method="hierarchical", threads=8, bias=False)
    with loading as loaded:
        solver = DualSolver(loaded.problem(task, None), loaded.blocks, task.stopping)
        parents = task.tree.parents
        columns = task.tree.label_columns(len(sample.taxonomy))[sample.labels]
        features = loaded.input_map.apply(sample.features).toarray().astype(float)
        for _ in range(3):
            solver.play_round()
            coefficients, spent = np.zeros((6000, len(parents))), np.zeros(6000)
            for shard, part in solver.multipliers.items():
                for row, other, value in zip(2000 * shard + part.examples, *part[1:], strict=True):
                    path = reference.path_of(parents, columns[row])
                    (winner,) = (v for v in path if parents[v] == parents[other] and v != other)
                    assert value > 0
                    coefficients[row, [winner, other]] += value, -value
                    spent[row] += value
            assert np.all(spent <= sample.weights.astype(float) * (1 + 1e-12))
            proven = spent.sum() - np.sum((features.T @ coefficients) ** 2) / 2
            assert solver.dual == pytest.approx(proven, rel=1e-9)


@pytest.mark.parametrize("solver", ["dual", "rda"])
def test_a_seed_with_one_thread_gives_the_same_model(solver):
    sample = random_sample(5, rows=3000)
    settings = {"solver": solver, "threads": 1, "max_rounds": 6}
    first, again = (reference.weights_of(sample.train(seed=1, **settings)) for _ in range(2))
    assert np.array_equal(first, again)
    if solver == "dual":
        assert not np.array_equal(first, reference.weights_of(sample.train(seed=2, **settings)))


def test_a_linear_solution_lies_in_the_span_of_the_rows():
    sample = random_sample(1, rows=12, features=40)
    model = sample.train(tol=1e-6, bias=False, prune=0)
    rows = model.scorer.input_map.apply(sample.features).toarray().astype(float)
    weights = reference.weights_of(model)
    outside = weights - np.linalg.pinv(rows) @ rows @ weights
    assert np.linalg.norm(outside) < 2e-3 * np.linalg.norm(weights)
