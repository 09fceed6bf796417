"""Train a model, from reading the options to saving it."""

import logging
import math
from contextlib import suppress

import scipy.sparse as sp
from numpy.typing import ArrayLike

from hotdist import storage
from hotdist.dataset.dataset import Dataset
from hotdist.dataset.node_names import with_node_names, without_names
from hotdist.dataset.rows import TrainingData
from hotdist.errors import InputError, StorageError
from hotdist.execution.dask import ClusterLike, open_runner
from hotdist.model.model import Model, for_answering
from hotdist.model.parts import parts_folder
from hotdist.model.training_record import TrainedRows, TrainingRecord
from hotdist.objective.methods import METHOD_OPTIONS, METHODS
from hotdist.settings.files import wants_checks
from hotdist.settings.ingest import IngestSettings
from hotdist.settings.training import TrainSettings
from hotdist.solvers.rounds import describe_gap
from hotdist.training.calibrating import Calibration, calibrate_by_held_out_fit
from hotdist.training.checkpoints import SUFFIX, Progress, with_stored_defaults
from hotdist.training.fit import fit
from hotdist.training.loaded_rows import LoadedRows, load_rows
from hotdist.training.plan import FitPlan
from hotdist.training.result import Fit, OnRound
from hotdist.training.sources import Source, open_data, require_free, take_source
from hotdist.training.tasks import SummedBounds

logger = logging.getLogger(__name__)

_WIDEST_GAP = 0.1  # of a model that is saved although the default rounds ran out
_LEAST_SHARE_KEPT = 0.5  # of an earlier model's rows, in a warm start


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
        source: a `Dataset` or its address, the paths of raw files, or a table in memory.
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
    source = take_source(source)
    require_free(out, overwrite, source, reading)
    if warm_start is not None and not isinstance(warm_start, Model):
        warm_start = Model.load(warm_start)
    if resume and out is not None:
        settings = with_stored_defaults(settings, out)

    method = METHODS[settings.method]
    sparse_weights = method.rule == "descent" or method.has_tiers
    with (
        open_runner(cluster) as runner,
        open_data(source, out, runner, reading, sparse_weights) as given,
    ):
        data = with_node_names(given, settings.node_names, runner)
        settings = settings.model_copy(update={"node_names": data is not given})
        plan = FitPlan.of(data, settings, k)
        _warn_of_unused(plan.settings)
        if warm_start and plan.method.warm_start and checks and (dataset := _dataset_of(data)):
            _require_earlier_rows(warm_start, dataset)
        progress = Progress(plan, out, data.fingerprint)
        if out is not None:
            progress.begin(resume, overwrite)

        with load_rows(data, plan, runner, progress.input_map) as loaded:
            loaded.parts_folder = None if out is None else parts_folder(out)
            # A held-out fit that cannot start from the model goes first, so that the two are never
            # in memory together.
            calibrates_first = not plan.method.warm_start
            if calibrates_first:
                calibration = calibrate_by_held_out_fit(loaded, plan)
            fitted = fit(loaded, plan, None, warm_start, on_round, progress)
            _report_poor_fit(loaded, fitted, stop=checks)
            if not calibrates_first:
                calibration = calibrate_by_held_out_fit(loaded, plan, fitted)
            model = _build_model(loaded, fitted, calibration)
        if out is not None:
            model.save(out, overwrite)

    if plan.stopping.ran_out(fitted.bounds):
        logger.warning(
            "Training did not converge in %s rounds: the gap is still %s. This is the best model "
            "so far. Raise --max-rounds%s; or lower -C.",
            f"{fitted.bounds.rounds:,}",
            describe_gap(fitted.bounds.gap),
            ", and go on from it with --resume" if out is not None else "",
        )
    elif out is not None:
        with suppress(StorageError):  # the model is safe, which is what counts
            progress.clear()
    return model


def _build_model(loaded: LoadedRows, fitted: Fit, calibration: Calibration) -> Model:
    """Make a model of a fit, with the record of how it was trained."""
    data, plan, bounds = loaded.data, fitted.plan, fitted.bounds
    dataset, own = _dataset_of(data), without_names(data)
    split = {}  # the settings by which ingest set test rows aside, if it did
    if dataset and dataset.has_content_keys and dataset.manifest.settings["test_fraction"]:
        split = {name: dataset.manifest.settings[name] for name in ("test_fraction", "split_seed")}
    training = TrainingRecord(
        settings=plan.settings.model_dump(mode="json"),
        alpha=plan.transfer.alpha,
        alpha_limit=plan.transfer.alpha_limit,
        upper=float(bounds.upper),
        lower=float(bounds.lower),
        gap=float(bounds.gap) if math.isfinite(bounds.gap) else None,
        rounds=bounds.rounds,
        converged=bool(plan.stopping.is_met(bounds)),
        solve_seconds=fitted.seconds,
        rows=own.n_rows,
        name_rows=data.n_rows - own.n_rows,
        held_out=calibration.held_out,
        dataset_fingerprint=data.fingerprint,
        history=[
            {"round": each.round, "upper": each.upper, "lower": each.lower, "seconds": each.seconds}
            for each in bounds.history
        ],
        label_counts=own.label_counts.tolist(),
        split=split,
    )
    if isinstance(bounds, SummedBounds):
        training["tasks"] = len(bounds.history)
    return Model(
        taxonomy=data.taxonomy,
        featurizer=data.featurizer,
        scorer=fitted.scorer,
        head=calibration.head,
        inner_labels=data.inner_labels,
        training=training,
        trained_rows=_trained_rows(dataset) if dataset else None,
        extras=fitted.multipliers,
    )


def _ran_out(out: storage.Location | None) -> bool:
    """Tell whether `out` ran out of rounds and kept its checkpoint, and so may be replaced."""
    if out is None or not storage.exists(out) or not storage.list_names(f"{out}{SUFFIX}"):
        return False
    return not for_answering(out).training["converged"]


def _report_poor_fit(loaded: LoadedRows, fitted: Fit, stop: bool) -> None:
    """Stop at a model that is useless, or far from the optimum, unless the user asked for that."""
    bounds, rule = fitted.bounds, fitted.plan.stopping
    is_zero = bounds.upper == bounds.at_zero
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
            logger.warning("%s has no effect with %s.", settings.flag(name), reason)


def _dataset_of(data: TrainingData) -> Dataset | None:
    """Return the stored rows behind `data`, or None if they were given in memory."""
    stored = without_names(data)
    return stored if isinstance(stored, Dataset) else None


def _trained_rows(dataset: Dataset) -> TrainedRows:
    return TrainedRows.of(map(dataset.read_keys, range(len(dataset.shards))))


def share_of_earlier_rows(earlier: Model, dataset: Dataset) -> float:
    """Return the share of a model's training rows that a dataset has."""
    if not earlier.trained_rows:  # an older model knows only how many rows it had
        return dataset.n_rows / earlier.training["rows"]
    found, told = _trained_rows(dataset).count(earlier.trained_rows.keys)
    return float(found / told) if told else 1.0


def _require_earlier_rows(earlier: Model, dataset: Dataset) -> None:
    """Refuse a warm start that seems meant to add rows to a model."""
    share = share_of_earlier_rows(earlier, dataset)
    if share < _LEAST_SHARE_KEPT:
        raise InputError(
            f"These rows hold about {share:.0%} of those that the --warm-start model was trained "
            "on. A model does not remember its rows, so the new one would lose what the others "
            "taught. Give all the rows, old and new, or leave out --warm-start."
        )
