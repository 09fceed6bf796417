"""`hotdist train` and `hotdist tune`."""

import argparse
from collections.abc import Mapping
from typing import Any

from hotdist.cli.options import Commands, add_command, add_output, add_settings, given, open_cluster
from hotdist.cli.output import show
from hotdist.cli.progress import showing_rounds
from hotdist.cli.tables import aligned
from hotdist.settings.ingest import IngestSettings
from hotdist.settings.training import TrainSettings, TuneSettings
from hotdist.solvers.rounds import describe_gap

_LEADERS_SHOWN = 10


def register(commands: Commands) -> None:
    parser = add_command(commands, "train", "Train a model, with bounds on the optimum.", run_train)
    _add_sources(parser)
    parser.add_argument("--resume", action="store_true", help="go on from the last checkpoint")
    parser.add_argument("--warm-start", metavar="MODEL", help="start from an earlier model")
    add_settings(parser, TrainSettings, "training")
    add_settings(parser, IngestSettings, "raw files, as for ingest", skip=["keep_parsed"])

    summary = "Choose the method, C and features on held-out rows, then train."
    parser = add_command(commands, "tune", summary, run_tune)
    _add_sources(parser)
    parser.add_argument("--resume", action="store_true", help="go on with a stopped search")
    add_settings(parser, TuneSettings, "tuning")
    add_settings(parser, IngestSettings, "raw files, as for ingest", skip=["keep_parsed"])


def _add_sources(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sources", nargs="+", metavar="SOURCE", help="a dataset, or raw files")
    add_output(parser, "MODEL")


def run_train(args: argparse.Namespace) -> None:
    options = given(args, TrainSettings) | given(args, IngestSettings)
    from hotdist.training import train

    with open_cluster(args) as cluster, showing_rounds(args.log_format) as on_round:
        model = train(
            args.sources,
            args.out,
            cluster=cluster,
            overwrite=args.overwrite,
            resume=args.resume,
            warm_start=args.warm_start,
            on_round=on_round,
            **options,
        )
    summary = _summary(args, model)
    show(args, summary, _describe_fit(summary))


def run_tune(args: argparse.Namespace) -> None:
    options = given(args, TuneSettings) | given(args, IngestSettings)
    from hotdist.tuning import tune

    with open_cluster(args) as cluster, showing_rounds(args.log_format) as on_round:
        model = tune(
            args.sources,
            args.out,
            cluster=cluster,
            overwrite=args.overwrite,
            resume=args.resume,
            on_round=on_round,
            **options,
        )
    summary = _summary(args, model)
    show(args, summary, f"{_describe_leaders(summary['leaderboard'])}\n\n{_describe_fit(summary)}")


def _describe_leaders(board: list[dict[str, Any]]) -> str:
    scored = [entry for entry in board if entry["score"] is not None]
    rows = [
        [entry["name"], f"{entry['score']:.4f}", f"{entry['held_out_rows']:,}", entry["status"]]
        for entry in scored[:_LEADERS_SHOWN]
    ]
    lines = [aligned([["Candidate", board[0]["metric"], "Held-out rows", "Status"], *rows], "<>><")]
    if more := len(scored) - len(rows):
        lines.append(f"and {more} more, which --json and `hotdist report` list")
    skipped = [entry for entry in board if entry["score"] is None]
    for status in dict.fromkeys(entry["status"] for entry in skipped):
        lines += ["", f"{status[0].upper()}{status[1:].rstrip('.')}"]
        lines += [f"  {entry['name']}" for entry in skipped if entry["status"] == status]
    return "\n".join(lines)


def _summary(args: argparse.Namespace, model: Any) -> dict[str, Any]:
    from hotdist.storage import redact

    return {"model": redact(args.out), **model.summary()}


def _describe_fit(summary: Mapping[str, Any]) -> str:
    from hotdist.model.description import describe_method, describe_outcome

    data = ("Data", "{rows:,} rows, {features:,} features, {nodes:,} nodes".format(**summary))
    if members := summary.get("members"):
        lines = [("Method", f"an average of {len(members)} models, each with its own bounds"), data]
        for member in members:
            lines.append(
                ("Member", "{share:g} × {name}, ".format(**member) + describe_outcome(member))
            )
            lines.append(("Optimum", _describe_bounds(member)))
    else:
        solver, seconds = summary["settings"]["solver"], summary["solve_seconds"]
        lines = [
            ("Method", describe_method(summary)),
            data,
            ("Solver", f"{solver}, {describe_outcome(summary)}, {seconds:,.1f} s"),
            ("Optimum", _describe_bounds(summary)),
        ]
    return "\n".join(f"{title:<9} {text}" for title, text in [*lines, ("Model", summary["model"])])


def _describe_bounds(fit: Mapping[str, Any]) -> str:
    return (
        f"between {fit['lower']:,.7g} and this model's {fit['upper']:,.7g}: "
        f"a gap of {describe_gap(fit['gap'])}"
    )
