"""The metrics of label sets, from sums for each node."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import scipy.sparse as sp

from hotdist.errors import InputError
from hotdist.evaluation.metrics import Metrics, ratio
from hotdist.model.candidates import Pairs
from hotdist.taxonomy import ROOT, NodePath

RANKS = (1, 3, 5)


@dataclass
class SetSums:
    """Summed weights of rows."""

    nodes: np.ndarray  # 3 × nodes: true, chosen, both
    rows: float = 0.0
    wrong: float = 0.0  # whose set is not exactly right
    hits: np.ndarray = field(default_factory=lambda: np.zeros(max(RANKS)))  # at each rank
    outside: Counter[NodePath] = field(default_factory=Counter)  # true nodes that the model lacks

    @classmethod
    def of(
        cls,
        ranked: np.ndarray | None,
        chosen: sp.csr_array,
        true: sp.csr_array,
        weights: np.ndarray,
        is_outside: np.ndarray | bool = False,
    ) -> Self:
        """`ranked` has each row's most probable nodes, for the precision at each of RANKS.

        `is_outside` marks the rows that also have a label outside the taxonomy.
        """
        weights, (n_rows, n_nodes) = weights.astype(np.float64), true.shape
        answers = Pairs(chosen)
        sets = [Pairs(true), answers, Pairs(answers.only(answers.are_in(true)))]
        sizes = [np.diff(pairs.matrix.indptr) for pairs in sets]
        wrong = (sizes[0] + sizes[1] > 2 * sizes[2]) | is_outside
        ranked = np.full((n_rows, max(RANKS)), ROOT) if ranked is None else ranked
        best = ranked + n_nodes * np.arange(n_rows)[:, None]
        return cls(
            np.array([np.bincount(pairs.nodes, weights[pairs.rows], n_nodes) for pairs in sets]),
            float(weights.sum()),
            float(weights @ wrong),
            weights @ np.isin(best, sets[0].keys),
        )

    def absorb(self, other: Self) -> None:
        self.nodes += other.nodes
        self.rows += other.rows
        self.wrong += other.wrong
        self.hits += other.hits
        self.outside.update(other.outside)


def score_sets(sums: SetSums, is_trained: np.ndarray) -> Metrics:
    """Macro F1 is over the nodes that have training rows or are true of some row."""
    if not sums.rows > 0:
        raise InputError("There are no labelled rows with a positive weight to score.")
    true, chosen, right = sums.nodes[:, 1:]
    n_true, n_chosen, n_right = true.sum() + sums.outside.total(), chosen.sum(), right.sum()
    present = true + chosen > 0
    n_nodes = int(np.count_nonzero(present | is_trained[1:])) + len(+sums.outside)
    macro = ratio(np.sum(2 * right[present] / (true + chosen)[present]), n_nodes)
    micro = {
        "precision": ratio(n_right, n_chosen),
        "recall": ratio(n_right, n_true),
        "f1": ratio(2 * n_right, n_true + n_chosen),
    }
    return {
        **{f"micro_{name}": value for name, value in micro.items()},
        "macro_f1": macro,
        "mean_f1": (micro["f1"] + macro) / 2,
        **{f"precision_at_{k}": ratio(sums.hits[:k].sum(), k * sums.rows) for k in RANKS},
        # What the metrics of one path mean for sets, so that a gate can use either kind of model.
        "error": sums.wrong / sums.rows,
        "tree_distance": ratio(n_true + n_chosen - 2 * n_right, sums.rows),
        **{f"hierarchical_{name}": value for name, value in micro.items()},
    }
