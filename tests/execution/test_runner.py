"""What a cluster does when nothing goes wrong with it."""

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pytest
from distributed.comm import tcp

from benchmarks.testbed import wait_until
from hotdist import storage
from hotdist.errors import ClusterError, InputError
from hotdist.execution import InlineRunner, memory_at_hand, usable_cores
from hotdist.execution.dask import connect, open_runner
from tests.execution.toys import Count, Numbers

LARGE = 100_000  # weights enough to be scattered, not put in the graph


@pytest.fixture(params=["embedded", "processes"])
def cluster(request):
    if request.param == "processes":
        yield request.getfixturevalue("two_workers")
    else:
        with connect() as embedded:
            yield embedded


def test_map_keeps_order(cluster):
    assert list(cluster.map(pow, range(30), 2)) == [number**2 for number in range(30)]
    assert list(cluster.map(pow, [], 2)) == []
    items = [b"bytes", [1, (len, "x")], {"a": None}, b"x" * LARGE]
    assert list(cluster.map(lambda item: item, items)) == items


def test_map_runs_a_bounded_number_ahead(cluster, tmp_path):
    results = cluster.map(lambda i: (tmp_path / str(i)).touch(), range(50 * cluster.slots))
    next(results)
    time.sleep(0.2)
    results.close()
    assert 1 <= len(list(tmp_path.iterdir())) <= 2 * cluster.slots


def test_map_leaves_threads_idle_that_have_no_memory():
    def span(_):
        start = time.monotonic()
        time.sleep(0.05)
        return start, time.monotonic()

    with connect(worker_memory="800MB") as cluster:
        spans = sorted(cluster.map(span, range(4)))
    assert all(earlier[1] <= later[0] for earlier, later in pairwise(spans))


def test_a_failed_map_waits_for_its_running_tasks(two_workers, tmp_path):
    def task(number):
        if number == 0:
            wait_until((tmp_path / "started").exists, "the other task")
            raise InputError("row 3 is bad")
        (tmp_path / "started").touch()
        time.sleep(0.5)
        (tmp_path / "finished").touch()

    with pytest.raises(InputError):
        list(two_workers.map(task, range(2)))
    assert (tmp_path / "finished").exists()


def test_errors_arrive_as_they_were_raised_and_without_noise(cluster, capfd):
    def refuse(*_):
        raise InputError("row 3 is bad")

    class Unreadable(Numbers):
        load = refuse

    with pytest.raises(InputError, match=r"^row 3 is bad$"):
        list(cluster.map(refuse, [1]))
    with pytest.raises(InputError, match=r"^row 3 is bad$"), cluster.place(Unreadable(), 0):
        pass
    with cluster.place(Numbers(), 0) as blocks:
        with pytest.raises(InputError, match=r"^row 3 is bad$"):
            blocks.run(refuse, {})
        with pytest.raises(SystemExit):
            blocks.run(lambda *_: sys.exit(), {})
        assert blocks.run(Count(), {}).total == Numbers().total
    assert capfd.readouterr().err == ""


def test_a_bug_keeps_its_traceback(two_workers):
    with pytest.raises(ZeroDivisionError) as failure:
        list(two_workers.map(lambda number: 1 / number, [0]))
    assert "in <lambda>" in failure.value.__notes__[0]


@pytest.mark.parametrize("asked", [None, 1, 3, 50])
def test_blocks_hold_every_shard_once(cluster, asked):
    source = Numbers()
    with cluster.place(source, 0, asked) as blocks:
        first = blocks.run(Count(np.arange(LARGE)), {})
        second = blocks.run(Count(), first.states)
    np.testing.assert_array_equal(first.total, np.arange(LARGE) * source.total)
    assert second.states == dict.fromkeys(range(source.count), 2)
    count = min(asked, source.count) if asked else len(second.processes)
    assert sorted(block[:2] for block in second.blocks) == [(i, count) for i in range(count)]


def test_shards_load_once_and_a_worker_gets_only_their_states(two_workers, tmp_path):
    source = Numbers(journal=tmp_path / "loads")
    with two_workers.place(source, 0) as blocks:
        for _ in range(3):
            tally = blocks.run(Count(), dict.fromkeys(range(source.count), 0))
    assert sorted(source.journal.read_text().split()) == list("012345")
    assert len(tally.processes) == 2
    assert all(shards == with_state for *_, shards, _, with_state in tally.blocks)


def test_several_placements_and_threads(cluster):
    with cluster.place(Numbers(4), 0) as four, cluster.place(Numbers(7), 0) as seven:

        def total(i):
            return (seven if i % 2 else four).run(Count(np.full(LARGE, i)), {}).total[-1]

        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(total, range(12))) == [i * (15, 127)[i % 2] for i in range(12)]


def test_arrays_arrive_aligned_and_writable(two_workers):
    def inspect(arrays):
        return all(each.ctypes.data % 16 == 0 and each.flags.writeable for each in arrays)

    items = [[np.ones(3, np.uint8), np.ones(size)] for size in (5, LARGE)]
    assert all(two_workers.map(inspect, items))


def test_the_embedded_cluster_copies_nothing_and_has_every_core():
    weights = np.ones(LARGE)
    with connect() as cluster, cluster.place(Numbers(), 0) as blocks:
        assert blocks.run(lambda *_: weights, {}) is weights
        assert blocks.run(lambda block, _: block.threads, {}) == cluster.slots == usable_cores()


def test_shards_beyond_memory_are_streamed(cluster, caplog):
    source = Numbers(40, size=memory_at_hand() // 20)
    with cluster.place(source, 0) as blocks:
        tally = blocks.run(Count(), {})
    assert tally.total == source.total
    streamed = sum(len(block[4]) for block in tally.blocks)
    assert 0 < streamed < 40
    assert f"{streamed} of 40 shards" in caplog.text


def test_a_round_too_large_is_refused_with_its_size_before_loading(cluster, tmp_path):
    source = Numbers(journal=tmp_path / "loads")
    with (
        pytest.raises(ClusterError, match=r"needs 50,000\.0 GB"),
        cluster.place(source, 5 * 10**13),
    ):
        pass
    assert not source.journal.exists()


class Tracked:
    """Notes each process that receives it."""

    def __setstate__(self, state):
        vars(self).update(state)
        with self.journal.open("a") as file:
            print(os.getpid(), file=file)


def test_what_is_shared_reaches_each_worker_once(two_workers, tmp_path):
    shared = Tracked()
    shared.journal = tmp_path / "arrivals"
    processes = set(two_workers.map(lambda *_: os.getpid(), range(40), shared))
    assert len(processes) == 2
    assert sorted(map(int, shared.journal.read_text().split())) == sorted(processes)


@dataclass
class Counted:
    multipliers: dict

    def __add__(self, other):
        return Counted(self.multipliers | other.multipliers)


@dataclass
class Step:
    """Adds its constant to the state of each shard."""

    constant: Tracked
    weights: np.ndarray

    @property
    def constants(self):
        return (self.constant,)

    def __call__(self, block, states):
        assert self.weights.flags.writeable
        found = {shard: Tracked() for shard in block.resident}
        for shard, state in found.items():
            state.journal = self.constant.journal.with_name("states")
            state.value = self.constant.value + (states[shard].value if states else 0)
        return Counted(found)


def test_constants_and_returned_multipliers_do_not_travel_again(two_workers, tmp_path):
    def arrivals(name):
        return [x for x in (tmp_path / name).read_text().split() if int(x) != os.getpid()]

    def play(states):
        found = blocks.run(Step(constant, np.ones(LARGE)), states).multipliers
        return found, {state.value for state in found.values()}

    constant = Tracked()
    constant.journal, constant.value = tmp_path / "constants", 3
    with two_workers.place(Numbers(), 0) as blocks:
        first, _ = play({})
        assert play(play(first)[0])[1] == {9}
        assert (len(arrivals("constants")), len(arrivals("states"))) == (2, 0)
        assert play(first)[1] == {6}  # as when an earlier round is played again
        assert (len(arrivals("constants")), len(arrivals("states"))) == (2, 6)


def test_the_coordinator_sends_and_receives_one_copy_whatever_the_workers(bed, monkeypatch):
    traffic = {"to_frames": 0, "from_frames": 0}
    to_frames, from_frames = tcp.to_frames, tcp.from_frames

    async def count_out(*args, **kwargs):
        frames = await to_frames(*args, **kwargs)
        traffic["to_frames"] += sum(memoryview(frame).nbytes for frame in frames)
        return frames

    async def count_in(frames, *args, **kwargs):
        traffic["from_frames"] += sum(memoryview(frame).nbytes for frame in frames)
        return await from_frames(frames, *args, **kwargs)

    bed.have_workers(4)
    weights = np.arange(500_000.0)
    with connect(bed.address) as cluster, cluster.place(Numbers(10), 0) as blocks:
        monkeypatch.setattr(tcp, "to_frames", count_out)
        monkeypatch.setattr(tcp, "from_frames", count_in)
        tally = blocks.run(Count(weights), {})
    assert len(tally.processes) == 4
    np.testing.assert_array_equal(tally.total, weights * Numbers(10).total)
    assert [round(size / weights.nbytes) for size in traffic.values()] == [1, 1]


def test_a_disk_that_workers_do_not_share_is_named(bed, tmp_path, monkeypatch):
    bed.have_workers(2)
    # This path names another folder in each process, as a local path does on each machine.
    here = "/proc/self/cwd"
    if not os.path.exists(here):
        pytest.skip("needs Linux's /proc")
    for name in ("coordinator", "workers"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "coordinator")
    storage.write_bytes("rows", b"x")

    def elsewhere(action, *arguments):
        os.chdir(tmp_path / "workers")
        return action(*arguments)

    with connect(bed.address) as cluster:
        with pytest.raises(ClusterError, match=f"workers cannot see {here}/rows.*s3://"):
            list(cluster.map(elsewhere, [storage.read_bytes], f"{here}/rows"))
        with pytest.raises(ClusterError, match="on a disk of its own"):
            list(cluster.map(elsewhere, [storage.write_bytes], f"{here}/shard", b"x"))


def test_open_runner_and_the_scheduler_variable(bed, monkeypatch):
    inline = InlineRunner()
    with open_runner(inline) as runner:
        assert runner is inline
    workers = {worker.process.pid for worker in bed.have_workers(2)}
    monkeypatch.setenv("DASK_SCHEDULER_ADDRESS", bed.address)
    with open_runner(None) as runner:
        assert set(runner.map(lambda _: os.getpid(), range(8))) == workers
    with pytest.raises(ClusterError, match="closed"):
        runner.map(abs, [1])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"scheduler": "tcp://127.0.0.1:1", "workers": 2}, "not both"),
        ({"scheduler": 2}, r"connect\(workers=N\)"),
        ({"workers": 0}, "workers"),
        ({"worker_memory": "lots"}, "worker_memory"),
        ({"wait_second": 3}, "wait_seconds"),
    ],
)
def test_a_mistake_is_reported_at_once(arguments, message):
    with pytest.raises(InputError, match=message):
        connect(**arguments)
