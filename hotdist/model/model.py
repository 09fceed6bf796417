"""A trained model: all that is needed to answer for new rows, with no cluster.

Settings, storage, SciPy and the compiled kernels are imported only where they are used, so that
a service has its first answer soon after it starts.
"""

import re
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np

from hotdist.features.union import FeatureUnion
from hotdist.model.explanation import column_name, explain_rows, strongest_features
from hotdist.model.file import read_model, write_model
from hotdist.model.head import Head, answer_columns, as_records
from hotdist.model.mapped import Location
from hotdist.model.parts import PartWeights, require_no_parts
from hotdist.model.path_head import PathHead
from hotdist.model.scorer import Scorer
from hotdist.model.training_record import TrainedRows, TrainingRecord
from hotdist.taxonomy import ROOT, Taxonomy

if TYPE_CHECKING:
    from hotdist.model.set_head import SetHead
    from hotdist.settings.prediction import AnswerSettings

_ROWS_WORTH_KERNELS, _ROWS_WORTH_THREADS = 8, 4096
_PARSING = threading.Lock()  # Pydantic builds a class on first use, which is not thread-safe


@dataclass(kw_only=True, eq=False, repr=False)
class Model:
    """A classifier whose labels form a tree.

    `rows` below is a list of texts or of records, a table, or a sparse or dense matrix.
    Every method may be called from several threads at once.
    """

    taxonomy: Taxonomy
    featurizer: FeatureUnion
    scorer: Scorer
    head: Head = field(default_factory=PathHead)
    inner_labels: str
    training: TrainingRecord
    trained_rows: TrainedRows | None = None
    extras: dict[str, np.ndarray] = field(default_factory=dict)  # for warm starts

    def __repr__(self) -> str:
        return f"<Model: {len(self.taxonomy) - 1} nodes, {self.featurizer.n_features:,} features>"

    def predict(
        self,
        rows: object,
        *,
        beam: int | None = None,
        confidence: float | None = None,
        precision: float | None = None,
        min_depth: int | None = None,
        at_least_one: bool = False,
    ) -> list[str] | list[list[str]]:
        """Return each row's path. One that abstains under `confidence` or `precision` gets "".

        A model of label sets returns a list of paths for each row, with their ancestors.
        """
        encoded, names = self.featurizer.encode(rows), self.taxonomy.names
        n_rows = len(encoded.starts) - 1
        options = {
            "beam": beam,
            "confidence": confidence,
            "precision": precision,
            "min_depth": min_depth,
        }
        has_options = at_least_one or any(value is not None for value in options.values())
        is_quick = n_rows < _ROWS_WORTH_KERNELS and not has_options and not self.label_sets
        if is_quick and self.scorer.row_scorer:
            leaf, nodes = self.scorer.row_scorer.leaf, self.scorer.tree.nodes
            spans = pairwise(encoded.starts.tolist())
            return [names[nodes[leaf(encoded.indices[a:b], encoded.values[a:b])]] for a, b in spans]
        features = encoded.to_csr(self.featurizer.n_features)
        settings = _settings(**options, at_least_one=at_least_one)
        answers = self.head.answer(self.scorer, features, settings, _threads(n_rows))
        paths = [names[node] for node in answers.nodes.tolist()]
        if answers.starts is None:
            return paths
        return [paths[first:stop] for first, stop in pairwise(answers.starts.tolist())]

    def answers(self, rows: object, **options: object) -> list[dict[str, Any]]:
        """Return for each row what `hotdist predict` would write, with the same options."""
        columns = answer_columns(self, self.featurizer.matrix(rows), _settings(**options))
        return as_records(self, columns)

    def top_k(
        self, rows: object, k: int, *, beam: int | None = None
    ) -> list[list[tuple[str, float]]]:
        """Return each row's `k` most probable paths, with their probabilities."""
        features, settings = self.featurizer.matrix(rows), _settings(beam=beam, top_k=k)
        answers, names = self.head.answer(self.scorer, features, settings), self.taxonomy.names
        assert answers.top_nodes is not None
        assert answers.top_probabilities is not None
        ranked = []
        for nodes, probabilities in zip(
            answers.top_nodes.tolist(), answers.top_probabilities.tolist(), strict=True
        ):
            pairs = zip(nodes, probabilities, strict=True)
            ranked.append([(names[node], value) for node, value in pairs if node != ROOT])
        return ranked

    def probabilities(self, rows: object) -> np.ndarray:
        """Return rows × nodes, in the order of `taxonomy.names`: that the row is at or below it."""
        features = self.featurizer.matrix(rows)
        result = self.head.node_probabilities(self.scorer, features, len(self.taxonomy))
        result[:, ROOT] = 1
        return result

    def explain(self, rows: object, features: int = 8) -> list[dict[str, Any]]:
        """Return, for each choice on each row's path, the features most for it and against it."""
        return explain_rows(self, self.featurizer.matrix(rows), _feature_count(features))

    def strongest_features(
        self, features: int = 8, *, node: str | None = None
    ) -> dict[str, list[tuple[str, float]]]:
        """Return the features that most favour each node, or `node` and those below it."""
        found = strongest_features(self, _feature_count(features), node)
        return {column_name(self, column): effects for column, effects in found.items()}

    def summary(self) -> dict[str, Any]:
        """Return the model's sizes, settings and bounds, in values fit for JSON."""
        layout, weights = self.scorer.layout, self.scorer.by_panel
        left_out = {"history", "label_counts"}
        if self.training.get("members"):  # an average solves no one problem; its members do
            left_out |= {"upper", "lower", "gap"}
        return {
            **{key: value for key, value in self.training.items() if key not in left_out},
            "features": self.featurizer.n_features,
            "nodes": len(self.taxonomy) - 1,
            "leaves": int(self.taxonomy.is_leaf.sum()),
            "depth": int(self.taxonomy.depths.max()),
            "inner_labels": self.inner_labels,
            "weights": weights.count,
            "weight_bytes": weights.nbytes,
            "parts": len(weights.names) if isinstance(weights, PartWeights) else 0,
            "tiers": layout.n_tiers,
            "beam": layout.beam if layout.in_tiers else None,
            "label_sets": self.label_sets,
            "calibration_rows": self.head.rows,
        }

    def renamed(self, label_map: Location | Mapping[str, str]) -> Self:
        """Return a copy whose nodes have new names, from a file or a mapping of old to new."""
        from hotdist.model.node_names import renamed

        return renamed(self, label_map)[0]

    def save(self, url: Location, overwrite: bool = False) -> None:
        from hotdist import storage

        storage.require_new(url, overwrite)
        require_no_parts(url, overwrite)
        write_model(self, url)

    @classmethod
    def load(cls, url: Location) -> Self:
        return read_model(cls, url, whole=True)

    @property
    def label_sets(self) -> bool:
        """Whether it answers with sets of labels, instead of one path."""
        return self.head.label_sets

    @property
    def calibration_rows(self) -> int:
        """How many held-out rows the probabilities were fitted on."""
        return self.head.rows

    @property
    def node_counts(self) -> np.ndarray:
        """The number of training rows at or below each node."""
        if self.label_sets:
            return cast("SetHead", self.head).counts
        return self.taxonomy.subtree_sums(np.array(self.training["label_counts"], np.int64))

    @cached_property
    def has_names(self) -> bool:
        """Whether nodes have names beside the codes that their paths are made of."""
        return any(self.taxonomy.titles)

    @cached_property
    def display_names(self) -> list[str]:
        """Each node's name, or else the last part of its path."""
        pairs = zip(self.taxonomy.titles, self.taxonomy.parts, strict=True)
        return [title or part for title, part in pairs]

    @cached_property
    def codes(self) -> list[str]:
        """Each node's id, or else the last part of its path. Empty if labels are only words."""
        tree = self.taxonomy
        leaves = [tree.parts[node] for node in np.flatnonzero(tree.is_leaf & (tree.depths > 1))]
        with_digits = sum(bool(re.fullmatch(r"\S*\d\S*", part)) for part in leaves)
        if not (self.has_names or any(tree.ids) or 2 * with_digits > len(leaves)):
            return []
        return [code or part for code, part in zip(tree.ids, tree.parts, strict=True)]


def for_answering(model: Model | Location) -> Model:
    """Return the model, or load it, without the multipliers, which grow with the training rows."""
    if isinstance(model, Model):
        return replace(model, extras={})
    return read_model(Model, model, whole=False)


def _threads(n_rows: int) -> int:
    if n_rows < _ROWS_WORTH_THREADS:
        return 1
    from hotdist.execution import usable_cores

    return usable_cores()


def _settings(**options: object) -> "AnswerSettings":
    with _PARSING:
        from hotdist.settings.prediction import AnswerSettings

        return AnswerSettings.parse(options)


def _feature_count(features: int) -> int:
    with _PARSING:
        from hotdist.settings.prediction import ExplainSettings

        return ExplainSettings.parse({"features": features}).features
