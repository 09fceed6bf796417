"""Train on a matrix in this process, or on a Dask collection, which stays on the workers."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn.utils.validation import check_array

from hotdist.dataset.rows import UNKNOWN_LABEL, Rows, ShardSize, TrainingData
from hotdist.errors import InputError
from hotdist.estimator.labels import (
    Labels,
    in_form,
    label_reader,
    marked_nodes,
    raw_label,
    row_weights,
)
from hotdist.evaluation.metrics import number_truths
from hotdist.execution import InlineRunner
from hotdist.execution.dask.collections import HeldPart, holding
from hotdist.features.matrices import as_csr
from hotdist.features.union import FeatureUnion
from hotdist.io.labels import LabelReader
from hotdist.kernels.sparse_rows import hash_rows
from hotdist.model.model import Model
from hotdist.settings.ingest import ReadSettings
from hotdist.taxonomy import Taxonomy
from hotdist.training import train
from hotdist.training.in_memory import RowsInMemory

MATRIX: dict[str, Any] = {"accept_sparse": "csr", "dtype": np.float32}


@dataclass(frozen=True)
class Targets:
    """What the estimator is to learn: a tree, and each row's labels and weight."""

    taxonomy: Taxonomy
    reader: LabelReader
    inner_labels: str
    classes: np.ndarray
    class_nodes: np.ndarray
    rows: Rows  # with no features yet, so that those with equal labels share a key

    @classmethod
    def of(
        cls,
        labels: Labels,
        sample_weight: Any,
        taxonomy: Any,
        separator: str | None,
        inner_labels: str,
    ) -> Self:
        """Place the labels in the tree. The last three arguments are the estimator's parameters."""
        ReadSettings.parse({"label_separator": separator, "inner_labels": inner_labels})
        reader = label_reader(labels.texts, taxonomy, separator)
        paths = labels.paths(reader)
        tree = reader.tree or Taxonomy(paths)
        classes = labels.classes
        class_nodes = np.array([tree.index[path] for path in paths], np.int32)
        weights = row_weights(sample_weight, len(labels))
        no_features = sp.csr_array((len(labels), 1))
        if labels.set_form:
            given = marked_nodes(labels, reader, tree)
            _, keys = number_truths(in_form(given, "lists", np.arange(len(tree))))
            sets = tree.close(given)
            deepest = tree.deepest(sets)
            firsts = np.append(deepest.indices, 0)[deepest.indptr[:-1]]
            nodes = np.where(np.diff(deepest.indptr), firsts, UNKNOWN_LABEL).astype(np.int32)
            if labels.set_form == "lists":  # answers have the ancestors too
                classes = np.array(tree.names[1:])
                class_nodes = np.arange(1, len(tree), dtype=np.int32)
            rows = Rows(no_features, nodes, weights, keys, sets)
            return cls(tree, reader, "leaf", classes, class_nodes, rows)

        nodes = class_nodes[labels.codes]
        if inner_labels == "drop":
            weights = weights * tree.is_leaf[nodes]
        if len(np.unique(nodes[weights > 0])) < 2:
            raise InputError(
                "y has one class, or fewer, among the rows whose weight is not zero. "
                "A classifier needs two."
            )
        rows = Rows(no_features, nodes, weights, keys=nodes)
        return cls(tree, reader, inner_labels, classes, class_nodes, rows)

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

    def fit_here(self, features: sp.csr_array, options: dict[str, Any]) -> Model:
        self._require_rows(features.shape[0])
        rows = _training_rows(self.rows, features)
        data = RowsInMemory([rows], self.taxonomy, self.inner_labels)
        return train(data, cluster=InlineRunner(), **options)

    def fit_on_workers(self, client: Any, X: Any, width: int, options: dict[str, Any]) -> Model:
        rows = self.rows
        with holding(client, X, part_features) as held:
            ends = np.cumsum([0, *(shape[0] for shape in held.map(np.shape))])
            self._require_rows(ends[-1])
            shares = (rows.take(np.arange(first, stop)) for first, stop in pairwise(ends))
            held.advance([partial(_training_rows, share) for share in shares])
            parts, shards, feature_counts = [], [], np.zeros(width, np.int64)
            for part, (n_rows, used, counts) in zip(held.parts, held.map(_count), strict=True):
                feature_counts[used] += counts
                if n_rows:
                    parts.append(part)
                    shards.append(ShardSize(n_rows, int(counts.sum())))
            labels = RowsInMemory([rows.take(np.flatnonzero(rows.weights))], self.taxonomy)
            data = _HeldRows(
                self.taxonomy,
                self.inner_labels,
                FeatureUnion.for_vectors(width),
                parts,
                shards,
                labels.label_counts,
                labels.label_weights,
                feature_counts,
                labels.node_counts,
                labels.multi_label,
            )
            return train(data, cluster=held.cluster, **options)

    def _require_rows(self, count: int) -> None:
        if count != len(self.rows):
            raise InputError(f"X has {count:,} rows, but y has {len(self.rows):,}.")


def part_features(part: Any) -> sp.csr_array:
    """Check and convert one partition of a collection."""
    matrix = check_array(part, input_name="X", ensure_min_samples=0, **MATRIX)
    return as_csr(matrix, matrix.shape[1])


def _training_rows(labelled: Rows, features: sp.csr_array) -> Rows:
    """Shuffle rows by a hash of their content, and join equal ones by adding their weights.

    So neither the order of the rows matters, nor whether a row is repeated or weighted.
    """
    if not features.has_canonical_format or not features.data.all():
        features = features.copy()
        features.sum_duplicates()
        features.eliminate_zeros()
    starts, indices = features.indptr.astype(np.int64), features.indices.astype(np.int32)
    keys, labels = hash_rows(starts, indices, features.data.view(np.uint32)), labelled.keys
    order = np.lexsort((labels, keys))
    order = order[labelled.weights[order] > 0]
    later, earlier = order[1:], order[:-1]
    alike = np.flatnonzero((keys[later] == keys[earlier]) & (labels[later] == labels[earlier]))
    differences = features[later[alike]] != features[earlier[alike]]
    firsts = np.delete(np.arange(len(order)), alike[np.diff(differences.indptr) == 0] + 1)
    weights = np.add.reduceat(labelled.weights[order], firsts).astype(np.float32)
    distinct = replace(labelled, features=features, keys=keys).take(order[firsts])
    return replace(distinct, weights=weights)


def _count(rows: Rows) -> tuple[int, np.ndarray, np.ndarray]:
    """Return the number of rows, the features in use, and how many rows use each."""
    return len(rows), *np.unique(rows.features.indices, return_counts=True)


@dataclass(eq=False)
class _HeldRows(TrainingData):
    """Has a shard for each partition that has rows to train on."""

    taxonomy: Taxonomy
    inner_labels: str
    featurizer: FeatureUnion
    parts: list[HeldPart]
    shards: list[ShardSize]
    label_counts: np.ndarray
    label_weights: np.ndarray
    feature_counts: np.ndarray
    node_counts: np.ndarray
    multi_label: bool
    fingerprint: str = ""
    needs_task_thread = True  # only there does Dask let a task ask for a partition

    def read_shard(self, shard: int) -> Rows:
        return self.parts[shard].fetch()
