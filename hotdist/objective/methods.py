"""A method is a margin and a penalty."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import scipy.sparse as sp

from hotdist.errors import InputError
from hotdist.objective.margins import Margin, MarginKind
from hotdist.objective.orthogonal import Transfer, diagonal_of, own_transfer, uniform_transfer
from hotdist.objective.penalties import Penalty
from hotdist.objective.tree import TOP, ColumnTree
from hotdist.settings.training import TrainSettings
from hotdist.taxonomy import Taxonomy


def _ridge(tree: ColumnTree, _: TrainSettings) -> Transfer:
    return Transfer(Penalty.ridge(np.ones(len(tree))))


def _multitask(tree: ColumnTree, settings: TrainSettings) -> Transfer:
    return Transfer(Penalty.multitask(tree, settings.beta))


def _orthogonal(tree: ColumnTree, settings: TrainSettings) -> Transfer:
    return uniform_transfer(tree, diagonal_of(tree, settings.diagonal), settings.alpha)


def _shared_paths(tree: ColumnTree, settings: TrainSettings) -> Transfer:
    diagonal = diagonal_of(tree, settings.diagonal) / np.where(tree.is_leaf, 1, settings.sharing)
    return uniform_transfer(tree, diagonal, settings.alpha or 0.0)


@dataclass(frozen=True)
class Method:
    margin: MarginKind
    penalty: Callable[[ColumnTree, TrainSettings], Transfer]
    rule: Literal["descent", "leaf"]
    options: tuple[str, ...] = ()  # those of METHOD_OPTIONS that have a part in it
    leaves_only: bool = False
    # Values of its options for `tune` to try, beginning with the first of each.
    trials: Mapping[str, tuple[float, ...]] = field(default_factory=dict)


ONE_VS_REST = "one-vs-rest"
METHOD_OPTIONS = ("alpha", "diagonal", "beta", "sharing", "ancestor_share", "group_size")
_PATH_OPTIONS, _PATH_TRIALS = ("alpha", "diagonal", "sharing"), {"sharing": (0.3, 0.1, 1.0)}
METHODS = {
    "orthogonal": Method("siblings", _orthogonal, "descent", ("alpha", "diagonal")),
    "hierarchical": Method("siblings", _ridge, "descent"),
    "multitask": Method("siblings", _multitask, "descent", ("beta",)),
    "per-node": Method("siblings-by-level", _ridge, "descent"),
    "flat": Method("siblings", _ridge, "leaf", leaves_only=True),
    "path-01": Method("path-01", _shared_paths, "leaf", _PATH_OPTIONS, trials=_PATH_TRIALS),
    "path-loss": Method("path-loss", _shared_paths, "leaf", _PATH_OPTIONS, trials=_PATH_TRIALS),
    # Its loss is in solvers/one_vs_rest, and has no use for the margin.
    ONE_VS_REST: Method(
        "siblings",
        _ridge,
        "leaf",
        ("ancestor_share", "group_size"),
        trials={"ancestor_share": (0.2, 0.0, 0.1, 0.4, 0.8)},
    ),
}


@dataclass(frozen=True, eq=False)
class Objective:
    """A method on a tree. Its solver has weights for the model's `columns`: all, or the leaves."""

    tree: ColumnTree
    columns: np.ndarray
    margin: Margin
    transfer: Transfer
    rule: Literal["descent", "leaf"]

    @property
    def penalty(self) -> Penalty:
        return self.transfer.penalty

    def model_weights(self, solved: sp.csr_array) -> sp.csr_array:
        """Widen (solver columns × features) to the whole tree."""
        sizes = np.zeros(len(self.tree) + 1, solved.indptr.dtype)
        sizes[self.columns + 1] = np.diff(solved.indptr)
        arrays = (solved.data, solved.indices, np.cumsum(sizes, dtype=sizes.dtype))
        return sp.csr_array(arrays, shape=(len(self.tree), solved.shape[1]))


def build_objective(
    taxonomy: Taxonomy, tree: ColumnTree, settings: TrainSettings, k: Any = None
) -> Objective:
    method = METHODS[settings.method]
    columns = tree.leaves if method.leaves_only else np.arange(len(tree), dtype=np.int32)
    solved = tree
    if method.leaves_only:
        solved = ColumnTree(np.full(len(columns), TOP, np.int32), tree.nodes[columns])
    if k is None:
        transfer = method.penalty(solved, settings)
    elif "alpha" in method.options and (settings.alpha, settings.diagonal, settings.sharing) == (
        None,
        "ones",
        1,
    ):
        transfer = own_transfer(taxonomy, solved, k)
    else:
        raise InputError(
            "k is for the orthogonal and path methods, and takes the place of alpha, diagonal and "
            "sharing. Leave those out."
        )
    return Objective(tree, columns, Margin(method.margin, solved), transfer, method.rule)
