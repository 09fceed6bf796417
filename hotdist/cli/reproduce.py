"""`hotdist reproduce`."""

import argparse
from collections.abc import Mapping, Sequence
from typing import Any

from hotdist.cli.options import add_cluster, add_output, add_settings, given, open_cluster
from hotdist.cli.output import show
from hotdist.cli.parser import Commands, add_command
from hotdist.cli.tables import aligned
from hotdist.settings.paper import ReproduceSettings


def register(commands: Commands) -> None:
    parser = add_command(
        commands,
        "reproduce",
        run,
        summary="Run the experiment of the orthogonal transfer paper.",
        usage="",
        example="hotdist reproduce --task 20news --splits 5",
    )
    add_settings(parser, ReproduceSettings, "experiment")
    add_cluster(parser)
    add_output(parser)


def run(args: argparse.Namespace) -> None:
    settings = ReproduceSettings.parse(given(args, ReproduceSettings))
    from hotdist.paper.experiment import reproduce

    with open_cluster(args) as cluster:
        result = reproduce(settings, cluster)
    heading = f"Test error in percent, mean ± deviation over {result['splits']} random splits"
    tables = (_describe(name, task) for name, task in result["tasks"].items())
    show(args, result, "\n\n".join([heading, *tables]))


def _describe(name: str, task: Mapping[str, Any]) -> str:
    rows = [
        [
            method,
            *(_spread(errors[column]) for column in ("published", "paper_c", "tuned_c")),
            f"{errors['median_c']:g}",
        ]
        for method, errors in task["methods"].items()
    ]
    lines = [
        f"{name}: trained on {task['train_rows']:,} of {task['rows']:,} rows",
        aligned([["Method", "Published", "The paper's C", "Tuned C", "Median C"], *rows], "<>>>>"),
    ]
    if unconverged := sum(errors["unconverged_fits"] for errors in task["methods"].values()):
        lines.append(f"{unconverged:,} fits did not converge.")
    return "\n".join(lines)


def _spread(figures: Sequence[float] | None) -> str:
    return "-" if figures is None else "{:.2f} ± {:.2f}".format(*figures)
