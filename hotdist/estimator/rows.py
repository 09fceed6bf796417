"""A user's matrix, or the parts of a Dask collection, as rows to train on."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils.validation import check_array

from hotdist.dataset.rows import Rows
from hotdist.estimator.label_sets import LabelSets
from hotdist.features.matrices import as_csr
from hotdist.kernels.sparse_rows import hash_rows

MATRIX: dict[str, Any] = {"accept_sparse": "csr", "dtype": np.float32}


def part_features(part: Any) -> sp.csr_array:
    matrix = check_array(part, input_name="X", ensure_min_samples=0, **MATRIX)
    return as_csr(matrix, matrix.shape[1])


def training_rows(
    features: sp.csr_array, nodes: np.ndarray, weights: np.ndarray, sets: LabelSets | None
) -> Rows:
    """Shuffle rows by a hash of their content, and join equal ones by adding their weights.

    So neither the order of the rows matters, nor whether a row is repeated or weighted.
    """
    if not features.has_canonical_format or not features.data.all():
        features = features.copy()
        features.sum_duplicates()
        features.eliminate_zeros()
    keys = _content_keys(features)
    order = np.lexsort((nodes, keys))
    order = order[weights[order] > 0]
    later, earlier = order[1:], order[:-1]
    alike = np.flatnonzero((keys[later] == keys[earlier]) & (nodes[later] == nodes[earlier]))
    differences = features[later[alike]] != features[earlier[alike]]
    starts = np.delete(np.arange(len(order)), alike[np.diff(differences.indptr) == 0] + 1)
    kept, summed = order[starts], np.add.reduceat(weights[order], starts)
    rows = Rows(features[kept], nodes[kept], summed.astype(np.float32), keys[kept])
    return sets.label(rows) if sets else rows


def _content_keys(features: sp.csr_array) -> np.ndarray:
    starts, indices = features.indptr.astype(np.int64), features.indices.astype(np.int32)
    return hash_rows(starts, indices, features.data.view(np.uint32))
