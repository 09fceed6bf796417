"""Training on rows that are in this process already, with no cluster."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from hotdist.dataset.rows import Rows
from hotdist.execution import InlineRunner
from hotdist.features.union import FeatureUnion
from hotdist.model.model import Model
from hotdist.settings.training import TrainSettings
from hotdist.taxonomy import Taxonomy
from hotdist.training.folds import sum_by_label
from hotdist.training.job import train


class _Size(NamedTuple):
    rows: int
    nonzeros: int


@dataclass(frozen=True, eq=False)
class RowsInMemory:
    """Implements `TrainingData`, with a shard for each part."""

    parts: list[Rows]
    taxonomy: Taxonomy
    inner_labels: str = "leaf"
    fingerprint: str = ""

    @property
    def featurizer(self) -> FeatureUnion:
        return FeatureUnion.for_vectors(self.parts[0].features.shape[1])

    @property
    def shards(self) -> list[_Size]:
        return [_Size(len(part), part.features.nnz) for part in self.parts]

    @property
    def multi_label(self) -> bool:
        return self.parts[0].label_sets is not None

    @cached_property
    def label_counts(self) -> np.ndarray:
        by_part = [sum_by_label(part, np.ones(len(part)), self.taxonomy) for part in self.parts]
        counts = np.sum(by_part, axis=0)
        return np.append(0, counts[1:]).astype(np.int64)

    @cached_property
    def label_weights(self) -> np.ndarray:
        return np.sum(
            [sum_by_label(part, part.weights, self.taxonomy) for part in self.parts], axis=0
        )

    @cached_property
    def node_counts(self) -> np.ndarray:
        sets = [part.label_sets for part in self.parts if part.label_sets is not None]
        if not sets:
            return self.taxonomy.subtree_sums(self.label_counts)
        return np.sum([each.sum(axis=0) for each in sets], axis=0)

    @cached_property
    def feature_counts(self) -> np.ndarray:
        matrices = [part.features for part in self.parts]
        return np.sum([np.bincount(x.indices, minlength=x.shape[1]) for x in matrices], axis=0)

    def read_shard(self, shard: int) -> Rows:
        return self.parts[shard]


def fit_rows(
    rows: Rows, taxonomy: Taxonomy, settings: TrainSettings, inner_labels: str, k: Any = None
) -> Model:
    data = RowsInMemory([rows], taxonomy, inner_labels)
    return train(data, cluster=InlineRunner(), k=k, checks=False, **dict(settings))
