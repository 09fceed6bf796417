"""Both solvers against optima that an independent convex solver found."""

import json
from pathlib import Path

import pytest

from hotdist import HotdistError, ingest, train
from hotdist.execution import InlineRunner

FOLDER = Path(__file__).parents[1] / "fixtures" / "optima"
KNOWN = {path.parent.name: json.loads(path.read_text()) for path in FOLDER.glob("*/optima.json")}
PRECISION = 2e-5  # of the stored optima


def cases(keep=lambda case: True):
    return [
        pytest.param(tree, case, id="-".join([tree, *map(str, list(case.values())[:3])]))
        for tree, known in sorted(KNOWN.items())
        for case in known["cases"]
        if keep(case)
    ]


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    folder = tmp_path_factory.mktemp("optima")
    return {
        (tree, shards): ingest(
            FOLDER / tree / "rows.libsvm",
            folder / f"{tree}-{shards}",
            taxonomy=FOLDER / tree / "taxonomy.txt",
            shards=shards,
            cluster=InlineRunner(),
        )
        for tree in KNOWN
        for shards in (1, 3)
    }


def solve(dataset, case, cluster=None, **options):
    """Train, and check that the bounds hold the optimum in every round."""
    settings = {name: value for name, value in case.items() if name != "optimum"}
    cluster = cluster or InlineRunner()
    model = train(dataset, cluster=cluster, bias=False, calibrate=False, **settings, **options)
    history = model.training["history"]
    assert max(each["lower"] for each in history) <= case["optimum"] * (1 + PRECISION)
    assert min(each["upper"] for each in history) >= case["optimum"] * (1 - PRECISION)
    return model.training


def relative_gap(training):
    return (training["upper"] - training["lower"]) / training["upper"]


@pytest.mark.parametrize("blocks", [1, 3])
@pytest.mark.parametrize(("tree", "case"), cases())
def test_the_dual_solver_closes_on_the_optimum(datasets, tree, case, blocks):
    training = solve(datasets[tree, 3], case, tol=1e-4, blocks=blocks)
    assert training["converged"]
    assert relative_gap(training) <= 1e-4


@pytest.mark.parametrize(
    ("averaging", "tol"),
    [("accelerated", 1e-3), pytest.param("line-search", 0.01, marks=pytest.mark.slow)],
)
@pytest.mark.parametrize(("tree", "case"), cases())
def test_rda_closes_on_the_optimum(datasets, tree, case, averaging, tol):
    training = solve(datasets[tree, 1], case, solver="rda", averaging=averaging, tol=tol)
    assert training["converged"]
    assert relative_gap(training) <= tol


ORTHOGONAL = cases(lambda case: case["method"] == "orthogonal")


@pytest.mark.slow
@pytest.mark.parametrize("solver", ["dual", "rda"])
@pytest.mark.parametrize(("tree", "case"), ORTHOGONAL)
def test_two_worker_processes_close_on_the_optimum(datasets, two_workers, tree, case, solver):
    training = solve(datasets[tree, 3], case, two_workers, solver=solver, blocks=2)
    assert training["converged"]
    assert relative_gap(training) <= 0.01


@pytest.mark.slow
@pytest.mark.parametrize(("tree", "case"), ORTHOGONAL)
def test_rda_on_two_worker_processes_keeps_in_step_with_one(datasets, two_workers, tree, case):
    options = {"solver": "rda", "max_rounds": 40}
    apart = solve(datasets[tree, 3], case, two_workers, **options)
    alone = solve(datasets[tree, 1], case, **options)
    for bound in ("lower", "upper"):
        assert apart[bound] == pytest.approx(alone[bound], rel=1e-4)


@pytest.mark.parametrize(("tree", "case"), cases(lambda case: case["C"] < 1)[::3])
def test_the_papers_averaging_keeps_true_bounds_and_improves(datasets, tree, case):
    training = solve(datasets[tree, 1], case, solver="rda", averaging="uniform", max_rounds=400)
    assert training["upper"] < training["history"][0]["upper"]


@pytest.mark.parametrize("diagonal", ["ones", "subtree"])
@pytest.mark.parametrize("tree", KNOWN)
def test_alpha_defaults_to_half_its_limit_and_may_not_pass_it(datasets, tree, diagonal):
    limit = KNOWN[tree]["alpha_limit"][diagonal]
    options = {"diagonal": diagonal, "cluster": InlineRunner(), "max_rounds": 1}
    training = train(datasets[tree, 1], **options).training
    assert training["alpha_limit"] == pytest.approx(limit, rel=1e-6)
    assert training["alpha"] == pytest.approx(limit / 2, rel=1e-6)
    with pytest.raises(HotdistError, match=f"convexity limit, {limit:.6g}"):
        train(datasets[tree, 1], alpha=1.001 * limit, **options)
