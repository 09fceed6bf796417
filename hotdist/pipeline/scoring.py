"""The stage that scores a run's model on the run's test rows."""

from typing import Any

from hotdist.errors import HotdistError
from hotdist.pipeline.records import TEST_ROWS, Stage
from hotdist.pipeline.stages import Stages

SCORING_ATTEMPTS = 3


def evaluate(stages: Stages, model: Stage, needs_rows: bool = False) -> Stage:
    """Score a model on the test rows and keep a copy of those, even while new files arrive."""
    rows = stages.inputs.test

    def work(out: str) -> dict[str, Any]:
        from hotdist.evaluation import scoring
        from hotdist.model.model import for_answering
        from hotdist.pipeline.kept_rows import keep_rows

        loaded = for_answering(stages.url(model.output))
        sources, options = stages.test_rows()
        metrics = scoring.evaluate(loaded, sources, cluster=stages.cluster, **options)
        keep_rows(loaded, sources, options, metrics["rows"], out, stages.cluster)
        return brief(metrics)

    for _ in range(SCORING_ATTEMPTS):
        stamp, inputs = rows.stamp, evaluation_inputs(stages, model.output)
        stage = stages.ledger.stage("evaluate", inputs, work, TEST_ROWS, rows)
        if needs_rows and stage.output is None:  # older records have scores with no rows
            stage = stages.ledger.stage("evaluate", [*inputs, TEST_ROWS], work, TEST_ROWS, rows)
        if rows.stamp == stamp:
            return stage
    raise HotdistError(
        f"The files of {rows.key} keep changing while the model is scored. Write them under a "
        "hidden name, and rename them when they are complete."
    )


def evaluation_inputs(stages: Stages, model: str | None) -> list[Any]:
    return ["evaluate", model, stages.inputs.test.options_in_keys]


def brief(metrics: dict[str, Any]) -> dict[str, Any]:
    """Leave out the figures for each node, which would make up most of a record."""
    return {name: value for name, value in metrics.items() if name != "nodes"}
