"""What `hotdist evaluate` prints."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from hotdist.cli.tables import aligned, percent
from hotdist.wording import counted

if TYPE_CHECKING:
    from hotdist.evaluation.metrics import Metrics

_MISTAKES, _NODES = 5, 20  # how many are printed
_LONGEST_NAME = 44


def describe_metrics(metrics: "Metrics") -> str:
    return "\n\n".join(_of_sets(metrics) if "micro_f1" in metrics else _of_paths(metrics))


def _of_paths(metrics: "Metrics") -> list[str]:
    lines = [
        ["rows", _rows(metrics)],
        ["error", percent(metrics["error"])],
        ["error by level", ", ".join(map(percent, metrics["error_by_level"]))],
        ["tree distance", f"{metrics['tree_distance']:.3f}"],
        ["hierarchical P, R, F1", _figures(metrics, "hierarchical_", "precision", "recall", "f1")],
        ["macro F1", f"{metrics['macro_f1']:.4f}"],
        ["calibration error", f"{metrics['calibration_error']:.4f}"],
    ]
    backoff = [["confidence", "coverage", "accuracy", "mean depth", "complete"]] + [
        [
            f"{step['confidence']:g}",
            percent(step["coverage"]),
            percent(step["accuracy"]),
            "-" if step["mean_depth"] is None else f"{step['mean_depth']:.2f}",
            percent(step["complete"]),
        ]
        for step in metrics["backoff"]
    ]
    mistakes = [
        [
            f"{each['rows']:,.0f}",
            *(_named(each[x], each[f"{x}_name"]) for x in ("true", "predicted")),
        ]
        for each in metrics["mistakes"][:_MISTAKES]
    ]
    tables = [aligned(lines + _guesses(metrics)), aligned(backoff, ">>>>>")]
    if "by_depth" in metrics:
        steps = [*metrics["by_depth"], {"depth": "all", **metrics}]
        depths = [[str(x["depth"]), percent(x["coverage"]), percent(x["accuracy"])] for x in steps]
        tables.insert(1, aligned([["answers of depth", "coverage", "accuracy"], *depths], ">>>"))
    if mistakes:
        tables.append(aligned([["rows", "of", "were sent to"], *mistakes], "><<"))
    return tables


def _of_sets(metrics: "Metrics") -> list[str]:
    lines = [
        ["rows", _rows(metrics)],
        ["micro P, R, F1", _figures(metrics, "micro_", "precision", "recall", "f1")],
        ["macro F1", f"{metrics['macro_f1']:.4f}"],
        ["precision at 1, 3, 5", _figures(metrics, "precision_at_", "1", "3", "5")],
        ["sets exactly right", percent(1 - metrics["error"])],
        ["calibration error", f"{metrics['calibration_error']:.4f}"],
    ]
    commonest = sorted(metrics["nodes"], key=lambda node: -node["rows"])
    nodes = [["node", "rows", "precision", "recall", "F1"]] + [
        [_named(node["node"], node["name"]), f"{node['rows']:,.0f}"]
        + [percent(node[share]) for share in ("precision", "recall", "f1")]
        for node in commonest[:_NODES]
    ]
    more = len(commonest) - _NODES
    rest = f"\n{more:,} more with --json, or in `hotdist report`." if more > 0 else ""
    return [aligned(lines + _guesses(metrics)), aligned(nodes, "<>>>>") + rest]


def _rows(metrics: "Metrics") -> str:
    rows, share = f"{metrics['rows']:,}", metrics["trained_share"]
    if not share:
        return rows
    return f"{rows}, of which {percent(share)} were trained on; new rows will score worse"


def _guesses(metrics: "Metrics") -> list[list[str]]:
    rows = metrics["no_known_feature"]
    return [["no known feature", counted(rows, "row")]] if rows else []


def _figures(metrics: Mapping[str, object], prefix: str, *names: str) -> str:
    return ", ".join(f"{metrics[prefix + name]:.4f}" for name in names)


def _named(path: str, name: str | None) -> str:
    """Show a node in little room: a long path keeps its end, and a long name its start."""
    room = _LONGEST_NAME // 2 if name else _LONGEST_NAME
    path = path if len(path) <= room else "…" + path[1 - room :]
    if not name:
        return path or "(no label)"
    return f"{name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 1] + '…'} ({path})"
