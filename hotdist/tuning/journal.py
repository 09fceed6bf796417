"""What a search has found so far, kept beside the model so that a killed search can go on."""

import json
import logging
from contextlib import suppress

from hotdist import storage
from hotdist.dataset.manifest import json_checksum
from hotdist.errors import InputError, StorageError
from hotdist.settings.training import TuneSettings
from hotdist.training.checkpoints import SUFFIX
from hotdist.tuning.trials import Result

logger = logging.getLogger(__name__)

FORMAT, VERSION = "hotdist-search", 1
_FILE = "search.json"


class Journal:
    """A resumed search takes the same steps again, and finds their results here."""

    def __init__(self, out: storage.Location | None, fingerprint: str, settings: TuneSettings):
        self.folder = None if out is None else storage.absolute(out) + SUFFIX
        deciding = settings.model_dump(mode="json", exclude={"budget_seconds", "threads", "blocks"})
        self.identity = json_checksum([fingerprint, deciding])
        self.results: dict[str, Result] = {}
        # Each stage's number of shards. It goes by the clock, so a resumed search must be told.
        self.samples: dict[str, int] = {}

    def begin(self, resume: bool, overwrite: bool) -> None:
        """Take up a stored search if `resume` is set. Refuse to lose one unasked."""
        if self.folder is None or not storage.exists(url := storage.join(self.folder, _FILE)):
            return
        shown = storage.redact(url)
        if not resume:
            if overwrite:
                return
            raise InputError(
                f"{shown} holds an unfinished search. Pass --resume to go on with it, or "
                "--overwrite to start afresh."
            )
        try:
            stored = json.loads(storage.read_bytes(url))
            if stored.pop("checksum") != json_checksum(stored) or stored["version"] != VERSION:
                raise ValueError
        except (ValueError, KeyError, AttributeError, TypeError, RecursionError):
            logger.warning("%s is damaged, so the search starts afresh.", shown)
            return
        if stored["identity"] != self.identity:
            raise InputError(
                f"{shown} is of a search on other rows or with other settings. Use those, or pass "
                "--overwrite in place of --resume."
            )
        self.results = {key: Result(*result) for key, result in stored["results"].items()}
        self.samples = stored["samples"]
        logger.info("Resuming the search with %s results.", f"{len(self.results):,}")

    def add(self, results: dict[str, Result]) -> None:
        self.results |= results
        if self.folder is None:
            return
        content = {
            "format": FORMAT,
            "version": VERSION,
            "identity": self.identity,
            "samples": self.samples,
            "results": self.results,
        }
        text = json.dumps(content | {"checksum": json_checksum(content)})
        try:
            storage.write_bytes(storage.join(self.folder, _FILE), text.encode())
        except StorageError as error:
            logger.warning("The search goes on without this checkpoint. %s", error)

    def clear(self) -> None:
        if self.folder is not None:
            with suppress(StorageError):  # the model is safe, which is what counts
                storage.remove_own(self.folder, r"search\.json")
