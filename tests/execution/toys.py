"""Shards and jobs whose right answers are plain, and that can harm the worker that runs them."""

import os
import signal
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np


@dataclass
class Trap:
    """Sends a signal to the first process that steps on it."""

    marker: Path
    signal: int = signal.SIGKILL

    def spring(self):
        try:
            self.marker.mkdir()
        except FileExistsError:
            return
        os.kill(os.getpid(), self.signal)


@dataclass
class Numbers:
    """Shard i holds 2 ** i, so that a total shows which shards it counts, and how often."""

    count: int = 6
    size: int = 1000
    trap: Trap | None = None
    journal: Path | None = None

    @property
    def shard_bytes(self):
        return [self.size] * self.count

    @property
    def loading_bytes(self):
        return 2 * self.size

    @property
    def total(self):
        return 2**self.count - 1

    def load(self, shard):
        if self.trap and shard == 1:
            self.trap.spring()
        if self.journal:
            with self.journal.open("a") as file:
                print(shard, file=file)
        return np.array([2**shard])


@dataclass
class Tally:
    total: np.ndarray
    states: dict
    blocks: list  # of (index, count, process id, shards, streamed shards, shards with a state)
    trap: Trap | None = None

    def __add__(self, other):
        if self.trap:
            self.trap.spring()
        return Tally(
            self.total + other.total, self.states | other.states, self.blocks + other.blocks
        )

    @property
    def multipliers(self):
        return self.states

    @property
    def processes(self):
        return {block[2] for block in self.blocks}


@dataclass
class Count:
    """Multiplies the weights by the shards' total, and adds one to each shard's state."""

    weights: np.ndarray = field(default_factory=lambda: np.ones(1))
    trap: Trap | None = None
    trap_in_sum: Trap | None = None

    def __call__(self, block, states):
        if self.trap:
            self.trap.spring()
        rows = {shard: rows for batch in block.batches() for shard, rows in batch.items()}
        seen = (block.index, block.count, os.getpid(), [*rows], [*block.streamed], [*states])
        counted = {shard: states.get(shard, 0) + 1 for shard in rows}
        return Tally(self.weights * sum(rows.values()), counted, [seen], self.trap_in_sum)


def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)
