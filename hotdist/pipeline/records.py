"""What each run did, and the folder in which a pipeline keeps its runs.

    runs/RUN.json    the record, written before anything else of the run and after each stage
    runs/RUN/NAME    what the run made

A run writes under its own id only, so overlapping runs need no lock. It reads what earlier runs
finished, and lists that in `uses`, which keeps it from being pruned.
"""

import json
import logging
import platform
import re
import secrets
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib.metadata import version
from typing import TYPE_CHECKING, Any, Literal, TypeVar, cast

from pydantic import BaseModel, Field, ValidationError

from hotdist import __version__, storage
from hotdist.errors import InputError, StorageError
from hotdist.settings.documents import map_texts
from hotdist.settings.pipeline import Published
from hotdist.wording import did_you_mean

if TYPE_CHECKING:
    from hotdist.evaluation.metrics import Metrics

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
RUN_ID = r"\d{8}-\d{6}-\d{6}[0-9a-f]{4}"
GATE_REFUSED = 3
# What a run writes in its folder. Pruning removes nothing else.
DATASET = "dataset"
MODEL = "model.hotdist"
REPORT = "report.html"
TEST_ROWS = "test-rows.parquet"
TEST_DATASET = "test-dataset"  # the test rows with their embeddings
REFERENCE_ROWS = "reference-rows.parquet"
CHECKPOINTS = ".checkpoints"  # after the model's name
PREDICTIONS = "predictions"  # before the suffix of their format
LIBRARIES = ("dask", "distributed", "numba", "numpy", "pyarrow", "scikit-learn", "scipy")

Status = Literal["unfinished", "promoted", "unchanged", "refused", "failed"]
Result = dict[str, Any]  # of a stage: the JSON that its job returned, in whichever release


def now() -> datetime:
    return datetime.now(UTC)


def new_id() -> str:
    """Return a unique name that sorts by time."""
    return f"{now():%Y%m%d-%H%M%S-%f}{secrets.token_hex(2)}"


def versions() -> dict[str, str]:
    own = {"hotdist": __version__, "python": platform.python_version()}
    return own | {library: version(library) for library in LIBRARIES}


class DamagedFile(InputError):
    """A record or promotion that cannot be understood."""


class Stored(BaseModel):
    format_version: int = FORMAT_VERSION

    def to_bytes(self) -> bytes:
        redacted = map_texts(self.model_dump(mode="json"), lambda text, _: storage.redact(text))
        return json.dumps(redacted, indent=1).encode()


Kind = TypeVar("Kind", bound=Stored)


def read_stored(kind: type[Kind], url: str, upgrade: Callable[[Result], Result] = dict) -> Kind:
    """Read a record or promotion. `upgrade` gets its JSON first."""
    content = storage.read_bytes(url)
    try:
        if (found := Stored.model_validate_json(content).format_version) > FORMAT_VERSION:
            raise InputError(
                f"{storage.redact(url)} has format version {found}, and this hotdist reads up to "
                f"{FORMAT_VERSION}. Upgrade hotdist."
            )
        return kind.model_validate(upgrade(json.loads(content)))
    except ValidationError as error:
        raise DamagedFile(
            f"{storage.redact(url)} is damaged ({error.errors()[0]['msg']}). Restore or remove it."
        ) from None


class Stage(BaseModel):
    key: str
    run: str  # which did the work
    output: str | None = None  # within the pipeline's folder
    sha256: str | None = None  # of an output that is one file
    result: Result | None = None  # None until the stage has finished
    seconds: float = 0.0  # spent by the record's own run


class Delivery(BaseModel):
    """A copy of the predictions outside the pipeline's folder."""

    out: str
    source: str | None = None  # None until the copy is whole


class RunRecord(Stored):
    """One run of a pipeline. `unfinished` is a run that is still going, or that was killed."""

    id: str
    pipeline: str
    date: str
    status: Status = "unfinished"
    message: str = ""
    started: datetime = Field(default_factory=now)
    seconds: float = 0.0
    output: str
    settings: dict[str, Any] = {}
    versions: dict[str, str] = Field(default_factory=versions)
    stand_ins: list[str] = []
    published: Published | None = None  # results of others on the same split
    accept_change: bool = False
    stages: dict[str, Stage] = {}
    uses: list[str] = []
    delivery: Delivery | None = None
    current: str | None = None  # the run whose model was current when this one ended

    @property
    def exit_code(self) -> int:
        return {"promoted": 0, "unchanged": 0, "refused": GATE_REFUSED}.get(self.status, 1)

    @property
    def worked(self) -> bool:
        return any(stage.run == self.id for name, stage in self.stages.items() if name != "gate")

    def result(self, stage: str) -> Result:
        """Return what a stage found, such as the metrics of `evaluate`; nothing if it never did."""
        return (self.stages[stage].result or {}) if stage in self.stages else {}

    def metrics(self, stage: Literal["evaluate", "baseline"]) -> "Metrics":
        return cast("Metrics", self.result(stage))


@dataclass(frozen=True)
class RunStore:
    url: str
    # The address and checksum of each model whose parts this run has found whole.
    whole_models: set[tuple[str, str | None]] = field(default_factory=set, compare=False)

    def at(self, *names: str) -> str:
        return storage.join(self.url, *names)

    def record_url(self, run: str) -> str:
        return self.at("runs", f"{run}.json")

    def ids(self) -> list[str]:
        """List the runs, newest first."""
        names = reversed(storage.list_names(self.at("runs")))
        return [match[1] for name in names if (match := re.fullmatch(rf"({RUN_ID})\.json", name))]

    def records(self, skip_damaged: bool = False) -> Iterator[RunRecord]:
        for run in self.ids():
            try:
                yield read_stored(RunRecord, self.record_url(run))
            except DamagedFile as error:
                if not skip_damaged:
                    raise
                logger.warning("Going on without a run's record. %s", error)
            except StorageError:
                if storage.exists(self.record_url(run)):  # else it was pruned a moment ago
                    raise

    def find(self, typed: str) -> RunRecord:
        """Return the run with this id, or the only one whose id starts or ends so."""
        ids = self.ids()
        matches = [run for run in ids if run.startswith(typed) or run.endswith(typed)]
        if len(matches) != 1:
            hint = " Type more of its id." if matches else did_you_mean(typed, ids)
            where = storage.redact(self.url)
            raise InputError(f"{len(matches) or 'No'} runs in {where} match '{typed}'.{hint}")
        record = read_stored(RunRecord, self.record_url(matches[0]))
        return record.model_copy(update={"output": self.url})  # the folder may have moved

    def stage_of(self, run: str, name: str) -> Stage | None:
        """Return a stage of a run, or None if its record is gone or damaged."""
        try:
            return self.find(run).stages.get(name)
        except InputError:
            return None

    def result_of(self, run: str, name: str) -> Result:
        stage = self.stage_of(run, name)
        return (stage.result or {}) if stage else {}

    def save(self, record: RunRecord) -> None:
        record.seconds = round((now() - record.started).total_seconds(), 3)
        storage.write_bytes(self.record_url(record.id), record.to_bytes())
