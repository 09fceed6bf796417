"""Training on rows that are in this process already, with no cluster."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from hotdist.data.reading import Reading
from hotdist.data.rows import Rows
from hotdist.execution import InlineRunner
from hotdist.model.model import Model
from hotdist.settings.training import TrainSettings
from hotdist.taxonomy import Taxonomy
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
    def reading(self) -> Reading:
        return Reading.for_vectors(self.parts[0].features.shape[1])

    @property
    def shards(self) -> list[_Size]:
        return [_Size(len(part), part.features.nnz) for part in self.parts]

    @cached_property
    def label_counts(self) -> np.ndarray:
        size = len(self.taxonomy)
        return np.sum([np.bincount(part.labels, minlength=size) for part in self.parts], axis=0)

    @cached_property
    def label_weights(self) -> np.ndarray:
        size = len(self.taxonomy)
        return np.sum([np.bincount(part.labels, part.weights, size) for part in self.parts], axis=0)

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
    return train(data, cluster=InlineRunner(), k=k, **dict(settings))
