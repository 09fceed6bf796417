"""What a stored model's parts must have in common, beyond what each checks of itself."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from hotdist.model.scorer import Scorer
from hotdist.model.training_record import check_record
from hotdist.objective.tree import TOP, ColumnTree
from hotdist.taxonomy import ROOT, Taxonomy

if TYPE_CHECKING:
    from hotdist.model.model import Model


def check_model(model: Model) -> None:
    check_record(model.training)
    if len(model.training["label_counts"]) != len(model.taxonomy):
        raise ValueError("its counts of rows do not fit its taxonomy")
    if model.inner_labels not in ("leaf", "partial", "drop"):
        raise ValueError("its policy for inner labels is unknown")
    if model.label_sets and model.scorer.layout.rule != "leaf":
        raise ValueError("its rule for label sets does not go with descent")
    _check_columns(model.scorer.tree, model.taxonomy)
    _check_numbers(model.scorer, model.featurizer.n_features)


def _check_columns(tree: ColumnTree, taxonomy: Taxonomy) -> None:
    """Check that each column stands for a child of its parent's node, or for that node itself."""
    if tree.nodes.min() <= ROOT or tree.nodes.max() >= len(taxonomy):
        raise ValueError("a column stands for no node")
    above = np.where(tree.parents == TOP, ROOT, tree.nodes[tree.parents])
    itself = (tree.nodes == above) & tree.is_leaf
    if not np.all(itself | (taxonomy.parents[tree.nodes] == above)):
        raise ValueError("its columns do not follow its taxonomy")


def _check_numbers(scorer: Scorer, n_features: int) -> None:
    if scorer.input_map.features.max(initial=0) >= n_features:
        raise ValueError("it has weights for features that it does not read")
    numbers = [scorer.by_panel.dense, scorer.by_panel.rows.values]
    if kernel := scorer.input_map.kernel:
        if not kernel.width or kernel.landmarks.shape[1] != n_features:
            raise ValueError("its landmarks do not have its features")
        if not (0 < kernel.kernel.gamma < np.inf and 0 < kernel.kernel.degree <= 100):
            raise ValueError("its kernel is out of range")
        numbers += [kernel.whitening, kernel.landmarks.data]
    if links := scorer.layout.shares or scorer.layout.mixing:
        if links.values.dtype not in (np.float32, np.float64):
            raise ValueError("its shares of scores have the wrong type")
        numbers.append(links.values)
    if not all(np.isfinite([part.min(initial=0), part.max(initial=0)]).all() for part in numbers):
        raise ValueError("it holds NaN or infinity")
