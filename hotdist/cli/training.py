"""The commands that read training rows: ingest, train, tune, audit and reproduce."""

import math
import sys
import time
from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import hotdist
from hotdist.cli.output import logger, show
from hotdist.cli.tables import aligned
from hotdist.dataset.description import describe_dataset
from hotdist.model.parts import SUFFIX
from hotdist.model.training_record import describe_method, describe_outcome, describe_quality
from hotdist.settings.catalog import ReproduceSettings
from hotdist.solvers.rounds import Round, describe_gap
from hotdist.storage import redact
from hotdist.wording import counted, listed

_SECONDS_BETWEEN_LINES = 2.0
_SHOWN, _WIDTH = 10, 40  # lines of a list, and characters of a cell


def _call(job: Callable[..., Any], args: Namespace, **options: object) -> Any:
    """Run a function of the library on the command's sources, output, options and cluster."""
    options |= {"overwrite": args.overwrite, **args.options}
    with hotdist.connect(**args.cluster) as cluster:
        return job(args.sources, args.out, cluster=cluster, **options)


def ingest(args: Namespace) -> None:
    dataset = _call(hotdist.ingest, args, reuse=args.reuse)
    show(args, dataset.summary(), describe_dataset(dataset))


def train(args: Namespace) -> None:
    summary = _fit(hotdist.train, args, warm_start=args.warm_start)
    show(args, summary, _describe_fit(summary))


def tune(args: Namespace) -> None:
    summary = _fit(hotdist.tune, args)
    show(args, summary, f"{_describe_leaders(summary['leaderboard'])}\n\n{_describe_fit(summary)}")


def _fit(job: Callable[..., Any], args: Namespace, **options: object) -> dict[str, Any]:
    """Run `train` or `tune`, showing its rounds, and return the model's summary."""
    with _showing_rounds(args.log_format) as on_round:
        model = _call(job, args, resume=args.resume, on_round=on_round, **options)
    return {"model": redact(args.out), **model.summary()}


@contextmanager
def _showing_rounds(log_format: str) -> Iterator[Callable[[Round], None]]:
    """A terminal gets one line that keeps changing. A log gets a line every few seconds."""
    if log_format == "text" and sys.stderr.isatty():
        from rich.console import Console

        with Console(stderr=True, soft_wrap=True).status("working") as status:
            yield lambda played: status.update(_describe_round(played))
        return
    logged = -math.inf

    def log(played: Round) -> None:
        nonlocal logged
        if time.monotonic() - logged >= _SECONDS_BETWEEN_LINES:
            figures = played._asdict() | getattr(played, "__dict__", {})
            fields = {name: x for name, x in figures.items() if math.isfinite(x)}
            logger.info(_describe_round(played), extra={"fields": fields})
            logged = time.monotonic()

    yield log


def _describe_round(played: Round) -> str:
    if hasattr(played, "tasks"):
        return str(played)
    return (
        f"round {played.round:>4,}   upper {played.upper:<11,.7g} lower {played.lower:<11,.7g} "
        f"gap {describe_gap(played.gap):<8} {played.seconds:,.1f} s"
    )


def _describe_leaders(board: list[dict[str, Any]]) -> str:
    scored = [entry for entry in board if entry["score"] is not None]
    rows = [
        [entry["name"], f"{entry['score']:.4f}", f"{entry['held_out_rows']:,}", entry["status"]]
        for entry in scored[:_SHOWN]
    ]
    lines = [aligned([["Candidate", board[0]["metric"], "Held-out rows", "Status"], *rows], "<>><")]
    if more := len(scored) - len(rows):
        lines.append(f"and {more} more, which --json and `hotdist report` list")
    skipped = [entry for entry in board if entry["score"] is None]
    for status in dict.fromkeys(entry["status"] for entry in skipped):
        lines += ["", f"{status[0].upper()}{status[1:].rstrip('.')}"]
        lines += [f"  {entry['name']}" for entry in skipped if entry["status"] == status]
    return "\n".join(lines)


def _describe_fit(summary: Mapping[str, Any]) -> str:
    solver, seconds = summary["settings"]["solver"], summary["solve_seconds"]
    bounds = "between {lower:,.7g} and this model's {upper:,.7g}".format(**summary)
    names = f" and {counted(summary['name_rows'], 'node name')}" if summary["name_rows"] else ""
    sizes = "{features:,} features, {nodes:,} nodes".format(**summary)
    reason = "too few distinct rows" if summary["settings"]["calibrate"] else "--no-calibrate"
    unmeasured = f"not measured, with {reason}; `hotdist evaluate` scores other rows"
    model = summary["model"]
    if parts := summary["parts"]:
        model += f", with {counted(parts, 'part')} in {model}{SUFFIX}; keep the two together"
    lines = {
        "Method": describe_method(summary),
        "Data": f"{summary['rows']:,} rows{names}, {sizes}",
        "Solver": f"{solver}, {describe_outcome(summary)}, {seconds:,.1f} s",
        "Optimum": f"{bounds}: a gap of {describe_gap(summary['gap'])}",
        "Model": model,
        "Quality": f"\n{'':<10}".join(describe_quality(summary) or [unmeasured]),
    }
    return "\n".join(f"{title:<9} {text}" for title, text in lines.items())


def audit(args: Namespace) -> None:
    found = _call(hotdist.audit, args)
    show(args, found, "\n\n".join(_audit_sections(found)))


def _audit_sections(found: dict[str, Any]) -> Iterator[str]:
    suspects = [
        [row["id"], _short(row.get("text")), _label(row, "label"), _label(row, "suggested")]
        for row in found["most_suspect"]
    ]
    yield "The most suspect rows\n" + aligned([["Id", "Text", "Label", "Suggested"], *suspects])
    lines = [
        [_short(each["text"]), _count_labels(each["rows"])] for each in found["contradictions"]
    ]
    yield _section("Equal rows with different labels", lines)
    lines = [_pair_cells(pair) for pair in found["alike_nodes"]]
    yield _section("Pairs of nodes that cannot be told apart", lines)
    yield (
        "The models would give {disputed:,} of {rows:,} rows another label. "
        "Wrote {written:,} rows to {out}, the most suspect first.".format(**found)
    )


def _pair_cells(pair: dict[str, Any]) -> list[str]:
    names = [name or node for node, name in zip(pair["nodes"], pair["names"], strict=True)]
    return [*map(_short, names), f"{pair['mixed_up']:,} of {pair['rows']:,} rows mixed up"]


def _section(title: str, lines: list[list[str]]) -> str:
    if not lines:
        return f"{title}: none"
    text = f"{title}: {len(lines):,}\n{aligned(lines[:_SHOWN])}"
    if len(lines) > _SHOWN:
        text += f"\nand {len(lines) - _SHOWN:,} more, which --json lists"
    return text


def _count_labels(rows: list[dict[str, Any]]) -> str:
    counts = Counter(_joined(row["label"]) for row in rows).most_common()
    return listed((f"{label} ({count:,})" for label, count in counts), most=3)


def _label(row: dict[str, Any], key: str) -> str:
    return _short(_joined(row.get(f"{key}_name") or row[key]))


def _joined(labels: str | list[str]) -> str:
    return labels if isinstance(labels, str) else " | ".join(labels) or "(no label)"


def _short(text: str | None) -> str:
    text = " ".join((text or "").split())
    return text if len(text) <= _WIDTH else text[: _WIDTH - 1] + "…"


def reproduce(args: Namespace) -> None:
    from hotdist import paper

    with hotdist.connect(**args.cluster) as cluster:
        result = paper.reproduce(ReproduceSettings.parse(args.options), cluster)
    heading = f"Test error in percent, mean ± deviation over {result['splits']} random splits"
    tables = (_describe_task(name, task) for name, task in result["tasks"].items())
    show(args, result, "\n\n".join([heading, *tables]))


def _describe_task(name: str, task: Mapping[str, Any]) -> str:
    rows = [
        [
            method,
            *(_spread(errors[column]) for column in ("published", "paper_c", "tuned_c")),
            f"{errors['median_c']:g}",
        ]
        for method, errors in task["methods"].items()
    ]
    lines = [
        f"{name}: trained on {task['train_rows']:,} of {task['rows']:,} rows",
        aligned([["Method", "Published", "The paper's C", "Tuned C", "Median C"], *rows], "<>>>>"),
    ]
    if unconverged := sum(errors["unconverged_fits"] for errors in task["methods"].values()):
        lines.append(f"{unconverged:,} fits did not converge.")
    return "\n".join(lines)


def _spread(figures: Sequence[float] | None) -> str:
    return "-" if figures is None else "{:.2f} ± {:.2f}".format(*figures)


COMMANDS = {run.__name__: run for run in (ingest, train, tune, audit, reproduce)}
