"""Workers that are killed, frozen, retired or restarted, at a known point of the work."""

import signal

import numpy as np
import pytest

from benchmarks.testbed import Testbed, wait_until
from hotdist.cluster import connect, mapping, placement
from hotdist.errors import ClusterError
from tests.cluster.toys import Count, Numbers, Trap, die, square

WEIGHTS = np.arange(20_000.0)
HARMS = pytest.mark.parametrize("harm", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])


@pytest.fixture
def cluster(bed):
    bed.have_workers(2)
    with connect(bed.address, silence_seconds=2) as cluster:
        yield cluster


def check(tally, workers):
    np.testing.assert_array_equal(tally.total, WEIGHTS * Numbers().total)
    assert len(tally.processes) == workers


def run_until_there_are(blocks, workers):
    wait_until(lambda: len(blocks.run(Count(), {}).processes) == workers, "the workers' use")
    check(blocks.run(Count(WEIGHTS), {}), workers)


@HARMS
def test_worker_lost_while_loading(cluster, tmp_path, harm):
    with cluster.place(Numbers(trap=Trap(tmp_path / "trap", harm)), 0) as blocks:
        check(blocks.run(Count(WEIGHTS), {}), workers=1)


@HARMS
def test_worker_lost_in_a_round(cluster, tmp_path, harm, caplog):
    source = Numbers(journal=tmp_path / "loads")
    with cluster.place(source, 0) as blocks:
        job = Count(WEIGHTS, trap=Trap(tmp_path / "trap", harm))
        tally = blocks.run(job, dict.fromkeys(range(6), 4))
    check(tally, workers=1)
    assert tally.states == dict.fromkeys(range(6), 5)
    assert len(source.journal.read_text().split()) == 6 + 3
    assert "Going on without it" in caplog.text


def test_root_of_the_tree_killed_in_the_sum(cluster, tmp_path):
    with cluster.place(Numbers(), 0) as blocks:
        check(blocks.run(Count(WEIGHTS, trap_in_sum=Trap(tmp_path / "trap")), {}), workers=1)


@HARMS
def test_worker_lost_in_a_map(cluster, tmp_path, harm):
    results = cluster.map(square, range(20), Trap(tmp_path / "trap", harm))
    assert list(results) == [number**2 for number in range(20)]
    assert cluster.slots == 1


def test_workers_come_and_go_between_rounds(bed, cluster):
    first, second = bed.workers
    with cluster.place(Numbers(), 0) as blocks:
        bed.freeze(first)
        check(blocks.run(Count(WEIGHTS), {}), workers=1)
        bed.thaw(first)
        run_until_there_are(blocks, 2)
        bed.retire(second)
        check(blocks.run(Count(WEIGHTS), {}), workers=1)
        bed.kill(first)
        bed.start_worker(instead_of=first)
        check(blocks.run(Count(WEIGHTS), {}), workers=1)
        bed.start_worker()
        run_until_there_are(blocks, 2)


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


def test_no_worker_left(bed):
    bed.have_workers(1)
    with (
        connect(bed.address, wait_seconds=0.5) as cluster,
        cluster.place(Numbers(), 0) as blocks,
        pytest.raises(ClusterError, match=r"no usable worker for 0\.5 s.*--wait-seconds"),
    ):
        blocks.run(die, {})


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


@HARMS
def test_scheduler_lost(tmp_path, harm, capfd):
    with Testbed(tmp_path) as bed:
        bed.have_workers(1)
        with (
            connect(bed.address, silence_seconds=2) as cluster,
            cluster.place(Numbers(), 0) as blocks,
        ):
            bed.scheduler.send_signal(harm)
            with pytest.raises(ClusterError, match=f"Lost the scheduler at {bed.address}"):
                blocks.run(Count(WEIGHTS), {})
    assert "Traceback" not in capfd.readouterr().err
