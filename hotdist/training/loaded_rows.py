"""Rows that are loaded on the workers once, for any number of fits."""

import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from hotdist.dataset.rows import Rows, TrainingData, stacked
from hotdist.errors import InputError
from hotdist.execution import Block, BlockCount, Blocks, Runner, describe_bytes, memory_at_hand
from hotdist.kernels.panels import Panels
from hotdist.model.input_map import InputMap
from hotdist.solvers.loss import HeldOut, Loss
from hotdist.solvers.problem import Problem
from hotdist.solvers.survey import DataStatistics, GatherStatistics, find_panels
from hotdist.training.plan import FitPlan
from hotdist.training.shards import MappedShards, fit_input_map
from hotdist.training.worker_count import WorkerCount

logger = logging.getLogger(__name__)

_WEIGHTS_SET_ASIDE = 10_000_000  # before the supports are known; more means loading shards again
_LONGEST_ROWS = 1e12


class BytesPerWeight(NamedTuple):
    """Measured at the peak of a round, for each entry of W."""

    coordinator: int  # with one worker in its process
    worker: int
    task: int  # which plays both parts


BYTES_PER_WEIGHT = {"dual": BytesPerWeight(33, 24, 57), "rda": BytesPerWeight(72, 48, 96)}
BYTES_PER_EXAMPLE = 100  # under either solver
_WORTH_TELLING_BYTES = 500_000_000


@contextmanager
def load_rows(
    data: TrainingData, plan: FitPlan, runner: Runner, input_map: InputMap | None = None
) -> Iterator["LoadedRows"]:
    """Keep the rows on the workers during a `with` block. By default, fit their input map first."""
    input_map = input_map or fit_input_map(data, plan.settings, runner)
    if not input_map.width:
        raise InputError("No row has a feature. Check the columns that were read.")
    # Asking starts a cluster that is not up yet, which is no part of any fit's time.
    logger.debug("Training on %d worker(s).", len(runner.workers))
    with ExitStack() as placement:
        yield LoadedRows(data, input_map, runner, plan, placement)


class LoadedRows:
    """A dataset's rows on a cluster, with what its fits have in common.

    The shards are loaded when `blocks` is first used. A fit made of tasks loads its own instead.
    """

    def __init__(
        self,
        data: TrainingData,
        input_map: InputMap,
        runner: Runner,
        first_plan: FitPlan,
        placement: ExitStack,
    ) -> None:
        self.data = data
        self.input_map = input_map
        self.runner = runner
        self.source = MappedShards(data, input_map)
        self.parts_folder: str | None = None  # where workers may write a large model
        self.loading_seconds = 0.0  # so far; they are no part of a fit's time
        self._first_plan = first_plan  # by which the shards are placed
        self._placement = placement
        self._blocks: Blocks | None = None
        self._room_for_weights = 0  # that the workers have left free beside the blocks
        self._panels: dict[bytes, Panels] = {}
        self._has_told_memory = False

    @property
    def row_size(self) -> float:
        """The mean number of entries in a loaded row."""
        if self.input_map.kernel:
            return self.input_map.width
        return self.data.nonzeros / self.data.n_rows + self.input_map.bias

    @property
    def blocks(self) -> Blocks:
        """The shards on the workers, loaded on first use. `panels` may close and replace them."""
        dense = len(self._first_plan.tree) * self.input_map.width
        return self._blocks or self._place(min(dense, _WEIGHTS_SET_ASIDE))

    def _place(self, n_weights: int) -> Blocks:
        """Load the shards, or load them again, so that workers have room for this many weights."""
        if self._blocks and n_weights <= self._room_for_weights:
            return self._blocks
        started = time.perf_counter()
        self._placement.close()
        self._blocks = None
        settings, source = self._first_plan.settings, self.source
        working = BYTES_PER_WEIGHT[settings.solver].worker * n_weights
        working += BYTES_PER_EXAMPLE * max(shard.rows for shard in self.data.shards)
        count: BlockCount = settings.blocks
        # RDA takes the same rounds on any number of blocks, so it uses every worker.
        if count is None and settings.solver == "dual":
            nonzeros = self.data.n_rows * self.row_size
            round_bytes = working + source.loading_bytes
            count = WorkerCount(self.runner, nonzeros, n_weights, source.shard_bytes, round_bytes)
        self._blocks = self._placement.enter_context(self.runner.place(source, working, count))
        self._room_for_weights = n_weights
        self.loading_seconds += time.perf_counter() - started
        return self._blocks

    def panels(self, plan: FitPlan, full: np.ndarray | None = None) -> Panels:
        """Lay out the weights, and load the shards again if the workers need more room for them.

        `full` repeats a checkpoint's layout.
        """
        margin, width = plan.margin, self.input_map.width
        key = margin.panel_starts.tobytes()
        if key not in self._panels:
            label_nonzeros = self.data.label_counts * self.row_size
            panels = find_panels(margin, lambda: self.blocks, width, label_nonzeros, full)
            needed = BYTES_PER_WEIGHT[plan.settings.solver].coordinator * panels.size
            require_memory(needed, panels, plan.settings.method, usable_share=0.9)
            self.tell_memory(needed)
            self._place(panels.size)
            self._panels[key] = panels
        return self._panels[key]

    def tell_memory(self, for_weights: float) -> None:
        """Say how much memory the first fit needs, if that is much."""
        for_rows = sum(self.source.shard_bytes)
        if not self._has_told_memory and for_weights + for_rows > _WORTH_TELLING_BYTES:
            logger.info(
                "Training needs about %s of memory for the weights, and %s for the rows.",
                describe_bytes(for_weights),
                describe_bytes(for_rows),
            )
        self._has_told_memory = True

    def statistics(self, held_out: HeldOut | None, with_keys: bool) -> DataStatistics:
        """Sum up the rows. Their keys are needed only to name multipliers."""
        n_nodes, width = len(self.data.taxonomy), self.input_map.width
        return self.blocks.run(GatherStatistics(n_nodes, width, held_out, with_keys), {})

    def problem(self, plan: FitPlan, held_out: HeldOut | None) -> Problem:
        """State the whole of a plan's problem, for a solver to take in rounds."""
        settings, margin = plan.settings, plan.margin
        columns = margin.example_columns(len(plan.label_costs))
        loss = Loss(margin.constraints, self.panels(plan), columns, plan.label_costs, held_out)
        statistics = self.statistics(held_out, with_keys=settings.solver == "dual")
        check_row_length(statistics)
        return Problem(loss, plan.transfer.penalty, statistics, settings.threads, settings.seed)

    def held_out_rows(self, held_out: HeldOut) -> Rows:
        """Fetch the held-out rows, in an order that does not depend on the workers."""
        one_label = self.data.featurizer.settings.multi_path not in ("keep", "split")
        if self._blocks and one_label and not self.input_map.kernel:  # no need to read them again
            job = _TakeHeldOut(held_out, self.input_map, self.data.featurizer.n_features)
            parts = self._blocks.run(job, {})
        else:
            shards = range(len(self.data.shards))
            parts = list(self.runner.map(_read_held_out, shards, self.data, held_out))
        columns = {name: [vars(part)[name] for part in parts] for name in vars(parts[0])}
        rows = Rows(**{name: stacked(column) for name, column in columns.items()})
        return rows.take(np.lexsort((rows.labels, rows.keys)))


def require_memory(needed: int, panels: Panels, method: str, usable_share: float) -> None:
    """Refuse weights that this process has no room for, before they are allocated."""
    free = int(usable_share * memory_at_hand())
    if needed > free:
        raise InputError(
            f"Training {len(panels.of_column):,} nodes on {panels.n_features:,} features needs "
            f"{describe_bytes(needed)} of memory with --method {method}, and "
            f"{describe_bytes(free)} is free. Use --method one-vs-rest, which needs far less on a "
            "large tree, or keep fewer features with --max-features.",
            setting="method",
        )


def check_row_length(statistics: DataStatistics) -> None:
    """Refuse rows so long that float32 cannot hold their scores."""
    length = np.sqrt(statistics.mean_squares.sum())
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
