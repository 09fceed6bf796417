import csv
import json
import random
from pathlib import Path

import pytest

import hotdist
from benchmarks.auditing import share_found
from hotdist.execution import InlineRunner
from tests.pipeline.tickets import LABELS, WORDS, tickets, write_tickets


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(name):
    with open(name, newline="") as file:
        return list(csv.DictReader(file))


def test_wrong_labels_come_first_with_the_right_one_suggested(cli):
    rows = list(tickets(0, 400))
    right = {row["id"]: row["label"] for row in rows[::40]}
    for row in rows[::40]:
        row["label"] = LABELS[LABELS.index(row["label"]) - 2]
    rows[0]["text"] = "=" + rows[0]["text"]
    write_tickets("rows.csv", rows)
    said = cli("audit", "rows.csv", "--out", "suspects.csv")
    assert said.code == 0
    found, by_id = read("suspects.csv"), {row["id"]: row for row in rows}
    assert {row["id"]: row["suggested"] for row in found[:10]} == right
    assert sorted(row["id"] for row in found) == sorted(by_id)
    for row in found:
        assert row["label"] == by_id[row["id"]]["label"]
        assert row["text"] == by_id[row["id"]]["text"].replace("=", "'=")
    assert found[0]["id"] in said.out
    assert "10 of 400 rows another label" in said.out
    assert sorted(path.name for path in Path().iterdir()) == ["rows.csv", "suspects.csv"]
    assert "--overwrite" in cli("audit", "rows.csv", "--out", "suspects.csv").err


def test_contradictions_and_nodes_that_are_alike(two_workers):
    rows, chance = list(tickets(0, 400)), random.Random(0)
    for row in rows:
        if row["label"] == "Delivery/Late":
            row["label"] = chance.choice(["Delivery/Late", "Delivery/Slow"])
    rows += [
        {"id": "a", "text": "My refund", "label": "Billing/Refund"},
        {"id": "b", "text": "my  refund ", "label": "Billing/Invoice"},
        {"id": "c", "text": "my login", "label": "Account/Login"},
        {"id": "d", "text": "my login", "label": "Account/Login"},
        {"id": "e", "text": "a lonely invoice", "label": "Billing/Other"},
    ]
    write_tickets("rows.csv", rows)
    data = hotdist.ingest("rows.csv", "data", shards=3, word_ngrams=2, cluster=two_workers)
    found = hotdist.audit(data, "out.csv", rows=1, cluster=two_workers)
    [contradiction], [pair] = found["contradictions"], found["alike_nodes"]
    assert {row["id"] for row in contradiction["rows"]} == {"a", "b"}
    assert {row["id"] for row in read("out.csv") if row["contradiction"]} == {"a", "b"}
    assert pair["nodes"] == ["Delivery/Late", "Delivery/Slow"]
    assert found["written"] <= 3
    assert found["most_suspect"][0]["id"] != "e"  # a label with one row is not wrong for that


@pytest.mark.parametrize("multi_path", ["keep", "split"])
def test_rows_with_several_labels(multi_path):
    chance, rows = random.Random(0), []
    for number in range(300):
        labels = chance.sample(LABELS, 2)
        text = " ".join([*map(WORDS.get, labels), f"word{number}"])
        extra = [next(x for x in LABELS if x not in labels)] * (number == 7)
        rows.append({"id": number, "text": text, "label": "|".join(labels + extra)})
    write_tickets("rows.csv", rows)
    reading = {"multi_path": multi_path, "label_delimiter": "|", "cluster": InlineRunner()}
    found = hotdist.audit("rows.csv", "out.jsonl", **reading)
    first = json.loads(Path("out.jsonl").read_text().splitlines()[0])
    assert (first["id"], found["contradictions"]) == ("7", [])
    if multi_path == "keep":
        assert set(first["suggested"]) == set(rows[7]["label"].split("|")[:2])


def test_rows_without_text_or_ids(cli):
    lines = [f"{'ab'[row % 2]} {row % 2 + 1}:1 {row + 3}:0.1" for row in range(60)]
    Path("rows.libsvm").write_text("\n".join([*lines, "b" + lines[0][1:]]))
    found = cli("audit", "rows.libsvm", "--out", "out.parquet", "--json").json
    assert found["most_suspect"][0]["id"] == "61"
    assert [row["id"] for row in found["contradictions"][0]["rows"]] == ["61", "1"]
    Path("few.libsvm").write_text("\n".join(lines[:5]))
    assert "needs 20 rows" in cli("audit", "few.libsvm", "--out", "few.csv").err


@pytest.mark.slow
def test_most_labels_replaced_at_random_in_naics_are_found(corpora, tmp_path):
    assert share_found(corpora / "naics", tmp_path, seed=0)[0] > 0.8
