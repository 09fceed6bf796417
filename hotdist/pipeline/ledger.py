"""Do a stage, or take over the result of an earlier run that had the same inputs."""

import logging
import time
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from hotdist import storage
from hotdist.errors import HotdistError
from hotdist.pipeline.hints import for_pipeline
from hotdist.pipeline.inputs import Input
from hotdist.pipeline.keys import digest
from hotdist.pipeline.records import RunRecord, RunStore, Stage

logger = logging.getLogger(__name__)

# Every record lists all the stages that it reused, so looking further back rarely finds more.
LOOK_BACK = 100

Work = Callable[[str], dict[str, Any]]


class Ledger:
    """Keeps one run's record. In a dry run it does no work and writes nothing."""

    def __init__(self, store: RunStore, record: RunRecord, dry_run: bool) -> None:
        self.store, self.record, self.dry_run = store, record, dry_run
        self._read: list[RunRecord] = []
        self._unread = islice((run for run in store.records() if run.id != record.id), LOOK_BACK)

    def save(self) -> None:
        if not self.dry_run:
            self.store.save(self.record)

    def earlier(self) -> Iterator[RunRecord]:
        """Yield the other runs, newest first. Each is read once, when first needed."""
        yield from self._read
        for record in self._unread:
            self._read.append(record)
            yield record

    def borrow(self, lender: RunRecord, output: str) -> bool:
        """Keep an earlier run's output from being pruned, and tell whether it is still there."""
        self.record.uses.append(output)
        self.save()
        urls = self.store.record_url(lender.id), self.store.at(output)
        if all(map(storage.exists, urls)):
            return True
        self.give_back(output)
        return False

    def give_back(self, output: str) -> None:
        self.record.uses.remove(output)

    def finished(self, key: str) -> Stage | None:
        for record in self.earlier():
            for stage in record.stages.values():
                matches = stage.key == key and stage.result is not None
                if matches and (stage.output is None or self.borrow(record, stage.output)):
                    return stage.model_copy(update={"seconds": 0.0})
        return None

    def stage(
        self,
        name: str,
        inputs: list[Any],
        work: Work,
        output: str | None = None,
        rows: Input | None = None,
    ) -> Stage:
        """Return the stage for these inputs. If it is new, `work(url)` makes its output there."""
        key = digest(*inputs, rows and rows.stamp)
        if name in self.record.stages and self.record.stages[name].key == key:
            return self.record.stages[name]
        if stage := self.finished(key):
            self.record.stages[name] = stage
            self.announce(name, "reused", f"reused from run {stage.run}")
            return stage
        path = output and f"runs/{self.record.id}/{output}"
        stage = self.record.stages[name] = Stage(key=key, run=self.record.id, output=path)
        if self.dry_run:
            return stage
        self.record.uses += [path] if path else []
        self.save()
        self.announce(name, "started", "started")
        start = time.monotonic()
        try:
            stage.result = work(self.store.at(path or ""))
        except (HotdistError, KeyboardInterrupt) as error:
            raise type(error)(for_pipeline(str(error), name)) from None
        if rows and rows.look():  # the files changed meanwhile, so nobody knows which were read
            stage.key = digest(key, self.record.id)
        stage.seconds = round(time.monotonic() - start, 3)
        self.save()
        self.announce(name, "finished", f"finished in {stage.seconds:.1f} s", seconds=stage.seconds)
        return stage

    def announce(self, stage: str, event: str, text: str, **details: Any) -> None:
        if not self.dry_run:
            fields = {"pipeline": self.record.pipeline, "run": self.record.id, "stage": stage}
            logger.info(
                "[%s] %s", stage, text, extra={"fields": fields | details | {"event": event}}
            )
