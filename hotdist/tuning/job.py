"""`tune`."""

import logging
import time
from dataclasses import replace
from typing import Any

from hotdist import storage
from hotdist.dataset.node_names import names_to_train_on
from hotdist.errors import InputError
from hotdist.evaluation.metrics import loss_of
from hotdist.execution import Runner
from hotdist.execution.dask import ClusterLike, session
from hotdist.model.model import Model
from hotdist.settings.files import wants_checks
from hotdist.settings.ingest import IngestSettings
from hotdist.settings.training import TrainSettings, TuneSettings
from hotdist.training.folds import LONE_LABELS
from hotdist.training.provenance import split_of, trained_rows
from hotdist.training.result import OnRound
from hotdist.training.shards import TrainingData
from hotdist.training.sources import Source, open_data, require_free
from hotdist.tuning.candidates import Candidate
from hotdist.tuning.journal import Journal
from hotdist.tuning.refit import refit
from hotdist.tuning.sampling import Outline
from hotdist.tuning.scoreboard import NO_TIME, Scoreboard
from hotdist.tuning.search import FAST_METHOD, Search
from hotdist.tuning.spaces import ResidentSpaces, as_ingested
from hotdist.tuning.trials import plan_of

logger = logging.getLogger(__name__)

_FEWEST_ROWS = 50
_MOST_LOSS_BY_NAMES = 0.5
_METRICS = {
    False: ("error", "tree_distance", "macro_f1"),
    True: ("mean_f1", "micro_f1", "macro_f1"),
}


def tune(
    source: Source,
    out: storage.Location | None = None,
    *,
    cluster: ClusterLike = None,
    overwrite: bool = False,
    resume: bool = False,
    on_round: OnRound | None = None,
    **options: object,
) -> Model:
    """Choose the features, the method and its settings on held-out rows, and train on all rows.

    The arguments are those of `train`, and `on_round` sees the last fit. `options` are the flags
    of `hotdist tune`. The candidates are in the model's `training["leaderboard"]`, best first.
    """
    settings, reading = TuneSettings.parse_apart(options, IngestSettings)
    if resume and out is None:
        raise InputError("resume needs `out`, since the search is kept beside the model.")
    require_free(out, overwrite, source, reading)
    with session(cluster) as runner, open_data(source, out, runner, reading) as data:
        settings = _with_metric(settings, data)
        journal = Journal(out, data.fingerprint, settings)
        journal.begin(resume, overwrite)
        baseline = _baseline(data, settings)
        outline = Outline.of(data, settings.seed, settings.threads, runner)
        started = time.monotonic()
        winner, leaderboard = _search(data, settings, baseline, outline, journal, runner)
        checks = wants_checks(reading)
        if checks and outline.has_lone_labels and not _answers_by_names(winner, leaderboard[0]):
            journal.clear()
            raise InputError(
                f"Held-out rows cannot compare the candidates: {LONE_LABELS}. Use train, or pass "
                "--no-checks to take the winner anyway."
            )
        found = {"leaderboard": leaderboard, "search_seconds": time.monotonic() - started}
        logger.info("Training on all rows: %s", winner.name)
        model = refit(winner, data, settings, outline.folds[0], runner, on_round, checks)
        model.training |= found | {"split": split_of(data)}
        model.trained_rows = trained_rows(data)  # the refit saw only a view of them
        if out is not None:
            model.save(out, overwrite)
    journal.clear()
    return model


def _answers_by_names(winner: Candidate, entry: dict[str, Any]) -> bool:
    """Tell whether the nodes' names alone let the winner answer most of the held-out rows."""
    loss = loss_of({entry["metric"]: entry["score"]}, entry["metric"])
    return winner.space.node_names and loss < _MOST_LOSS_BY_NAMES


def _with_metric(settings: TuneSettings, data: TrainingData) -> TuneSettings:
    metrics = _METRICS[data.multi_label]
    if settings.metric not in (None, *metrics):
        rows = "sets of labels" if data.multi_label else "one label each"
        raise InputError(
            f"These rows have {rows}, so --metric must be one of {', '.join(metrics)}."
        )
    usual = settings.set_metric if data.multi_label else "error"
    return settings.model_copy(update={"metric": settings.metric or usual})


def _baseline(data: TrainingData, settings: TuneSettings) -> Candidate:
    """What `train` would fit at its defaults, which the winner must match or beat."""
    if (rows := sum(shard.rows for shard in data.shards)) < _FEWEST_ROWS:
        raise InputError(
            f"Tuning needs {_FEWEST_ROWS} rows or more to hold some out, and there are {rows}. "
            "Use train."
        )
    defaults = TrainSettings.parse({})
    method = FAST_METHOD if data.multi_label else defaults.method
    if settings.node_names:
        names_to_train_on(data)
    space = replace(as_ingested(data), node_names=bool(settings.node_names))
    baseline = Candidate.of(space, method=method, C=defaults.C)
    plan_of(data, baseline.space, baseline.members[0], settings)  # refuses what train would
    return baseline


def _search(
    data: TrainingData,
    settings: TuneSettings,
    baseline: Candidate,
    outline: Outline,
    journal: Journal,
    runner: Runner,
) -> tuple[Candidate, list[dict[str, Any]]]:
    slots = sum(min(worker.threads, outline.threads) for worker in runner.workers)
    with runner.pool(ResidentSpaces(data), settings, threads=outline.threads) as pool:
        board = Scoreboard(data, settings, outline.folds, baseline, pool, slots, journal)
        winner = Search(board, outline).run()
    leaderboard = board.leaderboard(winner)
    if board.shards < len(data.shards):
        limit = "A worker's memory" if board.shards == outline.most_shards else "The time budget"
        logger.info(
            "%s allowed a search on %.0f%% of the rows.", limit, 100 * leaderboard[0]["sample"]
        )
    if skipped := sum(entry["status"] == NO_TIME for entry in leaderboard):
        logger.info(
            "There was no time for %d candidates. Raise --budget-seconds to try them.", skipped
        )
    return winner, leaderboard
