"""Workbooks as people keep them, and as programs write them."""

import datetime
import io
import zipfile
from pathlib import Path

import pytest
from python_calamine import CalamineWorkbook

from hotdist.dataset.description import describe_dataset
from hotdist.settings.ingest import ReadSettings
from tests.desk import archive
from tests.io.test_exports import workbook

CASES = Path(__file__).parents[1] / "fixtures" / "cases"
TABLE = [["text", "label"], ["kettle", "a"]]


def test_a_workbook_with_a_title_merged_cells_and_codes(desk):
    cells = [["Export"], [], ["id", "text", "level1", "level2"], [12345678901, "aa", "A", 11.0]]
    cells += [[2.5, "bb", None, "012"], [], [3, "cc", "B"]]
    rows = desk.read("rows.xlsx", workbook({"May": cells}, ["A1:C1", "C4:C5"]))
    assert (rows["id"], rows["label"]) == (["12345678901", "2.5", "3"], ["A/11", "A/012", "B"])


def test_one_of_several_sheets_is_chosen_by_name_or_number(desk):
    content = workbook(
        {name: [["x", "label"], [1.234, name], ["?", ""]] for name in ("May", "June")}
    )
    assert "'May', 'June'. Choose one with --sheet" in desk.refusal("rows.xlsx", content)
    assert "no sheet 'July'" in desk.refusal("rows.xlsx", content, sheet="July")
    assert desk.refusal("rows.xlsx", content, sheet="May", number_columns="x").startswith(
        "rows.xlsx, row 3: '?'"
    )
    for sheet in ("june", 3):
        rows = desk.read("rows.xlsx", content, sheet=sheet, missing="?")
        assert (rows["label"], rows["numbers"]) == (["June"], [[1.234]])
    assert "damaged" in desk.refusal("rows.xlsx", content[:-40])


def test_a_sheet_of_notes_needs_no_choice_and_a_name_that_was_typed_must_exist(desk):
    table = [["text", "label"], ["kettle", "a"]]
    content = workbook({"Read me": [["Ask Ann"], ["Made in May"]], "May": table})
    assert desk.read("export", content)["label"] == ["a"]
    assert "no sheet 'Mai'" in desk.refusal("rows.xlsx", content, sheet="Mai")
    rows = desk.read("rows.xlsx", content, sheet="May")
    (batch,) = rows.batches(desk.write("next.xlsx", workbook({"June": table})))
    assert batch.label_paths == [[("a",)]]


def test_several_sheets_are_read_and_each_names_its_rows(desk):
    source = CASES / "xlsx-several-sheets/rows.xlsx"
    for sheet in (["Jan", "Feb"], [1, "feb", "Jan"], "*"):
        rows = desk.ingest(source, sheet=sheet)
        assert rows["label"] == ["Home/Kitchen", "Home/Lighting", "Garden/Tools", "Garden/Tools"]
    assert (rows.summary["files"], rows.summary["sheets"]) == (1, ["Jan", "Feb"])
    assert "sheets: Jan, Feb" in describe_dataset(rows.dataset)
    assert [len(batch.ids) for batch in rows.batches(source)] == [2, 2]
    assert "no sheet 'Mar'" in desk.refuse(source, sheet=["Jan", "Mar"])
    content = workbook({"Jan": TABLE, "Feb": [*TABLE, ["spade", "b", "stray"]]})
    said = desk.refusal("rows.xlsx", content, sheet="*")
    assert said.startswith("rows.xlsx (sheet 'Feb'), row 3: ")


@pytest.mark.parametrize(("stored", "sheets"), [(None, []), ("Jan", ["Jan"]), (2, ["2"])])
def test_one_sheet_or_none_needs_no_list(stored, sheets):
    assert ReadSettings.parse({"sheet": stored}).sheet == sheets


def test_a_workbook_beside_other_tables_is_read(desk):
    desk.write("exports/jan.csv", "text,label\nspade,b\n")
    desk.write("exports/feb.xlsx", workbook({"Feb": TABLE}))
    desk.write("exports/~$feb.xlsx", b"locked by Ann")
    assert desk.ingest(desk.folder / "exports")["label"] == ["a", "b"]


def test_a_header_may_have_two_rows(desk):
    rows = desk.ingest(CASES / "xlsx-two-header-rows/rows.xlsx")
    assert rows["label"][:2] == ["Home/Kitchen", "Home/Lighting"]
    cells = [["id", "Category", None, "title"], [None, "Division", "Group"], [1, "A", "x", "aa"]]
    content = workbook({"S": cells}, ["A1:A2", "B1:C1", "D1:D2"])
    assert desk.read("rows.xlsx", content, label_columns=["Division", "Group"])["label"] == ["A/x"]
    assert desk.read("rows.csv", "title,Category,\n,level1,level2\naa,A,x\n")["label"] == ["A/x"]


def test_codes_that_became_dates_are_refused(desk):
    source = CASES / "xlsx-date-codes/rows.xlsx"
    assert "row 2: the label is the date or time 2024-01-01" in desk.refuse(source)
    assert desk.ingest(source, checks=False)["label"][0] == "2024-01-01"
    content = workbook({"S": [TABLE[0], ["kettle", datetime.date(2024, 1, 1)]]})
    assert desk.read("rows.xlsx", content)["label"] == ["2024-01-01"]


def test_codes_keep_the_zeros_that_the_sheet_shows(desk):
    rows = desk.ingest(CASES / "xlsx-formatted-codes/isco.xlsx", code_prefixes="1,2,3")
    assert rows["label"][0] == "0/01/011/0110"
    shown = {
        "01.10": (1.1, "00.00"),
        "1.10": (1.1, "0.00"),
        "01.02.03": (10203, r"00\.00\.00"),
        "123-45": (12345, '00"-"00'),
        "1.125": (1.125, "0.00"),  # nothing is rounded
        "1500": (1500, "#,##0.00"),
    }
    cells = [TABLE[0], *(["kettle", number] for number, _ in shown.values())]
    formats = {f"B{row}": code for row, (_, code) in enumerate(shown.values(), start=2)}
    content = workbook({"S": cells}, formats=formats)
    assert desk.read("rows.xlsx", content, checks=False)["label"] == list(shown)


@pytest.mark.parametrize(
    ("cell", "is_refused"),
    [
        (b'<c r="B3"><f>B2</f><v/></c>', True),
        (b'<c r="B3"><f>B2</f><v>0</v></c>', True),
        (b'<c r="B3"><f>B2</f><v>7</v></c>', False),
        (b'<c r="B3" t="str"><f>B2</f><v/></c>', False),
        (b'<c r="C3"><f>B2</f><v/></c>', False),
    ],
)
def test_a_formula_in_use_needs_its_value(desk, cell, is_refused):
    content = workbook({"S": [["text", "label", "margin"], TABLE[1], ["spade", 99]]})
    with zipfile.ZipFile(io.BytesIO(content)) as opened:
        parts = {name: opened.read(name) for name in opened.namelist()}
    old = b'<c r="B3" t="n"><v>99</v></c>'
    content = archive("zip", {name: part.replace(old, cell) for name, part in parts.items()})
    if is_refused:
        assert "row 3: the formula in column B has no stored" in desk.refusal("rows.xlsx", content)
    else:
        assert desk.read("rows.xlsx", content).summary["rows_read"] == 2


@pytest.mark.parametrize("place", ["Z1048576", "XFD1048576"])
def test_a_far_stray_cell_is_named_before_the_sheet_is_loaded(desk, monkeypatch, place):
    class NeverLoaded:
        def __init__(self, content):
            book = CalamineWorkbook.from_filelike(content)
            self.sheet_names, self.sheets_metadata = book.sheet_names[1:], book.sheets_metadata[1:]

        from_filelike = classmethod(lambda cls, content: cls(content))

    monkeypatch.setattr("hotdist.io.readers.workbook.CalamineWorkbook", NeverLoaded)
    said = desk.refusal("rows.xlsx", workbook({"S": TABLE}, cells={place: "x"}))
    assert f"row 1048576 and column {place[:-7]} of 'S'" in said
