"""`--where` and `--fill-levels`: which rows are read, and what their empty levels mean."""

import json

import pytest

from hotdist.errors import InputError
from hotdist.io.labels import UNWANTED
from tests.desk import parquet
from tests.io.test_label_cases import CASES

PRODIGY, BLANKS = CASES / "prodigy-rejects", CASES / "blank-means-same"
BLOCKS = ["Home/Kitchen"] * 3 + ["Home/Lighting"] * 2 + ["Garden/Tools"] * 2


def json_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def test_rejected_labels_stop_the_ingest(desk):
    for name in ("rows.jsonl", "choice.jsonl"):
        assert "--where answer=accept" in desk.refuse(PRODIGY / name)
    rows = desk.ingest(PRODIGY / "rows.jsonl", where="answer=accept")
    assert (rows["row"], rows.summary["dropped"]) == ([0, 1, 4], {UNWANTED: 5})
    rows = desk.ingest(PRODIGY / "choice.jsonl", where="answer=accept", label_columns="accept")
    assert rows["label"] == ["BILLING", "BILLING", "SHIPPING"]
    assert "is the label" in desk.refuse(PRODIGY / "choice.jsonl", where="answer=accept")
    assert desk.ingest(PRODIGY / "choice.jsonl", label_columns="answer").nodes == [
        "accept",
        "ignore",
    ]


def test_a_rejected_label_is_found_in_a_later_file(desk):
    row = {"text": "aa", "label": "a", "answer": "accept"}
    first = desk.write("1.jsonl", json_lines([row]))
    assert desk.ingest(first).summary["rows"] == 1
    second = desk.write("2.jsonl", json_lines([row] * 100 + [row | {"answer": "reject"}]))
    assert "2.jsonl, line 101" in desk.refuse([first, second])


def test_a_model_filters_only_labelled_rows_that_have_the_column(desk):
    source = PRODIGY / "rows.jsonl"
    rows = desk.ingest(source, where="answer=accept")
    (batch,) = rows.batches(source)
    assert (batch.ids, batch.dropped) == (["1", "2", "5"], {UNWANTED: 5})
    assert len(rows.batches(source, labelled=False)[0].ids) == 8
    assert rows.batches(source, labelled=False, where="answer=ignore")[0].ids == ["8"]
    plain = desk.write("plain.csv", "text,label\nrefund,BILLING\n")
    assert rows.batches(plain)[0].ids == rows.batches(plain, where="answer=accept")[0].ids == ["1"]
    assert len(rows.batches(rows.dataset)[0].ids) == 3
    for other in (plain, rows.dataset):
        with pytest.raises(InputError, match="--where"):
            rows.batches(other, where="anser=accept")


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_conditions_on_several_columns_in_every_kind_of_table(desk, suffix):
    columns = {
        "x": ["bad" if n == 7 else str(n) for n in range(600)],  # in a row that is left out
        "label": ["ab"[n % 2] for n in range(600)],
        "year": [2020 + n % 3 for n in range(600)],
        "ok": [n >= 300 for n in range(600)],
    }
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    lines = (",".join(map(str, row.values())).lower() + "\n" for row in rows)
    content = {
        "csv": "x,label,year,ok\n" + "".join(lines),
        "jsonl": json_lines(rows),
        "parquet": parquet(columns, row_group_size=100),
    }[suffix]
    read = desk.read(f"rows.{suffix}", content, where=["year=2020", "ok=true", "year=2021"])
    assert read["numbers"] == [[n] for n in range(300, 600) if n % 3 < 2]
    assert read.summary["dropped"] == {UNWANTED: 400}


def test_pieces_without_a_matching_row_keep_the_rows_numbers(desk, small_chunks):
    lines = [{"text": f"w{n}", "label": "a", "meta": {"late": n >= 57}} for n in range(60)]
    rows = desk.read("rows.jsonl", json_lines(lines), where="meta.late=true")
    batches = rows.batches(desk.folder / "rows.jsonl")
    assert rows["row"] == [row for batch in batches for row in batch.positions] == [57, 58, 59]


@pytest.mark.parametrize(
    ("name", "content", "where", "said"),
    [
        ("rows.csv", "text,label,ok\naa,a,1\n", "ok", "COLUMN=VALUE"),
        ("rows.csv", "text,label,ok\naa,a,1\n", "okk=1", "no column 'okk'. Did you mean 'ok'?"),
        ("rows.csv", "text,label,ok\naa,a,1\n", "ok=2", "matches --where ok=2"),
        ("rows.libsvm", "a 1:1\n", "ok=1", "is not a table"),
    ],
)
def test_a_condition_that_cannot_be_met(desk, name, content, where, said):
    assert said in desk.refusal(name, content, where=where)


@pytest.mark.parametrize("name", ["blocks.xlsx", "pivot.xlsx"])
def test_an_empty_level_repeats_the_one_above(desk, name):
    assert "--fill-levels" in desk.refuse(BLANKS / name)
    rows = desk.ingest(BLANKS / name, fill_levels=True)
    assert rows["label"] == BLOCKS
    assert ["/".join(path) for (path,) in rows.batches(BLANKS / name)[0].label_paths] == BLOCKS


def test_an_empty_level_in_a_taxonomy(desk):
    source, tree = BLANKS / "rows.csv", BLANKS / "tree.csv"
    assert "--fill-levels" in desk.refuse(source, taxonomy=tree)
    assert desk.ingest(source, taxonomy=tree, fill_levels=True)["label"] == [
        "Home/Kitchen/Kettles",
        "Home/Kitchen/Coffee",
        "Home/Lighting/Lamps",
        "Garden/Tools/Spades",
    ]


def test_levels_are_filled_through_a_large_file_and_not_into_the_next(desk, small_chunks):
    heads = {0: "A,x,no", 300: ",y,no", 600: "B,,no"}
    lines = (f"w{n},{heads.get(n, ',,yes')}\n" for n in range(900))
    header = "text,level1,level2,use\n"
    files = [
        desk.write("1.csv", header + "".join(lines)),
        desk.write("2.csv", header + "ww,,,yes\n"),
    ]
    rows = desk.ingest(files, fill_levels=True, where="use=yes")
    expected = ["A/x"] * 299 + ["A/y"] * 299 + ["B"] * 299
    assert (rows["label"], rows.summary["dropped"]) == (expected, {"no label": 1, UNWANTED: 3})
    batches = rows.batches(files)
    assert ["/".join(path) for one in batches for (path,) in one.label_paths] == expected


def test_rows_that_are_only_partly_labelled_need_no_flag(desk):
    lines = (f"w{n},{'' if n % 3 else 'ab'[n % 2]}\n" for n in range(30))
    assert desk.read("rows.csv", "text,label\n" + "".join(lines)).summary["rows"] == 10
