"""The uses of names that Dask does not document, each with its reason.

pyproject.toml admits only the versions of Dask with which these are known to work.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import dask.config
from distributed import Client, Future, Scheduler, Security, Worker
from distributed.comm.inproc import global_manager
from distributed.utils import LoopRunner
from distributed.worker import get_data_from_worker

logger = logging.getLogger(__name__)

LOOPBACK = "127.0.0.1"


@contextmanager
def event_loop(borrowed: Any) -> Iterator[asyncio.AbstractEventLoop]:
    """Yield the loop of a borrowed client; or run a quiet one in a thread, as a client would."""
    if borrowed:
        yield borrowed.loop.asyncio_loop
        return
    with ExitStack() as stack:
        if not dask.config.get("logging", None):  # else the user has asked for Dask's logs
            # A filter of its own, unlike a level, is rightly undone when connections overlap.
            for handler in logging.getLogger("distributed").handlers:
                handler.addFilter(silence := lambda log: not log.name.startswith("distributed"))
                stack.callback(handler.removeFilter, silence)
        runner = LoopRunner()
        runner.start()
        try:
            runner.loop.profile = deque()  # or Dask starts a thread that samples the loop
            loop = runner.loop.asyncio_loop
            loop.set_exception_handler(lambda _, context: logger.debug("Event loop: %s", context))
            yield loop
        finally:
            with suppress(Exception):
                runner.stop(timeout=3)


class PrivateScheduler(Scheduler):
    """The scheduler of the embedded Dask and of `--workers N`.

    Every task is pinned to a worker, so it needs no work stealing, timeouts or statistics. It is
    given options, since Dask's configuration is the caller's, and is meant for their real cluster.
    """

    def __init__(self, in_process: bool, scratch: str) -> None:
        # To name in-process addresses, Dask would otherwise look for a route to a public host.
        global_manager._ip = global_manager._ip or LOOPBACK
        # Any user of this machine can reach a port, so only holders of a new key are let in.
        place: dict[str, Any] = {"protocol": "inproc", "security": Security()}
        if not in_process:
            place = {"protocol": "tls", "host": LOOPBACK, "security": Security.temporary()}
        super().__init__(port=0, dashboard=False, extensions={}, local_directory=scratch, **place)
        self.periodic_callbacks.clear()

    def start_http_server(self, *args: Any, **kwargs: Any) -> None:
        """Serve no web pages: Dask does even when the dashboard is off."""


class PrivateWorker(Worker):
    """A worker of a `PrivateScheduler`."""

    def __init__(self, scheduler: str, scratch: str, **options: Any) -> None:
        options |= {"extensions": {}, "local_directory": scratch, "lifetime": "1000 weeks"}
        super().__init__(scheduler, **options)
        self.batched_stream.interval = 0  # see `send_at_once`
        for sampler in ("profile", "profile-cycle", "tick", "ticks"):
            self.periodic_callbacks.pop(sampler, None)

    def start_http_server(self, *args: Any, **kwargs: Any) -> None:
        """Serve no web pages."""


def send_at_once(client: Client, scheduler: Scheduler | None = None) -> None:
    """Stop Dask from holding messages back for up to 10 ms, several times in each round."""
    streams = [client.scheduler_comm]
    if scheduler:
        streams += [*scheduler.stream_comms.values(), *scheduler.client_comms.values()]
    for stream in streams:
        stream.interval = 0


async def worker_reports(client: Client) -> dict[str, dict[str, Any]]:
    """List all workers. `Client.scheduler_info` blocks or gives an old copy, with only five."""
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
    neighbours: dict[str, set[str]], seconds: float, dask_worker: Worker
) -> str | None:
    """Name a neighbour that this worker cannot reach, if there is one."""
    for address in neighbours[dask_worker.address]:
        try:
            await asyncio.wait_for(dask_worker.rpc(address).identity(), seconds)
        except OSError:
            return address
    return None
