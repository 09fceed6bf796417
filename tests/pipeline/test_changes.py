"""The gate against exports that went wrong, and against taxonomies that change on purpose."""

import json
import random
from pathlib import Path

import pytest

import hotdist
from hotdist.pipeline import promotion
from hotdist.pipeline.records import RunStore
from hotdist.pipeline.run import run_pipeline
from tests.pipeline.tickets import LABELS, WORDS, noisy_tickets, tickets, write_tickets

CURRENT = Path("out/current.hotdist")
SPLIT = {"data.test": None}
ROWS = list(tickets(1, 600))


def relabelled(rows, change):
    return [row | {"label": change(row["label"])} for row in rows]


def renamed(rows):
    return relabelled(rows, lambda label: label.replace("Billing", "Payments"))


def shifted(rows):
    return relabelled(rows, lambda label: LABELS[(LABELS.index(label) + 1) % len(LABELS)])


def cut(rows):
    return sorted(rows, key=lambda row: row["label"])[: len(rows) // 4]


def emptied(rows):
    return [row | {"label": row["label"] * (number % 5 == 0)} for number, row in enumerate(rows)]


def night(pipeline, rows, accept_change=False, **overrides):
    write_tickets("labelled/1.csv", rows)
    return run_pipeline(pipeline, overrides=SPLIT | overrides, accept_change=accept_change)


def as_older_releases_left_it():
    """They stored no checksums, and kept no test rows."""
    for file in Path("out").glob("*/*.json"):
        stored = json.loads(file.read_text())
        stored.get("stages", {}).get("evaluate", {})["output"] = None
        for part in (stored, *stored.get("stages", {}).values()):
            for key in ("sha256", "basis", "accept_change"):
                part.pop(key, None)
        file.write_text(json.dumps(stored))
    for file in Path("out").rglob("test-rows.parquet"):
        file.unlink()


@pytest.mark.parametrize("first_release", [False, True])
def test_a_ruined_export_is_refused_with_what_changed(pipeline, first_release):
    first = night(pipeline, ROWS)
    if first_release:
        as_older_releases_left_it()
    good = CURRENT.read_bytes()
    expected = {
        cut: ["training rows fell", "4 of the current model's 6 classes", "'Delivery/Late' ("],
        emptied: ["training rows fell", "(no label) were left out"],
        shifted: ["badly labelled" if first_release else "kept from its promotion"],
        renamed: ["does not know: 'Payments/", "ingest.label_map"],
    }
    for ruin, phrases in expected.items():
        record = night(pipeline, ruin(ROWS))
        assert (record.status, record.current, CURRENT.read_bytes()) == ("refused", first.id, good)
        assert [each for each in [*phrases, "--accept-change"] if each not in record.message] == []
    Path("out", first.stages["train"].output).write_bytes(good[:1000])
    assert night(pipeline, [*ROWS, *tickets(2)]).status == "promoted"
    assert Path("out", first.stages["train"].output).read_bytes() == good


def test_a_change_that_was_meant_is_accepted_once_and_recorded(pipeline, cli):
    night(pipeline, ROWS)
    assert night(pipeline, cut(ROWS), True, **{"gate.min_rows": 10**6}).status == "refused"
    outcome = cli("run", pipeline, "--set", "data.test=null", "--accept-change", "--json").json
    assert (outcome["status"], outcome["accept_change"]) == ("promoted", True)
    accepted = promotion.current(RunStore("out")).basis.accepted
    assert "training rows fell" in accepted[0]
    assert accepted[0] in cli("runs", "show", "out").out
    assert run_pipeline(pipeline, overrides=SPLIT).status == "unchanged"
    assert night(pipeline, cut(ROWS)[::2]).status == "refused"


def test_the_models_are_compared_through_a_label_map(pipeline):
    night(pipeline, ROWS)
    Path("map.csv").write_text(
        "old,new\nBilling,Payments\nDelivery/Late,Account/Late\nAccount/Profile,Account/Login\n"
    )
    mapped = {"ingest.label_map": "map.csv"}
    assert night(pipeline, shifted(ROWS), **mapped).status == "refused"
    record = night(pipeline, ROWS, **mapped)
    assert (record.status, record.result("baseline")["error"]) == ("promoted", 0)
    assert record.result("gate")["kept_rows"]["candidate"] == 0
    assert set(hotdist.Model.load(CURRENT).predict(list(WORDS.values()))) == {
        *("Payments/Refund", "Payments/Invoice", "Account/Login", "Account/Late"),
        "Delivery/Damaged",
    }


def test_a_map_that_swaps_labels_is_not_applied_to_a_model_twice(pipeline):
    night(pipeline, ROWS)
    Path("map.csv").write_text("Billing/Refund,Delivery/Late\nDelivery/Late,Billing/Refund\n")
    for rows in (ROWS, [*ROWS, *tickets(2)]):
        record = night(pipeline, rows, **{"ingest.label_map": "map.csv"})
        assert (record.status, record.result("baseline")["error"]) == ("promoted", 0)
    assert hotdist.Model.load(CURRENT).predict([WORDS["Delivery/Late"]]) == ["Billing/Refund"]


def test_ruined_test_rows_do_not_replace_the_kept_ones(pipeline):
    run_pipeline(pipeline)
    write_tickets("test.csv", shifted(tickets(50, 120)))
    write_tickets("labelled/1.csv", ROWS)
    assert run_pipeline(pipeline).status == "promoted"
    write_tickets("labelled/1.csv", shifted(ROWS))
    assert run_pipeline(pipeline).status == "refused"


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 1])
def test_thirty_nights(pipeline, seed):
    chance = random.Random(seed)
    settings = {"output": ".", "keep_runs": 3, "train.tol": 0.01}
    foreign = [Path("runs/exp1/events.out"), Path("runs/todo.json"), Path("promotions/list.txt")]
    trusted = list(tickets(1000, 300))
    rows = noisy_tickets(0, 600)
    ruins = [cut, emptied, shifted, renamed] * 3 + [None] * 17
    chance.shuffle(ruins)
    stored = ["current.hotdist", "runs/*/model.hotdist", "runs/*/test-rows.parquet"]
    stored += ["runs/*/dataset/*/part-*", "runs/*/dataset/manifest.json", "runs/2*.json"]
    damages = stored * 2 + [None] * 18
    chance.shuffle(damages)

    for number, (ruin, damage) in enumerate(zip([None, *ruins], damages, strict=True), start=1):
        rows += noisy_tickets(number, 40)
        record = night(pipeline, ruin(rows) if ruin else rows, **settings)
        assert record.status == ("refused" if ruin else "promoted"), (number, record.message)
        answers = hotdist.Model.load("current.hotdist").predict([row["text"] for row in trusted])
        assert sum(a != row["label"] for a, row in zip(answers, trusted, strict=True)) < 15

        foreign.append(Path("runs", record.id, "notes.txt"))
        for path in foreign[0 if number == 1 else -1 :]:
            path.parent.mkdir(exist_ok=True)
            path.write_text("mine")
        for path in Path().glob(damage) if damage else ():
            content = bytearray(path.read_bytes())
            content[chance.randrange(len(content))] ^= 0xFF
            path.write_bytes(content[: chance.choice([None, len(content) // 2])])
    assert {path.read_text() for path in foreign} == {"mine"}


@pytest.mark.slow
def test_naics_2007_rows_teach_the_2012_edition(corpora, cli):
    naics = corpora / "naics"
    Path("naics.yaml").write_text(
        f"""
output: out
data: {{sources: {naics}/2007-train.csv.xz, test: {naics}/2007-test.csv.xz}}
ingest: {{text_columns: text, label_columns: code, taxonomy: {naics}/2007-taxonomy.csv}}
train: {{calibrate: false, tol: 0.05}}
"""
    )
    assert run_pipeline("naics.yaml").status == "promoted"
    edition = {
        "ingest.taxonomy": naics / "2012-taxonomy.csv",
        "data.test": naics / "2012-test.csv.xz",
    }
    unmapped = cli("run", "naics.yaml", *(f"--set={key}={to}" for key, to in edition.items()))
    assert unmapped.code == 1
    assert "ingest.label_map" in unmapped.err

    mapped = {"ingest.label_map": naics / "2007-to-2012.csv", "ingest.multi_path": "split"}
    second = run_pipeline("naics.yaml", overrides=edition | mapped)
    assert (second.status, second.result("evaluate")["unknown_label_rows"]) == ("promoted", 0)
    assert second.result("ingest")["split_rows"] > 0
    assert second.result("evaluate")["error"] < 0.4
    assert abs(second.result("baseline")["error"] - second.result("evaluate")["error"]) < 0.03
