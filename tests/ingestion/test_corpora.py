"""The real corpora, against the counts that are published with them."""

import lzma

import numpy as np
import pytest
import scipy.sparse as sp


def test_rcv1(desk, corpora):
    source = corpora / "rcv1/train.libsvm.xz"
    options = {"multi_path": "drop", "inner_labels": "drop"}
    rows = desk.ingest(source, taxonomy=corpora / "rcv1/rcv1.topics.hier.orig", **options)
    assert rows.summary["dropped"] == {"on several paths": 4321, "label above a leaf": 1828}
    assert [rows.summary[key] for key in ("rows", "nodes", "depth")] == [7693, 103, 4]
    lines = lzma.decompress(source.read_bytes()).decode().splitlines()
    for row, label, vector in list(zip(rows["row"], rows["label"], rows.vectors, strict=True))[::9]:
        topics, *pairs = lines[row].split()
        assert set(topics.split(",")) == set(label.split("/"))
        assert vector == {
            int(index) - 1: np.float32(value) for index, value in (p.split(":") for p in pairs)
        }


def test_20_newsgroups(desk, corpora):
    source = corpora / "20news/20news-bydate.tar.xz/20news-bydate-test"
    rows = desk.ingest(source, encoding="latin-1", label_separator=".")
    assert (rows.summary["rows"], rows.summary["classes"]) == (7532, 20)
    assert "comp/sys/mac/hardware" in rows.nodes
    lengths = sp.linalg.norm(rows.dataset.read_shard(0).features, axis=1)
    assert lengths == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize(
    ("name", "count", "levels"),
    [("clinc150/train.csv", 15_000, [10, 150]), ("imageclef07/*Train.arff", 10_000, [8, 25, 63])],
)
def test_tables_need_no_flags(desk, corpora, name, count, levels):
    summary = desk.ingest(corpora / name).summary
    assert (summary["rows"], summary["nodes_by_level"]) == (count, levels)
