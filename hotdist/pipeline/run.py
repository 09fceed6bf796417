"""Run a pipeline from its file to its record."""

import datetime
import logging
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from typing import Any, get_args

from hotdist import storage
from hotdist.catalog.entries import Catalog
from hotdist.errors import HotdistError, InputError
from hotdist.execution import Runner
from hotdist.execution.dask import connect
from hotdist.pipeline import promotion
from hotdist.pipeline.decision import decide
from hotdist.pipeline.definition import load_pipeline
from hotdist.pipeline.inputs import Inputs, gather_inputs
from hotdist.pipeline.ledger import Ledger
from hotdist.pipeline.pruning import prune
from hotdist.pipeline.records import Delivery, RunRecord, Stage, new_id
from hotdist.pipeline.stages import Stages
from hotdist.settings.ingest import SplitSettings
from hotdist.settings.pipeline import PipelineSettings, SetMetricName
from hotdist.upgrade.runs import OutdatedSplit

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
    if inputs.to_fetch:
        logger.info("Would first fetch %s.", ", ".join(inputs.to_fetch))

    own_cluster = settings.cluster.model_dump(exclude_unset=True)
    try:
        with connect(**own_cluster) if cluster is None else nullcontext(cluster) as runner:
            stages = Stages(settings, inputs, ledger, runner)
            try:
                _run_stages(stages)
            except OutdatedSplit:
                ledger.reject(str(record.stages["ingest"].output), "has an earlier release's split")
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
    status, message = decide(stages, model, at_start)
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
