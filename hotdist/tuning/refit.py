"""Train the winner of a search on all the rows."""

from dataclasses import replace
from typing import Any

from hotdist.execution import Runner
from hotdist.model.model import Model
from hotdist.settings.training import TuneSettings
from hotdist.solvers.loss import HeldOut
from hotdist.training.calibrating import calibrate, can_calibrate
from hotdist.training.fit import fit
from hotdist.training.job import train
from hotdist.training.result import OnRound, build_model
from hotdist.training.session import load
from hotdist.training.shards import TrainingData, fit_input_map
from hotdist.tuning.candidates import Candidate, member_name
from hotdist.tuning.spaces import rows_in
from hotdist.tuning.trials import LOOSE, plan_of, scorer_of

_OF_A_MEMBER = ("settings", "upper", "lower", "gap", "rounds", "converged", "solve_seconds")


def refit(
    winner: Candidate,
    data: TrainingData,
    settings: TuneSettings,
    fold: HeldOut,
    runner: Runner,
    on_round: OnRound | None,
    checks: bool,
) -> Model:
    """`fold` holds the rows on which an average gets its probabilities."""
    rows = rows_in(winner.space, data, runner)
    plans = [plan_of(rows, winner.space, options, settings) for options in winner.members]
    if not winner.is_average:
        # The rows hold the names already.
        options: dict[str, Any] = dict(plans[0].settings) | {"node_names": False}
        model = train(rows, cluster=runner, on_round=on_round, checks=checks, **options)
        model.training["settings"]["node_names"] = winner.space.node_names
        return model
    with load(rows, fit_input_map(rows, plans[0].settings, runner), plans[0], runner) as session:
        loose = (replace(each, settings=each.settings.model_copy(update=LOOSE)) for each in plans)
        twin = scorer_of(winner, [fit(session, plan, fold) for plan in loose])
        held = session.held_out_rows(fold)
        calibration = calibrate(twin, held) if can_calibrate(held, rows, plans[0]) else None
        del twin, held
        fits = [fit(session, plan, on_round=on_round) for plan in plans]
        # An average is no start for a later fit, so it keeps no multipliers.
        models = [build_model(session, replace(each, state=None), calibration) for each in fits]
    members = [
        {"name": member_name(options), "share": share}
        | {x: model.training[x] for x in _OF_A_MEMBER}
        for options, share, model in zip(winner.members, winner.shares, models, strict=True)
    ]
    whole = {
        "averaged": True,
        "members": members,
        "converged": all(m["converged"] for m in members),
    }
    return replace(models[0], scorer=scorer_of(winner, fits), training=models[0].training | whole)
