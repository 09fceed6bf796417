"""The machinery of independent tasks, with a solver whose answer is the rows that it was given."""

import shutil
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest

from hotdist.errors import InputError
from hotdist.execution import InlineRunner, WorkerResources
from hotdist.settings.training import TrainSettings
from hotdist.solvers.rounds import Bounds
from hotdist.training.checkpoints import Progress, with_stored_defaults
from hotdist.training.loaded_rows import load_rows
from hotdist.training.plan import FitPlan
from hotdist.training.result import Solution
from hotdist.training.shards import MappedShards, fit_input_map
from hotdist.training.subproblems import FitRequest, Split, Subproblem
from hotdist.training.tasks import schedule_tasks, solve_as_tasks
from tests.training.problems import random_sample

SAMPLE = random_sample(0, rows=600, features=20, nodes=12)
DATA = SAMPLE.data(shards=20)
SOURCE = MappedShards(DATA, fit_input_map(DATA, TrainSettings(), InlineRunner()))
LABELS = [None, *(np.array([node, node + 1]) for node in range(1, 11))]
SUBPROBLEMS = [Subproblem(f"s{i}", x, 2e6 - i, 1000, None, 0) for i, x in enumerate(LABELS)]
FIXTURE = Path(__file__).parents[1] / "fixtures/checkpoint-v2-tasks"


def describe(shard):
    return list(zip(shard.keys.tolist(), shard.rows.to_csr(21).sum(axis=1).tolist(), strict=True))


def describe_block(block, _):
    return [row for batch in block.batches() for x in batch.values() for row in describe(x)]


@dataclass
class Echo:
    seen: list = field(default_factory=list)
    rounds: int = 1

    def solve(self, subproblem, shard, features):
        return self.answer(subproblem.name, describe(shard))

    def solve_in_rounds(self, subproblem, blocks):
        return self.answer(f"{subproblem.name} in rounds", sorted(blocks.run(describe_block, {})))

    def answer(self, name, rows):
        self.seen.append(name)
        bounds = Bounds(900, len(rows), 0.995 * len(rows))
        return Solution(bounds, {"rows": np.array(rows)}, self.rounds)


class Cramped(InlineRunner):
    def __init__(self, room):
        super().__init__(1)
        self.room = room

    @property
    def workers(self):
        return [WorkerResources(1, 0, int(self.room / 0.65))]


def solve(solver, runner=None, out=None, on_round=None, subproblems=SUBPROBLEMS, **options):
    plan = FitPlan.of(DATA, TrainSettings(**options))
    progress = Progress(plan, out, DATA.fingerprint)
    if out:
        progress.begin(resume=True, overwrite=False)
    with (
        load_rows(DATA, plan, runner or InlineRunner(1)) as loaded,
        progress.running(SOURCE.input_map),
    ):
        request = FitRequest(loaded, plan, None, None, on_round, progress)
        solutions, bounds = solve_as_tasks(request, Split(subproblems, solver, lambda *x: x))
    return [solutions.get(each) for each in subproblems], bounds


def check(solutions, bounds):
    for labels, solution in zip(LABELS, solutions, strict=True):
        rows = np.arange(600) if labels is None else np.flatnonzero(np.isin(SAMPLE.labels, labels))
        expected = np.column_stack([rows, SAMPLE.features.sum(axis=1)[rows] + 1])
        np.testing.assert_allclose(solution.arrays["rows"], expected, atol=1e-5)
    total = sum(len(each.arrays["rows"]) for each in solutions)
    assert (bounds.at_zero, bounds.upper, bounds.lower) == pytest.approx(
        (9900, total, 0.995 * total)
    )


def interrupt(out, at=4, solver=None, **options):
    def stop(played):
        if played.round == at:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt, match="of 11 subproblems; run again with --resume"):
        solve(solver or Echo(), out=out, on_round=stop, **options)


@pytest.mark.parametrize(("share", "in_rounds"), [(9, [0]), (1.3, [0, 1]), (0.1, [11])])
def test_each_subproblem_gets_its_own_rows_whatever_the_memory(share, in_rounds):
    solver = Echo()
    check(*solve(solver, Cramped(share * sum(SOURCE.shard_bytes))))
    assert sum("rounds" in name for name in solver.seen) in in_rounds


def test_tasks_on_worker_processes(two_workers):
    check(*solve(Echo(), two_workers))


def test_a_worker_reads_each_shard_once(monkeypatch):
    reads, load = [], MappedShards._load
    monkeypatch.setattr(MappedShards, "_load", lambda *x: reads.append(x[1]) or load(*x))
    solve(Echo(), InlineRunner(3))
    assert sorted(reads) == list(range(20))


def test_tasks_are_packed_to_a_like_cost_and_the_costliest_go_first():
    costs = np.random.default_rng(0).lognormal(12, 1.5, 5000)
    many = [Subproblem(str(i), LABELS[1], cost, 1, None, 0) for i, cost in enumerate(costs)]
    plan = schedule_tasks(many, SOURCE, [WorkerResources(2, 0, 10**9)] * 4, None)
    assert sorted(int(each.name) for task in plan.tasks for each in task) == list(range(5000))
    loads = np.zeros(8)
    for task in plan.tasks:
        loads[loads.argmin()] += sum(each.work for each in task)
    assert len(plan.tasks) < 200
    assert loads.max() < 1.05 * loads.mean()


def test_fewer_tasks_run_at_once_where_memory_is_short():
    large = [Subproblem(str(i), None, 1e9, 1, None, 300_000_000) for i in range(9)]
    plan = schedule_tasks(large, SOURCE, [WorkerResources(8, 0, 10**9)], None)
    assert (plan.threads, plan.keeps_rows, plan.in_rounds) == (2, True, [])


def test_progress_counts_tasks_and_a_stop_leaves_true_bounds():
    seen = []
    solutions, bounds = solve(Echo(), on_round=lambda x: seen.append(x) or np.int64(x.round) == 3)
    assert [(each.round, each.tasks) for each in seen] == [(1, 11), (2, 11), (3, 11)]
    assert seen[0].seconds_left == pytest.approx(10 * seen[0].seconds, rel=1e-3)
    assert solutions[3:] == [None] * 8
    assert bounds.upper == 8000 + sum(each.bounds.upper for each in solutions[:3])


def test_resume_keeps_the_finished_tasks_of_every_earlier_run(tmp_path):
    interrupt(tmp_path / "model", 4)
    interrupt(tmp_path / "model", 2, checkpoint_seconds=0)
    check(*solve(solver := Echo(), out=tmp_path / "model"))
    assert solver.seen == [f"s{i}" for i in range(6, 11)]


def test_a_damaged_file_costs_only_its_own_tasks(tmp_path, caplog):
    interrupt(tmp_path / "model", checkpoint_seconds=0)
    damaged = tmp_path / "model.checkpoints/tasks-000000002.npz"
    damaged.write_bytes(damaged.read_bytes()[:500])
    check(*solve(solver := Echo(), out=tmp_path / "model"))
    assert solver.seen == [f"s{i}" for i in [1, *range(4, 11)]]
    assert "is damaged" in caplog.text


@pytest.mark.parametrize(
    ("options", "solved"),
    [
        ({"tol": 0.1}, 7),
        ({"tol": 1e-3, "max_rounds": 5}, 7),
        ({"tol": 1e-3, "max_rounds": 50}, 11),
        ({"tol": 1e-4, "max_rounds": 5}, 11),
        ({"tol": 0.1, "prune": 0.5}, 11),
        ({"tol": 0.1, "subproblems": SUBPROBLEMS[:-1]}, 10),
    ],
)
def test_resume_solves_again_what_no_longer_suffices(tmp_path, options, solved):
    interrupt(tmp_path / "model", solver=Echo(rounds=5), tol=1e-3, max_rounds=5)
    solve(solver := Echo(), out=tmp_path / "model", **options)
    assert len(solver.seen) == solved


def test_finished_tasks_of_another_problem_are_refused(tmp_path):
    interrupt(tmp_path / "model")
    with pytest.raises(InputError, match="other settings: C"):
        solve(Echo(), out=tmp_path / "model", C=7)
    with pytest.raises(InputError, match="unfinished run"):
        SAMPLE.train(tmp_path / "model")


def test_stored_tasks_of_format_2_still_resume(tmp_path):
    shutil.copytree(FIXTURE, tmp_path / "model.checkpoints")
    former = with_stored_defaults(TrainSettings(), tmp_path / "model").model_dump(
        exclude_unset=True
    )
    check(*solve(solver := Echo(), out=tmp_path / "model", **former))
    assert solver.seen == [f"s{i}" for i in range(2, 11)]
