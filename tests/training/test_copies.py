"""Copies of a row share every fold, and a fold that takes whole labels with it is not trusted."""

import csv
import random

import numpy as np
import pytest

from hotdist import audit, ingest, train, tune
from hotdist.errors import InputError
from hotdist.execution import InlineRunner

LABELS = ["Home/Kitchen", "Home/Lighting", "Garden/Seeds", "Garden/Tools"]
SETS = {"multi_path": "keep", "label_delimiter": "|"}
HASTY = {"budget_seconds": 1e-6}  # only the defaults of train are scored
RUNNER = InlineRunner(1)


def texts(seed, count):
    chance = random.Random(seed)
    return [" ".join(f"word{chance.randrange(600)}" for _ in range(6)) for _ in range(count)]


def write(folder, rows):
    """Give each row three times, with other ids, letter case and spacing."""
    spellings = (str, str.upper, "{} ".format)
    copies = [(spell(text), label) for spell in spellings for text, label in rows]
    with open(folder / "rows.csv", "w", newline="") as file:
        numbered = ((number, *row) for number, row in enumerate(copies))
        csv.writer(file).writerows([("id", "text", "label"), *numbered])
    return folder / "rows.csv"


def at_random(folder, labels_a_row=1):
    """These labels can be remembered, but not learned."""
    chance = random.Random(0)
    rows = [(text, "|".join(chance.sample(LABELS, labels_a_row))) for text in texts(0, 150)]
    reading = SETS if labels_a_row > 1 else {}
    return ingest(write(folder, rows), folder / "data", cluster=RUNNER, **reading)


def one_text_a_class(folder):
    rows = [(text, f"top{n % 4}/code{n}") for n, text in enumerate(texts(0, 60))]
    return write(folder, rows)


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    return at_random(tmp_path_factory.mktemp("paths"))


@pytest.fixture(scope="module")
def sets(tmp_path_factory):
    return at_random(tmp_path_factory.mktemp("sets"), labels_a_row=2)


@pytest.mark.parametrize("method", ["orthogonal", "one-vs-rest"])
def test_calibration_does_not_flatter(paths, method):
    model = train(paths, cluster=RUNNER, method=method)
    assert 0 < model.calibration_rows < 50
    assert np.mean([ranked[0][1] for ranked in model.top_k(texts(1, 200), 1)]) < 0.45


def test_calibration_of_sets_does_not_flatter(sets):
    model = train(sets, cluster=RUNNER)
    assert model.calibration_rows
    chances = model.probabilities(texts(1, 200))[:, model.taxonomy.is_leaf]
    assert np.abs(chances - 0.5).mean() < 0.15


def test_tune_does_not_flatter(paths, sets):
    assert tune(paths, cluster=RUNNER, **HASTY).training["leaderboard"][0]["score"] > 0.55
    assert tune(sets, cluster=RUNNER, **HASTY).training["leaderboard"][0]["score"] < 0.8


@pytest.mark.slow
@pytest.mark.parametrize("first_rows", [200, 100_000], ids=["a sample", "all rows"])
def test_no_candidate_is_flattered(paths, first_rows, monkeypatch):
    monkeypatch.setattr("hotdist.tuning.search._FIRST_ROWS", first_rows)
    board = tune(paths, cluster=RUNNER, budget_seconds=1e6).training["leaderboard"]
    assert (min(entry["sample"] for entry in board) < 1) == (first_rows == 200)
    assert min(entry["score"] for entry in board) > 0.45


def test_no_model_of_an_audit_has_seen_a_copy(paths, tmp_path):
    assert audit(paths, tmp_path / "out.csv", cluster=RUNNER)["disputed"] > 0.55 * 450


@pytest.mark.parametrize("options", [{}, {"method": "one-vs-rest"}, {"node_names": True}, SETS])
def test_one_text_a_class_is_not_calibrated(tmp_path, options):
    model = train(one_text_a_class(tmp_path), cluster=RUNNER, **options)
    assert not model.calibration_rows
    assert all("code7" in str(answer) for answer in model.predict(texts(0, 60)[7:8]))


def test_one_text_a_class_cannot_be_tuned_or_audited(tmp_path):
    source = one_text_a_class(tmp_path)
    with pytest.raises(InputError, match=r"only one distinct row.*Use train"):
        tune(source, tmp_path / "model", cluster=RUNNER, **HASTY)
    with pytest.raises(InputError, match="only one distinct row"):
        audit(source, tmp_path / "out.csv", cluster=RUNNER)
    assert list(tmp_path.iterdir()) == [source]
    assert tune(source, cluster=RUNNER, checks=False, **HASTY).training["converged"]
    assert audit(source, tmp_path / "out.csv", cluster=RUNNER, checks=False)["rows"] == 180


@pytest.mark.parametrize("reading", [{}, SETS])
def test_an_audit_does_not_suspect_a_label_for_having_one_text(tmp_path, reading):
    rows = [(f"{label} {n}", label) for n in range(15) for label in LABELS]
    rows += [("home sweet home", "Home/7"), ("Garden/Seeds 15", "Home/Kitchen")]
    options = {"cluster": RUNNER, "word_ngrams": 2, "checks": False, **reading}
    found = audit(write(tmp_path, rows), tmp_path / "out.csv", **options)
    assert {row["text"].strip().lower() for row in found["most_suspect"][:3]} == {"garden/seeds 15"}
