"""The face of the package. Dask is imported, and started, only when there is work."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any, Self, cast

from hotdist.errors import ClusterError, InputError
from hotdist.execution import Blocks, Result, Runner, ShardSource
from hotdist.settings.cluster import ClusterSettings

if TYPE_CHECKING:
    from distributed import Client

    from hotdist.cluster.link import Link


class Cluster:
    """Where work runs: pass it as `cluster=` to ingest, train, tune, evaluate or predict.

    It implements `hotdist.execution.Runner`, and may be used from several threads.
    """

    def __init__(self, settings: ClusterSettings, client: "Client | None" = None) -> None:
        self._settings = settings
        self._borrowed = client
        self._link: Link | None = None
        self._closed = False
        self._starting = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Release all that is on the cluster, and stop what `connect` started."""
        self._closed = True
        if self._link is not None:
            self._link.close()

    def _open(self) -> "Link":
        from hotdist.cluster.link import Link

        with self._starting:
            if self._closed:
                raise ClusterError("This cluster is closed. Use it inside its `with` block.")
            if self._link is None:
                self._link = Link(self._settings, self._borrowed)
            return self._link

    @property
    def slots(self) -> int:
        link = self._open()
        return sum(member.threads for member in link.call(link.roster.wait_for_members()))

    def map(
        self, task: Callable[..., Result], items: Sequence[Any], *shared: Any
    ) -> Iterator[Result]:
        if len(items) == 0:
            return iter(())
        from hotdist.cluster.mapping import map_in_order

        return map_in_order(self._open(), task, items, shared)

    def place(
        self, source: ShardSource, working_bytes: int, blocks: int | None = None
    ) -> AbstractContextManager[Blocks]:
        from hotdist.cluster.placement import Placement

        return Placement(self._open(), source, working_bytes, blocks)


def connect(
    scheduler: "str | Client | None" = None, workers: int | None = None, **settings: Any
) -> Cluster:
    """Return a cluster, to be used in a `with` block. It starts when it is first given work.

    Args:
        scheduler: a scheduler's address, or a `distributed.Client`, which is left open.
        workers: how many local worker processes to start instead.
        settings: `worker_memory`, `silence_seconds` and `wait_seconds`, as on the command line.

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


@contextmanager
def session(cluster: "Runner | Client | str | None") -> Iterator[Runner]:
    """Yield a runner as it is. Connect to anything else for the length of the block."""
    if cluster is not None and hasattr(cluster, "place"):
        yield cast(Runner, cluster)
    else:
        with connect(cast("Client | str | None", cluster)) as own:
            yield own
