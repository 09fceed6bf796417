"""`hotdist train` and `hotdist tune`."""

import argparse
from collections.abc import Mapping
from typing import Any

from hotdist.cli.options import Commands, add_command, add_output, add_settings, given, open_cluster
from hotdist.cli.output import logger, show
from hotdist.cli.progress import describe_gap, showing_rounds
from hotdist.settings.ingest import IngestSettings
from hotdist.settings.training import TrainSettings


def register(commands: Commands) -> None:
    parser = add_command(commands, "train", "Train a model, with bounds on the optimum.", run_train)
    _add_sources(parser)
    parser.add_argument("--resume", action="store_true", help="go on from the last checkpoint")
    parser.add_argument("--warm-start", metavar="MODEL", help="start from an earlier model")
    add_settings(parser, TrainSettings, "training")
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


def _summary(args: argparse.Namespace, model: Any) -> dict[str, Any]:
    from hotdist.storage import redact

    summary: dict[str, Any] = {"model": redact(args.out), **model.summary()}
    if not summary["converged"]:
        logger.warning(
            "Training did not converge: after %s rounds the gap is %s. The best model so far was "
            "saved. Raise --max-rounds or --tol, or lower -C.",
            f"{summary['rounds']:,}",
            describe_gap(summary["gap"]),
        )
    return summary


def _describe_fit(summary: Mapping[str, Any]) -> str:
    settings = summary["settings"]
    method = f"{settings['method']}, C = {settings['C']:g}"
    if summary["alpha"]:
        method += f", alpha = {summary['alpha']:.3g}"
    if settings["kernel"] != "linear":
        method += f", {settings['kernel']} kernel"
    outcome = "converged" if summary["converged"] else "DID NOT CONVERGE"
    lines = {
        "Method": method,
        "Data": "{rows:,} rows, {features:,} features, {nodes:,} nodes".format(**summary),
        "Solver": f"{settings['solver']}, {outcome} in {summary['rounds']:,} rounds, "
        f"{summary['solve_seconds']:,.1f} s",
        "Optimum": f"between {summary['lower']:,.7g} and this model's {summary['upper']:,.7g}: "
        f"a gap of {describe_gap(summary['gap'])}",
        "Model": summary["model"],
    }
    return "\n".join(f"{title:<9} {text}" for title, text in lines.items())
