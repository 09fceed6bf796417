import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hotdist import Taxonomy
from hotdist.errors import InputError
from hotdist.io.taxonomy_files import read_taxonomy
from hotdist.io.taxonomy_files.prefixes import by_prefixes
from tests.desk import parquet
from tests.io.test_exports import workbook
from tests.io.test_label_cases import titled
from tests.io.test_labels import table

PATHS = st.lists(st.lists(st.sampled_from("abc"), min_size=1, max_size=4).map(tuple), min_size=1)
NODES = ["A", "B", "A/x", "A/y", "B/z", "A/x/deep"]


@given(PATHS)
def test_a_tree_is_its_paths_in_any_order(paths):
    tree = Taxonomy(paths)
    assert set(tree.paths) == {path[:depth] for path in paths for depth in range(len(path) + 1)}
    assert tree.paths == Taxonomy(reversed(paths)).paths
    assert tree == Taxonomy.from_json(json.loads(json.dumps(tree.to_json())))
    assert Taxonomy.from_json(tree.to_json()).paths == tree.paths
    assert tree.depths.tolist() == [*map(len, tree.paths)]
    assert tree.names == [*map(tree.name, range(len(tree)))] == [*map("/".join, tree.paths)]
    for node, children in enumerate(tree.children):
        assert all(tree.paths[child][:-1] == tree.paths[node] for child in children)
        assert np.all(np.diff([node, *children]) > 0)
        assert np.all(np.diff(children) == 1)
        assert tree.is_leaf[node] == (not children)
    below = [sum(other[: len(path)] == path for other in tree.paths) for path in tree.paths]
    assert tree.subtree_sums(np.ones(len(tree), int)).tolist() == below


def test_names_stay_distinct_when_one_holds_a_slash():
    assert Taxonomy([["a/b"], ["a", "b"]]).names == ["", "a", "a/b", "a > b"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("edges.txt", "A x\nA y\nB z\nx deep\n"),
        ("rooted.txt", "x deep\nR B\nA y\nB z\nA x\nR A\n"),
        ("typed.txt", "\ufeff# parent child\r\n\r\n A   x \r\nA y\r\nA y\r\nB z\r\nx deep"),
        ("wide.txt", "Root\tA\tB\nA\tx\ty\nB\tz\nx\tdeep\n"),
        ("edges.csv", "Parent,Child\nA,x\nA,y\nB,z\nx,deep\n"),
        ("bare.csv", "A;x\nA;y\nB;z\nx;deep\n"),
        ("titled.csv", 'Our tree,\n,\nid,parent_id\nA,\nB,\nx,A\n"y",A\nz,B\ndeep,x\n'),
        ("levels.csv", "Level 1,Level 2,Level 3\nA,x,deep\nA,y,\nB,z,\n"),
        ("turned.csv", 'L3,L2,L1,Notes\ndeep,x,A,"two\nlines"\n,y,A,a\ttab\n,z,B,\n'),
        ("frame.csv", ",source,target\n0,A,x\n1,A,y\n2,B,z\n3,x,deep\n"),
        ("names.csv", "id,name,parent\n1,A,\n2,B,\n3,x,A\n4,y,A\n5,z,B\n6,deep,x\n"),
        ("slashes.txt", "A/x/deep\n/A/y\nB/z/\n"),
        ("arrows.txt", "A\nA > x > deep\nA>y\nB > z\n"),
        ("paths.csv", 'path\n"A > x > deep"\nA > y\nB > z\n'),
        ("listed.csv", "id,path\n7,A > x > deep\n8,A > y\n9,B > z\n"),
        ("nested.json", '{"A": {"x": ["deep"], "y": [" "]}, "B": ["z"]}'),
        ("lists.json", '{"<ROOT>": ["A", "B"], "A": ["x", "y"], "B": ["z"], "x": ["deep"]}'),
        ("paths.json", '["A/x/deep", "A/y", "B/z"]'),
        (
            "named.json",
            '{"name": "root", "children": [{"name": "B", "children": [{"name": "z"}]},'
            '{"name": "A", "children": ["y", {"name": "x", "children": ["deep"]}]}]}',
        ),
        ("clus.txt", "root/A,root/B,A/x,A/y,B/z,x/deep\n"),
        ("arrowed.txt", "R -> A\nR -> B\nA -> x\nA -> y\nB -> z\nx -> deep\n"),
        ("nulls.csv", "id,parentId\nA,NULL\nB,0\nx,A\ny,A\nz,B\ndeep,x\n"),
        ("tiers.csv", "Tier 1,Tier 2,Tier 3\nA,x,deep\nA,y,\nB,z,\n"),
        (
            "keyed.json",
            '{"x": {"parent": "A"}, "y": {"parent": "A"}, "z": {"parent": "B"},'
            '"deep": {"parent": "x"}}',
        ),
        (
            "wrapped.json",
            '{"count": 3, "data": [{"path": "A/x/deep"}, {"path": "A/y"}, {"path": "B/z"}]}',
        ),
        ("shop.txt", "id/1 : A > x > deep\nid/2   : A > y\nid/3 : B > z\n"),
        (
            "camel.json",
            '[{"nodeName": "B", "childNodes": [{"nodeId": 1, "nodeName": "z"}]},'
            '{"nodeName": "A", "childNodes": {"x": ["deep"], "y": []}}]',
        ),
        (
            "ids.json",
            '[{"id": "A", "childIds": ["x", "y"]}, {"id": "B", "childIds": ["z"]},'
            '{"id": "x", "childIds": ["deep"]}]',
        ),
        (
            "parents.yaml",
            "[{id: x, parents: [A]}, {id: y, parents: [A]}, {id: z, parents: [B]},"
            "{id: deep, parents: [x]}, {id: A, parents: []}]",
        ),
        ("nested.yaml", "A:\n  - x: [deep]\n  - y\nB:\n  z:\n"),
    ],
)
def test_every_way_to_write_a_tree_gives_the_same_one(desk, name, content):
    assert read_taxonomy(desk.write(name, content)).taxonomy.names[1:] == NODES


def test_rcv1_hierarchy_keeps_its_descriptions(desk):
    lines = (
        "parent: None    child: Root    child-description: No Description\n"
        "parent: CCAT    child: C11     child-description: STRATEGY/PLANS\n"
        "parent: Root    child: CCAT    child-description: CORPORATE AND INDUSTRIAL\n"
    )
    tree = read_taxonomy(desk.write("topics.hier.orig", lines)).taxonomy
    stored = Taxonomy.from_json(tree.to_json())
    assert stored.names[1:] == ["CCAT", "CCAT/C11"]
    assert stored.titles[1:] == ["CORPORATE AND INDUSTRIAL", "STRATEGY/PLANS"]


def test_beside_ids_the_names_are_titles(desk):
    file = desk.write("tree.csv", "id,name,parent_id\n1,Home,\n2,Garden,\n3,Lamps,1\n")
    tree = read_taxonomy(file).taxonomy
    assert (tree.names[1:], tree.titles[1:]) == (["1", "2", "1/3"], ["Home", "Garden", "Lamps"])


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        ("Nr;Oben;Wort\n1;;Home\n2;;Yard\n3;1.0;Lamps\n", "nr,wort,oben"),
        ("Home,1,\nYard,2,\nLamps,3,1\n", "2,1,3"),
        (
            '[{"k": 1, "w": "Home"}, {"k": 2, "w": "Yard"}, {"k": 3, "w": "Lamps", "up": 1}]',
            "k,w,up",
        ),
    ],
)
def test_one_option_names_the_columns(desk, content, columns):
    tree = read_taxonomy(desk.write("tree.txt", content), columns=columns).taxonomy
    assert (tree.names[3], titled(tree, 3)) == ("1/3", "Home > Lamps")
    with pytest.raises(InputError, match="no column"):
        read_taxonomy(desk.write("tree.txt", content), columns="9,,")


def test_a_node_with_several_parents_is_one_node_under_the_deepest(desk):
    file = desk.write("tree.txt", "A x\nB both\nx both\nboth leaf\n")
    tree = read_taxonomy(file, several_parents=True).taxonomy
    assert tree.names == ["", "A", "B", "A/x", "A/x/both", "A/x/both/leaf"]
    assert tree.links.tolist() == [[4, 2]]
    assert tree.find(("B", "both", "leaf")) == tree.find(("leaf",)) == [5]


def test_a_title_shared_with_an_only_child_means_the_child(desk):
    rows = "1,Farms,\n11,Soy,1\n111,Soy,11\n12,Other,1\n2,Mines,\n21,Other,2\n"
    tree = read_taxonomy(desk.write("tree.csv", "id,name,parent_id\n" + rows)).taxonomy
    assert [tree.names[node] for node in tree.find(("Soy",))] == ["1/11/111"]
    assert [tree.names[node] for node in tree.find(("Other",))] == ["1/12", "2/21"]
    assert [tree.names[node] for node in tree.find(("Mines", "Other"))] == ["2/21"]


@pytest.mark.parametrize(
    "change",
    [
        {"parents": [-1, 0, 0, 3]},
        {"parents": [-1, 0, 0, 1.5]},
        {"parents": [-1, 0, 1, 0]},
        {"parts": ["", "A", "A", "x"]},
        {"parts": ["", "A", "B", 7]},
        {"titles": ["short"]},
        {"links": [[2, 3]]},
        {"links": [[9, 1]]},
    ],
)
def test_a_stored_tree_is_checked(change):
    with pytest.raises((ValueError, TypeError)):
        Taxonomy.from_json(Taxonomy(["Ax", "B"]).to_json() | change)


def test_beside_arrows_a_slash_or_comma_is_part_of_a_name(desk):
    file = desk.write("tree.txt", "Home > TV/Audio\nHome > Pots, Pans\n")
    assert read_taxonomy(file).taxonomy.paths[2:] == [("Home", "Pots, Pans"), ("Home", "TV/Audio")]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("tree.yaml", "[1, 01, 1.0, no, NA]"),
        ("tree.json", '[1, "01", 1.0, "no", "NA"]'),
        ("tree.txt", "r 1\nr 01\nr 1.0\nr no\nr NA\n"),
        ("tree.csv", "parent,child\nr,1\nr,01\nr,1.0\nr,no\nr,NA\n"),
    ],
)
def test_names_stay_as_typed(desk, name, content):
    names = read_taxonomy(desk.write(name, content)).taxonomy.names[1:]
    assert names == ["01", "1", "1.0", "NA", "no"]


ALIASES = "a0: &a0 [x, y]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 30)
)


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("tree.txt", "r a\nb c\nc d\nd b\n", "'b', 'd', 'c' form a cycle"),
        ("tree.txt", "r a\nb b\n", "'b' form a cycle"),
        ("tree.txt", "A x\nB x\n", "'x' has two parents, 'A' and 'B'"),
        ("tree.txt", "A/x\nB//y\n", "line 2: .* empty level"),
        ("tree.txt", "A\n  x\n  y\n", "indented outline"),
        ("tree.txt", "A\n-x\n--deep\n", "indented outline"),
        ("tree.md", "# A\n\n## x\n", "Markdown headings"),
        ("tree.txt", "graph TD\nA --> x\n", "Mermaid"),
        ("tree.txt", "\n", "has no nodes"),
        ("tree.txt", "".join(f"{n} {n + 1}\n" for n in range(70)), "more than 64 levels"),
        ("tree.txt", "/".join("a" * 70), "70 levels; the limit is 64"),
        ("tree.txt", "Café x\n".encode("latin-1"), "line 1: the text is not utf-8"),
        ("tree.csv", "A > x,7\nA > y,8\n", "--taxonomy-columns"),
        ("tree.csv", "A,x,1\nA,y,2\n", "--taxonomy-columns"),
        ("tree.json", '{"A": ["x"], "A": ["y"]}', "'A' is repeated"),
        ("tree.csv", 'A,x\nA,"y\nB,z\n', "line 2: a quote"),
        ("tree.json", '["\\ud800"]', "surrogate"),
        ("tree.json", '{"A": ["x"', "line 1"),
        ("tree.json", "[" * 100_000, "deeper than 64"),
        ("tree.yaml", "A: [x]\nA: [y]\n", "'A' is repeated"),
        ("tree.yaml", ALIASES, "more than 1,000 nodes"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_tree_is_refused_by_name(desk, monkeypatch, name, content, said):
    monkeypatch.setattr("hotdist.io.taxonomy_files.structured.MAX_NODES", 1000)
    with pytest.raises(InputError, match=f"{name}.*{said}"):
        read_taxonomy(desk.write(name, content))


NAMED = [[1, "Home", None], [2, "Yard", None], [11, "Lamps", 1], [21, "Tools", 2]]
HEADER = ["id", "name", "parent_id"]


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("tree.xlsx", workbook({"Tree": [["Ours"], [], HEADER, *NAMED]}), {}),
        ("tree.xlsx", workbook({"Old": NAMED, "New": [HEADER, *NAMED]}), {"taxonomy_sheet": "new"}),
        ("tree.parquet", parquet(dict(zip(HEADER, zip(*NAMED, strict=True), strict=True))), {}),
        ("tree.txt", "1,Home\n11,Home > Lamps\n2,Yard\n21,Yard > Tools\n", {}),
        ("tree.txt", "1: Home\n11: Home > Lamps\n2: Yard\n21: Yard > Tools\n", {}),
        ("tree.txt", "1 Home\n11 Lamps\n2 Yard\n21 Tools\n", {"code_prefixes": "listed"}),
        (
            "tree.csv",
            "Segment,Family,Id\nHome,Lamps,11\nYard,Tools,21\n",
            {"taxonomy_columns": "Segment>Family"},
        ),
    ],
    ids=["workbook", "sheet", "parquet", "commas", "colons", "codes", "levels"],
)
def test_rows_may_give_a_nodes_id_its_name_or_both(desk, name, content, options):
    labels = table("11", "Lamps", "Yard > Tools", "21 - Tools", "11 - Home > Lamps")
    rows = desk.read("rows.csv", labels, taxonomy=desk.write(name, content), **options)
    said = [titled(rows.dataset.taxonomy, node) for node in rows["node"]]
    assert said == ["Home > Lamps"] * 2 + ["Yard > Tools"] * 2 + ["Home > Lamps"]
    options["taxonomy"] = desk.folder / name
    assert "not in the taxonomy" in desk.refusal("rows.csv", table("11 - Tools"), **options)


@pytest.mark.parametrize(
    ("codes", "which", "last"),
    [
        (["A", "A.1", "A.10", "A.1.2"], ".", "A/A.1/A.1.2"),
        (["1000", "1010", "1011", "2000"], "2,3", "1000/1010/1011"),
        (["110", "111", "120"], "1,2", "1/12/120"),
    ],
)
def test_prefixes_end_at_a_mark_or_are_listed_with_zeros(codes, which, last):
    assert by_prefixes(Taxonomy([code] for code in codes), which).names[-1] == last
