"""A trained model: all that is needed to answer for new rows, with no cluster.

Settings, storage, SciPy and the compiled kernels are imported only where they are used, so that
a service has its first answer soon after it starts.
"""

import threading
from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise, starmap
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from hotdist.model.answers import answer, answer_sets
from hotdist.model.archive import Location
from hotdist.model.columns import answer_columns, as_records
from hotdist.model.explanation import column_name, explain_rows, strongest_features
from hotdist.model.file import read_model, write_model
from hotdist.model.parts import ModelParts
from hotdist.model.search import leaf_probabilities
from hotdist.taxonomy import ROOT

if TYPE_CHECKING:
    from hotdist.settings.prediction import AnswerSettings

_ROWS_WORTH_KERNELS, _ROWS_WORTH_THREADS = 8, 4096
_PARSING = threading.Lock()  # Pydantic builds a class on first use, which is not thread-safe


class Model(ModelParts):
    """`rows` below is a list of texts or of records, a data frame, or a sparse or dense matrix.

    Every method may be called from several threads at once.
    """

    def __repr__(self) -> str:
        return f"<Model: {len(self.taxonomy) - 1} nodes, {self.featurizer.n_features:,} features>"

    def predict(
        self,
        rows: object,
        *,
        beam: int | None = None,
        confidence: float | None = None,
        precision: float | None = None,
        at_least_one: bool = False,
    ) -> list[str] | list[list[str]]:
        """Return each row's path. One that reaches no node with `confidence` gets "".

        A model of label sets returns a list of paths for each row, with their ancestors.
        """
        encoded, names = self.featurizer.encode(rows), self.taxonomy.names
        is_plain = beam is confidence is precision is None and not (at_least_one or self.set_rule)
        if is_plain and len(encoded.starts) <= _ROWS_WORTH_KERNELS and self.scorer.row_scorer:
            leaf, nodes = self.scorer.row_scorer.leaf, self.scorer.tree.nodes
            spans = starmap(slice, pairwise(encoded.starts.tolist()))
            return [names[nodes[leaf(encoded.indices[x], encoded.values[x])]] for x in spans]
        features, threads = encoded.to_csr(self.featurizer.n_features), 1
        settings = _settings(
            beam=beam, confidence=confidence, precision=precision, at_least_one=at_least_one
        )
        if self.set_rule:
            chosen = answer_sets(self, features, settings)[0]
            paths = [names[node] for node in chosen.indices.tolist()]
            return [paths[first:stop] for first, stop in pairwise(chosen.indptr.tolist())]
        if features.shape[0] >= _ROWS_WORTH_THREADS:
            from hotdist.execution import usable_cores

            threads = usable_cores()
        return [names[node] for node in answer(self, features, settings, threads).nodes.tolist()]

    def answers(self, rows: object, **options: object) -> list[dict[str, Any]]:
        """Return for each row what `hotdist predict` would write, with the same options."""
        columns = answer_columns(self, self.featurizer.matrix(rows), _settings(**options))
        return as_records(self, columns)

    def top_k(
        self, rows: object, k: int, *, beam: int | None = None
    ) -> list[list[tuple[str, float]]]:
        """Return each row's `k` most probable paths, with their probabilities."""
        features, settings = self.featurizer.matrix(rows), _settings(beam=beam, top_k=k)
        if self.set_rule:
            _, nodes, chances = answer_sets(self, features, settings)
        else:
            answers = answer(self, features, settings)
            nodes, chances = answers.top_nodes, answers.top_probabilities
        assert nodes is not None
        assert chances is not None
        names = self.taxonomy.names
        return [
            [(names[node], chance) for node, chance in zip(*row, strict=True) if node != ROOT]
            for row in zip(nodes.tolist(), chances.tolist(), strict=True)
        ]

    def probabilities(self, rows: object) -> np.ndarray:
        """Return rows × nodes, in the order of `taxonomy.names`: that the row is at or below it."""
        features, tree = self.featurizer.matrix(rows), self.scorer.tree
        if self.set_rule:
            result = self.set_rule.probabilities(self.scorer, features).toarray()
            result[:, ROOT] = 1
            return result
        nodes, columns = np.unique(tree.nodes, return_index=True)
        above = self.scorer.paths[tree.leaves][:, columns]
        result = np.zeros((features.shape[0], len(self.taxonomy)))
        for span, chances in leaf_probabilities(self.scorer, self.calibration, features):
            result[span, nodes] = np.minimum(chances @ above, 1)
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
        return {column_name(self, column): parts for column, parts in found.items()}

    def summary(self) -> dict[str, Any]:
        """Return the model's sizes, settings and bounds, in values fit for JSON."""
        tiers, left_out = self.scorer.tiers, {"history", "label_counts"}
        if self.training.get("members"):  # an average solves no one problem; its members do
            left_out |= {"upper", "lower", "gap"}
        return {
            **{key: value for key, value in self.training.items() if key not in left_out},
            "features": self.featurizer.n_features,
            "nodes": len(self.taxonomy) - 1,
            "leaves": int(self.taxonomy.is_leaf.sum()),
            "depth": int(self.taxonomy.depths.max()),
            "inner_labels": self.inner_labels,
            "weights": self.scorer.weights.nnz,
            "weight_bytes": self.scorer.nbytes,
            "tiers": tiers.count if tiers else 1,
            "beam": tiers and tiers.beam,
            "label_sets": self.set_rule is not None,
            "calibration_rows": self.calibration_rows,
        }

    def renamed(self, label_map: Location | Mapping[str, str]) -> Self:
        """Return a copy whose nodes have new names, from a file or a mapping of old to new."""
        from hotdist.model.renaming import renamed

        return renamed(self, label_map)[0]

    def save(self, url: Location, overwrite: bool = False) -> None:
        from hotdist import storage

        storage.require_new(url, overwrite)
        write_model(self, url)

    @classmethod
    def load(cls, url: Location) -> Self:
        return read_model(cls, url, with_extras=True)


def for_answering(model: Model | Location) -> Model:
    """Return the model, or load it, without the multipliers, which grow with the training rows."""
    if isinstance(model, Model):
        return replace(model, extras={})
    return read_model(Model, model, with_extras=False)


def _settings(**options: object) -> "AnswerSettings":
    with _PARSING:
        from hotdist.settings.prediction import AnswerSettings

        return AnswerSettings.parse(options)


def _feature_count(features: int) -> int:
    with _PARSING:
        from hotdist.settings.prediction import ExplainSettings

        return ExplainSettings.parse({"features": features}).features
