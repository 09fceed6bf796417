"""Fit `per-node`, whose sibling groups share no variable, as a task for each branch of the tree.

A branch is a small problem of the same kind as the whole, and either solver takes it as it is.
"""

import math
import time
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from hotdist.errors import InputError
from hotdist.execution import Block, Blocks, InlineRunner, describe_bytes, memory_at_hand
from hotdist.model.model import Model
from hotdist.model.scorer import Scorer
from hotdist.objective.branches import Branch, cut, subtrees
from hotdist.objective.margins import Margin
from hotdist.objective.penalties import Penalty
from hotdist.objective.tree import ColumnTree
from hotdist.settings.training import TrainSettings
from hotdist.solvers.loss import HeldOut, LoadedShard, Loss
from hotdist.solvers.problem import Problem, State
from hotdist.solvers.pruning import save_weights, trial_weights
from hotdist.solvers.rounds import StoppingRule, run_rounds
from hotdist.solvers.statistics import GatherStatistics
from hotdist.solvers.supports import find_panels
from hotdist.training.checkpoints import Checkpoints
from hotdist.training.coupled import fit_coupled, make_solver
from hotdist.training.independent import Solution, Subproblem, solve_all
from hotdist.training.loaded_rows import WORKER_BYTES, LoadedRows, check_row_length
from hotdist.training.plan import FitPlan
from hotdist.training.result import Fit, OnRound
from hotdist.training.subproblems import compact

# More branches balance more threads, but each has rounds of its own, with their fixed cost.
LEAST_BRANCH_COST, _BRANCHES = 4e6, 256
_COST_PER_WEIGHT, _COLUMNS_PER_PASS = 6, 16  # against a non-zero of a row in a narrow group
_FEW_WEIGHTS = 10_000_000  # up to here, one machine is faster with all its threads on each round
_BYTES_PER_WEIGHT, _BYTES_PER_EXAMPLE = {"dual": 57, "rda": 96}, 100


def fit_per_node(
    session: LoadedRows,
    plan: FitPlan,
    held_out: HeldOut | None,
    start: Fit | Model | None,
    on_round: OnRound | None,
    checkpoints: Checkpoints | None,
) -> Fit:
    started, settings, tree = time.perf_counter(), plan.settings, plan.objective.tree
    labels_below, label_depths = _labels_below(tree, len(plan.label_costs))
    subproblems, n_weights = _subproblems(session, plan, labels_below)
    if not _goes_as_tasks(session, plan, start, checkpoints, len(subproblems), n_weights):
        return fit_coupled(session, plan, held_out, start, on_round, checkpoints)
    threads = [
        min(each.threads, settings.threads or each.threads) for each in session.runner.workers
    ]
    solver = _BranchSolver(
        tree,
        labels_below,
        label_depths,
        plan.label_costs,
        session.data.label_counts * session.row_size,
        session.input_map.width,
        settings,
        plan.rule,
        held_out,
        whole_start=sum(each.start for each in subproblems),
        cost_per_thread=sum(each.cost for each in subproblems) / sum(threads),
        most_threads=min(threads),
    )
    solutions, bounds = solve_all(
        *(session.runner, session.source, subproblems, solver, plan.rule, settings.threads),
        *(checkpoints, on_round),
    )
    solved = [dict(each.arrays) for each in solutions if each]
    del solutions
    arrays = {name: np.concatenate([x.pop(name) for x in solved]) for name in list(solved[0])}
    cells = np.repeat(arrays.pop("columns"), arrays.pop("sizes")), arrays.pop("features")
    weights = sp.csc_array((arrays.pop("weights"), cells), (len(tree), session.input_map.width))
    scorer = Scorer(tree, "descent", session.input_map, weights)
    extras = arrays if len(arrays["values"]) else {}
    seconds = time.perf_counter() - started - bounds.loading_seconds
    return Fit(plan, held_out, scorer, bounds, seconds, extras=extras)


def _goes_as_tasks(
    session: LoadedRows,
    plan: FitPlan,
    start: Fit | Model | None,
    checkpoints: Checkpoints | None,
    n_branches: int,
    n_weights: float,
) -> bool:
    """Otherwise the whole tree goes in rounds, which can also start from an earlier model."""
    if checkpoints and (checkpoints.resumed or checkpoints.finished):
        return bool(checkpoints.finished)
    if n_branches < 2 or plan.settings.blocks or isinstance(start, Model):
        return False
    return n_weights > _FEW_WEIGHTS or len(session.runner.workers) > 1


def _labels_below(tree: ColumnTree, n_nodes: int) -> tuple[sp.csr_array, np.ndarray]:
    """Return columns × taxonomy nodes, true where a label's path has a column; and its length."""
    columns = tree.label_columns(n_nodes)
    labels = np.flatnonzero(columns >= 0)
    ends = sp.csr_array(
        (np.ones(len(labels), bool), (columns[labels], labels)), (len(tree), n_nodes)
    )
    return subtrees(tree.parents) @ ends, tree.depths[columns]


def _subproblems(
    session: LoadedRows, plan: FitPlan, labels_below: sp.csr_array
) -> tuple[list[Subproblem], float]:
    """Return them, and about how many weights they have. They depend on the data alone."""
    data, tree, row_size = session.data, plan.objective.tree, session.row_size
    rows = labels_below @ data.label_counts
    widths = np.bincount(tree.parents + 1)[tree.parents + 1]
    group_rows = np.bincount(tree.parents + 1, rows)[tree.parents + 1]
    weights = np.minimum(session.input_map.width, group_rows * row_size)
    costs = rows * row_size * (1 + widths / _COLUMNS_PER_PASS) + _COST_PER_WEIGHT * weights
    at_zero = labels_below @ (plan.label_costs * data.label_weights) * (widths > 1)
    found = []
    for branch in cut(tree, costs, max(LEAST_BRANCH_COST, costs.sum() / _BRANCHES)):
        columns = branch.columns
        labels = np.unique(labels_below[columns].indices)
        size = weights[columns].sum() + weights[branch.joints].sum()
        working = _BYTES_PER_WEIGHT[plan.settings.solver] * size
        found.append(
            Subproblem(
                name=f"columns-{columns[0]}",
                labels=None if columns[0] == 0 else labels,
                cost=float(costs[columns].sum()),
                start=float(at_zero[columns].sum()),
                detail=branch,
                working_bytes=int(working + _BYTES_PER_EXAMPLE * rows[columns].sum()),
                round_bytes=int(WORKER_BYTES[plan.settings.solver] * size),
            )
        )
    return found, float(weights.sum())


@dataclass(frozen=True)
class _InMemory:
    shard: LoadedShard
    shard_bytes, loading_bytes = (0,), 0

    def load(self, shard: int) -> LoadedShard:
        return self.shard


@dataclass(frozen=True, eq=False)
class _BranchSolver:
    tree: ColumnTree
    labels_below: sp.csr_array
    label_depths: np.ndarray
    label_costs: np.ndarray
    label_nonzeros: np.ndarray
    width: int
    settings: TrainSettings
    rule: StoppingRule
    held_out: HeldOut | None
    whole_start: float
    cost_per_thread: float
    most_threads: int

    def solve(self, subproblem: Subproblem, shard: LoadedShard) -> Solution:
        features = np.arange(self.width)
        if subproblem.labels is not None:
            shard, features = compact(shard, self.width)
        # The top groups are a large part of the whole, and on one thread would finish last.
        wanted = math.ceil(subproblem.cost / self.cost_per_thread)
        threads = min(wanted, self.most_threads)
        with InlineRunner(threads).place(_InMemory(shard), 0) as blocks:
            return self._solve(subproblem, blocks, features, threads)

    def solve_in_rounds(self, subproblem: Subproblem, blocks: Blocks) -> Solution:
        return self._solve(subproblem, blocks, np.arange(self.width), self.settings.threads)

    def _solve(
        self, subproblem: Subproblem, blocks: Blocks, features: np.ndarray, threads: int | None
    ) -> Solution:
        branch, rule = subproblem.detail, self.rule
        problem = self._problem(branch, blocks, max(1, len(features)), threads)
        bounds = problem.first_bounds()
        if rule.absolute_gap is not None:
            rule = replace(rule, absolute_gap=rule.absolute_gap * bounds.start / self.whole_start)
        weights, state = sp.csr_array((len(branch.columns), 1), dtype=np.float32), None
        if bounds.start and len(features):
            solver = make_solver(problem, blocks, self.settings, rule)
            run_rounds(solver.play_round, solver.bounds, rule)
            state = solver.state()
            del solver
            if self.held_out:
                saved = trial_weights(problem, state)
            else:
                saved = save_weights(problem, blocks, state, rule, self.settings.prune)
            weights, bounds = saved.residuals[len(branch.joints) :], saved.bounds
        else:  # no weight can change the loss
            bounds.lower = bounds.start
        arrays = {
            "columns": branch.columns.astype(np.int32),
            "sizes": np.diff(weights.indptr),
            "features": features[weights.indices].astype(np.int32),
            "weights": weights.data,
            **self._keyed(branch, problem, blocks, state),
        }
        return Solution(replace(bounds, history=[]), arrays, bounds.rounds)

    def _problem(self, branch: Branch, blocks: Blocks, width: int, threads: int | None) -> Problem:
        tree, n_nodes = branch.tree(self.tree), len(self.label_costs)
        margin = Margin("siblings-by-level", tree)
        panels = find_panels(margin, lambda: blocks, width, self.label_nonzeros)
        needed = _BYTES_PER_WEIGHT[self.settings.solver] * panels.size
        if needed > (free := memory_at_hand()):
            raise InputError(
                f"A group of {len(branch.columns):,} siblings needs {describe_bytes(needed)} of "
                f"memory with --method per-node, and {describe_bytes(free)} is free. Use --method "
                "one-vs-rest, which needs far less, or keep fewer features with --max-features.",
                setting="method",
            )
        # A row has one slack for each level of the branch that its path reaches.
        places, labels = self.labels_below[branch.columns].nonzero()
        levels = self.tree.depths[branch.columns] - self.tree.depths[branch.columns[0]]
        columns = np.full((n_nodes, levels.max() + 1), -1, np.int32)
        columns[labels, levels[places]] = len(branch.joints) + places
        loss = Loss(margin.constraints, panels, columns, self.label_costs, self.held_out)
        with_keys = self.settings.solver == "dual"
        statistics = blocks.run(GatherStatistics(n_nodes, width, self.held_out, with_keys), {})
        check_row_length(math.sqrt(statistics.mean_squares.sum()))
        penalty = Penalty.ridge(np.ones(len(tree)))
        return Problem(loss, penalty, statistics, threads, self.settings.seed)

    def _keyed(
        self, branch: Branch, problem: Problem, blocks: Blocks, state: State | None
    ) -> dict[str, np.ndarray]:
        """Name the multipliers as `warm` does, where slacks count from the end of a row's path."""
        parts = [(np.zeros(0, np.uint64), *np.zeros((2, 0), np.int32), np.zeros(0))]
        if state and state.multipliers and not self.held_out:
            labels, slacks = dict(blocks.run(_labels, {})), problem.loss.example_columns.shape[1]
            for shard, part in sorted(state.multipliers.items()):
                rows = part.examples // slacks
                rivals = branch.columns[part.rivals - len(branch.joints)]
                above = self.label_depths[labels[shard][rows]] - self.tree.depths[rivals]
                parts.append((problem.statistics.keys[shard][rows], above, rivals, part.values))
        kinds = {"keys": np.uint64, "slacks": np.uint8, "rivals": np.int32, "values": np.float32}
        columns = zip(kinds.items(), zip(*parts, strict=True), strict=True)
        return {name: np.concatenate(column).astype(kind) for (name, kind), column in columns}


def _labels(block: Block, _: object) -> list[tuple[int, np.ndarray]]:
    return [(number, shard.labels) for batch in block.batches() for number, shard in batch.items()]
