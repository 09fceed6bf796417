"""Where work runs: the protocols, and a runner for one process. `dask` has the other runner."""

from hotdist.execution.inline import InlineRunner
from hotdist.execution.protocols import Block, BlockCount, Blocks, Cached, Pool, Runner, ShardSource
from hotdist.execution.resources import (
    WorkerResources,
    describe_bytes,
    memory_at_hand,
    release_freed_memory,
    usable_cores,
)

__all__ = [
    "Block",
    "BlockCount",
    "Blocks",
    "Cached",
    "InlineRunner",
    "Pool",
    "Runner",
    "ShardSource",
    "WorkerResources",
    "describe_bytes",
    "memory_at_hand",
    "release_freed_memory",
    "usable_cores",
]
