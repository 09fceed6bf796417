"""Sums over labelled rows, small enough to travel, from which every metric follows."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable
from typing import Literal, Self

import numpy as np

from hotdist.dataset.batches import Batch
from hotdist.evaluation.examples import Examples, Mistake
from hotdist.evaluation.metrics import Metrics, Outcome, Table, ratio
from hotdist.model.model import Model
from hotdist.settings.prediction import SearchSettings
from hotdist.taxonomy import NodePath

BINS = 15
LISTED = 15  # entries in each ranking
UNKNOWN_LABELS_NAMED = 10

# What a tally keeps beside its sums: rows to show for each mistake, or the outcome of every row.
Keeps = Literal["examples", "outcomes", None]


class Tally(ABC):
    """Answers labelled rows and sums up the results. Its subclasses are for paths and for sets."""

    CHARTED: tuple[str, ...]  # the shares in `by_confidence` that a report draws

    def __init__(self, model: Model, settings: SearchSettings, keeps: Keeps) -> None:
        model.head.check(settings)
        self.model = model
        self.head = model.head
        self.settings = settings
        self.keeps = keeps
        self.rows = 0
        self.dropped: Counter[str] = Counter()
        self.unknown: Counter[NodePath] = Counter()  # rows, for each label outside the taxonomy
        self.unknown_rows = 0
        self.trained = np.zeros(2, int)  # as `TrainedRows.count` gives them
        # Summed weights. For each bin of probability: all, times the probability, right.
        self.bins = np.zeros((3, BINS))
        self.examples = Examples()
        self.outcomes: list[Outcome] = []

    def __getstate__(self) -> dict[str, object]:
        """Leave out the model, which would travel back from a worker with every piece."""
        return vars(self) | {"model": None, "head": None}

    def absorb(self, other: Self) -> None:
        self.rows += other.rows
        self.dropped.update(other.dropped)
        self.unknown.update(other.unknown)
        self.unknown_rows += other.unknown_rows
        self.trained += other.trained
        self.bins += other.bins
        self.examples.absorb(other.examples)

    def count(self, batch: Batch) -> None:
        self.dropped.update(batch.dropped)
        if len(batch.weights):
            self.rows += len(batch.weights)
            self._count_answers(batch)
        if self.model.trained_rows:
            self.trained += self.model.trained_rows.count(batch.keys)

    def metrics(self) -> Metrics:
        weight, claimed, right = self.bins
        commonest = self.unknown.most_common(UNKNOWN_LABELS_NAMED)
        return {
            "rows": self.rows,
            "trained_share": ratio(*self.trained) if self.trained[1] else None,
            **self._scores(),
            "calibration_error": ratio(np.abs(claimed - right).sum(), weight.sum()),
            "unknown_label_rows": self.unknown_rows,
            "unknown_labels": ["/".join(path) for path, _ in commonest],
            "dropped": dict(self.dropped),
        }

    def _count_bins(
        self, probabilities: np.ndarray, right: np.ndarray, weights: np.ndarray
    ) -> None:
        bins = np.minimum((probabilities * BINS).astype(int), BINS - 1)
        for sums, each in zip(self.bins, (1, probabilities, right), strict=True):
            sums += np.bincount(bins, weights * each, BINS)

    @abstractmethod
    def constant_outcomes(self, label_paths: Iterable[list[NodePath]]) -> list[Outcome]:
        """Return the outcomes of giving every row the commonest answer in the training rows."""

    @abstractmethod
    def by_confidence(self) -> Table:
        """Return how the answers fare at each of several confidences."""

    @abstractmethod
    def mistakes(self) -> list[tuple[Mistake, float]]:
        """Return the LISTED commonest mistakes, with their rows."""

    @abstractmethod
    def node_sums(self) -> tuple[np.ndarray, np.ndarray]:
        """Return 3 × nodes for the report's tree, the first being rows, and each node's errors."""

    @abstractmethod
    def _count_answers(self, batch: Batch) -> None: ...

    @abstractmethod
    def _scores(self) -> Metrics: ...
