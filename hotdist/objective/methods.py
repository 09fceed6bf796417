"""The table of methods: what each minimises, how its fit is split, and what it can do."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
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
    """A row of `METHODS`. Other code asks these fields, and never tests a method's name."""

    margin: MarginKind | None  # None for a loss of its own, which is no margin between columns
    penalty: Callable[[ColumnTree, TrainSettings], Transfer]
    rule: Literal["descent", "leaf"]  # how its model predicts
    # The parts of a fit that share no variable. training/fit.py has a module for each kind.
    subproblems: Literal["whole", "branches", "classifiers"] = "whole"
    leaves_only: bool = False  # inner nodes have no weights
    options: tuple[str, ...] = ()  # those of METHOD_OPTIONS that have a part in it
    # Values of its options for `tune` to try, beginning with the first of each.
    trials: Mapping[str, tuple[float, ...]] = field(default_factory=dict)
    label_sets: bool = False  # a row may have several labels
    partial_labels: bool = True  # a row's label may stand for any of the leaves below it
    rda: bool = True  # RDA can solve it
    warm_start: bool = True  # a fit gains from starting near an earlier one

    @property
    def has_tiers(self) -> bool:
        """Whether it cuts a large tree into groups, of which a row visits only some."""
        return "group_size" in self.options


METHOD_OPTIONS = ("alpha", "diagonal", "beta", "sharing", "ancestor_share", "group_size")
_PATH_01 = Method(
    "path-01",
    _shared_paths,
    "leaf",
    options=("alpha", "diagonal", "sharing"),
    trials={"sharing": (0.3, 0.1, 1.0)},
    partial_labels=False,
)
METHODS = {
    "orthogonal": Method("siblings", _orthogonal, "descent", options=("alpha", "diagonal")),
    "hierarchical": Method("siblings", _ridge, "descent"),
    "multitask": Method("siblings", _multitask, "descent", options=("beta",)),
    "per-node": Method("siblings-by-level", _ridge, "descent", subproblems="branches"),
    "flat": Method("siblings", _ridge, "leaf", leaves_only=True, partial_labels=False),
    "path-01": _PATH_01,
    "path-loss": replace(_PATH_01, margin="path-loss"),
    "one-vs-rest": Method(
        None,
        _ridge,
        "leaf",
        subproblems="classifiers",
        options=("ancestor_share", "group_size"),
        trials={"ancestor_share": (0.2, 0.0, 0.1, 0.4, 0.8)},
        label_sets=True,
        rda=False,
        warm_start=False,
    ),
}
LABEL_SET_METHOD = "one-vs-rest"  # for rows with several labels, where the user names no method
FASTEST_METHOD = "one-vs-rest"  # for `tune` to compare features with, and for `audit`


@dataclass(frozen=True, eq=False)
class Objective:
    """A method on a tree."""

    method: Method
    tree: ColumnTree  # the model's
    columns: np.ndarray  # those of `tree` that the solver has weights for: all, or the leaves
    solver_tree: ColumnTree  # of just those columns
    transfer: Transfer

    @property
    def penalty(self) -> Penalty:
        return self.transfer.penalty

    @cached_property
    def margin(self) -> Margin:
        assert self.method.margin, "a method with a loss of its own has no margin"
        return Margin(self.method.margin, self.solver_tree)

    def model_weights(self, solved: sp.csr_array) -> sp.csr_array:
        """Widen (solver columns × features) to the whole tree."""
        sizes = np.zeros(len(self.tree) + 1, solved.indptr.dtype)
        sizes[self.columns + 1] = np.diff(solved.indptr)
        arrays = (solved.data, solved.indices, np.cumsum(sizes, dtype=sizes.dtype))
        return sp.csr_array(arrays, shape=(len(self.tree), solved.shape[1]))


def build_objective(
    taxonomy: Taxonomy, tree: ColumnTree, settings: TrainSettings, k: Any = None
) -> Objective:
    """Apply the settings' method to a tree. `k` is the user's own penalty matrix."""
    method = METHODS[settings.method]
    if method.leaves_only:
        columns = tree.leaves
        solver_tree = ColumnTree(np.full(len(columns), TOP, np.int32), tree.nodes[columns])
    else:
        columns = np.arange(len(tree), dtype=np.int32)
        solver_tree = tree
    shapes_penalty = (settings.alpha, settings.diagonal, settings.sharing) != (None, "ones", 1)
    if k is None:
        transfer = method.penalty(solver_tree, settings)
    elif "alpha" in method.options and not shapes_penalty:
        transfer = own_transfer(taxonomy, solver_tree, k)
    else:
        raise InputError(
            "k is for the orthogonal and path methods, and takes the place of alpha, diagonal and "
            "sharing. Leave those out."
        )
    return Objective(method, tree, columns, solver_tree, transfer)
