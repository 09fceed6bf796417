"""What the estimator is to learn: a tree, and each row's node and weight."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils.validation import check_array

from hotdist.dataset.rows import UNKNOWN_LABEL, Rows
from hotdist.errors import InputError
from hotdist.estimator.label_sets import in_form, marked_nodes
from hotdist.estimator.labels import Labels, label_reader, raw_label
from hotdist.evaluation.metrics import number_truths
from hotdist.execution.dask.collections import gathered
from hotdist.io.labels import LabelReader
from hotdist.settings.ingest import ReadSettings
from hotdist.taxonomy import Taxonomy


@dataclass(frozen=True)
class Targets:
    taxonomy: Taxonomy
    reader: LabelReader
    inner_labels: str
    classes: np.ndarray
    class_nodes: np.ndarray
    rows: Rows  # with no features yet, so that those with equal labels share a key

    def require_rows(self, count: int) -> None:
        if count != len(self.rows):
            raise InputError(f"X has {count:,} rows, but y has {len(self.rows):,}.")

    def by_node_name(self, class_weight: Any) -> Any:
        """Key class weights as `train` does, by the names of nodes."""
        if not isinstance(class_weight, Mapping):
            return class_weight
        reader = replace(self.reader, tree=self.taxonomy)
        lenient = replace(reader, strict=False)
        paths = {label: (*lenient.paths(raw_label(label)), ())[0] for label in class_weight}
        nodes = {label: self.taxonomy.index.get(path) for label, path in paths.items()}
        # As in scikit-learn: a fold may lack a class, but a stray key beside a class that has
        # no weight is taken for a slip.
        if not set(self.class_nodes.tolist()) <= set(nodes.values()):
            for label in class_weight:
                reader.node(raw_label(label), "class_weight")
        names = self.taxonomy.names
        return {names[node]: class_weight[label] for label, node in nodes.items() if node}


def read_targets(
    labels: Labels, sample_weight: Any, taxonomy: Any, separator: str | None, inner_labels: str
) -> Targets:
    """Place the labels in the tree. The last three arguments are the estimator's parameters."""
    ReadSettings.parse({"label_separator": separator, "inner_labels": inner_labels})
    reader = label_reader(labels.texts, taxonomy, separator)
    paths = labels.paths(reader)
    tree = reader.tree or Taxonomy(paths)
    classes, class_nodes = labels.classes, np.array([tree.index[path] for path in paths], np.int32)
    weights, no_features = row_weights(sample_weight, len(labels)), sp.csr_array((len(labels), 1))
    if labels.set_form:
        given = marked_nodes(labels, reader, tree)
        _, keys = number_truths(in_form(given, "lists", np.arange(len(tree))))
        sets = tree.close(given)
        deepest = tree.deepest(sets)
        firsts = np.append(deepest.indices, 0)[deepest.indptr[:-1]]
        nodes = np.where(np.diff(deepest.indptr), firsts, UNKNOWN_LABEL).astype(np.int32)
        if labels.set_form == "lists":  # answers have the ancestors too
            classes, class_nodes = np.array(tree.names[1:]), np.arange(1, len(tree), dtype=np.int32)
        rows = Rows(no_features, nodes, weights, keys, sets)
        return Targets(tree, reader, "leaf", classes, class_nodes, rows)

    nodes = class_nodes[labels.codes]
    if inner_labels == "drop":
        weights = weights * tree.is_leaf[nodes]
    if len(np.unique(nodes[weights > 0])) < 2:
        raise InputError(
            "y has one class, or fewer, among the rows whose weight is not zero. "
            "A classifier needs two."
        )
    rows = Rows(no_features, nodes, weights, keys=nodes)
    return Targets(tree, reader, inner_labels, classes, class_nodes, rows)


def row_weights(sample_weight: Any, count: int) -> np.ndarray:
    if sample_weight is None:
        return np.ones(count)
    given = gathered(sample_weight)
    given = np.full(count, given) if np.isscalar(given) else given
    weights = check_array(
        given,
        ensure_2d=False,
        dtype=np.float64,
        ensure_non_negative=True,
        input_name="sample_weight",
    )
    if weights.shape != (count,):
        raise InputError(f"sample_weight has shape {weights.shape}, but y has {count:,} rows.")
    return weights
