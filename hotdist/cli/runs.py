"""`hotdist runs`: list, show, compare, roll back and prune."""

import argparse
import re
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hotdist.cli.options import add_output
from hotdist.cli.output import show
from hotdist.cli.parser import Commands, Parser, Run, add_actions, add_command
from hotdist.cli.run import add_assignments
from hotdist.cli.run_text import as_yaml, columns, describe_run, facts, figure, run_as_json
from hotdist.errors import InputError
from hotdist.wording import counted

if TYPE_CHECKING:
    from hotdist.pipeline.records import RunRecord, RunStore

LISTED = ("id", "status", "train_rows", "test_rows", "error", "macro_f1", "gap", "seconds")
RUN_NAME = re.compile("latest|current|[0-9a-f-]+")
RUN_HELP = "a run's id or its last characters, 'latest' or 'current'"


def register(commands: Commands) -> None:
    actions = add_actions(
        commands,
        "runs",
        summary="List, compare, roll back and prune a pipeline's runs.",
        example="hotdist runs nightly.yaml\nhotdist runs rollback nightly.yaml",
    )

    def add(name: str, run: Run, summary: str, usage: str, example: str = "") -> Parser:
        example = f"hotdist runs {name} nightly.yaml {example}".strip()
        parser = add_command(actions, name, run, summary=summary, usage=usage, example=example)
        parser.add_argument(
            "pipeline",
            nargs=None if name in ("rollback", "prune") else "?",
            metavar="PIPELINE",
            help="a pipeline as `hotdist run` takes it, or its output folder",
        )
        add_assignments(parser, "as given to `hotdist run`, if it changed `name` or `output`")
        add_output(parser)
        return parser

    parser = add("list", list_runs, "List the runs, newest first.", "[PIPELINE]")
    parser.add_argument("--limit", type=int, default=50, metavar="N", help="(default: 50)")

    parser = add("show", show_run, "Show one run.", "[PIPELINE] [RUN]", "current")
    parser.add_argument("id", nargs="?", metavar="RUN", help=f"{RUN_HELP} (default: latest)")

    summary = "Show runs side by side, with the settings that differ."
    parser = add("compare", compare, summary, "[PIPELINE] [RUN...]", "current latest")
    parser.add_argument(
        "ids", nargs="*", metavar="RUN", help=f"{RUN_HELP} (default: the last two that trained)"
    )

    summary = "Make the model before the current one current again."
    parser = add("rollback", roll_back, summary, "PIPELINE")
    parser.add_argument("--to", metavar="RUN", help="another run that once promoted its model")

    summary = "Remove old runs, but never the current model."
    parser = add("prune", prune_runs, summary, "PIPELINE --keep N", "--keep 30")
    parser.add_argument("--keep", type=int, required=True, metavar="N", help="newest runs to keep")
    parser.add_argument("--dry-run", action="store_true", help="only say what would go")


def _store(args: argparse.Namespace) -> "RunStore":
    from hotdist.pipeline.definition import open_store, parse_assignments
    from hotdist.storage import redact

    store = open_store(args.pipeline, parse_assignments(args.set))
    if not store.ids():
        raise InputError(f"There are no runs in {redact(store.url)}.")
    return store


def _runs_named(args: argparse.Namespace, typed: list[str]) -> list[str]:
    """Where the pipeline was left out, argparse has taken the first run for it."""
    from hotdist.pipeline.definition import DEFAULT_OUTPUTS

    first = args.pipeline or ""
    if (
        not RUN_NAME.fullmatch(first)
        or Path(first).exists()
        or Path(DEFAULT_OUTPUTS, first).exists()
    ):
        return typed
    args.pipeline = None
    return [first, *typed]


def _find(store: "RunStore", typed: str) -> "RunRecord":
    from hotdist.pipeline.promotion import current

    if typed == "current":
        if (head := current(store)) is None:
            raise InputError("No model is current.")
        return store.find(head.run)
    return store.find(store.ids()[0] if typed == "latest" else typed)


def list_runs(args: argparse.Namespace) -> None:
    from hotdist.pipeline.promotion import current

    store = _store(args)
    head = current(store)
    runs = [facts(record) for record in islice(store.records(), max(args.limit, 0))]
    current_run = head.run if head else None
    sets = any("micro_f1" in run for run in runs)
    listed = ["micro_f1" if sets and name == "error" else name for name in LISTED]
    rows = [
        ["*" if run["id"] == current_run else "", *(figure(name, run) for name in listed)]
        for run in runs
    ]
    note = "No model is current."
    if head:
        how = "promoted" if head.action == "promote" else "restored by a rollback"
        note = f"* The model of run {head.run} is current, {how} at {head.time:%F %H:%M} UTC."
    table = columns([["", *listed], *rows], "<<<".ljust(len(LISTED) + 1, ">"))
    show(args, {"current": current_run, "runs": runs}, f"{table}\n{note}")


def show_run(args: argparse.Namespace) -> None:
    typed = _runs_named(args, [args.id] if args.id else [])
    record = _find(_store(args), typed[-1] if typed else "latest")
    steps = [
        (name, f"{stage.seconds:.1f} s" if stage.run == record.id else f"from run {stage.run}")
        if stage.result is not None
        else (name, "not finished")
        for name, stage in record.stages.items()
    ]
    about = [("date", record.date), ("fingerprint", facts(record)["fingerprint"])]
    parts = [as_yaml(record.settings), columns([*about, *record.versions.items()]), columns(steps)]
    show(args, run_as_json(record), "\n\n".join([*parts, describe_run(record)]))


def compare(args: argparse.Namespace) -> None:
    named = _runs_named(args, args.ids)
    store = _store(args)
    records = [_find(store, typed) for typed in named]
    if not records:
        trained = (
            r for r in store.records() if r.result("train") and r.stages["train"].run == r.id
        )
        records = list(islice(trained, 2))[::-1]
    if len(records) < 2:
        raise InputError("A comparison needs two runs. Name them after the pipeline.")
    figures = [facts(record) for record in records]
    choices = [dict(_flatten(_choices(record))) for record in records]
    values = {key: [each.get(key) for each in choices] for key in sorted(set().union(*choices))}
    differences = {key: row for key, row in values.items() if any(v != row[0] for v in row)}
    short = [
        run | {"fingerprint": run["fingerprint"] and run["fingerprint"][:12]} for run in figures
    ]
    rows: list[list[Any]] = [[name, *(figure(name, run) for run in short)] for name in short[0]]
    rows += [[key, *row] for key, row in differences.items()]
    show(args, {"runs": figures, "differences": differences}, columns(rows))


def _choices(record: "RunRecord") -> dict[str, Any]:
    """Return what was asked for, with what training chose or took by default."""
    trained = {"train": record.result("train")["settings"]} if record.result("train") else {}
    return record.settings | trained | {"versions": record.versions}


def _flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def roll_back(args: argparse.Namespace) -> None:
    from hotdist.pipeline import promotion

    decision = promotion.roll_back(_store(args), args.to)
    text = (
        f"The model of run {decision.run} is current again. The one it replaces stays out, and a "
        "run promotes a model only once its data or settings change."
    )
    show(args, {"current": decision.run}, text)


def prune_runs(args: argparse.Namespace) -> None:
    from hotdist.pipeline.pruning import prune

    runs, paths = prune(_store(args), args.keep, args.dry_run)
    verb = "Would remove" if args.dry_run else "Removed"
    text = "\n".join([*paths, f"{verb} {counted(len(runs), 'run')}."])
    show(args, {"removed": runs, "paths": paths, "dry_run": args.dry_run}, text)
