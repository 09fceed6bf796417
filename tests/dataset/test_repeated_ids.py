"""Rows that share an id: corrections, a row for each label, and mere row numbers."""

import os
from collections import Counter

import pytest

from hotdist import ingest
from hotdist.dataset.repeated_ids import MERGED, REPLACED
from hotdist.errors import InputError
from tests.io.test_label_cases import CASES


def rows_of(numbers, label=lambda number: "ab"[number % 2], word="old", prefix=""):
    lines = (f"{prefix}{number},{word} w{number},{label(number)}\n" for number in numbers)
    return "id,text,label\n" + "".join(lines)


def corrected(desk, word="old", numbers=range(3, 100, 7)):
    fixes = rows_of(numbers, lambda number: "c", word)
    return [desk.write("old.csv", rows_of(range(100))), desk.write("fix.csv", fixes)]


def read_again(rows, sources, **overrides):
    """Return the ids and labels that evaluation sees, and its counts of the other rows."""
    batches = rows.batches(sources, **overrides)
    pairs = [pair for one in batches for pair in zip(one.ids, one.label_paths, strict=True)]
    return pairs, sum((Counter(one.dropped) for one in batches), Counter())


@pytest.mark.parametrize("word", ["old", "reworded"])
def test_a_correction_stops_the_ingest_and_the_evaluation(desk, word):
    files = corrected(desk, word)
    said = desk.refuse(files)
    assert "fix.csv, line 2: the id '3' has the label 'c' here, and 'b' in old.csv, line 5" in said
    assert "14 ids" in said
    assert "--repeated-ids last" in said
    assert "--repeated-ids keep" in said
    assert desk.ingest(files, repeated_ids="keep").summary["rows"] == 114
    assert desk.ingest(files, checks=False).summary["rows"] == 114
    model = desk.ingest(files[0])
    with pytest.raises(InputError, match="--repeated-ids last"):
        model.batches(files)
    assert len(read_again(model, files, labelled=True, repeated_ids="last")[0]) == 100
    assert sum(len(batch.ids) for batch in model.batches(files, labelled=False)) == 114


def test_a_later_row_wins_on_both_sides_of_a_split(desk, small_chunks):
    files, split = corrected(desk, "reworded"), {"test_fraction": 0.4}
    train = desk.ingest(files, repeated_ids="last", **split)
    test = desk.ingest(files, repeated_ids="last", side="test", **split)
    found = [*zip(train["id"] + test["id"], train["label"] + test["label"], strict=True)]
    assert sorted(found) == sorted((str(n), "c" if n % 7 == 3 else "ab"[n % 2]) for n in range(100))
    assert train.summary["dropped"][REPLACED] + test.summary["dropped"][REPLACED] == 14
    pairs, dropped = read_again(train, files, side="test", **split)
    assert pairs == [
        (one, [(label,)]) for one, label in zip(test["id"], test["label"], strict=True)
    ]
    assert dropped == test.summary["dropped"]


def test_a_replaced_label_is_no_class_and_need_not_be_in_the_taxonomy(desk):
    content = "id,text,label\n7,aa,typo\n8,bb,x\n7,aa,y\n"
    assert desk.read("rows.csv", content, repeated_ids="last").nodes == ["x", "y"]
    assert desk.read("rows.csv", content, "A x\nA y\n", repeated_ids="last")["id"] == ["8", "7"]
    assert "--id-column" in desk.refusal("rows.csv", "text,label\naa,x\n", repeated_ids="last")


def test_reused_files_are_corrected_and_can_be_restored(desk):
    old, fix = corrected(desk, "reworded")
    first = desk.ingest(old, keep_parsed=True, repeated_ids="last").dataset
    second = desk.ingest([old, fix], reuse=first.url, repeated_ids="last")
    assert second.summary["files_reused"] == 1
    assert second.table == desk.ingest([old, fix], repeated_ids="last").table
    assert len(os.listdir(f"{second.dataset.folder}/_parsed")) == 4  # rows and ids of each file
    third = desk.ingest(old, reuse=second.dataset.url, repeated_ids="last")
    assert (third.summary["files_reused"], third.dataset.fingerprint) == (1, first.fingerprint)
    assert "--repeated-ids last" in desk.refuse([old, fix], reuse=second.dataset.url)


@pytest.mark.slow
def test_worker_processes_apply_the_same_corrections(desk, two_workers):
    files = corrected(desk)
    spread = ingest(files, desk.folder / "out", cluster=two_workers, repeated_ids="last", shards=1)
    assert spread.fingerprint == desk.ingest(files, repeated_ids="last").dataset.fingerprint


@pytest.mark.parametrize(
    ("sizes", "prefix"), [((40, 40), "r"), ((90, 5), ""), ((30, 9), "T-"), ((3, 60, 30), "")]
)
def test_ids_that_restart_in_each_file_are_ordinary(desk, sizes, prefix):
    files = [
        desk.write(f"{n}.csv", rows_of(range(size), lambda _, n=n: f"c{n}", f"file{n}", prefix))
        for n, size in enumerate(sizes)
    ]
    rows = desk.ingest(files)
    assert rows.summary["rows"] == len(read_again(rows, files)[0]) == sum(sizes)
    assert desk.ingest(files, multi_path="keep").summary["rows"] == sum(sizes)
    fix = desk.write("fix.csv", rows_of([1], word="file0", prefix=prefix))
    assert "fix.csv, line 2" in desk.refuse([*files, fix])


def test_a_later_row_does_not_win_where_ids_restart(desk):
    files = [desk.write(f"{word}.csv", rows_of(range(30), word=word)) for word in ("jan", "feb")]
    assert "feb.csv, line 2: the ids seem to start again" in desk.refuse(files, repeated_ids="last")
    files = corrected(desk, "reworded", range(10))
    assert desk.ingest(files, repeated_ids="last").summary["dropped"] == {REPLACED: 10}


def test_one_label_in_other_words_or_left_empty_is_no_conflict(desk):
    content = "id,text,label\n1,aa,A > x\n1,aa,A>x\n1,aa,\n,bb,A > x\n,bb,A > y\n"
    assert desk.read("rows.csv", content).summary["rows"] == 4
    by_name = "id,text,label\n1,aa,A/x\n1,aa,x\n"
    assert desk.read("rows.csv", by_name, "R A\nR B\nA x\n")["label"] == ["A/x"] * 2


@pytest.mark.parametrize("name", ["id", "doc_id"])
def test_a_row_for_each_label_becomes_a_set(desk, name):
    content = (CASES / "row-per-label/rows.csv").read_text().replace("id,", f"{name},")
    assert "--multi-path keep" in desk.refusal("rows.csv", content)
    rows = desk.read("rows.csv", content, multi_path="keep")
    sets = [["Gifts", "Kitchen"], ["Tools"], ["Gifts", "Lighting"], ["Kitchen"]]
    assert [[rows.nodes[node - 1] for node in nodes] for nodes in rows["nodes"]] == sets
    assert (rows["id"], rows.summary["dropped"]) == (["1", "2", "3", "4"], {MERGED: 2})
    pairs, dropped = read_again(rows, desk.folder / "rows.csv")
    assert ([[label for (label,) in paths] for _, paths in pairs], dropped) == (sets, {MERGED: 2})


def test_labels_are_gathered_across_files_unless_a_file_restates_a_set(desk, small_chunks):
    files = [desk.write(f"{x}.csv", rows_of(range(80), lambda _, x=x: x)) for x in "abc"]
    rows = desk.ingest(files, multi_path="keep")
    assert rows["nodes"] == [[1, 2, 3]] * 80
    fix = desk.write("fix.csv", rows_of([5], lambda _: "a;d"))
    said = desk.refuse([files[1], fix], multi_path="keep", label_delimiter=";")
    assert "the id '5' has the label 'a', 'd' here, and 'b'" in said


def test_a_returning_customer_and_a_missing_id_are_no_conflict(desk):
    header = "customer_id,text,label\n"
    january = desk.write("jan.csv", header + "7,late parcel,a\n8,refund,b\n9,login,c\n")
    february = desk.write("feb.csv", header + "8,broken parcel,a\n")
    assert desk.ingest([january, february]).summary["rows"] == 4
    assert "--repeated-ids" in desk.refuse(
        [january, desk.write("fix.csv", header + "8,refund,a\n")]
    )
    blank = "id,text,label\n1,aa,a\nN/A,bb,a\nN/A,cc,b\n"
    assert desk.read("rows.csv", blank, repeated_ids="last").summary["rows"] == 3
