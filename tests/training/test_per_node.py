"""`per-node` as tasks, against its definition and against the whole tree solved in rounds."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hotdist import ingest, train
from hotdist.execution import InlineRunner, WorkerResources
from hotdist.objective.branches import split_into_branches
from hotdist.objective.tree import ColumnTree
from hotdist.solvers import survey
from hotdist.training import per_node, tasks
from tests.training.problems import random_sample, random_taxonomy
from tests.training.reference import objective

OPTIMA = Path(__file__).parents[1] / "fixtures/optima"


class TwoWorkers(InlineRunner):
    def __init__(self, memory=10**10):
        super().__init__(1)
        self.memory = memory

    @property
    def workers(self):
        return [WorkerResources(1, 0, self.memory)] * 2


@pytest.fixture(autouse=True, scope="module")
def small_branches():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(per_node, "LEAST_BRANCH_WORK", 0)
        patch.setattr(per_node, "_BRANCHES", 3)
        patch.setattr(tasks, "LEAST_TASK_WORK", 0)
        patch.setattr(survey, "_ALWAYS_DENSE", 0)
        yield


def as_tasks(data, out=None, cluster=None, **options):
    seen, options = [], {"method": "per-node", "calibrate": False} | options
    model = train(data, out, cluster=cluster or TwoWorkers(), on_round=seen.append, **options)
    assert seen[-1].round == seen[-1].tasks
    return model


@given(st.integers(0, 1000), st.floats(0, 200))
def test_branches_cover_each_sibling_group_once(seed, most):
    taxonomy = random_taxonomy(np.random.default_rng(seed), 150)
    tree = ColumnTree.grow(taxonomy, np.ones(len(taxonomy), int), True)
    branches = list(split_into_branches(tree, np.ones(len(tree)), most))
    assert sorted(np.concatenate([each.columns for each in branches])) == list(range(len(tree)))
    for branch in branches:
        parents = np.unique(tree.parents[branch.columns])
        assert np.isin(tree.parents, parents).sum() == len(branch.columns)
        assert len(branch.columns) <= most or len(parents) == 1
        assert len(branch.tree(tree).group_starts) - 1 == len(parents) + bool(len(branch.joints))


@settings(max_examples=12)
@given(st.integers(0, 1000), st.sampled_from(["leaf", "partial"]), st.sampled_from([10**10, 100]))
def test_summed_bounds_are_those_of_the_whole_problem(seed, inner_labels, memory):
    sample = random_sample(seed, rows=80, features=12, nodes=8 + seed % 30)
    data = sample.data(inner_labels=inner_labels)
    model = as_tasks(data, cluster=TwoWorkers(memory), C=2)
    whole = train(data, cluster=InlineRunner(), method="per-node", calibrate=False, C=2).training
    found = model.training
    exact = objective(model, sample.features, sample.labels, 2 * sample.weights.astype(float))
    assert found["upper"] == pytest.approx(exact, rel=1e-6)
    assert found["lower"] <= min(whole["upper"], exact)
    assert found["converged"]


@pytest.mark.parametrize(("solver", "tol"), [("dual", 1e-4), ("rda", 0.1)])
@pytest.mark.parametrize("tree", ["ragged", "two-level"])
def test_known_optima_are_bracketed(tree, solver, tol, tmp_path):
    rows, taxonomy = OPTIMA / tree / "rows.libsvm", str(OPTIMA / tree / "taxonomy.txt")
    data = ingest(rows, tmp_path / "data", taxonomy=taxonomy, cluster=InlineRunner())
    cases = json.loads((OPTIMA / tree / "optima.json").read_text())["cases"]
    case = next(each for each in cases if each["method"] == "per-node")
    found = as_tasks(data, C=case["C"], bias=False, solver=solver, tol=tol).training
    assert found["lower"] <= case["optimum"] * (1 + 2e-5)
    assert found["upper"] >= case["optimum"] * (1 - 2e-5)
    assert found["gap"] <= tol


def test_it_calibrates_and_keeps_an_absolute_gap_on_worker_processes(two_workers):
    data = random_sample(1, rows=200, nodes=20).data()
    model = as_tasks(data, cluster=two_workers, calibrate=True, absolute_gap=0.5)
    assert model.head.rows
    assert model.training["upper"] - model.training["lower"] <= 0.5


def test_branches_without_weight_or_features_are_solved_at_zero():
    sample = random_sample(3, rows=90, nodes=25)
    tops = np.array([sample.taxonomy.paths[label][0] for label in sample.labels])
    sample.features = sample.features.multiply((tops != "b")[:, None]).tocsr()
    sample.features.eliminate_zeros()
    model = as_tasks(sample.data(), class_weight={"a": 0}, bias=False)
    exact = objective(model, sample.features, sample.labels, sample.weights * (tops != "a"))
    assert model.training["upper"] == pytest.approx(exact, rel=1e-6)
    assert model.training["converged"]


def test_its_multipliers_start_a_later_run_at_its_lower_bound():
    sample = random_sample(2, rows=300, nodes=25)
    earlier = as_tasks(sample.data(), tol=1e-3)
    warm = sample.train(method="per-node", warm_start=earlier, max_rounds=1).training
    assert warm["lower"] == pytest.approx(earlier.training["lower"], rel=1e-3)


def test_a_run_that_ran_out_goes_on_with_more_rounds(tmp_path, caplog):
    data, out = random_sample(4, rows=200, nodes=25).data(), tmp_path / "model"
    assert not as_tasks(data, out, max_rounds=2).training["converged"]
    assert "did not converge in 2 rounds" in caplog.text
    assert as_tasks(data, out, cluster=InlineRunner(), resume=True).training["converged"]
    assert list(tmp_path.iterdir()) == [out]
