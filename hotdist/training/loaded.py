"""Shards loaded on the workers, ready for any number of fits."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hotdist.cluster.memory import describe_bytes, memory_at_hand
from hotdist.errors import InputError
from hotdist.execution import Block, Blocks, Runner
from hotdist.kernels.layout import PackedWeights, SparseRows
from hotdist.kernels.scoring import score_all
from hotdist.model.input_map import InputMap
from hotdist.solvers.averaging import RdaSolver
from hotdist.solvers.dual import DualSolver
from hotdist.solvers.loss import HeldOut
from hotdist.solvers.problem import Problem, Solver
from hotdist.solvers.survey import Survey, TakeSurvey
from hotdist.training.shards import MappedShards, TrainingData
from hotdist.training.task import Task

# For each entry of W, at the peak of a round.
_COORDINATOR_BYTES = {"dual": 30, "rda": 68}
_LONGEST_ROWS = 1e12
_WORKER_BYTES = 24
_WORKER_BYTES_A_ROW = 100


@dataclass(frozen=True)
class Scored:
    """Held-out rows."""

    scores: np.ndarray  # rows × the solver's columns
    labels: np.ndarray
    weights: np.ndarray
    keys: np.ndarray

    def __add__(self, other: "Scored") -> "Scored":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Scored(*(np.concatenate(pair) for pair in pairs))


@dataclass(frozen=True)
class _ScoreHeldOut:
    weights: PackedWeights
    held_out: HeldOut

    def __call__(self, block: Block, _: Mapping[int, Any]) -> Scored:
        parts = []
        for batch in block.batches():
            for shard in batch.values():
                held = np.flatnonzero(self.held_out.mask(shard.keys))
                scores = np.empty((len(held), self.weights.panel_starts[-1]), np.float32)
                score_all(_take(shard.rows, held), self.weights, scores)
                facts = (shard.labels[held], shard.weights[held], shard.keys[held])
                parts.append(Scored(scores, *facts))
        return sum(parts[1:], parts[0])


def _take(rows: SparseRows, chosen: np.ndarray) -> SparseRows:
    sizes = np.diff(rows.starts)[chosen]
    starts = np.append(0, np.cumsum(sizes))
    entries = np.arange(starts[-1]) + np.repeat(rows.starts[chosen] - starts[:-1], sizes)
    return SparseRows(starts, rows.indices[entries], rows.values[entries])


@dataclass
class Loaded:
    data: TrainingData
    input_map: InputMap
    blocks: Blocks
    _surveys: dict[HeldOut | None, Survey] = field(default_factory=dict)

    @property
    def n_rows(self) -> int:
        return sum(shard.rows for shard in self.data.shards)

    @property
    def row_length(self) -> float:
        """The root mean square of the rows' lengths, without the bias."""
        squares = self.survey().mean_squares
        return float(np.sqrt(squares[: len(squares) - self.input_map.bias].sum()))

    def survey(self, held_out: HeldOut | None = None) -> Survey:
        if held_out not in self._surveys:
            job = TakeSurvey(len(self.data.taxonomy), self.input_map.width, held_out)
            self._surveys[held_out] = self.blocks.run(job, {})
        return self._surveys[held_out]

    def problem(self, task: Task, held_out: HeldOut | None) -> Problem:
        settings, loss = task.settings, task.loss(self.input_map.width, held_out)
        survey = self.survey(held_out)
        return Problem(loss, task.objective.penalty, survey, settings.threads, settings.seed)

    def solver(self, task: Task, held_out: HeldOut | None = None) -> Solver:
        problem = self.problem(task, held_out)
        if task.settings.solver == "rda":
            return RdaSolver(problem, self.blocks, task.settings.averaging)
        return DualSolver(problem, self.blocks, task.rule)

    def score(self, task: Task, weights: PackedWeights, held_out: HeldOut) -> Scored:
        """Score the held-out rows on every column of the model's tree."""
        scored = self.blocks.run(_ScoreHeldOut(weights, held_out), {})
        order = np.lexsort((scored.labels, scored.keys))  # the same whichever worker had them
        scores, *facts = (array[order] for array in vars(scored).values())
        return Scored(task.objective.model_weights(scores), *facts)


@contextmanager
def load(data: TrainingData, input_map: InputMap, task: Task, runner: Runner) -> Iterator[Loaded]:
    """Load the shards, or refuse if the weights will not fit."""
    n_columns, width = len(task.objective.tree), input_map.width
    if not width:
        raise InputError("No row has a feature. Check the columns that were read.")
    needed = _COORDINATOR_BYTES[task.settings.solver] * n_columns * width
    if needed > (free := memory_at_hand()):
        raise InputError(
            f"Training {n_columns:,} nodes on {width:,} features needs {describe_bytes(needed)} "
            f"of memory, and {describe_bytes(free)} is free. Keep fewer features (--max-features), "
            "train one --subtree at a time, or use a larger machine."
        )
    most_rows = max(shard.rows for shard in data.shards)
    working = _WORKER_BYTES * n_columns * width + _WORKER_BYTES_A_ROW * most_rows
    with runner.place(MappedShards(data, input_map), working, task.settings.blocks) as blocks:
        loaded = Loaded(data, input_map, blocks)
        if loaded.row_length > _LONGEST_ROWS:
            raise InputError(
                f"The rows have a length of about {loaded.row_length:.1g}, and their scores would "
                "overflow. Scale the features, so that a row's length is about 1."
            )
        yield loaded
