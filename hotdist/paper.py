"""The experiment of Zhou, Xiao and Wu, Hierarchical Classification via Orthogonal Transfer.

Every method is run on random splits of each of the paper's four tasks, a split to a Dask task.
"""

import uuid
from typing import Any, NamedTuple

import numpy as np

from hotdist import storage
from hotdist.catalog.entries import Catalog
from hotdist.dataset.dataset import Dataset
from hotdist.dataset.ingestion.progress import with_progress
from hotdist.dataset.rows import Rows, TrainingData, stacked
from hotdist.errors import InputError
from hotdist.execution import InlineRunner, Runner
from hotdist.settings.catalog import ReproduceSettings
from hotdist.settings.training import TrainSettings
from hotdist.solvers.loss import HeldOut
from hotdist.training.fit import fit
from hotdist.training.in_memory import RowsInMemory
from hotdist.training.loaded_rows import LoadedRows, load_rows
from hotdist.training.plan import FitPlan
from hotdist.training.result import Fit
from hotdist.training.sources import open_data
from hotdist.tuning.candidates import on_grid
from hotdist.tuning.trials import LOOSE

# Mean and deviation of the test error, in percent.
PUBLISHED = {
    "flat": [(5.26, 0.20), (21.49, 0.27), (11.85, 0.29), (11.50, 0.50)],
    "hierarchical": [(4.87, 0.18), (21.48, 0.31), (12.09, 0.34), (11.37, 0.49)],
    "multitask": [(4.73, 0.18), (21.99, 0.32), (12.05, 0.33), (11.36, 0.48)],
    "path-loss": [(13.55, 0.60), (26.48, 0.42), (15.40, 0.43), (33.22, 1.14)],
    "path-01": [(6.65, 0.22), (22.21, 0.31), (13.01, 0.32), (11.95, 0.54)],
    "orthogonal": [(3.03, 0.13), (17.53, 0.55), (10.01, 0.28), (11.19, 0.46)],
}
TASKS = ("mcat", "ccat", "ecat", "20news")
HIERARCHY = "rcv1.topics.hier.orig"

_HELD_OUT, _MOST_STEPS = HeldOut(0, 0.2, seed=0), 5
_ORTHOGONAL = {"method": "orthogonal", "diagonal": "subtree"}
METHODS: dict[str, dict[str, Any]] = {
    **{name: {"method": name} for name in PUBLISHED},
    "orthogonal": _ORTHOGONAL | {"alpha": 1.0},
    "orthogonal, alpha 0": _ORTHOGONAL | {"alpha": 0.0},
}


def train_share(task: str, settings: ReproduceSettings) -> float:
    """Return the share of rows to train on. RCV1's own would leave a sample a few dozen."""
    if task == "20news":
        return 0.6
    return 0.5 if settings.rcv1_sample else 23_149 / 804_414


def task_files(task: str, settings: ReproduceSettings) -> tuple[list[str], dict[str, Any]]:
    """Return the files of all a task's rows, training and test alike, and how to read them."""
    where = settings.model_dump(include={"catalog", "cache", "mirror"})
    entry = Catalog(**where).entry(f"paper-{task}")
    own = settings.news_archive if task == "20news" else settings.rcv1_sample
    corpus = entry.corpus() if own else entry.fetch()
    options: dict[str, Any] = corpus.ingest
    sources = [*corpus.train, *corpus.test]
    if task == "20news":
        options["text_rules"] = "scikit-learn"  # plain TF-IDF of words, as in the paper
    if own and task == "20news":
        sources, options["include"] = [own], "*"
    elif own:
        names = storage.list_names(own)
        sources = [storage.join(own, name) for name in names if ".libsvm" in name]
        if not sources or HIERARCHY not in names:
            raise InputError(
                f"{storage.redact(own)} should be a folder of *.libsvm files and {HIERARCHY}."
            )
        options |= {
            "format": "libsvm",
            "include": "*",  # the experiment pools the sample's halves, and draws its own splits
            "label_file": None,
            "taxonomy": storage.join(own, HIERARCHY),
        }
    return sources, options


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
            unconverged = sum(not each.plan.stopping.is_met(each.bounds) for each in (paper, tuned))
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
