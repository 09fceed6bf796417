"""Let the workers write a large one-vs-rest fit into the parts of its model.

A task stores the weights that it has solved, and returns where they are. A panel whose classifiers
were solved by several tasks is then merged by one more.
"""

import logging
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from hotdist import storage
from hotdist.errors import ClusterError, StorageError
from hotdist.execution import Runner
from hotdist.lazy_sparse import SparseRows
from hotdist.model.parts import (
    UNFINISHED,
    PartError,
    PartWeights,
    StoredPanel,
    mark_unfinished,
    write_part,
)
from hotdist.model.weights import PanelWeights, Run
from hotdist.training.result import Solution

logger = logging.getLogger(__name__)

MOST_IN_ONE_FILE = 256_000_000  # bytes of weights
_BYTES_PER_PART = 32_000_000  # a task holds about this much before it writes

Solved = tuple[range, Solution]  # some classifiers of one panel, and their weights


@dataclass(frozen=True, eq=False)
class PanelJoiner:
    """Makes panels of solutions. With no `folder`, they all travel to the coordinator."""

    panel_starts: np.ndarray
    width: int
    n_dense: int
    folder: str | None = None

    def writing_to(self, folder: str, runner: Runner) -> "PanelJoiner":
        """Return a copy that writes in a folder, unless the workers cannot."""
        mark_unfinished(folder)
        try:
            next(runner.map(_rewrite, [storage.join(folder, UNFINISHED)]))
        except (StorageError, ClusterError) as error:
            logger.warning(
                "The workers cannot write beside the model, so this process gathers its weights "
                "in memory. %s",
                error,
            )
            return self
        return replace(self, folder=folder)

    def keep(self, solved: Iterable[Solved]) -> list[Solution]:
        """Store solutions as they come, and return them without their arrays."""
        if not self.folder:
            return [solution for _, solution in solved]
        kept: list[Solution] = []
        # What is yet to be merged has parts of its own, which can be removed afterwards.
        waiting: dict[bool, dict[int, PanelWeights]] = {False: {}, True: {}}

        def write(panels: dict[int, PanelWeights]) -> None:
            for place, stored in zip(panels, self._write([*panels.values()]), strict=True):
                kept[place] = replace(kept[place], stored=stored)
            panels.clear()

        for classifiers, solution in solved:
            panels = waiting[self._is_whole(classifiers)]
            panels[len(kept)] = self._gather(classifiers, [(classifiers, solution)])
            kept.append(replace(solution, arrays={}))
            if sum(each.nbytes for each in panels.values()) >= _BYTES_PER_PART:
                write(panels)
        for panels in filter(None, waiting.values()):
            write(panels)
        return kept

    def lost(self, solutions: Mapping[str, Solution], runner: Runner) -> set[str]:
        """Name those of a checkpoint's solutions whose parts are missing or damaged."""
        stored = {name: each.stored for name, each in solutions.items() if each.stored}
        if not self.folder:
            return set(stored)
        by_part: dict[str, list[StoredPanel]] = {}
        for each in stored.values():
            by_part.setdefault(each.part, []).append(each)
        is_whole = runner.map(self._can_read, list(by_part.values()))
        damaged = {part for part, whole in zip(by_part, is_whole, strict=True) if not whole}
        if damaged:
            logger.warning("Parts that are gone or damaged are solved again: %d.", len(damaged))
        return {name for name, each in stored.items() if each.part in damaged}

    def join(self, solved: list[Solved], runner: Runner) -> PanelWeights | PartWeights:
        """Return all the weights, and empty the list. Unsolved classifiers have none."""
        if not self.folder or sum(each.nbytes for _, each in solved) <= MOST_IN_ONE_FILE:
            runs = self._runs(solved, 0)
            solved.clear()
            return PanelWeights.from_runs(self.panel_starts, self.width, self.n_dense, runs)
        by_panel: list[list[Solved]] = [[] for _ in self.panel_starts[1:]]
        for each in solved:
            by_panel[self._panel_of(each[0])].append(each)
        stored = {
            panel: own[0][1].stored
            for panel, own in enumerate(by_panel)
            if own and own[0][1].stored and self._is_whole(own[0][0])
        }
        left = [(panel, own) for panel, own in enumerate(by_panel) if panel not in stored]
        stored |= zip((panel for panel, _ in left), runner.map(self._merge, left), strict=True)
        weights = self._weights([stored[panel] for panel in sorted(stored)])
        weights.hold(fetch=False)
        return weights

    def _panel_of(self, classifiers: range) -> int:
        return int(self.panel_starts.searchsorted(classifiers.start, "right")) - 1

    def _classifiers(self, panel: int) -> range:
        return range(*self.panel_starts[panel : panel + 2])

    def _is_whole(self, classifiers: range) -> bool:
        return classifiers == self._classifiers(self._panel_of(classifiers))

    def _merge(self, job: tuple[int, list[Solved]]) -> StoredPanel:
        return self._write([self._gather(self._classifiers(job[0]), job[1])])[0]

    def _gather(self, classifiers: range, solved: list[Solved]) -> PanelWeights:
        starts, runs = np.array([0, len(classifiers)]), self._runs(solved, classifiers.start)
        return PanelWeights.from_runs(starts, self.width, self.n_dense, runs)

    def _runs(self, solved: list[Solved], first: int) -> list[Run]:
        """Return the weights of solutions, with their classifiers counted from `first`."""
        runs, stored = [], []
        for classifiers, solution in solved:
            if solution.stored:
                stored.append((classifiers.start - first, solution.stored))
            else:
                rows = SparseRows(*(solution.arrays[name] for name in SparseRows._fields))
                runs.append(Run(classifiers.start - first, solution.arrays["support"], rows))
        weights = self._weights([each for _, each in stored])
        for number, (start, _) in enumerate(stored):
            with weights.using(number) as panel:
                runs.append(Run(start, panel.supports.indices, panel.rows, panel.dense))
        return runs

    def _weights(self, panels: list[StoredPanel]) -> PartWeights:
        return PartWeights(self.folder or "", panels, self.width, self.n_dense)

    def _can_read(self, panels: list[StoredPanel]) -> bool:
        with suppress(PartError):
            self._weights(panels).check_all()
            return True
        return False

    def _write(self, panels: list[PanelWeights]) -> list[StoredPanel]:
        assert self.folder
        _require_open(storage.join(self.folder, UNFINISHED))
        return write_part(self.folder, panels)


def _require_open(marker: str) -> None:
    """Stop a task that has outlived its fit, or that sees another disk."""
    if not storage.exists(marker):
        raise StorageError(
            f"{storage.redact(marker)} is not there. Every machine must mount that folder at the "
            "same path, and only one run may train a model at a time."
        )


def _rewrite(marker: str) -> None:
    _require_open(marker)
    storage.write_bytes(marker, storage.read_bytes(marker))
