"""Blocks of features side by side, with all that a model remembers of how its rows were read."""

from __future__ import annotations

import json
from bisect import bisect_right
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from hotdist.errors import InputError
from hotdist.features import cells
from hotdist.features.categories import Categories
from hotdist.features.embedding import Embedding
from hotdist.features.featurizer import (
    MAX_FEATURES,
    About,
    Cells,
    FeatureBlock,
    FeatureRows,
    side_by_side,
)
from hotdist.features.matrices import as_csr, is_sparse, rows_of
from hotdist.features.numbers import Numbers
from hotdist.features.sparse_vectors import SparseVectors
from hotdist.features.tfidf import Tfidf
from hotdist.features.vectors import Vectors
from hotdist.taxonomy import Taxonomy
from hotdist.wording import did_you_mean

if TYPE_CHECKING:
    import scipy.sparse as sp

    from hotdist.io.records import Records
    from hotdist.settings.ingest import ReadSettings

# In the order of their features, with the dense kinds last.
KINDS: dict[str, type[FeatureBlock]] = {
    "sparse": SparseVectors,
    "text": Tfidf,
    "numbers": Numbers,
    "categories": Categories,
    "vector": Vectors,
    "embedding": Embedding,
}
# Each block's rows have a length of about 1. An embedding at that length outweighs long texts.
_DEFAULT_WEIGHTS = {"embedding": 0.7}
SOURCES = list(dict.fromkeys(kind.source for kind in KINDS.values()))
_SOURCE_NAMES = {
    "text": "texts",
    "numbers": "number columns",
    "categories": "category columns",
    "vector": "vector columns",
    "indices": "sparse vectors",
}
_ABOUT = "reading.json"


@dataclass(frozen=True, eq=False)
class FeatureUnion:
    blocks: dict[str, FeatureBlock]  # by kind, in the order of `KINDS`
    read_options: About = field(default_factory=dict)  # of `ReadSettings`, with what was inferred
    formats: tuple[str, ...] = ()
    root_name: str = ""  # labels may start with it
    whole_tree: Taxonomy | None = None  # kept where the dataset's tree is only a part of it
    weights: dict[str, float] = field(default_factory=dict)  # by kind; 1 if left out

    @classmethod
    def for_vectors(cls, n_features: int) -> Self:
        return cls({"sparse": SparseVectors(n_features)})

    def weighted(self, given: Mapping[str, float] | None) -> Self:
        """Return the union with these weights or the default ones, less the blocks at 0."""
        for kind in (given or {}).keys() - self.blocks.keys():
            raise InputError(
                f"--block-weights names '{kind}', but the kinds of features here are "
                f"{', '.join(self.blocks)}.{did_you_mean(kind, self.blocks)}"
            )
        weights = {kind: _DEFAULT_WEIGHTS.get(kind, 1.0) for kind in self.blocks} | dict(
            given or {}
        )
        blocks = {kind: block for kind, block in self.blocks.items() if weights[kind]}
        if not blocks:
            raise InputError("--block-weights leaves no features. Give one kind a weight above 0.")
        if "sparse" in blocks and weights["sparse"] != 1:
            raise InputError("Sparse vectors stand alone, so leave out --block-weights.")
        return replace(self, blocks=blocks, weights={kind: weights[kind] for kind in blocks})

    @cached_property
    def settings(self) -> ReadSettings:
        from hotdist.settings.ingest import ReadSettings

        return ReadSettings.parse(self.read_options)

    @cached_property
    def _widths(self) -> list[int]:
        return [block.width for block in self.blocks.values()]

    @cached_property
    def n_features(self) -> int:
        return sum(self._widths)

    @property
    def n_dense(self) -> int:
        """How many of the last features belong to dense blocks."""
        return sum(block.width for block in self.blocks.values() if block.dense)

    @cached_property
    def is_text(self) -> bool:
        return any(block.source == "text" for block in self.blocks.values())

    @property
    def inputs(self) -> list[str]:
        """The records' columns that the features are made of."""
        return list(dict.fromkeys(block.source for block in self.blocks.values()))

    def has_embedding(self, other: object) -> bool:
        """Whether its embeddings are those that the block `other` would make."""
        own = self.blocks.get("embedding")
        if isinstance(own, Embedding) and isinstance(other, Embedding):
            return own.checksum == other.checksum
        return False

    def stored_inputs(self, dataset: FeatureUnion) -> list[str]:
        """The columns to read from a dataset with these features, to make our own of them."""
        return self.inputs + ["embedding"] * dataset.has_embedding(self.blocks.get("embedding"))

    @cached_property
    def _columns(self) -> list[list[str]]:
        """For each block, the table's columns that it reads. Documents have the one, "text"."""
        blocks = self.blocks.values()
        return [self.read_options.get(block.columns_option) or [block.source] for block in blocks]

    def feature_names(self, indices: Iterable[int]) -> list[str]:
        """Name each feature by its term, its column, or its id in the source files."""
        blocks, firsts = list(self.blocks.values()), [0, *accumulate(self._widths)]
        places = ((bisect_right(firsts, index) - 1, index) for index in map(int, indices))
        return [blocks[place].name(index - firsts[place]) for place, index in places]

    def transform(self, records: Records, index_base: int | np.ndarray = 0) -> sp.csr_array:
        """Featurise records. `index_base` is that of their feature ids: one, or one a row."""
        given = sources_in(records)
        if len(records) and not set(self.inputs) - {"vector"} <= set(given):  # it may be empty
            raise InputError(
                f"These rows hold {describe(given)}, where {describe(self.inputs)} are expected."
            )
        parts = [
            block.transform(records, index_base)
            if isinstance(block, SparseVectors)
            else block.transform(records)
            for block in self.blocks.values()
        ]
        return self._joined(self.blocks, parts).to_csr(self.n_features)

    def with_dense(self, sparse: sp.csr_array, records: Records) -> sp.csr_array:
        """Complete rows whose other blocks were stored as features."""
        dense = {kind: block for kind, block in self.blocks.items() if block.dense}
        rest = self._joined(dense, [block.transform(records) for block in dense.values()])
        widths = self.n_features - self.n_dense, self.n_dense
        return side_by_side([rows_of(sparse), rest], widths).to_csr(self.n_features)

    def _joined(self, blocks: Mapping[str, FeatureBlock], parts: list[FeatureRows]) -> FeatureRows:
        for place, kind in enumerate(blocks):
            if (weight := self.weights.get(kind, 1)) != 1:
                parts[place] = parts[place]._replace(values=parts[place].values * weight)
        return side_by_side(parts, (block.width for block in blocks.values()))

    def matrix(self, rows: object) -> sp.csr_array:
        """Return `encode(rows)` as a SciPy array."""
        return self.encode(rows).to_csr(self.n_features)

    def encode(self, rows: object) -> FeatureRows:
        """Featurise a caller's texts, records, data frame or matrix, just as `transform` would.

        Beside bare texts, the other columns count as empty. A matrix holds the columns of a model
        that has only numbers or only a vector, and otherwise the features themselves.
        """
        given: Any = rows
        if type(rows) is list and rows and isinstance(rows[0], str):  # the commonest call, first
            return self._encode_texts(rows)
        if isinstance(rows, str | bytes | Mapping) or rows is None:
            one = "record" if isinstance(rows, Mapping) else "text"
            raise InputError(f"Give a list of {one}s, not one {one}: [{one}].")
        if hasattr(rows, "columns") and "sparse" not in self.blocks:
            return self._encode_columns(cells.columns_of_frame(rows, self._column_names))
        if is_sparse(rows) or getattr(rows, "ndim", 1) != 1 or not isinstance(rows, Iterable):
            return self._encode_matrix(rows)
        given = list(given)
        if not given:
            return FeatureRows.dense(np.zeros((0, 0)))
        if isinstance(given[0], Mapping):
            return self._encode_columns(cells.columns_of_records(given, self._column_names))
        if any(isinstance(row, str) for row in given) or all(map(cells.is_missing, given)):
            return self._encode_texts(given)
        return self._encode_matrix(given)

    @cached_property
    def _column_names(self) -> list[str]:
        return list(dict.fromkeys(name for names in self._columns for name in names))

    def _encode_columns(self, table: Mapping[str, Cells]) -> FeatureRows:
        pairs = zip(self.blocks.values(), self._columns, strict=True)
        parts = [block.encode([table[name] for name in names]) for block, names in pairs]
        return self._joined(self.blocks, parts)

    def _encode_texts(self, texts: list[object]) -> FeatureRows:
        if not self.is_text:
            raise InputError(f"This model was trained on {describe(self.inputs)}, not on text.")
        if len(self.blocks) == 1 and self.weights.get("text") == 1:
            return self.blocks["text"].encode([texts])
        parts = [
            block.encode([texts] if block.source == "text" else [[None] * len(texts)] * len(names))
            for block, names in zip(self.blocks.values(), self._columns, strict=True)
        ]
        return self._joined(self.blocks, parts)

    def _encode_matrix(self, matrix: Any) -> FeatureRows:
        if self.inputs not in (["numbers"], ["vector"]):
            if self.n_dense:
                raise InputError("Give this model texts, records or a data frame, not a matrix.")
            return rows_of(as_csr(matrix, self.n_features))
        try:
            numbers = np.asarray(matrix.toarray() if is_sparse(matrix) else matrix, np.float64)
        except (TypeError, ValueError) as error:
            raise InputError(f"Give records or a matrix of numbers: {error}.") from None
        if numbers.ndim != 2 or numbers.shape[1] != self.n_features:
            raise InputError(f"Give rows of {self.n_features} numbers, not {numbers.shape}.")
        (block,) = self.blocks.values()
        return self._joined(
            self.blocks, [block.encode([numbers] if block.dense else list(numbers.T))]
        )

    def to_members(self) -> dict[str, bytes]:
        """Return files for a zip archive: JSON, lines of text, and little-endian arrays."""
        from hotdist import storage

        options = dict(self.read_options)
        if options.get("label_file"):
            options["label_file"] = storage.redact(options["label_file"])
        stored = {kind: block.stored() for kind, block in self.blocks.items()}
        about = {
            "n_features": self.n_features,
            "blocks": {kind: about for kind, (about, _) in stored.items()},
            "weights": self.weights,
            "settings": options,
            "formats": self.formats,
            "root_name": self.root_name,
            "whole_tree": self.whole_tree and self.whole_tree.to_json(),
        }
        members = {name: file for _, files in stored.values() for name, file in files.items()}
        return {_ABOUT: json.dumps(about).encode(), **members}

    @classmethod
    def from_members(cls, members: Mapping[str, bytes]) -> Self:
        try:
            about = json.loads(members[_ABOUT])
            blocks = about["blocks"] if "blocks" in about else _blocks_of_version_1(about)
            union = cls(
                {
                    kind: KINDS[kind].load(blocks[kind], members)
                    for kind in sorted(blocks, key=list(KINDS).index)
                },
                dict(about["settings"]),
                tuple(about["formats"]),
                str(about["root_name"]),
                Taxonomy.from_json(about["whole_tree"]) if about["whole_tree"] else None,
                {kind: float(weight) for kind, weight in about.get("weights", {}).items()},
            )
            if type(union.n_features) is not int or not 0 < union.n_features <= MAX_FEATURES:
                raise ValueError("the number of features is out of range")
            if not all(0 < weight <= 1000 for weight in union.weights.values()):
                raise ValueError("a block's weight is out of range")
            if not all(isinstance(name, str) for names in union._columns for name in names):
                raise ValueError("a column's name is not text")
            if union.n_features != about["n_features"]:
                raise ValueError("the number of features does not match the terms and columns")
        except (KeyError, ValueError, TypeError, AttributeError, RecursionError) as error:
            raise InputError(f"The stored feature settings are damaged: {error}") from None
        return union


def _blocks_of_version_1(about: About) -> About:
    columns, base = about["settings"].get("number_columns"), about["settings"].get("index_base")
    blocks = {"text": about["text"], "numbers": columns and {"columns": columns}}
    sparse = {"sparse": {"width": about["n_features"], "index_base": base or 0}}
    return {kind: block for kind, block in blocks.items() if block} or sparse


def sources_in(records: Records) -> list[str]:
    return [name for name in SOURCES if records[name].null_count < len(records)]


def describe(sources: Iterable[str]) -> str:
    return " and ".join(_SOURCE_NAMES.get(name, name) for name in sources)
