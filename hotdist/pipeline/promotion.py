"""Which model is current.

    promotions/NUMBER.json   one decision each; the highest number holds
    current.hotdist          a copy of that model, for whoever needs a fixed address

A decision is made by creating the next number, which only one writer can do. The loser of a race
reads the winner's decision and judges its model again. Nothing is held between steps, so a run
that dies blocks nobody.
"""

import logging
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Literal

import fsspec
from pydantic import BaseModel, Field

from hotdist import interrupts, storage
from hotdist.catalog.cache import checksum, state_of
from hotdist.errors import InputError
from hotdist.pipeline.records import Result, RunStore, Stage, Stored, new_id, now, read_stored
from hotdist.upgrade.runs import upgrade_promotion

logger = logging.getLogger(__name__)

CURRENT = "current.hotdist"


class Grounds(BaseModel):
    """The test rows that a model was promoted on. The gate tries later candidates on them."""

    test_rows: int
    loss: float  # on those rows: the error, or for label sets 1 − micro F1
    kept_rows: str | None = None  # a file of test rows, within the pipeline's folder
    kept_sha256: str | None = None
    label_map: str | None = None  # checksum of the map that the model's labels went through


class Reference(Grounds):
    """A model that was promoted. Its kept rows hold its answers too."""

    run: str
    training_rows: int = 0
    classes: int = 0


class Basis(Grounds):
    accepted: list[str] = []  # the gate's objections that --accept-change overruled
    reference: Reference | None = None  # an earlier model that this one has not clearly beaten


class Verdict(BaseModel):
    """The result of the stage `gate`."""

    reasons: list[str] = []  # to refuse the model
    compared_with: str | None = None  # the run whose model was current
    changes: list[str] = []  # sentences on how the data differs from that model's
    acceptable: bool = False  # --accept-change would overrule every reason
    accepted: list[str] = []  # the reasons that it did overrule
    # Of each paired test: the rows, both losses, and the difference that was allowed.
    test_rows: dict[str, float] | None = None
    kept_rows: dict[str, float] | None = None
    reference_rows: dict[str, float] | None = None
    basis: Basis | None = None

    def refusal(self) -> str:
        sentences = [f"The gate refuses the model: {'; '.join(self.reasons)}.", *self.changes]
        if self.acceptable:
            sentences.append("If the change is meant, run once with --accept-change.")
        return " ".join(sentences)


class Promotion(Stored):
    number: int
    action: Literal["promote", "rollback"]
    by: str  # the id of the run or rollback that decided
    time: datetime = Field(default_factory=now)
    run: str  # whose gate the model passed
    model: str  # within the pipeline's folder
    sha256: str | None = None  # of the model
    key: str  # of the model's train stage
    basis: Basis
    previous: int | None  # the decision that a rollback returns to
    withdrawn: list[str]  # keys of models that were rolled back, which no run promotes again


def _url(store: RunStore, number: int) -> str:
    return store.at("promotions", f"{number:06d}.json")


def decision(store: RunStore, number: int) -> Promotion:
    upgrade = partial(upgrade_promotion, result_of=store.result_of)
    return read_stored(Promotion, _url(store, number), upgrade)


def history(store: RunStore) -> Iterator[Promotion]:
    """Yield the decisions, newest first."""
    for name in reversed(storage.list_names(store.at("promotions"))):
        if re.fullmatch(r"\d{6}\.json", name):
            yield decision(store, int(name[:6]))


def current(store: RunStore) -> Promotion | None:
    return next(history(store), None)


def require_own_address(store: RunStore) -> None:
    # In this order, since another run's first promotion comes before its copy.
    if storage.exists(store.at(CURRENT)) and current(store) is None:
        raise InputError(
            f"{storage.redact(store.at(CURRENT))} exists, but this pipeline has promoted no model "
            "there, and would overwrite it. Move it away, or choose another output."
        )


def promote(store: RunStore, after: Promotion | None, run: str, model: Stage, basis: Basis) -> bool:
    """Make a model current, unless there has been a decision since `after`."""
    url = store.at(str(model.output))
    if not is_model(store, url, model.sha256):
        raise InputError(f"{storage.redact(url)} is damaged. The next run trains it again.")
    promotion = Promotion(
        number=after.number + 1 if after else 1,
        action="promote",
        by=run,
        run=run,
        model=str(model.output),
        sha256=model.sha256 or checksum(url),
        key=model.key,
        basis=basis,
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
    if not is_model(store, store.at(target.model), target.sha256):
        raise InputError(
            f"The model of run {target.run} has been pruned or is damaged. Restore "
            f"{storage.redact(store.at(target.model))}, or name another run with --to."
        )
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
                storage.make_parent(filesystem, path)
                filesystem.pipe_file(path, content, mode="create")  # a conditional PUT
        except Exception:  # stores differ in how they say that the name is taken
            filesystem.invalidate_cache()
            if not filesystem.exists(path):
                raise

    interrupts.check()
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


def publish(store: RunStore, dry_run: bool = False) -> Promotion | None:
    """Make the current model's two copies whole and equal, and return its promotion.

    This also finishes the work of a run that died or was overtaken after it had decided.
    """
    while (head := current(store)) is not None:
        model, fixed = store.at(head.model), store.at(CURRENT)
        if is_model(store, model, head.sha256):
            source, target = model, fixed
            if is_model(store, fixed, head.sha256 or checksum(model)):
                break
        elif is_model(store, fixed, head.sha256, store.result_of(head.run, "train")):
            source, target = fixed, model
            logger.warning(
                "%s is missing or damaged. %s takes its place.", storage.redact(model), CURRENT
            )
        else:
            raise InputError(
                f"The current model, {storage.redact(model)}, is missing or damaged, and {CURRENT} "
                "is no copy of it. Restore either, go back with `hotdist runs rollback`, or remove "
                f"the folder promotions and {CURRENT} to start with no current model."
            )
        if dry_run:
            break
        _copy_model(source, target, store, head)
    return head


def _copy_model(source: str, target: str, store: RunStore, head: Promotion) -> None:
    """Replace a model in one step: its file comes last, and says which parts count."""
    from hotdist.model.parts import NAME, listed_parts, parts_folder

    parts, folder = listed_parts(source), parts_folder(target)
    # A server may be about to open the parts of the model that is replaced.
    unused = set(storage.list_names(folder)) - parts - listed_parts(target)
    for name in parts:
        copy_file(storage.join(parts_folder(source), name), storage.join(folder, name))
    copy_file(source, target)
    if unused and current(store) == head:  # or a later run may be copying its parts here
        storage.remove_own(folder, NAME, set(storage.list_names(folder)) - unused)


def is_model(store: RunStore, url: str, sha256: str | None, training: Result | None = None) -> bool:
    """Verify a model by its checksum or, where there is none or it has parts, by loading it.

    Its bounds then tell it from other models, if the result of its `training` is given.
    """
    from hotdist.model.parts import PartWeights, listed_parts

    state = state_of(url, sha256)
    if state not in ("verified", "no checksum"):
        return False
    if state == "verified" and ((url, sha256) in store.whole_models or not listed_parts(url)):
        return True
    from hotdist.model.mapped import TooLargeError
    from hotdist.model.model import for_answering

    try:
        model = for_answering(url)
        if isinstance(model.scorer.by_panel, PartWeights):
            model.scorer.by_panel.check_all()
            store.whole_models.add((url, sha256))
    except TooLargeError:
        raise
    except InputError:
        return False
    facts = model.training
    names = ("upper", "lower", "rows")
    return training is None or all(training.get(name) == facts.get(name) for name in names)


def copy_file(source: str, target: str) -> None:
    """Copy between any two stores. The target is replaced in one step."""
    with storage.writing(target) as copy:

        def read(filesystem: fsspec.AbstractFileSystem, path: str) -> None:
            copy.seek(0)
            with filesystem.open(path) as original:
                shutil.copyfileobj(original, copy)

        storage.attempt("copy", source, read)
