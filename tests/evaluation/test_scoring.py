from dataclasses import replace

import numpy as np
import pytest

import hotdist
from hotdist.errors import InputError
from hotdist.execution import InlineRunner
from hotdist.model.path_head import PathHead
from tests.model.tickets import tickets, write_table, write_tickets

TEXTS, LABELS = tickets(600, seed=1)


def evaluate(model, sources, **options):
    return hotdist.evaluate(model, sources, cluster=InlineRunner(), **options)


@pytest.mark.parametrize("beam", [None, 3])
def test_error_and_calibration_error_follow_from_the_models_answers(model, test_file, beam):
    answers = model.predict(TEXTS, beam=beam)
    right = np.array(answers) == LABELS
    ranked = model.top_k(TEXTS, 100)
    probabilities = np.array(
        [dict(row)[answer] for row, answer in zip(ranked, answers, strict=True)]
    )
    bins = np.digitize(probabilities, np.arange(1, 15) / 15)
    gaps = [abs((probabilities - right)[bins == number].sum()) for number in range(15)]

    metrics = evaluate(model, test_file, beam=beam)

    assert metrics["rows"] == 600
    assert 0 < metrics["error"] == pytest.approx(1 - right.mean())
    assert metrics["calibration_error"] == pytest.approx(sum(gaps) / 600)


def test_the_back_off_table_follows_from_the_models_answers(model, test_file):
    steps = {
        step["confidence"]: step for step in evaluate(model, test_file, confidence=0.85)["backoff"]
    }
    answers = model.predict(TEXTS, confidence=0.85)
    given = [answer for answer in answers if answer]
    assert steps[0.85]["coverage"] == pytest.approx(len(given) / 600)
    assert steps[0.85]["mean_depth"] == pytest.approx(np.mean([a.count("/") + 1 for a in given]))
    assert steps[0]["accuracy"] < 0.85 < steps[0.85]["accuracy"]
    assert steps[0]["coverage"] == steps[0]["complete"] == 1


def test_a_dataset_on_two_workers_scores_as_its_source(model, test_file, tmp_path, two_workers):
    dataset = hotdist.ingest(test_file, tmp_path / "test", shards=3, cluster=InlineRunner())
    spread, plain = (
        hotdist.evaluate(model, dataset, cluster=two_workers),
        evaluate(model, test_file),
    )
    for key in ("rows", "error", "error_by_level", "macro_f1", "calibration_error"):
        assert spread[key] == pytest.approx(plain[key])


def test_a_label_outside_the_taxonomy_is_wrong_and_reported(model, tmp_path, caplog):
    labels = ["billing/refund", "billing/refnud", "pets"]
    metrics = evaluate(model, write_table(tmp_path / "a.csv", text=["refund"] * 3, label=labels))
    assert metrics["error"] == pytest.approx(2 / 3)
    assert metrics["error_by_level"][0] == pytest.approx(1 / 3)
    assert (metrics["unknown_label_rows"], metrics["unknown_labels"]) == (2, labels[1:])
    assert "'billing/refnud' (1), 'pets' (1)" in caplog.text


def test_rows_count_by_their_weight(model, tmp_path):
    labels = ["billing/refund", "shipping/other"]
    rows = write_table(tmp_path / "a.csv", text=["refund"] * 2, label=labels, w=[3, 1])
    assert evaluate(model, rows, weight_column="w")["error"] == 0.25


def test_partial_labels_accept_any_node_below_and_dropped_rows_are_counted(model, tmp_path):
    labels = ["billing", "billing/refund"]
    rows = write_table(tmp_path / "a.csv", text=["refund repay"] * 2, label=labels)
    assert evaluate(model, rows)["error"] == 0.5
    assert evaluate(model, rows, inner_labels="partial")["error"] == 0
    assert evaluate(model, rows, inner_labels="drop")["dropped"] == {"label above a leaf": 1}


def test_a_file_with_no_labelled_rows_is_refused(model, tmp_path):
    with pytest.raises(InputError, match="no labelled rows"):
        evaluate(model, write_table(tmp_path / "a.csv", text=["refund"], label=[""]))


def test_calibrating_mends_an_overconfident_model_and_no_prediction(model, test_file, tmp_path):
    rash = replace(model, head=PathHead((40.0,)))
    rows = write_tickets(tmp_path / "validation.csv", 1000, seed=2)
    hotdist.calibrate(rash, rows, tmp_path / "mended", cluster=InlineRunner())
    mended = hotdist.Model.load(tmp_path / "mended")
    before, after = evaluate(rash, test_file), evaluate(mended, test_file)
    assert after["calibration_error"] < before["calibration_error"] / 2
    assert (after["error"], mended.head.rows) == (before["error"], 1000)


def test_calibrating_on_the_training_rows_is_refused(model_file):
    with pytest.raises(InputError, match="was trained on"):
        hotdist.calibrate(model_file, model_file.with_name("train"), cluster=InlineRunner())


@pytest.mark.slow
@pytest.mark.parametrize("method", ["orthogonal", "flat"])
@pytest.mark.parametrize("corpus", ["clinc150", "rcv1"])
def test_real_corpora_are_calibrated_to_three_points(corpora, corpus, method):
    if corpus == "rcv1":
        train, test = (corpora / f"rcv1/{side}.libsvm.xz" for side in ("train", "test"))
        tree = corpora / "rcv1/rcv1.topics.hier.orig"
        options = {"taxonomy": tree, "multi_path": "drop", "inner_labels": "drop"}
    else:
        train, test = (corpora / f"clinc150/{side}.csv" for side in ("train", "test"))
        options = {"label_columns": ["domain", "intent"]}
    model = hotdist.train(train, cluster=InlineRunner(), method=method, **options)
    assert evaluate(model, test)["calibration_error"] <= 0.03
