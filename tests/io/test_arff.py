from pathlib import Path

import pytest

CASES = Path(__file__).parents[1] / "fixtures" / "cases" / "arff-mulan-sparse"
ARFF = """% a comment
@RELATION images
@ATTRIBUTE 'first one' NUMERIC
@attribute colour {red, 'light blue'} % two
@ATTRIBUTE class hierarchical 2,2/1,2/1/3,2/1,3,3/1,4

@DATA
1.5,red,2@2/1@2/1/3
?,'light blue',3/1
"""
TEXTS = "@relation r\n@attribute text string\n@attribute class {a,'b, c'}\n@data\n"
MULAN = '<labels xmlns="http://mulan.sourceforge.net/labels">{}<label name="Garden"/></labels>'


def test_hierarchical_arff(desk):
    rows = desk.read("rows.arff", ARFF.replace("\n", "\r\n"), scale_numbers=False)
    assert rows.nodes == ["2", "3", "4", "2/1", "3/1", "2/1/3"]
    assert rows["label"] == ["2/1/3", "3/1"]
    assert rows.matrix.tolist() == [[1.5, 1, 0], [0, 0, 1]]
    assert rows.summary["number_columns"] == ["first one", "colour=red", "colour=light blue"]


@pytest.mark.parametrize(
    ("row", "text", "label", "weight"),
    [
        (r"'aa\nbb\tcc \'dd\' \\',a", "aa\nbb\tcc 'dd' \\", "a", 1),
        ("aa,a % a comment, with 'quotes", "aa", "a", 1),
        ("""  "50% of it's {all}"  ,  'b, c'  """, "50% of it's {all}", "b, c", 1),
        ("it's aa,a,{2.5} % heavy", "it's aa", "a", 2.5),
        ("'aa bb'\t'b, c'", "aa bb", "b, c", 1),
        (r"'caf\u00e9',a, {25e-2}", "café", "a", 0.25),
        ("aa,a,", "aa", "a", 1),
        ("'aa bb' a", "aa bb", "a", 1),
        ("{0 'aa, }'}, {3}", "aa, }", "a", 3),
        ("{ 0 aa , 1 'b, c' }", "aa", "b, c", 1),
    ],
)
def test_rows_by_the_specification(desk, row, text, label, weight):
    rows = desk.read("rows.arff", TEXTS + row)
    assert (rows["text"], rows["label"], rows["weight"]) == ([text], [label], [weight])


@pytest.mark.parametrize(
    ("row", "said"),
    [
        ("1,red", "2 values for 3 attributes"),
        ("1,green,3/1", "'green' is not a declared value"),
        ("one,red,3/1", "not a finite number"),
        ("1,red,3/7", "not in the taxonomy"),
        ("1,'red,3/1", "never closed"),
        ("1,red,3/1,{-1}", "not a weight"),
        ("{0 1, 2 3", "cut off"),
        ("{0 1, 3 1}", "past the 3 attributes"),
    ],
)
def test_a_bad_row_is_named(desk, row, said):
    message = desk.refusal("rows.arff", ARFF + row)
    assert message.startswith("rows.arff, line 10: ")
    assert said in message


def test_sparse_rows_stay_sparse_unless_columns_are_named(desk):
    rows = desk.ingest(CASES / "sparse.arff")
    assert (rows.vectors, rows["label"]) == ([{0: 1}, {1: 1}], ["a/x", "a/y"])
    content = ARFF.partition("1.5")[0] + "{0 2, 2 4}\n{1 'light blue', 2 3/1}\n0.5,red,4\n"
    assert desk.read("rows.arff", content).vectors == [{0: 2}, {1: 1}, {0: 0.5}]
    numbers = desk.read("rows.arff", content, number_columns="*")["numbers"]
    assert numbers == [[2, 1, 0], [0, 0, 1], [0.5, 1, 0]]


@pytest.mark.parametrize("how", ["columns", "xml", "meka"])
def test_labels_as_attributes_of_0_and_1(desk, how):
    content, options = (CASES / "mulan.arff").read_text(), {}
    if how == "meka":
        content = content.replace("shop", "'shop: -C -3'")
    elif how == "xml":
        listed = '<label name="Home"/><label name="Kitchen"/>'
        options["label_file"] = desk.write("shop.xml", MULAN.format(listed))
    else:
        options["indicator_columns"] = "*"
    rows = desk.read("shop.arff", content, multi_path="split", **options)
    assert rows.summary["number_columns"] == ["kettle", "lamp"]
    assert rows["label"] == ["Home", "Kitchen", "Home", "Garden"]
    (batch,) = rows.batches(CASES / "mulan.arff", labelled=False)
    assert batch.features.shape == (3, 2)


def test_nested_labels_in_mulans_file_are_the_tree(desk):
    xml = desk.write("shop.xml", MULAN.format('<label name="Home"><label name="Kitchen"/></label>'))
    rows = desk.ingest(CASES / "mulan.arff", label_file=xml)
    assert rows["label"] == ["Home/Kitchen", "Home", "Garden"]


def test_the_class_may_come_first_as_wekas_filters_leave_it(desk):
    head = "@relation r\n@attribute @@class@@ {a b}\n@attribute x real\n"
    rows = desk.read("rows.arff", head + "@data\n{1 3}\n{0 b, 1 2}\n")
    assert (rows["label"], rows.vectors) == (["a", "b"], [{0: 3}, {0: 2}])
    (batch,) = rows.batches(desk.write("dense.arff", head + "@data\nb,5\n"))
    assert batch.features.toarray().tolist() == [[5]]
    content = head + "@attribute z {p,q}\n@data\na,1,q\n"
    assert "'@@class@@' or its last attribute, 'z'" in desk.refusal("rows.arff", content)
    assert desk.read("rows.arff", content, checks=False)["label"] == ["q"]
