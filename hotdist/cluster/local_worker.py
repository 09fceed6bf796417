"""A worker process of `--workers N`. It ends when its standard input closes, as at kill -9."""

import asyncio
import logging
import os
import shutil
import sys
import threading

import dask.config

from hotdist.cluster.startup import LEAN_CONFIG, LOOPBACK, PrivateWorker, unencrypted


async def serve(scheduler: str, threads: int, memory: int) -> None:
    async with PrivateWorker(
        scheduler, host=LOOPBACK, nthreads=threads, memory_limit=memory, security=unencrypted()
    ) as worker:
        worker.batched_stream.interval = 0
        await worker.finished()


def end_with_coordinator(scratch: str) -> None:
    os.read(sys.stdin.fileno(), 1)
    shutil.rmtree(scratch, ignore_errors=True)
    os._exit(0)


def main(scheduler: str, threads: str, memory: str, scratch: str) -> None:
    threading.Thread(target=end_with_coordinator, args=[scratch], daemon=True).start()
    dask.config.set(LEAN_CONFIG | {"temporary-directory": scratch})
    if not dask.config.get("logging", None):
        logging.disable()
    asyncio.run(serve(scheduler, int(threads), int(memory)))


if __name__ == "__main__":
    main(*sys.argv[1:])
