"""A user's Dask array or data frame, worked on part by part where it lies."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from hotdist.errors import InputError
from hotdist.execution.dask import Cluster, connect
from hotdist.execution.protocols import result_of


def is_collection(value: Any) -> bool:
    return hasattr(value, "__dask_graph__")


def gathered(value: Any) -> Any:
    return value.compute() if is_collection(value) else value


def no_rows_of(value: Any) -> Any:
    """Return a collection's columns, with nothing computed; or any other value as it is."""
    if not is_collection(value):
        return value
    if value.ndim != 2:
        raise InputError(f"X must have two dimensions, rows and columns, not {value.ndim}.")
    if not hasattr(value, "chunks"):
        from dask.dataframe.utils import make_meta

        return make_meta(value)
    import numpy as np

    return np.empty((0, value.shape[1]))


def current_client() -> Any:
    """Return the `distributed.Client` on which Dask would compute a collection, if there is one."""
    from distributed import default_client

    try:
        return default_client()
    except ValueError:
        return None


def map_parts(function: Callable[..., Any], collection: Any, *shared: Any) -> list[Any]:
    """Return `function(part, *shared)` for each run of rows, on Dask's current scheduler."""
    import dask

    once = [dask.delayed(value, traverse=False) for value in shared]
    return list(dask.compute(*(dask.delayed(function)(part, *once) for part in _parts(collection))))


@dataclass(frozen=True)
class HeldPart:
    """A small, picklable handle to a value that the cluster holds, and rebuilds if it is lost."""

    key: Any

    def fetch(self) -> Any:
        """Return the value, inside a task on the same cluster."""
        from dask.task_spec import TaskRef
        from distributed import worker_client

        # This gives up the task's thread meanwhile: rebuilding the value may need it.
        with worker_client() as client:
            return client.submit(lambda value: value, TaskRef(self.key), pure=False).result()


class HeldCollection:
    """One value for each run of a collection's rows, kept on the workers."""

    def __init__(self, cluster: Cluster, collection: Any, prepare: Callable[[Any], Any]) -> None:
        self.cluster = cluster
        self._connection = cluster._open()
        self.values = _parts(collection)
        self.advance([prepare] * len(self.values))

    @property
    def parts(self) -> list[HeldPart]:
        return [HeldPart(future.key) for future in self.values]

    def advance(self, steps: Sequence[Callable[[Any], Any]]) -> None:
        """Replace each value by what its own step makes of it."""
        self.values = self._apply(steps)

    def map(self, function: Callable[[Any], Any]) -> list[Any]:
        """Return what a function makes of each value."""
        connection, futures = self._connection, self._apply([function] * len(self.values))
        fetching = connection.begin(lambda: connection.client.gather(futures, asynchronous=True))
        return result_of(fetching, meanwhile=connection.monitor.check)

    def _apply(self, steps: Sequence[Callable[[Any], Any]]) -> list[Any]:
        import dask

        self._connection.monitor.wait_for_workers()
        work = [dask.delayed(step)(value) for step, value in zip(steps, self.values, strict=True)]
        return list(self._connection.client.compute(work))


@contextmanager
def holding(
    client: Any, collection: Any, prepare: Callable[[Any], Any]
) -> Iterator[HeldCollection]:
    """Keep `prepare(part)` for each part of a collection on the workers, within a block."""
    with connect(client) as cluster:
        held = HeldCollection(cluster, collection, prepare)
        try:
            yield held
        finally:
            held.values.clear()


def _parts(collection: Any) -> list[Any]:
    if hasattr(collection, "chunks"):
        return list(collection.rechunk({1: -1}).to_delayed().ravel())
    return list(collection.to_delayed())
