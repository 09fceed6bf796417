"""Sums over labelled rows, small enough to travel, from which every metric follows."""

from abc import ABC, abstractmethod
from collections import Counter
from typing import Self

import numpy as np

from hotdist.dataset.batches import Batch
from hotdist.evaluation.examples import Examples, Mistake
from hotdist.evaluation.metrics import Metrics, ratio
from hotdist.model.model import Model
from hotdist.settings.prediction import SearchSettings
from hotdist.taxonomy import NodePath, Taxonomy

BINS = 15
LISTED = 15  # entries in each ranking
_UNKNOWN_LABELS_NAMED = 10


class Tally(ABC):
    """What the tallies of one path and of label sets have in common.

    It holds no taxonomy, which would travel back from a worker with every piece.
    """

    def __init__(self, settings: SearchSettings, examples: bool) -> None:
        self.settings = settings
        self.rows = 0
        self.dropped: Counter[str] = Counter()
        self.unknown: Counter[NodePath] = Counter()  # rows, for each label outside the taxonomy
        self.unknown_rows = 0
        self.trained = np.zeros(2, int)  # as `TrainedRows.count` gives them
        # Summed weights. For each bin of probability: all, times the probability, right.
        self.bins = np.zeros((3, BINS))
        self.examples = Examples() if examples else None

    def absorb(self, other: Self) -> None:
        self.rows += other.rows
        self.dropped.update(other.dropped)
        self.unknown.update(other.unknown)
        self.unknown_rows += other.unknown_rows
        self.trained += other.trained
        self.bins += other.bins
        if self.examples and other.examples:
            self.examples.absorb(other.examples)

    def count(self, model: Model, batch: Batch) -> None:
        self.dropped.update(batch.dropped)
        if len(batch.weights):
            self.rows += len(batch.weights)
            self._count_answers(model, batch)
        if model.trained_rows:
            self.trained += model.trained_rows.count(batch.keys)

    @property
    def trained_share(self) -> float | None:
        """The share of the rows that the model was trained on, or None if it cannot tell."""
        return ratio(*self.trained) if self.trained[1] else None

    def metrics(self, taxonomy: Taxonomy) -> Metrics:
        weight, claimed, right = self.bins
        commonest = self.unknown.most_common(_UNKNOWN_LABELS_NAMED)
        return {
            "rows": self.rows,
            "trained_share": self.trained_share,
            **self._scores(taxonomy),
            "calibration_error": ratio(np.abs(claimed - right).sum(), weight.sum()),
            "unknown_label_rows": self.unknown_rows,
            "unknown_labels": ["/".join(path) for path, _ in commonest],
            "dropped": dict(self.dropped),
        }

    def _count_chances(self, chances: np.ndarray, right: np.ndarray, weights: np.ndarray) -> None:
        bins = np.minimum((chances * BINS).astype(int), BINS - 1)
        for sums, each in zip(self.bins, (1, chances, right), strict=True):
            sums += np.bincount(bins, weights * each, BINS)

    @abstractmethod
    def mistakes(self, taxonomy: Taxonomy) -> list[tuple[Mistake, float]]:
        """Return the LISTED commonest mistakes, with their rows."""

    @abstractmethod
    def node_sums(self, taxonomy: Taxonomy) -> np.ndarray:
        """Return 3 × nodes. The first has the rows that are at or below each node."""

    @abstractmethod
    def _count_answers(self, model: Model, batch: Batch) -> None: ...

    @abstractmethod
    def _scores(self, taxonomy: Taxonomy) -> Metrics: ...
