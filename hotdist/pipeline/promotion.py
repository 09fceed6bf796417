"""Which model is current.

    promotions/NUMBER.json   one decision each; the highest number holds
    current.hotdist          a copy of that model, for whoever needs a fixed address

A decision is made by creating the next number, which only one writer can do. The loser of a race
reads the winner's decision and judges its model again. Nothing is held between steps, so a run
that dies blocks nobody.
"""

import os
import shutil
import tempfile
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Literal

import fsspec
from pydantic import Field

from hotdist import storage
from hotdist.errors import InputError
from hotdist.pipeline.records import RunStore, Stored, new_id, now, read_stored

CURRENT = "current.hotdist"
TAIL_BYTES = 65_536


class Promotion(Stored):
    number: int
    action: Literal["promote", "rollback"]
    by: str  # the id of the run or rollback that decided
    time: datetime = Field(default_factory=now)
    run: str  # whose gate the model passed
    model: str  # within the pipeline's folder
    key: str  # of the model's train stage
    previous: int | None  # the decision that a rollback returns to
    withdrawn: list[str]  # keys of models that were rolled back, which no run promotes again


def _url(store: RunStore, number: int) -> str:
    return store.at("promotions", f"{number:06d}.json")


def decision(store: RunStore, number: int) -> Promotion:
    return read_stored(Promotion, _url(store, number))


def history(store: RunStore) -> Iterator[Promotion]:
    """Yield the decisions, newest first."""
    stems = (name.removesuffix(".json") for name in storage.list_names(store.at("promotions")))
    for number in sorted((int(stem) for stem in stems if stem.isdecimal()), reverse=True):
        yield decision(store, number)


def current(store: RunStore) -> Promotion | None:
    return next(history(store), None)


def require_model(store: RunStore, head: Promotion) -> None:
    if not storage.exists(store.at(head.model)):
        raise InputError(
            f"The current model, {storage.redact(store.at(head.model))}, is missing. Restore it "
            f"from {CURRENT}, or remove the folder promotions to start with no current model."
        )


def promote(store: RunStore, after: Promotion | None, run: str, model: str, key: str) -> bool:
    """Make a model current, unless there has been a decision since `after`."""
    promotion = Promotion(
        number=after.number + 1 if after else 1,
        action="promote",
        by=run,
        run=run,
        model=model,
        key=key,
        previous=after.number if after else None,
        withdrawn=after.withdrawn if after else [],
    )
    return _commit(store, promotion)


def roll_back(store: RunStore, to_run: str | None = None) -> Promotion:
    """Return to the model before the current one, or to that of a run that was once current."""
    head = current(store)
    if head is None:
        raise InputError(f"{storage.redact(store.url)} has no current model.")
    target = _rollback_target(store, head, to_run)
    if not storage.exists(store.at(target.model)):
        raise InputError(f"The model of run {target.run} has been pruned.")
    rollback = target.model_copy(
        update={
            "number": head.number + 1,
            "action": "rollback",
            "by": new_id(),
            "time": now(),
            "withdrawn": [key for key in (*head.withdrawn, head.key) if key != target.key],
        }
    )
    if not _commit(store, rollback):
        raise InputError("The current model changed just now. Look at it, and try again.")
    publish(store)
    return rollback


def _rollback_target(store: RunStore, head: Promotion, to_run: str | None) -> Promotion:
    if to_run is None:
        if head.previous is None:
            raise InputError(f"No model was current before that of run {head.run}.")
        return decision(store, head.previous)
    run = store.find(to_run).id
    if run == head.run:
        raise InputError(f"The model of run {run} is current already.")
    for promotion in history(store):
        if promotion.run == run:
            return promotion
    raise InputError(f"Run {run} promoted no model, and only one that passed the gate can return.")


def _commit(store: RunStore, promotion: Promotion) -> bool:
    url, content = _url(store, promotion.number), promotion.to_bytes()

    def create(filesystem: fsspec.AbstractFileSystem, path: str) -> None:
        try:
            if storage.is_local(url):
                _link_new(Path(path), content)
            else:
                filesystem.pipe_file(path, content, mode="create")  # a conditional PUT
        except Exception:  # stores differ in how they say that the name is taken
            filesystem.invalidate_cache()
            if not filesystem.exists(path):
                raise

    storage.attempt("write", url, create)
    # Reading back also recognises our own write when only its reply was lost.
    return storage.read_bytes(url) == content


def _link_new(path: Path, content: bytes) -> None:
    """Create a file whole or not at all. Unlike a rename, a link fails if the name is taken."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as scratch:
        draft = Path(scratch, path.name)
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        path.hardlink_to(draft)


def publish(store: RunStore) -> Promotion | None:
    """Bring the fixed address up to date, also after a run that died or was overtaken."""
    while (head := current(store)) is not None:
        model, fixed = store.at(head.model), store.at(CURRENT)
        if storage.exists(fixed) and _tail(fixed) == _tail(model):
            break
        copy_file(model, fixed)
    return head


def _tail(url: str) -> bytes:
    """A model is a zip file, whose end lists the checksum of each member."""

    def read(filesystem: fsspec.AbstractFileSystem, path: str) -> bytes:
        return bytes(filesystem.cat_file(path, start=max(filesystem.size(path) - TAIL_BYTES, 0)))

    return storage.attempt("read", url, read)


def copy_file(source: str, target: str) -> None:
    """Copy between any two stores. The target is replaced in one step."""
    with storage.writing(target) as copy:

        def read(filesystem: fsspec.AbstractFileSystem, path: str) -> None:
            copy.seek(0)
            with filesystem.open(path) as original:
                shutil.copyfileobj(original, copy)

        storage.attempt("copy", source, read)
