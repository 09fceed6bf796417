"""Checkpoints: NumPy archives in `<model>.checkpoints/`, described in docs/cluster.md."""

import hashlib
import io
import json
import logging
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from hotdist import storage
from hotdist.errors import InputError
from hotdist.kernels.layout import Multipliers, PackedWeights
from hotdist.model.input_map import InputMap
from hotdist.solvers.problem import State
from hotdist.solvers.rounds import Bounds, Round
from hotdist.training.shards import TrainingData
from hotdist.training.task import Task

logger = logging.getLogger(__name__)

FORMAT, VERSION = "hotdist-checkpoint", 1
SUFFIX = ".checkpoints"
_KEPT = 2
_NAME = re.compile(r"round-\d{9}\.npz")
# These say how far and how fast to go, and leave the problem as it is.
_FREE_SETTINGS = {
    *("tol", "absolute_gap", "max_rounds", "threads", "blocks", "calibrate", "checkpoint_seconds")
}


@dataclass(frozen=True)
class Checkpoint:
    input_map: InputMap  # fitted again, a kernel's map could differ, and void the bounds
    state: State


class Checkpoints:
    def __init__(self, out: storage.Location, data: TrainingData, task: Task) -> None:
        self.folder = storage.absolute(out) + SUFFIX
        self.shown = storage.redact(out).rstrip("/") + SUFFIX
        self.task = task
        self.identity = {
            "data": data.fingerprint,
            "settings": task.settings.model_dump(mode="json", exclude=_FREE_SETTINGS),
            "k": _digest_of_own_k(task),
        }

    def names(self) -> list[str]:
        return [name for name in storage.list_names(self.folder) if _NAME.fullmatch(name)]

    def clear(self) -> None:
        storage.remove(self.folder)

    def write(self, checkpoint: Checkpoint) -> None:
        state, bounds = checkpoint.state, checkpoint.state.bounds
        header = {"format": FORMAT, "version": VERSION, **self.identity}
        arrays: dict[str, Any] = {
            "header": np.frombuffer(json.dumps(header).encode(), np.uint8),
            "bounds": np.array([bounds.start, bounds.upper, bounds.lower]),
            "history": np.array(bounds.history, float).reshape(-1, len(Round._fields)),
            "best": state.best.data,
            **{
                f"input_map/{name}": part for name, part in checkpoint.input_map.to_arrays().items()
            },
            **{f"solver/{name}": part for name, part in state.own.items()},
        }
        for shard, multipliers in state.multipliers.items():
            arrays |= {f"{name}/{shard}": part for name, part in multipliers._asdict().items()}
        name = f"round-{len(bounds.history):09}.npz"
        with storage.writing(storage.join(self.folder, name)) as file:
            np.savez(file, **arrays)
        for old in [each for each in self.names() if each <= name][:-_KEPT]:
            storage.remove(storage.join(self.folder, old))

    def latest(self) -> Checkpoint | None:
        """Return the newest checkpoint that is whole."""
        for name in reversed(self.names()):
            content = storage.read_bytes(storage.join(self.folder, name))
            try:
                with np.load(io.BytesIO(content), allow_pickle=False) as archive:
                    arrays = dict(archive)
                header = json.loads(arrays["header"].tobytes())
                if not (refusal := self._refusal(header)):
                    return self._decode(arrays)
            except Exception:  # zipfile, json and NumPy each raise several types for damage
                logger.warning(
                    "The checkpoint %s/%s is damaged, so it is skipped.", self.shown, name
                )
                continue
            raise InputError(f"The checkpoint in {self.shown} {refusal}")
        return None

    def _refusal(self, header: dict[str, Any]) -> str | None:
        if header["version"] > VERSION:
            return f"has format version {header['version']}. Upgrade hotdist."
        remedy = "Resume with the same, or start afresh with --overwrite in place of --resume."
        if header["data"] != self.identity["data"]:
            return f"was made from other data. {remedy}"
        now = self.task.settings.model_dump(mode="json")
        for name, value in header["settings"].items():
            if now[name] != value:
                return f"was made with other settings: {name} = {value}, not {now[name]}. {remedy}"
        return f"was made with another k. {remedy}" if header["k"] != self.identity["k"] else None

    def _decode(self, arrays: dict[str, np.ndarray]) -> Checkpoint:
        def within(folder: str) -> dict[str, np.ndarray]:
            inside = (name for name in arrays if name.startswith(f"{folder}/"))
            return {name.removeprefix(f"{folder}/"): arrays[name] for name in inside}

        input_map = InputMap.from_arrays(within("input_map"))
        best = PackedWeights.zeros(input_map.width, self.task.objective.margin.panel_starts)
        best.data[:] = arrays["best"]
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
        state = State(Bounds(start, upper, lower, history), best, multipliers, within("solver"))
        return Checkpoint(input_map, state)


def _digest_of_own_k(task: Task) -> str | None:
    transfer = task.objective.transfer
    if not transfer.is_own:
        return None
    entries = np.concatenate([transfer.penalty.diagonal, transfer.penalty.absolute])
    return hashlib.sha256(entries.astype("<f8").tobytes()).hexdigest()
