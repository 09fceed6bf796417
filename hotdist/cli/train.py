"""`hotdist train` and `hotdist tune`."""

import argparse
from collections.abc import Mapping
from typing import Any

from hotdist.cli.options import Commands, add_command, add_output, add_settings, given, open_cluster
from hotdist.cli.output import logger, show
from hotdist.cli.progress import describe_gap, showing_rounds
from hotdist.cli.tables import aligned
from hotdist.settings.ingest import IngestSettings
from hotdist.settings.training import TrainSettings, TuneSettings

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
    summary = _summary(
        args, model, "Raise --max-rounds, and go on from it with --warm-start; or lower -C."
    )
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
            on_round=on_round,
            **options,
        )
    summary = _summary(args, model, "Raise --budget-seconds or --tol.")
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
    lines += [f"{entry['name']}: {entry['status']}" for entry in board if entry["score"] is None]
    return "\n".join(lines)


def _summary(args: argparse.Namespace, model: Any, advice: str) -> dict[str, Any]:
    from hotdist.storage import redact

    summary: dict[str, Any] = {"model": redact(args.out), **model.summary()}
    if not summary["converged"]:
        logger.warning(
            "Training did not converge: the gap is still %s. The best model so far was saved. %s",
            describe_gap(summary["gap"]),
            advice,
        )
    return summary


def _describe_fit(summary: Mapping[str, Any]) -> str:
    from hotdist.model.description import describe_method, describe_outcome

    solver = summary["settings"]["solver"]
    lines = {
        "Method": describe_method(summary),
        "Data": "{rows:,} rows, {features:,} features, {nodes:,} nodes".format(**summary),
        "Solver": f"{solver}, {describe_outcome(summary)}, {summary['solve_seconds']:,.1f} s",
        "Optimum": f"between {summary['lower']:,.7g} and this model's {summary['upper']:,.7g}: "
        f"a gap of {describe_gap(summary['gap'])}",
        "Model": summary["model"],
    }
    return "\n".join(f"{title:<9} {text}" for title, text in lines.items())
