"""Judge a run's model, and promote it if it passes."""

from hotdist.pipeline import promotion
from hotdist.pipeline.gate import Verdict
from hotdist.pipeline.promotion import Promotion
from hotdist.pipeline.records import Stage, Status
from hotdist.pipeline.scoring import evaluate
from hotdist.pipeline.stages import Stages
from hotdist.pipeline.verdict import judge


def decide(stages: Stages, model: Stage, at_start: Promotion | None) -> tuple[Status, str]:
    """Return how the run ends, and why. A dry run learns this as far as results are at hand."""
    store, record = stages.ledger.store, stages.ledger.record
    while True:
        head = promotion.publish(store, stages.ledger.dry_run)
        if head and model.key in head.withdrawn:
            evaluate(stages, model)
            return "unchanged", (
                "The model for this data and these settings was rolled back, and stays out. "
                f"The model of run {head.run} is current."
            )
        verdict = judge(stages, model, head)
        if verdict is None:
            return "unfinished", "The gate would then decide whether the model becomes current."
        if verdict.reasons:
            return "refused", _refusal(verdict, head)
        if head and head.key == model.key:
            return "unchanged", f"The model of run {head.run} stays current."
        if head and head != at_start and head.by > record.id:
            return "unchanged", (
                f"A later {'run' if head.action == 'promote' else 'rollback'} overtook this run. "
                f"The model of run {head.run} stays current."
            )
        overruled = ""
        if verdict.accepted:
            overruled = f" --accept-change overruled this: {'; '.join(verdict.accepted)}."
        if stages.ledger.dry_run:
            return "promoted", f"The model passes the gate, and would become current.{overruled}"
        if promotion.promote(store, head, record.id, model, verdict.basis):
            return "promoted", f"The model passed the gate, and is now current.{overruled}"


def _refusal(verdict: Verdict, head: Promotion | None) -> str:
    stays = f"The model of run {head.run} stays current." if head else "No model is current."
    sentences = [f"The gate refuses the model: {'; '.join(verdict.reasons)}.", *verdict.changes]
    if verdict.acceptable:
        sentences.append("If the change is meant, run once with --accept-change.")
    return " ".join([*sentences, stays])
