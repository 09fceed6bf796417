"""Ingest looks at its result, and names the flag that mends a doubtful one."""

import gzip
import json
import random
import re
import shlex
from itertools import combinations, permutations

import pandas as pd
import pytest

from hotdist.dataset.description import describe_dataset
from tests.desk import parquet
from tests.io.test_exports import workbook
from tests.io.test_labels import table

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
        lambda kind, row: f"ticket {row} was filed under {LEAVES[kind][::-1]}",
        lambda kind, row: f"moved to {PATHS[kind]} by {'abcdefghij'[row]}",
        lambda kind, row: f"shop.example/{LEAVES[kind].lower()}/{row}",
    ],
    ids=["another name", "its top level", "a template", "its path", "a link"],
)
def test_a_column_that_gives_the_label_away_is_left_out(desk, value):
    rows = desk.read("rows.csv", products(lambda *row: {"other_text": value(*row)}))
    assert rows.dataset.featurizer.settings.text_columns == ["text"]
    assert all(text.endswith(" ww") for text in rows["text"])
    assert "left out for giving the label away: other_text" in describe_dataset(rows.dataset)


def test_a_leak_shows_where_each_file_holds_one_class(desk):
    for kind in range(6):
        desk.write(f"rows/{kind}.csv", products(lambda kind, _: {"x_text": f"k{kind}"}, [kind]))
    assert desk.ingest(desk.folder / "rows").summary["leaking_columns"] == ["x_text"]


def test_a_leak_shows_through_blanks_and_corrected_labels(desk):
    def stale(kind, row):
        described = (kind + 1) % 6 if row == 1 else kind
        return {"category_description": f"all about k{described}" if row % 3 else ""}

    rows = desk.read("rows.csv", products(stale, repeats=60))
    assert rows.summary["leaking_columns"] == ["category_description"]


def test_a_leak_that_cannot_just_be_left_out_is_asked_about(desk):
    alone = products(lambda kind, row: {"text": f"k{kind}", "remark": f"word{row}{kind}a and more"})
    assert "'remark' may be the text" in desk.refusal("rows.csv", alone)
    repeated = products(lambda kind, row: {"title": f"item{kind}x{row % 3}"}, repeats=40)
    assert "'title' has few values" in desk.refusal("rows.csv", repeated)
    only_text = products(lambda kind, row: {"text": f"k{kind}"})
    assert desk.read("rows.csv", only_text).summary["text_columns"] == ["text"]


@pytest.mark.parametrize(
    "title",
    [
        lambda kind, row: f"{'abcdefgh'[row % 8]} red {LEAVES[kind]} {row}",
        lambda kind, row: f"item{kind}x{row % 8}",
        lambda kind, row: f"see note {kind}{row}" if row % 5 == 0 else "No description",
    ],
    ids=["names its kind", "is shared by variants", "is mostly a placeholder"],
)
def test_a_text_that_tells_much_is_no_leak(desk, title):
    content = products(
        lambda kind, row: {"title": title(kind, row), "label": LEAVES[kind]}, repeats=40
    )
    assert desk.read("rows.csv", content).summary["text_columns"] == ["text", "title"]


def test_a_model_does_not_remember_that_checks_were_off(desk):
    assert desk.read("rows.csv", table(*PATHS), checks=False).dataset.featurizer.settings.checks


def test_a_column_that_only_helps_is_no_leak(desk, caplog):
    content = products(lambda kind, row: {"brand": f"b{kind // 2}", "colour": f"c{row}"})
    desk.read("rows.csv", content, text_columns="text", category_columns=["brand", "colour"])
    assert warnings(caplog) == []


def test_an_unused_column_above_the_levels(desk, caplog):
    rows = (f"aa,{TOPS[n % 6]},{LEAVES[n % 6]},s{n % 12}\n" for n in range(24))
    content = "title,department,category,subcategory\n" + "".join(rows)
    assert "'department' groups the top nodes" in desk.refusal("rows.csv", content)
    desk.read("rows.csv", content, label_columns=["category", "subcategory"])
    assert warnings(caplog) == []


@pytest.mark.parametrize("mark", ["^", "\n", " & ", "||"])
def test_the_advised_delimiter_gives_the_labels(desk, mark):
    cells = [f'"{mark.join(pair)}"' for pair in permutations(LEAVES[:3], 2)]
    said = desk.refusal("rows.csv", table(*cells))
    advised = re.search(r"--label-delimiter \$?'(.+?)'", said)[1].replace("\\n", "\n")
    rows = desk.read("rows.csv", table(*cells), label_delimiter=advised, multi_path="keep")
    assert rows.nodes == sorted(LEAVES[:3])


@pytest.mark.parametrize("mark", ["|", "::", "\\", "--"])
def test_the_advised_separator_gives_the_tree(desk, caplog, mark):
    labels = [path.replace("/", mark) for path in PATHS]
    said = desk.refusal("rows.csv", table(*labels))
    (advised,) = shlex.split(re.search(r"--label-separator=('.+?')", said)[1])
    assert desk.read("rows.csv", table(*labels), label_separator=advised)["label"] == PATHS
    assert desk.read("rows.csv", table(*labels), label_separator="none")["label"] == labels
    assert warnings(caplog) == []


@pytest.mark.parametrize("arrow", [" => ", " --> ", " &gt; "])
def test_other_arrows(desk, arrow):
    assert desk.read("rows.csv", table(*(p.replace("/", arrow) for p in PATHS)))["label"] == PATHS


@pytest.mark.parametrize(
    ("labels", "advice"),
    [
        (['"WrappedArray(a, b)"', "c"], "neither JSON nor Python"),
        (["b'Pots'", "b'Pans'"], "neither JSON nor Python"),
        (["<pots><pans>", "<pots>"], "neither JSON nor Python"),
        ([f"{n} - {path.replace('/', ' > ')}" for n, path in enumerate(PATHS)], "as --taxonomy"),
        (["/".join(pair) for pair in combinations(LEAVES, 2)], "as in sets of labels"),
        (["Kitchen", "Gifts", "NULL"], "--missing 'NULL'"),
        (["Kitchen", "Gifts", "NA"], "--missing 'NA'"),
        (["Home/Pots", "Home/None", "Garden/None"], "--missing 'None'"),
        (["Kitchen", "Gifts", "Kitchen;Gifts"], "--label-delimiter ';'"),
        (["1", "2", "1.0", "2.0"], "'1' and '1.0'; '2' and '2.0'"),
        (["Pots", "(blank)", "#REF!"], "--missing '#REF!' --missing '(blank)'"),
    ],
)
def test_labels_that_are_not_what_they_seem(desk, labels, advice):
    assert advice in desk.refusal("rows.csv", table(*labels))
    assert desk.read("rows.csv", table(*labels), checks=False).summary["classes"] == len(labels)


@pytest.mark.parametrize(
    "labels",
    [
        ["very good", "good", "very bad", "bad", "very long", "long"],
        ["Home", "Garden", "Home & Garden"],
        ["EMEA", "APAC", "NA"],
        ["None", "Low", "High"],
        ["damaged", "late", "missing"],
        ["0", "1", "2", "-1"],
        ["a", "A", "+", "-"],
        ["Billing - Refund", "Billing - Late", "Post - Lost"],
        ['"Tools(hand, power)"', *LEAVES],
    ],
)
def test_ordinary_labels_need_no_flag(desk, labels):
    assert desk.read("rows.csv", table(*labels)).summary["classes"] == len(labels)


@pytest.mark.parametrize(
    ("name", "tree", "advice"),
    [
        ("tree.csv", "code,title\n1,Home\n11,Pots\n2,Yard\n", "--code-prefixes listed"),
        ("tree.txt", "Home|Pots\nHome|Pans\nYard|Tools\n", "--label-separator='|'"),
        ("tree.csv", "id,name,up\n1,Home,\n11,Pots,1\n2,Yard,\n", "--taxonomy-columns id,name,up"),
        (
            "tree.csv",
            "Area,Category,Subcategory\nHome,,\nHome,Cook,Pots\nHome,Light,\nYard,Tools,\n",
            "--taxonomy-columns 'area>category>subcategory'",
        ),
    ],
)
def test_a_doubtful_taxonomy_is_named_before_its_labels_are_missed(desk, name, tree, advice):
    assert advice in desk.refusal("rows.csv", table("nowhere"), taxonomy=desk.write(name, tree))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("rows.csv", "text,label\n,a\n ,b\n"),
        ("rows.csv", "id,text,note,label\n1,,x y,a\n2,,z w,b\n"),
        ("rows.csv", "words,label\n,a\n,b\n"),
        ("rows.jsonl", '{"text": null, "label": "a"}\n'),
    ],
)
def test_an_empty_text_column_is_named_as_the_cause(desk, name, content):
    assert re.search(r"'(text|words)',? is empty in", desk.refusal(name, content))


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
