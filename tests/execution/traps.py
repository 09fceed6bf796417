"""Harm a worker at the moment when real work opens or publishes a file."""

import os
import signal
import sys
import time
from contextlib import contextmanager
from fnmatch import fnmatch
from tempfile import TemporaryDirectory

from distributed import Client


def kill(_):
    os.kill(os.getpid(), signal.SIGKILL)


def freeze(_):
    os.kill(os.getpid(), signal.SIGSTOP)


def retire(worker):
    worker.loop.add_callback(worker.close_gracefully)
    time.sleep(1)


def _lay(pattern, harm, bait, dask_worker):
    def watch(event, details):
        path = details[event == "os.rename"] if event in ("open", "os.rename") else ""
        if fnmatch(str(path), pattern):
            try:
                os.rmdir(bait)
            except FileNotFoundError:
                return
            harm(dask_worker)

    sys.addaudithook(watch)


@contextmanager
def trapping(bed, harms):
    """Do each harm to the first worker that touches a file which matches its pattern."""
    with TemporaryDirectory() as baits:
        with Client(bed.address, set_as_default=False) as client:
            for pattern, harm in harms.items():
                bait = os.path.join(baits, harm.__name__)
                os.mkdir(bait)
                client.run(_lay, pattern, harm, bait)
        yield
        assert os.listdir(baits) == [], "these traps were never sprung"
