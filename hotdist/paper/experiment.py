"""Every method on random splits of each task, a split to a Dask task."""

import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import scipy.sparse as sp

from hotdist import storage
from hotdist.data.dataset import Dataset
from hotdist.data.rows import Rows
from hotdist.execution import InlineRunner, Runner
from hotdist.ingestion.progress import with_progress
from hotdist.model.input_map import InputMap
from hotdist.paper.tasks import PUBLISHED, TASKS, ingest_task, train_share
from hotdist.settings.paper import ReproduceSettings
from hotdist.settings.training import TuneSettings
from hotdist.solvers.rounds import run_rounds
from hotdist.training.fitting import build_model
from hotdist.training.in_memory import RowsInMemory
from hotdist.training.loaded import load
from hotdist.tuning.climbing import climb, on_grid
from hotdist.tuning.spaces import as_ingested
from hotdist.tuning.trials import Candidate, Trials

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
    trials = Trials(data, TuneSettings.parse({"bias": False, "threads": 1}))
    space, input_map = as_ingested(data), InputMap.linear(data.feature_counts, bias=False)
    with load(data, input_map, trials.task(space, {}), InlineRunner()) as loaded:

        def held_out(options: dict[str, Any]) -> Candidate:
            candidate = trials.candidate(space, options)
            trials.run_fold(candidate, loaded)
            return candidate

        def step(best: Candidate, direction: int) -> Candidate:
            return held_out(best.options | {"C": on_grid(best.options["C"], direction)})

        def test_error(options: dict[str, Any]) -> tuple[float, bool]:
            task = trials.task(space, options)
            solver = loaded.solver(task)
            converged = run_rounds(solver.play_round, solver.bounds, task.rule)
            scorer = build_model(loaded, task, solver.state(), 0, None).scorer
            predicted = scorer.tree.nodes[scorer.predict_columns(test.features)]
            return float(np.mean(predicted != test.labels)), converged

        results = {}
        for name, options in METHODS.items():
            tuned = climb(trials, held_out(options | {"C": 1.0}), step).options
            fits = [test_error(options | {"average_loss": True}), test_error(tuned)]
            results[name] = {
                "paper_c": fits[0][0],
                "tuned_c": fits[1][0],
                "C": tuned["C"],
                "unconverged": sum(not converged for _, converged in fits),
            }
        return results


def _split(dataset: Dataset, share: float, random: np.random.Generator) -> list[Rows]:
    parts = [dataset.read_shard(shard) for shard in range(len(dataset.shards))]
    features = sp.vstack([part.features for part in parts], format="csr")
    facts = [
        np.concatenate([getattr(part, name) for part in parts])
        for name in ("labels", "weights", "keys")
    ]
    sides = np.split(random.permutation(dataset.n_rows), [round(share * dataset.n_rows)])
    return [Rows(features[side], *(each[side] for each in facts)) for side in sides]
