"""What a head does with a scorer's scores, and its answers as arrays, columns and records."""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np

import hotdist.lazy_sparse as sp
from hotdist.model.scorer import Scorer
from hotdist.taxonomy import ROOT, Taxonomy

if TYPE_CHECKING:
    from hotdist.model.model import Model
    from hotdist.settings.prediction import AnswerSettings, SearchSettings

NO_KNOWN_FEATURE = "no_known_feature"
NAMED, CODED = "_name", "_code"  # these end the columns that give nodes other than by their paths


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
    """A `PathHead`, or a `SetHead` for label sets."""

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
        """Return what a model's file has as `calibration`, and the head's arrays."""


def needs_probabilities(settings: AnswerSettings) -> bool:
    return settings.probability or settings.confidence is not None or settings.top_k is not None


class Column(NamedTuple):
    """Values of type int32 are nodes. The root, and a NaN, stand for an empty cell."""

    values: np.ndarray
    starts: np.ndarray | None = None  # if each row has a list: row i's is from starts[i] on


def answer_columns(
    model: Model, features: sp.csr_array, settings: AnswerSettings
) -> dict[str, Column]:
    answers = model.head.answer(model.scorer, features, settings)
    columns = {"prediction": Column(answers.nodes.astype(np.int32), answers.starts)}
    if answers.probabilities is not None:
        columns["probability"] = Column(answers.probabilities, answers.starts)
    if answers.backed_off is not None:
        columns["backed_off"] = Column(answers.backed_off)
    if answers.top_nodes is not None and answers.top_probabilities is not None:
        probabilities = np.where(answers.top_nodes == ROOT, np.nan, answers.top_probabilities)
        for place, nodes in enumerate(answers.top_nodes.T):
            columns[f"top_{place + 1}"] = Column(nodes.astype(np.int32))
            columns[f"top_{place + 1}_probability"] = Column(probabilities[:, place])
    if settings.annotate:
        of_nodes = {key: x for key, x in columns.items() if x.values.dtype == np.int32}
        if model.has_names:
            columns |= {key + NAMED: x for key, x in of_nodes.items()}
        columns[NO_KNOWN_FEATURE] = Column(model.scorer.input_map.knows_none_of(features))
        if model.codes:
            columns |= {key + CODED: x for key, x in of_nodes.items()}
    return columns


def node_texts(model: Model, key: str) -> list[str]:
    """Return how the column `key` spells each node."""
    if key.endswith(CODED):
        return model.codes
    return model.display_names if key.endswith(NAMED) else model.taxonomy.names


def as_records(model: Model, columns: dict[str, Column]) -> list[dict[str, Any]]:
    def cells(key: str, values: np.ndarray, starts: np.ndarray | None) -> list[Any]:
        if values.dtype == np.int32:
            texts = node_texts(model, key)
            flat = [texts[node] or None for node in values.tolist()]
        else:
            flat = [None if math.isnan(value) else value for value in values.tolist()]
        return flat if starts is None else [flat[a:b] for a, b in pairwise(starts.tolist())]

    rows = zip(*(cells(key, *column) for key, column in columns.items()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]
