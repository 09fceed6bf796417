"""The files in `<model>.checkpoints/`, which are NumPy archives. docs/cluster.md describes them."""

import hashlib
import io
import json
import logging
import re
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from typing import Any, TypeVar

import numpy as np

from hotdist import storage
from hotdist.errors import InputError
from hotdist.kernels.layout import Multipliers
from hotdist.kernels.panels import PackedWeights, Panels
from hotdist.model.input_map import InputMap
from hotdist.solvers.problem import MISFIT, State
from hotdist.solvers.rounds import Bounds, Round, StoppingRule
from hotdist.training.plan import FitPlan
from hotdist.training.subproblems import Solution
from hotdist.upgrade.checkpoint import VERSION, upgrade_checkpoint

logger = logging.getLogger(__name__)

FORMAT = "hotdist-checkpoint"
SUFFIX = ".checkpoints"
_ROUNDS_KEPT = 2
# These say how far and how fast to go, and leave the problem as it is.
_FREE_SETTINGS = {
    *("tol", "absolute_gap", "max_rounds", "prune", "calibrate", "set_metric"),
    *("threads", "blocks", "checkpoint_seconds"),
}
_MULTIPLIER_KEYS = ("examples", "rivals", "values")

Header = dict[str, Any]
Arrays = dict[str, np.ndarray]
Stored = TypeVar("Stored")


@dataclass(frozen=True)
class StoredRound:
    """A solver's `State` as a file holds it, before the rows are there to lay out its weights."""

    full_panels: np.ndarray  # with the rows, these give the layout of `best`
    bounds: Bounds
    best: np.ndarray
    best_signs: np.ndarray
    multipliers: dict[int, Multipliers]
    own: Arrays

    def state(self, panels: Panels) -> State:
        best = PackedWeights.zeros(panels)
        if best.data.shape != self.best.shape:
            raise InputError(MISFIT)
        best.data[:] = self.best
        return State(self.bounds, best, self.best_signs, self.multipliers, self.own)


@dataclass(frozen=True)
class StoredTasks:
    """The subproblems that were solved since the file before, and what they were solved for."""

    split: str  # a digest of all the fit's subproblems
    prune: float | None
    rule: StoppingRule
    solutions: dict[str, Solution]  # by their subproblems' names


class Checkpoints:
    """The checkpoints of one model. `begin` reads them, and `Progress` decides when to write."""

    def __init__(self, out: storage.Location, fingerprint: str, plan: FitPlan) -> None:
        self.folder = storage.absolute(out) + SUFFIX
        self.shown = storage.redact(out).rstrip("/") + SUFFIX
        self.fingerprint = fingerprint  # of the data
        self.plan = plan
        self.last_round: StoredRound | None = None
        self.finished: list[StoredTasks] = []
        # Fitted again, a kernel's map could differ from the stored one, and void the bounds.
        self.input_map: InputMap | None = None

    def begin(self, resume: bool, overwrite: bool) -> None:
        """Read the checkpoints to go on from, or see that none is in the way.

        A run that names no --averaging takes that of its checkpoint, so `plan` may change.
        """
        rounds, tasks = self._names("round"), self._names("tasks")
        if resume:
            self.last_round = next(self._read(rounds[::-1], self._decode_round), None)
            self.finished = list(self._read(tasks, _decode_tasks))
            if self.last_round:
                logger.info("Resuming from round %s.", f"{self.last_round.bounds.rounds:,}")
            elif not self.finished:
                logger.info("There is no checkpoint in %s, so training starts.", self.shown)
        elif rounds or tasks:
            if not overwrite:
                raise InputError(
                    f"{self.shown} holds an unfinished run. Pass --resume to go on with it, or "
                    "--overwrite to start afresh."
                )
            self.clear()

    def clear(self) -> None:
        storage.remove_own(self.folder, r"(round|tasks)-\d+\.npz")

    def write_round(self, input_map: InputMap, state: State) -> None:
        """Store a solver's state, and remove all but the last of the earlier ones."""
        bounds = state.bounds
        arrays = {
            "bounds": np.array([bounds.start, bounds.upper, bounds.lower]),
            "history": np.array(bounds.history, float).reshape(-1, len(Round._fields)),
            "best": state.best.data,
            "best_signs": state.best_signs,
            "full_panels": state.best.panels.full,
            **{f"solver/{name}": array for name, array in state.own.items()},
        }
        for shard, multipliers in state.multipliers.items():
            for key, array in zip(_MULTIPLIER_KEYS, multipliers, strict=True):
                arrays[f"{key}/{shard}"] = array
        name = f"round-{bounds.rounds:09}.npz"
        self._write(name, input_map, {}, arrays)
        for old in [each for each in self._names("round") if each <= name][:-_ROUNDS_KEPT]:
            storage.remove(storage.join(self.folder, old))

    def write_tasks(self, input_map: InputMap, tasks: StoredTasks) -> None:
        """Add a file of solutions."""
        entries = []
        arrays: Arrays = {}
        for place, (name, solution) in enumerate(tasks.solutions.items()):
            bounds = solution.bounds.start, solution.bounds.upper, solution.bounds.lower
            entries.append([name, bounds, solution.rounds, list(solution.arrays)])
            arrays |= {f"{place}/{key}": array for key, array in solution.arrays.items()}
        header = vars(tasks) | {"rule": asdict(tasks.rule), "solutions": entries}
        last = max((int(re.sub(r"\D", "", name)) for name in self._names("tasks")), default=0)
        self._write(f"tasks-{last + 1:09}.npz", input_map, header, arrays)

    def _names(self, kind: str) -> list[str]:
        names = storage.list_names(self.folder)
        return [name for name in names if re.fullmatch(rf"{kind}-\d{{9}}\.npz", name)]

    def _write(self, name: str, input_map: InputMap, header: Header, arrays: Arrays) -> None:
        common = {
            "format": FORMAT,
            "version": VERSION,
            "data": self.fingerprint,
            "settings": self.plan.settings.model_dump(mode="json", exclude=_FREE_SETTINGS),
            "k": _digest_of_own_k(self.plan),
        }
        members: dict[str, Any] = {
            "header": np.frombuffer(json.dumps(common | header).encode(), np.uint8),
            **arrays,
            **{f"input_map/{key}": array for key, array in input_map.to_arrays().items()},
        }
        with storage.writing(storage.join(self.folder, name)) as file:
            np.savez(file, **members)

    def _read(
        self, names: list[str], decode: Callable[[Header, Arrays], Stored]
    ) -> Iterator[Stored]:
        """Yield what each file holds. Skip a damaged one, and refuse one of another problem."""
        for name in names:
            content = storage.read_bytes(storage.join(self.folder, name))
            try:
                with np.load(io.BytesIO(content), allow_pickle=False) as archive:
                    arrays = dict(archive)
                header = json.loads(arrays["header"].tobytes())
                refusal = self._refusal(header)
                if not refusal:
                    upgrade_checkpoint(header, arrays)
                    stored = decode(header, arrays)
                    self.input_map = InputMap.from_arrays(_within("input_map", arrays))
                    if self._takes_stored_averaging:
                        averaging = header["settings"]["averaging"]
                        self.plan = self.plan.with_settings(averaging=averaging)
            except Exception:  # zipfile, json and NumPy each raise several types for damage
                shown = f"{self.shown}/{name}"
                logger.warning("The checkpoint %s is damaged, so it is skipped.", shown)
                continue
            if refusal:
                raise InputError(f"The checkpoint in {self.shown} {refusal}")
            yield stored

    @property
    def _takes_stored_averaging(self) -> bool:
        settings = self.plan.settings
        return settings.solver == "rda" and "averaging" not in settings.model_fields_set

    def _refusal(self, header: Header) -> str | None:
        """Say why this run cannot go on from a file, if it cannot."""
        if header["version"] > VERSION:
            return f"has format version {header['version']}. Upgrade hotdist."
        remedy = "Resume with the same, or start afresh with --overwrite in place of --resume."
        if header["data"] != self.fingerprint:
            return f"was made from other data. {remedy}"
        now = self.plan.settings.model_dump(mode="json")
        for name, value in header["settings"].items():
            if name == "averaging" and (now["solver"] != "rda" or self._takes_stored_averaging):
                continue
            if now[name] != value:
                return f"was made with other settings: {name} = {value}, not {now[name]}. {remedy}"
        if header["k"] != _digest_of_own_k(self.plan):
            return f"was made with another k. {remedy}"
        return None

    def _decode_round(self, _: Header, arrays: Arrays) -> StoredRound:
        # Filling arrays of the right size and type rejects stored ones that kernels would misread.
        objective = self.plan.objective
        full_panels = np.empty(len(objective.margin.panel_starts) - 1, bool)
        full_panels[:] = arrays["full_panels"]
        signs = np.empty(len(objective.penalty.ancestors))
        signs[:] = np.clip(arrays["best_signs"], -1, 1)
        history = [Round(int(number), *rest) for number, *rest in arrays["history"].tolist()]
        start, upper, lower = arrays["bounds"].tolist()
        bounds = Bounds(start, upper, lower, history)
        multipliers = {
            int(shard): Multipliers(
                examples.astype(np.int32),
                arrays[f"rivals/{shard}"].astype(np.int32).reshape(len(examples)),
                arrays[f"values/{shard}"].astype(float).reshape(len(examples)),
            )
            for shard, examples in _within("examples", arrays).items()
        }
        own = _within("solver", arrays)
        return StoredRound(full_panels, bounds, arrays["best"], signs, multipliers, own)


def _decode_tasks(header: Header, arrays: Arrays) -> StoredTasks:
    solutions = {}
    for place, (name, bounds, rounds, keys) in enumerate(header["solutions"]):
        own = {key: arrays[f"{place}/{key}"] for key in keys}
        solutions[name] = Solution(Bounds(*bounds), own, rounds)
    return StoredTasks(header["split"], header["prune"], StoppingRule(**header["rule"]), solutions)


def _within(folder: str, arrays: Arrays) -> Arrays:
    """Return the arrays in a folder of the archive, by their names there."""
    prefix = f"{folder}/"
    return {name.removeprefix(prefix): arrays[name] for name in arrays if name.startswith(prefix)}


def _digest_of_own_k(plan: FitPlan) -> str | None:
    transfer = plan.objective.transfer
    if not transfer.is_own:
        return None
    entries = np.concatenate([transfer.penalty.diagonal, transfer.penalty.absolute])
    return hashlib.sha256(entries.astype("<f8").tobytes()).hexdigest()
