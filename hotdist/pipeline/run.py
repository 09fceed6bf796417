"""Run a pipeline from its file to its record, and promote its model if it passes the gate."""

import datetime
import logging
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from functools import cache
from typing import TYPE_CHECKING, Any, get_args

from hotdist import storage
from hotdist.catalog.cache import digest
from hotdist.catalog.entries import Catalog
from hotdist.errors import HotdistError, InputError
from hotdist.execution import Runner
from hotdist.execution.dask import connect
from hotdist.pipeline import promotion
from hotdist.pipeline.definition import load_pipeline
from hotdist.pipeline.inputs import Inputs, gather_inputs
from hotdist.pipeline.ledger import Ledger
from hotdist.pipeline.promotion import Promotion, Verdict
from hotdist.pipeline.pruning import prune
from hotdist.pipeline.records import Delivery, Result, RunRecord, Stage, Status, new_id
from hotdist.pipeline.stages import Stages, for_record
from hotdist.settings.ingest import SplitSettings
from hotdist.settings.pipeline import PipelineSettings, SetMetricName
from hotdist.upgrade.runs import OutdatedDataset

if TYPE_CHECKING:
    from hotdist.pipeline.gate import Gate

logger = logging.getLogger(__name__)


def run_pipeline(
    pipeline: storage.Location,
    *,
    cluster: Runner | None = None,
    overrides: Mapping[str, object] | None = None,
    date: datetime.date | str | None = None,
    dry_run: bool = False,
    accept_change: bool = False,
    **catalog_settings: str | None,
) -> RunRecord:
    """Run a pipeline file, or a shipped pipeline by name, and return the run's record.

    `overrides` maps dotted keys to values, as `--set` does. A refusal by the gate is the record's
    `status`; a failure is raised. A dry run returns the plan: stages without a result would run.
    `accept_change` overrules whatever the gate finds in comparing with the current model.
    """
    definition = load_pipeline(pipeline, overrides, date)
    settings, store = definition.settings, definition.store
    record = RunRecord(
        id=new_id(),
        pipeline=definition.name,
        date=definition.date.isoformat(),
        output=store.url,
        accept_change=accept_change,
    )
    ledger = Ledger(store, record, dry_run)
    promotion.require_own_address(store)
    if settings.predict and settings.predict.out and not settings.predict.overwrite:
        _require_free_or_ours(ledger, storage.absolute(settings.predict.out))
    inputs = gather_inputs(settings, Catalog(**catalog_settings), dry_run)
    settings = _fit_gate(settings, inputs.train.options.get("multi_path") == "keep")
    record.settings = _in_effect(settings, inputs)
    record.stand_ins, record.published = inputs.stand_ins, inputs.published

    own_cluster = settings.cluster.model_dump(exclude_unset=True)
    try:
        with connect(**own_cluster) if cluster is None else nullcontext(cluster) as runner:
            stages = Stages(settings, inputs, ledger, runner)
            try:
                _run_stages(stages)
            except OutdatedDataset as outdated:
                ledger.reject(str(record.stages["ingest"].output), str(outdated))
                _run_stages(stages)
    except BaseException as error:
        cause = f"Interrupted. {error}" if isinstance(error, KeyboardInterrupt) else str(error)
        if record.message:
            logger.warning("%s A later stage did not finish.", record.message)
        record.status, record.message = "failed", f"{record.message} {cause}".strip()
        with suppress(HotdistError):  # the store itself may be what failed
            ledger.save()
        raise
    ledger.save()
    ledger.announce("run", record.status, record.status, exit_code=record.exit_code)
    if settings.keep_runs and not dry_run and (pruned := prune(store, settings.keep_runs).runs):
        logger.info("Pruned %d old run(s).", len(pruned))
    return record


def _fit_gate(settings: PipelineSettings, label_sets: bool) -> PipelineSettings:
    """Give label sets their default metric, and refuse their metrics for a model of paths."""
    gate = settings.gate
    limits = {key.removeprefix("min_") for key in gate.model_dump(exclude_none=True)}
    of_sets = {*limits, gate.compare_by}.intersection(get_args(SetMetricName))
    if of_sets and not label_sets:
        raise InputError(
            f"The gate asks for {min(of_sets)}, which only a model of label sets has. Choose "
            "another metric, or set ingest.multi_path to keep."
        )
    if label_sets and "compare_by" not in gate.model_fields_set:
        gate = gate.model_copy(update={"compare_by": "micro_f1"})
    return settings.model_copy(update={"gate": gate})


def _in_effect(settings: PipelineSettings, inputs: Inputs) -> dict[str, Any]:
    """Return what was written, with the catalog's part and the gate's defaults filled in."""
    ingest = dict(inputs.train.options)
    split = {key: ingest.pop(key) for key in SplitSettings.model_fields if key in ingest}
    data = {"sources": inputs.train.sources}
    if not split:
        data["test"] = inputs.test.sources
    written = settings.model_dump(mode="json", exclude_unset=True)
    sections = {"data": data, "split": split, "ingest": ingest}
    filled = {name: written.pop(name, {}) | keys for name, keys in sections.items() if keys}
    return filled | written | {"gate": settings.gate.model_dump(exclude_none=True)}


def _run_stages(stages: Stages) -> None:
    settings, ledger = stages.settings, stages.ledger
    at_start = promotion.publish(ledger.store, ledger.dry_run)
    model = stages.model()
    if settings.samples:
        stages.samples(model)
    status, message = _decide(stages, model, at_start)
    ledger.record.message = message
    head = promotion.publish(ledger.store, ledger.dry_run)
    ledger.record.current = head.run if head else None

    if settings.report:
        stages.report(model)
    undecided = ledger.dry_run and status in ("promoted", "unfinished")
    if settings.predict and (head or undecided):
        predictions = stages.predict(head.model if head and not undecided else model.output)
        if settings.predict.out and not ledger.dry_run:
            _deliver(ledger, predictions, storage.absolute(settings.predict.out))

    if status != "promoted" and not ledger.record.worked:
        message = f"Nothing new: every stage was done before. {message}"
    ledger.record.status, ledger.record.message = status, message


def _last_delivery(ledger: Ledger, out: str) -> Delivery | None:
    deliveries = (record.delivery for record in ledger.earlier())
    return next((each for each in deliveries if each and each.out == storage.redact(out)), None)


def _require_free_or_ours(ledger: Ledger, out: str) -> None:
    if storage.exists(out) and not _last_delivery(ledger, out):
        raise InputError(
            f"predict.out: {storage.redact(out)} exists, and no recent run of this pipeline wrote "
            "it. Choose another name, or set predict.overwrite."
        )


def _deliver(ledger: Ledger, predictions: Stage, out: str) -> None:
    """Copy predictions to their address. A new date needs a new copy, but no new work."""
    last = _last_delivery(ledger, out)
    delivery = ledger.record.delivery = Delivery(out=out)
    if not (last and last.source == predictions.output and storage.exists(out)):
        ledger.save()
        promotion.copy_file(ledger.store.at(str(predictions.output)), out)
        ledger.announce("predict", "delivered", f"wrote {storage.redact(out)}")
    delivery.source = predictions.output


def _decide(stages: Stages, model: Stage, at_start: Promotion | None) -> tuple[Status, str]:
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
        verdict = Verdict(reasons=settings.missed_limits(model.result["converged"], metrics))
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
