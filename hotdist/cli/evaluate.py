"""`hotdist evaluate`, `hotdist calibrate` and `hotdist report`."""

import argparse
from dataclasses import asdict

from hotdist.cli.metrics_text import describe_metrics
from hotdist.cli.options import Commands, add_command, add_output, add_settings, given, open_cluster
from hotdist.cli.output import show
from hotdist.cli.predict import add_model_and_sources, add_source_settings
from hotdist.settings.ingest import BatchSettings
from hotdist.settings.prediction import CalibrateSettings, ReportSettings, SearchSettings


def register(commands: Commands) -> None:
    parser = add_command(commands, "evaluate", "Score a model on labelled rows.", _evaluate)
    add_model_and_sources(parser, required=True)
    add_settings(parser, SearchSettings, "answers")
    add_source_settings(parser)

    summary = "Fit a model's probabilities on labelled rows that it was not trained on."
    parser = add_command(commands, "calibrate", summary, _calibrate)
    add_model_and_sources(parser, required=True)
    add_output(parser, "MODEL")
    add_settings(parser, CalibrateSettings, "label sets")
    add_source_settings(parser)

    summary = "Write one HTML page on a model and its errors on labelled rows."
    parser = add_command(commands, "report", summary, _report)
    add_model_and_sources(parser, required=False)
    add_output(parser, "FILE")
    add_settings(parser, ReportSettings, "answers")
    add_source_settings(parser)


def _evaluate(args: argparse.Namespace) -> None:
    from hotdist.evaluation.scoring import evaluate

    options = given(args, SearchSettings) | given(args, BatchSettings)
    with open_cluster(args) as cluster:
        metrics = evaluate(args.model, args.sources, cluster=cluster, **options)
    show(args, metrics, describe_metrics(metrics))


def _calibrate(args: argparse.Namespace) -> None:
    from hotdist.evaluation.recalibration import calibrate
    from hotdist.storage import redact

    options = given(args, CalibrateSettings) | given(args, BatchSettings)
    with open_cluster(args) as cluster:
        model = calibrate(
            args.model, args.sources, args.out, cluster=cluster, overwrite=args.overwrite, **options
        )
    if rule := model.set_rule:
        result = {"rows": rule.rows, "set_metric": rule.metric, "out": redact(args.out)}
    else:
        assert model.calibration
        result = {**asdict(model.calibration), "out": redact(args.out)}
    show(args, result, f"Calibrated on {result['rows']:,} rows, and wrote {result['out']}.")


def _report(args: argparse.Namespace) -> None:
    from hotdist.evaluation.reporting import report

    options = given(args, ReportSettings) | given(args, BatchSettings)
    with open_cluster(args) as cluster:
        result = report(
            args.model, args.sources, args.out, cluster=cluster, overwrite=args.overwrite, **options
        )
    show(args, result, f"Wrote {result['out']}.")
