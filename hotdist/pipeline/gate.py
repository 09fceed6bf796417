"""The rules that a model must meet to become current. Each returns its reasons to refuse."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from pydantic import BaseModel

from hotdist.pipeline.promotion import Basis
from hotdist.settings.pipeline import GateSettings

if TYPE_CHECKING:
    from hotdist.evaluation.metrics import Metrics
    from hotdist.evaluation.paired import Difference

ROUNDING = 1e-12  # sums over rows may be taken in another order
# Fewer would refuse good models by chance; more would pass worse ones on few test rows.
NOISE_IN_STANDARD_ERRORS = 3
# Noise must not excuse a large loss against the reference. From ENOUGH_ROWS on, it excuses half of
# the 3 points that the gate is meant to hold, which is as far from them as from no loss.
MOST_EXCUSED, ENOUGH_ROWS = 0.015, 1_000
SHARES_OF_ROWS = ("error", "micro_f1", "hierarchical_f1")
ROW_GROWTH_THAT_RENEWS, CLASS_GROWTH_THAT_RENEWS = 1.05, 1.1
LABELS_LISTED = 8


class Verdict(BaseModel):
    """The result of the stage `gate`."""

    reasons: list[str]  # to refuse the model
    compared_with: str | None = None  # the run whose model was current
    changes: list[str] = []  # sentences on how the data differs from that model's
    acceptable: bool = False  # --accept-change would overrule every reason
    accepted: list[str] = []  # the reasons that it did overrule
    # Of each paired comparison: the rows, both losses, and the difference that was allowed.
    test_rows: dict[str, float] | None = None
    kept_rows: dict[str, float] | None = None
    reference_rows: dict[str, float] | None = None
    basis: Basis | None = None


class ClassChange(NamedTuple):
    before: dict[str, int]  # the current model's classes, with their training rows
    gone: list[str]  # those of them that the candidate has no row of
    new: dict[str, int]  # the candidate's classes that no old one became


def missed_limits(gate: GateSettings, converged: bool, metrics: "Metrics") -> list[str]:
    reasons = ["training did not converge"] if gate.converged and not converged else []
    for key, limit in gate.model_dump(exclude_none=True).items():
        bound, _, metric = key.partition("_")
        if bound == "max" and not metrics[metric] <= limit + ROUNDING:
            reasons.append(f"{metric} {metrics[metric]:.4g} is above gate.{key} {limit:g}")
        if bound == "min" and not metrics[metric] >= limit - ROUNDING:
            reasons.append(f"{metric} {metrics[metric]:.4g} is below gate.{key} {limit:g}")
    return reasons


def by_chance(gate: GateSettings, found: "Difference", against_reference: bool) -> float:
    """Return the largest difference between two models that is put down to chance."""
    chance = NOISE_IN_STANDARD_ERRORS * found.noise
    if not (against_reference and gate.compare_by in SHARES_OF_ROWS):
        return chance
    limit = MOST_EXCUSED * max(1, ENOUGH_ROWS / found.independent_rows)
    # Models of other rows win and lose many rows, and must differ by more. Damage only loses.
    return min(chance, max(limit, found.cancelled / 2))


def worse(
    gate: GateSettings, found: "Difference", chance: float, rival: str, rows: str
) -> list[str]:
    allowed = gate.tolerance + chance
    if found.excess <= allowed + ROUNDING:
        return []
    own, other = _as_metric(gate, found)
    return [
        f"{gate.compare_by} {own:.4g} is worse than {rival}'s {other:.4g} on {found.rows:,} "
        f"{rows}, where chance and gate.tolerance allow a difference of {allowed:.2g}"
    ]


def renews_reference(
    gate: GateSettings, found: "Difference", row_growth: float, class_growth: float = 1.0
) -> bool:
    """Tell whether a candidate that has passed replaces the reference.

    Among models of as many rows the best on one test set is mostly lucky, and too hard to match.
    New classes take a few rows from the old ones, which is no slide.
    """
    if row_growth >= ROW_GROWTH_THAT_RENEWS:
        return found.excess <= ROUNDING or class_growth >= CLASS_GROWTH_THAT_RENEWS
    return -found.excess > by_chance(gate, found, against_reference=True) + ROUNDING


def no_better_than_constant(gate: GateSettings, found: "Difference") -> list[str]:
    """Refuse a model that may have learnt nothing. Very few rows can show only a large gain."""
    if -found.excess > min(NOISE_IN_STANDARD_ERRORS * found.noise, found.rival_loss / 2):
        return []
    own, constant = _as_metric(gate, found)
    return [
        f"{gate.compare_by} {own:.4g} is not clearly better than the {constant:.4g} of always "
        f"giving the commonest answer, on {found.rows:,} test rows (gate.beats_baseline)"
    ]


def _as_metric(gate: GateSettings, found: "Difference") -> tuple[float, float]:
    if gate.compare_by in ("error", "tree_distance"):
        return found.loss, found.rival_loss
    return 1 - found.loss, 1 - found.rival_loss


def drifted(before: float, rows_before: int, current: "Metrics") -> list[str]:
    """Compare the current model's loss now with that at its promotion, new classes aside."""
    unknown = current.get("unknown_label_rows", 0)
    known = current["rows"] - unknown
    if not (known and rows_before):
        return []
    now = (loss(current) * current["rows"] - unknown) / known
    if not rises(before, rows_before, now, known):
        return []
    return [
        f"the current model's mistakes rose from {before:.1%} to {now:.1%} since it was promoted, "
        "so the new test rows are of another kind or badly labelled"
    ]


def fewer_rows(gate: GateSettings, kind: str, before: int, now: int) -> list[str]:
    if now >= before * (1 - gate.allowed_row_fall) - ROUNDING:
        return []
    return [
        f"{kind} rows fell from {before:,} to {now:,}, by more than gate.allowed_row_fall "
        f"{gate.allowed_row_fall:g}"
    ]


def fewer_classes(gate: GateSettings, change: ClassChange) -> list[str]:
    share_of_rows = sum(map(change.before.__getitem__, change.gone)) / sum(change.before.values())
    if max(len(change.gone) / len(change.before), share_of_rows) <= gate.allowed_class_fall:
        return []
    return [
        f"{len(change.gone):,} of the current model's {len(change.before):,} classes, with "
        f"{share_of_rows:.0%} of its rows, are gone, which is more than gate.allowed_class_fall "
        f"{gate.allowed_class_fall:g}"
    ]


def loss(metrics: "Metrics") -> float:
    """Return a share of mistakes. Whole label sets are too often wrong to tell much."""
    return float(1 - metrics["micro_f1"] if "micro_f1" in metrics else metrics["error"])


def rises(before: float, rows_before: int, now: float, rows_now: int) -> bool:
    """Tell whether a share has grown by more than chance explains: a two-proportion z-test."""
    pooled = (before * rows_before + now * rows_now) / (rows_before + rows_now)
    variance = max(pooled * (1 - pooled), 0) * (1 / rows_before + 1 / rows_now)
    return now - before > NOISE_IN_STANDARD_ERRORS * math.sqrt(variance) + ROUNDING


def describe_rows(before: int, now: int, dropped: Mapping[str, int]) -> str:
    from hotdist.io.labels import OTHER_SIDE

    counts = [f"{rows:,} ({reason})" for reason, rows in dropped.items() if reason != OTHER_SIDE]
    left_out = f", and {', '.join(counts)} were left out" if counts else ""
    return f"It was trained on {now:,} rows{left_out}; the current model had {before:,}."


def describe_classes(change: ClassChange) -> list[str]:
    """Return sentences on the labels that came and went."""
    gone = {label: change.before[label] for label in change.gone}
    sentences = [f"Labels that are gone: {_listed(gone)}."] if gone else []
    if change.new:
        sentences.append(f"Labels that the current model does not know: {_listed(change.new)}.")
    if gone and change.new:
        sentences.append("If they were renamed, map them in a file, and name it ingest.label_map.")
    return sentences


def _listed(rows: Mapping[str, int]) -> str:
    largest = sorted(rows, key=lambda label: -rows[label])[:LABELS_LISTED]
    rest = f" and {len(rows) - len(largest):,} more" if len(rows) > len(largest) else ""
    return ", ".join(f"{label!r} ({rows[label]:,} rows)" for label in largest) + rest
