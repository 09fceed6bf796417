"""The solutions of finished subproblems, stored now and then so that --resume keeps them."""

import hashlib
import logging
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from hotdist.model.input_map import InputMap
from hotdist.solvers.rounds import Bounds, StoppingRule
from hotdist.training.checkpoints import Checkpoints, Storing
from hotdist.training.spill import Spill
from hotdist.training.subproblems import Solution, Subproblem

logger = logging.getLogger(__name__)


class FinishedTasks(Storing):
    """Each file has what was finished since the one before, so nothing is written twice."""

    def __init__(
        self,
        checkpoints: Checkpoints | None,
        input_map: InputMap,
        subproblems: Sequence[Subproblem],
        rule: StoppingRule,
    ) -> None:
        super().__init__(checkpoints, input_map)
        self.solutions: dict[Subproblem, Solution] = {}
        self._unstored: dict[Subproblem, Solution] = {}
        self._rule, self._count, self._spill = rule, len(subproblems), Spill()
        if not checkpoints:
            return
        self._terms = {"split": _digest(subproblems), "prune": checkpoints.plan.settings.prune}
        named = {each.name: each for each in subproblems}
        for header, arrays in checkpoints.finished:
            if all(header[name] == value for name, value in self._terms.items()):
                kept = self._decode(header, arrays)
                self.solutions |= {named[name]: solution for name, solution in kept.items()}
        if checkpoints.finished:
            logger.info("Resuming with %s solved.", self._describe())

    def add(self, solved: dict[Subproblem, Solution]) -> None:
        solved = {each: self._spill.keep(solution) for each, solution in solved.items()}
        self.solutions |= solved
        self._unstored |= solved
        self.store_if_due()

    def _describe(self) -> str:
        return f"{len(self.solutions):,} of {self._count:,} subproblems"

    def _write(self, checkpoints: Checkpoints) -> str | None:
        if self._unstored:
            entries = []
            arrays: dict[str, np.ndarray] = {}
            for place, (each, found) in enumerate(self._unstored.items()):
                figures = found.bounds.start, found.bounds.upper, found.bounds.lower
                entries.append([each.name, figures, found.rounds, list(found.arrays)])
                arrays |= {f"{place}/{name}": part for name, part in found.arrays.items()}
            header = {**self._terms, "rule": asdict(self._rule), "solutions": entries}
            checkpoints.write_tasks(self.input_map, header, arrays)
            self._unstored = {}
        if not self.solutions:
            return None
        return (
            f"The checkpoint {checkpoints.shown} holds {self._describe()}; run again with "
            "--resume to go on from it."
        )

    def _decode(self, header: dict[str, Any], arrays: dict[str, np.ndarray]) -> dict[str, Solution]:
        """Leave out what the rule now asks more of."""
        then, now, kept = StoppingRule(**header["rule"]), self._rule, {}
        same_aim = (then.tol, then.absolute_gap) == (now.tol, now.absolute_gap)
        for place, (name, figures, rounds, parts) in enumerate(header["solutions"]):
            bounds, cut_short = Bounds(*figures), then.max_rounds <= rounds < now.max_rounds
            if (same_aim and not cut_short) or (now.absolute_gap is None and now.is_met(bounds)):
                kept[name] = Solution(bounds, {x: arrays[f"{place}/{x}"] for x in parts}, rounds)
        return kept


def _digest(subproblems: Sequence[Subproblem]) -> str:
    """Solutions of another split of the problem would void the bounds."""
    digest = hashlib.sha256()
    for each in subproblems:
        digest.update(each.name.encode() + b"\0")
        digest.update(b"all" if each.labels is None else each.labels.astype("<i4").tobytes())
    return digest.hexdigest()
