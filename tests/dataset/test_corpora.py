"""The real corpora, against the counts that are published with them."""

import csv
import lzma

import numpy as np
import pytest
import scipy.sparse as sp

from hotdist import Taxonomy
from hotdist.io.taxonomy_files import read_taxonomy
from hotdist.io.taxonomy_files.prefixes import by_prefixes

pytestmark = pytest.mark.slow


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
    assert 0 < lengths.min() < 0.9  # pairs that occur once count in the length, and are left out
    assert lengths.max() == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize(
    ("name", "count", "levels"),
    [("clinc150/train.csv", 15_000, [10, 150]), ("imageclef07/*Train.arff", 10_000, [8, 25, 63])],
)
def test_tables_need_no_flags(desk, corpora, name, count, levels):
    summary = desk.ingest(corpora / name).summary
    assert (summary["rows"], summary["nodes_by_level"]) == (count, levels)


@pytest.mark.parametrize(
    ("name", "taxonomy", "options"),
    [
        ("rcv1/test.libsvm.xz", "rcv1/rcv1.topics.hier.orig", {"multi_path": "keep"}),
        (
            "20news/20news-bydate.tar.xz/20news-bydate-test",
            None,
            {"encoding": "latin-1", "label_separator": "."},
        ),
        ("clinc150/train.csv", None, {}),
        ("imageclef07/*Train.arff", None, {}),
        ("naics/2007-train.csv.xz", "naics/2007-taxonomy.csv", {"label_columns": "code"}),
        ("naics/2012-train.csv.xz", "naics/2012-taxonomy.csv", {}),
        ("naics/2012-test.csv.xz", None, {"label_columns": "code"}),
        ("occupations/train.csv.xz", None, {}),
        ("occupations/test.csv.xz", None, {}),
        ("wordnet/train.csv.xz", None, {}),
        ("wordnet/test.csv.xz", None, {}),
    ],
)
def test_no_check_fires_on_real_data(desk, corpora, caplog, name, taxonomy, options):
    desk.ingest(corpora / name, taxonomy=taxonomy and corpora / taxonomy, **options)
    assert [record.message for record in caplog.records if record.levelname == "WARNING"] == []


def test_rcv1_with_all_its_labels(desk, corpora):
    source = corpora / "rcv1/train.libsvm.xz"
    rows = desk.ingest(source, taxonomy=corpora / "rcv1/rcv1.topics.hier.orig", multi_path="keep")
    assert (rows.summary["rows"], rows.summary["rows_with_several_labels"]) == (13_842, 4321)
    parts = rows.dataset.taxonomy.parts
    lines = lzma.decompress(source.read_bytes()).decode().splitlines()
    for line, nodes in zip(lines, rows["nodes"], strict=True):
        assert {parts[node] for node in nodes} == set(line.split()[0].split(","))


def test_naics_2007_rows_in_the_2012_taxonomy(desk, corpora):
    folder = corpora / "naics"
    source, label_map = folder / "2007-train.csv.xz", folder / "2007-to-2012.csv"
    options = {"taxonomy": folder / "2012-taxonomy.csv", "label_columns": "code"}
    assert "are 186 in all" in desk.refuse(source, **options)
    rows = desk.ingest(source, label_map=label_map, multi_path="split", **options)
    with label_map.open() as pairs, lzma.open(source, "rt") as old:
        new = {}
        for before, after in csv.reader(pairs):
            new.setdefault(before, set()).add(after)
        expected = {(row["id"], code) for row in csv.DictReader(old) for code in new[row["code"]]}
    codes = [label.rpartition("/")[2] for label in rows["label"]]
    assert set(zip(rows["id"], codes, strict=True)) == expected


def test_naics_codes_give_the_published_tree(corpora):
    published = read_taxonomy(corpora / "naics/2007-taxonomy.csv").taxonomy
    codes = Taxonomy([code] for code in published.parts[1:])
    assert by_prefixes(codes, "listed") == published
