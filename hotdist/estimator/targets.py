"""What the estimator is to learn: a tree, and each row's node and weight."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.utils.validation import check_array

from hotdist.errors import InputError
from hotdist.estimator.label_sets import LabelSets, read_label_sets
from hotdist.estimator.labels import encode, label_reader, raw_label
from hotdist.execution.dask.collections import gathered
from hotdist.io.labels import LabelReader
from hotdist.settings.ingest import InnerLabels, ReadSettings
from hotdist.taxonomy import Taxonomy


@dataclass(frozen=True)
class Targets:
    taxonomy: Taxonomy
    reader: LabelReader
    inner_labels: InnerLabels
    classes: np.ndarray
    class_nodes: np.ndarray
    nodes: np.ndarray  # of each row
    weights: np.ndarray  # 0 for a row that takes no part
    sets: LabelSets | None = None  # with them, `nodes` numbers each row's set instead

    def require_rows(self, count: int) -> None:
        if count != len(self.nodes):
            raise InputError(f"X has {count:,} rows, but y has {len(self.nodes):,}.")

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
    y: Any, sample_weight: Any, taxonomy: Any, separator: str | None, inner_labels: str
) -> Targets:
    settings = ReadSettings.parse({"label_separator": separator, "inner_labels": inner_labels})
    labels = encode(y)
    reader = label_reader(labels.texts, taxonomy, separator)
    paths = labels.paths(reader)
    tree = reader.tree or Taxonomy(paths)
    class_nodes = np.array([tree.index[path] for path in paths], np.int32)
    nodes = class_nodes[labels.codes]
    weights = row_weights(sample_weight, len(nodes))
    if inner_labels == "drop":
        weights = weights * tree.is_leaf[nodes]
    if len(np.unique(nodes[weights > 0])) < 2:
        raise InputError(
            "y has one class, or fewer, among the rows whose weight is not zero. "
            "A classifier needs two."
        )
    return Targets(tree, reader, settings.inner_labels, labels.classes, class_nodes, nodes, weights)


def read_set_targets(y: Any, sample_weight: Any, taxonomy: Any, separator: str | None) -> Targets:
    given = read_label_sets(y, taxonomy, separator)
    weights, sets = row_weights(sample_weight, len(given.codes)), given.sets
    nodes = given.class_nodes, given.codes
    return Targets(sets.taxonomy, given.reader, "leaf", given.classes, *nodes, weights, sets)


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
