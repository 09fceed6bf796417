"""Rows to train on that are in this process already."""

import numpy as np

from hotdist.dataset.rows import Rows, ShardSize, TrainingData
from hotdist.features.union import FeatureUnion
from hotdist.taxonomy import ROOT, Taxonomy
from hotdist.training.folds import sum_by_label


class RowsInMemory(TrainingData):
    """Has a shard for each part."""

    def __init__(
        self,
        parts: list[Rows],
        taxonomy: Taxonomy,
        inner_labels: str = "leaf",
        fingerprint: str = "",
    ) -> None:
        self.parts = parts
        self.taxonomy = taxonomy
        self.inner_labels = inner_labels
        self.fingerprint = fingerprint
        self.shards = [ShardSize(len(part), part.features.nnz) for part in parts]

        width = parts[0].features.shape[1]
        self.featurizer = FeatureUnion.for_vectors(width)
        by_part = [np.bincount(part.features.indices, minlength=width) for part in parts]
        self.feature_counts = np.sum(by_part, axis=0)

        weights = [sum_by_label(part, part.weights, taxonomy) for part in parts]
        counts = [sum_by_label(part, np.ones(len(part)), taxonomy) for part in parts]
        self.label_weights = np.sum(weights, axis=0)
        self.label_counts = np.sum(counts, axis=0).astype(np.int64)
        self.label_counts[ROOT] = 0

        sets = [part.label_sets for part in parts if part.label_sets is not None]
        self.multi_label = bool(sets)
        if sets:
            self.node_counts = np.sum([each.sum(axis=0) for each in sets], axis=0)
        else:
            self.node_counts = taxonomy.subtree_sums(self.label_counts)

    def read_shard(self, shard: int) -> Rows:
        return self.parts[shard]
