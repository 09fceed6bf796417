"""The driver of a fit. `train`, `tune`, `audit` and the paper's experiment all call it."""

import time
from dataclasses import replace

from hotdist.model.model import Model
from hotdist.solvers.loss import HeldOut
from hotdist.training import one_vs_rest, per_node
from hotdist.training.checkpoints import Progress
from hotdist.training.coupled import solve_whole
from hotdist.training.loaded_rows import LoadedRows
from hotdist.training.plan import FitPlan
from hotdist.training.result import Fit, OnRound
from hotdist.training.subproblems import FitRequest
from hotdist.training.tasks import solve_as_tasks

# What splits a fit, for each value of `Method.subproblems`. None leaves the whole as the only one.
_SPLITTERS = {
    "whole": lambda request: None,
    "branches": per_node.split,
    "classifiers": one_vs_rest.split,
}


def fit(
    loaded: LoadedRows,
    plan: FitPlan,
    held_out: HeldOut | None = None,
    warm_start: Fit | Model | None = None,
    on_round: OnRound | None = None,
    progress: Progress | None = None,
) -> Fit:
    """Solve `plan` on the loaded rows, less those held out.

    `warm_start` is an earlier model, or a fit of these rows by the same method.
    With `progress`, the fit goes on from its checkpoints, and adds to them.
    """
    started = time.perf_counter()
    loading_before = loaded.loading_seconds
    progress = progress or Progress(plan)
    request = FitRequest(loaded, plan, held_out, warm_start, on_round, progress)
    with progress.running(loaded.input_map):
        split = _SPLITTERS[plan.method.subproblems](request)
        fitted = solve_whole(request) if split is None else solve_as_tasks(request, split)
    loading = loaded.loading_seconds - loading_before
    return replace(fitted, seconds=time.perf_counter() - started - loading)
