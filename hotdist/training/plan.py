"""A method and its settings on a dataset's labels: all that is known before a row is read."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from hotdist.dataset.rows import TrainingData
from hotdist.errors import InputError
from hotdist.model.node_names import node_named
from hotdist.objective.margins import Margin
from hotdist.objective.methods import LABEL_SET_METHOD, METHODS, Method
from hotdist.objective.orthogonal import Transfer, own_transfer
from hotdist.objective.tree import TOP, ColumnTree
from hotdist.settings.training import TrainSettings
from hotdist.solvers.rounds import StoppingRule

_MAX_ROUNDS = {"dual": 1_000, "rda": 10_000}
_MOST_COST = 1e24  # summed over the rows; the weights are float32


@dataclass(frozen=True, eq=False)
class FitPlan:
    """What to minimise, and when to stop."""

    settings: TrainSettings
    tree: ColumnTree  # the model's
    columns: np.ndarray  # those of `tree` that the solver has weights for: all, or the leaves
    margin_tree: ColumnTree  # of just those columns
    transfer: Transfer  # the penalty, with its alpha
    label_costs: np.ndarray  # C times the class weight, for each taxonomy node

    @classmethod
    def of(cls, data: TrainingData, settings: TrainSettings, k: Any = None) -> Self:
        """Check the settings against the labels. `k` is the user's own penalty matrix."""
        settings = _suited(settings, data)
        method = METHODS[settings.method]
        predict_inner = data.inner_labels != "partial" and not data.multi_label
        tree = ColumnTree.grow(data.taxonomy, data.label_counts, predict_inner)
        if len(tree.leaves) < 2:
            raise InputError(
                f"The rows have only one class, '{data.taxonomy.names[tree.nodes[-1]]}'. Training "
                "needs two or more: check the label column."
            )
        if not method.partial_labels and _has_partial_rows(data):
            raise InputError(
                f"--method {settings.method} compares whole paths, but some rows stop above a "
                "leaf. Choose another method, or ingest with --inner-labels leaf or drop."
            )
        costs = _class_weights(data, settings)
        if settings.C * float(costs @ data.label_weights) > _MOST_COST:
            raise InputError("The loss overflows. Lower C, or the rows' or classes' weights.")
        costs *= settings.C
        if not costs @ data.label_weights > 0:
            raise InputError("Every row's weight is zero. Give some of them a positive weight.")
        if settings.average_loss:
            costs /= data.label_weights.sum()

        columns, margin_tree = np.arange(len(tree), dtype=np.int32), tree
        if method.leaves_only:
            columns = tree.leaves
            margin_tree = ColumnTree(np.full(len(columns), TOP, np.int32), tree.nodes[columns])
        shapes_penalty = (settings.alpha, settings.diagonal, settings.sharing) != (None, "ones", 1)
        if k is None:
            transfer = method.penalty(margin_tree, settings)
        elif "alpha" in method.options and not shapes_penalty:
            transfer = own_transfer(data.taxonomy, margin_tree, k)
        else:
            raise InputError(
                "k is for the orthogonal and path methods, and takes the place of alpha, diagonal "
                "and sharing. Leave those out."
            )
        return cls(settings, tree, columns, margin_tree, transfer, costs)

    @property
    def method(self) -> Method:
        return METHODS[self.settings.method]

    @cached_property
    def margin(self) -> Margin:
        assert self.method.margin, "a method with a loss of its own has no margin"
        return Margin(self.method.margin, self.margin_tree)

    @property
    def stopping(self) -> StoppingRule:
        settings = self.settings
        rounds = settings.max_rounds or _MAX_ROUNDS[settings.solver]
        return StoppingRule(settings.tol, rounds, settings.absolute_gap)

    def with_settings(self, **changes: object) -> Self:
        """Return this plan under other values of settings that leave its objective as it is."""
        given = self.settings.model_dump(exclude_unset=True)
        return replace(self, settings=TrainSettings.parse(given | changes))


def _suited(settings: TrainSettings, data: TrainingData) -> TrainSettings:
    """Give label sets their method, and refuse what the method cannot do."""
    if data.multi_label and not METHODS[settings.method].label_sets:
        if "method" in settings.model_fields_set:
            raise InputError(
                f"--method {settings.method} needs one label a row, and these rows keep all of "
                f"theirs. Use --method {LABEL_SET_METHOD}, or ingest with another --multi-path.",
                setting="method",
            )
        settings = settings.model_copy(update={"method": LABEL_SET_METHOD})
    if settings.solver == "rda" and not METHODS[settings.method].rda:
        raise InputError(
            f"--solver rda is for the paper's methods, and {settings.method} has a solver of its "
            "own. Leave --solver out.",
            setting="solver",
        )
    return settings


def _has_partial_rows(data: TrainingData) -> bool:
    """Tell whether some rows' labels stand for any of the leaves below them."""
    counts = data.label_counts
    has_rows_below = data.taxonomy.subtree_sums(counts) > counts
    return data.inner_labels == "partial" and bool(counts[has_rows_below].any())


def _class_weights(data: TrainingData, settings: TrainSettings) -> np.ndarray:
    """Return the class weight of each taxonomy node."""
    taxonomy, totals = data.taxonomy, data.label_weights
    if settings.class_weight == "balanced":
        mean = totals.sum() / max(1, np.count_nonzero(totals))
        return np.divide(mean, totals, np.zeros(len(totals)), where=totals > 0)
    weights = np.full(len(taxonomy), np.nan)
    weights[0] = 1
    for name, weight in (settings.class_weight or {}).items():
        fault = f"The class weight for '{name}' does not name one node of the tree"
        if weight < 0:
            raise InputError(f"The class weight for '{name}' is negative. Give 0 or more.")
        weights[node_named(name, taxonomy, data.featurizer, fault)] = weight
    while (unset := np.isnan(weights)).any():  # a parent hands its weight on
        weights[unset] = weights[taxonomy.parents[unset]]
    return weights
