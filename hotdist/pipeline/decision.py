"""Judge a run's model, and promote it if it passes."""

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING

from hotdist.catalog.cache import digest
from hotdist.pipeline import promotion, rules
from hotdist.pipeline.promotion import Promotion
from hotdist.pipeline.records import Result, Stage, Status
from hotdist.pipeline.stages import Stages, for_record
from hotdist.pipeline.verdict import Verdict

if TYPE_CHECKING:
    from hotdist.pipeline.gate import Gate


def decide(stages: Stages, model: Stage, at_start: Promotion | None) -> tuple[Status, str]:
    """Return how the run ends, and why. A dry run learns this as far as results are at hand."""
    store, record = stages.ledger.store, stages.ledger.record
    while True:
        head = promotion.publish(store, stages.ledger.dry_run)
        if head and model.key in head.withdrawn:
            stages.evaluate(model)
            return "unchanged", (
                "The model for this data and these settings was rolled back, and stays out. "
                f"The model of run {head.run} is current."
            )
        verdict = _judge(stages, model, head)
        if verdict is None:
            return "unfinished", "The gate would then decide whether the model becomes current."
        stays = f"The model of run {head.run} stays current." if head else "No model is current."
        if verdict.reasons:
            return "refused", f"{verdict.refusal()} {stays}"
        if head and head.key == model.key:
            return "unchanged", stays
        if head and head != at_start and head.by > record.id:
            later = "run" if head.action == "promote" else "rollback"
            return "unchanged", f"A later {later} overtook this run. {stays}"
        overruled = ""
        if verdict.accepted:
            overruled = f" --accept-change overruled this: {'; '.join(verdict.accepted)}."
        if stages.ledger.dry_run:
            return "promoted", f"The model passes the gate, and would become current.{overruled}"
        assert verdict.basis
        if promotion.promote(store, head, record.id, model, verdict.basis):
            return "promoted", f"The model passed the gate, and is now current.{overruled}"


def _judge(stages: Stages, model: Stage, head: Promotion | None) -> Verdict | None:
    """Record the verdict on a model and return it, or None in a dry run that lacks the results."""
    settings, ledger = stages.settings.gate, stages.ledger
    is_current = head is not None and head.key == model.key
    scores = stages.evaluate(model, needs_rows=not is_current)
    if model.result is None or scores.result is None:
        return None

    @cache
    def gate() -> "Gate":  # it loads the models and rows, which a run with nothing new is spared
        from hotdist.pipeline.gate import Gate

        return Gate(stages, model, scores, head)

    # The current model is not in this key: a refusal stands even if that model is rolled back.
    metrics = ledger.record.metrics("evaluate")
    choices = settings.model_dump(), stages.inputs.label_map, ledger.record.accept_change
    key = digest("gate", model.key, metrics["rows"], metrics["error"], *choices)
    run = ledger.record.id
    if is_current:
        verdict = Verdict(reasons=rules.missed_limits(settings, model.result["converged"], metrics))
    elif head and settings.no_worse and _baseline(stages, scores, head, gate).result is None:
        return None
    elif (earlier := ledger.finished(key)) and earlier.result and earlier.result["reasons"]:
        verdict, run = Verdict.model_validate(earlier.result), earlier.run
    else:
        verdict = gate().judge()
    ledger.record.stages["gate"] = Stage(key=key, run=run, result=verdict.model_dump())
    ledger.save()
    return verdict


def _baseline(stages: Stages, scores: Stage, head: Promotion, gate: Callable[[], "Gate"]) -> Stage:
    """Score the current model on this run's test rows, unless its own run has done that."""
    ledger, is_mapped = stages.ledger, stages.inputs.has_other_map(head.basis.label_map)

    def work(_: str) -> Result:
        result = for_record(gate().baseline())
        return result | {"through_label_map": is_mapped} if result["rows"] else result

    own_scores = digest(*stages.evaluation_inputs(head.model), stages.inputs.test.stamp)
    if not is_mapped and (stage := ledger.finished(own_scores)):
        ledger.record.stages["baseline"] = stage
        return stage
    return ledger.stage("baseline", ["baseline", scores.key, head.model], work)
