"""The kinds of features side by side, with all that a model remembers of how its rows were read."""

from __future__ import annotations

import json
from bisect import bisect_right
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, chain
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np

from hotdist.errors import InputError
from hotdist.features import cells
from hotdist.features.categories import Categories
from hotdist.features.embedding import Embedding
from hotdist.features.featurizer import Cells, FeatureKind, Files, side_by_side
from hotdist.features.matrices import as_csr, is_sparse
from hotdist.features.numbers import Numbers
from hotdist.features.tfidf import Tfidf
from hotdist.features.tokens import TermOptions
from hotdist.features.vectors import SparseVectors, Vectors
from hotdist.io.conventions import MAX_FEATURES
from hotdist.lazy_sparse import SparseRows
from hotdist.taxonomy import Taxonomy
from hotdist.wording import did_you_mean

if TYPE_CHECKING:
    import scipy.sparse as sp

    from hotdist.io.records import Records
    from hotdist.settings.ingest import ReadSettings

# In the order of their features, with the dense kinds last.
KINDS: dict[str, type[FeatureKind]] = {
    "sparse": SparseVectors,
    "text": Tfidf,
    "numbers": Numbers,
    "categories": Categories,
    "vector": Vectors,
    "embedding": Embedding,
}
# Each kind's rows have a length of about 1. An embedding at that length outweighs long texts.
_DEFAULT_WEIGHTS = {"embedding": 0.7}
_SOURCE_NAMES = {
    "indices": "sparse vectors",
    "text": "texts",
    "numbers": "number columns",
    "categories": "category columns",
    "vector": "vector columns",
}
READING = "reading.json"


@dataclass(frozen=True, eq=False)
class FeatureUnion:
    """A dataset's or a model's featurizer."""

    kinds: dict[str, FeatureKind]  # by name, in the order of `KINDS`
    read_options: dict[str, Any] = field(default_factory=dict)  # `settings`, without pydantic
    formats: tuple[str, ...] = ()
    root_name: str = ""  # labels may start with it
    whole_tree: Taxonomy | None = None  # kept where the dataset's tree is only a part of it
    weights: dict[str, float] = field(default_factory=dict)  # by kind; 1 if left out

    @classmethod
    def for_vectors(cls, n_features: int) -> Self:
        return cls({"sparse": SparseVectors(n_features)})

    def weighted(self, given: Mapping[str, float]) -> Self:
        """Return the union with these weights or the default ones, less the kinds at 0."""
        for name in given:
            if name not in self.kinds:
                raise InputError(
                    f"--block-weights names '{name}', but the kinds of features here are "
                    f"{', '.join(self.kinds)}.{did_you_mean(name, self.kinds)}"
                )
        wanted = {**_DEFAULT_WEIGHTS, **given}
        weights = {name: weight for name in self.kinds if (weight := wanted.get(name, 1.0))}
        if not weights:
            raise InputError("--block-weights leaves no features. Give one kind a weight above 0.")
        if weights.get("sparse", 1) != 1:
            raise InputError("Sparse vectors stand alone, so leave out --block-weights.")
        return replace(self, kinds={name: self.kinds[name] for name in weights}, weights=weights)

    @cached_property
    def settings(self) -> ReadSettings:
        """How the training rows were read, with all that was inferred."""
        from hotdist.settings.ingest import ReadSettings

        return ReadSettings.parse(self.read_options)

    @cached_property
    def n_features(self) -> int:
        return sum(kind.width for kind in self.kinds.values())

    @property
    def n_dense(self) -> int:
        """How many of the last features belong to dense kinds."""
        return sum(kind.width for kind in self.kinds.values() if kind.dense)

    @cached_property
    def inputs(self) -> list[str]:
        """The records' columns that the features are made of."""
        return list(dict.fromkeys(kind.source for kind in self.kinds.values()))

    @property
    def is_text(self) -> bool:
        return "text" in self.inputs

    @property
    def term_options(self) -> TermOptions | None:
        return cast(Tfidf, self.kinds["text"]).options if "text" in self.kinds else None

    def are_word_parts(self, indices: np.ndarray) -> np.ndarray:
        """Mark the runs of characters, where they stand beside words and would crowd those out."""
        text = cast(Tfidf | None, self.kinds.get("text"))
        if not (text and text.options.folds and len(text.terms) > 1):
            return np.zeros(len(indices), bool)
        return (indices >= text.terms["words"].count(b"\n")) & (indices < text.width)

    def faint_features(self) -> np.ndarray:
        """List the features that alone do not make a row known. Those of a text come first."""
        text = cast(Tfidf | None, self.kinds.get("text"))
        return text.faint_features() if text else np.zeros(0, np.int32)

    @property
    def embedding(self) -> Embedding | None:
        return cast(Embedding | None, self.kinds.get("embedding"))

    def embeds_as(self, other: Embedding | None) -> bool:
        """Tell whether its embeddings are those that `other` would make."""
        return bool(self.embedding and other and self.embedding.checksum == other.checksum)

    def stored_inputs(self, dataset: FeatureUnion) -> list[str]:
        """Return the columns to read from a dataset with those features, to make our own."""
        return [*self.inputs, "embedding"] if dataset.embeds_as(self.embedding) else self.inputs

    @cached_property
    def columns(self) -> dict[str, list[str]]:
        """For each kind, the table's columns that it reads. Documents have the one, "text"."""
        return {
            name: self.read_options.get(kind.columns_option) or [kind.source]
            for name, kind in self.kinds.items()
        }

    def feature_names(self, indices: Iterable[int]) -> list[str]:
        """Name each feature by its term, its column, or its id in the source files."""
        kinds = list(self.kinds.values())
        firsts = [0, *accumulate(kind.width for kind in kinds)]
        places = ((bisect_right(firsts, index) - 1, index) for index in map(int, indices))
        return [kinds[place].name(index - firsts[place]) for place, index in places]

    def transform(self, records: Records, index_base: int | np.ndarray = 0) -> sp.csr_array:
        """Featurise records. `index_base` is that of their feature ids: one, or one a row."""
        given = sources_in(records)
        if len(records) and not set(self.inputs) - {"vector"} <= set(given):  # it may be empty
            raise InputError(
                f"These rows hold {describe(given)}, where {describe(self.inputs)} are expected."
            )
        if isinstance(sparse := self.kinds.get("sparse"), SparseVectors):  # they stand alone
            return sparse.transform(records, index_base).to_csr(self.n_features)
        parts = {name: kind.transform(records) for name, kind in self.kinds.items()}
        return self._joined(parts).to_csr(self.n_features)

    def with_dense(self, sparse: sp.csr_array, records: Records) -> sp.csr_array:
        """Add the dense kinds to rows whose other kinds were stored as features."""
        dense = {name: kind.transform(records) for name, kind in self.kinds.items() if kind.dense}
        parts = SparseRows.of_csr(sparse), self._joined(dense)
        return side_by_side(parts, [sparse.shape[1], self.n_dense]).to_csr(self.n_features)

    def _joined(self, parts: Mapping[str, SparseRows]) -> SparseRows:
        """Put some kinds' features side by side, each times its weight."""
        weighted = []
        for name, part in parts.items():
            weight = self.weights.get(name, 1)
            weighted.append(part if weight == 1 else part._replace(values=part.values * weight))
        return side_by_side(weighted, (self.kinds[name].width for name in parts))

    def matrix(self, rows: object) -> sp.csr_array:
        """Return `encode(rows)` as a SciPy array."""
        return self.encode(rows).to_csr(self.n_features)

    def encode(self, rows: object) -> SparseRows:
        """Featurise a caller's texts, records, data frame or matrix, just as `transform` would.

        Beside bare texts, the other columns count as empty. A matrix holds the columns of a model
        that has only numbers or only a vector, and otherwise the features themselves.
        """
        if type(rows) is list and rows and isinstance(rows[0], str):  # the commonest call, first
            return self._encode_texts(rows)
        if isinstance(rows, str | bytes | Mapping) or rows is None:
            one = "record" if isinstance(rows, Mapping) else "text"
            raise InputError(f"Give a list of {one}s, not one {one}: [{one}].")
        rows = cells.from_arrow_stream(rows)
        needed = list(dict.fromkeys(chain.from_iterable(self.columns.values())))
        if hasattr(type(rows), "columns") and "sparse" not in self.kinds:
            return self._encode_columns(cells.columns_of_frame(rows, needed))
        if is_sparse(rows) or getattr(rows, "ndim", 1) != 1 or not isinstance(rows, Iterable):
            return self._encode_matrix(rows)
        given = list(rows)
        if not given:
            return SparseRows.dense(np.zeros((0, 0)))
        if hasattr(given[0], "columns"):
            raise InputError("Give one table, not a list of tables.")
        if isinstance(given[0], Mapping):
            return self._encode_columns(cells.columns_of_records(given, needed))
        if any(isinstance(row, str) for row in given) or all(map(cells.is_missing, given)):
            return self._encode_texts(given)
        return self._encode_matrix(given)

    def _encode_columns(self, table: Mapping[str, Cells]) -> SparseRows:
        parts = {
            name: kind.encode([table[column] for column in self.columns[name]])
            for name, kind in self.kinds.items()
        }
        return self._joined(parts)

    def _encode_texts(self, texts: list[object]) -> SparseRows:
        if len(self.kinds) == 1 and self.weights.get("text") == 1:  # the commonest model, first
            return self.kinds["text"].encode([texts])
        if not self.is_text:
            raise InputError(f"This model was trained on {describe(self.inputs)}, not on text.")
        parts, empty = {}, [None] * len(texts)
        for name, kind in self.kinds.items():
            empty_columns = [empty] * len(self.columns[name])
            parts[name] = kind.encode([texts] if kind.source == "text" else empty_columns)
        return self._joined(parts)

    def _encode_matrix(self, matrix: Any) -> SparseRows:
        if self.inputs not in (["numbers"], ["vector"]):
            if self.n_dense:
                raise InputError("Give this model texts, records or a data frame, not a matrix.")
            return SparseRows.of_csr(as_csr(matrix, self.n_features))
        try:
            numbers = np.asarray(matrix.toarray() if is_sparse(matrix) else matrix, np.float64)
        except (TypeError, ValueError) as error:
            raise InputError(f"Give records or a matrix of numbers: {error}.") from None
        if numbers.ndim != 2 or numbers.shape[1] != self.n_features:
            raise InputError(f"Give rows of {self.n_features} numbers, not {numbers.shape}.")
        ((name, kind),) = self.kinds.items()
        return self._joined({name: kind.encode([numbers] if kind.dense else list(numbers.T))})

    def to_members(self) -> dict[str, bytes]:
        """Return files for a zip archive: JSON, lines of text, and little-endian arrays."""
        from hotdist import storage

        options = dict(self.read_options)
        if options.get("label_file"):
            options["label_file"] = storage.redact(options["label_file"])
        stored = {name: kind.stored() for name, kind in self.kinds.items()}
        reading = {
            "n_features": self.n_features,
            "blocks": {name: entry for name, (entry, _) in stored.items()},
            "weights": self.weights,
            "settings": options,
            "formats": self.formats,
            "root_name": self.root_name,
            "whole_tree": self.whole_tree and self.whole_tree.to_json(),
        }
        members = {name: file for _, files in stored.values() for name, file in files.items()}
        return {READING: json.dumps(reading).encode(), **members}

    @classmethod
    def load(cls, reading: Mapping[str, Any], files: Files) -> Self:
        """Undo `to_members`, for `upgrade.featurizer.read_featurizer`, which reports any damage."""
        names = sorted(reading["blocks"], key=list(KINDS).index)
        union = cls(
            {name: KINDS[name].load(reading["blocks"][name], files) for name in names},
            dict(reading["settings"]),
            tuple(reading["formats"]),
            str(reading["root_name"]),
            Taxonomy.from_json(reading["whole_tree"]) if reading["whole_tree"] else None,
            {name: float(weight) for name, weight in reading.get("weights", {}).items()},
        )
        if type(union.n_features) is not int or not 0 < union.n_features <= MAX_FEATURES:
            raise ValueError("the number of features is out of range")
        if not all(0 < weight <= 1000 for weight in union.weights.values()):
            raise ValueError("the weight of a kind of features is out of range")
        if not all(isinstance(name, str) for names in union.columns.values() for name in names):
            raise ValueError("a column's name is not text")
        if union.n_features != reading["n_features"]:
            raise ValueError("the number of features does not match the terms and columns")
        return union


def sources_in(records: Records) -> list[str]:
    """Return the records' columns that hold anything to make features of."""
    return [name for name in _SOURCE_NAMES if records[name].null_count < len(records)]


def describe(sources: Iterable[str]) -> str:
    return " and ".join(_SOURCE_NAMES.get(name, name) for name in sources)
