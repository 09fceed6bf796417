"""The run records and promotions of earlier releases.

They have today's `format_version`, so what they lack tells them apart. They took no checksums and
kept no test rows, but those may also be lost, and the pipeline does without them anyway.
"""

from collections.abc import Callable, Mapping
from typing import Any


class OutdatedSplit(Exception):
    """The dataset was split by ids, so today's test side holds rows that it was trained on."""


def require_todays_split(dataset_summary: Mapping[str, Any]) -> None:
    """Raise `OutdatedSplit` if an earlier release split this dataset's rows."""
    from hotdist.upgrade.dataset import has_content_keys  # listing runs needs no Arrow

    if not has_content_keys(dataset_summary.get("version", 0)):
        raise OutdatedSplit


def upgrade_promotion(
    stored: dict[str, Any], result_of: Callable[[str, str], Mapping[str, Any]]
) -> dict[str, Any]:
    """Give a promotion with no `basis` one, from the scores in `result_of(run, stage)`."""
    if stored.get("basis") or not isinstance(stored.get("run"), str):
        return stored
    scores = result_of(stored["run"], "evaluate")
    return stored | {"basis": {"test_rows": scores.get("rows", 0), "loss": scores.get("error", 0)}}
