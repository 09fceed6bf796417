"""Turn the header and arrays of an older model file into today's, in place."""

from typing import Any

import numpy as np

from hotdist.lazy_sparse import SparseRows
from hotdist.objective.tree import ColumnTree
from hotdist.upgrade.taxonomy import upgrade_taxonomy


def upgrade_model(header: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    if header["version"] == 1:
        header["taxonomy"] = upgrade_taxonomy(header["taxonomy"])
        _make_weights_sparse(arrays)
    if "weights/starts" in arrays:  # up to version 2
        _arrange_weights_by_panel(header["rule"], arrays)


def _make_weights_sparse(arrays: dict[str, np.ndarray]) -> None:
    """Version 1 has one dense matrix of inputs × classifiers. Only a kernel's inputs stay dense."""
    weights = arrays.pop("weights")
    n_dense = len(weights) - int(arrays["input_map/bias"]) if "input_map/kernel" in arrays else 0
    rest = weights[n_dense:]
    arrays["weights/dense"] = weights[:n_dense]
    arrays["weights/starts"] = np.append(0, np.count_nonzero(rest, axis=1).cumsum())
    arrays["weights/indices"] = np.nonzero(rest)[1].astype(np.int32)
    arrays["weights/values"] = rest[rest != 0]


def _arrange_weights_by_panel(rule: str, arrays: dict[str, np.ndarray]) -> None:
    """Version 2 has a row for each input: first the dense ones, and then a sparse matrix."""
    n_dense, n_classifiers = arrays["weights/dense"].shape
    by_input = SparseRows(*(arrays.pop(f"weights/{name}") for name in SparseRows._fields))
    by_input.check(len(by_input.starts) - 1, n_classifiers)
    if "tiers/panel_starts" in arrays:
        panel_starts = arrays["tiers/panel_starts"]
    elif rule == "descent":
        panel_starts = ColumnTree(arrays["columns/parents"], arrays["columns/nodes"]).group_starts
    else:
        panel_starts = np.array([0, n_classifiers], np.int32)
    if panel_starts[-1] != n_classifiers:
        raise ValueError("its weights do not fit its panels")
    supports, rows = by_input.by_panel(panel_starts, first=n_dense)
    arrays |= {f"supports/{name}": array for name, array in supports._asdict().items()}
    arrays["weights/dense"] = arrays["weights/dense"].T
    arrays["weights/classifiers"] = rows.indices
    arrays["weights/values"] = rows.values
