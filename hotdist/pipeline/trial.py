"""Put a new model through the gate's rules."""

import logging
from dataclasses import dataclass, field, replace

import numpy as np

from hotdist.catalog.cache import checksum
from hotdist.evaluation.outcomes import Outcome, constant_outcomes
from hotdist.evaluation.paired import Difference, compare
from hotdist.model.model import Model
from hotdist.pipeline import gate
from hotdist.pipeline.evidence import Evidence
from hotdist.pipeline.gate import Verdict
from hotdist.pipeline.kept_rows import MOST_ROWS, KeptRows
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
        current = evidence.current.model_copy(update=_sizes(evidence.comparison.current))
        objections = _Contest(evidence, current, verdict, basis).hold()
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
        self._try("test_rows", evidence.comparison.on_new_rows(rows), current)
        drift = gate.drifted(current.loss, current.test_rows, self.ledger.record.result("baseline"))
        if evidence.kept_rows is None:
            self.objections += drift
        elif drift:
            logger.warning("Note that %s.", drift[0])

    def _on_earlier_rows(self) -> None:
        """A bad export ruins this run's test rows with its training rows, but not the kept ones."""
        evidence, rows, found = self.evidence, self.evidence.kept_rows, None
        reference = self.current
        if rows is not None:
            only_current = evidence.seen_by_current(rows) & ~evidence.seen_by_candidate(rows)
            rows = rows.where(~only_current)
            found = self._try(
                "kept_rows", rows, self.current, is_reference=evidence.reference is None
            )
        if self.objections or self.current.label_map != self.basis.label_map:
            return  # the reference's answers have other labels, so the candidate takes its place
        if evidence.reference:
            reference, rows = evidence.reference
            found = self._try("reference_rows", rows, reference, is_reference=True)
        elif rows is not None:
            rows = rows.where(~evidence.seen_by_current(rows))  # its answers there flatter it
        if rows and found and not (self.objections or self.ledger.record.accept_change):
            self._choose_reference(reference, rows, found)

    def _try(
        self, name: str, rows: KeptRows, rival: Rival, is_reference: bool = False
    ) -> Difference | None:
        """Compare the candidate with the rival's answers in the rows, and note the result."""
        if not rows.answered:
            return None
        settings, own, (who, which) = self.settings, self._answers(rows), _COMPARISONS[name]
        # New classes take a few rows from the old ones, which is no chance, and no fault either.
        least = (
            gate.MOST_EXCUSED if _sizes(self.evidence.candidate)["classes"] > rival.classes else 0
        )
        # A few heavy rows make so much noise that they would hide any harm to the others.
        weightings = {which: rows.weights}
        if np.ptp(rows.weights):
            weightings[f"{which}, without their weights"] = np.ones(len(rows))
        for described, weights in weightings.items():
            found = compare(own, rows.answered, rows.keys, weights, settings.compare_by)
            chance = max(gate.by_chance(settings, found, is_reference), least)
            if objections := gate.worse(settings, found, chance, who, described):
                self.objections += objections
                break
        figures = {"rows": found.rows, "candidate": found.loss, "current": found.rival_loss}
        setattr(self.verdict, name, figures | {"allowed": settings.tolerance + chance})
        return found

    def _answers(self, rows: KeptRows) -> list[Outcome]:
        """Return the candidate's outcomes, with no credit for rows that it has learnt by heart.

        A row that it was trained on counts as a tie, unless it was trained on another label.
        """
        own = rows.outcomes(self.evidence.candidate, self.evidence.search)
        each = zip(own, rows.answered or [], self.evidence.trained_labels(rows), strict=True)
        return [rival if outcome.true in trained else outcome for outcome, rival, trained in each]

    def _choose_reference(self, reference: Rival, rows: KeptRows, found: Difference) -> None:
        """Carry the reference forward, unless the candidate has earned its place."""
        basis, run, sizes = self.basis, self.ledger.record.id, _sizes(self.evidence.candidate)
        if 2 * len(rows) < min(reference.test_rows, MOST_ROWS):
            return  # it was trained on most of its own test rows, and too few are left
        growth = (sizes[name] / getattr(reference, name) for name in ("training_rows", "classes"))
        if gate.renews_reference(self.settings, found, *growth):
            if not gate.rises(reference.loss, reference.test_rows, basis.loss, basis.test_rows):
                return
            # It makes more mistakes on the new rows than on the old, so the old ones stay.
            rows = replace(rows, answered=self._answers(rows))
            reference = reference.model_copy(update={"run": run, **sizes})
        if self.ledger.dry_run or self.verdict.reasons:
            return
        path = f"runs/{run}/{REFERENCE_ROWS}"
        rows.write(url := self.ledger.store.at(path))
        stored = {"kept_rows": path, "kept_sha256": checksum(url)}
        basis.reference = reference.model_copy(update=stored)


def _sizes(model: Model) -> dict[str, int]:
    classes = int(np.count_nonzero(model.training["label_counts"]))
    return {"training_rows": model.training["rows"], "classes": classes}
