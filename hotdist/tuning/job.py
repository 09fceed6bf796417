"""`tune`."""

import logging
import time
from typing import Any

from hotdist import storage
from hotdist.cluster import session
from hotdist.errors import InputError
from hotdist.model.model import Model
from hotdist.settings.ingest import IngestSettings
from hotdist.settings.training import TuneSettings
from hotdist.training.fitting import Progress, build_model, solve
from hotdist.training.sources import open_data, require_free
from hotdist.tuning.search import Search
from hotdist.tuning.trials import Trials

logger = logging.getLogger(__name__)

_FEWEST_ROWS = 50


def tune(
    source: Any,
    out: storage.Location | None = None,
    *,
    cluster: Any = None,
    overwrite: bool = False,
    **options: Any,
) -> Model:
    """Choose the method, C, alpha and features on held-out rows of `source`, and train on all.

    The arguments are those of `train`; `options` are the flags of `hotdist tune`, with
    underscores. The candidates are in the model's `training["leaderboard"]`, best first.
    """
    settings, reading = TuneSettings.parse_apart(options, IngestSettings)
    require_free(out, overwrite, source)
    with session(cluster) as runner, open_data(source, out, runner, reading) as data:
        if (rows := sum(shard.rows for shard in data.shards)) < _FEWEST_ROWS:
            raise InputError(
                f"Tuning needs {_FEWEST_ROWS} rows or more to hold some out, and there are {rows}. "
                "Use train."
            )
        search = Search(Trials(data, settings), runner, time.monotonic())
        try:
            search.run()
            model = _refit(search)
        finally:
            search.holding.close()
    model.training["leaderboard"] = _leaderboard(search)
    if out is not None:
        model.save(out, overwrite)
    return model


def _refit(search: Search) -> Model:
    winner, loaded = search.leader, search.loaded
    logger.info("Training on all rows: %s", winner.name)
    search.trials.forget_last_fit()
    task = search.trials.task(winner.space, winner.options)
    started = time.perf_counter()
    solved = solve(loaded.solver(task), task, Progress(loaded, None, 0), None)
    seconds = time.perf_counter() - started
    return build_model(loaded, task, solved, seconds, winner.results[0].calibration)


def _leaderboard(search: Search) -> list[dict[str, Any]]:
    trials, winner = search.trials, search.leader
    ranked = sorted(
        trials.candidates, key=lambda c: (c is not winner, -len(c.results), trials.loss(c))
    )
    board = []
    for candidate in ranked:
        folds = len(candidate.results)
        status = (
            "chosen" if candidate is winner else f"dropped after {folds} fold{'s' * (folds > 1)}"
        )
        board.append(trials.entry(candidate) | {"status": status})
    unscored = {"settings": None, "features": None, "score": None, "held_out_rows": 0}
    untimed = {"metric": trials.settings.metric, "rounds": 0, "seconds": 0.0}
    return board + [
        {"name": name, **unscored, **untimed, "status": reason}
        for name, reason in search.skipped.items()
    ]
