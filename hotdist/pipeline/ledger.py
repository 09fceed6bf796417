"""Do a stage, or take over the result of an earlier run that had the same inputs."""

import logging
import time
from collections.abc import Callable, Iterator
from itertools import islice, tee
from typing import Any

from hotdist import storage
from hotdist.catalog.cache import checksum, digest, state_of
from hotdist.errors import HotdistError
from hotdist.pipeline.inputs import Input
from hotdist.pipeline.promotion import is_model
from hotdist.pipeline.records import (
    DATASET,
    MODEL,
    TEST_DATASET,
    Result,
    RunRecord,
    RunStore,
    Stage,
)
from hotdist.settings.pipeline import key_of
from hotdist.upgrade.runs import is_former_result

logger = logging.getLogger(__name__)

# Every record lists all the stages that it reused, so looking further back rarely finds more.
LOOK_BACK = 100


class Ledger:
    """Keeps one run's record. In a dry run it does no work and writes nothing."""

    def __init__(self, store: RunStore, record: RunRecord, dry_run: bool) -> None:
        self.store = store
        self.record = record
        self.dry_run = dry_run
        others = (run for run in store.records(skip_damaged=True) if run.id != record.id)
        self._earlier: Iterator[RunRecord] = islice(others, LOOK_BACK)
        self._damaged: set[str] = set()

    def save(self) -> None:
        if not self.dry_run:
            self.store.save(self.record)

    def earlier(self) -> Iterator[RunRecord]:
        """Yield the other runs, newest first. Each is read once, when first needed."""
        self._earlier, records = tee(self._earlier)
        return records

    def borrow(self, lender: RunRecord, output: str) -> bool:
        """Keep an earlier run's output from being pruned, and tell whether it is still there."""
        if output in self._damaged:
            return False
        self.record.uses.append(output)
        self.save()
        urls = self.store.record_url(lender.id), self.store.at(output)
        if all(map(storage.exists, urls)):
            return True
        self.record.uses.remove(output)
        return False

    def reject(self, output: str, why: str = "is damaged") -> None:
        """Give back a borrowed output that proved unfit, so that its stage is done again."""
        logger.warning("%s %s, and is made again.", storage.redact(self.store.at(output)), why)
        self.record.uses.remove(output)
        self._damaged.add(output)
        stages = self.record.stages.items()
        self.record.stages = {name: stage for name, stage in stages if stage.output != output}

    def finished(self, key: str, with_output: bool = False, former: bool = False) -> Stage | None:
        """Return the stage that an earlier run finished with this key, if it can be reused.

        With `former`, only the work of an earlier release counts.
        """
        for record in self.earlier():
            for stage in record.stages.values():
                if stage.key != key or stage.result is None:
                    continue
                if former and not is_former_result(stage.result):
                    continue
                if not with_output:
                    return Stage(key=key, run=stage.run, result=stage.result)
                if self._take(record, stage):
                    return stage.model_copy(update={"seconds": 0.0})
        return None

    def _take(self, lender: RunRecord, stage: Stage) -> bool:
        """Borrow a stage's output, and tell whether it is intact."""
        if stage.output is None:
            return True
        if not self.borrow(lender, stage.output):
            return False
        url = self.store.at(stage.output)
        if stage.output.endswith(MODEL):
            intact = is_model(self.store, url, stage.sha256)
        else:
            intact = state_of(url, stage.sha256) != "damaged"
        if not intact:
            self.reject(stage.output)
        return intact

    @staticmethod
    def key(inputs: list[Any], rows: Input | None = None) -> str:
        return digest(*inputs, rows.stamp if rows else None)

    def stage(
        self,
        name: str,
        inputs: list[Any],
        work: Callable[[str], Result],
        output: str | None = None,
        rows: Input | None = None,
        former_inputs: list[Any] | None = None,
    ) -> Stage:
        """Return the stage for these inputs. If it is new, `work(url)` makes its output there.

        `former_inputs` are the same as an earlier release listed them, whose work still serves.
        """
        key = self.key(inputs, rows)
        begun = self.record.stages.get(name)
        if begun and begun.key == key and (begun.result is not None or self.dry_run):
            return begun
        stage = self.finished(key, output is not None)
        if not stage and former_inputs and former_inputs != inputs:
            stage = self.finished(self.key(former_inputs, rows), output is not None, former=True)
        if stage:
            self.record.stages[name] = stage
            self.announce(name, "reused", f"reused from run {stage.run}")
            return stage
        path = f"runs/{self.record.id}/{output}" if output else None
        stage = self.record.stages[name] = Stage(key=key, run=self.record.id, output=path)
        if self.dry_run:
            return stage
        if path and path not in self.record.uses:
            self.record.uses.append(path)
        self.save()
        self.announce(name, "started", "started")
        start = time.monotonic()
        try:
            result = work(self.store.at(path or ""))
        except HotdistError as error:
            if keys := [f"{flag} is {own}" for flag in error.flags if (own := key_of(flag, name))]:
                error.args = (f"{error} In a pipeline, {', '.join(keys)}.",)
            raise
        except KeyboardInterrupt as interrupt:  # a command would advise --resume
            interrupt.args = ("The next run goes on from what this one finished.",)
            raise
        if path and output not in (DATASET, TEST_DATASET):  # a manifest holds their checksums
            stage.sha256 = checksum(self.store.at(path))
        if rows and rows.look():  # the files changed meanwhile, so nobody knows which were read
            stage.key = digest(key, self.record.id)
        stage.result, stage.seconds = result, round(time.monotonic() - start, 3)
        self.save()
        self.announce(name, "finished", f"finished in {stage.seconds:.1f} s", seconds=stage.seconds)
        return stage

    def announce(self, stage: str, event: str, text: str, **details: Any) -> None:
        if not self.dry_run:
            fields = {"pipeline": self.record.pipeline, "run": self.record.id, "stage": stage}
            logger.info(
                "[%s] %s", stage, text, extra={"fields": fields | details | {"event": event}}
            )
