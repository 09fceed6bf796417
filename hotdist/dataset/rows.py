"""Rows in memory."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

UNKNOWN_LABEL = -1


@dataclass
class Rows:
    """Featurised and labelled rows, such as those of one shard."""

    features: sp.csr_array  # float32, finite, every index within the width
    labels: np.ndarray  # int32 nodes of the taxonomy, or UNKNOWN_LABEL
    weights: np.ndarray  # float32, not negative
    keys: np.ndarray  # uint64 hash of a row's content, which its copies share
    # Boolean, rows x nodes, closed under ancestors, without the root. Beside it, `labels` has one
    # of each row's deepest nodes, or UNKNOWN_LABEL if its set is empty.
    label_sets: sp.csr_array | None = None
    source_rows: np.ndarray | None = None  # int64; the copies of a split row share one

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, chosen: np.ndarray) -> Self:
        return replace(self, **{name: x[chosen] for name, x in vars(self).items() if x is not None})


def node_sets(nodes: Sequence[Sequence[int]], n_nodes: int) -> sp.csr_array:
    """Return a boolean matrix, rows x nodes, from each row's distinct nodes."""
    starts = np.cumsum([0, *map(len, nodes)], dtype=np.int32)
    flat = np.fromiter(chain.from_iterable(nodes), np.int32)
    return sp.csr_array((np.ones(len(flat), bool), flat, starts), shape=(len(nodes), n_nodes))


def stacked(parts: Sequence[Any]) -> Any:
    """Join runs of rows, sparse or dense. Parts that are None give None."""
    if parts[0] is None:
        return None
    return sp.vstack(parts, format="csr") if sp.issparse(parts[0]) else np.concatenate(parts)
