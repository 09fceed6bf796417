import pytest

from hotdist import Taxonomy
from hotdist.errors import InputError
from hotdist.io.label_map import LabelMap
from tests.io.test_exports import workbook
from tests.io.test_label_cases import titled
from tests.io.test_labels import table

OLD = ["Home/Kitchen/Pots", "Home/Kitchen/Pans", "Home/Lamps", "Garden/Tools"]
WOKS = [OLD[0], "Home/Kitchen/Woks", OLD[2]]


def mapped(desk, content, labels=OLD, **options):
    return desk.read(
        "rows.csv", table(*labels), label_map=desk.write("map.csv", content), **options
    )


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("Home,House", ["House/Kitchen/Pots", "House/Kitchen/Pans", "House/Lamps"]),
        ("Kitchen,Cook\nHome,House", ["House/Cook/Pots", "House/Cook/Pans", "House/Lamps"]),
        ("Home > Kitchen,Garden > Grill", ["Garden/Grill/Pots", "Garden/Grill/Pans", "Home/Lamps"]),
        ("Lamps,Garden/Lamps", [*OLD[:2], "Garden/Lamps"]),
        ("Pans,Pots", [OLD[0], OLD[0], "Home/Lamps"]),
        ("Pans,Pots\nPots,Pans", [OLD[1], OLD[0], "Home/Lamps"]),
        ("Lamps,Lamps\nKitchen,", ["Home/Lamps"]),
        ("\ufeffOur changes;\r\n;\r\nfirst;second\r\n Pans ;Woks\r\n", WOKS),
        (",Note,New Label,Old Label\n0,why not,Woks,Pans", WOKS),
    ],
    ids=["rename", "two", "move", "move a name", "merge", "swap", "remove", "typed", "headed"],
)  # fmt: skip
def test_a_map_renames_moves_and_merges(desk, content, expected):
    assert mapped(desk, content)["label"] == [*expected, "Garden/Tools"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("map.json", '{"Pans": "Woks", "Tools": null}'),
        ("map.yaml", "Pans: [Woks]\nTools:\n"),
        ("map.xlsx", workbook({"Changes": [["old", "new"], ["Pans", "Woks"], ["Tools"]]})),
    ],
    ids=["json", "yaml", "workbook"],
)
def test_a_map_may_be_an_object_or_a_workbook(desk, name, content):
    assert desk.read("rows.csv", table(*OLD), label_map=desk.write(name, content))["label"] == WOKS


def test_beside_arrows_a_slash_in_a_new_name_is_text(desk):
    rows = mapped(desk, "TV,TV/Audio\n", ["Home > TV", "Home > Lamps"])
    assert rows["label"] == ["Home > TV/Audio", "Home > Lamps"]


def test_rows_whose_label_was_split_follow_multi_path(desk):
    content, labels, tree = "p,x\np,z\nq,y\n", ["q", "p", "p", "x"], "R A\nR B\nA x\nA y\nB z\n"
    said = desk.refusal("rows.csv", table(*labels), tree, label_map=desk.write("map.csv", content))
    assert "line 3: the label map splits" in said
    assert "of 2 rows" in said
    dropped = mapped(desk, content, labels, tree=tree, multi_path="drop")
    assert dropped.summary["dropped"] == {"label split by the label map": 2}
    split = mapped(desk, content, labels, tree=tree, multi_path="split")
    assert split["weight"] == [1, 0.5, 0.5, 0.5, 0.5, 1]
    assert (split.summary["rows_mapped"], split.summary["rows_split_by_map"]) == (3, 2)


def test_a_model_maps_rows_only_when_asked(desk):
    rows = mapped(desk, "Pans,Pots\nPots,Pans\n")
    source = desk.write("new.csv", table(OLD[0]))
    assert rows.batches(source)[0].label_paths == [[("Home", "Kitchen", "Pots")]]
    (batch,) = rows.batches(source, label_map=desk.folder / "map.csv")
    assert batch.label_paths == [[("Home", "Kitchen", "Pans")]]


def test_unknown_labels_are_listed_together(desk):
    said = desk.refusal("rows.csv", table("x", "p", "q", "q"), "A/x\nA/y\n")
    assert "2 in all: 'q' (2), 'p' (1)" in said
    assert "--label-map" in said


def test_a_map_that_fits_no_row_gets_a_warning(desk, caplog):
    mapped(desk, "Woks,Pans\n")
    assert "No row has a label in the first column" in caplog.text


@pytest.mark.parametrize(
    ("content", "said"),
    [("a\nb\n", "two columns"), ("a,b\nc,d,e\n", "2 has more"), ("a,b\n,c\n", "2 has no old")],
)  # fmt: skip
def test_a_bad_map_is_refused(desk, content, said):
    with pytest.raises(InputError, match=f"map.csv: .*{said}"):
        LabelMap.read(desk.write("map.csv", content))


def tree(*names):
    return Taxonomy(name.split("/") for name in names)


def test_old_nodes_are_found_in_the_new_tree():
    old, new = tree("1/11", "1/12", "2/21", "2/22"), tree("1/11", "3/31", "3/32")
    nodes = LabelMap([("12", "31"), ("21", "31"), ("21", "32")]).nodes(old, new)
    became = {
        name: [new.names[n] for n in some] for name, some in zip(old.names, nodes, strict=True)
    }
    assert became == {
        "": [""], "1": ["1"], "2": [], "1/11": ["1/11"], "1/12": ["3/31"],
        "2/21": ["3/31", "3/32"], "2/22": [],
    }  # fmt: skip


def test_renaming_a_tree_keeps_its_shape():
    old = Taxonomy(tree("A/x", "A/y", "B/z").paths, titles={("A", "x"): "Pots"})
    new, numbers = LabelMap([("A", "C"), ("A/x", "C/w"), ("B/z", "B/v")]).rename(old)
    assert [new.names[node] for node in numbers] == ["", "C", "B", "C/w", "C/y", "B/v"]
    assert titled(new, numbers[3]) == "C > Pots"
    for pairs, said in [
        ([("x", "y")], "merges"),
        ([("A/x", "B/x")], "moves"),
        ([("p", "q")], "none of the nodes"),
        ([("x", "p"), ("x", "q")], "splits"),
    ]:
        with pytest.raises(InputError, match=said):
            LabelMap(pairs).rename(old)
