"""Whole pipelines over several nights: slow slides, flattered scores, and an upgrade."""

import csv
import json
import random
import shutil
from pathlib import Path

import pytest

import hotdist
from hotdist.errors import InputError
from hotdist.execution import InlineRunner
from hotdist.pipeline.run import run_pipeline
from tests.pipeline.tickets import LABELS, memorable_tickets, tickets, write_tickets

OLD_RUNS = Path(__file__).parents[1] / "fixtures" / "runs-split-by-id"


def night(rows, accept_change=False, columns=("id", "text", "label"), **overrides):
    Path("nightly.yaml").write_text(
        """
output: out
data: {sources: labelled/*.csv}
ingest: {shards: 1, keep_parsed: false}
train: {calibrate: false, threads: 1, tol: 0.1}
"""
    )
    write_tickets("labelled/1.csv", rows, columns)
    return run_pipeline(
        "nightly.yaml", cluster=InlineRunner(), overrides=overrides, accept_change=accept_change
    )


def swapped(rows, *pairs):
    swaps = {one: other for pair in pairs for one, other in (pair, pair[::-1])}
    return [row | {"label": swaps.get(row["label"], row["label"])} for row in rows]


@pytest.mark.slow
def test_steps_that_are_too_small_to_see_do_not_add_up():
    """Each night, two more of 400 labels are swapped."""
    rows = [
        {"id": f"{label}-{row}", "text": f"word{label} filler{row}", "label": f"class{label}"}
        for label in range(400)
        for row in range(13)
    ]
    pairs = [(f"class{label}", f"class{label + 1}") for label in range(0, 8, 2)]
    records = [night(swapped(rows, *pairs[:count]), keep_runs=1) for count in range(4)]
    assert [record.status for record in records[:2]] == ["promoted", "promoted"]
    refusal = next(record.message for record in records if record.status == "refused")
    assert "than the reference model's" in refusal
    assert "than the current model's" not in refusal


def test_a_first_model_of_random_labels_is_refused():
    chance = random.Random(0)
    rows = [row | {"label": chance.choice(LABELS)} for row in tickets(1, 600)]
    record = night(rows, accept_change=True)
    assert (record.status, record.current) == ("refused", None)
    assert "commonest answer" in record.message
    assert night(rows, **{"gate.beats_baseline": False}).status == "promoted"


def test_a_change_of_columns_must_be_accepted():
    rows = [row | {"title": f"ticket {row['text'][-12:]}"} for row in tickets(1)]
    night(rows)
    wider = {"columns": ("id", "title", "text", "label")}
    refusal = night(rows, **wider, **{"gate.no_worse": False})
    assert refusal.status == "refused"
    assert "its columns are 'text', 'title'" in refusal.message
    assert "--accept-change" in refusal.message
    assert night(rows, True, **wider).status == "promoted"


def test_test_files_are_never_trained_on():
    write_tickets("labelled/test.csv", tickets(2))
    with pytest.raises(InputError, match=r"labelled/test\.csv.*ingest\.include"):
        night(tickets(1), **{"data.test": "labelled/test.csv"})
    narrowed = {"data.test": "labelled/test.csv", "ingest.include": "1.csv"}
    assert night(tickets(1), **narrowed).result("ingest")["rows"] == 300


def test_test_rows_that_were_trained_on_meet_no_limit():
    rows, limit = memorable_tickets(1, 400), {"data.test": "test.csv", "gate.max_error": 0.12}
    write_tickets("test.csv", rows[:100])
    assert "trained on every test row" in night(rows, **limit).message
    write_tickets("test.csv", rows[:300] + memorable_tickets(2, 100))
    record = night(rows, **limit)
    assert record.result("evaluate")["error"] < 0.12
    assert "is above gate.max_error" in record.message


def test_an_upgraded_pipeline_is_neither_refused_nor_fooled():
    """The stored model had most of today's test rows in its training, and knows them by heart."""
    shutil.copytree(OLD_RUNS, "out")
    rows = memorable_tickets(1, 500) + memorable_tickets(2, 20)
    assert night(swapped(rows, LABELS[:2], LABELS[2:4])).status == "refused"
    record = night(rows)
    assert record.status == "promoted"
    assert record.result("baseline")["rows"] < record.result("evaluate")["rows"] / 2
    assert night(swapped(rows, LABELS[:2])).status == "refused"


def test_a_dataset_with_the_earlier_split_serves_until_there_is_work_to_do():
    first = night(tickets(1))
    stored = json.loads((file := Path(f"out/runs/{first.id}.json")).read_text())
    del stored["stages"]["ingest"]["result"]["version"]
    file.write_text(json.dumps(stored))
    assert not run_pipeline("nightly.yaml").worked
    record = run_pipeline("nightly.yaml", cluster=InlineRunner(), overrides={"train.C": 2})
    assert (record.status, record.stages["ingest"].run) == ("promoted", record.id)


def test_a_report_shows_texts_only_if_asked():
    rows = memorable_tickets(1, 300)
    for section, shown in ((True, False), ({"texts": True}, True)):
        page = Path("out", night(rows, report=section).stages["report"].output).read_text()
        assert any(row["text"] in page for row in rows) == shown


def clinc(corpora, intents=150):
    with open(corpora / "clinc150/train.csv") as file:
        rows = [row | {"label": f"{row['domain']}/{row['intent']}"} for row in csv.DictReader(file)]
    labels = sorted({row["label"] for row in rows})
    random.Random(0).shuffle(labels)
    random.Random(0).shuffle(rows)
    return [row for row in rows if row["label"] in labels[:intents]], labels


@pytest.mark.slow
def test_swapped_intents_never_go_live(corpora):
    rows, labels = clinc(corpora, 45)
    pairs = [labels[place : place + 2] for place in range(0, 12, 2)]
    nights = (swapped(rows[:3000], *pairs[:count]) for count in range(7))
    statuses = [night(export, columns=("text", "label"), train=None).status for export in nights]
    assert statuses == ["promoted", *["refused"] * 6]
    live = hotdist.Model.load("out/current.hotdist")
    answers = live.predict([row["text"] for row in rows[3000:]])
    assert sum(x != row["label"] for x, row in zip(answers, rows[3000:], strict=True)) < 0.08 * 1500


@pytest.mark.slow
@pytest.mark.parametrize("multi_path", ["error", "keep"])
def test_a_hundred_more_clean_rows_a_night_are_promoted(corpora, multi_path):
    rows, settings = clinc(corpora)[0], {"train": None, "ingest.multi_path": multi_path}
    for count in range(8000, 8900, 100):
        record = night(rows[:count], columns=("text", "label"), **settings)
        assert record.status == "promoted", record.message


def test_test_rows_that_become_training_rows_still_guard_their_labels():
    """The candidate knows those rows by heart, which would hide what the swap costs."""

    def rolling(batch, *pairs):
        write_tickets("test.csv", swapped(memorable_tickets(batch, 200), *pairs))
        rows = [row for earlier in range(batch) for row in memorable_tickets(earlier, 200)]
        return night(swapped(rows, *pairs), **{"data.test": "test.csv"}).status

    assert [rolling(2), rolling(3), rolling(4, LABELS[:2])] == ["promoted", "promoted", "refused"]


def test_rows_whose_content_changes_are_known_by_their_ids():
    rows = memorable_tickets(1, 600)
    night([row | {"text": row["text"] + " <br>"} for row in rows])
    assert night(rows).status == "promoted"


def test_test_rows_may_repeat_common_content():
    def mixes(batch):
        return [row | {"text": " ".join(row["text"].split()[:1])} for row in tickets(batch, 600)]

    write_tickets("test.csv", mixes(2))
    assert night(mixes(1), **{"data.test": "test.csv"}).status == "promoted"
    assert night(swapped(mixes(1), LABELS[:2]), **{"data.test": "test.csv"}).status == "refused"


def test_heavy_rows_hide_no_harm_to_the_others():
    rows = [row | {"weight": 1000 if row["label"] == LABELS[5] else 1} for row in tickets(1)]
    options = {"columns": ("text", "label", "weight"), "ingest.weight_column": "weight"}
    options |= {"gate.beats_baseline": False, "gate.tolerance": 0.01}
    assert night(rows, **options).status == "promoted"
    assert "without their weights" in night(swapped(rows, LABELS[:2]), **options).message


@pytest.mark.slow
def test_new_classes_are_no_slide(corpora):
    for intents in range(45, 151, 7):
        record = night(clinc(corpora, intents)[0], columns=("text", "label"), train=None)
        assert record.status == "promoted", record.message


def test_a_model_that_was_trained_on_most_of_its_test_rows_is_no_reference():
    rows = memorable_tickets(1, 400)
    write_tickets("test.csv", rows[:300] + memorable_tickets(2, 100))
    night(rows, **{"data.test": "test.csv"})
    second = night(rows + memorable_tickets(3, 5), **{"data.test": "test.csv"})
    assert (second.status, second.result("gate")["basis"]["reference"]) == ("promoted", None)
