"""Whether a model may become current."""

import logging
from collections.abc import Mapping
from typing import Any

from hotdist.settings.pipeline import GateSettings

logger = logging.getLogger(__name__)

LOWER_IS_BETTER = ("error", "tree_distance")
ROUNDING = 1e-12  # sums over rows may be taken in another order


def objections(
    gate: GateSettings,
    converged: bool,
    metrics: Mapping[str, Any],
    current: Mapping[str, Any] | None,
) -> list[str]:
    """Return every reason to refuse a model. `current` is the current model's metrics, if any."""
    reasons = []
    if gate.converged and not converged:
        reasons.append("training did not converge")
    for key, limit in gate.model_dump(exclude_none=True).items():
        bound, _, metric = key.partition("_")
        if bound == "max" and not metrics[metric] <= limit + ROUNDING:
            reasons.append(f"{metric} {metrics[metric]:.4g} is above gate.{key} {limit:g}")
        if bound == "min" and not metrics[metric] >= limit - ROUNDING:
            reasons.append(f"{metric} {metrics[metric]:.4g} is below gate.{key} {limit:g}")
    if gate.no_worse and current is not None:
        if metrics["rows"] != current["rows"]:
            logger.warning(
                "The models were scored on %d and %d rows: their trees keep different ones.",
                metrics["rows"],
                current["rows"],
            )
        own, other = metrics[gate.compare_by], current[gate.compare_by]
        loss = own - other if gate.compare_by in LOWER_IS_BETTER else other - own
        if not loss <= gate.tolerance + ROUNDING:
            allowed = f" by more than {gate.tolerance:g}" if gate.tolerance else ""
            reasons.append(
                f"{gate.compare_by} {own:.4g} is worse{allowed} than the current model's "
                f"{other:.4g} on the same {metrics['rows']:,} test rows"
            )
    return reasons
