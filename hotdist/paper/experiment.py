"""Every method on random splits of each task, a split to a Dask task."""

import uuid
from typing import Any, NamedTuple

import numpy as np

from hotdist import storage
from hotdist.dataset.dataset import Dataset
from hotdist.dataset.ingestion.progress import with_progress
from hotdist.dataset.rows import Rows, stacked
from hotdist.execution import InlineRunner, Runner
from hotdist.paper.tasks import PUBLISHED, TASKS, task_files, train_share
from hotdist.settings.paper import ReproduceSettings
from hotdist.settings.training import TrainSettings
from hotdist.solvers.loss import HeldOut
from hotdist.training.fit import fit
from hotdist.training.in_memory import RowsInMemory
from hotdist.training.loaded_rows import LoadedRows, load_rows
from hotdist.training.plan import FitPlan
from hotdist.training.result import Fit
from hotdist.training.shards import TrainingData
from hotdist.training.sources import open_data
from hotdist.tuning.candidates import on_grid
from hotdist.tuning.trials import LOOSE

_HELD_OUT, _MOST_STEPS = HeldOut(0, 0.2, seed=0), 5
_ORTHOGONAL = {"method": "orthogonal", "diagonal": "subtree"}
METHODS: dict[str, dict[str, Any]] = {
    **{name: {"method": name} for name in PUBLISHED},
    "orthogonal": _ORTHOGONAL | {"alpha": 1.0},
    "orthogonal, alpha 0": _ORTHOGONAL | {"alpha": 0.0},
}


def reproduce(settings: ReproduceSettings, runner: Runner) -> dict[str, Any]:
    """Return, for each task and method, the mean and deviation of the test error in percent."""
    results, seeds = {}, [(settings.seed, split) for split in range(settings.splits)]
    for task in dict.fromkeys(settings.tasks or TASKS):
        share = train_share(task, settings)
        sources, reading = task_files(task, settings)
        scratch = settings.scratch and storage.join(settings.scratch, f"paper-{uuid.uuid4().hex}")
        with open_data(sources, scratch or None, runner, reading) as dataset:
            assert isinstance(dataset, Dataset)
            splits = runner.map(_run_split, seeds, dataset, share)
            errors = list(with_progress(splits, len(seeds), f"{task}: %d of %d splits"))
        results[task] = {
            "rows": dataset.n_rows,
            "train_rows": round(share * dataset.n_rows),
            "methods": {
                name: _summary(task, name, [each[name] for each in errors]) for name in METHODS
            },
        }
    return {"splits": settings.splits, "tasks": results}


class _Outcome(NamedTuple):
    """Of one method on one split."""

    paper_error: float
    tuned_error: float
    tuned_c: float
    unconverged_fits: int


def _summary(task: str, method: str, splits: list[_Outcome]) -> dict[str, Any]:
    def spread(errors: np.ndarray) -> list[float]:
        deviation = np.std(100 * errors, ddof=1) if len(errors) > 1 else 0
        return [float(np.mean(100 * errors)), float(deviation)]

    paper_errors, tuned_errors, tuned_cs, unconverged = np.array(splits).T
    return {
        "published": PUBLISHED[method][TASKS.index(task)] if method in PUBLISHED else None,
        "paper_c": spread(paper_errors),
        "tuned_c": spread(tuned_errors),
        "median_c": float(np.median(tuned_cs)),
        "unconverged_fits": int(unconverged.sum()),
    }


def _run_split(seed: tuple[int, int], dataset: Dataset, share: float) -> dict[str, _Outcome]:
    """Fit every method on a random `share` of the rows, and test it on the others."""
    shards = [dataset.read_shard(shard) for shard in range(len(dataset.shards))]
    names = ("features", "labels", "weights", "keys")
    rows = Rows(*(stacked([getattr(shard, name) for shard in shards]) for name in names))
    order = np.random.default_rng(seed).permutation(len(rows))
    training, test = map(rows.take, np.split(order, [round(share * len(rows))]))
    del shards, rows
    data, outcomes = RowsInMemory([training], dataset.taxonomy), {}
    with load_rows(data, _plan(data), InlineRunner(threads=1)) as loaded:
        for name, options in METHODS.items():
            c = _best_c(loaded, options)
            paper = fit(loaded, _plan(data, **options, average_loss=True))
            tuned = fit(loaded, _plan(data, **options, C=c))
            unconverged = sum(not each.plan.rule.is_met(each.bounds) for each in (paper, tuned))
            outcomes[name] = _Outcome(_error(paper, test), _error(tuned, test), c, unconverged)
    return outcomes


def _plan(data: TrainingData, **options: object) -> FitPlan:
    return FitPlan.of(data, TrainSettings.parse({"bias": False, "threads": 1} | options))


def _error(fitted: Fit, rows: Rows) -> float:
    scorer = fitted.scorer
    return float(np.mean(scorer.tree.nodes[scorer.predict_columns(rows.features)] != rows.labels))


def _best_c(loaded: LoadedRows, options: dict[str, Any]) -> float:
    """Step up from C = 1 while that helps on held-out rows; if the first step does not, down."""
    rows, last = loaded.held_out_rows(_HELD_OUT), None

    def error(c: float) -> float:
        nonlocal last
        last = fit(loaded, _plan(loaded.data, **options, **LOOSE, C=c), _HELD_OUT, last)
        return _error(last, rows)

    best, least = 1.0, error(1.0)
    for direction in (1, -1):
        for _ in range(_MOST_STEPS):
            if (tried := error(on_grid(best, direction))) >= least:
                break
            best, least = on_grid(best, direction), tried
        if best != 1:
            break
    return best
