"""A worker process of `--workers N`.

It reads the run's key from its standard input, and ends when that closes, as at kill -9.
"""

import asyncio
import logging
import os
import pickle
import shutil
import sys
import threading

import dask.config

from hotdist.execution.dask.internals import LOOPBACK, PrivateWorker


async def serve(threads: str, scheduler: str, memory: str, scratch: str) -> None:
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
    asyncio.run(serve(*sys.argv[1:]))
