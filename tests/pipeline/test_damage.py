"""Stored files get damaged, and an output folder may hold files that are not hotdist's."""

import os
import shutil
from pathlib import Path

import fsspec
import pytest
from fsspec.implementations.local import LocalFileSystem

import hotdist
from hotdist.pipeline.run import run_pipeline
from tests.pipeline.tickets import tickets, write_tickets

CURRENT = Path("out/current.hotdist")


def cut(path):
    os.truncate(path, path.stat().st_size // 2)


def flip(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 3] ^= 1
    path.write_bytes(content)


def test_either_copy_of_the_current_model_mends_the_other(pipeline):
    original = Path("out", run_pipeline(pipeline).stages["train"].output)
    good = CURRENT.read_bytes()
    for copy in (original, CURRENT):
        for damage in (cut, flip, Path.unlink):
            damage(copy)
            record = run_pipeline(pipeline)
            assert (record.status, record.worked) == ("unchanged", False)
            assert original.read_bytes() == CURRENT.read_bytes() == good
    cut(original)
    flip(CURRENT)
    with pytest.raises(hotdist.HotdistError, match="is no copy of it"):
        run_pipeline(pipeline)


def test_a_damaged_model_is_neither_promoted_nor_rolled_back_to(pipeline, cli):
    refused = run_pipeline(pipeline, overrides={"gate.min_rows": 1000})
    flip(Path("out", refused.stages["train"].output))
    first = run_pipeline(pipeline)
    assert (first.status, first.stages["train"].run) == ("promoted", first.id)
    run_pipeline(pipeline, overrides={"train.C": 2})
    good = CURRENT.read_bytes()
    cut(Path("out", first.stages["train"].output))
    assert "is damaged" in cli("runs", "rollback", "out").err
    assert CURRENT.read_bytes() == good


@pytest.mark.parametrize("name", ["manifest.json", "*/part-*1.parquet", "*/_features.zip"])
def test_a_damaged_dataset_is_ingested_again(pipeline, name):
    dataset = Path("out", run_pipeline(pipeline).stages["ingest"].output)
    flip(next(dataset.glob(name)))
    record = run_pipeline(pipeline, overrides={"train.C": 2})
    assert (record.status, record.stages["ingest"].run) == ("promoted", record.id)
    assert run_pipeline(pipeline, overrides={"train.C": 3}).stages["ingest"].run == record.id


def test_pruning_lists_all_that_goes_and_spares_what_it_did_not_write(pipeline, cli):
    settings = {"output": ".", "predict.sources": "waiting"}
    first = run_pipeline(pipeline, overrides=settings)
    foreign = ["runs/exp1/events.out", "runs/config.json", "runs/notes", "promotions/2031.json"]
    foreign += [f"runs/{first.id}/{name}" for name in ("predictions.xlsx", "dataset/notes.txt")]
    for path in map(Path, foreign):
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    for batch in (2, 3):
        write_tickets(f"labelled/{batch}.csv", tickets(batch))
        assert run_pipeline(pipeline, overrides=settings).status == "promoted"

    def files():
        return {path for path in Path().rglob("*") if path.is_file()}

    before = files()
    listed = cli("runs", "prune", ".", "--keep", 1, "--dry-run").out.splitlines()[:-1]
    assert files() == before
    assert cli("runs", "prune", ".", "--keep", 1).code == 0
    covered = {file for file in before if any(map(file.is_relative_to, listed))}
    assert before - files() == covered
    assert {file for file in files() if first.id in str(file)} == set(map(Path, foreign[-2:]))
    assert [Path(path).read_text() for path in foreign] == ["mine"] * len(foreign)


def test_a_users_own_current_model_is_not_overwritten(pipeline, cli):
    CURRENT.parent.mkdir()
    CURRENT.write_text("mine")
    assert "Move it away" in cli("run", pipeline).err
    assert CURRENT.read_text() == "mine"


class FolderStore(fsspec.AbstractFileSystem):
    """A remote store that, like SFTP, writes only into folders that exist."""

    protocol, root_marker = "folders", "/"
    disk = LocalFileSystem(auto_mkdir=False)
    ls, info, mkdir, makedirs, rmdir = disk.ls, disk.info, disk.mkdir, disk.makedirs, disk.rmdir
    _rm, _open = disk.rm_file, disk._open

    def rm(self, path, recursive=False, maxdepth=None):
        shutil.rmtree(path) if os.path.isdir(path) else os.unlink(path)

    def put_file(self, lpath, rpath, **options):
        shutil.copyfile(lpath, rpath)


def test_the_output_may_be_on_a_store_with_real_folders(pipeline, tmp_path):
    fsspec.register_implementation("folders", FolderStore, clobber=True)
    record = run_pipeline(pipeline, overrides={"output": f"folders://{tmp_path}/out"})
    assert record.status == "promoted"
    assert hotdist.Model.load(CURRENT).training["rows"] == 300
