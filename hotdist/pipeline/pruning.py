"""Remove old runs, and whatever no remaining run needs.

The output folder may be shared with a user's own files, so only names that a run gives are touched.
"""

import re
from collections.abc import Iterable, Iterator
from datetime import timedelta
from typing import NamedTuple

from hotdist import storage
from hotdist.errors import InputError
from hotdist.pipeline import promotion
from hotdist.pipeline.records import (
    CHECKPOINTS,
    DATASET,
    MODEL,
    PREDICTIONS,
    REFERENCE_ROWS,
    REPORT,
    RUN_ID,
    TEST_DATASET,
    TEST_ROWS,
    RunRecord,
    RunStore,
    now,
)

# Nothing tells a run that is still going from one that was killed.
GRACE = timedelta(days=7)


class Pruned(NamedTuple):
    runs: list[str]
    paths: list[str]  # all that goes, within the pipeline's folder


def prune(store: RunStore, keep: int, dry_run: bool = False) -> Pruned:
    """Remove all but the newest runs.

    The current model stays, and so does the one that a rollback would return to.
    """
    if keep < 1:
        raise InputError("Keep at least 1 run: the next run starts from its record.")
    listed, records = store.ids(), list(store.records(skip_damaged=True))
    judged = [record for record in records if "gate" in record.stages and record.worked]
    kept = {record.id for record in (*records[:keep], *judged[:keep], *filter(_may_live, records))}
    kept |= {decision.run for decision in _protected(store)}
    runs = [run for run in listed[keep:] if run not in kept]
    # The suffix of predictions is the user's choice, so a record must vouch for their name.
    recorded = {output for record in records for output in record.uses}
    # The order matters. A run records a use and then checks that the record it learnt from is
    # still there; here records go first and uses are read after. So one side sees the other.
    if not dry_run:
        for run in runs:
            storage.remove(store.record_url(run))
    outputs = list(_unused_outputs(store, runs, recorded))
    if not dry_run:
        _remove(store, outputs)
    return Pruned(runs, [*(f"runs/{run}.json" for run in runs), *outputs])


def _may_live(record: RunRecord) -> bool:
    return record.status == "unfinished" and now() - record.started < GRACE


def _protected(store: RunStore) -> list[promotion.Promotion]:
    head = promotion.current(store)
    if head and head.previous is not None:
        return [head, promotion.decision(store, head.previous)]
    return [head] if head else []


def _unused_outputs(store: RunStore, doomed: list[str], recorded: set[str]) -> Iterator[str]:
    from hotdist.dataset.manifest import FOLDER_PATTERN, MANIFEST
    from hotdist.model import parts

    folders = [name for name in storage.list_names(store.at("runs")) if re.fullmatch(RUN_ID, name)]
    staying = set(store.ids()) - set(doomed)
    records = [record for record in store.records(skip_damaged=True) if record.id in staying]
    used: set[str | None] = {output for record in records for output in record.uses}
    for decision in _protected(store):
        grounds = (decision.basis, decision.basis.reference)
        used |= {decision.model, *(each.kept_rows for each in grounds if each)}
    own_inside = dict.fromkeys([DATASET, TEST_DATASET], f"{MANIFEST}|{FOLDER_PATTERN}")
    own_inside[MODEL + CHECKPOINTS] = r".+\.npz|search\.json"
    own_inside[MODEL + parts.SUFFIX] = f"{parts.NAME}|{parts.UNFINISHED}|{parts.HELD_OUT}"
    for run in sorted(set(folders) - staying):
        for name in storage.list_names(store.at("runs", run)):
            path = f"runs/{run}/{name}"
            if path.removesuffix(parts.SUFFIX) in used:
                continue
            if name in own_inside:
                inside = storage.list_names(store.at(path))
                yield from (f"{path}/{n}" for n in inside if re.fullmatch(own_inside[name], n))
            elif name in (MODEL, TEST_ROWS, REFERENCE_ROWS, REPORT) or (
                name.startswith(PREDICTIONS) and path in recorded
            ):
                yield path


def _remove(store: RunStore, outputs: Iterable[str]) -> None:
    """Remove outputs, and each folder of a run that this leaves empty."""
    for path in outputs:
        storage.remove(store.at(path))
        while (path := path.rpartition("/")[0]) != "runs":
            storage.remove_own(store.at(path), "")
