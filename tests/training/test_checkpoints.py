"""Checkpoints and warm starts, in one process. tests/execution kills real ones."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from hotdist import HotdistError, ingest, train
from hotdist.execution import InlineRunner
from tests.training.problems import random_sample
from tests.training.reference import weights_of

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture
def sample():
    return random_sample(11, rows=120, nodes=10)


def interrupt(sample, out, at=5, **options):
    def stop(played):
        if played.round == at:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt, match=f"Round {at} is in the checkpoint"):
        sample.train(out, on_round=stop, tol=1e-5, **options)
    assert not out.exists()
    return sorted(Path(f"{out}.checkpoints").iterdir())


@pytest.mark.parametrize("options", [{"blocks": 3}, {"solver": "rda"}, {"kernel": "rbf"}], ids=str)
def test_a_resumed_run_goes_on_from_its_round(sample, tmp_path, options):
    out, seen = tmp_path / "model", []
    interrupt(sample, out, **options)
    resumed = sample.train(out, resume=True, on_round=seen.append, **options | {"blocks": 2})
    exact = sample.train(tol=1e-5, **options | {"solver": "dual"}).training
    assert [each["round"] for each in resumed.training["history"]][:5] == [1, 2, 3, 4, 5]
    assert all(each.round > 5 and each.lower <= exact["upper"] for each in seen)
    assert resumed.training["converged"]
    assert resumed.training["upper"] >= exact["lower"]
    assert list(tmp_path.iterdir()) == [out]


@pytest.mark.parametrize("averaging", ["accelerated", "line-search", "uniform"])
def test_rda_resumes_exactly_and_under_its_own_averaging(sample, tmp_path, averaging):
    out, options = tmp_path / "model", {"solver": "rda", "max_rounds": 40, "tol": 1e-5}
    interrupt(sample, out, at=30, solver="rda", averaging=averaging)
    other = "uniform" if averaging == "accelerated" else "accelerated"
    with pytest.raises(HotdistError, match=f"averaging = {averaging}, not {other}"):
        sample.train(out, resume=True, averaging=other, **options)
    resumed = sample.train(out, resume=True, **options)
    whole = sample.train(averaging=averaging, **options)
    assert resumed.training["settings"]["averaging"] == averaging
    assert resumed.training["lower"] == whole.training["lower"]
    np.testing.assert_array_equal(weights_of(resumed), weights_of(whole))


def test_a_checkpoint_whose_arrays_do_not_fit_is_refused(sample, tmp_path):
    [stored] = interrupt(sample, tmp_path / "model", solver="rda")
    with np.load(stored) as archive:
        arrays = dict(archive)
    np.savez(stored, **arrays | {"solver/means": arrays["solver/means"][:-1]})
    with pytest.raises(HotdistError, match="does not fit these rows"):
        sample.train(tmp_path / "model", solver="rda", resume=True)


@pytest.mark.parametrize("damage", [lambda x: x[: len(x) // 2], lambda x: x[:400] + b"?" + x[401:]])
def test_a_torn_checkpoint_falls_back_to_the_one_before(sample, tmp_path, caplog, damage):
    out, seen = tmp_path / "model", []
    stored = interrupt(sample, out, solver="rda", checkpoint_seconds=0)
    assert [path.name for path in stored] == ["round-000000004.npz", "round-000000005.npz"]
    stored[1].write_bytes(damage(stored[1].read_bytes()))
    sample.train(out, solver="rda", resume=True, max_rounds=6, on_round=seen.append)
    assert [each.round for each in seen] == [5, 6]
    assert "damaged" in caplog.text


def test_a_checkpoint_of_another_problem_is_refused_and_kept(sample, tmp_path):
    out = tmp_path / "model"
    stored = interrupt(sample, out, blocks=3)
    with pytest.raises(HotdistError, match=r"other settings: C = 1\.0, not 2\.0"):
        sample.train(out, resume=True, C=2)
    with pytest.raises(HotdistError, match="another k"):
        sample.train(out, resume=True, k=np.eye(10))
    other = type(sample.data())(sample.data().parts, sample.taxonomy, fingerprint="other")
    with pytest.raises(HotdistError, match="other data"):
        train(other, out, cluster=InlineRunner(), resume=True)
    with pytest.raises(HotdistError, match="unfinished run"):
        sample.train(out)
    assert all(path.exists() for path in stored)
    assert sample.train(out, overwrite=True, C=2).training["converged"]


@pytest.mark.parametrize("name", ["v1/dual", "v1/rda", "v2/dual", "v2/rda", "v2/rda-accelerated"])
def test_stored_checkpoints_of_each_format_resume(tmp_path, name):
    stored, solver = FIXTURES / "checkpoint-v1", "rda" if "rda" in name else "dual"
    shutil.copytree(FIXTURES / f"checkpoint-{name}", tmp_path / "model.checkpoints")
    seen = []
    options = {"solver": solver, "C": 0.5, "alpha": 0.3, "bias": False, "on_round": seen.append}
    model = train(
        stored / "dataset", tmp_path / "model", cluster=InlineRunner(), resume=True, **options
    )
    assert (seen[0].round, model.training["settings"]["method"]) == (3, "orthogonal")
    assert (model.training["settings"]["averaging"] == "line-search") == name.endswith("/rda")
    assert model.training["converged"]
    assert model.training["lower"] <= 27.3705 <= model.training["upper"]


@pytest.mark.parametrize("version", [2, 3])
def test_stored_tasks_of_one_vs_rest_give_their_weights(tmp_path, version):
    sample = random_sample(5, rows=200, nodes=90)
    options, seen = {"method": "one-vs-rest", "group_size": 24}, []
    stored = FIXTURES / f"checkpoint-v{version}-one-vs-rest"
    shutil.copytree(stored, tmp_path / "model.checkpoints")
    resumed = sample.train(tmp_path / "model", resume=True, on_round=seen.append, **options)
    assert not seen
    found, fresh = resumed.scorer.weights, sample.train(**options).scorer.weights
    np.testing.assert_allclose(found.toarray(), fresh.toarray(), atol=0.01)


@pytest.mark.parametrize("method", ["orthogonal", "flat", "per-node", "path-loss"])
def test_a_warm_start_after_rows_were_added_begins_nearer(tmp_path, method):
    sample, options = random_sample(2, rows=2000, features=30), {"method": method, "blocks": 3}
    sample.first(1950).train(tmp_path / "earlier", **options)
    warm = sample.train(warm_start=tmp_path / "earlier", **options).training
    cold = sample.train(**options).training
    assert warm["converged"]
    assert warm["rounds"] < cold["rounds"]
    assert max(warm["lower"], cold["lower"]) <= min(warm["upper"], cold["upper"])


@pytest.mark.slow
def test_rda_starts_warm_from_either_solvers_model():
    sample = random_sample(2, rows=500)
    cold = sample.train(solver="rda")
    for earlier in (cold, sample.train()):
        warm = sample.train(solver="rda", warm_start=earlier).training
        assert warm["history"][0]["upper"] == pytest.approx(earlier.training["upper"], rel=1e-6)
        assert warm["lower"] <= cold.training["upper"]


def test_a_warm_start_follows_words_and_nodes_that_moved(tmp_path):
    rows = [
        f"{word} {word}s common,{label}"
        for word, label in [("cat", "m/c"), ("dog", "m/d"), ("owl", "o")]
    ]
    datasets = []
    for name, lines in {"old": rows, "new": [*rows, "ant ants common,a/a"]}.items():
        (tmp_path / f"{name}.csv").write_text("\n".join(["text,label", *lines]) + "\n")
        datasets.append(ingest(tmp_path / f"{name}.csv", tmp_path / name, cluster=InlineRunner()))
    earlier = train(datasets[0], cluster=InlineRunner(), C=10)
    options = {"solver": "rda", "max_rounds": 1, "C": 10, "cluster": InlineRunner()}
    warm = train(datasets[1], warm_start=earlier, **options)
    assert warm.predict(["cat cats", "dog dogs", "owl owls"]) == ["m/c", "m/d", "o"]


def test_forged_multipliers_cannot_void_the_bounds(sample):
    earlier, random = sample.train(), np.random.default_rng(0)
    size = len(earlier.extras["keys"])
    earlier.extras |= {
        "rivals": random.integers(-5, 99, size),
        "values": random.choice([np.nan, np.inf, -1, 1e9], size),
    }
    warm, exact = sample.train(warm_start=earlier).training, sample.train(tol=1e-5).training
    assert warm["lower"] <= exact["upper"]
    assert warm["converged"]


@pytest.mark.parametrize("solver", ["dual", "rda"])
def test_a_run_out_of_rounds_warns_and_can_go_on(sample, tmp_path, caplog, solver):
    out, seen = tmp_path / "model", []
    first = sample.train(out, solver=solver, max_rounds=3).training
    assert "did not converge in 3 rounds" in caplog.text
    again = sample.train(out, solver=solver, resume=True, on_round=seen.append).training
    assert seen[0].round == 4
    assert seen[0].lower >= first["lower"]
    assert again["converged"]
    assert list(tmp_path.iterdir()) == [out]
    with pytest.raises(HotdistError, match="exists"):
        sample.train(out, solver=solver, resume=True)


def test_a_users_file_among_the_checkpoints_is_kept(sample, tmp_path):
    notes = tmp_path / "model.checkpoints" / "notes.txt"
    notes.parent.mkdir()
    notes.write_text("mine")
    sample.train(tmp_path / "model", checkpoint_seconds=0)
    assert list(notes.parent.iterdir()) == [notes]


def test_an_unwritable_output_fails_before_training(sample, tmp_path):
    (tmp_path / "file").touch()
    seen = []
    with pytest.raises(HotdistError, match=r"file/model\b(?!\.)"):
        sample.train(tmp_path / "file" / "model", on_round=seen.append)
    assert not seen
