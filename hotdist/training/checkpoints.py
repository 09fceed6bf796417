"""Checkpoints: NumPy archives in `<model>.checkpoints/`, described in docs/cluster.md."""

import hashlib
import io
import json
import logging
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import numpy as np

from hotdist import storage
from hotdist.errors import ClusterError, InputError, StorageError
from hotdist.kernels.layout import Multipliers
from hotdist.kernels.panels import PackedWeights, Panels
from hotdist.model.input_map import InputMap
from hotdist.settings.training import TrainSettings
from hotdist.solvers.problem import MISFIT, State
from hotdist.solvers.rounds import Bounds, Round
from hotdist.training.plan import FitPlan
from hotdist.training.shards import TrainingData

logger = logging.getLogger(__name__)

FORMAT, VERSION = "hotdist-checkpoint", 2
SUFFIX = ".checkpoints"
_KEPT = 2
_OWN_NAMES = r"(round|tasks)-\d+\.npz"
# These say how far and how fast to go, and leave the problem as it is.
_FREE_SETTINGS = {
    "prune",
    *("tol", "absolute_gap", "max_rounds", "threads", "blocks", "calibrate", "checkpoint_seconds"),
    "set_metric",
}

Arrays = dict[str, np.ndarray]
Decoded = TypeVar("Decoded")


@dataclass(frozen=True)
class Checkpoint:
    input_map: InputMap  # fitted again, a kernel's map could differ, and void the bounds
    full_panels: np.ndarray  # with the rows, these give the layout of `best`
    bounds: Bounds
    best: np.ndarray
    best_signs: np.ndarray
    multipliers: dict[int, Multipliers]
    own: dict[str, np.ndarray]

    def state(self, panels: Panels) -> State:
        best = PackedWeights.zeros(panels)
        if best.data.shape != self.best.shape:
            raise InputError(MISFIT)
        best.data[:] = self.best
        return State(self.bounds, best, self.best_signs, self.multipliers, self.own)


class Checkpoints:
    def __init__(self, out: storage.Location, data: TrainingData, plan: FitPlan) -> None:
        self.folder = storage.absolute(out) + SUFFIX
        self.shown = storage.redact(out).rstrip("/") + SUFFIX
        self.plan = plan
        self.resumed: Checkpoint | None = None
        self.finished: list[tuple[dict[str, Any], Arrays]] = []  # the files of finished tasks
        self.input_map: InputMap | None = None  # of the run that is resumed
        self.identity = {
            "data": data.fingerprint,
            "settings": plan.settings.model_dump(mode="json", exclude=_FREE_SETTINGS),
            "k": _digest_of_own_k(plan),
        }

    def begin(self, resume: bool, overwrite: bool) -> None:
        """Find the checkpoint to go on from, or see that none is in the way."""
        if resume:
            self.resumed = self.latest()
            self.finished = list(self._read(self.names("tasks"), self._decode_tasks))
            if self.resumed:
                self.input_map = self.resumed.input_map
                logger.info("Resuming from round %s.", f"{len(self.resumed.bounds.history):,}")
            elif not self.finished:
                logger.info("There is no checkpoint in %s, so training starts.", self.shown)
        elif self.names() or self.names("tasks"):
            if not overwrite:
                raise InputError(
                    f"{self.shown} holds an unfinished run. Pass --resume to go on with it, or "
                    "--overwrite to start afresh."
                )
            self.clear()

    def names(self, kind: str = "round") -> list[str]:
        names = storage.list_names(self.folder)
        return [name for name in names if re.fullmatch(rf"{kind}-\d{{9}}\.npz", name)]

    def clear(self) -> None:
        storage.remove_own(self.folder, _OWN_NAMES)

    def write(self, input_map: InputMap, state: State) -> None:
        bounds = state.bounds
        arrays = {
            "bounds": np.array([bounds.start, bounds.upper, bounds.lower]),
            "history": np.array(bounds.history, float).reshape(-1, len(Round._fields)),
            "best": state.best.data,
            "best_signs": state.best_signs,
            "full_panels": state.best.panels.full,
            **{f"solver/{name}": part for name, part in state.own.items()},
        }
        for shard, multipliers in state.multipliers.items():
            arrays |= {f"{name}/{shard}": part for name, part in multipliers._asdict().items()}
        name = f"round-{len(bounds.history):09}.npz"
        self._write(name, input_map, {}, arrays)
        for old in [each for each in self.names() if each <= name][:-_KEPT]:
            storage.remove(storage.join(self.folder, old))

    def write_tasks(self, input_map: InputMap, header: dict[str, Any], arrays: Arrays) -> None:
        last = max((int(name[6:-4]) for name in self.names("tasks")), default=0)
        self._write(f"tasks-{last + 1:09}.npz", input_map, header, arrays)

    def _write(
        self, name: str, input_map: InputMap, header: dict[str, Any], arrays: dict[str, Any]
    ) -> None:
        text = json.dumps({"format": FORMAT, "version": VERSION, **self.identity, **header})
        arrays = arrays | {f"input_map/{key}": part for key, part in input_map.to_arrays().items()}
        with storage.writing(storage.join(self.folder, name)) as file:
            np.savez(file, header=np.frombuffer(text.encode(), np.uint8), **arrays)

    def latest(self) -> Checkpoint | None:
        """Return the newest checkpoint that is whole."""
        return next(self._read(reversed(self.names()), lambda _, x: self._decode(x)), None)

    def _read(
        self, names: Iterable[str], decode: Callable[[dict[str, Any], Arrays], Decoded]
    ) -> Iterator[Decoded]:
        for name in names:
            content = storage.read_bytes(storage.join(self.folder, name))
            try:
                with np.load(io.BytesIO(content), allow_pickle=False) as archive:
                    arrays = dict(archive)
                header = json.loads(arrays["header"].tobytes())
                if not (refusal := self._refusal(header)):
                    yield decode(header, arrays)
                    continue
            except Exception:  # zipfile, json and NumPy each raise several types for damage
                logger.warning(
                    "The checkpoint %s/%s is damaged, so it is skipped.", self.shown, name
                )
                continue
            raise InputError(f"The checkpoint in {self.shown} {refusal}")

    def _decode_tasks(
        self, header: dict[str, Any], arrays: Arrays
    ) -> tuple[dict[str, Any], Arrays]:
        stored = [name for name in arrays if name.startswith("input_map/")]
        parts = {name.removeprefix("input_map/"): arrays.pop(name) for name in stored}
        self.input_map = InputMap.from_arrays(parts)
        return header, arrays

    def _refusal(self, header: dict[str, Any]) -> str | None:
        if header["version"] > VERSION:
            return f"has format version {header['version']}. Upgrade hotdist."
        remedy = "Resume with the same, or start afresh with --overwrite in place of --resume."
        if header["data"] != self.identity["data"]:
            return f"was made from other data. {remedy}"
        now = self.plan.settings.model_dump(mode="json")
        for name, value in header["settings"].items():
            has_effect = name != "averaging" or now["solver"] == "rda"
            if has_effect and now[name] != value:
                return f"was made with other settings: {name} = {value}, not {now[name]}. {remedy}"
        return f"was made with another k. {remedy}" if header["k"] != self.identity["k"] else None

    def _decode(self, arrays: dict[str, np.ndarray]) -> Checkpoint:
        def within(folder: str) -> dict[str, np.ndarray]:
            inside = (name for name in arrays if name.startswith(f"{folder}/"))
            return {name.removeprefix(f"{folder}/"): arrays[name] for name in inside}

        input_map = InputMap.from_arrays(within("input_map"))
        # Format 1 has neither: all its panels are full, so that no weight is implied.
        objective = self.plan.objective
        full = np.ones(len(objective.margin.panel_starts) - 1, bool)
        full[:] = arrays.get("full_panels", True)
        signs = np.zeros(len(objective.penalty.ancestors))
        signs[:] = np.clip(arrays.get("best_signs", 0), -1, 1)
        history = [Round(int(number), *rest) for number, *rest in arrays["history"].tolist()]
        start, upper, lower = arrays["bounds"].tolist()
        multipliers = {
            int(shard): Multipliers(
                examples.astype(np.int32),
                arrays[f"rivals/{shard}"].astype(np.int32).reshape(len(examples)),
                arrays[f"values/{shard}"].astype(float).reshape(len(examples)),
            )
            for shard, examples in within("examples").items()
        }
        bounds = Bounds(start, upper, lower, history)
        return Checkpoint(
            input_map, full, bounds, arrays["best"], signs, multipliers, within("solver")
        )


def resumed_settings(out: storage.Location, settings: TrainSettings) -> TrainSettings:
    """Give an RDA run that names no averaging that of its checkpoint, whatever the default is."""
    if settings.solver != "rda" or "averaging" in settings.model_fields_set:
        return settings
    folder, given = storage.absolute(out) + SUFFIX, settings.model_dump(exclude_unset=True)
    for name in reversed(storage.list_names(folder)):
        if re.fullmatch(_OWN_NAMES, name):
            content = storage.read_bytes(storage.join(folder, name))
            # `Checkpoints` tells of any damage.
            with suppress(Exception), np.load(io.BytesIO(content), allow_pickle=False) as archive:
                stored = json.loads(archive["header"].tobytes())["settings"]
                return TrainSettings.parse(given | {"averaging": stored["averaging"]})
    return settings


class Storing(ABC):
    """Writes a checkpoint now and then, and when a failure ends its `with` block."""

    def __init__(self, checkpoints: Checkpoints | None, input_map: InputMap) -> None:
        self.checkpoints, self.input_map = checkpoints, input_map
        self.seconds = checkpoints.plan.settings.checkpoint_seconds if checkpoints else 0
        self.stored_at = time.monotonic()

    def store_if_due(self) -> None:
        if time.monotonic() - self.stored_at >= self.seconds:
            self.store()

    def store(self) -> None:
        try:
            if self.checkpoints:
                self._write(self.checkpoints)
        except StorageError as error:
            logger.warning("Training goes on without this checkpoint. %s", error)
        self.stored_at = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if not isinstance(error, KeyboardInterrupt | ClusterError | StorageError):
            return
        try:
            note = self.checkpoints and self._write(self.checkpoints)
        except StorageError as failure:
            note = f"No checkpoint could be written. {failure}"
        if note:
            raise type(error)(f"{error} {note}".strip()) from None

    @abstractmethod
    def _write(self, checkpoints: Checkpoints) -> str | None:
        """Return a sentence on how to go on from what is stored, if anything is."""


class Progress(Storing):
    """Holds the state after the last whole round."""

    def __init__(self, checkpoints: Checkpoints | None, input_map: InputMap, state: State) -> None:
        super().__init__(checkpoints, input_map)
        self.state = state

    def note(self, state: State) -> None:
        self.state = state
        self.store_if_due()

    def _write(self, checkpoints: Checkpoints) -> str:
        checkpoints.write(self.input_map, self.state)
        return (
            f"Round {len(self.state.bounds.history):,} is in the checkpoint "
            f"{checkpoints.shown}; run again with --resume to go on from it."
        )


def _digest_of_own_k(plan: FitPlan) -> str | None:
    transfer = plan.objective.transfer
    if not transfer.is_own:
        return None
    entries = np.concatenate([transfer.penalty.diagonal, transfer.penalty.absolute])
    return hashlib.sha256(entries.astype("<f8").tobytes()).hexdigest()
