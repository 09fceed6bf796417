"""Ingest looks at its result, and names the flag that mends a doubtful one."""

import gzip
import json
import random
import re
import shlex
from itertools import combinations, permutations

import pandas as pd
import pytest

from tests.data.desk import parquet
from tests.data.test_exports import workbook
from tests.data.test_labels import table

LEAVES = ["Pots", "Lamps", "Tools", "Seeds", "Cars", "Dolls"]
TOPS = ["Home", "Home", "Garden", "Garden", "Toys", "Toys"]
PATHS = [f"{top}/{leaf}" for top, leaf in zip(TOPS, LEAVES, strict=True)]


def products(extra, kinds=range(6), repeats=10):
    """Rows of random words, with the columns that `extra` gives for a class and a row's number."""
    words = random.Random(0)
    rows = [
        {"text": f"w{words.random()} ww", "label": PATHS[kind]} | extra(kind, row)
        for row in range(repeats)
        for kind in kinds
    ]
    return pd.DataFrame(rows).to_csv(index=False)


def warnings(caplog):
    return [record.message for record in caplog.records if record.levelname == "WARNING"]


@pytest.mark.parametrize(
    "value",
    [
        lambda kind, row: f"k{kind}",
        lambda kind, row: TOPS[kind].upper(),
        lambda kind, row: f"shelf {2 * kind + row % 2}",
        lambda kind, row: f"shop.example/{LEAVES[kind].lower()}/{row}",
    ],
    ids=["another name", "its top level", "a level below", "a link"],
)
def test_a_column_that_gives_the_label_away(desk, caplog, value):
    desk.read("rows.csv", products(lambda *row: {"other_text": value(*row)}))
    assert [said.partition(" gives")[0] for said in warnings(caplog)] == ["Column 'other_text'"]


def test_a_leak_shows_where_each_file_holds_one_class(desk, caplog):
    for kind in range(6):
        desk.write(f"rows/{kind}.csv", products(lambda kind, _: {"x_text": f"k{kind}"}, [kind]))
    desk.ingest(desk.folder / "rows")
    assert "'x_text' gives the label away" in caplog.text


def test_a_column_that_only_helps_is_no_leak(desk, caplog):
    content = products(lambda kind, row: {"brand": f"b{kind // 2}", "colour": f"c{row}"})
    desk.read("rows.csv", content, text_columns="text", category_columns=["brand", "colour"])
    assert warnings(caplog) == []


def test_an_unused_column_above_the_levels(desk, caplog):
    rows = (f"aa,{TOPS[n % 6]},{LEAVES[n % 6]},s{n % 12}\n" for n in range(24))
    content = "title,department,category,subcategory\n" + "".join(rows)
    desk.read("rows.csv", content)
    assert "'department' is not used, though it groups the top nodes" in caplog.text
    caplog.clear()
    desk.read("rows.csv", content, label_columns=["category", "subcategory"])
    assert warnings(caplog) == []


@pytest.mark.parametrize("mark", ["^", "\n", " & ", "||"])
def test_the_advised_delimiter_gives_the_labels(desk, caplog, mark):
    cells = [f'"{mark.join(pair)}"' for pair in permutations(LEAVES[:3], 2)]
    desk.read("rows.csv", table(*cells))
    advised = re.search(r"--label-delimiter \$?'(.+?)'", caplog.text)[1].replace("\\n", "\n")
    rows = desk.read("rows.csv", table(*cells), label_delimiter=advised, multi_path="keep")
    assert rows.nodes == sorted(LEAVES[:3])


@pytest.mark.parametrize("mark", ["|", "::", "\\", " - ", "--"])
def test_the_advised_separator_gives_the_tree(desk, caplog, mark):
    labels = [path.replace("/", mark) for path in PATHS]
    desk.read("rows.csv", table(*labels))
    (advised,) = shlex.split(re.search(r"--label-separator=('.+?')", caplog.text)[1])
    caplog.clear()
    assert desk.read("rows.csv", table(*labels), label_separator=advised)["label"] == PATHS
    assert desk.read("rows.csv", table(*labels), label_separator="none")["label"] == labels
    assert warnings(caplog) == []


@pytest.mark.parametrize("arrow", [" => ", " --> ", " &gt; "])
def test_other_arrows(desk, arrow):
    assert desk.read("rows.csv", table(*(p.replace("/", arrow) for p in PATHS)))["label"] == PATHS


@pytest.mark.parametrize(
    ("labels", "warning"),
    [
        (['"WrappedArray(a, b)"', "c"], "neither JSON nor Python"),
        (["b'Pots'", "b'Pans'"], "neither JSON nor Python"),
        (["<pots><pans>", "<pots>"], "neither JSON nor Python"),
        ([f"{n} - {path.replace('/', ' > ')}" for n, path in enumerate(PATHS)], "as --taxonomy"),
        (["/".join(pair) for pair in combinations(LEAVES, 2)], "as in sets of labels"),
        (["0", "1", "2", "-1"], "--missing='-1'"),
        (["Pots", "(blank)", "#REF!"], "--missing '#REF!' --missing '(blank)'"),
    ],
)
def test_labels_that_are_not_what_they_seem(desk, caplog, labels, warning):
    desk.read("rows.csv", table(*labels))
    assert warning in caplog.text


@pytest.mark.parametrize(
    ("name", "tree", "warning"),
    [
        ("tree.csv", "code,title\n1,Home\n11,Pots\n2,Yard\n", "--code-prefixes listed"),
        ("tree.txt", "Home|Pots\nHome|Pans\nYard|Tools\n", "--label-separator='|'"),
        ("tree.csv", "id,name,up\n1,Home,\n11,Pots,1\n2,Yard,\n", "--taxonomy-columns id,name,up"),
        ("tree.json", json.dumps([{"name": n, "above": []} for n in LEAVES]), "groups almost"),
        (
            "tree.csv",
            "Area,Category,Subcategory\nHome,,\nHome,Cook,Pots\nHome,Light,\nYard,Tools,\n",
            "--taxonomy-columns 'area>category>subcategory'",
        ),
    ],
)
def test_a_doubtful_taxonomy_is_named_before_its_labels_are_missed(
    desk, caplog, name, tree, warning
):
    desk.refusal("rows.csv", table("nowhere"), taxonomy=desk.write(name, tree))
    assert warning in caplog.text


def test_the_other_sizes_in_a_first_line(desk, caplog):
    desk.read("rows.libsvm", "2 7 5\n0 1:1 7:1\n5 2:1\n")
    assert warnings(caplog) == []
    desk.read("rows.libsvm", "2 3 2\n0 1:1 7:1\n1,5 2:1\n", multi_path="keep")
    assert "promises 3 features, and one has the id 7" in caplog.text
    assert "promises 2 labels, and one has the id 5" in caplog.text


@pytest.mark.parametrize(
    ("content", "said", "options"),
    [
        (parquet({"text": ["aa"], "label": ["a"]}), "--format parquet", {"format": "parquet"}),
        (workbook({"A": [["text", "label"], ["aa", "a"]]}), "a workbook", {"format": "workbook"}),
        (gzip.compress(b"text,label\naa,a\n"), "End its name with .gz", None),
        (b"SQLite format 3\0", "a database", None),
        (b"<?xml version='1.0'?>\n<rows/>\n", "XML or HTML", None),
    ],
    ids=["parquet", "workbook", "gzip", "sqlite", "xml"],
)
def test_a_file_that_is_not_what_its_name_says(desk, content, said, options):
    assert said in desk.refusal("rows.csv", content)
    if options:
        assert desk.read("rows.csv", content, **options)["label"] == ["a"]


def test_a_column_of_objects_is_not_guessed_to_be_the_label(desk):
    hits = [{"_id": n, "_source": {"text": "aa", "label": f"c{n}"}} for n in range(2)]
    assert "'_source.label'" in desk.refusal("rows.json", json.dumps({"hits": {"hits": hits}}))
