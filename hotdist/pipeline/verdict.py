"""The gate's verdict on a run's model. A refusal stands in later runs."""

from hotdist.catalog.keys import digest
from hotdist.pipeline import gate, scoring
from hotdist.pipeline.gate import Verdict
from hotdist.pipeline.promotion import Promotion
from hotdist.pipeline.records import Stage
from hotdist.pipeline.stages import Stages


def judge(stages: Stages, model: Stage, head: Promotion | None) -> Verdict | None:
    """Return the verdict on a model, or None in a dry run that lacks the results for one."""
    settings, ledger = stages.settings.gate, stages.ledger
    is_current = head is not None and head.key == model.key
    scores = scoring.evaluate(stages, model, needs_rows=not is_current)
    if model.result is None or scores.result is None:
        return None
    # The current model is not in this key: a refusal stands even if that model is rolled back.
    choices = settings.model_dump(), stages.inputs.label_map, ledger.record.accept_change
    key = digest("gate", model.key, scores.result["rows"], scores.result["error"], *choices)
    if is_current:
        missed = gate.missed_limits(settings, model.result["converged"], scores.result)
        return _recorded(stages, key, Verdict(reasons=missed))

    from hotdist.pipeline.evidence import Evidence
    from hotdist.pipeline.trial import try_model

    evidence = Evidence(stages, model, scores, head)
    if head and settings.no_worse and evidence.baseline().result is None:
        return None
    earlier = ledger.finished(key)
    if earlier and earlier.result and earlier.result["reasons"]:
        return _recorded(stages, key, Verdict.model_validate(earlier.result), earlier.run)
    return _recorded(stages, key, try_model(evidence))


def _recorded(stages: Stages, key: str, verdict: Verdict, run: str | None = None) -> Verdict:
    record = stages.ledger.record
    record.stages["gate"] = Stage(key=key, run=run or record.id, result=verdict.model_dump())
    stages.ledger.save()
    return verdict
