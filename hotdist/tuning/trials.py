"""A trial, which scores one fit on a fold that it has not seen, and the journal of its results."""

import json
import logging
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hotdist import storage
from hotdist.dataset.manifest import json_checksum
from hotdist.dataset.rows import Rows, TrainingData
from hotdist.errors import InputError, StorageError
from hotdist.evaluation.metrics import score_held_out_sets, score_paths, value_of
from hotdist.execution import InlineRunner
from hotdist.model.set_head import SetHead
from hotdist.settings.training import FitSettings, TrainSettings, TuneSettings
from hotdist.solvers.loss import HeldOut
from hotdist.training.calibrating import fit_head
from hotdist.training.checkpoints import SUFFIX
from hotdist.training.fit import fit
from hotdist.training.loaded_rows import load_rows
from hotdist.training.one_vs_rest import with_ancestor_share
from hotdist.training.plan import FitPlan
from hotdist.training.result import Fit
from hotdist.tuning.candidates import SHARE, Candidate, ResidentSpaces

logger = logging.getLogger(__name__)

# The errors of a model stop changing long before its gap has closed.
LOOSE = {"tol": 0.05, "max_rounds": 25}


FORMAT, VERSION = "hotdist-search", 1
_FILE = "search.json"


@dataclass(frozen=True)
class Trial:
    candidates: tuple[Candidate, ...]  # they differ only in the ancestors' share
    fold: HeldOut
    shards: int  # how many of the dataset's are used
    loose: bool


class Result(NamedTuple):
    score: float
    rows: int
    rounds: int
    seconds: float  # of the fit, without making the features


def plan_of(data: TrainingData, settings: TuneSettings, **options: object) -> FitPlan:
    """Plan a fit with these options of `train`, and those that the user gave to `tune`."""
    given = settings.model_dump(include=set(FitSettings.model_fields))
    if data.multi_label:
        given["set_metric"] = settings.metric
    return FitPlan.of(data, TrainSettings.parse(given | options))


def run_trial(trial: Trial, spaces: ResidentSpaces, settings: TuneSettings) -> list[Result] | str:
    """Return a result for each candidate, or why they cannot be fitted, such as lack of memory."""
    common, runner = trial.candidates[0].without_share, InlineRunner(threads=1)
    options = common.settings | LOOSE if trial.loose else common.settings
    try:
        data = spaces.rows_in(common.space, trial.shards)
        plan = plan_of(data, settings, threads=1, blocks=None, **options)
        with load_rows(data, plan, runner) as loaded:
            rows = loaded.held_out_rows(trial.fold)
            started = time.perf_counter()
            fitted = fit(loaded, plan, trial.fold)
            seconds = time.perf_counter() - started
        scores = [_score(fitted, each[SHARE], data, rows, settings) for each in trial.candidates]
    except InputError as error:
        return str(error)
    n_rows = len(np.unique(rows.origins))
    return [Result(score, n_rows, len(fitted.bounds.history), seconds) for score in scores]


def _score(
    fitted: Fit, share: float | None, data: TrainingData, rows: Rows, settings: TuneSettings
) -> float:
    assert settings.metric
    scorer = fitted.scorer if share is None else with_ancestor_share(fitted, share).scorer
    if not data.multi_label:
        partial = data.inner_labels == "partial"
        answers = scorer.tree.nodes[scorer.predict_columns(rows.features)]
        return value_of(score_paths(answers, data.taxonomy, rows, partial), settings.metric)
    # The rule that makes the sets is fitted on each half of the rows, and scored on the other.
    sides = np.unique(rows.keys, return_inverse=True)[1] % 2  # copies stay together
    halves = [rows.take(np.flatnonzero(sides == side)) for side in (0, 1)]
    scores = []
    for fitting, scoring in (halves, halves[::-1]):
        head = fit_head(scorer, fitting, data, fitted.plan)
        assert isinstance(head, SetHead)
        scores.append(value_of(score_held_out_sets(scorer, head, scoring), settings.metric))
    return sum(scores) / 2


class Journal:
    """A resumed search takes the same steps again, and finds their results here."""

    def __init__(self, out: storage.Location | None, fingerprint: str, settings: TuneSettings):
        self.folder = None if out is None else storage.absolute(out) + SUFFIX
        deciding = settings.model_dump(mode="json", exclude={"budget_seconds", "threads", "blocks"})
        self.identity = json_checksum([fingerprint, deciding])
        self.results: dict[str, Result] = {}
        # Each stage's number of shards. It goes by the clock, so a resumed search must be told.
        self.samples: dict[str, int] = {}

    def begin(self, resume: bool, overwrite: bool, keys_are_stored: bool) -> None:
        """Take up a stored search if `resume` is set. Refuse to lose one unasked.

        Where the rows' keys are not the stored ones, an earlier release had other folds.
        """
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
        if not (keys_are_stored or stored.get("content_keys")):
            logger.warning("%s has an earlier release's folds, so the search starts afresh.", shown)
            return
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
            "content_keys": True,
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
