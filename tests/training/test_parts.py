"""A model whose workers write it in parts, held against the same fit in one file."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import hotdist
from hotdist import Model, storage
from hotdist.errors import InputError, StorageError
from hotdist.execution import InlineRunner
from hotdist.model.parts import listed_parts
from hotdist.training import one_vs_rest, tasks
from tests.model.plain_scorer import PlainScorer
from tests.model.tickets import read_table
from tests.training.shop import IN_TIERS, write_shop

pytestmark = [pytest.mark.kernels, pytest.mark.usefixtures("in_parts")]

FIXTURES = Path(__file__).parents[1] / "fixtures" / "parts-v3"


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    write_shop(folder / "other.csv", seed=1)
    hotdist.ingest(write_shop(folder / "rows.csv"), folder / "data", cluster=InlineRunner())
    return folder


@pytest.fixture(scope="module")
def texts(shop):
    return [row["text"] for row in read_table(shop / "other.csv")[::5]]


@pytest.fixture
def train(shop, monkeypatch):
    # The top panel then takes several tasks, whose weights are merged.
    monkeypatch.setattr(one_vs_rest, "_NONZEROS_PER_SUBPROBLEM", 0)
    monkeypatch.setattr(tasks, "LEAST_TASK_WORK", 0)

    def run(out=None, **options):
        return hotdist.train(shop / "data", out, **{"cluster": InlineRunner()} | IN_TIERS | options)

    return run


@pytest.fixture
def stored(train, tmp_path):
    train(tmp_path / "model")
    return tmp_path / "model"


def parts_of(model):
    return sorted(Path(f"{model}.parts").iterdir())


def assert_alike(model, expected, texts):
    assert (model.scorer.weights != expected.scorer.weights).nnz == 0
    assert model.training["upper"] == pytest.approx(expected.training["upper"])
    for found, wanted in zip(model.top_k(texts, 3), expected.top_k(texts, 3), strict=True):
        assert dict(found) == pytest.approx(dict(wanted), abs=1e-3)


def assert_tidy(model):
    assert set(storage.list_names(f"{model}.parts")) == listed_parts(model) != set()
    assert not storage.list_names(f"{model}.checkpoints")


def stop_at(task):
    def on_round(played):
        if played.round == task:
            raise KeyboardInterrupt

    return on_round


@pytest.mark.parametrize("options", [{}, {"group_size": 2}, {"kernel": "rbf", "landmarks": 40}])
def test_parts_hold_what_one_file_would(train, tmp_path, texts, options):
    fresh, gathered = train(tmp_path / "model", **options), train(**options)
    assert_tidy(tmp_path / "model")
    assert gathered.summary()["parts"] == 0
    for model in (fresh, Model.load(tmp_path / "model")):
        assert_alike(model, gathered, texts)
        assert model.predict(texts, beam=1) == gathered.predict(texts, beam=1)


def test_tied_features_are_explained_in_the_same_order(train, stored):
    found, wanted = (model.strongest_features(3) for model in (Model.load(stored), train()))
    assert all(list(dict(found[node])) == list(dict(wanted[node])) for node in wanted)


def test_worker_processes_write_the_parts(train, tmp_path, texts, two_workers):
    train(tmp_path / "model", cluster=two_workers)
    assert_tidy(tmp_path / "model")
    assert_alike(Model.load(tmp_path / "model"), train(), texts)


def test_label_sets_in_parts(tmp_path, texts):
    rows = write_shop(tmp_path / "rows.csv", tags=2)
    options = {"multi_path": "keep", "label_delimiter": ";", "cluster": InlineRunner()}
    model = hotdist.train(rows, tmp_path / "model", **IN_TIERS, **options)
    assert_tidy(tmp_path / "model")
    assert model.predict(texts) == hotdist.train(rows, **IN_TIERS, **options).predict(texts)


def test_parts_that_prove_small_become_one_file(train, tmp_path, texts, monkeypatch):
    monkeypatch.setattr("hotdist.training.parts.MOST_IN_ONE_FILE", 10**9)
    train(tmp_path / "model")
    assert os.listdir(tmp_path) == ["model"]
    assert_alike(Model.load(tmp_path / "model"), train(), texts)


def test_a_task_that_runs_twice_leaves_nothing_more(train, tmp_path, texts, monkeypatch):
    solve, calls = tasks.solve_task, []

    def twice(*arguments):
        calls.append(arguments)
        solve(*arguments)
        return solve(*arguments)

    monkeypatch.setattr(tasks, "solve_task", twice)
    model = train(tmp_path / "model")
    with pytest.raises(StorageError, match="unfinished is not there"):
        solve(*calls[-1])  # as a worker would that wakes after the fit
    assert_tidy(tmp_path / "model")
    assert_alike(model, train(), texts)


def test_the_former_model_serves_until_a_resumed_fit_replaces_it(train, stored, texts, caplog):
    before, listed = Model.load(stored), listed_parts(stored)
    with pytest.raises(KeyboardInterrupt):
        train(stored, C=3, overwrite=True, on_round=stop_at(8))
    assert_alike(Model.load(stored), train(), texts)

    new = [file for file in parts_of(stored) if file.suffix and file.name not in listed]
    for file in new[1:]:
        file.write_bytes(file.read_bytes()[:-64])
    new[1].unlink()
    train(stored, C=3, overwrite=True, resume=True)
    assert "Parts that are gone or damaged are solved again" in caplog.text
    assert_tidy(stored)
    assert_alike(Model.load(stored), train(C=3), texts)
    assert_alike(before, train(), texts)  # although its parts are gone


def test_a_resumed_fit_solves_only_what_is_left(train, tmp_path):
    whole = train().training["tasks"]
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "model", on_round=stop_at(whole - 1))
    assert not (tmp_path / "model").exists()
    assert train(tmp_path / "model", resume=True).training["tasks"] <= 2


def test_commands_keep_a_model_whole(cli, stored, shop, tmp_path, texts):
    assert f"parts       {len(parts_of(stored))}," in cli("inspect", stored).out
    (tmp_path / "names.csv").write_text("old,new\nd0,first\n")
    cli("rename", stored, "--label-map", tmp_path / "names.csv", "--out", tmp_path / "renamed")
    assert cli("calibrate", stored, shop / "other.csv", "--out", stored, "--overwrite").code == 0
    expected = Model.load(stored).predict(texts)
    Model.load(stored).save(tmp_path / "copy")
    for name in ("model", "renamed", "copy"):
        assert_tidy(tmp_path / name)
    shutil.rmtree(f"{stored}.parts")
    assert Model.load(tmp_path / "copy").predict(texts) == expected
    assert Model.load(tmp_path / "renamed").predict(texts) == [
        label.replace("d0/", "first/") for label in expected
    ]
    assert cli("explain", tmp_path / "copy", "--text", texts[0]).code == 0


def test_a_file_that_is_moved_without_its_parts(cli, train, stored, tmp_path):
    stored.rename(tmp_path / "moved")
    outcome = cli("predict", tmp_path / "moved", "--text", "a")
    assert (outcome.code, "move the two together" in outcome.err) == (1, True)
    with pytest.raises(InputError, match="holds the parts of another model"):
        train(stored)
    Path(f"{stored}.parts").rename(tmp_path / "moved.parts")
    assert cli("predict", tmp_path / "moved", "--text", "a").code == 0


def test_a_resumed_fit_spares_the_parts_of_a_file_that_was_moved(train, stored, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        train(stored, C=3, overwrite=True, on_round=stop_at(8))
    stored.rename(tmp_path / "moved")
    with pytest.raises(InputError, match="holds the parts of another model"):
        train(stored, C=3, resume=True)


def test_parts_that_a_link_shares_outlast_the_copy(train, stored, tmp_path, texts):
    copy = shutil.copy(stored, tmp_path / "copy")
    Path(f"{copy}.parts").symlink_to(f"{stored}.parts")
    train(copy, C=3, overwrite=True)
    assert_alike(Model.load(stored), train(), texts)
    assert_alike(Model.load(copy), train(C=3), texts)


def test_a_save_that_failed_can_be_tried_again(stored, tmp_path, monkeypatch):
    model = Model.load(stored)
    with monkeypatch.context() as patch:
        patch.setattr("hotdist.model.file.write_archive", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            model.save(tmp_path / "copy")
    model.save(tmp_path / "copy")
    assert_tidy(tmp_path / "copy")


def test_a_limit_on_virtual_memory_is_named(stored):
    os.truncate(parts_of(stored)[0], 2**40)  # a hole, which takes no room on the disk
    command = ["sh", "-c", 'ulimit -v 100000000; "$0" -m hotdist inspect "$1"']
    done = subprocess.run([*command, sys.executable, stored], capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "Raise the limits on virtual memory" in done.stderr


def test_parts_are_fetched_with_the_query_of_their_models_address(train, web, texts):
    model = train(web.folder / "model")
    assert_alike(Model.load(f"{web.url}/model?token=abc"), model, texts)
    assert all(request.endswith("?token=abc") for request in web.requests)


def test_damage_anywhere_in_a_part_is_an_error(stored, texts):
    random = np.random.default_rng(0)
    for file in parts_of(stored):
        whole = file.read_bytes()
        flipped = bytearray(whole)
        flipped[random.integers(len(whole))] ^= 1 << random.integers(8)
        for content in (flipped, whole[: random.integers(len(whole))], b""):
            file.write_bytes(content)
            with pytest.raises(InputError, match=f"{file.name}, a part of the model, is damaged"):
                Model.load(stored).predict(texts[:2], beam=1000)
        file.write_bytes(whole)


def test_a_part_that_is_cut_off_while_in_use_is_an_error(stored, texts):
    model = Model.load(stored)
    model.predict(texts)
    for file in parts_of(stored):
        os.truncate(file, 0)
    with pytest.raises(InputError, match="was changed while it was in use"):
        model.predict(texts)


def test_the_description_of_parts_is_enough_to_score_them(stored, texts):
    plain = PlainScorer(stored)
    assert ["/".join(plain.answer(x)[0]) for x in texts[:5]] == Model.load(stored).predict(
        texts[:5]
    )


@pytest.mark.slow
def test_workers_write_parts_to_s3(s3, train, tmp_path, texts):
    with hotdist.connect(workers=2) as cluster:
        with pytest.raises(KeyboardInterrupt):
            train(f"{s3}/model", cluster=cluster, on_round=stop_at(5))
        train(f"{s3}/model", cluster=cluster, resume=True)
    assert_tidy(f"{s3}/model")
    Model.load(f"{s3}/model").save(tmp_path / "fetched")
    assert_alike(Model.load(tmp_path / "fetched"), train(), texts)


def test_a_stored_model_in_parts_opens_and_its_checkpoint_resumes(tmp_path):
    shutil.copytree(FIXTURES, tmp_path, dirs_exist_ok=True)
    rows = read_table(tmp_path / "answers.csv")
    options = {"cluster": InlineRunner(), "resume": True, **IN_TIERS, "group_size": 2}
    resumed = hotdist.train(tmp_path / "dataset", tmp_path / "stopped", **options)
    assert resumed.training["tasks"] == 0
    for model in (Model.load(tmp_path / "model"), resumed):
        assert model.predict([row["text"] for row in rows]) == [row["prediction"] for row in rows]
