"""A trained model: all that is needed to answer for new rows, with no cluster."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from pydantic import TypeAdapter

from hotdist import __version__, storage
from hotdist.data.reading import Reading
from hotdist.errors import InputError
from hotdist.execution import usable_cores
from hotdist.model.answers import answer, log_probabilities
from hotdist.model.calibration import Calibration
from hotdist.model.checks import check_scorer, check_training
from hotdist.model.explanation import explain_rows, strongest_features
from hotdist.model.file import Archive, open_archive, write_archive
from hotdist.model.input_map import InputMap
from hotdist.model.matrices import as_csr
from hotdist.model.scorer import Scorer
from hotdist.objective.tree import ColumnTree
from hotdist.settings.prediction import AnswerSettings, ExplainSettings
from hotdist.taxonomy import ROOT, Taxonomy


@dataclass(kw_only=True, eq=False, repr=False)
class Model:
    """`rows` below is a list of texts, or a sparse or dense matrix with one row for each answer."""

    taxonomy: Taxonomy
    scorer: Scorer
    reading: Reading
    inner_labels: str
    training: dict[str, Any]
    calibration: Calibration | None = None
    extras: dict[str, np.ndarray] = field(default_factory=dict)  # for warm starts

    def __repr__(self) -> str:
        return f"<Model: {len(self.taxonomy) - 1} nodes, {self.reading.n_features:,} features>"

    def predict(
        self, rows: Any, *, beam: int | None = None, confidence: float | None = None
    ) -> list[str]:
        """Return each row's path. One that reaches no node with `confidence` gets ""."""
        settings = AnswerSettings.parse({"beam": beam, "confidence": confidence})
        nodes = answer(self, features_of(self, rows), settings, usable_cores()).nodes
        names = self.taxonomy.names
        return [names[node] for node in nodes.tolist()]

    def top_k(self, rows: Any, k: int, *, beam: int | None = None) -> list[list[tuple[str, float]]]:
        """Return each row's `k` most probable paths, with their probabilities."""
        settings = AnswerSettings.parse({"beam": beam, "top_k": k})
        answers = answer(self, features_of(self, rows), settings)
        assert answers.top_nodes is not None
        assert answers.top_probabilities is not None
        paths = np.array(self.taxonomy.names, object)[answers.top_nodes].tolist()
        ranked = zip(paths, answers.top_probabilities.tolist(), strict=True)
        return [list(zip(*row, strict=True)) for row in ranked]

    def probabilities(self, rows: Any) -> np.ndarray:
        """Return rows × nodes, in the order of `taxonomy.names`: that the row is at or below it."""
        features = features_of(self, rows)
        nodes, columns = np.unique(self.scorer.tree.nodes, return_index=True)
        result = np.zeros((features.shape[0], len(self.taxonomy)))
        done = 0
        for logs in log_probabilities(self, features):
            result[done : done + len(logs), nodes] = np.exp(logs[:, columns])
            done += len(logs)
        result[:, ROOT] = 1
        return result

    def explain(self, rows: Any, features: int = 8) -> list[dict[str, Any]]:
        """Return, for each choice on each row's path, the features most for it and against it."""
        count = ExplainSettings.parse({"features": features}).features
        return explain_rows(self, features_of(self, rows), count)

    def strongest_features(
        self, features: int = 8, *, node: str | None = None
    ) -> dict[str, list[tuple[str, float]]]:
        """Return the features that most favour each node, or `node` and those below it."""
        count = ExplainSettings.parse({"features": features}).features
        return strongest_features(self, count, node)

    def summary(self) -> dict[str, Any]:
        """Return the model's sizes, settings and bounds, in values fit for JSON."""
        long_lists = ("history", "label_counts")
        return {
            **{key: value for key, value in self.training.items() if key not in long_lists},
            "features": self.reading.n_features,
            "nodes": len(self.taxonomy) - 1,
            "leaves": int(self.taxonomy.is_leaf.sum()),
            "depth": int(self.taxonomy.depths.max()),
            "inner_labels": self.inner_labels,
            "weight_bytes": self.scorer.weights.nbytes,
            "calibration_rows": self.calibration.rows if self.calibration else 0,
        }

    def save(self, url: storage.Location, overwrite: bool = False) -> None:
        storage.require_new(url, overwrite)
        header = {
            "hotdist": __version__,
            "rule": self.scorer.rule,
            "inner_labels": self.inner_labels,
            "calibration": self.calibration and asdict(self.calibration),
            "training": self.training,
            "taxonomy": self.taxonomy.to_json(),
        }
        arrays = {
            "columns/parents": self.scorer.tree.parents,
            "columns/nodes": self.scorer.tree.nodes,
            "weights": self.scorer.weights,
            **_within("input_map", self.scorer.input_map.to_arrays()),
            **_within("extras", self.extras),
        }
        write_archive(url, header, arrays, _within("reading", self.reading.to_members()))

    @classmethod
    def load(cls, url: storage.Location) -> Self:
        with open_archive(url) as archive:
            return cls(**_read_parts(archive), extras=archive.arrays("extras"))


def for_answering(model: Model | storage.Location) -> Model:
    """Return the model, or load it, without the multipliers, which grow with the training rows."""
    if isinstance(model, Model):
        return replace(model, extras={})
    with open_archive(model) as archive:
        return Model(**_read_parts(archive))


def features_of(model: Model, rows: Any) -> sp.csr_array:
    """Turn texts or a matrix into the features that the model was trained on."""
    if isinstance(rows, str | bytes):
        raise InputError("Give a list of texts, not one text: [text].")
    if not sp.issparse(rows) and getattr(rows, "ndim", 1) == 1:
        rows = list(rows)
        if not rows:
            return sp.csr_array((0, model.reading.n_features), dtype=np.float32)
        if any(isinstance(row, str) for row in rows):
            return model.reading.transform_texts(rows)
    if model.reading.inputs == ["numbers"]:
        rows = _scaled(model.reading, rows)
    return as_csr(rows, model.reading.n_features)


def _scaled(reading: Reading, rows: Any) -> sp.csr_array:
    """A data frame's columns are found by name; NaN stands for an empty cell, as in a table."""
    names = reading.settings.number_columns
    if hasattr(rows, "columns"):
        if missing := [name for name in names if name not in rows.columns]:
            raise InputError(f"The data frame has no column {missing[0]!r}, which the model needs.")
        rows = rows[names]
    return reading.transform_matrix(rows)


def _within(folder: str, members: dict[str, Any]) -> dict[str, Any]:
    return {f"{folder}/{name}": member for name, member in members.items()}


def _read_parts(archive: Archive) -> dict[str, Any]:
    header = archive.header
    taxonomy = Taxonomy.from_json(header["taxonomy"])
    tree = ColumnTree(archive.array("columns/parents"), archive.array("columns/nodes"))
    input_map = InputMap.from_arrays(archive.arrays("input_map"))
    scorer = Scorer(tree, header["rule"], input_map, archive.array("weights"))
    reading = Reading.from_members(archive.members("reading"))
    check_scorer(scorer, taxonomy, reading)
    check_training(header["training"], taxonomy)
    if header["inner_labels"] not in ("leaf", "partial", "drop"):
        raise ValueError("its policy for inner labels is unknown")
    return {
        "taxonomy": taxonomy,
        "scorer": scorer,
        "reading": reading,
        "inner_labels": header["inner_labels"],
        "training": header["training"],
        "calibration": TypeAdapter(Calibration | None).validate_python(header["calibration"]),
    }
