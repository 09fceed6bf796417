"""Run work on Dask, and go on when workers come and go. No other package imports Dask.

Dask is imported, and started, only when there is work.
"""

import os
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING, Self, TypeAlias, cast

from hotdist.errors import ClusterError, InputError
from hotdist.execution.protocols import BlockCount, Blocks, Pool, Result, Runner, ShardSource
from hotdist.execution.resources import WorkerResources
from hotdist.settings.cluster import ClusterSettings

if TYPE_CHECKING:
    from distributed import Client

    from hotdist.execution.dask.connection import Connection

ClusterLike: TypeAlias = "Runner | Client | str | None"


class Cluster:
    """Where work runs: pass it as `cluster=` to ingest, train, tune, evaluate or predict.

    It implements `hotdist.execution.Runner`, and may be used from several threads.
    """

    def __init__(self, settings: ClusterSettings, client: "Client | None" = None) -> None:
        self._settings, self._borrowed = settings, client
        self._connection: Connection | None = None
        self._closed = False
        self._starting = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Release all that is on the cluster, and stop what `connect` started."""
        self._closed = True
        if self._connection is not None:
            self._connection.close()

    def _open(self) -> "Connection":
        from hotdist.execution.dask.connection import Connection

        with self._starting:
            if self._closed:
                raise ClusterError("This cluster is closed. Use it inside its `with` block.")
            self._connection = self._connection or Connection(self._settings, self._borrowed)
            return self._connection

    @property
    def slots(self) -> int:
        return sum(worker.threads for worker in self._open().monitor.wait_for_workers())

    @property
    def workers(self) -> list[WorkerResources]:
        from hotdist.execution.dask.connection import measure, retry

        opened = self._open()
        return retry("a survey", 10, lambda: measure(opened, opened.monitor.wait_for_workers()))

    def map(
        self, task: Callable[..., Result], items: Sequence[object], *shared: object
    ) -> Generator[Result, None, None]:
        if not len(items):
            return (task(item) for item in items)  # nothing to start a cluster for
        from hotdist.execution.dask.dispatch import map_in_order

        return map_in_order(self._open(), task, items, shared)

    @contextmanager
    def pool(self, *shared: object, threads: int | None = None) -> Iterator[Pool]:
        from hotdist.execution.dask.dispatch import Dispatcher

        with Dispatcher(self._open(), shared, threads) as dispatcher:
            yield Pool(dispatcher.start)

    def place(
        self, source: ShardSource, working_bytes: int, blocks: BlockCount = None
    ) -> AbstractContextManager[Blocks]:
        from hotdist.execution.dask.placement import Placement

        return Placement(self._open(), source, working_bytes, blocks)


def connect(
    scheduler: "str | Client | None" = None, workers: int | None = None, **settings: object
) -> Cluster:
    """Return a cluster, to be used in a `with` block. It starts when it is first given work.

    Args:
        scheduler: a scheduler's address, or a `distributed.Client`, which is left open.
        workers: how many local worker processes to start instead.
        settings: such as `worker_memory` and `wait_seconds`, as on the command line.

    With neither of the first two, work goes to $DASK_SCHEDULER_ADDRESS if that is set, and
    otherwise to a Dask inside this process, whose one worker has every core.
    """
    client = None
    if scheduler is None and workers is None:
        scheduler = os.environ.get("DASK_SCHEDULER_ADDRESS") or None
    elif scheduler is not None and not isinstance(scheduler, str):
        client, scheduler = scheduler, _address_of(scheduler)
    values = {"scheduler": scheduler, "workers": workers, **settings}
    return Cluster(ClusterSettings.parse(values), client)


def _address_of(client: object) -> str:
    from distributed import Client

    if not isinstance(client, Client):
        raise InputError(
            f"The scheduler must be an address or a distributed.Client, not {client!r}. "
            "For local processes, write connect(workers=N)."
        )
    if client.scheduler is None or client.asynchronous:
        raise InputError("The distributed.Client must be open, and not asynchronous.")
    return str(client.scheduler.address)


def open_runner(cluster: ClusterLike) -> AbstractContextManager[Runner]:
    """Return the runner that a `cluster=` argument names, for a `with` block.

    A runner is used as it is and left open. Anything else is connected to until the block ends.
    """
    if hasattr(cluster, "place"):
        return nullcontext(cast(Runner, cluster))
    return connect(cast("Client | str | None", cluster))
