"""Damaged shards and full disks, through the command line."""

import shutil
import subprocess
from contextlib import suppress

import pytest


@pytest.mark.parametrize(
    ("damage", "finding"),
    [
        (lambda content: content[:99] + bytes([content[99] ^ 1]) + content[100:], "is damaged"),
        (lambda content: content[:-10], "is cut off"),
        (lambda content: None, "is missing"),
    ],
    ids=["one bit", "cut off", "missing"],
)
def test_a_bad_shard_is_named(bed, cli, tickets, tmp_path, damage, finding):
    bed.have_workers(2)
    dataset, out = shutil.copytree(tickets.dataset, tmp_path / "dataset"), tmp_path / "out.csv"
    [shard] = dataset.glob("*/part-00002.parquet")
    content = damage(shard.read_bytes())
    shard.unlink() if content is None else shard.write_bytes(content)
    for words in (["train", dataset], ["predict", tickets.model, dataset]):
        outcome = cli(*words, "--out", out, "--scheduler", bed.address)
        assert outcome.code == 1
        assert f"{shard} {finding}" in outcome.err
        assert list(tmp_path.iterdir()) == [dataset]


@pytest.fixture
def small_disk(tmp_path):
    mount = ["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", tmp_path]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("mounting a small disk needs root, on Linux")
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


def test_a_full_disk_leaves_earlier_outputs_intact(bed, cli, tickets, small_disk):
    def contents():
        return {path: path.is_file() and path.read_bytes() for path in small_disk.rglob("*")}

    bed.have_workers(2)
    dataset, model = small_disk / "dataset", small_disk / "model"
    commands = [
        ["ingest", *tickets.files, "--out", dataset],
        ["train", dataset, "--out", model, "--checkpoint-seconds", 0],
        ["predict", model, dataset, "--out", small_disk / "answers.csv"],
    ]
    for words in commands:
        assert cli(*words, "--scheduler", bed.address).code == 0
    with suppress(OSError):
        (small_disk / "filler").write_bytes(bytes(1 << 20))
    before = contents()
    for words in commands:
        outcome = cli(*words, "--overwrite", "--scheduler", bed.address)
        assert outcome.code == 1
        assert "No space left on device" in outcome.err.splitlines()[-1]
        assert {path: content for path, content in contents().items() if content} == {
            path: content for path, content in before.items() if content
        }
