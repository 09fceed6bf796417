"""The one kind of value that hotdist gives to Dask.

Dask cannot look inside a parcel, knows its size, and never sees an exception, which it would log.
Every task is a function from `operator` applied to parcels, so a scheduler needs no hotdist.
"""

import itertools
import os
import pickle
import threading
import traceback
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from dask.sizeof import sizeof
from distributed.protocol import dask_deserialize, dask_serialize
from distributed.protocol.pickle import dumps

from hotdist import storage
from hotdist.errors import ClusterError, HotdistError

ALIGNMENT = 64
MOST_INLINE_BYTES = 64_000
_UNOPENED = object()
_numbers = itertools.count()
_lent: "weakref.WeakValueDictionary[int, Parcel]" = weakref.WeakValueDictionary()


@dataclass
class Failure:
    error: BaseException
    missing_file: str | None = None


class Parcel:
    """A value, or a task's failure. Only a sealed parcel is meant to leave its process."""

    def __init__(self, value: Any, sealed: bool = False) -> None:
        self._value = value
        self._frames = _pickle(value) if sealed else []
        self._opening = threading.Lock()
        self.written_file: str | None = None  # a local file that the task made

    def depart(self) -> tuple[dict[str, Any], list[Any]]:
        """Return a header and frames, which Dask sends without a copy."""
        return {"written_file": self.written_file}, self._frames or _pickle(self._value)

    @staticmethod
    def arrive(header: dict[str, Any], frames: list[Any]) -> "Parcel":
        parcel = Parcel(_UNOPENED)
        parcel._frames, parcel.written_file = list(frames), header["written_file"]
        return parcel

    def __reduce__(self) -> tuple[Any, ...]:
        header, frames = self.depart()
        return Parcel.arrive, (header, [bytes(frame) for frame in frames])

    @property
    def nbytes(self) -> int:
        if self._frames:
            return sum(memoryview(frame).nbytes for frame in self._frames)
        return int(getattr(self._value, "nbytes", 0))

    def inline(self) -> bytes | None:
        """Return a stand-in for a task's arguments, which saves a scatter; None if too large.

        That of an unsealed parcel only names it, so the caller keeps the parcel alive.
        """
        if self._frames:
            return pickle.dumps(self) if self.nbytes <= MOST_INLINE_BYTES else None
        number = next(_numbers)
        _lent[number] = self
        return pickle.dumps(number)

    def open(self) -> Any:
        """Return the value. Unpickling may import modules, so it is kept off the event loop."""
        with self._opening:
            if self._value is _UNOPENED:
                self._frames = [_aligned_copy(frame) for frame in self._frames]
                self._value = pickle.loads(self._frames[0], buffers=self._frames[1:])
            return self._value

    def __call__(self, *arguments: Any) -> "Parcel":
        """Call the value, as a task."""
        return self._apply(lambda function, *values: function(*values), *arguments)

    def __add__(self, other: "Parcel") -> "Parcel":
        return self._apply(lambda left, right: left + right, other)

    def relay(self) -> Self:
        return self

    def _apply(self, function: Callable[..., Any], *arguments: Any) -> "Parcel":
        sealed = bool(self._frames)
        try:
            values = [_open_argument(each) for each in (self, *arguments)]
            failure = next((value for value in values if isinstance(value, Failure)), None)
            with storage.noting_local_writes() as written:
                result = failure or function(*values)
            parcel = result if isinstance(result, Parcel) else Parcel(result, sealed)
            parcel.written_file = next(filter(os.path.exists, written), None)
            return parcel
        except BaseException as error:  # SystemExit would close the worker
            return Parcel(_travelling_failure(error) if sealed else Failure(error), sealed)


class LoadedShard(Parcel):
    """Rows that never travel. If Dask spills or moves them, the round reads them from storage."""

    def depart(self) -> tuple[dict[str, Any], list[Any]]:
        return Parcel(None).depart()


sizeof.register(Parcel)(lambda parcel: parcel.nbytes)
dask_serialize.register(Parcel)(lambda parcel: parcel.depart())
dask_deserialize.register(Parcel)(Parcel.arrive)


def _open_argument(argument: Any) -> Any:
    if isinstance(argument, bytes):
        stand_in = pickle.loads(argument)
        argument = _lent[stand_in] if isinstance(stand_in, int) else stand_in
    return argument.open() if isinstance(argument, Parcel) else argument


def _pickle(value: Any) -> list[Any]:
    buffers: list[pickle.PickleBuffer] = []
    head = dumps(value, buffer_callback=buffers.append, protocol=5)
    return [head, *(buffer.raw() for buffer in buffers)]


def _aligned_copy(frame: Any) -> np.ndarray:
    """Dask packs a message's arrays end to end, but kernels need theirs aligned."""
    content = np.frombuffer(frame, np.uint8)
    padded = np.empty(len(content) + ALIGNMENT, np.uint8)
    start = -padded.ctypes.data % ALIGNMENT
    copy = padded[start : start + len(content)]
    copy[:] = content
    return copy


def _travelling_failure(error: BaseException) -> Failure:
    """Keep what pickling drops: the file that was not found, and a bug's traceback."""
    cause: BaseException | None = error
    while cause is not None and not isinstance(cause, FileNotFoundError):
        cause = cause.__context__
    missing = cause.filename if cause is not None and isinstance(cause.filename, str) else None
    trace = storage.redact("".join(traceback.format_exception(error)))
    if not isinstance(error, HotdistError):
        error.add_note(f"On the worker:\n{trace}")
    try:
        return Failure(pickle.loads(dumps(error)), missing)
    except Exception:
        return Failure(ClusterError(f"A task failed on a worker:\n{trace}"), missing)
