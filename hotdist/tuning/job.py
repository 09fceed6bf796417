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
from hotdist.solvers.rounds import Round
from hotdist.training.fitting import OnRound, Progress, build_model, solve, warn_of_scale
from hotdist.training.sources import open_data, require_free
from hotdist.tuning.search import Search
from hotdist.tuning.trials import Trials

logger = logging.getLogger(__name__)

_FEWEST_ROWS = 50
_LEAST_REFIT_SECONDS, _MOST_FITS_IN_A_REFIT = 30, 10  # allowed even when the budget is spent


def tune(
    source: Any,
    out: storage.Location | None = None,
    *,
    cluster: Any = None,
    overwrite: bool = False,
    on_round: OnRound | None = None,
    **options: Any,
) -> Model:
    """Choose the method, C, alpha and features on held-out rows of `source`, and train on all.

    The arguments are those of `train`, and `on_round` sees the last fit. `options` are the flags
    of `hotdist tune`. The candidates are in the model's `training["leaderboard"]`, best first.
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
            model = _refit(search, on_round)
        finally:
            search.holding.close()
    model.training["leaderboard"] = _leaderboard(search)
    if out is not None:
        model.save(out, overwrite)
    return model


def _refit(search: Search, on_round: OnRound | None) -> Model:
    winner, loaded = search.leader, search.loaded
    logger.info("Training on all rows: %s", winner.name)
    search.trials.forget_last_fit()
    task = search.trials.task(winner.space, winner.options)
    started = time.perf_counter()
    left = search.started + search.trials.settings.budget_seconds - time.monotonic()
    allowed = max(left, _LEAST_REFIT_SECONDS, _MOST_FITS_IN_A_REFIT * winner.results[0].seconds)

    def after_round(played: Round) -> bool:
        return (on_round is not None and on_round(played) is True) or played.seconds > allowed

    solved = solve(loaded.solver(task), task, Progress(loaded, None, 0), after_round)
    seconds = time.perf_counter() - started
    warn_of_scale(loaded, task, solved)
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
