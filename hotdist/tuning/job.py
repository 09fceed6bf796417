"""`tune`: search for the best candidate, and train it on all the rows."""

import logging
import time
from dataclasses import replace

from hotdist import storage
from hotdist.dataset.dataset import Dataset
from hotdist.dataset.node_names import require_names, uses_names_by_default
from hotdist.dataset.rows import TrainingData
from hotdist.errors import InputError
from hotdist.execution import Runner
from hotdist.execution.dask import ClusterLike, open_runner
from hotdist.model.model import Model
from hotdist.settings.files import wants_checks
from hotdist.settings.ingest import IngestSettings
from hotdist.settings.training import TuneSettings
from hotdist.training import train
from hotdist.training.folds import LONE_LABELS
from hotdist.training.result import OnRound
from hotdist.training.sources import Source, open_data, require_free, take_source
from hotdist.tuning.candidates import Candidate, ResidentSpaces, as_ingested, rows_in
from hotdist.tuning.scoreboard import NO_TIME, Budget, Entry, Scoreboard
from hotdist.tuning.search import Outline, Search
from hotdist.tuning.trials import Journal, plan_of

logger = logging.getLogger(__name__)

_FEWEST_ROWS = 50
_MOST_LOSS_BY_NAMES = 0.5
_PATH_METRICS = ("error", "tree_distance", "macro_f1")
_SET_METRICS = ("mean_f1", "micro_f1", "macro_f1")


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
    source = take_source(source)
    require_free(out, overwrite, source, reading)
    checks = wants_checks(reading)
    with open_runner(cluster) as runner, open_data(source, out, runner, reading) as data:
        settings = _with_metric(settings, data)
        journal = Journal(out, data.fingerprint, settings)
        journal.begin(resume, overwrite, not isinstance(data, Dataset) or data.has_content_keys)
        started = time.monotonic()
        winner, leaderboard = _search(data, settings, journal, runner, checks)
        search_seconds = time.monotonic() - started

        logger.info("Training on all rows: %s", winner.name)
        rows = rows_in(winner.space, data, runner)
        chosen = dict(plan_of(rows, settings, **winner.settings).settings)
        chosen["node_names"] = False  # the rows hold the names already
        model = train(rows, cluster=runner, on_round=on_round, checks=checks, **chosen)
        model.training["settings"]["node_names"] = winner.space.node_names
        model.training["leaderboard"] = list(leaderboard)
        model.training["search_seconds"] = search_seconds
        if out is not None:
            model.save(out, overwrite)
    journal.clear()
    return model


def _with_metric(settings: TuneSettings, data: TrainingData) -> TuneSettings:
    """Choose the usual metric for these labels, or check the one that was given."""
    if data.multi_label:
        kind, metrics, usual = "sets of labels", _SET_METRICS, str(settings.set_metric)
    else:
        kind, metrics, usual = "one label each", _PATH_METRICS, "error"
    if settings.metric not in (None, *metrics):
        raise InputError(
            f"These rows have {kind}, so --metric must be one of {', '.join(metrics)}."
        )
    return settings.model_copy(update={"metric": settings.metric or usual})


def _baseline(data: TrainingData, settings: TuneSettings) -> Candidate:
    """Return what `train` would fit at its defaults, and refuse what it would refuse."""
    if settings.node_names:
        require_names(data)
    names = uses_names_by_default(data) if settings.node_names is None else settings.node_names
    space = replace(as_ingested(data), node_names=names)
    defaults = plan_of(data, settings).settings
    return Candidate(space, defaults.method).changed(C=defaults.C)


def _search(
    data: TrainingData, settings: TuneSettings, journal: Journal, runner: Runner, checks: bool
) -> tuple[Candidate, list[Entry]]:
    """Return the winner and the leaderboard."""
    assert settings.metric
    if data.n_rows < _FEWEST_ROWS:
        raise InputError(
            f"Tuning needs {_FEWEST_ROWS} rows or more to hold some out, and there are "
            f"{data.n_rows}. Use train."
        )
    baseline = _baseline(data, settings)
    outline = Outline.of(data, settings.seed, settings.threads, runner)
    slots = sum(min(worker.threads, outline.threads) for worker in runner.workers)
    shards = journal.samples.setdefault("first", outline.first_shards)
    with runner.pool(ResidentSpaces(data), settings, threads=outline.threads) as pool:
        budget = Budget(data, settings.budget_seconds, slots)
        board = Scoreboard(settings.metric, outline.folds, baseline, pool, budget, journal, shards)
        winner = Search(board, outline, settings).run()

    leaderboard = board.leaderboard(winner)
    if board.shards < len(data.shards):
        limit = "A worker's memory" if board.shards == outline.most_shards else "The time budget"
        logger.info(
            "%s allowed a search on %.0f%% of the rows.", limit, 100 * leaderboard[0]["sample"]
        )
    if skipped := sum(entry["status"].endswith(NO_TIME) for entry in leaderboard):
        logger.info(
            "There was no time for %d candidates. Raise --budget-seconds to try them.", skipped
        )
    # The nodes' names alone may let the winner answer most of the held-out rows.
    loss = board.loss(winner, folds=len(board.results(winner)))
    answers_by_names = winner.space.node_names and loss < _MOST_LOSS_BY_NAMES
    if checks and outline.has_lone_labels and not answers_by_names:
        journal.clear()
        raise InputError(
            f"Held-out rows cannot compare the candidates: {LONE_LABELS}. Use train, or pass "
            "--no-checks to take the winner anyway."
        )
    return winner, leaderboard
