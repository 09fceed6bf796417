"""The one kind of value that hotdist gives to Dask, and the one function that its tasks call.

Dask does not look inside a payload, so it unpickles nothing on its event loop, and a scheduler
needs no hotdist. It never sees an exception, which it would log along with any secret in it.
"""

import io
import itertools
import os
import pickle
import threading
import traceback
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from cloudpickle import Pickler, dumps
from dask.sizeof import sizeof
from distributed import get_worker
from distributed.protocol import dask_deserialize, dask_serialize

from hotdist import compile_notice, storage
from hotdist.errors import ClusterError, HotdistError, StorageError
from hotdist.execution import resources
from hotdist.execution.dask.monitor import COMPILING, running_task

ALIGNMENT = 16
_UNOPENED = object()
_numbers = itertools.count()
_in_process: "weakref.WeakValueDictionary[int, Payload]" = weakref.WeakValueDictionary()


@dataclass
class Failure:
    """What a task returns in place of raising."""

    error: BaseException
    missing_file: str | None = None


class Payload:
    """A value, or a task's failure. Unless it `travels`, it is passed on by reference."""

    def __init__(self, value: Any, travels: bool) -> None:
        self._value = value
        self._opening = threading.Lock()
        self.written_file: str | None = None  # a local file that the task made
        self.frames: list[Any] = []
        if travels:
            buffers: list[pickle.PickleBuffer] = []
            head = dumps(value, buffer_callback=buffers.append, protocol=5)
            self.frames = [head, *(buffer.raw() for buffer in buffers)]

    @staticmethod
    def arrive(header: dict[str, Any], frames: list[Any]) -> "Payload":
        payload = Payload(_UNOPENED, travels=False)
        payload.frames, payload.written_file = list(frames), header.get("written_file")
        return payload

    def __reduce__(self) -> tuple[Any, ...]:
        if self.frames:
            return Payload.arrive, ({}, [bytes(frame) for frame in self.frames])
        _in_process[number := next(_numbers)] = self  # its sender keeps it alive
        return _look_up, (number,)

    @property
    def nbytes(self) -> int:
        return sum(memoryview(frame).nbytes for frame in self.frames)

    def open(self) -> Any:
        with self._opening:
            if self._value is _UNOPENED:
                self.frames = [_aligned(frame) for frame in self.frames]
                self._value = pickle.loads(self.frames[0], buffers=self.frames[1:])
            return self._value


sizeof.register(Payload)(lambda payload: payload.nbytes)
dask_serialize.register(Payload)(lambda x: ({"written_file": x.written_file}, x.frames))
dask_deserialize.register(Payload)(Payload.arrive)


class Template:
    """A value pickled without its `constants`, which the receiver has already."""

    def __init__(self, value: object, constants: Sequence[object]) -> None:
        places, file = {id(each): place for place, each in enumerate(constants)}, io.BytesIO()

        class Leaving(Pickler):
            def persistent_id(self, part: object) -> int | None:
                return places.get(id(part))

        buffers: list[pickle.PickleBuffer] = []
        Leaving(file, 5, buffer_callback=buffers.append).dump(value)
        self.head = file.getvalue()
        self.buffers = [np.frombuffer(each.raw(), np.uint8) for each in buffers]

    def fill(self, constants: Sequence[object]) -> Any:
        class Filling(pickle.Unpickler):
            def persistent_load(self, place: int) -> object:
                return constants[place]

        return Filling(io.BytesIO(self.head), buffers=self.buffers).load()


def apply(function: Payload, *arguments: Payload) -> Payload:
    """Call one payload's value on those of the others, or pass on the first failure among them."""
    travels = bool(function.frames)
    worker = get_worker()
    worker.metrics[COMPILING] = lambda _: compile_notice.under_way
    resources.worker_limit = worker.memory_manager.memory_limit or 0
    try:
        values = [each.open() for each in arguments]
        failure = next((value for value in values if isinstance(value, Failure)), None)
        with running_task():
            result = Payload(failure or function.open()(*values), travels)
        written = storage.last_written.get(threading.current_thread())
        result.written_file = written if written and os.path.exists(written) else None
        return result
    except BaseException as error:  # SystemExit would close the worker
        return Payload(_travelling_failure(error) if travels else Failure(error), travels)
    finally:
        if travels:  # Dask pauses a worker for good on memory that Arrow has freed and keeps
            pa.default_memory_pool().release_unused()


def unpack_result(payload: Payload, is_remote: bool) -> Any:
    """Return what `apply` computed, or raise its error. A remote worker may have other disks."""
    value = payload.open()
    if is_remote and payload.written_file and not _is_visible(payload.written_file):
        raise _not_shared(f"A worker wrote {payload.written_file} on a disk of its own")
    if not isinstance(value, Failure):
        return value
    if is_remote and value.missing_file and os.path.exists(value.missing_file):
        raise _not_shared(f"The workers cannot see {value.missing_file}")
    if is_remote and isinstance(value.error, StorageError):
        # Its drivers, credentials and mounts may differ from this machine's.
        raise StorageError(f"On a worker: {value.error}")
    raise value.error


def _is_visible(path: str) -> bool:
    """Tell whether a file is here. A network file system may remember that it was missing."""
    folder, name = os.path.split(path)
    return os.path.exists(path) or (os.path.isdir(folder) and name in os.listdir(folder))


def _not_shared(finding: str) -> ClusterError:
    return ClusterError(
        f"{finding}: this machine does not share that folder with them. Use a folder that every "
        "machine mounts at the same path, or object storage such as s3://bucket/name."
    )


def _look_up(number: int) -> Payload:
    return _in_process[number]


def _aligned(frame: Any) -> np.ndarray:
    """Align a buffer as the kernels need it. Dask packs a message's small arrays end to end."""
    content = np.frombuffer(frame, np.uint8)
    usable = content.flags.writeable and content.ctypes.data % ALIGNMENT == 0
    return content if usable else content.copy()


def _travelling_failure(error: BaseException) -> Failure:
    """Wrap an error with what pickling drops: the file that was not found, and the traceback."""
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
