"""Sockets, TLS, versions, and how a cluster's processes begin and end."""

import copy
import json
import logging
import os
import shutil
import signal
import subprocess
import sys
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from logging.handlers import BufferingHandler

import dask.config
import psutil
import pytest
from distributed import Client, LocalCluster, Security, get_worker

import hotdist
from benchmarks.testbed import CHECKOUT, Testbed, wait_until
from hotdist.errors import ClusterError
from hotdist.execution.dask import connect
from tests.execution.toys import Count, Numbers
from tests.servers import LOOPBACK, free_ports

IN_THREADS = {
    **{"processes": False, "protocol": "tcp", "host": LOOPBACK, "threads_per_worker": 1},
    **{"dashboard_address": f"{LOOPBACK}:0", "worker_dashboard_address": f"{LOOPBACK}:0"},
}


@pytest.fixture
def start_script(tmp_path):
    """Start a script that has no `__main__` guard, as a terminal would: in a group of its own."""
    started = []

    def start(text):
        script = tmp_path / "script.py"
        script.write_text("from hotdist import connect\n" + textwrap.dedent(text))
        options = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        environment = os.environ | {"PYTHONPATH": str(CHECKOUT)}
        command = [sys.executable, script]
        started.append(
            subprocess.Popen(command, env=environment, text=True, process_group=0, **options)
        )
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


@pytest.mark.parametrize("workers", [None, 2])
def test_private_clusters_stay_on_loopback_and_end_quietly(start_script, workers):
    script = start_script(f"""
        import json, sys
        aimed_at = []
        def note(event, details):
            if event in ("socket.connect", "socket.bind", "socket.sendto"):
                aimed_at.append(details[1][0])
        sys.addaudithook(note)
        def double(number):
            return 2 * number
        with connect(workers={workers}) as cluster:
            print(json.dumps([list(cluster.map(double, [1, 2])), aimed_at]), flush=True)
            input()
    """)
    results, aimed_at = json.loads(script.stdout.readline())
    children = psutil.Process(script.pid).children(recursive=True)
    family = [psutil.Process(script.pid), *children]
    bound = {each.laddr.ip for process in family for each in process.net_connections()}
    assert results == [2, 4]
    listening = [x for each in family for x in each.net_connections() if x.status == "LISTEN"]
    assert len(listening) == (1 + workers if workers else 0)  # none of them serves web pages
    assert bound == set(aimed_at) == ({LOOPBACK} if workers else set())
    assert script.communicate("\n", timeout=30) == ("", "")
    assert len(children) == (workers or 0)
    assert not any(child.is_running() for child in children)


@pytest.mark.parametrize(
    ("workers", "harm"), [(None, signal.SIGINT), (1, signal.SIGINT), (1, signal.SIGKILL)]
)
@pytest.mark.slow
def test_a_signal_ends_everything_in_the_middle_of_a_long_task(
    start_script, tmp_path, workers, harm
):
    script = start_script(f"""
        import pathlib, time
        def linger(_):
            pathlib.Path({str(tmp_path / "started")!r}).touch()
            time.sleep(600)
        try:
            with connect(workers={workers}) as cluster:
                list(cluster.map(linger, [1]))
        except KeyboardInterrupt:
            print("interrupted")
    """)
    wait_until((tmp_path / "started").exists, "the task")
    children = psutil.Process(script.pid).children()
    os.killpg(script.pid, harm)
    # The pipes close only when the workers, which inherit one, have ended too.
    assert script.communicate(timeout=30) == ("interrupted\n" * (harm == signal.SIGINT), "")
    assert len(children) == (workers or 0)


@pytest.mark.slow
def test_local_workers_admit_only_their_own_run_and_follow_the_users_tls_settings():
    def listeners(_):
        worker = get_worker()
        version = worker.batched_stream.comm.extra_info["cipher"][1]
        return [worker.scheduler.address, worker.address], version, worker.security.tls_client_key

    own = {"distributed.comm.require-encryption": True, "distributed.comm.tls.max-version": 1.2}
    with dask.config.set(own), connect(workers=1) as cluster:
        [(_, version, key)] = cluster.map(listeners, [0])
    assert version == "TLSv1.2"
    with connect(workers=1) as cluster:
        [(addresses, _, second_key)] = cluster.map(listeners, [0])
        assert key != second_key
        for address in addresses:
            assert address.startswith(f"tls://{LOOPBACK}:")
            with pytest.raises(OSError, match=r"closed|Timed out"):
                Client(address.replace("tls", "tcp"), timeout=1)
        assert list(cluster.map(abs, [-1])) == [1]


def test_local_workers_share_the_cores(two_workers):
    def blas_threads(_):
        import numpy  # noqa: F401
        from threadpoolctl import threadpool_info

        return max((pool["num_threads"] for pool in threadpool_info()), default=1)

    assert max(two_workers.map(blas_threads, range(2))) <= two_workers.slots // 2


@pytest.mark.parametrize("address", ["tcp://{}", "nonsense://{}", "tls://{}"])
def test_a_scheduler_that_cannot_be_reached(address, capfd):
    address = address.format(f"{LOOPBACK}:{free_ports(1)[0]}")
    with connect(address, silence_seconds=2) as cluster, pytest.raises(ClusterError, match=address):
        cluster.map(abs, [1])
    assert capfd.readouterr().err == ""


def tls_settings(folder):
    """Dask's own settings, for a new self-signed certificate."""
    folder.mkdir()
    security = Security.temporary()
    (folder / "cert.pem").write_text(security.tls_client_cert)
    (folder / "key.pem").write_text(security.tls_client_key)
    return {
        "distributed.comm.require-encryption": True,
        "distributed.comm.tls.ca-file": str(folder / "cert.pem"),
    } | {
        f"distributed.comm.tls.{role}.{kind}": str(folder / f"{kind}.pem")
        for role in ("scheduler", "worker", "client")
        for kind in ("cert", "key")
    }


@pytest.mark.slow
def test_tls(cli, tickets, tmp_path):
    trusted = tls_settings(tmp_path / "trusted")
    variables = {
        "DASK_" + key.replace(".", "__").replace("-", "_").upper(): str(value)
        for key, value in trusted.items()
    }
    with Testbed(tmp_path, protocol="tls", environment=variables) as bed:
        bed.have_workers(2)
        words = ["train", tickets.dataset, "--out", tmp_path / "model", "--overwrite", "--json"]
        with dask.config.set(trusted):
            assert cli(*words, "--scheduler", bed.address).json["converged"]
            assert cli(*words).json["converged"]  # the settings must not break the default cluster
            assert cli(*words, "--workers", 1).json["converged"]
        with dask.config.set(tls_settings(tmp_path / "other")):
            refused = cli(*words, "--scheduler", bed.address, "--silence-seconds", 2)
        assert refused.code == 1
        assert "certificate" in refused.err


def other_installation(folder, content):
    """Options for a process whose `import hotdist` finds `content`."""
    folder.mkdir()
    (folder / "hotdist.py").write_text(content)
    return {"environment": {"PYTHONPATH": str(folder)}, "cwd": folder}


@pytest.mark.slow
def test_versions(cli, tickets, tmp_path, caplog):
    out = tmp_path / "dataset"
    older = other_installation(tmp_path / "older", "__version__ = '0.0.1'")
    none = other_installation(tmp_path / "none", "raise ModuleNotFoundError('hotdist')")
    edited = {"environment": {"PYTHONPATH": str(tmp_path / "edited")}, "cwd": tmp_path / "edited"}
    skipped = shutil.ignore_patterns("__pycache__")
    shutil.copytree(CHECKOUT / "hotdist", tmp_path / "edited/hotdist", ignore=skipped)
    with (tmp_path / "edited/hotdist/solvers/rounds.py").open("a") as source:
        source.write("EDITED = True\n")
    with Testbed(tmp_path) as bed:
        bed.replace_scheduler(**none)
        bed.have_workers(2)
        with connect(bed.address) as cluster, cluster.place(Numbers(), 0) as blocks:
            bed.have_workers(3, **older)
            wait_until(lambda: "has hotdist 0.0.1. Going on" in caplog.text, "the warning")
            assert len(blocks.run(Count(), {}).processes) == 2
        for options, finding in [
            (older, "has hotdist 0.0.1"),
            (none, "does not have hotdist"),
            (edited, f"has hotdist {hotdist.__version__} with another source"),
        ]:
            stranger = bed.have_workers(3, **options)[-1]
            refused = cli("ingest", *tickets.files, "--out", out, "--scheduler", bed.address)
            assert refused.code == 1
            assert f"{stranger.address} {finding}" in refused.err
            assert f"this machine has hotdist {hotdist.__version__}" in refused.err
            bed.kill(stranger)
    assert not out.exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("config", "flags"),
    [({"distributed.comm.timeouts.connect": "90s"}, {}), ({}, {"wait_seconds": 90})],
)
def test_a_scheduler_that_starts_late_is_waited_for(config, flags):
    [port] = free_ports(1)
    with (
        dask.config.set(config),
        connect(f"tcp://{LOOPBACK}:{port}", silence_seconds=2, **flags) as cluster,
        ThreadPoolExecutor(1) as pool,
    ):
        answer = pool.submit(lambda: list(cluster.map(abs, [-1])))
        time.sleep(3)
        with LocalCluster(n_workers=1, scheduler_port=port, **IN_THREADS):
            assert answer.result(60) == [1]
            cluster.close()


def test_an_adaptive_cluster_grows_from_nothing_and_shrinks_afterwards():
    with LocalCluster(n_workers=0, **IN_THREADS) as adaptive:
        adaptive.adapt(minimum=0, maximum=2, interval="50ms", wait_count=2)
        with connect(adaptive.scheduler_address) as cluster, cluster.place(Numbers(), 0) as blocks:
            time.sleep(0.5)  # as if the coordinator were at work between rounds
            assert adaptive.scheduler.workers
            assert blocks.run(Count(), {}).total == Numbers().total
        wait_until(lambda: not adaptive.scheduler.workers, "the workers to go")


def test_overlapping_connections_leave_the_callers_settings_as_they_were():
    def use(_):
        with connect() as cluster:
            assert list(cluster.map(abs, [-1])) == [1]
            both.wait(60)

    def state():
        filters = [list(each.filters) for each in logging.getLogger("distributed").handlers]
        return copy.deepcopy(dask.config.config), filters, dict(os.environ)

    both, before = threading.Barrier(2), state()
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(use, range(2)))
    assert state() == before


def test_a_handler_that_dask_shares_with_the_caller_loses_only_dasks_records(monkeypatch):
    handler = BufferingHandler(capacity=100)
    for name in ("distributed", "caller"):
        monkeypatch.setattr(logging.getLogger(name), "handlers", [handler])
    with connect() as cluster:
        assert cluster.slots
        for name in ("distributed", "caller"):
            logging.getLogger(name).error("Look.")
    assert [record.name for record in handler.buffer] == ["caller"]
