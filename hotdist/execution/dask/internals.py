"""Every use of a name that Dask does not document, each with its reason."""

import asyncio
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from distributed import Client, Future, Scheduler, Security, Worker
from distributed.comm.inproc import global_manager
from distributed.protocol.pickle import dumps as dumps  # by value where pickle would fail
from distributed.utils import LoopRunner
from distributed.worker import get_data_from_worker

LOOPBACK = "127.0.0.1"


@contextmanager
def event_loop() -> Iterator[asyncio.AbstractEventLoop]:
    """Run a loop in a thread, as a `Client` does, but before there is a scheduler to connect to."""
    runner = LoopRunner()
    runner.start()
    try:
        runner.loop.profile = deque()  # or Dask starts a thread that samples the loop
        yield runner.loop.asyncio_loop
    finally:
        with suppress(Exception):
            runner.stop(timeout=3)


def _private(scratch: str, security: Security) -> dict[str, Any]:
    """Options, since Dask's configuration is the caller's: it is meant for their real cluster."""
    return {"extensions": {}, "local_directory": scratch, "security": security}


class PrivateScheduler(Scheduler):
    """Every task is pinned to a worker, so it needs no work stealing, timeouts or statistics."""

    def __init__(self, in_process: bool, scratch: str) -> None:
        # To name in-process addresses, Dask would otherwise look for a route to a public host.
        global_manager._ip = global_manager._ip or LOOPBACK
        protocol, host = ("inproc", None) if in_process else ("tls", LOOPBACK)
        # Any user of this machine can reach a port, so only holders of a new key are let in.
        options = _private(scratch, Security() if in_process else Security.temporary())
        super().__init__(protocol=protocol, host=host, port=0, dashboard=False, **options)
        self.periodic_callbacks.clear()

    def start_http_server(self, *args: Any, **kwargs: Any) -> None:
        """Serve no web pages: Dask does even when the dashboard is off."""


class PrivateWorker(Worker):
    def __init__(self, scheduler: str, scratch: str, security: Security, **options: Any) -> None:
        super().__init__(scheduler, lifetime="1000 weeks", **_private(scratch, security), **options)
        self.batched_stream.interval = 0  # see `send_at_once`
        for sampler in ("profile", "profile-cycle", "tick", "ticks"):
            self.periodic_callbacks.pop(sampler, None)

    def start_http_server(self, *args: Any, **kwargs: Any) -> None:
        """Serve no web pages."""


def send_at_once(client: Client, scheduler: Scheduler | None = None) -> None:
    """Dask holds messages back for up to 10 ms to batch them, several times in each round."""
    streams = [scheduler.stream_comms, scheduler.client_comms] if scheduler else []
    for stream in [client.scheduler_comm, *(x for each in streams for x in each.values())]:
        stream.interval = 0


async def worker_reports(client: Client) -> dict[str, dict[str, Any]]:
    """`Client.scheduler_info` either blocks or gives an old copy, and lists only five workers."""
    return (await client.scheduler.identity(n_workers=-1))["workers"]


async def fetch(client: Client, future: Future, worker: str) -> Any:
    """Await one result. `Client.gather` batches, so one frozen worker would hold up all results."""
    assert future._state
    await future._state.wait()
    if future.status in ("error", "cancelled"):
        await future
    answer: Any
    if client.direct_to_workers:
        answer = await get_data_from_worker(client.rpc, [future.key], worker)
    else:
        answer = await client.scheduler.gather(keys=[future.key])
    if future.key not in answer.get("data", ()):
        raise OSError("a result was lost on its way")
    return answer["data"][future.key]


async def find_unreached(
    neighbours: dict[str, list[str]], seconds: float, dask_worker: Worker
) -> str | None:
    """Name a neighbour that this worker cannot reach. Dask would retry a transfer for ever."""
    for address in neighbours[dask_worker.address]:
        try:
            await asyncio.wait_for(dask_worker.rpc(address).identity(), seconds)
        except OSError:
            return address
    return None
