"""The one store of a fit's progress: its last whole round, or its finished subproblems."""

import hashlib
import logging
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from hotdist.errors import ClusterError, StorageError
from hotdist.model.input_map import InputMap
from hotdist.solvers.problem import State
from hotdist.solvers.rounds import Bounds, Round, StoppingRule
from hotdist.training.checkpoints import Checkpoints, StoredTasks
from hotdist.training.result import OnRound
from hotdist.training.subproblems import Solution, Subproblem

logger = logging.getLogger(__name__)


class Progress:
    """Reports each round or task to `on_round`, and keeps what it achieved.

    With `checkpoints`, that is stored now and then, and when a failure ends the `with` block.
    """

    def __init__(
        self, checkpoints: Checkpoints | None, input_map: InputMap, on_round: OnRound | None
    ) -> None:
        self.checkpoints = checkpoints
        self.state: State | None = None
        self.solutions: dict[Subproblem, Solution] = {}
        self._input_map = input_map
        self._on_round = on_round
        self._subproblems: Sequence[Subproblem] = ()
        self._unstored: list[Subproblem] = []
        self._stored_at = time.monotonic()

    def resume_tasks(self, subproblems: Sequence[Subproblem]) -> dict[Subproblem, Solution]:
        """Begin a fit of these subproblems, and return the stored solutions that still serve."""
        self._subproblems = subproblems
        if self.checkpoints and self.checkpoints.finished:
            plan, split = self.checkpoints.plan, _digest(subproblems)
            named = {each.name: each for each in subproblems}
            for stored in self.checkpoints.finished:
                if stored.split != split or stored.prune != plan.settings.prune:
                    continue
                for name, solution in stored.solutions.items():
                    if _suffices(solution, stored.rule, plan.rule):
                        self.solutions[named[name]] = solution
            logger.info("Resuming with %s solved.", self._describe_solved())
        return self.solutions

    def end_round(self, played: Round, state: State) -> bool:
        """Keep a solver's state, and tell whether the caller wants the fit to end."""
        self.state = state
        return self._report(played)

    def end_task(self, played: Round, solved: dict[Subproblem, Solution]) -> bool:
        """Keep a task's solutions, and tell whether the caller wants the fit to end."""
        for each, solution in solved.items():
            # Arrays that came in one message share its buffer, and could not be freed one by one.
            arrays = {key: np.require(x, requirements="O") for key, x in solution.arrays.items()}
            self.solutions[each] = replace(solution, arrays=arrays)
        self._unstored += solved
        return self._report(played)

    def _report(self, played: Round) -> bool:
        waited = time.monotonic() - self._stored_at
        if self.checkpoints and waited >= self.checkpoints.plan.settings.checkpoint_seconds:
            self._store()
        return self._on_round is not None and self._on_round(played) is True

    def finish(self, bounds: Bounds) -> dict[Subproblem, Solution]:
        """End the solving, and hand over the solutions, so that the model can take their memory."""
        if self.checkpoints:
            self.checkpoints.finished = []
            if self.checkpoints.plan.rule.ran_out(bounds):
                self._store()  # so that --resume can go on to more rounds
        solved, self.solutions, self._unstored = self.solutions, {}, []
        return {each: solved[each] for each in self._subproblems if each in solved}

    def _store(self) -> None:
        """Write a checkpoint now, or warn that it cannot be done."""
        try:
            self._write()
        except StorageError as error:
            logger.warning("Training goes on without this checkpoint. %s", error)
        self._stored_at = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if not isinstance(error, KeyboardInterrupt | ClusterError | StorageError):
            return
        try:
            if not (stored := self._write()):
                return
            note = f"{stored}; run again with --resume to go on from it."
        except StorageError as failure:
            note = f"No checkpoint could be written. {failure}"
        raise type(error)(f"{error} {note}".strip()) from None

    def _write(self) -> str | None:
        """Store what is new, and say what the checkpoint holds, if anything."""
        checkpoints = self.checkpoints
        if checkpoints is None:
            return None
        if self.state:
            checkpoints.write_round(self._input_map, self.state)
            return f"Round {self.state.bounds.rounds:,} is in the checkpoint {checkpoints.shown}"
        if self._unstored:
            plan = checkpoints.plan
            new = {each.name: self.solutions[each] for each in self._unstored}
            tasks = StoredTasks(_digest(self._subproblems), plan.settings.prune, plan.rule, new)
            checkpoints.write_tasks(self._input_map, tasks)
            self._unstored = []
        if self.solutions:
            return f"The checkpoint {checkpoints.shown} holds {self._describe_solved()}"
        return None

    def _describe_solved(self) -> str:
        return f"{len(self.solutions):,} of {len(self._subproblems):,} subproblems"


def _suffices(solution: Solution, then: StoppingRule, now: StoppingRule) -> bool:
    """Tell whether today's rule asks no more of a solution that was found under an earlier one."""
    same_aim = (then.tol, then.absolute_gap) == (now.tol, now.absolute_gap)
    was_cut_short = then.max_rounds <= solution.rounds < now.max_rounds
    if same_aim and not was_cut_short:
        return True
    return now.absolute_gap is None and now.is_met(solution.bounds)


def _digest(subproblems: Sequence[Subproblem]) -> str:
    """Identify a split. Solutions of another split of the problem would void the bounds."""
    digest = hashlib.sha256()
    for each in subproblems:
        digest.update(each.name.encode() + b"\0")
        digest.update(b"all" if each.labels is None else each.labels.astype("<i4").tobytes())
    return digest.hexdigest()
