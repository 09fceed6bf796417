"""A training run in a process of its own, which stops after each round until it is told to go on.

So a fault can be aimed at the loading, at a given round or at the save, however busy the machine.
"""

import logging
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from benchmarks.testbed import Testbed
from hotdist import connect, storage, train
from hotdist.storage import writing
from hotdist.training import one_vs_rest, parts, per_node, tasks
from hotdist.training.tasks import Schedule, schedule_tasks, solve_task

HANG_SECONDS = 120
TASK_SECONDS = 0.3


class PacedRun:
    """`report` is the last thing that the run said: its stage, and after a round its bounds."""

    def __init__(self, bed: Testbed, log: Path, cluster: dict[str, Any], **train: Any) -> None:
        self.pipe, theirs = Pipe()
        with theirs:
            where = {"scheduler": bed.address, **cluster}
            self.process = bed.fork(_run, theirs, where, train, log=log)
        self.report: dict[str, Any] = {"stage": "starting"}
        self.is_waiting = False

    @property
    def has_ended(self) -> bool:
        return self.report["stage"] in ("saved", "ended", "hung")

    def release(self) -> None:
        if self.is_waiting:
            with suppress(OSError):  # it was killed after its last report
                self.pipe.send(None)
            self.is_waiting = False

    def step(self) -> dict[str, Any]:
        """Let the run reach its next stop."""
        self.release()
        try:
            self.report = self.pipe.recv() if self.pipe.poll(HANG_SECONDS) else {"stage": "hung"}
        except (EOFError, OSError):
            self.report = {"stage": "ended"}
        self.is_waiting = not self.has_ended
        return self.report


def _run(pipe: Connection, where: dict[str, Any], options: dict[str, Any]) -> None:
    def stop_at(stage: str, **facts: Any) -> None:
        pipe.send({"stage": stage, **facts})
        pipe.recv()

    def on_round(played: Any) -> None:
        stop_at("round", **played._asdict(), tasks=getattr(played, "tasks", None))

    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("hotdist").setLevel(logging.DEBUG)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    _act_as_a_large_problem(in_rounds=int(options.get("method") == "one-vs-rest"))
    with connect(**where) as cluster:
        stop_at("connected", threads=cluster.slots)
        model = train(cluster=cluster, on_round=on_round, **options)
    facts = {name: model.training[name] for name in ("upper", "lower", "rounds", "converged")}
    pipe.send({"stage": "saved", **facts})


def _act_as_a_large_problem(in_rounds: int) -> None:
    """Make each subproblem a task that lasts, so that a fault finds the workers in the middle."""

    def one_by_one(subproblems: Any, *more: Any) -> Schedule:
        singly = [[each] for each in subproblems[in_rounds:]]
        usual = schedule_tasks(subproblems, *more)
        return replace(usual, tasks=singly, in_rounds=subproblems[:in_rounds])

    per_node.LEAST_BRANCH_WORK = one_vs_rest._NONZEROS_PER_SUBPROBLEM = 0
    per_node._FEW_WEIGHTS, tasks._SUBMITTED_PER_THREAD = 0, 1
    one_vs_rest.MOST_IN_ONE_FILE = parts.MOST_IN_ONE_FILE = 0  # only for a model in tiers
    tasks.schedule_tasks, tasks.solve_task = one_by_one, _solve_slowly


def _solve_slowly(task: Any, solver: Any, joiner: Any, source: Any) -> Any:
    storage.writing = _write_slowly
    if not (joiner and joiner.folder):
        time.sleep(TASK_SECONDS)
    return solve_task(task, solver, joiner, source)


@contextmanager
def _write_slowly(url: str, *more: Any, **options: Any) -> Iterator[Any]:
    """Stay in the middle of writing a part."""
    with writing(url, *more, **options) as file:
        yield file
        if str(url).endswith(".part"):
            time.sleep(TASK_SECONDS)
