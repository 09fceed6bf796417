"""What a model remembers of its training: the record `Model.training`, and its rows' keys."""

import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from types import UnionType
from typing import Any, NotRequired, Self, TypedDict, get_args, get_origin, is_typeddict

import numpy as np

from hotdist.wording import counted

MOST_KEYS = 50_000


class RoundRecord(TypedDict):
    round: int
    upper: float
    lower: float
    seconds: NotRequired[float]


class CandidateRecord(TypedDict):
    """A line of `tune`'s leaderboard."""

    name: str
    metric: str
    score: float | None
    status: str
    held_out_rows: int
    rounds: int
    seconds: float


class MemberRecord(TypedDict):
    """A part of an averaged model, which earlier releases of `tune` made."""

    name: str
    share: float
    upper: float
    lower: float


class HeldOutRecord(TypedDict):
    """How the fit that calibrates did on the rows that it was spared."""

    rows: int
    error: NotRequired[float]
    micro_f1: NotRequired[float]  # for label sets, in place of the error
    margin: float  # of error, at 95% confidence
    baseline: float  # the same metric, of always giving the commonest answer
    sample_rows: NotRequired[int]  # those of the fit, where it had only a sample


class TrainingRecord(TypedDict):
    settings: dict[str, Any]  # every field of `TrainSettings`
    alpha: float | None
    alpha_limit: NotRequired[float | None]
    upper: float
    lower: float
    gap: NotRequired[float | None]
    rounds: int
    tasks: NotRequired[int]
    converged: bool
    solve_seconds: NotRequired[float]
    rows: int
    name_rows: NotRequired[int]  # of the nodes' names. `rows` and `label_counts` leave them out
    held_out: NotRequired[HeldOutRecord | None]
    dataset_fingerprint: NotRequired[str | None]
    history: list[RoundRecord]
    label_counts: list[int]
    split: NotRequired[dict[str, float]]
    leaderboard: NotRequired[list[CandidateRecord]]
    search_seconds: NotRequired[float]
    members: NotRequired[list[MemberRecord]]


class _ShownSettings(TypedDict):
    method: str
    solver: str
    kernel: str
    C: float


def check_record(training: Mapping[str, Any]) -> None:
    """Check a stored record against the types above. Pydantic would double a service's start-up."""
    for key, kind in (TrainingRecord.__annotations__ | {"settings": _ShownSettings}).items():
        if not _fits(training.get(key), kind):
            raise ValueError(f"training.{key} is missing or wrong")


def _fits(value: object, kind: Any) -> bool:
    if kind is int:
        return type(value) is int and 0 <= value < 2**53
    if kind is float:
        return isinstance(value, int | float) and abs(value) <= sys.float_info.max
    if is_typeddict(kind):
        fields = kind.__annotations__.items()
        return isinstance(value, dict) and all(_fits(value.get(key), x) for key, x in fields)
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is NotRequired:
        return value is None or _fits(value, arguments[0])
    if origin is UnionType:
        return any(_fits(value, each) for each in arguments)
    if origin is list:
        return isinstance(value, list) and all(_fits(item, arguments[0]) for item in value)
    return type(value) is (origin or kind)


def describe_method(training: Mapping[str, Any]) -> str:
    """Name the method and its main settings, from the record or from `Model.summary`."""
    settings = training["settings"]
    parts = [settings["method"], f"C = {settings['C']:g}"]
    if training["alpha"]:
        parts.append(f"alpha = {training['alpha']:.3g}")
    if settings["kernel"] != "linear":
        parts.append(f"{settings['kernel']} kernel")
    return ", ".join(parts)


def describe_quality(training: Mapping[str, Any]) -> list[str]:
    """Return lines on the held-out score and its baseline, and a verdict if it is no better."""
    if not (held_out := training.get("held_out")):
        return []
    rows, margin, baseline = (held_out[key] for key in ("rows", "margin", "baseline"))
    sample = held_out.get("sample_rows")
    fit = f"a fit of only {sample:,} rows" if sample else "a fit without them"
    on_rows = f"on {counted(rows, 'held-out row')}, by {fit}"
    if "error" in held_out:
        gain = baseline - held_out["error"]
        lines = [
            f"{held_out['error']:.1%} ± {100 * margin:.1f} errors {on_rows}",
            f"always answering with the commonest label has {baseline:.1%} errors",
        ]
    else:
        gain = held_out["micro_f1"] - baseline
        lines = [
            f"a micro F1 of {held_out['micro_f1']:.3f} ± {margin:.3f} {on_rows}",
            f"always answering with the commonest labels has {baseline:.3f}",
        ]
    if gain <= 0:
        lines.append("this model is no better than that baseline")
    elif gain <= margin:
        lines.append("within the margin of error, this model is no better than that baseline")
    return lines


def describe_outcome(training: Mapping[str, Any]) -> str:
    outcome = "converged" if training["converged"] else "did not converge"
    rounds = counted(training["rounds"], "round")
    if (tasks := training.get("tasks") or 1) > 1:
        return f"{outcome} in {tasks:,} tasks of at most {rounds}"
    return f"{outcome} in {rounds}"


@dataclass(frozen=True, eq=False)
class TrainedRows:
    """The lowest keys of the rows. Keys are hashes, so those of a large dataset are a sample."""

    keys: np.ndarray  # uint64, ascending

    def __post_init__(self) -> None:
        if self.keys.dtype != np.uint64 or self.keys.ndim != 1 or not len(self.keys):
            raise ValueError("the keys of its training rows are no list of hashes")

    @classmethod
    def of(cls, parts: Iterable[np.ndarray]) -> Self:
        keys = np.zeros(0, np.uint64)
        for part in parts:
            keys = np.sort(np.append(keys, part[_can_tell(keys, part)]))
            keys = np.delete(keys, np.flatnonzero(keys[1:] == keys[:-1]))[:MOST_KEYS]
        return cls(keys)

    def count(self, keys: np.ndarray) -> np.ndarray:
        """Return two counts: the keys that were trained on, and those that could be checked."""
        told = keys[_can_tell(self.keys, keys)]
        found = self.keys.take(np.searchsorted(self.keys, told), mode="clip") == told
        return np.array([np.count_nonzero(found), len(told)])


def _can_tell(lowest: np.ndarray, keys: np.ndarray) -> np.ndarray:
    return keys <= lowest[-1] if len(lowest) >= MOST_KEYS else np.ones(len(keys), bool)
