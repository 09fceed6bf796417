import errno
import os
from unittest.mock import Mock

import numpy as np
import pyarrow.parquet as pq
import pytest

from hotdist import Dataset, ingest
from hotdist.dataset.ingestion import draft, job, shuffle
from hotdist.errors import HotdistError, InputError
from hotdist.execution import InlineRunner

TABLE = "id,text,label\n1,red kettle,A/x\n2,blue kettle,A/y\n3,green spade,B/z\n4,spade,\n"


def sorted_by_label(first, stop, classes=4, total=2000):
    return "".join(f"c{row * classes // total} 1:{row + 1}\n" for row in range(first, stop))


def shards_of(dataset):
    return [pq.read_table(f"{dataset.folder}/{shard.name}") for shard in dataset.shards]


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_shards_are_balanced_and_shuffled_with_every_row_once(desk, small_chunks):
    cuts = [(0, 1500), (1500, 1500), (1500, 1990), (1990, 2000)]
    files = [desk.write(f"{n}.libsvm", sorted_by_label(*cut)) for n, cut in enumerate(cuts)]
    rows = desk.ingest(files, shards=7)
    assert rows["row"] == list(range(2000))
    assert rows["values"] == [[row + 1] for row in range(2000)]
    assert {shard.rows for shard in rows.dataset.shards} == {285, 286}
    for shard in shards_of(rows.dataset):
        shares = np.bincount(shard["node"], minlength=5)[1:] / len(shard)
        assert np.abs(shares - 0.25).max() < 0.15
        assert abs(np.corrcoef(shard["row"], np.arange(len(shard)))[0, 1]) < 0.2
    assert rows.dataset.label_counts.tolist() == [0, 500, 500, 500, 500]


@pytest.mark.parametrize("shards", [1, 3, 50, 1000])
def test_dropped_and_split_rows_add_up_at_any_number_of_shards(desk, small_chunks, shards):
    labels = np.random.default_rng(shards).choice(["a", "b", "a,b,c", ""], 60)
    content = "".join(f"{label} 1:{row + 1}\n" for row, label in enumerate(labels))
    rows = desk.read("rows.libsvm", content, multi_path="split", shards=shards)
    expected = [(row, name) for row, text in enumerate(labels) for name in text.split(",") if name]
    assert list(zip(rows["row"], rows["label"], strict=True)) == expected
    assert rows.summary["dropped"] == {"no label": np.sum(labels == "")}
    assert sum(rows["weight"]) == pytest.approx(np.sum(labels != ""))
    held = [set(shard["row"].to_pylist()) for shard in shards_of(rows.dataset)]
    assert sum(map(len, held)) == np.sum(labels != "")  # the copies of a row share a shard


def test_no_task_holds_more_rows_as_the_corpus_grows(desk, small_chunks, monkeypatch):
    monkeypatch.setattr(shuffle, "SHARD_ROWS", 100)
    held = []

    def counting(*arguments):
        runs = draft.read_slices(*arguments)
        held.append(sum(map(len, runs)))
        return runs

    monkeypatch.setattr(shuffle, "read_slices", counting)
    rows = desk.read("rows.libsvm", sorted_by_label(0, 3000), shards=None)
    assert len(rows.dataset.shards) == 30
    assert max(held) <= 100 + 2 * draft.LEAST_SLICE_ROWS


def test_worker_processes_write_the_very_same_dataset(desk, two_workers):
    files = [desk.write(f"{n}.csv", TABLE) for n in range(3)]
    inline, spread = (
        desk.ingest(files, cluster=c, shards=4) for c in (InlineRunner(), two_workers)
    )
    assert spread.dataset.fingerprint == inline.dataset.fingerprint
    with pytest.raises(InputError, match=r"bad\.csv, line 6"):
        ingest(
            [*files, desk.write("bad.csv", TABLE + "5,a,b,c\n")],
            desk.folder / "no",
            cluster=two_workers,
        )
    assert not (desk.folder / "no").exists()


def test_a_row_keeps_its_side_as_rows_are_added_and_relabelled(desk):
    def side(content, name, seed=0):
        rows = desk.read("rows.libsvm", content, test_fraction=0.25, side=name, split_seed=seed)
        return {values[0] for values in rows["values"]}

    first, grown = sorted_by_label(0, 1000), sorted_by_label(0, 2000, classes=7)
    train, test = side(first, "train"), side(first, "test")
    assert (len(train | test), train & test) == (1000, set())
    assert 200 < len(test) < 300
    assert {row for row in side(grown, "test") if row <= 1000} == test
    assert side(first, "test", seed=1) != test


def test_reuse_parses_only_what_is_new_and_gives_the_same_dataset(desk):
    files = [desk.write(f"{n}.csv", TABLE.replace("red", f"red{n}")) for n in range(3)]
    earlier = desk.ingest(files, keep_parsed=True).dataset
    desk.write("1.csv", TABLE.replace("red", "crimson"))
    files.append(desk.write("3.csv", "id,text,label\n5,new spade,C/new\n"))
    reused = desk.ingest(files, reuse=earlier.url)
    assert reused.summary["files_reused"] == 2
    assert reused.dataset.fingerprint == desk.ingest(files).dataset.fingerprint
    next(desk.folder.glob("dataset-0/*/_parsed/000000-*")).write_bytes(b"damaged")
    again = desk.ingest(files, reuse=earlier.url)
    assert (again.summary["files_reused"], again.table) == (1, reused.table)


def test_an_output_is_replaced_only_on_request_and_only_if_it_is_a_dataset(desk):
    source, out, inline = desk.write("rows.csv", TABLE), desk.folder / "out", InlineRunner()
    ingest(source, out, cluster=inline)
    with pytest.raises(InputError, match="--overwrite"):
        ingest(source, out, cluster=inline)
    new = ingest(source, out, cluster=inline, overwrite=True, shards=1)
    assert sorted(os.listdir(out)) == ["manifest.json", new.manifest.folder]
    assert sorted(os.listdir(new.folder)) == ["_features.zip", "part-00000.parquet"]
    for precious in (source, desk.write("thesis/draft.txt", "words").parent):
        with pytest.raises(InputError, match="never replaced"):
            ingest(source, precious, cluster=inline, overwrite=True)


@pytest.mark.parametrize("failure", ["bad row", "full disk", "interrupt"])
def test_a_failed_ingest_leaves_the_earlier_dataset_as_it_was(desk, monkeypatch, failure):
    source, out = desk.write("rows.csv", TABLE), desk.folder / "out"
    ingest(source, out, cluster=InlineRunner())
    before = files_in(out)

    def fill_up_after_one_shard(descriptor):
        if len([*out.glob("*/part-00000.parquet")]) == 2:
            raise OSError(errno.ENOSPC, "No space left on device")

    if failure == "bad row":
        source.write_text(TABLE + "5,text,A//x\n")
    elif failure == "full disk":
        monkeypatch.setattr(os, "fsync", fill_up_after_one_shard)
    else:
        monkeypatch.setattr(job, "encode_features", Mock(side_effect=KeyboardInterrupt))
    with pytest.raises((HotdistError, KeyboardInterrupt)):
        ingest(source, out, cluster=InlineRunner(), overwrite=True)
    assert files_in(out) == before


def test_what_a_killed_ingest_left_is_no_dataset_and_is_cleared(desk):
    left = desk.write("out/shards-0123456789ab/part-00000.parquet", "half")
    with pytest.raises(InputError, match="is not a dataset"):
        Dataset.open(desk.folder / "out")
    ingest(desk.write("rows.csv", TABLE), desk.folder / "out", cluster=InlineRunner())
    assert not left.parent.exists()


def test_replacing_a_dataset_spares_what_a_user_put_in_it(desk):
    source, out = desk.write("rows.csv", "text,label\naa,A\nbb,B\n"), desk.folder / "out"
    old = ingest(source, out, cluster=InlineRunner(), keep_parsed=True).manifest.folder
    own = [desk.write(f"out/{name}", "mine") for name in ("notes.txt", f"{old}/sample.parquet")]
    ingest(source, out, cluster=InlineRunner(), overwrite=True)
    assert [file.read_text() for file in own] == ["mine", "mine"]
    assert os.listdir(out / old) == ["sample.parquet"]


def test_a_folder_that_only_resembles_a_dataset_is_never_replaced(desk):
    source, own = (
        desk.write("rows.csv", "text,label\naa,A\n"),
        desk.write("out/manifest.json", "{}"),
    )
    desk.write("out/shards-old/a.txt", "mine")
    with pytest.raises(InputError, match="is not a dataset"):
        ingest(source, own.parent, cluster=InlineRunner(), overwrite=True)
    assert own.read_text() == "{}"


def test_the_command_says_what_it_understood(desk, cli):
    source, out = desk.write("rows.csv", TABLE), desk.folder / "out"
    done = cli("ingest", source, "--out", out, "--shards", 2)
    assert done.out.splitlines() == [
        "Format    CSV; 1 file",
        "Columns   text: text; label: label; id: id",
        "Rows      3 kept of 4 read",
        "          1 dropped: no label",
        "Tree      2 levels of 2 + 3 nodes, 3 leaves; labels split at '/'",
        "Rarest    A/x (1), A/y (1), B/z (1)",
        "Features  87: TF-IDF of words and word pairs, and of character 2- to 5-grams; 37.3 "
        "non-zeros a row",
        "          letter case, width and accents are folded",
        f"Dataset   {out}, 2 shards",
    ]
    assert cli("ingest", source, "--out", out, "--overwrite", "--json").json["rows"] == 3
    refused = cli("ingest", source, "--out", out, "--overwrite", "--text-column", "txt")
    assert (refused.code, refused.out, len(refused.err.splitlines())) == (1, "", 1)
    assert "Did you mean 'text'?" in refused.err
