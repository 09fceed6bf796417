"""Reach a scheduler, or start one whose sockets, if it has any, are on loopback and need a key.

Run as a program, this is a worker process of `--workers N`.
"""

import asyncio
import logging
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import threading
from contextlib import AsyncExitStack, suppress
from typing import Any

import dask.config
from dask.utils import parse_timedelta
from distributed import Client, Security
from distributed.system import MEMORY_LIMIT

from hotdist.errors import ClusterError
from hotdist.execution.dask.internals import LOOPBACK, PrivateScheduler, PrivateWorker, send_at_once
from hotdist.execution.resources import usable_cores
from hotdist.settings.cluster import ClusterSettings
from hotdist.storage import redact

STOP_SECONDS = 1.0
THREAD_LIMITS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


async def open_client(
    settings: ClusterSettings, started: AsyncExitStack, borrowed: Client | None
) -> Client:
    """Return a client, and put on `started` the way to stop all that was started for it."""
    if borrowed:
        return borrowed
    if settings.scheduler:
        return await _reach(settings.scheduler, _connect_seconds(settings), started)
    try:
        return await _start_private(settings, started)
    except (OSError, RuntimeError) as error:  # such as no room for Dask's temporary folder
        raise ClusterError(f"Cannot start a local Dask: {error.__cause__ or error}.") from None


async def _start(node: Any, started: AsyncExitStack, **closing: bool) -> Any:
    """Start a scheduler, worker or client, and put on `started` the way to stop it."""

    async def stop() -> None:
        with suppress(Exception):  # a node that failed to start, or lost its peer, may not stop
            await asyncio.wait_for(node.close(**closing), STOP_SECONDS)

    started.push_async_callback(stop)
    return await node


def _connect_seconds(settings: ClusterSettings) -> float:
    """Return how long to try to connect: briefly, unless the user expects a late scheduler."""
    seconds, key = [settings.silence_seconds], "distributed.comm.timeouts.connect"
    if "wait_seconds" in settings.model_fields_set:
        seconds.append(settings.wait_seconds)
    defaults = dask.config.merge(*dask.config.defaults)
    if (told := dask.config.get(key)) != dask.config.get(key, config=defaults):
        seconds.append(parse_timedelta(told))
    return max(seconds)


async def _reach(address: str, seconds: float, started: AsyncExitStack) -> Client:
    try:
        client = Client(address, asynchronous=True, set_as_default=False, timeout=seconds)
        send_at_once(await _start(client, started))
    except Exception as error:  # Dask raises many types for a bad address or certificate
        cause = error.__cause__ or error
        raise ClusterError(
            redact(
                f"Cannot connect to a Dask scheduler at {address}: {str(cause) or repr(cause)}. "
                "Check the address, or raise --wait-seconds if the scheduler starts late. One that "
                "uses TLS needs a tls:// address and Dask's distributed.comm.tls settings."
            )
        ) from None
    return client


async def _start_private(settings: ClusterSettings, started: AsyncExitStack) -> Client:
    scratch = started.enter_context(
        tempfile.TemporaryDirectory(prefix="hotdist-", ignore_cleanup_errors=True)
    )
    scheduler = await _start(PrivateScheduler(settings.is_embedded, scratch), started)
    address, security = scheduler.address, scheduler.security
    if count := settings.workers:
        memory = settings.worker_memory or MEMORY_LIMIT // count
        _keep_processes(count, [address, str(int(memory)), scratch], security, started)
        # Whoever is late joins later; the monitor reports it if none ever does.
        with suppress(TimeoutError):
            async with asyncio.timeout(settings.silence_seconds + count):
                while len(scheduler.running) < count:
                    await asyncio.sleep(0.02)
    else:
        worker = PrivateWorker(
            address, scratch, security=security, nthreads=usable_cores(), memory_limit=0
        )
        await _start(worker, started, executor_wait=False)
    options = {"set_as_default": False, "security": security, "direct_to_workers": True}
    client = await _start(Client(address, asynchronous=True, **options), started)
    send_at_once(client, scheduler)
    return client


def _keep_processes(
    count: int, arguments: list[str], security: Security, started: AsyncExitStack
) -> None:
    """Start worker processes, and replace any that ends.

    Dask's nannies would run the user's script again, which fails without a `__main__` guard.
    """
    threads = str(max(1, usable_cores() // count))
    path = os.pathsep.join(map(os.path.abspath, sys.path))

    async def keep_one() -> None:
        while True:
            with subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, threads, *arguments],
                env={**dict.fromkeys(THREAD_LIMITS, threads), **os.environ, "PYTHONPATH": path},
                stdin=subprocess.PIPE,
                bufsize=0,
                stdout=subprocess.DEVNULL,
                start_new_session=True,  # Ctrl-C is for the coordinator, which writes a checkpoint
            ) as process:
                try:
                    assert process.stdin
                    with suppress(BrokenPipeError):  # it has ended already, and is started again
                        process.stdin.write(pickle.dumps(security))
                    while process.poll() is None:
                        await asyncio.sleep(0.5)
                finally:
                    process.kill()

    keepers = [asyncio.create_task(keep_one()) for _ in range(count)]
    started.push_async_callback(asyncio.wait, keepers)
    for keeper in keepers:
        started.callback(keeper.cancel)


async def _serve(threads: str, scheduler: str, memory: str, scratch: str) -> None:
    """Be a worker. Read the run's key from standard input, and end when that closes."""

    def end_with_coordinator() -> None:
        os.read(sys.stdin.fileno(), 1)
        shutil.rmtree(scratch, ignore_errors=True)
        os._exit(0)

    security = pickle.load(sys.stdin.buffer)
    threading.Thread(target=end_with_coordinator, daemon=True).start()
    if not dask.config.get("logging", None):
        logging.disable()
    options = {"nthreads": int(threads), "memory_limit": int(memory), "security": security}
    async with PrivateWorker(scheduler, scratch, host=LOOPBACK, **options) as worker:
        await worker.finished()


if __name__ == "__main__":
    asyncio.run(_serve(*sys.argv[1:]))
