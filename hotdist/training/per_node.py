"""Split `per-node`, whose sibling groups share no variable, into branches of the tree.

A branch is a small problem of the same kind as the whole, and either solver takes it as it is.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import scipy.sparse as sp

from hotdist.execution import Block, Blocks, InlineRunner
from hotdist.kernels.layout import Multipliers
from hotdist.model.layout import Layout
from hotdist.model.model import Model
from hotdist.model.scorer import Scorer
from hotdist.objective.branches import Branch, split_into_branches
from hotdist.objective.margins import Margin
from hotdist.objective.penalties import Penalty
from hotdist.objective.tree import ColumnTree, subtrees
from hotdist.solvers.loss import HeldOut, LoadedShard, Loss
from hotdist.solvers.problem import Problem, Solver
from hotdist.solvers.rounds import Bounds, run_rounds
from hotdist.solvers.survey import GatherStatistics, find_panels
from hotdist.training.coupled import solve
from hotdist.training.loaded_rows import (
    BYTES_PER_EXAMPLE,
    BYTES_PER_WEIGHT,
    LoadedRows,
    check_row_length,
    require_memory,
)
from hotdist.training.plan import FitPlan
from hotdist.training.result import Fit, Solution
from hotdist.training.subproblems import FitRequest, Split, Subproblem
from hotdist.training.warm import by_multiplier, keyed_multipliers

# More branches balance more threads, but each has rounds of its own, with their fixed cost.
LEAST_BRANCH_WORK, _BRANCHES = 4e6, 256
_WORK_PER_WEIGHT, _COLUMNS_PER_PASS = 6, 16  # against a non-zero of a row in a narrow group
_FEW_WEIGHTS = 10_000_000  # up to here, one machine is faster with all its threads on each round


def split(request: FitRequest) -> Split | None:
    """Make a subproblem of each branch, or return None where the whole tree does better."""
    loaded, plan = request.loaded, request.plan
    labels_below = _labels_below(plan.tree, len(plan.label_costs))
    subproblems, n_weights = _subproblems(loaded, plan, labels_below)
    if not _goes_as_tasks(request, len(subproblems), n_weights):
        return None
    limit = plan.settings.threads
    threads = [min(each.threads, limit or each.threads) for each in loaded.runner.workers]
    solver = _BranchSolver(
        plan,
        request.held_out,
        labels_below,
        label_nonzeros=loaded.data.label_counts * loaded.row_size,
        width=loaded.input_map.width,
        whole_at_zero=sum(each.at_zero for each in subproblems),
        work_per_thread=sum(each.work for each in subproblems) / sum(threads),
        most_threads=min(threads),
    )
    return Split(subproblems, solver, partial(_join, request))


def _goes_as_tasks(request: FitRequest, n_branches: int, n_weights: float) -> bool:
    """Choose between tasks and rounds. Only rounds can start from an earlier model."""
    if request.progress.stored_round or request.progress.stored_tasks:
        return bool(request.progress.stored_tasks)
    if n_branches < 2 or request.plan.settings.blocks or isinstance(request.warm_start, Model):
        return False
    return n_weights > _FEW_WEIGHTS or len(request.loaded.runner.workers) > 1


def _labels_below(tree: ColumnTree, n_nodes: int) -> sp.csr_array:
    """Return columns × taxonomy nodes, true where the column is on the path of that label."""
    columns = tree.label_columns(n_nodes)
    labels = np.flatnonzero(columns >= 0)
    entries = np.ones(len(labels), bool), (columns[labels], labels)
    return subtrees(tree.parents) @ sp.csr_array(entries, (len(tree), n_nodes))


def _subproblems(
    loaded: LoadedRows, plan: FitPlan, labels_below: sp.csr_array
) -> tuple[list[Subproblem], float]:
    """Return the branches as subproblems, and about how many weights they have."""
    data, tree, row_size = loaded.data, plan.tree, loaded.row_size
    # Each of these has an entry for each column.
    groups = tree.parents + 1
    rows = labels_below @ data.label_counts
    siblings = np.bincount(groups)[groups]
    n_weights = np.minimum(loaded.input_map.width, np.bincount(groups, rows)[groups] * row_size)
    work = rows * row_size * (1 + siblings / _COLUMNS_PER_PASS) + _WORK_PER_WEIGHT * n_weights
    loss_at_zero = np.where(siblings > 1, labels_below @ (plan.label_costs * data.label_weights), 0)

    per_weight = BYTES_PER_WEIGHT[plan.settings.solver]
    subproblems = []
    for branch in split_into_branches(tree, work, max(LEAST_BRANCH_WORK, work.sum() / _BRANCHES)):
        columns = branch.columns
        size = n_weights[columns].sum() + n_weights[branch.joints].sum()
        subproblems.append(
            Subproblem(
                name=f"columns-{columns[0]}",
                labels=None if columns[0] == 0 else np.unique(labels_below[columns].indices),
                work=float(work[columns].sum()),
                at_zero=float(loss_at_zero[columns].sum()),
                detail=branch,
                working_bytes=int(per_weight.task * size + BYTES_PER_EXAMPLE * rows[columns].sum()),
                round_bytes=int(per_weight.worker * size),
            )
        )
    return subproblems, float(n_weights.sum())


def _join(request: FitRequest, solutions: dict[Subproblem, Solution], bounds: Bounds) -> Fit:
    parts = [solutions.pop(each).arrays for each in list(solutions)]
    names = dict.fromkeys(name for part in parts for name in part)
    arrays = {}
    for name in names:  # a branch that has no loss has no multipliers
        arrays[name] = np.concatenate([part.pop(name) for part in parts if name in part])
    tree, input_map = request.plan.tree, request.loaded.input_map
    cells = np.repeat(arrays.pop("columns"), arrays.pop("sizes")), arrays.pop("features")
    weights = sp.csc_array((arrays.pop("weights"), cells), (len(tree), input_map.width))
    del cells
    scorer = Scorer.from_matrix(Layout.of_tree(tree, "descent"), input_map, weights)
    return Fit(request.plan, scorer, bounds, multipliers=arrays)


@dataclass(frozen=True)
class _OneShard:
    """A `ShardSource` of rows that are loaded already."""

    shard: LoadedShard
    shard_bytes = (0,)
    loading_bytes = 0

    def load(self, shard: int) -> LoadedShard:
        return self.shard


@dataclass(frozen=True, eq=False)
class _BranchSolver:
    """Implements `SubproblemSolver`."""

    plan: FitPlan
    held_out: HeldOut | None
    labels_below: sp.csr_array
    label_nonzeros: np.ndarray
    width: int
    whole_at_zero: float  # J(0) of all the branches, which share an absolute gap by theirs
    work_per_thread: float
    most_threads: int

    def solve(self, subproblem: Subproblem, shard: LoadedShard, features: np.ndarray) -> Solution:
        # The top groups are a large part of the whole, and on one thread would finish last.
        threads = min(math.ceil(subproblem.work / self.work_per_thread), self.most_threads)
        with InlineRunner(threads).place(_OneShard(shard), 0) as blocks:
            return self._solve(subproblem.detail, blocks, features, threads)

    def solve_in_rounds(self, subproblem: Subproblem, blocks: Blocks) -> Solution:
        features = np.arange(self.width)
        return self._solve(subproblem.detail, blocks, features, self.plan.settings.threads)

    def _solve(
        self, branch: Branch, blocks: Blocks, features: np.ndarray, threads: int | None
    ) -> Solution:
        problem = self._problem(branch, blocks, max(1, len(features)), threads)
        bounds = problem.first_bounds()
        rule = self.plan.stopping
        if rule.absolute_gap is not None:
            own_gap = rule.absolute_gap * bounds.at_zero / self.whole_at_zero
            rule = replace(rule, absolute_gap=own_gap)

        def play(solver: Solver) -> None:
            run_rounds(solver.play_round, solver.bounds, rule)

        if bounds.at_zero and len(features):
            saved, state = solve(problem, blocks, self.plan.settings, rule, play)
            weights, bounds = saved.residuals[len(branch.joints) :], saved.bounds
            multipliers = self._keyed(branch, problem, blocks, state.multipliers)
        else:  # no weight can change the loss
            weights = sp.csr_array((len(branch.columns), 1), dtype=np.float32)
            bounds.lower = bounds.at_zero
            multipliers = {}
        arrays = {
            "columns": branch.columns.astype(np.int32),
            "sizes": np.diff(weights.indptr),
            "features": features[weights.indices].astype(np.int32),
            "weights": weights.data,
        }
        return Solution(replace(bounds, history=[]), arrays | multipliers, bounds.rounds)

    def _problem(self, branch: Branch, blocks: Blocks, width: int, threads: int | None) -> Problem:
        """State the problem of a branch, on the tree of its joints and its columns."""
        plan, settings = self.plan, self.plan.settings
        n_nodes = len(plan.label_costs)
        margin = Margin("siblings-by-level", branch.tree(plan.tree))
        panels = find_panels(margin, lambda: blocks, width, self.label_nonzeros)
        needed = BYTES_PER_WEIGHT[settings.solver].task * panels.size
        require_memory(needed, panels, settings.method, usable_share=1)

        # A row has one slack for each level of the branch that its path reaches.
        places, labels = self.labels_below[branch.columns].nonzero()
        levels = plan.tree.depths[branch.columns] - plan.tree.depths[branch.columns[0]]
        columns = np.full((n_nodes, levels.max() + 1), -1, np.int32)
        columns[labels, levels[places]] = len(branch.joints) + places
        loss = Loss(margin.constraints, panels, columns, plan.label_costs, self.held_out)

        with_keys = settings.solver == "dual"
        statistics = blocks.run(GatherStatistics(n_nodes, width, self.held_out, with_keys), {})
        check_row_length(statistics)
        penalty = Penalty.ridge(np.ones(len(margin.tree)))
        return Problem(loss, penalty, statistics, threads, settings.seed)

    def _keyed(
        self, branch: Branch, problem: Problem, blocks: Blocks, found: Mapping[int, Multipliers]
    ) -> dict[str, np.ndarray]:
        """Name a branch's multipliers as those of the whole tree are named."""
        keyed = keyed_multipliers(problem, found, np.append(branch.joints, branch.columns))
        if keyed:
            # There, a row's slacks count from the end of its path, and here from the branch's top.
            tree = self.plan.tree
            labels = by_multiplier(dict(blocks.run(_labels, {})), problem, found)
            ends = tree.label_columns(len(self.plan.label_costs))[labels]
            keyed["slacks"] = (tree.depths[ends] - tree.depths[keyed["rivals"]]).astype(np.uint8)
        return keyed


def _labels(block: Block, _: object) -> list[tuple[int, np.ndarray]]:
    """List the number and the rows' labels of each of a block's shards."""
    return [(number, shard.labels) for batch in block.batches() for number, shard in batch.items()]
