"""Labels and taxonomies as real exports have them: read rightly, or the user is told."""

import json
from pathlib import Path

import pytest

from tests.io.test_labels import table

CASES = Path(__file__).parents[1] / "fixtures" / "cases"
THREE = ["Home > Kitchen", "Home > Lighting", "Garden > Tools"]
DEEP = ["Home > Kitchen > Kettles", *THREE[1:]]
EIGHT = [name for name in [*THREE, "Garden > Seeds"] for _ in range(2)]


def ingest(desk, source, taxonomy=None, **options):
    source = CASES / source
    return desk.ingest(source, taxonomy=taxonomy and source.parent / taxonomy, **options)


def titled(tree, node):
    """Return a node's path as people would say it, such as `Home > Kitchen`."""
    path = tree.paths[node]
    steps = [tree.index[path[: depth + 1]] for depth in range(len(path))]
    return " > ".join(tree.titles[step] or tree.parts[step] for step in steps)


def said(rows):
    """Each stored row's label, as people would say it."""
    return [titled(rows.dataset.taxonomy, node) for node in rows["node"]]


@pytest.mark.parametrize(
    ("source", "taxonomy", "expected"),
    [
        ("taxonomy-json-records/rows.csv", "categories.json", THREE),
        ("taxonomy-json-records/rows.csv", "flat.json", THREE),
        ("taxonomy-json-records/rows.csv", "nested.json", THREE),
        ("taxonomy-names-unusable/ids.csv", "tree.csv", THREE),
        ("taxonomy-names-unusable/names.csv", "tree.csv", THREE),
        ("taxonomy-names-unusable/paths.csv", "tree.csv", THREE[::2]),
        ("taxonomy-other-headers/names.csv", "b.csv", DEEP),
        ("taxonomy-other-headers/names.csv", "c.csv", DEEP),
        ("taxonomy-other-headers/names.csv", "f.csv", DEEP),
        (
            "taxonomy-other-headers/rows.csv",
            "codes.csv",
            ["Pots > Pots; steel", "Pots > Pots; clay", "Lamps > Lamps; desk"],
        ),
        ("taxonomy-parent-column/names.csv", "taxonomy.tsv", DEEP),
        ("taxonomy-parent-column/ids.csv", "taxonomy.tsv", DEEP),
        ("taxonomy-parent-column/names.csv", "e.csv", DEEP),
        *(
            (f"google-taxonomy-ids/{rows}.csv", f"taxonomy-with-ids.{suffix}", EIGHT)
            for rows in ("paths", "ids", "leaves")
            for suffix in ("txt", "csv")
        ),
        ("separators/arrow.csv", None, EIGHT),
        ("separators/gtgt.csv", None, EIGHT),
        ("structured-labels/pandas.csv", None, EIGHT),
        ("structured-labels/flipkart.csv", None, EIGHT),
        ("structured-labels/nested.jsonl", None, EIGHT),
        ("structured-labels/objects.json", None, EIGHT),
    ],
)
def test_it_is_read_with_no_flag_and_no_warning(desk, caplog, source, taxonomy, expected):
    assert said(ingest(desk, source, taxonomy)) == expected
    assert not [record for record in caplog.records if record.levelname == "WARNING"]


@pytest.mark.parametrize("name", ["min.json", "export.csv"])
def test_label_studio(desk, name):
    assert said(ingest(desk, f"structured-labels/{name}", label_columns="taxonomy")) == EIGHT


def test_objects_give_their_one_field_or_are_refused(desk):
    rows = ingest(
        desk, "structured-labels/subjects.jsonl", label_columns="subjects", label_separator="none"
    )
    assert said(rows)[0] == "http://example.com/Kitchen"
    cell = '"{""a"": 1, ""b"": 2}"'
    assert "line 2: the label is an object with the fields 'a', 'b'" in desk.refusal(
        "rows.csv", table(cell)
    )


@pytest.mark.parametrize(
    ("source", "advice"),
    [
        ("several-labels-in-cell/export.csv", "--label-delimiter ','"),
        ("several-labels-in-cell/all.csv", "--label-delimiter '#'"),
        ("several-labels-in-cell/commas.csv", "--label-delimiter ','"),
        ("null-words/r.csv", "--missing 'NA'"),
        ("null-words/sql.csv", "--missing 'NULL' --missing '\\N' --missing 'nan'"),
        ("separators/rows.csv", "--missing 'N/A'"),
        ("label-look-alikes/rows.csv", "'Tops/T-shirts' and 'Tops/T–shirts'"),
        ("label-look-alikes/rows.csv", "'Home/Kitchen & Dining' and 'Home/Kitchen &amp; Dining'"),
    ],
)
def test_a_doubtful_result_stops_with_the_flag(desk, source, advice):
    assert advice in desk.refuse(CASES / source)
    assert ingest(desk, source, checks=False).summary["rows"] > 0


def test_look_alikes_are_merged_by_a_label_map(desk):
    source = CASES / "label-look-alikes/rows.csv"
    assert """"Men's" and 'Men’s'""" in desk.refuse(source)
    pairs = "Kitchen &amp; Dining,Kitchen & Dining\nMen’s,Men's\nT–shirts,T-shirts\n"
    assert desk.ingest(source, label_map=desk.write("map.csv", pairs)).summary["classes"] == 3


def test_the_full_width_arrow_splits_a_path(desk):
    rows = ingest(desk, "label-look-alikes/wide-arrow.csv")
    assert rows["label"] == ["家居/厨房", "家居/厨房", "家居/照明", "花园/工具"]
    mixed = desk.read(
        "rows.csv", table("家居＞厨房", "家居 > 厨房"), "家居 ＞ 厨房\n花园 ＞ 工具\n"
    )
    assert mixed["label"] == ["家居/厨房"] * 2
    assert desk.read("rows.csv", table("家居＞厨房", "家居>厨房")).summary["classes"] == 1


@pytest.mark.parametrize(
    ("options", "prefix"),
    [({}, ""), ({"label_columns": "cats"}, ""), ({"indicator_columns": "cats.*"}, "cats.")],
)
def test_spacys_cats(desk, options, prefix):
    rows = ingest(desk, "spacy-cats/rows.jsonl", **options)
    expected = [prefix + name for name in ("billing", "shipping", "account") for _ in range(2)]
    assert rows["label"] == expected
    (batch,) = rows.batches(CASES / "spacy-cats/rows.jsonl")
    assert batch.label_paths == [[(name,)] for name in expected]


def test_objects_of_0_and_1_give_sets_and_ids_stay_ids(desk):
    def read(*labels, **options):
        lines = (json.dumps({"text": "aa", "label": label}) + "\n" for label in labels)
        return desk.read("rows.jsonl", "".join(lines), **options)

    rows = read({"a": True, "name": True}, {"a": 0, "b": 1}, {"c": 1.0}, multi_path="keep")
    assert [[rows.nodes[node - 1] for node in nodes] for nodes in rows["nodes"]] == [
        ["a", "name"],
        ["b"],
        ["c"],
    ]
    assert read({"id": 1, "depth": 0}, {"id": 2, "depth": 0}, {"k": 1})["label"] == ["1", "2", "1"]
    said = desk.refuse(CASES / "spacy-cats/rows.jsonl", indicator_columns="*")
    assert "--indicator-column 'cats.*'" in said


@pytest.mark.parametrize(
    ("source", "columns"),
    [("train.jsonl", ["text", "label_text"]), ("d.csv", ["description", "class_description"])],
)
def test_a_leak_that_the_user_named_is_used_with_a_warning(desk, caplog, source, columns):
    rows = ingest(desk, f"label-leak/{source}", text_columns=columns)
    assert rows.summary["text_columns"] == columns
    assert f"Column {columns[1]!r} gives the label away" in caplog.text


def test_doubts_about_columns_that_the_user_named(desk, caplog):
    ingest(desk, "label-leak/e.csv", label_columns="code", text_columns=["job_title", "code_title"])
    assert "'code_title' gives the label away" in caplog.text
    assert "'job_title'" not in caplog.text
    said = desk.refuse(CASES / "several-labels-in-cell/uris.csv", label_columns="subject_uris")
    assert "--label-delimiter ' '" in said
    links = "".join(
        f"aa,shop.example/{name}/{n},{name}\n" for n in range(15) for name in ("pots", "pans")
    )
    desk.read("rows.csv", "text,link,label\n" + links, text_columns=["text", "link"])
    assert "'link' gives the label away" in caplog.text


def test_the_remedies_work(desk):
    assert said(ingest(desk, "null-words/r.csv", missing="NA"))[:2] == [
        "Home > Kitchen > Small",
        THREE[0],
    ]
    rows = ingest(desk, "null-words/sql.csv", missing=["NULL", "\\N", "nan"])
    assert (rows.summary["dropped"], rows.summary["nodes_by_level"]) == ({"no label": 3}, [2, 4])
    rows = ingest(
        desk, "several-labels-in-cell/export.csv", label_delimiter=",", multi_path="split"
    )
    assert {*said(rows)} == {*EIGHT, "Garden > Pots, Tubs"}


def test_flat_names_keep_their_slashes(desk):
    rows = ingest(desk, "separators/rows.csv", missing="N/A")
    assert rows.summary["depth"] == 1
    assert desk.read("rows.csv", table("a/b", "a/c"), label_separator="none").summary["depth"] == 1


def test_a_tree_from_the_prefixes_of_codes(desk):
    rows = ingest(desk, "separators/codes.tsv", code_prefixes=[1, 2])
    assert rows["label"][:3] == ["1/11/110", "1/11/111", "1/12/120"]
    assert rows.batches(CASES / "separators/codes.tsv")[0].label_paths[0] == [("1", "11", "110")]
    tree = "Code,Title\n11,Farms\n111,Crops\n11112,Oilseed\n31-33,Works\n321,Wood\n"
    options = {"taxonomy": desk.write("codes.csv", tree), "code_prefixes": "listed"}
    rows = desk.read("rows.csv", table("11112", "321"), **options)
    assert said(rows) == ["Farms > Crops > Oilseed", "Works > Wood"]
    assert "is for flat codes" in desk.refusal("rows.csv", table("a/b"), code_prefixes=1)


def test_whole_numbers_match_however_they_are_written(desk):
    expected = ingest(desk, "float-labels/train.parquet", "tree.txt")["label"]
    assert ingest(desk, "float-labels/train.csv", "tree.txt")["label"] == expected
    (batch,) = ingest(desk, "float-labels/train.csv").batches(CASES / "float-labels/test.csv")
    assert batch.label_paths[0] == [("11.0",)]
    assert desk.ingest(CASES / "float-labels/*.libsvm").nodes == ["-1", "1"]


def test_lists_that_form_no_tree_are_sets(desk):
    source = CASES / "list-labels-as-path/all.jsonl"
    refusal = desk.refuse(source)
    assert "line 2: the row is on several paths ('Gift', 'Kitchen')" in refusal
    assert "--label-lists path" in refusal
    assert desk.ingest(source, label_lists="path")["label"][1] == "Kitchen/Gift"
    rows = desk.ingest(source, multi_path="split")
    assert rows["label"][:3] == ["Kitchen", "Gift", "Kitchen"]
    assert rows.batches(source)[0].label_paths[1] == [("Gift",), ("Kitchen",)]
    assert "lists of 0 and 1" in desk.refuse(CASES / "list-labels-as-path/rows.jsonl")


def test_a_name_under_two_parents_marks_sets_only_where_they_are_expected(desk):
    lists = [["A", "other"], ["B", "other"]]
    content = "".join(json.dumps({"text": "aa", "label": label}) + "\n" for label in lists)
    assert desk.read("rows.jsonl", content).nodes == ["A", "B", "A/other", "B/other"]
    assert desk.read("rows.jsonl", content, multi_path="keep").nodes == ["A", "B", "other"]


@pytest.mark.parametrize("cell", ["['A' 'x']", "\"('A', 'x')\"", '"[[""A"", ""x""]]"'])
def test_other_ways_to_print_a_list(desk, cell):
    assert desk.read("rows.csv", table(cell, "[B]")).nodes == ["A", "[B]", "A/x"]


def test_edges_in_a_clus_header(desk):
    source = CASES / "arff-edge-hierarchy/two-parents.arff"
    assert (
        "as Clus does, and 'C' has two parents, 'A' and 'B'. Pass --multi-path keep"
        in desk.refuse(source)
    )
    rows = desk.ingest(source, multi_path="keep")
    assert rows["label"] == ["A/D/E", "A/D/F", "B", "A/C"]
    assert [rows.dataset.taxonomy.names[node] for node in rows["nodes"][3]] == ["A", "B", "A/C"]
    tree = (CASES / "arff-edge-hierarchy/edges.arff").read_text().replace("B/C,", "")
    assert desk.read("tree.arff", tree)["label"] == ["A/D/E", "A/D/F", "B"]


def test_skos_is_refused_by_name(desk):
    folder = CASES / "taxonomy-other-headers"
    assert "SKOS is not read" in desk.refuse(folder / "rows.csv", taxonomy=folder / "tree.ttl")


SORTED_TAGS = [f"['top{n}' {'' if n % 2 else repr('a')} 'b' 'c']" for n in range(10)]
PAIRS = [(f"Top{a} > leaf{a}", f"Top{b} > leaf{b}") for a in range(6) for b in range(6) if a != b]


def test_joined_paths_stop_before_they_make_a_deep_tree(desk):
    content = table(*(" | ".join(pair) for pair in PAIRS))
    assert "--label-delimiter '|'" in desk.refusal("rows.csv", content)
    assert desk.read("rows.csv", content, checks=False).summary["depth"] == 3


@pytest.mark.parametrize(
    "labels",
    [
        [f'"Home, Garden > {n}"' for n in range(30)] + ["Garden > Tools"],
        ["red wine", "white wine", "red beer", "white beer", "sweet tea", "wine"],
        ["http://example.com/a", "http://example.com/b"],
    ],
)
def test_ordinary_names_get_no_warning(desk, caplog, labels):
    assert desk.read("rows.csv", table(*labels * 2)).summary["classes"] == len(labels)
    assert not [record for record in caplog.records if record.levelname == "WARNING"]


@pytest.mark.parametrize(
    ("labels", "tree", "advice"),
    [
        (["red/big", "big/red", "red/old"], None, "same names in another order"),
        ([f"id{n}" for n in range(30)], None, "30 classes for 30 rows"),
        (['"{a,b}"', "{a}"], None, "neither JSON nor Python"),
        (["Pots"], "Home > Cook\nCook > Pots\nYard > Tools\n", "both a top node and a child"),
        (["2"], "1\tHome\t\n2\tPots\t1\n3\tYard\t\n", "no header that is known"),
        (["Pots"], "Kind,Eltern\nPots,Home\nRake,Yard\n", "no header that is known"),
        (["Home"], '[{"name": "Home", "kids": [{"name": "Pots"}]}]', "'kids' is not read"),
        (["a|b", "b|c", "a|c|d", "c|d", "a|d"], None, "--label-delimiter '|'"),
        ([*SORTED_TAGS, *SORTED_TAGS], None, "--label-lists path or"),
        (["2"], "id,name,parent\n1,Home,\n2,Pots,1\n3,Pans,7\n", "no row has the id '7'"),
    ],
)
def test_an_implausible_tree_is_refused(desk, labels, tree, advice):
    assert advice in desk.refusal("rows.csv", table(*labels), tree)
    assert desk.read("rows.csv", table(*labels), tree, checks=False).summary["rows"] == len(labels)


@pytest.mark.parametrize(
    ("labels", "tree", "warning"),
    [
        (["/".join("abcdefghi")], None, "9 levels for 1 rows"),
        (["HIV/AIDS", "HIV/TB", *"abcdefghijklmnopqrstuvwxyz" * 2], None, "--label-separator none"),
        (["1"], "".join(f"{n}\n" for n in range(30)), "groups almost nothing"),
        (["Pots"], "Domain,Area\nHome,Pots\nHome,Pans\n", "'Domain', 'Area', is read as an edge"),
    ],
)
def test_a_strange_tree_with_the_right_classes_gets_a_warning(desk, caplog, labels, tree, warning):
    assert desk.read("rows.csv", table(*labels), tree).summary["classes"] == len({*labels})
    assert warning in caplog.text
