"""`hotdist train` and `hotdist tune`."""

import argparse
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from hotdist.cli.options import (
    add_cluster,
    add_output,
    add_reading,
    add_settings,
    given,
    open_cluster,
)
from hotdist.cli.output import show
from hotdist.cli.parser import Commands, Parser, add_command
from hotdist.cli.progress import showing_rounds
from hotdist.cli.tables import aligned
from hotdist.model.description import describe_method, describe_outcome
from hotdist.settings.ingest import IngestSettings
from hotdist.settings.training import TrainSettings, TuneSettings
from hotdist.solvers.rounds import describe_gap

if TYPE_CHECKING:
    from hotdist.model.model import Model

_LEADERS_SHOWN = 10


def register(commands: Commands) -> None:
    parser = add_command(
        commands,
        "train",
        _train,
        summary="Train a model, with bounds on the optimum.",
        usage="SOURCE... --out MODEL",
        example="hotdist train products.csv --label-column category --out products.model",
    )
    add_training_rows(parser)
    group = add_settings(parser, TrainSettings, "training")
    group.add_argument("--resume", action="store_true", help="go on from the last checkpoint")
    warm = group.add_argument("--warm-start", metavar="MODEL", help="start from an earlier model")
    parser.rare_flags.append(warm)
    add_cluster(parser)
    add_output(parser, "MODEL")

    parser = add_command(
        commands,
        "tune",
        _tune,
        summary="Choose the method, C and features on held-out rows, then train.",
        usage="SOURCE... --out MODEL",
        example="hotdist tune products.csv --budget-seconds 600 --out products.model",
    )
    add_training_rows(parser)
    group = add_settings(parser, TuneSettings, "tuning")
    group.add_argument("--resume", action="store_true", help="go on with a stopped search")
    add_cluster(parser)
    add_output(parser, "MODEL")


def add_training_rows(parser: Parser) -> None:
    parser.add_argument("sources", nargs="+", metavar="SOURCE", help="raw files, or a dataset")
    add_reading(parser, IngestSettings, skip=["keep_parsed"])


def _train(args: argparse.Namespace) -> None:
    options = given(args, TrainSettings, IngestSettings)
    from hotdist.training import train

    summary = _fit(train, args, warm_start=args.warm_start, **options)
    show(args, summary, _describe_fit(summary))


def _tune(args: argparse.Namespace) -> None:
    options = given(args, TuneSettings, IngestSettings)
    from hotdist.tuning import tune

    summary = _fit(tune, args, **options)
    show(args, summary, f"{_describe_leaders(summary['leaderboard'])}\n\n{_describe_fit(summary)}")


def _fit(
    job: Callable[..., "Model"], args: argparse.Namespace, **options: object
) -> dict[str, Any]:
    """Run `train` or `tune`, showing its rounds, and return the model's summary."""
    from hotdist.storage import redact

    with open_cluster(args) as cluster, showing_rounds(args.log_format) as on_round:
        model = job(
            args.sources,
            args.out,
            cluster=cluster,
            overwrite=args.overwrite,
            resume=args.resume,
            on_round=on_round,
            **options,
        )
    return {"model": redact(args.out), **model.summary()}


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


def _describe_fit(summary: Mapping[str, Any]) -> str:
    solver, seconds = summary["settings"]["solver"], summary["solve_seconds"]
    bounds = "between {lower:,.7g} and this model's {upper:,.7g}".format(**summary)
    lines = {
        "Method": describe_method(summary),
        "Data": "{rows:,} rows, {features:,} features, {nodes:,} nodes".format(**summary),
        "Solver": f"{solver}, {describe_outcome(summary)}, {seconds:,.1f} s",
        "Optimum": f"{bounds}: a gap of {describe_gap(summary['gap'])}",
        "Model": summary["model"],
    }
    return "\n".join(f"{title:<9} {text}" for title, text in lines.items())
