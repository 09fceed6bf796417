import json

import pytest

TREE = "R A\nR B\nA x\nA y\nB z\nB unused\n"


def table(*labels):
    return "text,label\n" + "".join(f"row{n},{label}\n" for n, label in enumerate(labels))


def test_one_name_under_two_parents_is_two_nodes(desk):
    rows = desk.read("rows.csv", table("A/other", "B/other"))
    assert rows.nodes == ["A", "B", "A/other", "B/other"]
    assert rows["node"] == [3, 4]


def test_a_bare_name_that_fits_two_nodes_needs_its_parent(desk):
    tree = "A/other\nB/other\n"
    assert desk.read("rows.libsvm", "B,other 1:1\n", tree)["label"] == ["B/other"]
    said = desk.refusal("rows.csv", table("A/other", "other"), tree)
    assert "line 3: the label 'other' may mean 'A/other' or 'B/other'" in said


def test_a_label_is_a_node_or_a_path_with_or_without_its_ancestors(desk):
    labels = ["x", "A/x", "R/A/x", "A > x", "x,A", "R,A,x", "A, x", "/A/x"]
    rows = desk.read("rows.libsvm", "".join(f"{label} 1:1\n" for label in labels), TREE)
    assert rows["label"] == ["A/x"] * len(labels)


@pytest.mark.parametrize(
    ("labels", "options", "paths"),
    [
        (["A > TV/Audio", " A>b "], {}, [("A", "TV/Audio"), ("A", "b")]),
        (["a.b", "a.c/d"], {"label_separator": "."}, [("a", "b"), ("a", "c/d")]),
        (["<script>", "=1+1", "</b>"], {}, [("<script>",), ("=1+1",), ("</b>",)]),
        (["Cafe\u0301/x", "Café/x"], {}, [("Café", "x")] * 2),
        (["a b", "a\u00a0b", "\ufeffa  b\u200b"], {}, [("a b",)] * 3),
        (["1", "01", "1.0", "no", "NA"], {}, [("1",), ("01",), ("1.0",), ("no",), ("NA",)]),
    ],
)
def test_paths_come_from_the_labels(desk, labels, options, paths):
    rows = desk.read("rows.csv", table(*labels), **options)
    assert [rows.dataset.taxonomy.paths[node] for node in rows["node"]] == paths


def test_level_columns_may_end_in_empty_cells_but_not_skip_one(desk):
    head = "text,level1,level2,level3\n"
    assert desk.read("rows.csv", head + "aa,A,b,c\nbb,A,b,\ncc,A, ,\n")["label"] == [
        "A/b/c",
        "A/b",
        "A",
    ]
    said = desk.refusal("rows.csv", head + "aa,A,b,c\nbb,A,,c\n")
    assert "rows.csv, line 3" in said
    assert "empty level" in said


def test_a_list_holds_levels_or_labels(desk):
    def lines(*labels):
        return "".join(json.dumps({"text": "aa", "label": label}) + "\n" for label in labels)

    assert desk.read("rows.jsonl", lines(["A", "x"], ["B"]))["label"] == ["A/x", "B"]
    several = desk.read("rows.jsonl", lines(["A", "x"], ["y", "z"]), TREE, multi_path="split")
    assert several["label"] == ["A/x", "A/y", "B/z"]


def test_a_label_outside_the_taxonomy_names_its_row_and_the_nearest(desk):
    tree = "Home > Kettles\nHome > Lamps\n"
    said = desk.refusal("rows.csv", table("Lamps", "Ketles", "Ketles"), tree)
    assert said.startswith("rows.csv, line 3: the label 'Ketles' is not in the taxonomy.")
    assert "'Kettles'" in said
    assert "'/' is not in the taxonomy" in desk.refusal(
        "rows.csv", table("Home/Lamps", "/"), tree, label_separator="/"
    )


def test_nodes_without_rows_are_kept_and_reported(desk):
    rows = desk.read("rows.csv", table("x", "y", "x"), TREE)
    assert rows.summary["nodes_without_rows"] == ["B", "B/unused", "B/z"]
    assert rows.summary["rarest_classes"] == {"A/y": 1, "A/x": 2}


def test_rows_on_several_paths(desk):
    content = "text,label,sample_weight\naa,x,1\nbb,x|z|y,6\n"
    options = {"tree": TREE, "label_delimiter": "|"}
    said = desk.refusal("rows.csv", content, **options)
    assert "line 3: the row is on several paths ('A/x', 'A/y', 'B/z')" in said
    dropped = desk.read("rows.csv", content, multi_path="drop", **options)
    assert (dropped["text"], dropped.summary["dropped"]) == (["aa"], {"on several paths": 1})
    split = desk.read("rows.csv", content, multi_path="split", **options)
    assert split["label"] == ["A/x", "A/x", "A/y", "B/z"]
    assert split["weight"] == [1, 2, 2, 2]
    assert split.dataset.label_weights.sum() == 7


@pytest.mark.parametrize(
    ("policy", "labels", "dropped"),
    [
        ("leaf", ["A", "A/B", "A/C"], {}),
        ("partial", ["A", "A/B", "A/C"], {}),
        ("drop", ["A/B", "A/C"], {"label above a leaf": 1}),
    ],
)
def test_rows_that_stop_above_a_leaf(desk, policy, labels, dropped):
    rows = desk.read("rows.csv", table("A", "A/B", "A/C"), inner_labels=policy)
    assert (rows["label"], rows.summary["dropped"]) == (labels, dropped)
    assert rows.dataset.inner_labels == policy


def test_rows_with_no_label_are_counted_and_pointed_to(desk, caplog):
    rows = desk.read("rows.csv", table("a", "", "b", " "))
    assert rows.summary["dropped"] == {"no label": 2}
    assert "rows.csv, line 3" in caplog.text
    assert "2 no label" in desk.refusal("rows.csv", table("", ""))


@pytest.mark.parametrize("twin", ["home", "Home.", "Ｈome"])
def test_labels_that_look_alike_are_refused(desk, twin):
    assert f"'Home' and '{twin}'" in desk.refusal("rows.csv", table("Home", twin))
    assert desk.read("rows.csv", table("Home", twin), checks=False).nodes == ["Home", twin]


def test_a_part_of_the_tree(desk):
    content = table("x", "y", "z", "A")
    rows = desk.read("rows.csv", content, TREE, subtrees="A", exclude_nodes="y", reroot=True)
    assert (rows.nodes, rows["label"]) == (["x"], ["x"])
    assert rows.summary["dropped"] == {
        "under an excluded node": 1,
        "outside the subtrees": 1,
        "label above a leaf": 1,
    }
    assert "--subtree: the label 'C'" in desk.refusal("rows.csv", content, TREE, subtrees="C")
