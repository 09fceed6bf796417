"""Train on a matrix in this process, or on a Dask collection, which stays on the workers."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn.utils.validation import check_array

from hotdist.dataset.rows import Rows
from hotdist.estimator.targets import Targets
from hotdist.execution import InlineRunner
from hotdist.execution.dask.collections import HeldPart, holding
from hotdist.features.matrices import as_csr
from hotdist.features.union import FeatureUnion
from hotdist.kernels.sparse_rows import hash_rows
from hotdist.model.model import Model
from hotdist.taxonomy import Taxonomy
from hotdist.training import train
from hotdist.training.in_memory import RowsInMemory

MATRIX: dict[str, Any] = {"accept_sparse": "csr", "dtype": np.float32}


def fit_here(features: sp.csr_array, targets: Targets, options: dict[str, Any]) -> Model:
    targets.require_rows(features.shape[0])
    rows = _training_rows(targets.rows, features)
    data = RowsInMemory([rows], targets.taxonomy, targets.inner_labels)
    return train(data, cluster=InlineRunner(), **options)


def fit_on_workers(
    client: Any, X: Any, width: int, targets: Targets, options: dict[str, Any]
) -> Model:
    rows = targets.rows
    with holding(client, X, part_features) as held:
        ends = np.cumsum([0, *(shape[0] for shape in held.map(np.shape))])
        targets.require_rows(ends[-1])
        held.advance([partial(_training_rows, rows.take(np.arange(*x))) for x in pairwise(ends)])
        shards, feature_counts = [], np.zeros(width, np.int64)
        for part, (n_rows, used, counts) in zip(held.parts, held.map(_count), strict=True):
            feature_counts[used] += counts
            if n_rows:
                shards.append(_Shard(part, n_rows, int(counts.sum())))
        labels = RowsInMemory([rows.take(np.flatnonzero(rows.weights))], targets.taxonomy)
        data = _HeldRows(
            targets.taxonomy,
            targets.inner_labels,
            FeatureUnion.for_vectors(width),
            shards,
            labels.label_counts,
            labels.label_weights,
            feature_counts,
            labels.node_counts,
            labels.multi_label,
        )
        return train(data, cluster=held.cluster, **options)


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


class _Shard(NamedTuple):
    part: HeldPart
    rows: int
    nonzeros: int


@dataclass(frozen=True, eq=False)
class _HeldRows:
    """Implements `TrainingData`, with a shard for each partition that has rows to train on."""

    taxonomy: Taxonomy
    inner_labels: str
    featurizer: FeatureUnion
    shards: list[_Shard]
    label_counts: np.ndarray
    label_weights: np.ndarray
    feature_counts: np.ndarray
    node_counts: np.ndarray
    multi_label: bool
    fingerprint: str = ""
    needs_task_thread = True  # only there does Dask let a task ask for a partition

    def read_shard(self, shard: int) -> Rows:
        return self.shards[shard].part.fetch()
