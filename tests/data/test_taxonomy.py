import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hotdist import Taxonomy
from hotdist.data.taxonomy_files import read_taxonomy
from hotdist.errors import InputError

PATHS = st.lists(st.lists(st.sampled_from("abc"), min_size=1, max_size=4).map(tuple), min_size=1)
NODES = ["A", "B", "A/x", "A/y", "B/z", "A/x/deep"]


@given(PATHS)
def test_a_tree_is_its_paths_in_any_order(paths):
    tree = Taxonomy(paths)
    assert set(tree.paths) == {path[:depth] for path in paths for depth in range(len(path) + 1)}
    assert tree.paths == Taxonomy(reversed(paths)).paths
    assert tree == Taxonomy.from_json(json.loads(json.dumps(tree.to_json())))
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
    assert Taxonomy.from_json(tree.to_json()).descriptions == {
        ("CCAT",): "CORPORATE AND INDUSTRIAL",
        ("CCAT", "C11"): "STRATEGY/PLANS",
    }


def test_beside_ids_the_names_are_descriptions(desk):
    file = desk.write("tree.csv", "id,name,parent_id\n1,Home,\n2,Garden,\n3,Lamps,1\n")
    descriptions = read_taxonomy(file).taxonomy.descriptions
    assert descriptions == {("1",): "Home", ("2",): "Garden", ("1", "3"): "Lamps"}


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
        ("tree.txt", "\n", "has no nodes"),
        ("tree.txt", "".join(f"{n} {n + 1}\n" for n in range(70)), "more than 64 levels"),
        ("tree.txt", "/".join("a" * 70), "70 levels; the limit is 64"),
        ("tree.txt", "Café x\n".encode("latin-1"), "line 1: the text is not utf-8"),
        ("tree.csv", "7,A > x\n8,A > y\n", "need a header"),
        ("tree.csv", "A,x,1\nA,y,2\n", "need a header"),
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
    monkeypatch.setattr("hotdist.data.taxonomy_files.MAX_NODES", 1000)
    with pytest.raises(InputError, match=f"{name}.*{said}"):
        read_taxonomy(desk.write(name, content))
