"""The run records and promotions of earlier releases.

They have today's `format_version`, so what they lack tells them apart. They took no checksums and
kept no test rows, but those may also be lost, and the pipeline does without them anyway.
"""

from collections.abc import Callable, Mapping
from typing import Any

# The keys of earlier releases left these settings out, since they were the defaults.
FORMER_DEFAULTS = {
    "text_rules": "scikit-learn",
    "text_features": "words",
    "word_ngrams": 1,
    "char_ngrams": 5,
    "max_features": 1_000_000,
    "method": "orthogonal",
    "averaging": "line-search",
    "node_names": False,
}


class OutdatedDataset(Exception):
    """An earlier release made the dataset, and there is work for which it no longer serves."""


def require_todays_split(dataset_summary: Mapping[str, Any]) -> None:
    """Refuse a split by ids, since today's test side holds rows that were trained on."""
    from hotdist.upgrade.dataset import has_content_keys  # listing runs needs no Arrow

    if not has_content_keys(dataset_summary.get("version", 0)):
        raise OutdatedDataset("has an earlier release's split")


def require_todays_features(dataset_summary: Mapping[str, Any]) -> None:
    text = dataset_summary.get("text_features")
    if text and "text_rules" not in text:
        raise OutdatedDataset("has an earlier release's text features")


def is_former_result(result: Mapping[str, Any]) -> bool:
    """Tell whether an earlier release gave this result of `ingest` or `train`."""
    return result["version"] < 3 if "version" in result else "name_rows" not in result


def is_former_run(versions: Mapping[str, str]) -> bool:
    return versions.get("hotdist") == "0.1.0"


def counts_names_as_rows(training: Mapping[str, Any]) -> bool:
    return bool(training["settings"].get("node_names")) and "name_rows" not in training


def upgrade_promotion(
    stored: dict[str, Any], result_of: Callable[[str, str], Mapping[str, Any]]
) -> dict[str, Any]:
    """Give a promotion with no `basis` one, from the scores in `result_of(run, stage)`."""
    if stored.get("basis") or not isinstance(stored.get("run"), str):
        return stored
    scores = result_of(stored["run"], "evaluate")
    return stored | {"basis": {"test_rows": scores.get("rows", 0), "loss": scores.get("error", 0)}}
