"""`hotdist evaluate`, `hotdist calibrate` and `hotdist report`."""

import argparse
from dataclasses import asdict
from typing import Any

from hotdist.cli.options import Commands, add_command, add_output, add_settings, given, open_cluster
from hotdist.cli.output import show
from hotdist.cli.predict import add_model_and_sources, add_source_settings
from hotdist.cli.tables import aligned, percent
from hotdist.settings.ingest import BatchSettings
from hotdist.settings.prediction import SearchSettings


def register(commands: Commands) -> None:
    parser = add_command(commands, "evaluate", "Score a model on labelled rows.", _evaluate)
    add_model_and_sources(parser, required=True)
    add_settings(parser, SearchSettings, "answers")
    add_source_settings(parser)

    summary = "Fit a model's probabilities on labelled rows that it was not trained on."
    parser = add_command(commands, "calibrate", summary, _calibrate)
    add_model_and_sources(parser, required=True)
    add_output(parser, "MODEL")
    add_source_settings(parser)

    summary = "Write one HTML page on a model and its errors on labelled rows."
    parser = add_command(commands, "report", summary, _report)
    add_model_and_sources(parser, required=False)
    add_output(parser, "FILE")
    add_settings(parser, SearchSettings, "answers")
    add_source_settings(parser)


def describe_metrics(metrics: dict[str, Any]) -> str:
    hierarchical = [metrics[f"hierarchical_{name}"] for name in ("precision", "recall", "f1")]
    lines = [
        ["rows", f"{metrics['rows']:,}"],
        ["error", percent(metrics["error"])],
        ["error by level", ", ".join(map(percent, metrics["error_by_level"]))],
        ["tree distance", f"{metrics['tree_distance']:.3f}"],
        ["hierarchical P, R, F1", ", ".join(f"{value:.4f}" for value in hierarchical)],
        ["macro F1", f"{metrics['macro_f1']:.4f}"],
        ["calibration error", f"{metrics['calibration_error']:.4f}"],
    ]
    backoff = [
        [
            f"{step['confidence']:g}",
            percent(step["coverage"]),
            percent(step["accuracy"]),
            "-" if step["mean_depth"] is None else f"{step['mean_depth']:.2f}",
            percent(step["complete"]),
        ]
        for step in metrics["backoff"]
    ]
    header = ["confidence", "coverage", "accuracy", "mean depth", "complete"]
    return f"{aligned(lines, '<<')}\n\n{aligned([header, *backoff], '>>>>>')}"


def _evaluate(args: argparse.Namespace) -> None:
    from hotdist.evaluation.scoring import evaluate

    options = given(args, SearchSettings) | given(args, BatchSettings)
    with open_cluster(args) as cluster:
        metrics = evaluate(args.model, args.sources, cluster=cluster, **options)
    show(args, metrics, describe_metrics(metrics))


def _calibrate(args: argparse.Namespace) -> None:
    from hotdist.evaluation.recalibration import calibrate
    from hotdist.storage import redact

    options = given(args, BatchSettings)
    with open_cluster(args) as cluster:
        model = calibrate(
            args.model, args.sources, args.out, cluster=cluster, overwrite=args.overwrite, **options
        )
    assert model.calibration is not None
    result = {**asdict(model.calibration), "out": redact(args.out)}
    show(args, result, f"Calibrated on {result['rows']:,} rows, and wrote {result['out']}.")


def _report(args: argparse.Namespace) -> None:
    from hotdist.evaluation.reporting import report

    options = given(args, SearchSettings) | given(args, BatchSettings)
    with open_cluster(args) as cluster:
        result = report(
            args.model, args.sources, args.out, cluster=cluster, overwrite=args.overwrite, **options
        )
    show(args, result, f"Wrote {result['out']}.")
