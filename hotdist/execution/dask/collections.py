"""A user's Dask array or data frame, worked on part by part where it lies."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import wait
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from hotdist.errors import InputError
from hotdist.execution.dask.runner import Cluster, connect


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
        return value._meta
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
            return client.submit(_same, TaskRef(self.key), pure=False).result()


class HeldCollection:
    """One value for each run of a collection's rows, kept on the workers."""

    def __init__(self, cluster: Cluster, collection: Any, prepare: Callable[[Any], Any]) -> None:
        import dask

        self.cluster = cluster
        self._connection = cluster._open()
        self._futures = self._start([dask.delayed(prepare)(part) for part in _parts(collection)])

    @property
    def parts(self) -> list[HeldPart]:
        return [HeldPart(future.key) for future in self._futures]

    def advance(self, steps: Sequence[Callable[[Any], Any]]) -> None:
        """Replace each value by what its own step makes of it."""
        self._futures = self._apply(steps)

    def map(self, function: Callable[[Any], Any]) -> list[Any]:
        futures = self._apply([function] * len(self._futures))

        async def results() -> list[Any]:
            return [await future for future in futures]

        fetching = self._connection.begin(results)
        while not wait([fetching], 0.1).done:
            self._connection.monitor.check()
        return fetching.result()

    def release(self) -> None:
        self._futures.clear()

    def _apply(self, steps: Sequence[Callable[[Any], Any]]) -> list[Any]:
        import dask

        pairs = zip(steps, self._futures, strict=True)
        return self._start([dask.delayed(step)(future) for step, future in pairs])

    def _start(self, work: Sequence[Any]) -> list[Any]:
        self._connection.monitor.wait_for_workers()
        return list(self._connection.client.compute(work))


@contextmanager
def holding(
    client: Any, collection: Any, prepare: Callable[[Any], Any]
) -> Iterator[HeldCollection]:
    with connect(client) as cluster:
        held = HeldCollection(cluster, collection, prepare)
        try:
            yield held
        finally:
            held.release()


def _parts(collection: Any) -> list[Any]:
    if hasattr(collection, "chunks"):
        return list(collection.rechunk({1: -1}).to_delayed().ravel())
    return list(collection.to_delayed())


def _same(value: Any) -> Any:
    return value
