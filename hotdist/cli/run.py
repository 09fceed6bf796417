"""`hotdist run`."""

import argparse

from hotdist.cli.options import add_cluster, add_output, add_settings, given
from hotdist.cli.output import show
from hotdist.cli.parser import Commands, add_command
from hotdist.cli.run_text import describe_plan, describe_run, run_as_json
from hotdist.settings.catalog import CatalogSettings
from hotdist.settings.cluster import ClusterSettings


def register(commands: Commands) -> None:
    parser = add_command(
        commands,
        "run",
        run,
        summary="Run a pipeline: ingest, train, gate and predict.",
        usage="PIPELINE",
        example="hotdist run quickstart\nhotdist run nightly.yaml --set train.C=10 --dry-run",
    )
    parser.epilog = "Exit codes: 0 success, 3 the gate refused the model, any other a failure."
    parser.add_argument(
        "pipeline",
        metavar="PIPELINE",
        help="a pipeline file, or one that ships, such as quickstart",
    )
    add_assignments(parser, "change a key of the pipeline, such as train.C=10")
    parser.add_argument("--date", help="YYYY-MM-DD, for ${date} (default: today in UTC)")
    parser.add_argument("--dry-run", action="store_true", help="show the plan and do nothing")
    parser.add_argument(
        "--accept-change",
        action="store_true",
        help="the data has changed on purpose: promote whatever the comparison with the current "
        "model shows, and record that",
    )
    add_settings(parser, CatalogSettings, "catalog")
    add_cluster(parser)
    add_output(parser)


def add_assignments(parser: argparse.ArgumentParser, text: str) -> None:
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help=text)


def run(args: argparse.Namespace) -> int:
    from hotdist.pipeline import run_pipeline
    from hotdist.pipeline.definition import parse_assignments

    overrides = parse_assignments(args.set)
    flags = given(args, ClusterSettings)
    if flags.keys() & {"scheduler", "workers"}:
        overrides |= {"cluster.scheduler": None, "cluster.workers": None}
    overrides |= {f"cluster.{name}": value for name, value in flags.items()}
    record = run_pipeline(
        args.pipeline,
        overrides=overrides,
        date=args.date,
        dry_run=args.dry_run,
        accept_change=args.accept_change,
        **given(args, CatalogSettings),
    )
    if args.dry_run:
        show(args, run_as_json(record) | {"dry_run": True}, describe_plan(record))
        return 0
    show(args, run_as_json(record), describe_run(record))
    return record.exit_code
