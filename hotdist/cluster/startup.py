"""Reach a scheduler, or start one whose sockets, if it has any, are on loopback."""

import asyncio
import os
import subprocess
import sys
import tempfile
from contextlib import AsyncExitStack, suppress
from typing import Any

import dask.config
from distributed import Client, Scheduler, Security, Worker
from distributed.comm.inproc import global_manager
from distributed.system import MEMORY_LIMIT

from hotdist.errors import ClusterError
from hotdist.execution import usable_cores
from hotdist.settings.cluster import ClusterSettings
from hotdist.storage import redact

LOOPBACK = "127.0.0.1"
STOP_SECONDS = 1.0
THREAD_LIMITS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")

# What a private cluster, whose every task is pinned to a worker, can do without.
LEAN_CONFIG: dict[str, Any] = {
    "distributed.scheduler.active-memory-manager.start": False,
    "distributed.scheduler.work-stealing": False,
    "distributed.scheduler.worker-ttl": None,
    "distributed.scheduler.idle-timeout": None,
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
    "distributed.worker.lifetime.duration": None,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.disk": False,
    "distributed.diagnostics.nvml": False,
}


class PrivateScheduler(Scheduler):
    def start_http_server(self, *args: Any, **kwargs: Any) -> None:
        """Serve no web pages: Dask does even when the dashboard is off."""


class PrivateWorker(Worker):
    def start_http_server(self, *args: Any, **kwargs: Any) -> None:
        """Serve no web pages."""


def unencrypted() -> Security:
    """TLS settings are meant for the user's real cluster, and do not bind a private one."""
    return Security(require_encryption=False)


async def open_client(settings: ClusterSettings, started: AsyncExitStack) -> Client:
    """Return a client, and put on `started` the way to stop all that was started for it."""
    if settings.scheduler is not None:
        client = await _reach(settings.scheduler, settings.silence_seconds, started)
    else:
        try:
            client = await _start_private(settings, started)
        except (OSError, RuntimeError) as error:  # such as no room for Dask's temporary folder
            raise ClusterError(f"Cannot start a local Dask: {error.__cause__ or error}.") from None
    # Dask holds messages back for up to 10 ms to batch them, several times in each round.
    client.scheduler_comm.interval = 0
    return client


async def _reach(address: str, patience: float, started: AsyncExitStack) -> Client:
    try:
        client = Client(address, asynchronous=True, set_as_default=False, timeout=patience)
        _stop_later(started, client)
        return await client
    except Exception as error:  # Dask raises many types for a bad address or certificate
        cause = error.__cause__ or error
        raise ClusterError(
            redact(
                f"Cannot connect to a Dask scheduler at {address}: {str(cause) or repr(cause)}. "
                "Check the address and that the scheduler runs. One that uses TLS needs a tls:// "
                "address and Dask's distributed.comm.tls settings."
            )
        ) from None


def _stop_later(started: AsyncExitStack, node: Any, **options: Any) -> None:
    async def stop() -> None:
        with suppress(Exception):  # a node that failed to start, or lost its peer, may not stop
            await asyncio.wait_for(node.close(**options), STOP_SECONDS)

    started.push_async_callback(stop)


async def _start_private(settings: ClusterSettings, started: AsyncExitStack) -> Client:
    # To name in-process addresses, Dask would otherwise look for a route to a public host.
    global_manager._ip = global_manager._ip or LOOPBACK
    scratch = started.enter_context(
        tempfile.TemporaryDirectory(prefix="hotdist-", ignore_cleanup_errors=True)
    )
    protocol, host = ("tcp", LOOPBACK) if settings.workers else ("inproc", None)
    with dask.config.set(LEAN_CONFIG | {"temporary-directory": scratch}):
        scheduler = PrivateScheduler(
            protocol=protocol, host=host, port=0, dashboard=False, security=unencrypted()
        )
        _stop_later(started, scheduler)
        await scheduler
        if not settings.workers:
            worker = PrivateWorker(
                scheduler.address, nthreads=usable_cores(), memory_limit=0, security=unencrypted()
            )
            _stop_later(started, worker, executor_wait=False)
            await worker
            worker.batched_stream.interval = 0
    if settings.workers:
        await _start_processes(scheduler, settings.workers, settings, scratch, started)
    client = Client(
        scheduler.address,
        asynchronous=True,
        set_as_default=False,
        security=unencrypted(),
        direct_to_workers=True,
    )
    _stop_later(started, client)
    await client
    for stream in [*scheduler.stream_comms.values(), *scheduler.client_comms.values()]:
        stream.interval = 0
    return client


async def _start_processes(
    scheduler: Scheduler,
    count: int,
    settings: ClusterSettings,
    scratch: str,
    started: AsyncExitStack,
) -> None:
    """Start workers as plain commands: Dask's nannies would import the user's script again."""
    threads = max(1, usable_cores() // count)
    memory = int(settings.worker_memory or MEMORY_LIMIT // count)
    command = [sys.executable, "-P", "-m", "hotdist.cluster.local_worker", scheduler.address]
    environment = {
        **dict.fromkeys(THREAD_LIMITS, str(threads)),
        **os.environ,
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
    }

    def launch() -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            [*command, str(threads), str(memory), scratch],
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            start_new_session=True,  # Ctrl-C is for the coordinator, which writes a checkpoint
        )

    processes: list[subprocess.Popen[bytes]] = []

    def stop() -> None:
        for process in processes:
            process.kill()
        for process in processes:
            process.communicate()

    async def replace_the_dead() -> None:
        while True:
            await asyncio.sleep(0.5)
            for index, process in enumerate(processes):
                if process.poll() is not None:
                    process.communicate()
                    processes[index] = launch()

    started.callback(stop)
    processes.extend(launch() for _ in range(count))
    started.callback(asyncio.create_task(replace_the_dead()).cancel)
    # Whoever is late joins later; the roster reports it if none ever does.
    with suppress(TimeoutError):
        async with asyncio.timeout(settings.silence_seconds + count):
            while len(scheduler.running) < count:
                await asyncio.sleep(0.02)
