"""Faults at points of a round that only a toy job can aim at."""

import hashlib
import os
import signal
import time

import numpy as np
import pytest

from benchmarks.testbed import wait_until
from hotdist import storage
from hotdist.errors import ClusterError
from hotdist.execution.dask import connect, dispatch, placement
from tests.execution.toys import Count, Numbers, Trap, die

WEIGHTS = np.arange(20_000.0)


@pytest.fixture
def cluster(bed):
    bed.have_workers(2)
    with connect(bed.address, silence_seconds=2) as cluster:
        yield cluster


def check(tally, workers):
    np.testing.assert_array_equal(tally.total, WEIGHTS * Numbers().total)
    assert len(tally.processes) == workers


def test_worker_frozen_while_loading(cluster, tmp_path):
    with cluster.place(Numbers(trap=Trap(tmp_path / "trap", signal.SIGSTOP)), 0) as blocks:
        check(blocks.run(Count(WEIGHTS), {}), workers=1)


def test_only_a_lost_workers_shards_are_loaded_again(cluster, tmp_path, caplog):
    source = Numbers(journal=tmp_path / "loads")
    with cluster.place(source, 0) as blocks:
        job = Count(WEIGHTS, trap=Trap(tmp_path / "trap"))
        earlier = blocks.run(Count(), dict.fromkeys(range(6), 3))
        tally = blocks.run(job, earlier.multipliers)
    check(tally, workers=1)
    assert tally.states == dict.fromkeys(range(6), 5)
    assert len(source.journal.read_text().split()) == 6 + 3
    assert "Going on without it" in caplog.text


def test_root_of_the_tree_killed_in_the_sum(cluster, tmp_path):
    with cluster.place(Numbers(), 0) as blocks:
        check(blocks.run(Count(WEIGHTS, trap_in_sum=Trap(tmp_path / "trap")), {}), workers=1)


def test_shards_that_dask_spills_are_loaded_again(cluster, tmp_path):
    def spill(_):
        from distributed import get_worker

        data = get_worker().data
        while data.fast:
            data.evict()

    source = Numbers(journal=tmp_path / "loads")
    with cluster.place(source, 0) as blocks:
        first = blocks.run(Count(WEIGHTS), {})
        list(cluster.map(spill, range(2)))
        tally = blocks.run(Count(WEIGHTS), first.multipliers)
    assert tally.states == dict.fromkeys(range(6), 2)
    check(tally, workers=2)
    assert len(source.journal.read_text().split()) == 2 * source.count


def test_a_worker_paused_for_good_is_not_waited_for(bed):
    bed.have_workers(0)
    [worker] = bed.have_workers(1, memory="20MB")
    wait_until(lambda: "Pausing worker" in worker.log.read_text(), "the worker to pause")
    with (
        connect(bed.address, silence_seconds=2, wait_seconds=0) as cluster,
        pytest.raises(ClusterError, match="paused for lack of memory"),
    ):
        list(cluster.map(abs, [1]))
    bed.have_workers(0)


@pytest.mark.slow
def test_work_that_kills_every_worker_ends_in_an_error(monkeypatch):
    monkeypatch.setattr(dispatch, "MOST_ATTEMPTS", 2)
    monkeypatch.setattr(placement, "MOST_ATTEMPTS", 2)
    with connect(workers=1) as cluster:
        with pytest.raises(ClusterError, match=r"Gave up on die \(part 1 of 1\) after 2 attempts"):
            list(cluster.map(die, [1]))
        with cluster.place(Numbers(), 0) as blocks, pytest.raises(ClusterError, match="a round"):
            blocks.run(die, {})


@pytest.mark.slow
def test_a_blocked_task_is_named_with_its_file_and_goes_to_another_worker(bed, tmp_path, caplog):
    def read_or_block(number):
        first = not (tmp_path / "blocked").exists()
        (tmp_path / "blocked").touch()
        return storage.read_bytes(tmp_path / "pipe") if first else number

    os.mkfifo(tmp_path / "pipe")
    bed.have_workers(2)
    with connect(bed.address, stall_seconds=4) as cluster:
        assert list(cluster.map(read_or_block, [7])) == [7]
        assert cluster.slots == 1
        (tmp_path / "pipe").write_text("at last")
        wait_until(lambda: cluster.slots == 2, "the worker to be used again")
    assert f"no progress on {tmp_path}/pipe for 4 s (--stall-seconds). Going on" in caplog.text


@pytest.mark.slow
def test_with_no_other_worker_a_blocked_task_ends_the_run(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with connect(stall_seconds=4, wait_seconds=0) as cluster:
        with pytest.raises(ClusterError, match=f"no progress on {pipe} for 4 s"):
            list(cluster.map(storage.read_bytes, [pipe]))
        pipe.write_text("at last")


def test_a_long_task_that_works_is_no_stall(caplog):
    def work(seconds):
        until = time.monotonic() + seconds
        while time.monotonic() < until:
            hashlib.sha256(bytes(1 << 20)).digest()

    with connect(stall_seconds=1, wait_seconds=0) as cluster:
        assert list(cluster.map(work, [2.5])) == [None]
    assert "--stall-seconds" not in caplog.text


def test_a_bug_on_the_coordinator_surfaces_at_once(two_workers, monkeypatch):
    def broken(*_):
        calls.append(1)
        raise IndexError

    calls = []
    monkeypatch.setattr(placement, "share_out", broken)
    monkeypatch.setattr(dispatch, "tasks_at_once", broken)
    with pytest.raises(IndexError), two_workers.place(Numbers(), 0):
        pass
    with pytest.raises(IndexError):
        list(two_workers.map(abs, [1]))
    assert len(calls) == 2
