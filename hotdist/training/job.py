"""Train a model, from reading the options to saving it."""

import logging
import math
from contextlib import suppress

import scipy.sparse as sp
from numpy.typing import ArrayLike

from hotdist import storage
from hotdist.dataset.node_names import with_node_names
from hotdist.errors import InputError, StorageError
from hotdist.execution.dask import ClusterLike, open_runner
from hotdist.model.model import Model
from hotdist.objective.methods import METHOD_OPTIONS, METHODS
from hotdist.settings.files import wants_checks
from hotdist.settings.ingest import IngestSettings
from hotdist.settings.training import TrainSettings
from hotdist.solvers.rounds import describe_gap
from hotdist.training.calibrating import calibrate_by_held_out_fit
from hotdist.training.checkpoints import SUFFIX, Checkpoints
from hotdist.training.fit import fit
from hotdist.training.loaded_rows import LoadedRows, load_rows
from hotdist.training.plan import FitPlan
from hotdist.training.provenance import require_earlier_rows
from hotdist.training.result import Fit, OnRound, build_model
from hotdist.training.sources import Source, open_data, require_free

logger = logging.getLogger(__name__)

_WIDEST_GAP = 0.1  # of a model that is saved although the default rounds ran out


def train(
    source: Source,
    out: storage.Location | None = None,
    *,
    cluster: ClusterLike = None,
    overwrite: bool = False,
    resume: bool = False,
    warm_start: Model | storage.Location | None = None,
    on_round: OnRound | None = None,
    k: ArrayLike | sp.sparray | None = None,
    **options: object,
) -> Model:
    """Train on a dataset or on raw files, and save the model at `out` if that is given.

    Args:
        source: a `Dataset` or its address, or the paths of raw files.
        cluster: from `hotdist.connect`; or a scheduler's address, or a `distributed.Client`.
        resume: go on from the checkpoint beside `out`, if there is one.
        warm_start: an earlier model, of much the same rows, to start from.
        on_round: called with each round's `round`, `upper`, `lower`, `gap` and `seconds`.
            Returning True ends the training.
        k: the orthogonality penalty's own matrix, in place of `alpha` and `diagonal`.
        options: the flags of `hotdist train`, with underscores.
    """
    settings, reading = TrainSettings.parse_apart(options, IngestSettings)
    checks = wants_checks(reading)
    if resume and out is None:
        raise InputError("resume needs `out`, since checkpoints are kept beside the model.")
    overwrite = overwrite or (resume and _ran_out(out))
    require_free(out, overwrite, source, reading)
    if warm_start is not None and not isinstance(warm_start, Model):
        warm_start = Model.load(warm_start)

    with open_runner(cluster) as runner, open_data(source, out, runner, reading) as given:
        data = with_node_names(given, runner) if settings.node_names else given
        plan = FitPlan.of(data, settings, k)
        _warn_of_unused(plan.settings)
        if warm_start and checks:
            require_earlier_rows(warm_start, data)
        checkpoints = input_map = None
        if out is not None:
            checkpoints = Checkpoints(out, data.fingerprint, plan)
            checkpoints.begin(resume, overwrite)
            plan, input_map = checkpoints.plan, checkpoints.input_map

        with load_rows(data, plan, runner, input_map) as loaded:
            # A held-out fit that cannot start from the model goes first, so that the two are never
            # in memory together.
            calibrates_first = not plan.method.warm_start
            if calibrates_first:
                head = calibrate_by_held_out_fit(loaded, plan)
            fitted = fit(loaded, plan, None, warm_start, on_round, checkpoints)
            _report_poor_fit(loaded, fitted, stop=checks)
            if not calibrates_first:
                head = calibrate_by_held_out_fit(loaded, plan, fitted)
            model = build_model(loaded, fitted, head)
        if out is not None:
            model.save(out, overwrite)

    if plan.rule.ran_out(fitted.bounds):
        logger.warning(
            "Training did not converge in %s rounds: the gap is still %s. This is the best model "
            "so far. Raise --max-rounds%s; or lower -C.",
            f"{fitted.bounds.rounds:,}",
            describe_gap(fitted.bounds.gap),
            ", and go on from it with --resume" if checkpoints else "",
        )
    elif checkpoints:
        with suppress(StorageError):  # the model is safe, which is what counts
            checkpoints.clear()
    return model


def _ran_out(out: storage.Location | None) -> bool:
    """Tell whether `out` is from a run that kept its checkpoint, and so may be replaced."""
    if out is None or not storage.exists(out) or not storage.list_names(f"{out}{SUFFIX}"):
        return False
    return not Model.load(out).training["converged"]


def _report_poor_fit(loaded: LoadedRows, fitted: Fit, stop: bool) -> None:
    """Stop at a model that is useless, or far from the optimum, unless the user asked for that."""
    bounds, rule = fitted.bounds, fitted.plan.rule
    is_zero = bounds.upper == bounds.start
    ran_out = rule.ran_out(bounds)
    if is_zero or ran_out:
        _warn_of_scale(loaded)
    if stop and ran_out and fitted.plan.settings.max_rounds is None and bounds.gap > _WIDEST_GAP:
        raise InputError(
            f"Training did not converge in {bounds.rounds:,} rounds: the gap is still "
            f"{describe_gap(bounds.gap)}, so the model may be far from the best. Lower -C, or "
            "give a --max-rounds of your own, which --resume goes on to and which saves the best "
            "model so far."
        )
    if is_zero:
        problem = "No weights were better than zero, so this model predicts nothing useful."
        if stop and rule.is_met(bounds):
            raise InputError(
                f"{problem} The features do not tell the labels apart. Check the columns, or try "
                "--text-features both. To save the model anyway, pass --no-checks."
            )
        logger.warning(problem)


def _warn_of_scale(loaded: LoadedRows) -> None:
    """Warn of rows whose length, without the bias, is far from 1."""
    squares = loaded.statistics(None, with_keys=False).mean_squares
    length = math.sqrt(sum(squares[:-1] if loaded.input_map.bias else squares))
    if not 0.1 < length < 10:
        logger.warning(
            "The rows have a length of about %.2g. Training needs far fewer rounds on features "
            "that are scaled alike, to a length of about 1.",
            length,
        )


def _warn_of_unused(settings: TrainSettings) -> None:
    """Warn of each option that was given, but has no part in this method, kernel or solver."""
    method, kernel = f"--method {settings.method}", f"--kernel {settings.kernel}"
    unused = {
        name: method for name in METHOD_OPTIONS if name not in METHODS[settings.method].options
    }
    if settings.kernel != "poly":
        unused["degree"] = kernel
    if settings.kernel == "linear":
        unused |= {"gamma": kernel, "landmarks": kernel}
    if settings.solver != "rda":
        unused["averaging"] = f"--solver {settings.solver}"
    for name, reason in unused.items():
        if getattr(settings, name) != TrainSettings.model_fields[name].default:
            logger.warning("--%s has no effect with %s.", name, reason)
