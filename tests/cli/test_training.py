"""train, tune and reproduce from the command line."""

import json
import subprocess
import sys

import numpy as np
import pytest

from hotdist import Model
from tests.pipeline.tickets import tickets, write_tickets


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def table(tmp_path):
    write_tickets(tmp_path / "tickets.csv", tickets(1))
    return tmp_path / "tickets.csv"


def test_raw_files_train_and_leave_only_the_model(cli, table, tmp_path):
    outcome = cli("train", table, "--out", "model", "--json")
    assert outcome.json["converged"]
    assert 0 < outcome.json["lower"] <= outcome.json["upper"]
    assert "300 kept of 300 read" in outcome.err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model", "tickets.csv"]


def test_a_run_out_of_rounds_saves_its_best_and_says_so(cli, table):
    outcome = cli("train", table, "--out", "model", "--solver", "rda", "--max-rounds", 3)
    assert outcome.code == 0
    assert "did not converge" in outcome.err
    assert "did not converge" in outcome.out
    assert len(Model.load("model").training["history"]) == 3


@pytest.mark.parametrize("command", ["train", "tune"])
def test_no_file_is_silently_replaced(cli, table, tmp_path, command):
    (tmp_path / "model").write_text("mine")
    assert "exists" in cli(command, table, "--out", "model").err
    assert "also an input" in cli(command, table, "--out", table, "--overwrite").err
    assert (tmp_path / "model").read_text() == "mine"


def test_help_imports_nothing_heavy():
    script = "import sys, hotdist.cli as c; c.build_parser(); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"numpy", "dask", "numba", "pyarrow", "fsspec"} & set(modules)


@pytest.mark.slow
def test_the_rcv1_sample_goes_from_files_to_predictions(cli, corpora):
    folder, workers = corpora / "rcv1", ["--workers", 2, "--json"]
    policy = ["--multi-path", "drop", "--inner-labels", "drop"]
    tree = ["--taxonomy", folder / "rcv1.topics.hier.orig"]
    ingested = cli("ingest", folder / "train.libsvm.xz", "--out", "data", *tree, *policy, *workers)
    assert ingested.json["rows"] == 7693
    assert cli("train", "data", "--out", "model", *workers).json["converged"]
    scores = cli("evaluate", "model", folder / "test.libsvm.xz", *workers).json
    assert (scores["rows"], scores["error"]) == (7753, pytest.approx(0.12, abs=0.006))
    assert cli("predict", "model", folder / "test.libsvm.xz", "--out", "out.jsonl", *workers).json
    with open("out.jsonl") as lines:
        assert len(list(map(json.loads, lines))) == 13771


@pytest.mark.slow
def test_20_newsgroups_goes_from_files_to_predictions(cli, corpora, request):
    archive, workers = corpora / "20news" / "20news-bydate.tar.xz", ["--workers", 2, "--json"]
    tree = request.config.rootpath / "data_catalog" / "20news-tree.txt"
    reading = ["--include", "*-train/*", "--encoding", "latin-1", "--taxonomy", tree]
    assert cli("ingest", archive, "--out", "data", *reading, *workers).json["rows"] == 11314
    assert cli("train", "data", "--out", "model", *workers).json["rounds"] <= 25
    test = [archive, "--include", "*-test/*", *workers]
    assert cli("evaluate", "model", *test).json["error"] < 0.17
    assert cli("predict", "model", *test, "--out", "out.csv").json["rows"] == 7532


@pytest.mark.slow
def test_at_the_papers_c_orthogonal_beats_flat_on_the_rcv1_sample(cli, corpora):
    tasks = ["--task", "mcat", "--task", "ccat", "--task", "ecat"]
    result = cli("reproduce", "--rcv1-sample", corpora / "rcv1", *tasks, "--splits", 2, "--json")
    for task in result.json["tasks"].values():
        errors = {name: each["paper_c"][0] for name, each in task["methods"].items()}
        assert errors["orthogonal"] < errors["flat"]
        assert np.isfinite([each["tuned_c"] for each in task["methods"].values()]).all()
