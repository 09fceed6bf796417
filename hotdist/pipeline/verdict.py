"""Gather the evidence that the gate's rules need, and apply them."""

import logging
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pydantic import BaseModel

from hotdist import storage
from hotdist.catalog.cache import state_of
from hotdist.catalog.keys import digest
from hotdist.errors import InputError
from hotdist.pipeline import gate, scoring
from hotdist.pipeline.promotion import Basis, Promotion
from hotdist.pipeline.records import RunStore, Stage
from hotdist.pipeline.stages import Stages

if TYPE_CHECKING:
    from hotdist.evaluation.metrics import Metrics
    from hotdist.pipeline.comparison import Comparison

logger = logging.getLogger(__name__)


class Verdict(BaseModel):
    """The result of the stage `gate`."""

    reasons: list[str]  # to refuse the model
    compared_with: str | None = None  # the run whose model was current
    changes: list[str] = []  # sentences on how the data differs from that model's
    acceptable: bool = False  # --accept-change would overrule every reason
    accepted: list[str] = []  # the reasons that it did overrule
    kept_rows: dict[str, float] | None = None  # how many, and each model's loss on them
    basis: Basis | None = None


def judge(stages: Stages, model: Stage, head: Promotion | None) -> Verdict | None:
    """Return the verdict on a model, or None in a dry run that lacks the results for one."""
    settings, ledger = stages.settings.gate, stages.ledger
    is_current = head is not None and head.key == model.key
    rival = None if is_current else head
    own, other = scoring.score(stages, model, rival if settings.no_worse else None)
    if model.result is None or own.result is None or (other and other.result is None):
        return None

    # The current model is not in this key: a refusal stands even if that model is rolled back.
    scores = own.result["rows"], own.result["error"]
    choices = settings.model_dump(), stages.inputs.label_map, ledger.record.accept_change
    key = digest("gate", model.key, *scores, *choices)
    stage = None if is_current else ledger.finished(key)
    if stage and stage.result and stage.result["reasons"]:
        verdict = Verdict.model_validate(stage.result)
    else:
        basis = Basis(
            test_rows=own.result["rows"],
            loss=gate.loss(own.result),
            kept_rows=own.output,
            kept_sha256=own.sha256,
            label_map=stages.inputs.label_map,
        )
        missed = gate.missed_limits(settings, model.result["converged"], own.result)
        verdict = Verdict(reasons=missed, basis=basis)
        if rival:
            _Contest(stages, model, rival, verdict).hold(
                own.result, other.result if other else None
            )
        stage = Stage(key=key, run=ledger.record.id, result=verdict.model_dump())
    ledger.record.stages["gate"] = stage
    ledger.save()
    return verdict


@dataclass
class _Contest:
    """Adds to a verdict what follows from comparing the candidate with the current model."""

    stages: Stages
    model: Stage
    rival: Promotion
    verdict: Verdict

    def hold(self, metrics: "Metrics", baseline: "Metrics | None") -> None:
        settings, record = self.stages.settings.gate, self.stages.ledger.record
        comparison = scoring.comparison(self.stages, self.model, self.rival)
        before = _basis(self.stages.ledger.store, self.rival)
        classes = comparison.classes()
        rows = comparison.current.training["rows"], comparison.candidate.training["rows"]
        objections = gate.fewer_rows(settings, "training", *rows)
        if before and not objections:
            objections += gate.fewer_rows(settings, "test", before.test_rows, metrics["rows"])
        objections += gate.fewer_classes(settings, classes)
        if self.rival.run > record.id:  # a later run had more data, and this one gives way anyhow
            objections = []
        if baseline and "incomparable" in baseline:
            objections.append(baseline["incomparable"])
        elif baseline:
            objections += gate.worse(settings, baseline.get("candidate", metrics), baseline)
            objections += self._against_the_past(comparison, before, metrics, baseline)

        verdict = self.verdict
        verdict.compared_with = self.rival.run
        if objections:
            dropped = record.result("ingest")["dropped"]
            verdict.changes = [gate.describe_rows(*rows, dropped), *gate.describe_classes(classes)]
        if not record.accept_change:
            verdict.acceptable = bool(objections) and not verdict.reasons
            verdict.reasons += objections
        elif verdict.basis:
            verdict.accepted = verdict.basis.accepted = objections

    def _against_the_past(
        self, comparison: "Comparison", before: Basis | None, own: "Metrics", baseline: "Metrics"
    ) -> list[str]:
        """A bad export ruins this run's test rows with its training rows, but not the kept ones."""
        drift = gate.drifted(before.loss, before.test_rows, baseline) if before else []
        scores = before and self._on_kept_rows(comparison, before)
        if not (before and scores):
            return drift
        if drift:
            logger.warning("Note that %s.", drift[0])
        candidate, current = scores
        rows, on_kept = candidate["rows"], gate.loss(candidate)
        self.verdict.kept_rows = {"rows": rows, "candidate": on_kept, "current": gate.loss(current)}
        basis = self.verdict.basis
        in_doubt = drift and gate.rises(on_kept, rows, gate.loss(own), own["rows"])
        if basis and in_doubt and basis.label_map == before.label_map:
            # Both models fail on this run's test rows, so later ones are better judged on the old.
            kept = {"kept_rows": before.kept_rows, "kept_sha256": before.kept_sha256}
            if not self.stages.ledger.record.accept_change:
                self.verdict.basis = basis.model_copy(update=kept)
        return gate.worse_on_kept_rows(self.stages.settings.gate, candidate, current)

    def _on_kept_rows(
        self, comparison: "Comparison", before: Basis
    ) -> "tuple[Metrics, Metrics] | None":
        from hotdist.pipeline.kept_rows import KeptRows

        if before.kept_rows is None:
            return None
        url = self.stages.ledger.store.at(before.kept_rows)
        problem = "are missing or damaged"
        if state_of(url, before.kept_sha256) == "verified":
            rows, problem = KeptRows.read(url), "come from other columns than this model's"
            try:
                if rows.suit(comparison.candidate):
                    return comparison.on_old_rows(rows)
            except InputError as error:
                problem = f"cannot be scored ({error})"
        logger.warning(
            "The gate does without the rows in %s: they %s.", storage.redact(url), problem
        )
        return None


def _basis(store: RunStore, promotion: Promotion) -> Basis | None:
    """Release 0.1 kept no test rows, and the scores only in the run's record."""
    if promotion.basis or promotion.run not in store.ids():
        return promotion.basis
    scores = store.find(promotion.run).result("evaluate")
    return Basis(test_rows=scores["rows"], loss=gate.loss(scores))
