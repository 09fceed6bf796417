"""The table of methods: what each minimises, how its fit is split, and what it can do."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from hotdist.objective.margins import MarginKind
from hotdist.objective.orthogonal import Transfer, diagonal_of, uniform_transfer
from hotdist.objective.penalties import Penalty
from hotdist.objective.tree import ColumnTree
from hotdist.settings.training import TrainSettings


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
_ORTHOGONAL = Method("siblings", _orthogonal, "descent", options=("alpha", "diagonal"))
METHODS = {
    "orthogonal-by-level": replace(_ORTHOGONAL, margin="siblings-by-level"),
    "orthogonal": _ORTHOGONAL,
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
