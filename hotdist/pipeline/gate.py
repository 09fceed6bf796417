"""The checks that a new model, the candidate, must pass to become current."""

import logging
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from hotdist.catalog.cache import checksum
from hotdist.evaluation.metrics import Metrics, Outcome, as_loss
from hotdist.evaluation.paired import Difference, compare
from hotdist.evaluation.tally import new_tally
from hotdist.model.model import for_answering
from hotdist.pipeline.current_model import CurrentModel, count_classes, rows_by_class
from hotdist.pipeline.kept_rows import MOST_ROWS, KeptRows, SeenRows
from hotdist.pipeline.promotion import Basis, Promotion, Reference, Verdict
from hotdist.pipeline.records import REFERENCE_ROWS, Stage
from hotdist.pipeline.stages import Stages
from hotdist.settings.pipeline import ROUNDING, GateSettings

logger = logging.getLogger(__name__)

_NO_NEW_ROWS = "it was trained on every test row, so data.test must name other rows"
# By the field of the verdict: whom the candidate is compared with, and on which rows.
_PAIRED_TESTS = {
    "test_rows": ("the current model", "test rows"),
    "kept_rows": ("the current model", "test rows that were kept from its promotion"),
    "reference_rows": ("the reference model", "test rows that were kept from its promotion"),
}
# Fewer would refuse good models by chance; more would pass worse ones on few test rows.
NOISE_IN_STANDARD_ERRORS = 3
# Noise must not excuse a large loss against the reference. From ENOUGH_ROWS on, it excuses just
# under half of the 3 points that the gate is meant to hold, so as to err towards keeping a model.
MOST_EXCUSED = 0.014
MOST_EXCUSED_WITH_FEWER_ROWS = 0.01  # since lost rows are a likelier cause than chance
ENOUGH_ROWS = 1_000
SHARES_OF_ROWS = ("error", "micro_f1", "hierarchical_f1")
ROW_GROWTH_THAT_RENEWS = 1.05
CLASS_GROWTH_THAT_RENEWS = 1.1


class Gate:
    """Judges one candidate. Each method named `_check_…` gives its reasons to refuse."""

    def __init__(self, stages: Stages, model: Stage, scores: Stage, head: Promotion | None) -> None:
        self.settings = stages.settings.gate
        self.search = stages.settings.evaluate
        self.ledger = stages.ledger
        self.candidate = for_answering(stages.url(model.output))
        self.metrics = stages.ledger.record.metrics("evaluate")
        self.test_rows = KeptRows.read(stages.url(scores.output))
        self.current = CurrentModel(stages, head, self.candidate) if head else None
        earlier = [self.current.kept_rows, self.current.reference_rows] if self.current else []
        self.seen = SeenRows(stages, [self.test_rows, *filter(None, earlier)], head)
        self.basis = Basis(
            test_rows=self.metrics["rows"],
            loss=share_of_mistakes(self.metrics),
            kept_rows=scores.output,
            kept_sha256=scores.sha256,
            label_map=stages.inputs.label_map,
        )
        self.verdict = Verdict(basis=self.basis)
        self.against_reference: Difference | None = None  # once that test has been made

    def baseline(self) -> Metrics:
        """Score the current model on those of this run's test rows that it was not trained on."""
        assert self.current
        rows = self.test_rows.where(~self.seen.by_current(self.test_rows))
        if not rows or self.current.mismatch:
            return {"rows": 0}
        return self.current.tally(rows).metrics()

    def judge(self) -> Verdict:
        """Run the checks, and choose the reference that goes with a candidate that passes."""
        verdict, current, record = self.verdict, self.current, self.ledger.record
        is_seen = self.seen.by_candidate(self.test_rows)
        new_rows = self.test_rows.where(~is_seen)
        tally = new_rows.tally(self.candidate, self.search)
        new_rows = replace(new_rows, answered=tally.outcomes)
        if new_rows:
            verdict.reasons += self._check_limits(tally.metrics(), is_seen.mean())
            verdict.reasons += self._check_constant_answer(new_rows)
        else:
            verdict.reasons.append(_NO_NEW_ROWS)
        if current is None:
            return verdict

        objections = self._objections(current, new_rows)
        verdict.compared_with = current.promoted.run
        if objections:
            verdict.changes = current.describe_changes(record.result("ingest")["dropped"])
        if record.accept_change:
            verdict.accepted = self.basis.accepted = objections
        else:
            verdict.acceptable = bool(objections) and not verdict.reasons
            verdict.reasons += objections
            if self._keeps_labels(current) and not (verdict.reasons or self.ledger.dry_run):
                self.basis.reference = self._next_reference(current)
        return verdict

    def _objections(self, current: CurrentModel, new_rows: KeptRows) -> list[str]:
        """Run the checks against earlier models, which --accept-change can overrule."""
        objections: list[str] = []
        # A run that started later had more data, and this one gives way to it anyhow.
        if current.promoted.run < self.ledger.record.id:
            objections += self._check_row_counts(current)
            objections += self._check_classes(current)
        if current.mismatch:
            objections.append(f"{current.mismatch}, so the two cannot be compared")
        elif self.settings.no_worse:
            objections += self._check_on_test_rows(current, new_rows)
            objections += self._check_drift(current)
            objections += self._check_on_kept_rows(current)
            if not objections and self._keeps_labels(current):
                objections += self._check_against_reference(current)
        return objections

    def _keeps_labels(self, current: CurrentModel) -> bool:
        """Tell whether the reference still serves. Under a new map its answers have old labels."""
        return current.promoted.label_map == self.basis.label_map

    def _check_limits(self, on_new_rows: Metrics, seen_share: float) -> list[str]:
        """Apply the user's limits, leaving out test rows that the candidate was trained on."""
        metrics = self.metrics
        if seen_share:
            metrics = on_new_rows | {"rows": round((1 - seen_share) * metrics["rows"])}
        return self.settings.missed_limits(self.candidate.training["converged"], metrics)

    def _check_constant_answer(self, new_rows: KeptRows) -> Iterator[str]:
        """Refuse a model that may have learnt nothing."""
        if not self.settings.beats_baseline:
            return
        found = self._against_constant(new_rows)
        if is_clearly_better(found):
            return
        if self.current and (kept := self.current.kept_rows):  # this run's rows may be at fault
            kept = kept.where(~self.seen.by_candidate(kept))
            kept = replace(kept, answered=kept.tally(self.candidate, self.search).outcomes)
            if kept and is_clearly_better(self._against_constant(kept)):
                return
        own, constant = self._as_metric(found)
        yield (
            f"{self.settings.compare_by} {own:.4g} is not clearly better than the {constant:.4g} "
            f"of always giving the commonest answer, on {found.rows:,} test rows "
            "(gate.beats_baseline)"
        )

    def _against_constant(self, rows: KeptRows) -> Difference:
        constant = new_tally(self.candidate, self.search).constant_outcomes(rows.labels)
        return compare(rows.answered, constant, rows.keys, rows.weights, self.settings.compare_by)

    def _check_row_counts(self, current: CurrentModel) -> Iterator[str]:
        allowed = self.settings.allowed_row_fall
        for kind, before, now in (
            ("training", current.promoted.training_rows, self.candidate.training["rows"]),
            ("test", current.promoted.test_rows, self.basis.test_rows),
        ):
            if now < before * (1 - allowed) - ROUNDING:
                yield (
                    f"{kind} rows fell from {before:,} to {now:,}, by more than "
                    f"gate.allowed_row_fall {allowed:g}"
                )
                return

    def _check_classes(self, current: CurrentModel) -> Iterator[str]:
        gone, classes = current.gone_classes(), rows_by_class(current.model)
        allowed = self.settings.allowed_class_fall
        share_of_rows = sum(gone.values()) / sum(classes.values())
        if max(len(gone) / len(classes), share_of_rows) > allowed:
            yield (
                f"{len(gone):,} of the current model's {len(classes):,} classes, with "
                f"{share_of_rows:.0%} of its rows, are gone, which is more than "
                f"gate.allowed_class_fall {allowed:g}"
            )

    def _check_on_test_rows(self, current: CurrentModel, new_rows: KeptRows) -> Iterator[str]:
        """Compare on this run's test rows, as far as they are new to both models."""
        rows = new_rows.where(~self.seen.by_current(new_rows))
        others = current.tally(rows).outcomes
        yield from self._paired_test("test_rows", rows.answered, replace(rows, answered=others))

    def _check_drift(self, current: CurrentModel) -> Iterator[str]:
        """Compare the current model's loss now with that at its promotion, new classes aside."""
        baseline, before = self.ledger.record.metrics("baseline"), current.promoted
        unknown = baseline.get("unknown_label_rows", 0)
        known = baseline["rows"] - unknown
        if not (known and before.test_rows):
            return
        now = (share_of_mistakes(baseline) * baseline["rows"] - unknown) / known
        if rises(before.loss, before.test_rows, now, known):
            drift = (
                f"the current model's mistakes rose from {before.loss:.1%} to {now:.1%} since it "
                "was promoted, so the new test rows are of another kind or badly labelled"
            )
            if current.kept_rows is None:
                yield drift
            else:  # those rows tell better whether the candidate came to harm
                logger.warning("Note that %s.", drift)

    def _check_on_kept_rows(self, current: CurrentModel) -> Iterator[str]:
        """Compare on the current model's test rows, which a bad export cannot have ruined."""
        if rows := current.kept_rows:
            rows = rows.where(self.seen.by_candidate(rows) | ~self.seen.by_current(rows))
            is_reference = not current.reference_rows
            yield from self._paired_test("kept_rows", self._answers(rows), rows, is_reference)

    def _check_against_reference(self, current: CurrentModel) -> Iterator[str]:
        """Catch a slide in steps that are each too small to see."""
        if rows := current.reference_rows:
            own = self._answers(rows)
            yield from self._paired_test("reference_rows", own, rows, is_reference=True)

    def _paired_test(
        self, name: str, own: list[Outcome], rows: KeptRows, is_reference: bool = False
    ) -> Iterator[str]:
        """Compare the candidate's outcomes with those in `rows`, and note the figures."""
        if not rows.answered:
            return
        assert self.current
        settings = self.settings
        other_model, which_rows = _PAIRED_TESTS[name]
        other = self.current.reference if is_reference else self.current.promoted
        row_growth = self.candidate.training["rows"] / other.training_rows
        # New classes take a few rows from the old ones, which is no chance, and no fault either.
        least = MOST_EXCUSED if count_classes(self.candidate) > other.classes else 0
        # A few heavy rows make so much noise that they would hide any harm to the others.
        weightings = {which_rows: rows.weights}
        if np.ptp(rows.weights):
            weightings[f"{which_rows}, without their weights"] = np.ones(len(rows))
        for described, weights in weightings.items():
            found = compare(own, rows.answered, rows.keys, weights, settings.compare_by)
            chance = max(by_chance(settings, found, is_reference, row_growth), least)
            allowed = settings.tolerance + chance
            if is_worse(settings, found, chance):
                ours, theirs = self._as_metric(found)
                yield (
                    f"{settings.compare_by} {ours:.4g} is worse than {other_model}'s {theirs:.4g} "
                    f"on {found.rows:,} {described}, where chance and gate.tolerance allow a "
                    f"difference of {allowed:.2g}"
                )
                break
        losses = {"candidate": found.loss, "current": found.other_loss}
        setattr(self.verdict, name, {"rows": found.rows, **losses, "allowed": allowed})
        if is_reference:
            self.against_reference = found

    def _as_metric(self, found: Difference) -> tuple[float, float]:
        metric = self.settings.compare_by
        return as_loss(metric, found.loss), as_loss(metric, found.other_loss)

    def _answers(self, rows: KeptRows) -> list[Outcome]:
        """Return the candidate's outcomes, with no credit for rows that it has learnt by heart.

        A row that it was trained on counts as a tie, unless it was trained on another label.
        """
        own = rows.tally(self.candidate, self.search).outcomes
        each = zip(own, rows.answered, self.seen.candidates_labels(rows), strict=True)
        return [other if outcome.true in trained else outcome for outcome, other, trained in each]

    def _next_reference(self, current: CurrentModel) -> Reference | None:
        """Store the reference again, or return None if the candidate has earned its place."""
        reference, rows, found = current.reference, current.reference_rows, self.against_reference
        if found and not rows and (kept := current.kept_rows):
            rows = kept.where(~self.seen.by_current(kept))  # its answers there flatter it
        if not (rows and found) or 2 * len(rows) < min(reference.test_rows, MOST_ROWS):
            return None  # it was trained on most of its own test rows, and too few are left
        run, basis = self.ledger.record.id, self.basis
        n_rows, n_classes = self.candidate.training["rows"], count_classes(self.candidate)
        growth = n_rows / reference.training_rows, n_classes / reference.classes
        if renews_reference(self.settings, found, *growth):
            if not rises(reference.loss, reference.test_rows, basis.loss, basis.test_rows):
                return None
            # It makes more mistakes on the new rows than on the old, so the old ones stay.
            rows = replace(rows, answered=self._answers(rows))
            renewed = {"run": run, "training_rows": n_rows, "classes": n_classes}
            reference = reference.model_copy(update=renewed)
        path = f"runs/{run}/{REFERENCE_ROWS}"
        url = self.ledger.store.at(path)
        rows.write(url)
        return reference.model_copy(update={"kept_rows": path, "kept_sha256": checksum(url)})


def by_chance(
    gate: GateSettings, found: Difference, against_reference: bool, row_growth: float = 1.0
) -> float:
    """Return the largest difference between two models that is put down to chance."""
    chance = NOISE_IN_STANDARD_ERRORS * found.noise
    if not (against_reference and gate.compare_by in SHARES_OF_ROWS):
        return chance
    scarcity = max(1, ENOUGH_ROWS / found.independent_rows)
    if row_growth * ROW_GROWTH_THAT_RENEWS <= 1:
        return min(chance, MOST_EXCUSED_WITH_FEWER_ROWS * scarcity)
    # Models of other rows win and lose many rows, and must differ by more. Damage only loses.
    return min(chance, max(MOST_EXCUSED * scarcity, found.cancelled / 2))


def is_worse(gate: GateSettings, found: Difference, chance: float) -> bool:
    return not found.excess <= gate.tolerance + chance + ROUNDING


def is_clearly_better(found: Difference) -> bool:
    """Tell whether a gain is beyond chance, or so large that even very few rows show it."""
    return -found.excess > min(NOISE_IN_STANDARD_ERRORS * found.noise, found.other_loss / 2)


def renews_reference(
    gate: GateSettings, found: Difference, row_growth: float, class_growth: float = 1.0
) -> bool:
    """Tell whether a candidate that has passed replaces the reference.

    Among models of as many rows the best on one test set is mostly lucky, and too hard to match.
    New classes take a few rows from the old ones, which is no slide.
    """
    if row_growth >= ROW_GROWTH_THAT_RENEWS:
        return found.excess <= ROUNDING or class_growth >= CLASS_GROWTH_THAT_RENEWS
    return -found.excess > by_chance(gate, found, against_reference=True) + ROUNDING


def share_of_mistakes(metrics: Metrics) -> float:
    """Return the error, or 1 − micro F1: whole label sets are too often wrong to tell much."""
    return 1 - metrics["micro_f1"] if "micro_f1" in metrics else metrics["error"]


def rises(before: float, rows_before: int, now: float, rows_now: int) -> bool:
    """Tell whether a share has grown by more than chance explains: a two-proportion z-test."""
    pooled = (before * rows_before + now * rows_now) / (rows_before + rows_now)
    variance = max(pooled * (1 - pooled), 0) * (1 / rows_before + 1 / rows_now)
    return now - before > NOISE_IN_STANDARD_ERRORS * math.sqrt(variance) + ROUNDING
