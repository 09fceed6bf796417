"""Training on a Dask collection, whose features never leave the workers."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from hotdist.dataset.rows import Rows
from hotdist.estimator.rows import part_features, training_rows
from hotdist.estimator.targets import Targets
from hotdist.execution.dask.collections import HeldPart, holding
from hotdist.features.union import FeatureUnion
from hotdist.model.model import Model
from hotdist.settings.training import TrainSettings
from hotdist.taxonomy import Taxonomy
from hotdist.training import train
from hotdist.training.in_memory import RowsInMemory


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


class _Census(NamedTuple):
    rows: int
    features: np.ndarray  # those in use
    counts: np.ndarray


def fit_on_workers(
    client: Any, X: Any, width: int, targets: Targets, settings: TrainSettings, k: Any
) -> Model:
    with holding(client, X, part_features) as held:
        ends = np.cumsum(held.map(_count_rows))
        targets.require_rows(ends[-1])
        shares = (np.split(values, ends[:-1]) for values in (targets.nodes, targets.weights))
        held.advance(
            [
                partial(training_rows, nodes=nodes, weights=weights, sets=targets.sets)
                for nodes, weights in zip(*shares, strict=True)
            ]
        )
        shards, feature_counts = [], np.zeros(width, np.int64)
        for part, census in zip(held.parts, held.map(_take_census), strict=True):
            feature_counts[census.features] += census.counts
            if census.rows:
                shards.append(_Shard(part, census.rows, int(census.counts.sum())))
        labels = _labels_alone(targets)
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
        return train(data, cluster=held.cluster, k=k, checks=False, **dict(settings))


def _labels_alone(targets: Targets) -> RowsInMemory:
    nodes, weights = (each[targets.weights > 0] for each in (targets.nodes, targets.weights))
    rows = Rows(sp.csr_array((len(nodes), 1)), nodes, weights, np.zeros(len(nodes), np.uint64))
    return RowsInMemory([targets.sets.label(rows) if targets.sets else rows], targets.taxonomy)


def _count_rows(features: sp.csr_array) -> int:
    return features.shape[0]


def _take_census(rows: Rows) -> _Census:
    return _Census(len(rows), *np.unique(rows.features.indices, return_counts=True))
