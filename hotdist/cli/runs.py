"""`hotdist run`, and the actions of `hotdist runs`."""

import re
from argparse import Namespace
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import hotdist
from hotdist.cli import run_text
from hotdist.cli.output import show
from hotdist.cli.run_text import as_yaml, columns, describe_run, facts, figure, run_as_json
from hotdist.errors import InputError
from hotdist.pipeline import promotion
from hotdist.pipeline.definition import DEFAULT_OUTPUTS, open_store, parse_assignments
from hotdist.pipeline.pruning import prune
from hotdist.pipeline.records import RunRecord, RunStore
from hotdist.storage import redact
from hotdist.wording import counted

LISTED = ("id", "status", "train_rows", "test_rows", "error", "macro_f1", "gap", "seconds")
RUN_NAME = re.compile("latest|current|[0-9a-f-]+")


def run(args: Namespace) -> int:
    overrides = parse_assignments(args.set)
    if args.cluster.keys() & {"scheduler", "workers"}:
        overrides |= {"cluster.scheduler": None, "cluster.workers": None}
    overrides |= {f"cluster.{name}": value for name, value in args.cluster.items()}
    record = hotdist.run_pipeline(
        args.pipeline,
        overrides=overrides,
        date=args.date,
        dry_run=args.dry_run,
        accept_change=args.accept_change,
        **args.options,
    )
    if args.dry_run:
        show(args, run_as_json(record) | {"dry_run": True}, run_text.describe_plan(record))
        return 0
    show(args, run_as_json(record), describe_run(record))
    return record.exit_code


def _store(args: Namespace) -> RunStore:
    store = open_store(args.pipeline, parse_assignments(args.set))
    if not store.ids():
        raise InputError(f"There are no runs in {redact(store.url)}.")
    return store


def _runs_named(args: Namespace, typed: list[str]) -> list[str]:
    """Where the pipeline was left out, argparse has taken the first run for it."""
    first = args.pipeline or ""
    if (
        not RUN_NAME.fullmatch(first)
        or Path(first).exists()
        or Path(DEFAULT_OUTPUTS, first).exists()
    ):
        return typed
    args.pipeline = None
    return [first, *typed]


def _find(store: RunStore, typed: str) -> RunRecord:
    if typed == "current":
        if (head := promotion.current(store)) is None:
            raise InputError("No model is current.")
        return store.find(head.run)
    return store.find(store.ids()[0] if typed == "latest" else typed)


def list_runs(args: Namespace) -> None:
    store = _store(args)
    head = promotion.current(store)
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


def show_run(args: Namespace) -> None:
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


def compare(args: Namespace) -> None:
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


def _choices(record: RunRecord) -> dict[str, Any]:
    """Return what was asked for, with what training chose or took by default."""
    trained = {"train": record.result("train")["settings"]} if record.result("train") else {}
    return record.settings | trained | {"versions": record.versions}


def _flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def roll_back(args: Namespace) -> None:
    decision = promotion.roll_back(_store(args), args.to)
    text = (
        f"The model of run {decision.run} is current again. The one it replaces stays out, and a "
        "run promotes a model only once its data or settings change."
    )
    show(args, {"current": decision.run}, text)


def prune_runs(args: Namespace) -> None:
    runs, paths = prune(_store(args), args.keep, args.dry_run)
    verb = "Would remove" if args.dry_run else "Removed"
    text = "\n".join([*paths, f"{verb} {counted(len(runs), 'run')}."])
    show(args, {"removed": runs, "paths": paths, "dry_run": args.dry_run}, text)


COMMANDS = {
    "run": run,
    "list": list_runs,
    "show": show_run,
    "compare": compare,
    "rollback": roll_back,
    "prune": prune_runs,
}
