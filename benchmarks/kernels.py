"""The compiled pass and prediction, beside the same in SciPy."""

import numpy as np

from benchmarks.measuring import all_rows, median_seconds, print_table
from hotdist import Dataset, Model
from hotdist.execution import InlineRunner, usable_cores
from hotdist.kernels.layout import PackedWeights
from hotdist.objective.tree import ColumnTree
from hotdist.settings.training import TrainSettings
from hotdist.solvers.jobs import Subgradient
from hotdist.training.loaded import load
from hotdist.training.task import Task
from tests.training.reference import sibling_pass


def scipy_descent(scores: np.ndarray, tree: ColumnTree) -> np.ndarray:
    columns = np.full(len(scores), -1)
    for first, stop in zip(tree.group_starts, tree.group_starts[1:], strict=False):
        rows = np.flatnonzero(columns == tree.parents[first])
        columns[rows] = first + scores[rows, first:stop].argmax(axis=1)
    return columns


def compare_kernels(dataset: Dataset, model: Model) -> None:
    """At the weights of `model`, an orthogonal one without bias."""
    scorer, (features, labels) = model.scorer, all_rows(dataset)
    tree, task = scorer.tree, Task.of(dataset, TrainSettings.parse({"bias": False}))
    weights = np.zeros((dataset.n_features, len(tree)), np.float32)
    weights[scorer.input_map.features] = scorer.weights
    columns, costs = tree.label_columns(len(dataset.taxonomy))[labels], np.ones(len(labels))
    with load(dataset, scorer.input_map, task, InlineRunner()) as loaded:
        loss = task.loss(scorer.input_map.width, None)
        job = Subgradient(loss, 1, PackedWeights.pack(scorer.weights, loss.panel_starts))
        pairs = {
            "Loss and subgradient, 1 thread": (
                lambda: loaded.blocks.run(job, {}).loss,
                lambda: sibling_pass(features, columns, costs, tree.parents, weights)[0],
            ),
            **{
                f"Prediction, {threads} thread{'s' * (threads > 1)}": (
                    lambda threads=threads: scorer.predict_columns(features, threads),
                    lambda: scipy_descent(features @ weights, tree),
                )
                for threads in sorted({1, usable_cores()})
            },
        }
        rows: list[list[object]] = [["", "hotdist", "SciPy", "Speed-up"]]
        for name, (ours, plain) in pairs.items():
            if np.isclose(ours(), plain(), rtol=1e-5).mean() < 0.9999:  # but for near ties
                raise RuntimeError(f"{name}: the two disagree")
            fast, slow = median_seconds(ours, 3), median_seconds(plain, 3)
            rows.append([name, f"{fast:.2f} s", f"{slow:.2f} s", f"{slow / fast:.1f}"])
    print_table("One pass over the training rows, median of 3", rows)
