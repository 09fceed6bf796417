"""Automatic coding: `--precision` and `--min-depth`, for models of one path."""

import csv
import random

import numpy as np
import pyarrow as pa
import pytest
from scipy.stats import binomtest

import hotdist
from hotdist import Model
from hotdist.errors import InputError
from hotdist.execution import InlineRunner
from hotdist.model.precision import HeldOutOffers, wilson_interval
from tests.model.tickets import write_table

HERE = {"cluster": InlineRunner()}


def coded_rows(path, n_rows, seed):
    """Each digit of a code has a word, which a row may lack. The last is lacking most often."""
    chance, texts, labels = random.Random(seed), [], []
    for _ in range(n_rows):
        code = "".join(chance.choices("123", k=3))
        words = [
            f"w{code[:n]}" for n, kept in [(1, 0.9), (2, 0.6), (3, 0.4)] if chance.random() < kept
        ]
        texts.append(" ".join([*words, *(f"x{chance.randrange(60)}" for _ in range(3))]))
        labels.append(f"{code[0]}/{code[:2]}/{code}")
    return write_table(path, text=texts, label=labels)


@pytest.fixture(scope="module", params=["orthogonal-by-level", "one-vs-rest"])
def coder(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("codes")
    rows, options = coded_rows(folder / "train.csv", 5000, 0), {"text_rules": "scikit-learn"}
    hotdist.train(rows, folder / "model", method=request.param, threads=1, **options, **HERE)
    coded_rows(folder / "test.csv", 4000, 1)
    return folder


@pytest.mark.parametrize("min_depth", [None, 2, 1])
def test_each_depth_has_the_precision_and_evaluate_counts_what_predict_writes(coder, min_depth):
    options = {"precision": 0.9, "min_depth": min_depth, **HERE}
    carried = {"carry_columns": ["label"], "overwrite": True}
    hotdist.predict(coder / "model", coder / "test.csv", coder / "out.csv", **carried, **options)
    with (coder / "out.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["prediction"]]
    assert all(row["prediction_code"] == row["prediction"].split("/")[-1] for row in rows)
    steps = hotdist.evaluate(coder / "model", coder / "test.csv", **options)["by_depth"]
    assert [step["depth"] for step in steps] == [*range(min_depth or 3, 4)]
    for step in steps:
        own = [row for row in rows if len(row["prediction_code"]) == step["depth"]]
        right = np.mean([row["label"].startswith(row["prediction"]) for row in own])
        assert (step["coverage"], step["accuracy"]) == pytest.approx((len(own) / 4000, right))
        assert right > 0.89
    assert steps[-1]["coverage"] > 0.4  # the share of rows that have the last word


def test_min_depth_also_limits_backing_off(coder):
    model, texts = Model.load(coder / "model"), ["w1", "w1 w12", "w1 w12 w123"]
    assert model.predict(texts, confidence=0.8) == ["1", "1/12", "1/12/123"]
    assert model.predict(texts, confidence=0.8, min_depth=2) == ["", "1/12", "1/12/123"]
    assert model.predict(texts, confidence=0.8, min_depth=9) == ["", "", "1/12/123"]
    with pytest.raises(InputError, match="needs --precision or --confidence"):
        model.predict(texts, min_depth=2)


def test_a_precision_that_the_rows_cannot_support_is_refused(coder, cli):
    out = coder / "refused.csv"
    done = cli("predict", coder / "model", coder / "test.csv", "--out", out, "--precision", 0.999)
    assert (done.code, out.exists()) == (1, False)
    most = float(done.err.split("at most ")[1].split(". ")[0])
    assert hotdist.evaluate(coder / "model", coder / "test.csv", precision=most, **HERE)["coverage"]


def test_calibrating_counts_labels_that_the_model_lacks_as_wrong(coder, tmp_path, caplog):
    texts = [f"w1 w12 w123 x{a} x{b}" for a in range(20) for b in range(20)]
    labels = ["1/12/123", "1/12/123", "1/12/123", "9/99"] * 100
    rows = write_table(tmp_path / "new.csv", text=texts, label=labels)
    model = hotdist.calibrate(coder / "model", rows, **HERE)
    assert "100 rows" in caplog.text
    with pytest.raises(InputError, match="at most"):
        model.predict(texts, precision=0.95)


def plain_table(labels):
    """Each row has a word for its label, and is no copy of another."""
    texts = [f"{word} n{row}" for row, (word, _) in enumerate(labels)]
    return pa.table({"text": texts, "label": [label for _, label in labels]})


CLEAN = [("cat", "a/x"), ("dog", "a/y"), ("saw", "b/z"), ("axe", "b/w")]


@pytest.mark.parametrize("inner_labels", ["leaf", "partial"])
def test_an_answer_below_the_label_is_right_only_if_labels_are_partial(inner_labels):
    model = hotdist.train(plain_table(CLEAN * 20), inner_labels=inner_labels, **HERE)
    rows = plain_table([(f"{word} new", label[:n]) for word, label in CLEAN for n in (1, 3)] * 50)
    model = hotdist.calibrate(model, rows, **HERE)
    if inner_labels == "partial":
        assert hotdist.evaluate(model, rows, precision=0.95, **HERE)["accuracy"] == 1
    else:
        with pytest.raises(InputError, match="at most"):
            model.predict(["cat"], precision=0.95)


def test_shallow_leaves_must_have_the_precision_by_themselves():
    rows = plain_table([*CLEAN * 10, *[("odd", "s")] * 4, *[("odd", "t")] * 3] * 50)
    model = hotdist.train(rows, **HERE)
    assert model.predict(["odd"]) == ["s"]
    assert model.predict(["odd", "cat"], precision=0.9, min_depth=1) == ["", "a/x"]


def test_a_split_row_is_right_by_any_of_its_paths():
    rows = plain_table([(word, f"{label};c/{word}") for word, label in CLEAN] * 200)
    model = hotdist.train(rows, label_delimiter=";", multi_path="split", **HERE)
    assert len(model.head.offers.weights) == model.training["held_out"]["rows"]
    assert hotdist.evaluate(model, rows, precision=0.95, **HERE)["accuracy"] == 1


def test_wilsons_interval_is_scipys():
    expected = binomtest(47, 50).proportion_ci(0.95, "wilson")
    assert wilson_interval(47 / 50, 50, 1.959964) == pytest.approx(tuple(expected))


@pytest.mark.parametrize("n_rows", [300, 3000])
def test_the_allowance_for_few_rows_keeps_the_promise(n_rows):
    """Each answer is right with its own probability, so a threshold t gives (1 + t) / 2."""
    chance, kept = np.random.default_rng(0), []
    for _ in range(200):
        probabilities = np.column_stack([np.full(n_rows, -1), chance.random(n_rows)])
        right = chance.random((n_rows, 1)) < probabilities
        _, threshold = HeldOutOffers(probabilities, right, np.ones(n_rows)).thresholds(0.7, 1)
        kept.append((1 + threshold) / 2)
    assert np.mean(np.array(kept) >= 0.7) > 0.9
    assert np.median(kept) < 0.7 + 1.2 / np.sqrt(n_rows)
