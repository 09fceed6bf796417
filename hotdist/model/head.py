"""What turns a scorer's scores into answers: a `PathHead`, or a `SetHead` for label sets."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self

import numpy as np

import hotdist.lazy_sparse as sp
from hotdist.model.scorer import Scorer
from hotdist.taxonomy import Taxonomy

if TYPE_CHECKING:
    from hotdist.settings.prediction import AnswerSettings, SearchSettings


@dataclass
class Answers:
    """The nodes that rows are answered with. A field is None where it was not asked for."""

    nodes: np.ndarray  # of paths: one a row, and the root stands for abstaining
    starts: np.ndarray | None = None  # of sets: row i has the nodes from starts[i] on
    probabilities: np.ndarray | None = None  # of `nodes`
    backed_off: np.ndarray | None = None
    top_nodes: np.ndarray | None = None  # rows × k; the root where a row has fewer
    top_probabilities: np.ndarray | None = None

    def to_matrix(self, n_nodes: int) -> sp.csr_array:
        """Return rows × nodes, true at each row's answers."""
        starts = np.arange(len(self.nodes) + 1) if self.starts is None else self.starts
        marks = np.ones(len(self.nodes), bool)
        return sp.csr_array((marks, self.nodes, starts), (len(starts) - 1, n_nodes))


class Head(Protocol):
    label_sets: ClassVar[bool]

    @property
    def rows(self) -> int:
        """How many held-out rows its probabilities were fitted on."""

    def check(self, settings: SearchSettings) -> None:
        """Refuse the options that mean nothing for this kind of model."""

    def answer(
        self, scorer: Scorer, features: sp.csr_array, settings: AnswerSettings, threads: int = 1
    ) -> Answers:
        """Answer the rows, with as much as the settings ask for."""

    def node_probabilities(
        self, scorer: Scorer, features: sp.csr_array, n_nodes: int
    ) -> np.ndarray:
        """Return rows × nodes: that the row is at or below the node. The root's is left at 0."""

    def calibrated(
        self, scorer: Scorer, features: sp.csr_array, labels: sp.csr_array, weights: np.ndarray
    ) -> Self:
        """Return a head fitted on rows that the scorer has not seen. `labels` is rows × nodes."""

    def renumbered(self, taxonomy: Taxonomy, old_numbers: np.ndarray) -> Self:
        """Return the head for a taxonomy whose nodes had these numbers in the old one."""

    def summary(self) -> dict[str, Any]:
        """Return what was fitted, in values fit for JSON."""

    def stored(self) -> tuple[dict[str, Any] | None, dict[str, np.ndarray]]:
        """Return what a model's file has as `calibration`, and under `set_rule/`."""


def needs_probabilities(settings: AnswerSettings) -> bool:
    return settings.probability or settings.confidence is not None or settings.top_k is not None
