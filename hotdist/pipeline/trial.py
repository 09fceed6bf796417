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
        self._try("test_rows", evidence.comparison.on_new_rows(rows), "the current model", "")
        drift = gate.drifted(current.loss, current.test_rows, self.ledger.record.result("baseline"))
        if evidence.kept_rows is None:
            self.objections += drift
        elif drift:
            logger.warning("Note that %s.", drift[0])

    def _on_earlier_rows(self) -> None:
        """A bad export ruins this run's test rows with its training rows, but not the kept ones."""
        evidence, current = self.evidence, self.current
        standard, rows, found = current, evidence.kept_rows, None
        if rows is not None:
            rows, found = self._on_kept("kept_rows", rows, evidence.seen_by_current(rows), None)
        if self.objections or current.label_map != self.basis.label_map:
            return  # a model that is accepted, or has new labels, is its own reference
        if reference := evidence.reference:
            standard, rows = reference
            rows, found = self._on_kept("reference_rows", rows, np.zeros(len(rows), bool), standard)
        if rows and found and not self.objections:
            self._choose_reference(standard, rows, found)

    def _on_kept(
        self, name: str, rows: KeptRows, seen_by_rival: np.ndarray, reference: Rival | None
    ) -> tuple[KeptRows, Difference | None]:
        """Return the rows that neither model was trained on, and the result if those are most."""
        who = f"the reference of run {reference.run}" if reference else "the current model"
        seen, kept = self.evidence.seen_by_candidate(rows), " that were kept from its promotion"
        fair = rows.where(~(seen | seen_by_rival))
        found = self._try(name, fair, who, kept)
        if 2 * len(fair) >= len(rows):
            return fair, found
        # The split has changed. A model that is worse even on rows that it was trained on has
        # learnt other labels for them.
        if not self.objections:
            self._try(name, rows.where(seen), who, kept)
        return fair, None

    def _try(self, name: str, rows: KeptRows, who: str, which: str) -> Difference | None:
        if not rows.answered:
            return None
        own = rows.outcomes(self.evidence.candidate, self.evidence.search)
        found = compare(own, rows.answered, rows.keys, rows.weights, self.settings.compare_by)
        self.objections += gate.worse(self.settings, found, who, f"test rows{which}")
        figures = {"rows": found.rows, "candidate": found.loss, "current": found.rival_loss}
        setattr(self.verdict, name, figures | {"allowed": gate.allowance(self.settings, found)})
        return found

    def _choose_reference(self, standard: Rival, rows: KeptRows, found: Difference) -> None:
        """Carry the reference forward, unless the candidate has earned its place."""
        basis, run = self.basis, self.ledger.record.id
        if gate.renews_reference(found, standard.test_rows, basis.test_rows):
            if not gate.rises(standard.loss, standard.test_rows, basis.loss, basis.test_rows):
                return
            # It is no worse, yet makes more mistakes on the new rows, so those are in doubt.
            own = rows.outcomes(self.evidence.candidate, self.evidence.search)
            standard, rows = standard.model_copy(update={"run": run}), replace(rows, answered=own)
        if self.ledger.dry_run or self.verdict.reasons:
            return
        path = f"runs/{run}/{REFERENCE_ROWS}"
        rows.write(url := self.ledger.store.at(path))
        stored = {"kept_rows": path, "kept_sha256": checksum(url)}
        basis.reference = standard.model_copy(update=stored)
