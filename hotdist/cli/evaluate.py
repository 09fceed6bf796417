"""`hotdist evaluate`, `hotdist calibrate` and `hotdist report`."""

import argparse
from dataclasses import asdict

from hotdist.cli.metrics_text import describe_metrics
from hotdist.cli.options import add_cluster, add_output, add_settings, given, open_cluster
from hotdist.cli.output import show
from hotdist.cli.parser import Commands, add_command
from hotdist.cli.predict import add_model_and_rows
from hotdist.settings.ingest import BatchSettings
from hotdist.settings.prediction import CalibrateSettings, ReportSettings, SearchSettings


def register(commands: Commands) -> None:
    parser = add_command(
        commands,
        "evaluate",
        _evaluate,
        summary="Score a model on labelled rows.",
        usage="MODEL SOURCE...",
        example="hotdist evaluate products.model test.csv",
    )
    add_model_and_rows(parser, required=True)
    add_settings(parser, SearchSettings, "answers")
    add_cluster(parser)
    add_output(parser)

    parser = add_command(
        commands,
        "calibrate",
        _calibrate,
        summary="Fit a model's probabilities on labelled rows that it was not trained on.",
        usage="MODEL SOURCE... --out MODEL",
        example="hotdist calibrate products.model validation.csv --out calibrated.model",
    )
    add_model_and_rows(parser, required=True)
    add_settings(parser, CalibrateSettings, "label sets")
    add_cluster(parser)
    add_output(parser, "MODEL")

    parser = add_command(
        commands,
        "report",
        _report,
        summary="Write one HTML page on a model and its errors on labelled rows.",
        usage="MODEL [SOURCE...] --out FILE",
        example="hotdist report products.model test.csv --out report.html",
    )
    add_model_and_rows(parser, required=False)
    add_settings(parser, ReportSettings, "answers")
    add_cluster(parser)
    add_output(parser, "FILE")


def _evaluate(args: argparse.Namespace) -> None:
    from hotdist.evaluation.scoring import evaluate

    options = given(args, SearchSettings, BatchSettings)
    with open_cluster(args) as cluster:
        metrics = evaluate(args.model, args.sources, cluster=cluster, **options)
    show(args, metrics, describe_metrics(metrics))


def _calibrate(args: argparse.Namespace) -> None:
    from hotdist.evaluation.recalibration import calibrate
    from hotdist.storage import redact

    options = given(args, CalibrateSettings, BatchSettings)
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

    options = given(args, ReportSettings, BatchSettings)
    with open_cluster(args) as cluster:
        result = report(
            args.model, args.sources, args.out, cluster=cluster, overwrite=args.overwrite, **options
        )
    show(args, result, f"Wrote {result['out']}.")
