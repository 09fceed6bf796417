"""The rules that a model must meet to become current. Each returns its reasons to refuse."""

import logging
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from hotdist.settings.pipeline import GateSettings

if TYPE_CHECKING:
    from hotdist.evaluation.metrics import Metrics

logger = logging.getLogger(__name__)

LOWER_IS_BETTER = ("error", "tree_distance")
ROUNDING = 1e-12  # sums over rows may be taken in another order
# Fewer would refuse good models by chance; more would pass worse ones on few test rows.
NOISE_IN_STANDARD_ERRORS = 3
LABELS_LISTED = 8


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


def worse(gate: GateSettings, metrics: "Metrics", current: "Metrics") -> list[str]:
    """Compare the two models on this run's test rows."""
    if metrics["rows"] != current["rows"]:
        logger.warning(
            "The models were scored on %d and %d rows: their trees keep different ones.",
            metrics["rows"],
            current["rows"],
        )
    if not _falls_short(gate, metrics, current):
        return []
    name, allowed = gate.compare_by, f" by more than {gate.tolerance:g}" if gate.tolerance else ""
    return [
        f"{name} {metrics[name]:.4g} is worse{allowed} than the current model's "
        f"{current[name]:.4g} on the same {metrics['rows']:,} test rows"
    ]


def worse_on_kept_rows(gate: GateSettings, metrics: "Metrics", current: "Metrics") -> list[str]:
    """Compare them on the rows that the current model was promoted on, allowing for noise."""
    rows, name = metrics["rows"], gate.compare_by
    if _falls_short(gate, metrics, current) and rises(loss(current), rows, loss(metrics), rows):
        return [
            f"{name} {metrics[name]:.4g} is worse than the current model's {current[name]:.4g} on "
            f"the {rows:,} test rows that were kept from its promotion"
        ]
    return []


def drifted(before: float, rows_before: int, current: "Metrics") -> list[str]:
    """Compare the current model's loss now with that at its promotion, new classes aside."""
    unknown = current["unknown_label_rows"]
    known = current["rows"] - unknown
    now = (loss(current) * current["rows"] - unknown) / max(known, 1)
    if not (known and rises(before, rows_before, now, known)):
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


def has_sets(metrics: "Metrics") -> bool:
    return "micro_f1" in metrics


def loss(metrics: "Metrics") -> float:
    """Return a share of mistakes. Whole label sets are too often wrong to tell much."""
    return float(1 - metrics["micro_f1"] if has_sets(metrics) else metrics["error"])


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


def _falls_short(gate: GateSettings, metrics: "Metrics", current: "Metrics") -> bool:
    own, other = metrics[gate.compare_by], current[gate.compare_by]
    shortfall = own - other if gate.compare_by in LOWER_IS_BETTER else other - own
    return not shortfall <= gate.tolerance + ROUNDING
