"""Real training, under both solvers, while workers come and go."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from distributed import Client

from benchmarks.testbed import wait_until
from hotdist import connect, train
from tests.execution.solved import check_solved
from tests.execution.traps import kill, trapping


def tasks_run(client):
    return client.run(lambda dask_worker: dask_worker.state.executed_count)


@pytest.mark.slow
@pytest.mark.parametrize("solver", ["dual", "rda"])
def test_workers_come_and_go(bed, problem, solver, tmp_path, caplog):
    def one_round_apart():
        first, second = bed.have_workers(2)
        yield
        bed.freeze(first)  # so that the next round is surely under way when it dies
        threading.Timer(0.3, bed.kill, [first]).start()
        yield
        restarted = bed.start_worker(instead_of=first)
        wait_until(lambda: cluster.slots == 2 and restarted.has_joined(), "the restart")
        yield
        assert tasks_run(client)[restarted.address] > 0
        bed.freeze(second)
        joining = bed.start_worker()
        yield
        assert f"{second.address} has been silent" in caplog.text
        bed.thaw(second)
        wait_until(lambda: cluster.slots == 3, "the newcomer and the thawed worker")
        before = tasks_run(client)
        yield
        assert all(count > before[address] for address, count in tasks_run(client).items())
        bed.retire(restarted)
        while (yield).gap > problem.tolerances[solver]:
            pass
        bed.kill(joining)  # before the save
        endured.append("all")
        while True:
            yield

    def on_round(played):
        script.send(played if rounds else None)
        rounds.append(played)

    rounds, endured, script = [], [], one_round_apart()
    bed.have_workers(3)
    with (
        Client(bed.address, set_as_default=False) as client,
        connect(bed.address, silence_seconds=2) as cluster,
        trapping(bed, {"*/part-00001.parquet": kill}),
    ):
        options = problem.options(solver)
        train(out=tmp_path / "model", cluster=cluster, on_round=on_round, **options)
    assert endured
    assert [each.round for each in rounds] == list(range(1, len(rounds) + 1))
    check_solved(problem, tmp_path / "model")


@pytest.mark.slow
def test_two_runs_share_a_cluster_and_leave_nothing_on_it(bed, problems, tmp_path):
    def run(problem, out):
        def meet(played):
            if played.round == 2:
                both.wait(60)

        with connect(client) as cluster:
            train(out=out, cluster=cluster, on_round=meet, **problem.options("dual"))
            abandoned.append(cluster.map(bytes, [100_000] * 100))
            next(abandoned[-1])
        check_solved(problem, out)

    def left():
        held = client.run(lambda dask_worker: [*dask_worker.data, *dask_worker.state.tasks])
        known = client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.tasks))
        return known + [key for keys in held.values() for key in keys]

    both, abandoned = threading.Barrier(2), []
    bed.have_workers(2)
    with Client(bed.address, set_as_default=False) as client, ThreadPoolExecutor(2) as pool:
        list(pool.map(run, problems, [tmp_path / "one", tmp_path / "two"]))
        wait_until(lambda: not left(), "the cluster to be empty", seconds=10)
        assert client.submit(abs, -1).result() == 1
