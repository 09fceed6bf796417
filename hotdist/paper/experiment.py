"""Every method on random splits of each task, a split to a Dask task."""

import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import scipy.sparse as sp

from hotdist import storage
from hotdist.dataset.dataset import Dataset
from hotdist.dataset.ingestion.progress import with_progress
from hotdist.dataset.rows import Rows
from hotdist.execution import InlineRunner, Runner
from hotdist.model.input_map import InputMap
from hotdist.paper.tasks import PUBLISHED, TASKS, ingest_task, train_share
from hotdist.settings.paper import ReproduceSettings
from hotdist.settings.training import TrainSettings
from hotdist.solvers.loss import HeldOut
from hotdist.training.fit import fit
from hotdist.training.in_memory import RowsInMemory
from hotdist.training.plan import FitPlan
from hotdist.training.result import Fit
from hotdist.training.session import TrainingSession, load
from hotdist.training.shards import TrainingData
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
    results = {}
    for task in dict.fromkeys(settings.tasks or TASKS):
        share, seeds = train_share(task, settings), range(settings.splits)
        with _scratch(settings.scratch) as url:
            dataset = ingest_task(task, settings, url, runner)
            splits = runner.map(
                run_split, [(settings.seed, seed) for seed in seeds], dataset, share
            )
            errors = list(with_progress(splits, len(seeds), f"{task}: %d of %d splits"))
        results[task] = {
            "rows": dataset.n_rows,
            "train_rows": round(share * dataset.n_rows),
            "methods": {
                name: _summary(task, name, [each[name] for each in errors]) for name in METHODS
            },
        }
    return {"splits": settings.splits, "tasks": results}


@contextmanager
def _scratch(folder: str | None) -> Iterator[str]:
    with tempfile.TemporaryDirectory(prefix="hotdist-") as local:
        url = storage.join(folder or local, f"paper-{uuid.uuid4().hex}")
        try:
            yield url
        finally:
            storage.remove(url)


def _summary(task: str, method: str, splits: list[dict[str, float]]) -> dict[str, Any]:
    def spread(name: str) -> list[float]:
        errors = [100 * split[name] for split in splits]
        return [float(np.mean(errors)), float(np.std(errors, ddof=len(errors) > 1))]

    return {
        "published": PUBLISHED[method][TASKS.index(task)] if method in PUBLISHED else None,
        "paper_c": spread("paper_c"),
        "tuned_c": spread("tuned_c"),
        "median_c": float(np.median([split["C"] for split in splits])),
        "unconverged_fits": int(sum(split["unconverged"] for split in splits)),
    }


def run_split(seed: tuple[int, int], dataset: Dataset, share: float) -> dict[str, dict[str, float]]:
    training, test = _split(dataset, share, np.random.default_rng(seed))
    data = RowsInMemory([training], dataset.taxonomy)
    input_map = InputMap.linear(data.feature_counts, bias=False)
    with load(data, input_map, _plan(data, {}), InlineRunner(threads=1)) as session:
        results = {}
        for name, options in METHODS.items():
            c = _best_c(session, options)
            plans = (_plan(data, options | each) for each in ({"average_loss": True}, {"C": c}))
            paper, tuned = fits = [fit(session, plan) for plan in plans]
            results[name] = {
                "paper_c": _error(paper, test),
                "tuned_c": _error(tuned, test),
                "C": c,
                "unconverged": sum(not each.plan.rule.is_met(each.bounds) for each in fits),
            }
        return results


def _plan(data: TrainingData, options: dict[str, Any]) -> FitPlan:
    return FitPlan.of(data, TrainSettings.parse({"bias": False, "threads": 1} | options))


def _error(fitted: Fit, rows: Rows) -> float:
    scorer = fitted.scorer
    return float(np.mean(scorer.tree.nodes[scorer.predict_columns(rows.features)] != rows.labels))


def _best_c(session: TrainingSession, options: dict[str, Any]) -> float:
    """Step up from C = 1 while that helps on held-out rows; if the first step does not, down."""
    rows, last = session.held_out_rows(_HELD_OUT), None

    def error(c: float) -> float:
        nonlocal last
        last = fit(session, _plan(session.data, options | LOOSE | {"C": c}), _HELD_OUT, last)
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


def _split(dataset: Dataset, share: float, random: np.random.Generator) -> list[Rows]:
    parts = [dataset.read_shard(shard) for shard in range(len(dataset.shards))]
    features = sp.vstack([part.features for part in parts], format="csr")
    facts = [
        np.concatenate([getattr(part, name) for part in parts])
        for name in ("labels", "weights", "keys")
    ]
    sides = np.split(random.permutation(dataset.n_rows), [round(share * dataset.n_rows)])
    return [Rows(features[side], *(each[side] for each in facts)) for side in sides]
