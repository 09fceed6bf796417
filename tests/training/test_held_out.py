"""What `train` and `tune` say of a model's quality."""

import random

import numpy as np
import pyarrow as pa
import pytest
from sklearn.metrics import precision_recall_fscore_support

import hotdist
from hotdist.execution import InlineRunner
from hotdist.solvers.loss import HeldOut
from hotdist.training import calibrating
from tests.model.tickets import tickets, write_table, write_tickets

HERE = {"cluster": InlineRunner()}


def test_the_error_foretells_that_on_new_rows(model, model_file, test_file):
    held_out, data = model.training["held_out"], hotdist.Dataset.open(model_file.with_name("train"))
    shards = [data.read_shard(shard) for shard in range(len(data.shards))]
    labels = np.concatenate([rows.labels[HeldOut(0, 0.2, 0).mask(rows.keys)] for rows in shards])
    assert held_out["rows"] == len(labels)
    assert held_out["baseline"] == pytest.approx(np.mean(labels != data.label_counts.argmax()))
    error = hotdist.evaluate(model, test_file, **HERE)["error"]
    assert abs(held_out["error"] - error) < held_out["margin"] < 0.08


def test_label_sets_get_a_micro_f1(set_model, tagged_file):
    held_out = set_model.training["held_out"]
    micro_f1 = hotdist.evaluate(set_model, tagged_file, **HERE)["micro_f1"]
    assert abs(held_out["micro_f1"] - micro_f1) < held_out["margin"] < 0.05
    assert 0 < held_out["baseline"] < micro_f1 - 0.2


@pytest.mark.parametrize(("command", "flags"), [("train", []), ("tune", ["--budget-seconds", 1])])
def test_a_model_of_noise_is_called_no_better_than_the_baseline(tmp_path, cli, command, flags):
    texts, labels = tickets(300, seed=0)
    good = write_table(tmp_path / "good.csv", text=texts, label=labels)
    noise = write_table(
        tmp_path / "noise.csv", text=texts, label=random.Random(0).sample(labels, 300)
    )
    said = [cli(command, x, "--out", f"{x}.model", *flags).out.splitlines() for x in (good, noise)]
    assert "held-out rows" in said[0][-2]
    assert "commonest label" in said[0][-1]
    assert "no better than that baseline" in said[1][-1]
    assert "held-out rows" in cli("inspect", f"{good}.model").out


def test_too_few_rows_give_no_figure(tmp_path, cli):
    rows = write_table(tmp_path / "rows.csv", text=["red kettle", "old spade"], label=["a", "b"])
    assert "not measured" in cli("train", rows, "--out", tmp_path / "a").out.splitlines()[-1]
    assert cli("train", rows, "--out", tmp_path / "b", "--json").json["held_out"] is None


def test_each_class_has_the_precision_and_recall_of_scikit_learn(model, test_file):
    texts, labels = tickets(600, seed=1)
    classes = hotdist.evaluate(model, test_file, **HERE)["classes"]
    names = [each["node"] for each in classes]
    expected = precision_recall_fscore_support(labels, model.predict(texts), labels=names)
    found = [[each[key] for each in classes] for key in ("precision", "recall", "f1", "rows")]
    np.testing.assert_allclose(found, expected)
    assert set(names) == set(labels)


@pytest.mark.parametrize("blocks", [1, 4])
def test_a_large_fit_forgets_the_rows_that_it_is_judged_on(monkeypatch, blocks):
    """The labels are noise, which the model learns by heart from each row's own word."""
    monkeypatch.setattr(calibrating, "_MOST_ROWS", 150)
    labels = random.Random(0).choices(["a/x", "a/y", "b/z", "b/w"], k=8000)
    rows = pa.table({"text": [f"item n{row}" for row in range(8000)], "label": labels})
    model = hotdist.train(rows, text_features="words", blocks=blocks, shards=4, **HERE)
    assert hotdist.evaluate(model, rows, **HERE)["error"] < 0.01
    held_out = model.training["held_out"]
    assert abs(held_out["error"] - 0.75) < 2 * held_out["margin"] < 0.2


@pytest.mark.slow
@pytest.mark.parametrize("cost", [1, 1e-4])
def test_a_sample_calibrates_a_model_of_many_rows(tmp_path, monkeypatch, cost):
    """At a small C the scores grow with the rows, which the sample's fit must make up for."""
    monkeypatch.setattr(calibrating, "_ROWS_OF_SAMPLE", 0)
    monkeypatch.setattr(calibrating, "_ROWS_PER_LEAF", 500)
    rows = write_tickets(tmp_path / "rows.csv", 30_000, seed=0)
    options = {"cluster": InlineRunner(), "method": "one-vs-rest", "C": cost}
    model = hotdist.train(rows, shards=16, text_features="words", **options)
    assert 3_000 < model.training["held_out"]["sample_rows"] < 4_500
    other = write_tickets(tmp_path / "other.csv", 5_000, seed=1)
    assert hotdist.evaluate(model, other, cluster=InlineRunner())["calibration_error"] < 0.05
