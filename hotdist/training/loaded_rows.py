"""Shards loaded on the workers, ready for any number of fits."""

import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import scipy.sparse as sp

from hotdist.dataset.rows import Rows, stacked
from hotdist.errors import InputError
from hotdist.execution import Block, BlockCount, Blocks, Runner, describe_bytes, memory_at_hand
from hotdist.kernels.panels import Panels
from hotdist.model.input_map import InputMap
from hotdist.solvers.loss import HeldOut
from hotdist.solvers.problem import Problem
from hotdist.solvers.statistics import DataStatistics, GatherStatistics
from hotdist.solvers.supports import find_panels
from hotdist.training.plan import FitPlan
from hotdist.training.shards import MappedShards, TrainingData, fit_input_map
from hotdist.training.worker_count import WorkerCount

logger = logging.getLogger(__name__)

# Measured at the peak of a round, for each entry of W. The first includes a worker in its process.
_COORDINATOR_BYTES, WORKER_BYTES = {"dual": 33, "rda": 72}, {"dual": 24, "rda": 48}
_WORKER_BYTES_PER_ROW = 100
_ENTRIES_SET_ASIDE = 10_000_000  # before the supports are known; more means loading shards again
WORTH_TELLING_BYTES = 500_000_000
_LONGEST_ROWS = 1e12


@dataclass
class LoadedRows:
    data: TrainingData
    input_map: InputMap
    runner: Runner
    _plan: FitPlan  # the first, by which the shards are placed
    _stack: ExitStack
    loading_seconds: float = 0.0
    _placed: tuple[int, Blocks] | None = None  # with the entries of W that there is room for
    _statistics: dict[HeldOut | None, DataStatistics] = field(default_factory=dict)
    _panels: dict[bytes, Panels] = field(default_factory=dict)
    _fitted: bool = False

    def is_first_fit(self) -> bool:
        """True once, so that what is said before a fit is not said before each."""
        first, self._fitted = not self._fitted, True
        return first

    @property
    def source(self) -> MappedShards:
        return MappedShards(self.data, self.input_map)

    @property
    def blocks(self) -> Blocks:
        """The shards on the workers, which are loaded on first use."""
        dense = len(self._plan.objective.tree) * self.input_map.width
        return self._placed[1] if self._placed else self._place(min(dense, _ENTRIES_SET_ASIDE))

    def _place(self, entries: int) -> Blocks:
        if not self._placed or self._placed[0] < entries:
            started = time.perf_counter()
            self._stack.close()
            self._placed, self._statistics = None, {}
            most_rows = max(shard.rows for shard in self.data.shards)
            per_entry = WORKER_BYTES[self._plan.settings.solver]
            working = per_entry * entries + _WORKER_BYTES_PER_ROW * most_rows
            placing = self.runner.place(self.source, working, self._block_count(entries, working))
            self._placed = entries, self._stack.enter_context(placing)
            self.loading_seconds += time.perf_counter() - started
        return self._placed[1]

    def _block_count(self, entries: int, working: int) -> BlockCount:
        """RDA takes the same rounds on any number of blocks, so it uses every worker."""
        settings, source = self._plan.settings, self.source
        if settings.blocks or settings.solver == "rda":
            return settings.blocks
        nonzeros, round_bytes = self.n_rows * self.row_size, working + source.loading_bytes
        return WorkerCount(self.runner, nonzeros, entries, source.shard_bytes, round_bytes)

    def panels(self, plan: FitPlan, full: np.ndarray | None = None) -> Panels:
        """Lay out the weights and make room for them, or refuse before they are allocated."""
        margin, width = plan.objective.margin, self.input_map.width
        key = margin.panel_starts.tobytes()
        if key not in self._panels:
            label_nonzeros = self.data.label_counts * self.row_size
            panels = find_panels(margin, lambda: self.blocks, width, label_nonzeros, full)
            self._check_memory(plan, panels)
            self._place(panels.size)
            self._panels[key] = panels
        return self._panels[key]

    def _check_memory(self, plan: FitPlan, panels: Panels) -> None:
        needed = _COORDINATOR_BYTES[plan.settings.solver] * panels.size
        rows = sum(self.source.shard_bytes)
        if needed > (free := 0.9 * memory_at_hand()):
            raise InputError(
                f"Training {len(plan.objective.tree):,} nodes on {panels.n_features:,} features "
                f"needs {describe_bytes(needed)} of memory with --method {plan.settings.method}, "
                f"and {describe_bytes(int(free))} is free. Use --method one-vs-rest, which needs "
                "far less on a large tree, or keep fewer features with --max-features."
            )
        if needed + rows > WORTH_TELLING_BYTES and plan is self._plan:
            logger.info(
                "Training needs about %s of memory for %s weights, and %s for the rows.",
                describe_bytes(needed),
                f"{panels.size:,}",
                describe_bytes(rows),
            )

    @property
    def n_rows(self) -> int:
        return sum(shard.rows for shard in self.data.shards)

    @property
    def row_size(self) -> float:
        """The mean number of entries in a loaded row."""
        if self.input_map.kernel:
            return self.input_map.width
        return sum(shard.nonzeros for shard in self.data.shards) / self.n_rows + self.input_map.bias

    @property
    def row_length(self) -> float:
        """The root mean square of the rows' lengths, without the bias."""
        squares = self.statistics().mean_squares
        return float(np.sqrt(squares[: len(squares) - self.input_map.bias].sum()))

    def statistics(self, held_out: HeldOut | None = None) -> DataStatistics:
        if held_out not in self._statistics:
            has_multipliers = self._plan.settings.solver == "dual"
            self._statistics[held_out] = self._gather(held_out, with_keys=has_multipliers)
        return self._statistics[held_out]

    def row_keys(self) -> dict[int, np.ndarray]:
        """Return every row's key, by shard. RDA fetches them only for a warm start."""
        return self.statistics().keys or self._gather(None, with_keys=True).keys

    def _gather(self, held_out: HeldOut | None, with_keys: bool) -> DataStatistics:
        job = GatherStatistics(len(self.data.taxonomy), self.input_map.width, held_out, with_keys)
        return self.blocks.run(job, {})

    def problem(self, plan: FitPlan, held_out: HeldOut | None) -> Problem:
        settings, loss = plan.settings, plan.loss(self.panels(plan), held_out)
        statistics = self.statistics(held_out)
        check_row_length(self.row_length)
        return Problem(loss, plan.objective.penalty, statistics, settings.threads, settings.seed)

    def held_out_rows(self, held_out: HeldOut) -> Rows:
        """Fetch the held-out rows, in an order that does not depend on the workers."""
        one_label = self.data.featurizer.settings.multi_path not in ("keep", "split")
        if self._placed and one_label and not self.input_map.kernel:  # no need to read them again
            job = _TakeHeldOut(held_out, self.input_map, self.data.featurizer.n_features)
            parts = self.blocks.run(job, {})
        else:
            shards = range(len(self.data.shards))
            parts = list(self.runner.map(_read_held_out, shards, self.data, held_out))
        columns = {name: [vars(part)[name] for part in parts] for name in vars(parts[0])}
        rows = Rows(**{name: stacked(column) for name, column in columns.items()})
        return rows.take(np.lexsort((rows.labels, rows.keys)))


def check_row_length(length: float) -> None:
    if length > _LONGEST_ROWS:
        raise InputError(
            f"The rows have a length of about {length:.1g}, and their scores would overflow. "
            "Scale the features, so that a row's length is about 1."
        )


def _read_held_out(shard: int, data: TrainingData, held_out: HeldOut) -> Rows:
    rows = data.read_shard(shard)
    return rows.take(np.flatnonzero(held_out.mask(rows.keys)))


@dataclass(frozen=True)
class _TakeHeldOut:
    """Undo a linear input map on the held-out rows of a block."""

    held_out: HeldOut
    input_map: InputMap
    n_features: int

    def __call__(self, block: Block, _: Mapping[int, Any]) -> list[Rows]:
        parts, features = [], self.input_map.features
        for shard in (shard for batch in block.batches() for shard in batch.values()):
            held = np.flatnonzero(self.held_out.mask(shard.keys))
            x = shard.rows.take(held).to_csr(self.input_map.width)[:, : len(features)]
            x = sp.csr_array((x.data, features[x.indices], x.indptr), (len(held), self.n_features))
            x.sort_indices()
            parts.append(Rows(x, shard.labels[held], shard.weights[held], shard.keys[held]))
        return parts


@contextmanager
def load_rows(
    data: TrainingData, plan: FitPlan, runner: Runner, input_map: InputMap | None = None
) -> Iterator[LoadedRows]:
    input_map = input_map or fit_input_map(data, plan.settings, runner)
    if not input_map.width:
        raise InputError("No row has a feature. Check the columns that were read.")
    # Asking starts a cluster that is not up yet, which is no part of any fit's time.
    logger.debug("Training on %d worker(s).", len(runner.workers))
    with ExitStack() as stack:
        yield LoadedRows(data, input_map, runner, plan, stack)
