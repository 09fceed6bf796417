import csv
import io
import json
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from hotdist.io.tables.cells import Cells, Origin
from hotdist.io.tables.conversion import table_records
from hotdist.io.tables.roles import assign_roles
from hotdist.settings.ingest import ReadSettings
from tests.desk import parquet

HEADER = ["id", "text", "label"]
ROWS = [
    ["01", 'a "red" kettle, large; new', "Home/Kitchen"],
    ["1", "café crème\nsecond line", "Home/Café"],
    ["1.0", "日本語 テキスト", "Garden/Tools"],
    ["NA", "", "Garden/Tools"],
    ["no", "=1+1 <script>", "Home/Kitchen"],
]


def saved(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows(rows)
    return text.getvalue()


CLEAN = saved([HEADER, *ROWS])
OBJECTS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
COLUMNS = dict(zip(HEADER, zip(*ROWS, strict=True), strict=True))
FORMS = {
    "semicolons.csv": saved([HEADER, *ROWS], delimiter=";"),
    "tabs.txt": saved([HEADER, *ROWS], delimiter="\t"),
    "pipes.csv": saved([HEADER, *ROWS], delimiter="|"),
    "stated.csv": "sep=;\n" + saved([HEADER, *ROWS], delimiter=";"),
    "quoted.csv": "\ufeff" + saved([HEADER, *ROWS], quoting=csv.QUOTE_ALL),
    "windows.CSV": CLEAN.replace("\n", "\r\n"),
    "unended.csv": CLEAN.rstrip(),
    "gaps.csv": saved([[], HEADER, ["", "", ""], *ROWS[:2], [], [" "], *ROWS[2:], ["", "", ""]]),
    "titled.csv": saved([["Export, May", "", ""], ["By", "us", ""], [], HEADER, *ROWS]),
    "header.csv": saved([[" ID", "Text ", " LABEL "], *ROWS]),
    "padded.csv": saved([HEADER, *([f" {cell} " for cell in row] for row in ROWS)]),
    "margins.csv": saved([["", *row, "", ""] for row in [HEADER, *ROWS]]),
    "joined.csv": saved([HEADER, *ROWS[:2]]) + "\ufeff" + saved([HEADER, *ROWS[2:]]),
    "frame.csv": saved([["", *HEADER], *([n, *row] for n, row in enumerate(ROWS))]),
    "reordered.csv": saved(row[::-1] for row in [HEADER, *ROWS]),
    "rows.jsonl": "\ufeff" + "\r\n\r\n".join(map(json.dumps, OBJECTS)),
    "array.json": json.dumps(OBJECTS, indent=1, ensure_ascii=False),
    "rows.parquet": parquet(COLUMNS, row_group_size=2),
    "coded.parquet": parquet({n: pa.array(c).dictionary_encode() for n, c in COLUMNS.items()}),
}


def test_cells_stay_as_typed(desk):
    rows = desk.read("clean.csv", CLEAN)
    assert [rows[name] for name in HEADER] == [list(COLUMNS[name]) for name in HEADER]
    assert rows.summary["rows_without_features"] == 1


@pytest.mark.parametrize("name", FORMS)
def test_a_table_however_saved_gives_the_same_dataset(desk, name):
    clean, other = desk.read("clean.csv", CLEAN), desk.read(name, FORMS[name])
    assert other.table == clean.table
    assert other.dataset.fingerprint == clean.dataset.fingerprint


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
@pytest.mark.parametrize(
    ("name", "content"),
    [("rows.csv", "text,label\ncafé,a\n"), ("rows.jsonl", '\n{"text":"café","label":"a"}\n')],
)
def test_the_encoding_is_an_option_and_a_wrong_one_is_named(desk, name, content, encoding):
    assert desk.read(name, content.encode(encoding), encoding=encoding)["text"] == ["café"]
    line = 2 if encoding == "cp1252" else 1
    said = desk.refusal(name, content.encode(encoding))
    assert said.startswith(f"{name}, line {line}: the text is not utf-8. Name its encoding")


@pytest.mark.parametrize(
    ("content", "roles"),
    [
        (
            "SKU,Title,Description,Price,Category,Subcategory\n7,aa,bb,1.5,A,x\n",
            {
                "id_column": "SKU",
                "text_columns": ["Title", "Description"],
                "label_columns": ["Category", "Subcategory"],
                "unused_columns": ["Price"],
            },
        ),
        ("L2,L1,text\nx,A,aa\n", {"label_columns": ["L1", "L2"]}),
        (
            "words,intent,domain\n" + "".join(f"w{n} z,i{n % 4},d{n % 2}\n" for n in range(12)),
            {"text_columns": ["words"], "label_columns": ["domain", "intent"]},
        ),
        ("a,b,kind\n1,2,x\n3,4,y\n", {"number_columns": ["a", "b"], "label_columns": ["kind"]}),
    ],
)
def test_columns_are_inferred(desk, content, roles):
    summary = desk.read("rows.csv", content).summary
    assert {role: summary[role] for role in roles} == roles


def test_columns_can_be_named(desk):
    content = "n,Some Words,x1,x2,other,w,top,below\n7,aa bb,1,2,3,0.5,A,x\n8,bb,3,,4,0,B,\n"
    rows = desk.read(
        "rows.csv",
        content,
        text_columns="some words",
        number_columns="x*",
        label_columns=["top", "below"],
        id_column="n",
        weight_column="w",
        scale_numbers=False,
        text_rules="scikit-learn",
    )
    assert (rows["id"], rows["label"], rows["weight"]) == (["7", "8"], ["A/x", "B"], [0.5, 0])
    assert rows.dataset.featurizer.feature_names(range(4)) == ["aa", "bb", "x1", "x2"]
    assert rows.matrix[:, 2:].tolist() == [[1, 2], [3, 0]]


@pytest.mark.parametrize(
    ("content", "options", "said"),
    [
        ("text,label,category\naa,b,c\n", {}, "--label-column"),
        ("text,kind,remark\naa,p,ok\nbb,p,ok\ncc,q,ok\n", {}, "--label-column"),
        ("a,b,label\nxx,yy,c\n", {}, "--text-column"),
        ("a,weight,label\n1,2,c\n", {}, "--weight-column weight"),
        ("text,label\naa,b\n", {"text_columns": "txet"}, "no column 'txet'. Did you mean 'text'?"),
        ("text,text,label\naa,bb,c\n", {}, "2 columns named 'text'"),
        ("text,label\naa,b\n", {"text_columns": "label", "label_columns": "label"}, "both"),
        ("red kettle,A\nblue pot,B\nold pan,A\nbig pan,B\n", {}, "no header"),
        ("text,label\naa,b\ncc, dd,e\n", {}, "line 3: the header has 2 cells and this row has 3"),
        ('text,label\naa,b\n"cc,d\nee,f\n', {}, "line 3: a quote"),
        ("text,label\naa,b\ncut of", {}, "line 3: the file stops after 1 of 2"),
        ("text,level1,level2\naa,b,c\ndd,b", {}, "line 3: the file stops after 2 of 3"),
        ("text,label,row_weight\naa,b,1\ncc,d,-1\n", {}, "line 3: the weight"),
        ("text,label\n", {}, "no rows"),
        ("", {}, "no rows"),
        ("text,label\n!,a\n", {"text_features": "words"}, "No term"),
    ],
)
def test_an_unclear_or_broken_table_gets_its_cause(desk, content, options, said):
    assert said in desk.refusal("rows.csv", content, **options)


def test_rows_may_leave_out_their_empty_last_cells(desk):
    rows = desk.read("rows.csv", "text,level1,level2\naa,b,c\ndd,e\nff,b")
    assert rows["label"] == ["b/c", "e", "b"]


def test_quotes_can_be_plain_text(desk):
    rows = desk.read("rows.tsv", 'text\tlabel\n"big" pan\ta\n', quotes=False)
    assert rows["text"] == ['"big" pan']


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        (["1234.5", "-0.25", "2e3"], {}),
        (["1234,5", "-0,25", "2E+03"], {}),
        (["1.234,5", "−0,25", "2.000"], {}),
        (["1,234.5", "-.25", "2,000"], {}),
        (["1 234,5", " -0,25", "+2\u00a0000"], {}),
        (["1234,500", "-0,250", "2000"], {"decimal": ","}),
    ],
)
def test_numbers_with_either_decimal_mark(desk, cells, options):
    content = "x;label\n" + "".join(f"{cell};a\n" for cell in cells)
    rows = desk.read("rows.csv", content, **options)
    assert rows["numbers"] == [[1234.5], [-0.25], [2000]]


@pytest.mark.parametrize(
    ("cell", "said"),
    [
        ("1,234", "decimals or thousands"),
        *((bad, "not a finite") for bad in ("NaN", "-inf", "n/a")),
    ],
)
def test_a_doubtful_number_is_refused_with_its_line(desk, cell, said):
    message = desk.refusal("rows.csv", "x;label\n" + "1;a\n" * 2 + f"{cell};b\n")
    assert message.startswith("rows.csv, line 4: ")
    assert said in message


def test_the_decimal_mark_cannot_change_within_a_file(desk, small_chunks):
    content = "x;label\n" + "1.234;a\n" * 300 + "1.234,5;b\n"
    assert desk.refusal("rows.csv", content).startswith("rows.csv, line 302: ")
    assert desk.read("rows.csv", content, decimal=",")["numbers"][0] == [1234]


def test_json_keeps_numbers_as_typed_and_allows_missing_keys(desk):
    content = '{"id": 1.0, "text": "aa", "label": 1.0}\n{"label": 1, "id": 10000000000000000001}\n'
    rows = desk.read("rows.jsonl", content)
    assert (rows["id"], rows["label"]) == (["1.0", "10000000000000000001"], ["1.0", "1"])
    assert rows["text"] == ["aa", ""]


@pytest.mark.parametrize(
    "line",
    ['{"text": "cut', "[1]", "[" * 100_000, '{"text": "\\ud800"}'],
    ids=["cut", "list", "deep", "surrogate"],
)
def test_a_bad_json_line_is_named(desk, small_chunks, line):
    content = '{"text": "aa", "label": "b"}\n' * 99 + line
    assert desk.refusal("rows.jsonl", content).startswith("rows.jsonl, line 100: ")


SPARSE = {"indices": [[2, 0], [], [1]], "values": [[2.0, 1.0], [], [3.0]]}
DENSE = [[1.0, 0, 2], [0, 0, 0], [0, 3, 0]]
SPARK = [
    {"type": 1, "size": None, "indices": None, "values": DENSE[0]},
    {"type": 0, "size": 3, "indices": [], "values": []},
    {"type": 0, "size": 3, "indices": [1], "values": [3.0]},
]


@pytest.mark.parametrize("columns", [SPARSE, {"features": SPARK}, {"embedding": DENSE}])
def test_vectors_in_parquet(desk, columns):
    rows = desk.read("rows.parquet", parquet({"label": [0.0, 1.0, 2.0], **columns}))
    assert rows.vectors == [{0: 1, 2: 2}, {}, {1: 3}]
    assert rows["label"] == ["0", "1", "2"]


def test_vectors_in_json(desk):
    rows = desk.read("rows.jsonl", '{"label": "a", "indices": [2], "values": [0.5], "weight": 3}')
    assert (rows.vectors, rows["weight"]) == ([{2: 0.5}], [3])


@pytest.mark.parametrize(
    ("indices", "values", "said"),
    [
        ([1, 1], [1.0, 2.0], "occurs twice"),
        ([1], [np.nan], "not a finite"),
        ([1], [1e300], "not a finite"),
        ([1], [None], "not a finite"),
        ([-1], [1.0], "negative"),
        ([None], [1.0], "null"),
        ([2**31], [1.0], "past the limit"),
        ([1, 2], [1.0], "2 indices for 1 values"),
    ],
)
def test_a_bad_vector_is_refused_with_its_row(desk, small_chunks, indices, values, said):
    columns = {
        "label": ["a"] * 100,
        "indices": [[0]] * 99 + [indices],
        "values": [[1.0]] * 99 + [values],
    }
    message = desk.refusal("rows.parquet", parquet(columns, row_group_size=20))
    assert message.startswith("rows.parquet, row 100: ")
    assert said in message


def test_a_table_that_is_in_no_file_becomes_records():
    origin = Origin(settings=ReadSettings.parse({}), labelled=True)
    cells = Cells(origin, HEADER, [pa.array(COLUMNS[name]) for name in HEADER], np.arange(5))
    settings, unused = assign_roles(cells, has_tree=False)
    cells.origin = replace(origin, settings=settings)
    (records,) = table_records(cells.origin, [cells])
    assert [records[name].to_pylist() for name in HEADER] == [list(COLUMNS[x]) for x in HEADER]
    assert not unused
