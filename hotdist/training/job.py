"""`train`."""

import logging
import time
from contextlib import suppress
from typing import Any

from hotdist import storage
from hotdist.cluster import session
from hotdist.errors import InputError, StorageError
from hotdist.model.model import Model
from hotdist.objective.methods import METHOD_OPTIONS, METHODS
from hotdist.settings.ingest import IngestSettings
from hotdist.settings.training import TrainSettings
from hotdist.solvers.problem import Solver
from hotdist.training.calibrating import calibrate_by_twin
from hotdist.training.checkpoints import Checkpoint, Checkpoints
from hotdist.training.fitting import OnRound, Progress, build_model, solve, warn_of_scale
from hotdist.training.loaded import Loaded, load
from hotdist.training.shards import fit_input_map
from hotdist.training.sources import open_data, require_free
from hotdist.training.task import Task
from hotdist.training.warm import carried_multipliers, carried_weights

logger = logging.getLogger(__name__)


def train(
    source: Any,
    out: storage.Location | None = None,
    *,
    cluster: Any = None,
    overwrite: bool = False,
    resume: bool = False,
    warm_start: Model | storage.Location | None = None,
    on_round: OnRound | None = None,
    k: Any = None,
    **options: Any,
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
    if resume and out is None:
        raise InputError("resume needs `out`, since checkpoints are kept beside the model.")
    require_free(out, overwrite, source)
    _warn_of_unused(settings)
    if warm_start is not None and not isinstance(warm_start, Model):
        warm_start = Model.load(warm_start)
    with session(cluster) as runner, open_data(source, out, runner, reading) as data:
        task = Task.of(data, settings, k)
        checkpoints = None if out is None else Checkpoints(out, data, task)
        stored = _find_checkpoint(checkpoints, resume, overwrite) if checkpoints else None
        input_map = stored.input_map if stored else fit_input_map(data, settings, runner)
        with (
            load(data, input_map, task, runner) as loaded,
            Progress(loaded, checkpoints, settings.checkpoint_seconds) as progress,
        ):
            started = time.perf_counter()
            solved = solve(_start(loaded, task, stored, warm_start), task, progress, on_round)
            seconds = time.perf_counter() - started
            warn_of_scale(loaded, task, solved)
            calibration = calibrate_by_twin(loaded, task, solved) if settings.calibrate else None
            model = build_model(loaded, task, solved, seconds, calibration)
            if out is not None:
                model.save(out, overwrite)
    if checkpoints:
        with suppress(StorageError):  # the model is safe, which is what counts
            checkpoints.clear()
    return model


def _find_checkpoint(checkpoints: Checkpoints, resume: bool, overwrite: bool) -> Checkpoint | None:
    if resume:
        stored = checkpoints.latest()
        if stored:
            logger.info("Resuming from round %s.", f"{len(stored.state.bounds.history):,}")
        else:
            logger.info("There is no checkpoint in %s, so training starts.", checkpoints.shown)
        return stored
    if checkpoints.names():
        if not overwrite:
            raise InputError(
                f"{checkpoints.shown} holds an unfinished run. Pass --resume to go on with it, or "
                "--overwrite to start afresh."
            )
        checkpoints.clear()
    return None


def _start(loaded: Loaded, task: Task, stored: Checkpoint | None, earlier: Model | None) -> Solver:
    solver = loaded.solver(task)
    if stored:
        solver.restore(stored.state)
    elif earlier:
        multipliers = carried_multipliers(earlier, loaded, task)
        if task.settings.solver == "dual" and not any(len(m.values) for m in multipliers.values()):
            logger.warning("The earlier model has no multipliers of these rows: the start is cold.")
        else:
            solver.start_near(carried_weights(earlier, loaded, task), multipliers)
    return solver


def _warn_of_unused(settings: TrainSettings) -> None:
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
