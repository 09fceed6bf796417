"""The store of a fit's progress. docs/cluster.md describes its files in `<model>.checkpoints/`."""

import hashlib
import io
import json
import logging
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from typing import Any, TypeVar

import numpy as np

from hotdist import storage
from hotdist.errors import ClusterError, InputError, StorageError
from hotdist.kernels.layout import Multipliers
from hotdist.kernels.panels import PackedWeights, Panels
from hotdist.model.archive import into, out_of
from hotdist.model.input_map import InputMap
from hotdist.model.parts import StoredPanel
from hotdist.settings.training import TrainSettings
from hotdist.solvers.problem import MISFIT, State
from hotdist.solvers.rounds import Bounds, Round, StoppingRule
from hotdist.training.plan import FitPlan
from hotdist.training.result import Solution
from hotdist.upgrade.checkpoint import VERSION, Arrays, Header, former_defaults, upgrade_checkpoint

logger = logging.getLogger(__name__)

FORMAT = "hotdist-checkpoint"
SUFFIX = ".checkpoints"
_FILE = re.compile(r"(round|tasks)-\d+\.npz")
_ROUNDS_KEPT = 2
# These say how far and how fast to go, and leave the problem as it is.
_FREE_SETTINGS = {"tol", "absolute_gap", "max_rounds", "prune", "calibrate", "set_metric"}
_FREE_SETTINGS |= {"threads", "blocks", "checkpoint_seconds"}
_MULTIPLIER_KEYS = ("examples", "rivals", "values")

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


class Progress:
    """What a fit has achieved: its last whole round, or its finished subproblems.

    With `out`, the address of the model, that is stored beside it now and then, and when a failure
    ends the fit. `fingerprint` is that of the data.
    """

    def __init__(
        self, plan: FitPlan, out: storage.Location | None = None, fingerprint: str = ""
    ) -> None:
        self.plan = plan
        self._fingerprint = fingerprint
        self._folder = "" if out is None else storage.absolute(out) + SUFFIX
        self._shown = "" if out is None else storage.redact(out).rstrip("/") + SUFFIX
        # Of an earlier run. Fitted again, a kernel's map could differ, and void the bounds.
        self.input_map: InputMap | None = None
        self.stored_round: StoredRound | None = None
        self.stored_tasks: list[tuple[Header, dict[str, Solution]]] = []
        # Of this run. Solutions go by the names of their subproblems.
        self.state: State | None = None  # which coupled.py sets after each round
        self._solutions: dict[str, Solution] = {}
        self._unstored: list[str] = []
        self._split_digest = ""
        self._n_subproblems = 0
        self._stored_at = 0.0

    def begin(self, resume: bool, overwrite: bool) -> None:
        """Read the checkpoints to go on from, or see that none is in the way."""
        rounds, tasks = self._names("round"), self._names("tasks")
        if resume:
            self.stored_round = next(self._read(rounds[::-1], self._decode_round), None)
            self.stored_tasks = list(self._read(tasks, _decode_tasks))
            if self.stored_round:
                logger.info("Resuming from round %s.", f"{self.stored_round.bounds.rounds:,}")
            elif not self.stored_tasks:
                logger.info("There is no checkpoint in %s, so training starts.", self._shown)
        elif rounds or tasks:
            if not overwrite:
                raise InputError(
                    f"{self._shown} holds an unfinished run. Pass --resume to go on with it, or "
                    "--overwrite to start afresh."
                )
            self.clear()

    def clear(self) -> None:
        storage.remove_own(self._folder, _FILE.pattern)

    @contextmanager
    def running(self, input_map: InputMap) -> Iterator[None]:
        """Surround a fit, so that a failure stores its progress and says how to go on."""
        self.input_map = input_map
        self._stored_at = time.monotonic()
        try:
            yield
        except (KeyboardInterrupt, ClusterError, StorageError) as error:
            try:
                stored = self._store()
                note = f"{stored}; run again with --resume to go on from it." if stored else None
            except StorageError as failure:
                note = f"No checkpoint could be written. {failure}"
            if not note:
                raise
            raise type(error)(f"{error} {note}".strip()) from None

    def sufficient_solutions(self, split_digest: str) -> dict[str, Solution]:
        """Return the stored solutions that are of this split, and solved far enough."""
        self._split_digest = split_digest
        return {
            name: solution
            for header, solutions in self.stored_tasks
            if header["split"] == split_digest and header["prune"] == self.plan.settings.prune
            for name, solution in solutions.items()
            if _suffices(solution, StoppingRule(**header["rule"]), self.plan.stopping)
        }

    def resume_tasks(self, solutions: dict[str, Solution], n_subproblems: int) -> None:
        self._solutions, self._n_subproblems = solutions, n_subproblems
        if self.stored_tasks:
            logger.info("Resuming with %s solved.", self._describe_solved())
        self.stored_tasks = []

    def keep_solutions(self, solved: dict[str, Solution]) -> None:
        for name, solution in solved.items():
            # Arrays that came in one message share its buffer, and could not be freed one by one.
            arrays = {key: np.require(x, requirements="O") for key, x in solution.arrays.items()}
            self._solutions[name] = replace(solution, arrays=arrays)
        self._unstored += solved

    def store_if_due(self, at_once: bool = False) -> None:
        if at_once or time.monotonic() - self._stored_at >= self.plan.settings.checkpoint_seconds:
            try:
                self._store()
            except StorageError as error:
                logger.warning("Training goes on without this checkpoint. %s", error)
            self._stored_at = time.monotonic()

    def finish(self, bounds: Bounds) -> dict[str, Solution]:
        """End the solving, and hand over the solutions, so that the model can take their memory."""
        # So that --resume can go on to more rounds, or to merging the parts.
        if self.plan.stopping.ran_out(bounds) or any(x.stored for x in self._solutions.values()):
            self.store_if_due(at_once=True)
        solutions, self._solutions, self._unstored = self._solutions, {}, []
        return solutions

    def _store(self) -> str | None:
        """Write what is new, and say what the checkpoint holds, if anything."""
        if not self._folder:
            return None
        if self.state:
            self._write_round(self.state)
            return f"Round {self.state.bounds.rounds:,} is in the checkpoint {self._shown}"
        if self._unstored:
            self._write_tasks()
        if self._solutions:
            return f"The checkpoint {self._shown} holds {self._describe_solved()}"
        return None

    def _describe_solved(self) -> str:
        return f"{len(self._solutions):,} of {self._n_subproblems:,} subproblems"

    def _write_round(self, state: State) -> None:
        """Store a solver's state, and remove all but the last of the earlier ones."""
        bounds = state.bounds
        arrays = {
            "bounds": np.array([bounds.at_zero, bounds.upper, bounds.lower]),
            "history": np.array(bounds.history, float).reshape(-1, len(Round._fields)),
            "best": state.best.data,
            "best_signs": state.best_signs,
            "full_panels": state.best.panels.full,
            **into("solver", state.own),
        }
        for shard, multipliers in state.multipliers.items():
            for key, array in zip(_MULTIPLIER_KEYS, multipliers, strict=True):
                arrays[f"{key}/{shard}"] = array
        name = f"round-{bounds.rounds:09}.npz"
        self._write(name, {}, arrays)
        for old in [each for each in self._names("round") if each <= name][:-_ROUNDS_KEPT]:
            storage.remove(storage.join(self._folder, old))

    def _write_tasks(self) -> None:
        """Add a file with the solutions that came since the one before."""
        entries = []
        arrays: Arrays = {}
        for place, name in enumerate(self._unstored):
            solution = self._solutions[name]
            bounds = solution.bounds.at_zero, solution.bounds.upper, solution.bounds.lower
            entries.append([name, bounds, solution.rounds, list(solution.arrays)])
            arrays |= into(str(place), solution.arrays)
        header = {
            "split": self._split_digest,
            "prune": self.plan.settings.prune,
            "rule": asdict(self.plan.stopping),
            "solutions": entries,
            "stored": {name: x for name in self._unstored if (x := self._solutions[name].stored)},
        }
        last = max((int(re.sub(r"\D", "", name)) for name in self._names("tasks")), default=0)
        self._write(f"tasks-{last + 1:09}.npz", header, arrays)
        self._unstored = []

    def _names(self, kind: str) -> list[str]:
        names = storage.list_names(self._folder)
        return [name for name in names if re.fullmatch(rf"{kind}-\d{{9}}\.npz", name)]

    def _write(self, name: str, header: Header, arrays: Arrays) -> None:
        assert self.input_map
        common = {
            "format": FORMAT,
            "version": VERSION,
            "data": self._fingerprint,
            "settings": self.plan.settings.model_dump(mode="json", exclude=_FREE_SETTINGS),
            "k": _digest_of_own_k(self.plan),
        }
        members: dict[str, Any] = {
            "header": np.frombuffer(json.dumps(common | header).encode(), np.uint8),
            **arrays,
            **into("input_map", self.input_map.to_arrays()),
        }
        with storage.writing(storage.join(self._folder, name)) as file:
            np.savez(file, **members)

    def _read(
        self, names: list[str], decode: Callable[[Header, Arrays], Stored]
    ) -> Iterator[Stored]:
        """Yield what each file holds. Skip a damaged one, and refuse one of another problem."""
        for name in names:
            content = storage.read_bytes(storage.join(self._folder, name))
            try:
                with np.load(io.BytesIO(content), allow_pickle=False) as archive:
                    arrays = dict(archive)
                header = json.loads(arrays["header"].tobytes())
                refusal = self._refusal(header)
                if not refusal:
                    upgrade_checkpoint(header, arrays)
                    stored = decode(header, arrays)
                    self.input_map = InputMap.from_arrays(out_of("input_map", arrays))
            except MemoryError:
                raise
            except Exception:  # zipfile, json and NumPy each raise several types for damage
                shown = f"{self._shown}/{name}"
                logger.warning("The checkpoint %s is damaged, so it is skipped.", shown)
                continue
            if refusal:
                raise InputError(f"The checkpoint in {self._shown} {refusal}")
            yield stored

    def _refusal(self, header: Header) -> str | None:
        """Say why this run cannot go on from a file, if it cannot."""
        if header["version"] > VERSION:
            return f"has format version {header['version']}. Upgrade hotdist."
        remedy = "Resume with the same, or start afresh with --overwrite in place of --resume."
        if header["data"] != self._fingerprint:
            if header["version"] < VERSION:
                remedy = f"An earlier release made it, which ingested files otherwise. {remedy}"
            return f"was made from other data. {remedy}"
        now = self.plan.settings.model_dump(mode="json")
        for name, value in header["settings"].items():
            if name == "averaging" and now["solver"] != "rda":
                continue
            if now[name] != value:
                return f"was made with other settings: {name} = {value}, not {now[name]}. {remedy}"
        if header["k"] != _digest_of_own_k(self.plan):
            return f"was made with another k. {remedy}"
        return None

    def _decode_round(self, _: Header, arrays: Arrays) -> StoredRound:
        # Filling arrays of the right size and type rejects stored ones that kernels would misread.
        full_panels = np.empty(len(self.plan.margin.panel_starts) - 1, bool)
        full_panels[:] = arrays["full_panels"]
        signs = np.empty(len(self.plan.transfer.penalty.ancestors))
        signs[:] = np.clip(arrays["best_signs"], -1, 1)
        history = [Round(int(number), *rest) for number, *rest in arrays["history"].tolist()]
        at_zero, upper, lower = arrays["bounds"].tolist()
        bounds = Bounds(at_zero, upper, lower, history)
        multipliers = {
            int(shard): Multipliers(
                examples.astype(np.int32),
                arrays[f"rivals/{shard}"].astype(np.int32).reshape(len(examples)),
                arrays[f"values/{shard}"].astype(float).reshape(len(examples)),
            )
            for shard, examples in out_of("examples", arrays).items()
        }
        own = out_of("solver", arrays)
        return StoredRound(full_panels, bounds, arrays["best"], signs, multipliers, own)


def with_stored_defaults(settings: TrainSettings, out: storage.Location) -> TrainSettings:
    """Where a run to resume leaves an option open, take the default of the run that it resumes."""
    folder = storage.absolute(out) + SUFFIX
    for name in filter(_FILE.fullmatch, storage.list_names(folder)):
        content = storage.read_bytes(storage.join(folder, name))
        with suppress(Exception):  # `Progress` reports damage
            with np.load(io.BytesIO(content), allow_pickle=False) as archive:
                stored = json.loads(archive["header"].tobytes())["settings"]
            given = settings.model_dump(exclude_unset=True, exclude_none=True)
            return TrainSettings.parse(former_defaults(stored) | given)
    return settings


def _decode_tasks(header: Header, arrays: Arrays) -> tuple[Header, dict[str, Solution]]:
    solutions = {}
    for place, (name, bounds, rounds, keys) in enumerate(header["solutions"]):
        own = {key: arrays[f"{place}/{key}"] for key in keys}
        stored = header.get("stored", {}).get(name)
        solutions[name] = Solution(Bounds(*bounds), own, rounds, stored and StoredPanel(*stored))
    return header, solutions


def _digest_of_own_k(plan: FitPlan) -> str | None:
    transfer = plan.transfer
    if not transfer.is_own:
        return None
    entries = np.concatenate([transfer.penalty.diagonal, transfer.penalty.absolute])
    return hashlib.sha256(entries.astype("<f8").tobytes()).hexdigest()


def _suffices(solution: Solution, then: StoppingRule, now: StoppingRule) -> bool:
    """Tell whether today's rule asks no more of a solution that was found under an earlier one."""
    same_aim = (then.tol, then.absolute_gap) == (now.tol, now.absolute_gap)
    was_cut_short = then.max_rounds <= solution.rounds < now.max_rounds
    if same_aim and not was_cut_short:
        return True
    return now.absolute_gap is None and now.is_met(solution.bounds)
