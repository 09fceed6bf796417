"""The stages that score a run's model, and the current one, on the run's test rows."""

from typing import TYPE_CHECKING, Any

from hotdist.errors import HotdistError, InputError
from hotdist.pipeline.gate import has_sets
from hotdist.pipeline.promotion import Promotion
from hotdist.pipeline.records import TEST_ROWS, Stage
from hotdist.pipeline.stages import Stages
from hotdist.settings.ingest import IngestSettings
from hotdist.settings.prediction import SearchSettings

if TYPE_CHECKING:
    from hotdist.pipeline.comparison import Comparison

SCORING_ATTEMPTS = 3


def _evaluate(stages: Stages, name: str, model: str | None, output: str | None = None) -> Stage:
    """Score a model on the test rows, and keep a copy of those as `output`."""
    rows = stages.inputs.test

    def work(out: str) -> dict[str, Any]:
        from hotdist.evaluation.scoring import evaluate
        from hotdist.model.model import for_answering
        from hotdist.pipeline.kept_rows import keep_rows

        loaded = for_answering(stages.url(model))
        sources, options = stages.test_rows()
        metrics = evaluate(loaded, sources, cluster=stages.cluster, **options)
        if output:
            keep_rows(loaded, sources, options, metrics["rows"], out, stages.cluster)
        return _brief(metrics)

    return stages.ledger.stage(name, ["evaluate", model, rows.options], work, output, rows)


def score(stages: Stages, model: Stage, rival: Promotion | None) -> tuple[Stage, Stage | None]:
    """Evaluate a model and its rival on the same rows, even while new files arrive."""
    for _ in range(SCORING_ATTEMPTS):
        stamp = stages.inputs.test.stamp
        own = _evaluate(stages, "evaluate", model.output, TEST_ROWS)
        other = _baseline(stages, model, own, rival) if rival else None
        if stages.inputs.test.stamp == stamp:
            return own, other
    raise HotdistError(
        f"The files of {stages.inputs.test.key} keep changing while the model is scored. Write "
        "them under a hidden name, and rename them when they are complete."
    )


def _baseline(stages: Stages, model: Stage, own: Stage, rival: Promotion) -> Stage:
    def through_the_map(_: str) -> dict[str, Any]:
        from hotdist.pipeline.kept_rows import KeptRows

        rows = KeptRows.read(stages.url(own.output))
        candidate, current = comparison(stages, model, rival).on_new_rows(rows)
        return _brief(current) | {"candidate": _brief(candidate)}

    try:
        if own.output and _map_is_new_to(stages, rival):
            stage = stages.ledger.stage("baseline", [own.key, rival.model], through_the_map)
        else:
            stage = _evaluate(stages, "baseline", rival.model)
        if own.result and stage.result and has_sets(own.result) != has_sets(stage.result):
            raise InputError("one model answers with sets of labels, and the other does not")
    except InputError as error:
        stages.ledger.record.stages.pop("baseline", None)
        reason = f"the current model cannot be compared with it: {error}".rstrip(".")
        return Stage(key="", run=stages.ledger.record.id, result={"incomparable": reason})
    return stage


def _map_is_new_to(stages: Stages, rival: Promotion) -> bool:
    """A model that was trained through the same map has the new labels already."""
    return stages.inputs.label_map not in (None, rival.basis and rival.basis.label_map)


def comparison(stages: Stages, model: Stage, rival: Promotion) -> "Comparison":
    from hotdist.io.label_map import LabelMap
    from hotdist.model.model import for_answering
    from hotdist.pipeline.comparison import Comparison

    read, label_map = IngestSettings.parse(stages.inputs.train.options), LabelMap([])
    if read.label_map and _map_is_new_to(stages, rival):
        label_map = LabelMap.read(read.label_map, read.encoding, read.label_separator)
    search = stages.settings.evaluate.model_dump(include=set(SearchSettings.model_fields))
    current, candidate = (for_answering(stages.url(at)) for at in (rival.model, model.output))
    return Comparison(current, candidate, label_map, SearchSettings.parse(search))


def _brief(metrics: dict[str, Any]) -> dict[str, Any]:
    """Leave out the figures for each node, which would make up most of a record."""
    return {name: value for name, value in metrics.items() if name != "nodes"}
