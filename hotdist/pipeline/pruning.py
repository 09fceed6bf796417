"""Remove old runs, and whatever no remaining run needs."""

from datetime import timedelta

from hotdist import storage
from hotdist.errors import InputError
from hotdist.pipeline import promotion
from hotdist.pipeline.records import RunRecord, RunStore, now

# Nothing tells a run that is still going from one that was killed.
GRACE = timedelta(days=7)


def prune(store: RunStore, keep: int, dry_run: bool = False) -> list[str]:
    """Remove all but the newest runs, and return their ids.

    The current model stays, and so does the one that a rollback would return to.
    """
    if keep < 1:
        raise InputError("Keep at least 1 run: the next run starts from its record.")
    records = list(store.records())
    judged = [record for record in records if "gate" in record.stages and record.worked]
    kept = {record.id for record in (*records[:keep], *judged[:keep], *filter(_may_live, records))}
    kept |= {decision.run for decision in _protected(store)}
    doomed = [record.id for record in records if record.id not in kept]
    if not dry_run:
        for run in doomed:
            storage.remove(store.record_url(run))
        _remove_unused_outputs(store)
    return doomed


def _may_live(record: RunRecord) -> bool:
    return record.status == "unfinished" and now() - record.started < GRACE


def _protected(store: RunStore) -> list[promotion.Promotion]:
    head = promotion.current(store)
    if head is None or head.previous is None:
        return [head] if head else []
    return [head, promotion.decision(store, head.previous)]


def _remove_unused_outputs(store: RunStore) -> None:
    # The order matters. A run records a use and then checks that the record it learnt from is
    # still there; here records go first and uses are read after. So one side sees the other.
    folders = [name for name in storage.list_names(store.at("runs")) if "." not in name]
    records = list(store.records())
    used = {output for record in records for output in record.uses}
    used |= {decision.model for decision in _protected(store)}
    for run in set(folders) - {record.id for record in records}:
        outputs = {f"runs/{run}/{name}" for name in storage.list_names(store.at("runs", run))}
        for unused in outputs - used if outputs & used else [f"runs/{run}"]:
            storage.remove(store.at(unused))
