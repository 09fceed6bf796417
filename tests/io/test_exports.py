"""Files as other programs write them. Most hold the same eight products."""

import io
import json
import re
import shutil
import subprocess
import sys
import uuid
from pathlib import Path

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hotdist.cli import build_parser
from hotdist.cli.parser import typed_settings
from hotdist.errors import InputError
from tests.desk import archive, parquet

CASES = Path(__file__).parents[1] / "fixtures" / "cases"
LEAVES = ["Garden/Seeds", "Garden/Tools", "Home/Kitchen", "Home/Lighting"]
BY_NUMBER = {"header": False, "label_columns": 1, "text_columns": 2}
FRAME = pd.DataFrame({"text": ["red kettle", "old spade"], "label": ["A/x", "B/y"]})


@pytest.mark.parametrize(
    ("source", "options"),
    [
        ("fasttext-lines/train.txt", {}),
        ("hf-classlabel/data/train*", {}),
        ("hive-partitions/by-label", {}),
        ("hive-partitions/by-level1", {}),
        ("hive-partitions/by-top", {}),
        ("hive-partitions/by-top/*/*.parquet", {"label_columns": ["category", "subcategory"]}),
        ("json-shapes/columns.json", {}),
        ("json-shapes/wrapped.json", {}),
        ("label-column-guess/feed.txt", {}),
        ("label-column-guess/products_export.csv", {}),
        ("label-column-guess/wos.txt", {}),
        ("no-header/train.csv", BY_NUMBER),
        (
            "no-header/train.txt",
            BY_NUMBER | {"label_columns": 2, "text_columns": 3, "label_separator": " "},
        ),
        ("spark-csv-escape/out", {"backslash_escapes": True}),
        ("structured-labels/objects.json", {"label_columns": "category.name"}),
        (
            "structured-labels/full.json",
            {"text_columns": "data.text", "label_columns": "annotations.result.value.taxonomy"},
        ),
        ("xlsx/products.xlsx", {}),
    ],
)
def test_an_export_gives_the_products_and_their_tree(desk, source, options):
    rows = desk.ingest(CASES / source, **options)
    assert sorted(set(rows["label"])) == LEAVES
    kettles = {
        row for row, text in zip(rows["label"], rows["text"], strict=True) if "kettle" in text
    }
    assert kettles == {"Home/Kitchen"}


@pytest.mark.parametrize(
    ("source", "options", "said"),
    [
        ("arff-mulan-sparse/mulan.arff", {}, "--indicator-column"),
        ("delta-table/t", {}, "Delta Lake"),
        ("delta-table/t", {"include": "*.parquet"}, "Delta Lake"),
        ("delta-table/t/*.parquet", {}, "Delta Lake"),
        ("hf-classlabel/data", {}, "--include '*train*'"),
        ("no-header/train.csv", {}, "--no-header"),
        ("no-header/train.txt", {}, "--no-header"),
        ("no-header/news.csv", {}, "--no-header"),
        ("no-header/news.csv", {"label_columns": "1", "text_columns": "2"}, "--no-header"),
        ("spark-csv-escape/out", {}, "--backslash-escapes"),
        ("spark-csv-escape/b.csv", {}, "--backslash-escapes"),
        ("structured-labels/full.json", {}, "'data.text'"),
        ("xmc-header-count/short.txt", {}, "promises 5 rows, and it has 2"),
    ],
)
def test_a_refusal_names_the_real_cause(desk, source, options, said):
    assert said in desk.refuse(CASES / source, **options)


def test_files_that_a_shell_listed_or_an_archive_holds_are_still_a_table(desk):
    parts = sorted(CASES.glob("hive-partitions/by-top/*/*.parquet"))
    assert sorted(set(desk.ingest(parts)["label"])) == LEAVES
    parts = sorted(CASES.glob("delta-table/t/*.parquet"))
    assert "Delta Lake" in desk.refuse(parts)
    assert len(desk.ingest(parts[1])["label"]) == 8
    packed = shutil.make_archive(desk.folder / "table", "zip", CASES / "delta-table")
    assert "Delta Lake" in desk.refuse(packed)
    desk.write("ice/metadata/v1.metadata.json", "{}")
    desk.write("ice/data/year=2024/0.parquet", parts[0].read_bytes())
    assert "Iceberg" in desk.refuse(desk.folder / "ice/data/year=2024")


def test_a_log_is_found_above_random_prefixes_and_beside_csv(desk):
    desk.write("delta/_delta_log/0.json", "{}")
    parts = [desk.write(f"delta/{prefix}/0.parquet", parquet(FRAME)) for prefix in ("xY", "3q")]
    for source in (parts, parts[0].parent):
        assert desk.refuse(source).startswith("delta is a Delta Lake table")
    desk.write("sink/_spark_metadata/0", "v1")
    parts = [desk.write(f"sink/part-0000{n}-ab.c000.csv", FRAME.to_csv()) for n in range(2)]
    for source in (parts, desk.folder / "sink", desk.folder / "sink/*.csv"):
        assert "uncommitted" in desk.refuse(source)


@pytest.mark.parametrize("name", ["rows.csv", "rows.arff", "rows.libsvm"])
def test_a_nul_is_told_from_utf_16(desk, name):
    said = desk.refusal(name, "% text,label\naa\0\0\0,a\n")
    assert said.startswith(f"{name}, line 2: the text holds a NUL")
    assert "--encoding" in desk.refusal(name, "text,label\n".encode("utf-16-le"))


@pytest.mark.parametrize("end", ["```", "```\n"])
def test_a_markdown_fence_around_a_table_is_no_row(desk, end):
    rows = desk.read("rows.csv", f"```csv\n{FRAME.to_csv(index=False)}{end}")
    assert (rows["label"], rows.summary["rows_read"]) == (["A/x", "B/y"], 2)
    (batch,) = rows.batches(desk.write("new.csv", f"```\ntext\nkettle\n{end}"), labelled=False)
    assert batch.texts.to_pylist() == ["kettle"]
    content = f"```json\n{FRAME.to_json(orient='records', lines=True)}{end}"
    assert desk.read("rows.jsonl", content)["label"] == ["A/x", "B/y"]


def test_no_reader_needs_pandas(desk):
    at = pa.array([1, 2], pa.timestamp("ns"))  # Arrow wants pandas to make Python objects of these
    timed = desk.write("timed.parquet", parquet({"aa": at, "bb": at}))
    sources = ["xlsx/products.xlsx", "hf-classlabel/data/train*", "hive-partitions/by-top"]
    sources += ["json-shapes/wrapped.json", "fasttext-lines/rows.csv", "fasttext-lines/train.txt"]
    program = """
import sys
class NoPandas:
    def find_spec(self, name, *_):
        if name == "pandas":
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, NoPandas())
from hotdist.io.planning import InputError, ReadSettings, plan_pieces
from hotdist.io.readers import read_piece
for source in sys.argv[1:]:
    try:
        pieces = plan_pieces(source, ReadSettings(missing=["NA"]), labelled=True).pieces
        print(sum(len(records) for piece in pieces for records in read_piece(piece)))
    except InputError:
        print("refused")
"""
    command = [sys.executable, "-c", program, timed, *(CASES / source for source in sources)]
    printed = subprocess.check_output(command, text=True)
    assert printed.split() == ["refused", "8", "8", "8", "8", "8", "8"]


def test_a_label_map_in_a_source_folder_is_not_rows(desk):
    desk.write("exports/rows.csv", FRAME.to_csv())
    label_map = desk.write("exports/map.csv", "old,new\nA/x,A/z\n")
    rows = desk.ingest(desk.folder / "exports", label_map=label_map)
    assert rows["label"] == ["A/z", "B/y"]
    (batch,) = rows.batches(desk.folder / "exports", label_map=label_map)
    assert batch.label_paths == [[("A", "z")], [("B", "y")]]


def test_a_lone_code_column_is_the_label(desk):
    rows = desk.read("rows.csv", "description,code\nsoy farms,111110\nmines,212111\n")
    assert rows["label"] == ["111110", "212111"]


def test_a_doubtful_guess_is_refused(desk):
    said = desk.refusal("rows.tsv", "red kettle\tA/x\nold spade\tB/y\nnew spade\tB/y\n")
    assert "looks like the others. If it has no header, pass --no-header" in said
    said = desk.refusal("rows.jsonl", '{"data": {"text": "kettle"}, "label": "a"}\n')
    assert "'data.text' with --text-column" in said
    assert "--format fasttext" in desk.refusal("rows.tsv", "__label__a\taa\n__label__b\tbb\n")
    assert "Save it as Parquet" in desk.refusal("rows.orc", b"ORC\xff")


def test_missing_words_also_empty_stored_numbers(desk):
    x = pa.array([0.1, float("nan"), -999, 4, 5], pa.float32())
    content = parquet({"x": x, "label": [1, 2, 1, 2, -1]})
    rows = desk.read("rows.parquet", content, missing=["NaN", "-999", "0.1", "-1", "NA"])
    assert [x for (x,) in rows["numbers"] if x == x] == [4]
    assert rows.summary["dropped"] == {"no label": 1}


def test_two_dashes_may_be_a_flags_value(desk):
    words = ["ingest", "rows", "--out", "out", "--label-separator=--", "--missing=--"]
    options, _ = typed_settings(build_parser().parse_args(words))
    assert options == {"label_separator": "--", "missing": ["--"]}
    rows = desk.ingest(CASES / "separator-double-dash/rows.jsonl", multi_path="split", **options)
    assert sorted(set(rows["label"])) == sorted([*LEAVES, "Gifts/Small"])


def test_backslash_escapes_keep_other_backslashes(desk):
    content = 'text,label\n"The \\"Big\\" pan, 12\\\\",a\nC:\\new,b\n'
    rows = desk.read("rows.csv", content, backslash_escapes=True)
    assert rows["text"] == ['The "Big" pan, 12\\', "C:\\new"]


def test_a_model_remembers_columns_by_number(desk):
    rows = desk.ingest(CASES / "no-header/news.csv", **BY_NUMBER | {"text_columns": [2, 3]})
    assert rows["label"][0] == "11"
    assert rows["text"][0] == "Red steel kettle\nA longer note on the Red steel kettle"
    with pytest.raises(InputError, match="Pass --header"):
        rows.batches(desk.write("new.csv", "label,title,body\n12,a,b\n"))
    (batch,) = rows.batches(desk.write("new.csv", "cat1,question,a\ncat2,review,b\n"))
    assert batch.label_paths == [[("cat1",)], [("cat2",)]]
    for content in ("kettle, red\n", "?,red kettle,\n"):  # a text, and a row of the table
        (batch,) = rows.batches(desk.write("new.txt", content), labelled=False)
        assert sorted(re.findall(r"\w+", batch.texts[0].as_py())) == ["kettle", "red"]


def test_fasttext_labels_are_no_part_of_the_text(desk):
    assert desk.ingest(CASES / "fasttext-lines/dbpedia.train")["text"][0].startswith("Red steel")
    content = "__label__a __label__b red kettle\n\nold spade __label__b\n"
    rows = desk.read("rows.txt", content, multi_path="split")
    assert rows["label"] == ["a", "b", "b"]
    assert rows["text"] == ["red kettle", "red kettle", "old spade"]


def test_what_the_model_knows_beats_a_guess_at_the_format(desk):
    texts = desk.read(
        "rows.csv", "text;label\nkettle;a\nspade;b\n", delimiter=";", text_rules="scikit-learn"
    )
    for content in ("10:30 kettle\n11:00 kettle\n", '{"note": "kettle"}\n@relation kettle\n'):
        (batch,) = texts.batches(desk.write("new.txt", content), labelled=False)
        assert batch.features.toarray().tolist() == [[1, 0], [1, 0]]
    vectors = desk.ingest(CASES / "xmc-one-row/train.txt")
    (batch,) = vectors.batches(CASES / "xmc-one-row/one.txt", labelled=False)
    assert batch.features.indices.tolist() == [4]
    assert desk.ingest(CASES / "xmc-one-row/one.txt").summary["formats"] == ["libsvm"]


def test_a_line_of_sizes_is_held_against_all_the_pieces(desk, small_chunks, caplog):
    body = "a 1:1\n# note\n" * 200
    assert "promises 401 rows" in desk.refusal("rows.libsvm", "401 1 1\n" + body)
    desk.read("rows.libsvm", "200 1 1\n" + body)
    assert "promises" not in caplog.text
    desk.read("rows.libsvm", "199 1 1\n" + body)
    assert "promises 199 rows, and it has 200" in caplog.text


@pytest.mark.parametrize("orient", ["records", "columns", "index", "split", "table", "list"])
def test_every_shape_of_json_that_pandas_writes(desk, orient):
    content = (
        json.dumps(FRAME.to_dict("list")) if orient == "list" else FRAME.to_json(orient=orient)
    )
    rows = desk.read("rows.json", content)
    assert (rows["text"], rows["label"]) == (list(FRAME.text), list(FRAME.label))


def test_rows_may_be_arrays_or_lie_deep_in_a_document(desk):
    content = FRAME.to_json(orient="values")
    assert "--no-header" in desk.refusal("rows.json", content)
    rows = desk.read("rows.json", content, header=False, text_columns=1, label_columns=2)
    assert rows["label"] == list(FRAME.label)
    content = json.dumps({"ok": True, "data": {"items": FRAME.to_dict("records")}})
    assert desk.read("rows.json", content)["label"] == list(FRAME.label)


def test_dotted_names_reach_items_maps_and_fields_that_are_always_null(desk):
    content = '{"text": "aa", "c": [{"n": "A"}, {"n": "x"}]}\n'
    assert desk.read("rows.jsonl", content, label_columns=["c.1.n", "c.0.n"])["label"] == ["x/A"]
    pairs = pa.array([[("title", "aa")]], pa.map_(pa.string(), pa.string()))
    empty = pa.array([{"body": None}], pa.struct({"body": pa.string()}))
    content = parquet({"m": pairs, "s": empty, "label": ["a"]})
    rows = desk.read("rows.parquet", content, text_columns=["m.title", "s.body"])
    assert rows["text"] == ["aa\n"]


def test_a_json_object_may_be_one_row_but_not_two_tables(desk):
    row = {"title": "red kettle", "label": "a", "offers": [{"id": 1, "name": "shop"}]}
    assert desk.read("row.json", json.dumps(row, indent=1))["text"] == ["red kettle"]
    assert "'train', 'test'" in desk.refusal(
        "rows.json", json.dumps({"train": [row], "test": [row]})
    )


def test_parquet_structs_uuids_and_lists_of_classes(desk):
    ids = [uuid.UUID(int=1), uuid.UUID(int=2**127)]
    classes = {"_type": "Sequence", "feature": {"_type": "ClassLabel", "names": ["A/x", "B/y"]}}
    table = pa.table(
        {
            "id": pa.array([one.bytes for one in ids], pa.uuid()),
            "data": [{"text": "red kettle"}, {"text": "old spade"}],
            "labels": [[0], [1]],
        },
        metadata={"huggingface": json.dumps({"info": {"features": {"labels": classes}}})},
    )
    rows = desk.read("rows.parquet", parquet(table), text_columns="data.text")
    assert (rows["id"], rows["label"]) == ([*map(str, ids)], ["A/x", "B/y"])
    assert rows["text"] == list(FRAME.text)


def test_an_unlabelled_class_is_counted(desk):
    rows = desk.ingest(CASES / "hf-classlabel/data", include="*")
    assert rows.summary["dropped"] == {"no label": 2}


def test_a_partition_is_no_feature_and_unfinished_files_are_left_out(desk):
    table = pa.table({"x": [1, 2], "label": ["a", "b"], "year": [2023, 2024]})
    pq.write_to_dataset(table, desk.folder / "table", ["year"])
    desk.write("table/_temporary/0/part-0.parquet", parquet(table))
    rows = desk.ingest(desk.folder / "table")
    assert (rows["numbers"], rows.summary["unused_columns"]) == ([[1], [2]], ["year"])
    assert desk.ingest(desk.folder / "table", number_columns="year")["numbers"] == [[2023], [2024]]


def workbook(sheets, merged=(), formats=(), cells=()):
    book, sink = openpyxl.Workbook(), io.BytesIO()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
        for span in merged:
            sheet.merge_cells(span)
        for place, code in dict(formats).items():
            sheet[place].number_format = code
        for place, value in dict(cells).items():
            sheet[place] = value
    book.save(sink)
    return sink.getvalue()


def test_a_column_that_spells_out_the_label_is_not_guessed_to_be_text(desk):
    for name in ("train.jsonl", "d.csv", "e.csv"):
        summary = desk.ingest(CASES / "label-leak" / name).summary
        assert (len(summary["text_columns"]), len(summary["unused_columns"])) == (1, 1)


@pytest.mark.parametrize("columns", [["Home", "Garden"], "*", "[hg]*"])
def test_labels_as_columns_of_0_and_1(desk, columns):
    content = "text,Home,Garden\naa,1,0\nbb,TRUE,1.0\ncc,0,\n"
    assert "--indicator-column" in desk.refusal("rows.csv", content)
    options = {"indicator_columns": columns, "multi_path": "keep", "keep_unlabelled": True}
    rows = desk.read("rows.csv", content, **options)
    (batch,) = rows.batches(desk.folder / "rows.csv")
    assert batch.label_paths == [[("Home",)], [("Garden",), ("Home",)], []]
    said = desk.refusal("rows.csv", content + "dd,n/a,0\n", indicator_columns=columns)
    assert said.startswith("rows.csv, line 5: 'n/a' in column 'Home'")


HEAD = "@relation r\n@attribute x real\n"
SEVERAL = {
    "cell.csv": ("x,label\n1,A/x;B\n2,A\n", {"label_delimiter": ";"}),
    "list.jsonl": ('{"x": 1, "label": ["A/x", "B"]}\n{"x": 2, "label": ["A"]}\n', {}),
    "list.parquet": (parquet({"x": [1, 2], "label": [["A/x", "B"], ["A"]]}), {}),
    "columns.csv": ("x,A,A/x,B\n1,0,1,1\n2,1,0,0\n", {"indicator_columns": "*"}),
    "rows.libsvm": ("A/x,B 1:1\nA 1:2\n", {}),
    "lyrl.dat": ("7  1:1\n8  1:2\n", {}),
    "clus.arff": (HEAD + "@attribute class hierarchical A,A/x,B\n@data\n1,A/x@B\n2,A\n", {}),
    "fasttext.txt": ("__label__A/x __label__B aa\n__label__A bb\n", {}),
}


@pytest.mark.parametrize("name", SEVERAL)
def test_every_way_to_write_several_labels_gives_the_same_sets(desk, name):
    content, options = SEVERAL[name]
    if name == "lyrl.dat":
        options = {"label_file": desk.write("topics", "A 7 1\nA/x 7 1\nB 7 1\nA 8 1\n")}
    rows = desk.read(name, content, multi_path="keep", **options)
    assert rows.nodes == ["A", "B", "A/x"]
    assert rows.dataset.node_counts[1:].tolist() == [2, 1, 1]
    (batch,) = rows.batches(desk.folder / name)
    assert batch.label_paths == [[("A", "x"), ("B",)], [("A",)]]


def test_label_columns_may_be_a_set(desk):
    options = {"label_columns": ["tag1", "tag2"], "label_lists": "set", "multi_path": "split"}
    rows = desk.read("rows.csv", "text,tag1,tag2\naa,x,y\nbb,,x\n", **options)
    assert rows["label"] == ["x", "y", "x"]


def test_an_escaped_label_delimiter_is_part_of_the_name(desk):
    content = 'text,label\naa,"Pots\\, Tubs, Seeds"\n'
    rows = desk.read("rows.csv", content, label_delimiter=",", multi_path="split")
    assert rows["label"] == ["Pots, Tubs", "Seeds"]


def test_category_and_vector_columns(desk):
    options = {"category_columns": "brand", "vector_columns": "v"}
    content = 'brand,v,label\nAcme,"[3, 4]",a\nBolt,[0.5 -1e0],b\n'
    rows = desk.read("rows.csv", content, **options)
    typed = parquet({"brand": ["Acme", "Bolt"], "v": [[3, 4], [0.5, -1]], "label": ["a", "b"]})
    assert desk.read("rows.parquet", typed, **options).table == rows.table
    for cell, said in (("[1]", "1 numbers here, and 2 above"), ("[1 x]", "finite numbers")):
        message = desk.refusal("rows.csv", f"{content}Acme,{cell},a\n", **options)
        assert message.startswith("rows.csv, line 4: ")
        assert said in message


def test_input_columns_are_carried_as_text(desk):
    rows = desk.read("rows.csv", FRAME.to_csv())

    def carried(source, *names):
        (batch,) = rows.batches(source, labelled=False, carried=names)
        return batch.carried.to_pylist()

    table = desk.write("new.parquet", parquet({"text": ["aa"], "Price": [7], "s": [{"k": ["v"]}]}))
    assert carried(table, "price", "s.k") == [{"price": "7", "s.k": '["v"]'}]
    assert carried(desk.write("new.txt", "aa\n"), "text") == [{"text": "aa"}]
    assert carried(rows.dataset, "text") == [{"text": text} for text in FRAME.text]
    for source in (table, desk.folder / "new.txt", rows.dataset):
        with pytest.raises(InputError, match="no column 'colour'"):
            carried(source, "colour")


@pytest.mark.parametrize("kind", ["folder", "zip", "tar.gz"])
def test_many_small_files_share_tasks_and_keep_their_names(desk, kind):
    files = {f"{n}.csv": f"text,label,row_weight\nword,c{n % 3},1\n" for n in range(70)}

    def source():
        if kind != "folder":
            return desk.write(f"rows.{kind}", archive(kind, files))
        for name, content in files.items():
            desk.write(f"rows/{name}", content)
        return desk.folder / "rows"

    assert desk.ingest(source())["label"] == [f"c{n % 3}" for n in range(70)]
    files["66.csv"] += "word,other,1\n"
    assert "/66.csv, line 3: " in desk.refuse(
        source(), taxonomy=desk.write("tree.txt", "r c0\nr c1\nr c2\n")
    )
