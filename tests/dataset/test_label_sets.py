"""--multi-path keep."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from hotdist import Dataset, Taxonomy
from hotdist.dataset.rows import node_sets

TREE = "R A\nR B\nA x\nA y\nB z\nB unused\n"
ROWS = "id,text,label\nr1,aa,x\nr2,bb,x|z\nr3,cc,\nr4,dd,A|y|B\n"
KEEP = {"multi_path": "keep", "label_delimiter": "|"}
SETS = {"r1": ["A", "A/x"], "r2": ["A", "B", "A/x", "B/z"], "r4": ["A", "B", "A/y"]}


def named(sets, taxonomy):
    return [[taxonomy.names[node] for node in np.flatnonzero(row)] for row in sets.toarray()]


def sets_by_id(dataset):
    found = {}
    for shard in range(len(dataset.shards)):
        sets = named(dataset.read_shard(shard).label_sets, dataset.taxonomy)
        found |= zip(dataset.read_origins(shard)[1], sets, strict=True)
    return found


def test_a_row_is_stored_once_with_all_its_labels(desk, caplog):
    rows = desk.read("rows.csv", ROWS, TREE, shards=2, **KEEP)
    dataset = Dataset.open(rows.dataset.url)
    assert dataset.multi_label
    assert sets_by_id(dataset) == SETS
    assert rows["weight"] == [1, 1, 1]
    assert dataset.node_counts.tolist() == [3, 3, 2, 2, 1, 0, 1]
    assert dataset.label_counts.tolist() == [0, 0, 1, 2, 1, 0, 1]
    assert rows.summary["rows_with_several_labels"] == 2
    assert rows.summary["dropped"] == {"no label": 1}
    assert "--keep-unlabelled" in caplog.text


def test_a_row_known_to_have_no_label_is_a_negative(desk):
    dataset = desk.read("rows.csv", ROWS, TREE, keep_unlabelled=True, **KEEP).dataset
    assert sets_by_id(dataset) == SETS | {"r3": []}
    assert dataset.label_weights[0] == 1
    places, ids, texts = dataset.read_origins(0)
    assert (places[ids.index("r3")], texts[ids.index("r3")]) == (2, "cc")
    assert dataset.read_shard(0).labels[ids.index("r3")] == -1
    assert "needs --multi-path keep" in desk.refusal("rows.csv", ROWS, keep_unlabelled=True)


def with_ancestors(paths):
    closed = {(depth, path[: depth + 1]) for path in paths for depth in range(len(path))}
    return ["/".join(path) for _, path in sorted(closed)]


def test_batches_of_files_and_of_datasets_have_the_same_sets(desk):
    rows = desk.read("rows.csv", ROWS, TREE, keep_unlabelled=True, **KEEP)
    for source in (desk.folder / "rows.csv", rows.dataset):
        (batch,) = rows.batches(source)
        sets = map(with_ancestors, batch.label_paths)
        assert dict(zip(batch.ids, sets, strict=True)) == SETS | {"r3": []}
    (batch,) = rows.batches(desk.write("new.csv", "text,label\naa,A/new|z\n"))
    assert batch.label_paths == [[("A", "new"), ("B", "z")]]


def test_the_error_for_several_paths_recommends_keep(desk):
    assert "--multi-path keep" in desk.refusal("rows.csv", ROWS, TREE, label_delimiter="|")


@given(st.data())
def test_closing_sets_adds_every_ancestor_and_nothing_else(data):
    paths = data.draw(st.lists(st.text("abc", min_size=1, max_size=4).map(tuple), min_size=1))
    known = Taxonomy(paths).paths[1:]
    pairs = data.draw(st.lists(st.tuples(*[st.sampled_from(known)] * 2)))
    links = [(child, parent) for child, parent in pairs if len(parent) < len(child)]
    tree = Taxonomy.from_json(Taxonomy(paths, links=links).to_json())

    def ancestry(path):
        parents = [path[:-1], *(parent for child, parent in links if child == path)]
        return {path}.union(*map(ancestry, parents)) if path else set()

    rows = data.draw(st.lists(st.sets(st.sampled_from(known)), min_size=1))
    closed = tree.close(node_sets([[tree.index[path] for path in row] for row in rows], len(tree)))
    for row, found, ends in zip(
        rows, closed.toarray(), tree.deepest(closed).toarray(), strict=True
    ):
        expected = set().union(*map(ancestry, row))
        assert {tree.paths[node] for node in np.flatnonzero(found)} == expected
        inner = {path[:-1] for path in expected}
        assert {tree.paths[node] for node in np.flatnonzero(ends)} == expected - inner
