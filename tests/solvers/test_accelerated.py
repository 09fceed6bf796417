"""Accelerated RDA: its smoothed planes, and that nothing in it depends on workers or rows."""

import pickle
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hotdist import train
from hotdist.execution import InlineRunner
from hotdist.execution.inline import InlineBlocks
from hotdist.kernels.panels import PackedWeights
from hotdist.kernels.smoothing import SHIFT
from hotdist.solvers import jobs
from hotdist.solvers.rda.accelerated import AcceleratedSolver, SmoothedPlanes
from hotdist.solvers.rounds import run_rounds
from hotdist.training import calibrating
from tests.training import reference
from tests.training.problems import (
    METHOD_NAMES,
    loaded_with,
    random_sample,
    sparse_panels,
    wordy_sample,
)

pytestmark = pytest.mark.kernels


def slacks_of(method, parents, column):
    """For each of a row's slacks, its constraints: Δ, and the signs of the columns' scores."""
    path, unit = reference.path_of(parents, column), np.eye(len(parents))
    if method.startswith("path"):
        leaves = np.setdiff1d(np.arange(len(parents)), [*parents, column])
        signs = [unit[path].sum(0) - unit[reference.path_of(parents, u)].sum(0) for u in leaves]
        return [[(abs(b).sum() / 2 if method == "path-loss" else 1, b) for b in signs]]
    levels = [
        [(1, unit[v] - unit[u]) for u in np.flatnonzero(parents == parents[v]) if u != v]
        for v in path
    ]
    return levels if method == "per-node" else [[each for level in levels for each in level]]


def projected(point):
    """The nearest point of {a ≥ 0, Σ a ≤ 1}, by sorting."""
    cuts = (np.cumsum(np.sort(point)[::-1]) - 1) / np.arange(1, len(point) + 1)
    return np.maximum(point - max(cuts.max(), 0), 0)


@given(
    st.integers(0, 10_000),
    st.integers(2, 30),
    st.sampled_from(["orthogonal", "per-node", "path-01", "path-loss"]),
    st.sampled_from([3.0, 0.3, 0.01]),
)
def test_the_compiled_plane_equals_the_plain_one(seed, nodes, method, mu):
    sample, random = random_sample(seed, nodes=nodes), np.random.default_rng(seed)
    plan, loading = loaded_with(sample, method=method, C=2)
    with loading as loaded:
        loss, tree = loaded.problem(plan, None).loss, plan.tree
        weights = random.normal(size=(len(tree), loaded.input_map.width)).astype(np.float32)
        job = SmoothedPlanes(
            loss, 1, PackedWeights.pack(weights.ravel(), loss.panels), mu, True, False
        )
        found = loaded.blocks.run(job, {})
        rows = loaded.input_map.apply(sample.features).toarray().astype(float)
    hinge, linear, sums = 0, 0, np.zeros(weights.shape)
    columns = tree.label_columns(len(sample.taxonomy))[sample.labels]
    for row, column, cost in zip(rows, columns, 2.0 * sample.weights, strict=True):
        for constraints in filter(None, slacks_of(method, tree.parents, column)):
            margins, signs = map(np.array, zip(*constraints, strict=True))
            gains = margins - signs @ weights @ row
            multipliers = cost * projected(gains / mu + SHIFT)
            hinge += cost * max(gains.max(), 0)
            linear += multipliers @ margins
            sums += np.outer(multipliers @ signs, row)
    assert found.totals.loss == pytest.approx(hinge, rel=1e-5)
    assert found.totals.linear == pytest.approx(linear, abs=1e-4 / mu)
    np.testing.assert_allclose(found.totals.sums, sums.ravel(), atol=1e-5 / mu)
    height = found.totals.linear - found.totals.sums @ weights.ravel()
    assert found.height == pytest.approx(height, abs=1e-3)


def assert_closes_on_the_dual_solvers_optimum(sample, **options):
    exact = sample.train(tol=1e-4, **options).training
    found = sample.train(solver="rda", max_rounds=400, **options).training
    assert found["converged"]
    for played in found["history"]:
        assert played["lower"] <= exact["upper"]
        assert played["upper"] >= exact["lower"] * (1 - 1e-6)


@pytest.mark.parametrize("method", METHOD_NAMES)
@pytest.mark.parametrize(
    "options",
    [
        {"class_weight": "balanced", "C": 10},
        {"kernel": "rbf", "landmarks": 50},
        {"average_loss": True, "bias": False},
    ],
    ids=str,
)
def test_it_serves_every_method(method, options):
    sample = random_sample(4, rows=300, nodes=12)
    assert_closes_on_the_dual_solvers_optimum(sample, method=method, **options)


@pytest.mark.parametrize(
    "options",
    [
        pytest.param({"method": "multitask", "beta": 100}, marks=pytest.mark.slow),
        {"method": "path-01", "sharing": 0.01},
        {"diagonal": "subtree"},
    ],
    ids=str,
)
@pytest.mark.parametrize("panels", [nullcontext, sparse_panels])
def test_siblings_may_have_very_different_penalties(options, panels):
    with panels():
        assert_closes_on_the_dual_solvers_optimum(wordy_sample(5, rows=200), **options)


@pytest.mark.parametrize("C", [1e-7, 1e-9])
def test_a_tiny_c_converges(C):
    assert_closes_on_the_dual_solvers_optimum(random_sample(2, rows=60), C=C)


def test_steps_that_run_away_are_taken_back():
    sample = random_sample(6, rows=300)
    exact = sample.train(tol=1e-4).training
    plan, loading = loaded_with(sample, solver="rda", max_rounds=200)
    with loading as loaded:
        solver = AcceleratedSolver(loaded.problem(plan, None), loaded.blocks, plan.stopping)
        solver.schedule = replace(solver.schedule, lipschitz=1e-6)
        solver.play_round()
        wild = solver.state().own["query"]
        solver.play_round()
        assert wild.any()
        assert not solver.state().own["query"].any()
        assert run_rounds(solver.play_round, solver.bounds, plan.stopping)
    assert solver.bounds.lower <= exact["upper"]


class Streaming(InlineRunner):
    def place(self, source, working_bytes, blocks=None):
        with super().place(source, working_bytes, blocks) as placed:
            streamed = [replace(x, resident={}, streamed=[*x.resident]) for x in placed.blocks]
        return nullcontext(InlineBlocks(streamed))


def test_blocks_threads_and_streaming_change_no_round(monkeypatch):
    monkeypatch.setattr(jobs, "_NONZEROS_PER_THREAD", 1)
    data = random_sample(7, rows=3000, features=20, nodes=12).data(shards=6)

    def bounds(cluster, **options):
        model = train(data, cluster=cluster, solver="rda", calibrate=False, **options)
        return [(each["lower"], each["upper"]) for each in model.training["history"]]

    alone = bounds(InlineRunner(1))
    for other in bounds(InlineRunner(4)), bounds(InlineRunner(1), blocks=5), bounds(Streaming(2)):
        np.testing.assert_allclose(other, alone, rtol=1e-3)


def test_what_reaches_the_coordinator_does_not_grow_with_the_rows(monkeypatch):
    monkeypatch.setattr(calibrating, "_MOST_ROWS", 40)
    run, sizes = InlineBlocks.run, []

    def measured(*arguments):
        sizes.append(len(pickle.dumps(total := run(*arguments))))
        return total

    def largest_result(rows, solver):
        sizes.clear()
        model = random_sample(8, rows=rows, features=100).train(solver=solver, calibrate=True)
        assert model.calibration_rows
        return max(sizes)

    monkeypatch.setattr(InlineBlocks, "run", measured)
    assert largest_result(20_000, "rda") < 1.5 * largest_result(2000, "rda")
    assert largest_result(20_000, "dual") > 3 * largest_result(2000, "dual")
