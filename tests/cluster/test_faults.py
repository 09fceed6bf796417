"""Faults at points of a round that only a toy job can aim at."""

import signal

import numpy as np
import pytest

from hotdist.cluster import connect, mapping, placement
from hotdist.errors import ClusterError
from tests.cluster.toys import Count, Numbers, Trap, die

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
        tally = blocks.run(job, dict.fromkeys(range(6), 4))
    check(tally, workers=1)
    assert tally.states == dict.fromkeys(range(6), 5)
    assert len(source.journal.read_text().split()) == 6 + 3
    assert "Going on without it" in caplog.text


def test_root_of_the_tree_killed_in_the_sum(cluster, tmp_path):
    with cluster.place(Numbers(), 0) as blocks:
        check(blocks.run(Count(WEIGHTS, trap_in_sum=Trap(tmp_path / "trap")), {}), workers=1)


def test_shards_that_dask_spills_are_streamed_instead(cluster):
    def spill(_):
        from distributed import get_worker

        data = get_worker().data
        while data.fast:
            data.evict()

    with cluster.place(Numbers(), 0) as blocks:
        list(cluster.map(spill, range(2)))
        tally = blocks.run(Count(WEIGHTS), {})
    check(tally, workers=2)
    assert any(streamed for *_, streamed, _ in tally.blocks)


def test_a_worker_paused_for_good_is_not_waited_for(bed):
    bed.have_workers(0)
    bed.have_workers(1, memory="20MB")
    with (
        connect(bed.address, silence_seconds=2, wait_seconds=0) as cluster,
        pytest.raises(ClusterError, match="paused for lack of memory"),
    ):
        list(cluster.map(abs, [1]))
    bed.have_workers(0)


def test_work_that_kills_every_worker_ends_in_an_error(monkeypatch):
    monkeypatch.setattr(mapping, "MOST_ATTEMPTS", 2)
    monkeypatch.setattr(placement, "MOST_ATTEMPTS", 2)
    with connect(workers=1) as cluster:
        with pytest.raises(ClusterError, match=r"Gave up on die \(part 1 of 1\) after 2 attempts"):
            list(cluster.map(die, [1]))
        with cluster.place(Numbers(), 0) as blocks, pytest.raises(ClusterError, match="a round"):
            blocks.run(die, {})
