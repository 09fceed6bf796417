"""Judge a run's model against the gate and the current model, and promote it if it passes."""

import logging
import math
from typing import Any

from hotdist import storage
from hotdist.pipeline import promotion
from hotdist.pipeline.gate import objections
from hotdist.pipeline.keys import digest
from hotdist.pipeline.ledger import Ledger
from hotdist.pipeline.promotion import Promotion
from hotdist.pipeline.records import Stage, Status
from hotdist.pipeline.stages import Stages

logger = logging.getLogger(__name__)

DRIFT_IN_STANDARD_ERRORS = 4


def decide(stages: Stages, model: Stage, at_start: Promotion | None) -> tuple[Status, str]:
    """Return how the run ends, and why. A dry run learns this as far as results are at hand."""
    store, record = stages.ledger.store, stages.ledger.record
    while True:
        head = promotion.current(store)
        if head and model.key in head.withdrawn:
            stages.score(model, None)
            return "unchanged", (
                "The model for this data and these settings was rolled back, and stays out. "
                f"The model of run {head.run} is current."
            )
        reasons = _judge(stages, model, head)
        if reasons is None:
            return "unfinished", "The gate would then decide whether the model becomes current."
        if reasons:
            stays = f"The model of run {head.run} stays current" if head else "No model is current"
            return "refused", f"The gate refuses the model: {'; '.join(reasons)}. {stays}."
        if head and head.key == model.key:
            return "unchanged", f"The model of run {head.run} stays current."
        if head and head != at_start and head.by > record.id:
            return "unchanged", (
                f"A later {'run' if head.action == 'promote' else 'rollback'} overtook this run. "
                f"The model of run {head.run} stays current."
            )
        if stages.ledger.dry_run:
            return "promoted", "The model passes the gate, and would become current."
        if promotion.promote(store, head, record.id, str(model.output), model.key):
            return "promoted", "The model passed the gate, and is now current."


def _judge(stages: Stages, model: Stage, head: Promotion | None) -> list[str] | None:
    gate, ledger = stages.settings.gate, stages.ledger
    is_current = head is not None and head.key == model.key
    rival = head if gate.no_worse and not is_current else None
    own, other = stages.score(model, rival.model if rival else None)
    if model.result is None or own.result is None or (other and other.result is None):
        return None
    if rival and other and other.result and other.run == ledger.record.id:
        _warn_of_drift(ledger, rival, other.result)

    # The current model is not in this key: a refusal stands even if that model is rolled back.
    key = digest("gate", model.key, own.result["rows"], own.result["error"], gate.model_dump())
    verdict = None if is_current else ledger.finished(key)
    if not (verdict and verdict.result and verdict.result["reasons"]):
        baseline = other.result if other else None
        reasons = objections(gate, model.result["converged"], own.result, baseline)
        result = {"reasons": reasons, "compared_with": rival.run if rival else None}
        verdict = Stage(key=key, run=ledger.record.id, result=result)
    ledger.record.stages["gate"] = verdict
    ledger.save()
    return list(ledger.record.result("gate")["reasons"])


def _warn_of_drift(ledger: Ledger, head: Promotion, scores: dict[str, Any]) -> None:
    """Bad labels reach the test rows too, where comparing two models may not show them."""
    if not storage.exists(ledger.store.record_url(head.run)):
        return
    before, now = ledger.store.find(head.run).result("evaluate")["error"], scores["error"]
    if now - before > DRIFT_IN_STANDARD_ERRORS * math.sqrt(now * (1 - now) / scores["rows"]):
        logger.warning(
            "The current model's error rose from %.2f%% to %.2f%% since it was promoted. The new "
            "test rows are of another kind, or badly labelled.",
            100 * before,
            100 * now,
        )
