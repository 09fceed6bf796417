"""Put a new model through the gate's rules."""

import logging
from dataclasses import dataclass, field, replace

import numpy as np

from hotdist.catalog.cache import checksum
from hotdist.evaluation.outcomes import constant_outcomes
from hotdist.evaluation.paired import Difference, compare
from hotdist.pipeline import gate
from hotdist.pipeline.evidence import Evidence
from hotdist.pipeline.gate import Verdict
from hotdist.pipeline.kept_rows import KeptRows
from hotdist.pipeline.promotion import Basis, Rival
from hotdist.pipeline.records import REFERENCE_ROWS

logger = logging.getLogger(__name__)

# By the field of the verdict: whom the candidate is compared with, and on which rows.
_COMPARISONS = {
    "test_rows": ("the current model", "test rows"),
    "kept_rows": ("the current model", "test rows that were kept from its promotion"),
    "reference_rows": ("the reference model", "test rows that were kept from its promotion"),
}


def try_model(evidence: Evidence) -> Verdict:
    scores, stages = evidence.scores, evidence.stages
    assert scores.result
    basis = Basis(
        test_rows=scores.result["rows"],
        loss=gate.loss(scores.result),
        kept_rows=scores.output,
        kept_sha256=scores.sha256,
        label_map=stages.inputs.label_map,
    )
    verdict = Verdict(reasons=_missed_on_its_own(evidence), basis=basis)
    if evidence.current:
        objections = _Contest(evidence, evidence.current, verdict, basis).hold()
        if stages.ledger.record.accept_change:
            verdict.accepted = basis.accepted = objections
        else:
            verdict.acceptable = bool(objections) and not verdict.reasons
            verdict.reasons += objections
    return verdict


def _missed_on_its_own(evidence: Evidence) -> list[str]:
    """Apply the user's limits, and compare with a constant answer, on rows that are new to it."""
    settings, model = evidence.stages.settings.gate, evidence.candidate
    metrics, seen = evidence.scores.result or {}, evidence.seen_by_candidate(evidence.test_rows)
    rows = evidence.test_rows.where(~seen)
    if not rows:
        return ["it was trained on every test row, so data.test must name other rows"]
    if seen.any():
        count = round((1 - seen.mean()) * metrics["rows"])
        metrics = rows.metrics(model, evidence.search) | {"rows": count}
    reasons = gate.missed_limits(settings, model.training["converged"], metrics)
    useless = _no_better_than_constant(evidence, rows) if settings.beats_baseline else []
    if useless and (kept := evidence.kept_rows):  # the fault may lie in this run's test rows
        kept = kept.where(~evidence.seen_by_candidate(kept))
        if kept and not _no_better_than_constant(evidence, kept):
            return reasons
    return reasons + useless


def _no_better_than_constant(evidence: Evidence, rows: KeptRows) -> list[str]:
    settings, model = evidence.stages.settings.gate, evidence.candidate
    own, constant = rows.outcomes(model, evidence.search), constant_outcomes(model, rows.labels)
    found = compare(own, constant, rows.keys, rows.weights, settings.compare_by)
    return gate.no_better_than_constant(settings, found)


@dataclass
class _Contest:
    """Compares the candidate with the current model and the reference."""

    evidence: Evidence
    current: Rival
    verdict: Verdict
    basis: Basis
    objections: list[str] = field(default_factory=list)  # which --accept-change can overrule

    def __post_init__(self) -> None:
        self.settings = self.evidence.stages.settings.gate
        self.ledger = self.evidence.stages.ledger

    def hold(self) -> list[str]:
        comparison, current, record = self.evidence.comparison, self.current, self.ledger.record
        classes = comparison.classes()
        rows = comparison.current.training["rows"], comparison.candidate.training["rows"]
        if current.run < record.id:  # a later run had more data, and this one gives way anyhow
            test_rows = current.test_rows, self.basis.test_rows
            fewer = gate.fewer_rows(self.settings, "training", *rows)
            self.objections += fewer or gate.fewer_rows(self.settings, "test", *test_rows)
            self.objections += gate.fewer_classes(self.settings, classes)
        if unlike := comparison.unlike():
            self.objections.append(f"{unlike}, so the two cannot be compared")
        elif self.settings.no_worse:
            self._on_test_rows()
            self._on_earlier_rows()
        self.verdict.compared_with = current.run
        if self.objections:
            dropped = record.result("ingest")["dropped"]
            changes = [gate.describe_rows(*rows, dropped), *gate.describe_classes(classes)]
            self.verdict.changes = changes
        return self.objections

    def _on_test_rows(self) -> None:
        evidence, current = self.evidence, self.current
        rows = evidence.test_rows
        rows = rows.where(~(evidence.seen_by_candidate(rows) | evidence.seen_by_current(rows)))
        self._try("test_rows", evidence.comparison.on_new_rows(rows))
        drift = gate.drifted(current.loss, current.test_rows, self.ledger.record.result("baseline"))
        if evidence.kept_rows is None:
            self.objections += drift
        elif drift:
            logger.warning("Note that %s.", drift[0])

    def _on_earlier_rows(self) -> None:
        """A bad export ruins this run's test rows with its training rows, but not the kept ones."""
        evidence, current = self.evidence, self.current
        rows, found = evidence.kept_rows, None
        if rows is not None:
            rows, found = self._try_kept("kept_rows", rows, evidence.seen_by_current(rows))
        if self.objections or current.label_map != self.basis.label_map:
            return  # a model that is accepted, or has new labels, is its own reference
        if evidence.reference:
            reference, rows = evidence.reference
            rows, found = self._try_kept("reference_rows", rows, np.zeros(len(rows), bool))
        else:
            trained = evidence.comparison.current.training["rows"]
            reference = current.model_copy(update={"training_rows": trained})
        if rows and found and not self.objections:
            self._choose_reference(reference, rows, found)

    def _try_kept(
        self, name: str, rows: KeptRows, seen_by_rival: np.ndarray
    ) -> tuple[KeptRows, Difference | None]:
        """Return the rows that neither model was trained on, and the result if those are most."""
        seen = self.evidence.seen_by_candidate(rows)
        fair = rows.where(~(seen | seen_by_rival))
        found = self._try(name, fair)
        if 2 * len(fair) >= len(rows):
            return fair, found
        # The split has changed. A model that is worse even on rows that it was trained on has
        # learnt other labels for them.
        if not self.objections:
            self._try(name, rows.where(seen))
        return fair, None

    def _try(self, name: str, rows: KeptRows) -> Difference | None:
        """Compare the candidate with the answers that the rows hold, and note the result."""
        evidence, settings = self.evidence, self.settings
        if not rows.answered:
            return None
        own = rows.outcomes(evidence.candidate, evidence.search)
        found = compare(own, rows.answered, rows.keys, rows.weights, settings.compare_by)
        references_rows = "reference_rows" if evidence.reference else "kept_rows"
        chance = gate.by_chance(settings, found, against_reference=name == references_rows)
        self.objections += gate.worse(settings, found, chance, *_COMPARISONS[name])
        figures = {"rows": found.rows, "candidate": found.loss, "current": found.rival_loss}
        setattr(self.verdict, name, figures | {"allowed": settings.tolerance + chance})
        return found

    def _choose_reference(self, reference: Rival, rows: KeptRows, found: Difference) -> None:
        """Carry the reference forward, unless the candidate has earned its place."""
        basis, run, model = self.basis, self.ledger.record.id, self.evidence.candidate
        growth = model.training["rows"] / reference.training_rows
        if gate.renews_reference(self.settings, found, growth):
            if not gate.rises(reference.loss, reference.test_rows, basis.loss, basis.test_rows):
                return
            # It is no worse, yet makes more mistakes on the new rows, so those are in doubt.
            rows = replace(rows, answered=rows.outcomes(model, self.evidence.search))
            own = {"run": run, "training_rows": model.training["rows"]}
            reference = reference.model_copy(update=own)
        if self.ledger.dry_run or self.verdict.reasons:
            return
        path = f"runs/{run}/{REFERENCE_ROWS}"
        rows.write(url := self.ledger.store.at(path))
        stored = {"kept_rows": path, "kept_sha256": checksum(url)}
        basis.reference = reference.model_copy(update=stored)
