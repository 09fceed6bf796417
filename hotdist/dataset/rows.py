"""Rows in memory, and the sets of them that can be trained on."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from hotdist.dataset.manifest import Shard
from hotdist.features.union import FeatureUnion
from hotdist.taxonomy import Taxonomy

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

    @property
    def origins(self) -> np.ndarray:
        """A number for each row, which only the copies of a split row share."""
        return np.arange(len(self)) if self.source_rows is None else self.source_rows

    def take(self, chosen: np.ndarray) -> Self:
        return replace(self, **{name: x[chosen] for name, x in vars(self).items() if x is not None})


class ShardSize(NamedTuple):
    rows: int
    nonzeros: int  # at most


class TrainingData(ABC):
    """What training needs of a `Dataset`. It is sent to the workers, which read its shards."""

    taxonomy: Taxonomy
    inner_labels: str
    multi_label: bool
    featurizer: FeatureUnion
    fingerprint: str
    shards: Sequence[Shard | ShardSize]
    label_counts: np.ndarray  # these three are by node
    label_weights: np.ndarray
    node_counts: np.ndarray
    feature_counts: np.ndarray
    needs_task_thread = False  # to read a shard, as a Dask collection's rows do

    @cached_property
    def n_rows(self) -> int:
        return sum(shard.rows for shard in self.shards)

    @cached_property
    def nonzeros(self) -> int:
        return sum(shard.nonzeros for shard in self.shards)

    @abstractmethod
    def read_shard(self, shard: int) -> Rows: ...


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
