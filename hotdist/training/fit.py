"""One fit of a problem. `train`, `tune`, calibration and the paper's experiment all call it."""

from collections.abc import Callable

from hotdist.model.model import Model
from hotdist.objective.methods import ONE_VS_REST
from hotdist.solvers.loss import HeldOut
from hotdist.training.checkpoints import Checkpoints
from hotdist.training.coupled import fit_coupled
from hotdist.training.loaded_rows import LoadedRows
from hotdist.training.one_vs_rest import fit_one_vs_rest
from hotdist.training.per_node import fit_per_node
from hotdist.training.plan import FitPlan
from hotdist.training.result import Fit, OnRound

# Methods that are not solved as one coupled problem. Each takes the arguments of `fit`.
_INDEPENDENT: dict[str, Callable[..., Fit]] = {
    ONE_VS_REST: fit_one_vs_rest,
    "per-node": fit_per_node,
}


def fit(
    session: LoadedRows,
    plan: FitPlan,
    held_out: HeldOut | None = None,
    start: Fit | Model | None = None,
    on_round: OnRound | None = None,
    checkpoints: Checkpoints | None = None,
) -> Fit:
    """Solve `plan` on the session's rows, less those held out. It changes none of its arguments.

    `start` is a hint: another fit of this session, or an earlier model. One that does not suit is
    ignored. With `checkpoints`, the fit goes on from what they hold, and stores its progress.
    """
    solve = _INDEPENDENT.get(plan.settings.method, fit_coupled)
    return solve(session, plan, held_out, start, on_round, checkpoints)
