"""All that a model must remember of how its rows were read and turned into features."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from hotdist import storage
from hotdist.data.records import MAX_FEATURES, Records, has, sparse_rows, unpack
from hotdist.data.scaling import Scaling
from hotdist.data.terms import term_kinds
from hotdist.data.vocabulary import Vocabulary
from hotdist.errors import InputError
from hotdist.settings.ingest import ReadSettings, TextSettings
from hotdist.taxonomy import Taxonomy

_ABOUT = "reading.json"


@dataclass(frozen=True, eq=False)
class Reading:
    """Features are the rows' own vectors, or else text terms followed by number columns."""

    n_features: int
    settings: ReadSettings  # with what was inferred
    formats: tuple[str, ...] = ()
    vocabulary: Vocabulary | None = None
    scaling: Scaling | None = None
    root_name: str = ""  # labels may start with it
    whole_tree: Taxonomy | None = None  # kept where the dataset's tree is only a part of it

    @classmethod
    def for_vectors(cls, n_features: int) -> Self:
        return cls(n_features, ReadSettings.parse({}))

    @property
    def is_text(self) -> bool:
        return self.vocabulary is not None

    @property
    def inputs(self) -> list[str]:
        """The records' columns that the features are made of."""
        parts = {"text": self.vocabulary, "numbers": self.scaling}
        return [name for name, part in parts.items() if part is not None] or ["indices"]

    def feature_names(self, indices: Iterable[int]) -> list[str]:
        """Name each feature by its term, its column, or its id in the source files."""
        if self.inputs == ["indices"]:
            return [str(index + (self.settings.index_base or 0)) for index in indices]
        terms, columns = self.vocabulary, self.settings.number_columns
        first_column = self.n_features - len(columns)
        return [
            terms.names([index])[0]
            if terms and index < first_column
            else columns[index - first_column]
            for index in map(int, indices)
        ]

    def transform_texts(self, texts: Iterable[str | None]) -> sp.csr_array:
        """Featurise texts. Number columns, if the model also has such, count as empty."""
        if self.vocabulary is None:
            raise InputError(f"This model was trained on {describe(self.inputs)}, not on text.")
        try:
            column = pa.array(list(texts), pa.large_string(), from_pandas=True)
        except (pa.ArrowException, UnicodeError) as error:
            raise InputError(f"Each text should be a valid string ({error}).") from None
        features = self.vocabulary.transform(column.fill_null(""))
        features.resize((len(column), self.n_features))
        return features

    def transform_matrix(self, matrix: Any) -> sp.csr_array:
        """Featurise rows in memory: scale number columns; cut or pad vectors to the width."""
        if self.scaling is not None and self.vocabulary is None:
            numbers = np.asarray(matrix.toarray() if sp.issparse(matrix) else matrix, np.float64)
            if numbers.ndim != 2 or numbers.shape[1] != len(self.scaling):
                raise InputError(f"Give rows of {len(self.scaling)} numbers, not {numbers.shape}.")
            return self.scaling.transform(numbers)
        features = sp.csr_array(matrix, dtype=np.float32, copy=True)
        features.resize((features.shape[0], self.n_features))
        return features

    def transform(self, records: Records, index_base: Any = 0) -> sp.csr_array:
        """Featurise records, with one base or one a row. Entries outside the width are ignored."""
        given = [name for name in ("text", "numbers", "indices") if has(records, name)]
        if len(records) and not set(self.inputs) <= set(given):
            raise InputError(
                f"These rows hold {describe(given)}, where {describe(self.inputs)} are expected."
            )
        if self.inputs == ["indices"]:
            return self._vectors(records, index_base)
        blocks = []
        if self.vocabulary is not None:
            blocks.append(self.vocabulary.transform(records["text"]))
        if self.scaling is not None:
            numbers = unpack(records["numbers"], np.float64)[1]
            if len(numbers) != len(records) * len(self.scaling):
                raise InputError(f"These rows lack the {len(self.scaling)} number columns.")
            blocks.append(self.scaling.transform(numbers.reshape(-1, len(self.scaling))))
        return blocks[0] if len(blocks) == 1 else sp.hstack(blocks, format="csr")

    def _vectors(self, records: Records, index_base: Any) -> sp.csr_array:
        starts, indices = unpack(records["indices"], np.int32)
        values = unpack(records["values"], np.float32)[1]
        bases = np.asarray(index_base, np.int32)
        same = bases.min(initial=1) >= bases.max(initial=-1)
        indices = indices - (bases.max(initial=-1) if same else np.repeat(bases, np.diff(starts)))
        inside = indices.view(np.uint32) < self.n_features
        if not (inside.all() and values.all()):
            kept = inside & (values != 0)
            starts = np.append(0, np.cumsum(kept))[starts]
            indices, values = indices[kept], values[kept]
        return sparse_rows(starts, indices, values, self.n_features)

    def to_members(self) -> dict[str, bytes]:
        """Return files for a zip archive: JSON, lines of text, and little-endian arrays."""
        settings = self.settings.model_dump(exclude_defaults=True)
        if self.settings.label_file:
            settings["label_file"] = storage.redact(self.settings.label_file)
        about = {
            "n_features": self.n_features,
            "settings": settings,
            "formats": self.formats,
            "text": self.vocabulary and self.vocabulary.settings.model_dump(),
            "root_name": self.root_name,
            "whole_tree": self.whole_tree and self.whole_tree.to_json(),
        }
        members = {_ABOUT: json.dumps(about).encode()}
        if self.vocabulary is not None:
            members["idf.f32"] = self.vocabulary.idf.astype("<f4").tobytes()
            for kind, terms in self.vocabulary.terms.items():
                members[f"{kind}.txt"] = "\n".join([*terms.to_pylist(), ""]).encode()
        if self.scaling is not None:
            pair = np.stack([self.scaling.centre, self.scaling.factor])
            members["scaling.f64"] = pair.astype("<f8").tobytes()
        return members

    @classmethod
    def from_members(cls, members: Mapping[str, bytes]) -> Self:
        try:
            about = json.loads(members[_ABOUT])
            settings = ReadSettings.parse(about["settings"])
            reading = cls(
                about["n_features"],
                settings,
                tuple(about["formats"]),
                _vocabulary(about["text"], members) if about["text"] else None,
                _scaling(settings, members) if settings.number_columns else None,
                str(about["root_name"]),
                Taxonomy.from_json(about["whole_tree"]) if about["whole_tree"] else None,
            )
            fitted = len(reading.vocabulary or ()) + len(reading.scaling or ())
            if type(reading.n_features) is not int or not 0 < reading.n_features <= MAX_FEATURES:
                raise ValueError("the number of features is out of range")
            if reading.inputs != ["indices"] and fitted != reading.n_features:
                raise ValueError("the number of features does not match the terms and columns")
        except (KeyError, ValueError, TypeError, RecursionError) as error:
            raise InputError(f"The stored feature settings are damaged: {error}") from None
        return reading


def describe(inputs: Iterable[str]) -> str:
    words = {"text": "texts", "numbers": "number columns", "indices": "sparse vectors"}
    return " and ".join(words[name] for name in inputs)


def _vocabulary(stored: Mapping[str, Any], members: Mapping[str, bytes]) -> Vocabulary:
    settings = TextSettings.parse(stored)
    terms = {
        kind: pa.array(members[f"{kind}.txt"].decode().split("\n")[:-1], pa.large_string())
        for kind in term_kinds(settings)
    }
    idf = np.frombuffer(members["idf.f32"], "<f4")
    if len(idf) != sum(map(len, terms.values())) or not np.all((idf >= 1) & (idf < 100)):
        raise ValueError("the weights do not match the terms")
    return Vocabulary(settings, terms, idf)


def _scaling(settings: ReadSettings, members: Mapping[str, bytes]) -> Scaling:
    pair = np.frombuffer(members["scaling.f64"], "<f8").reshape(2, len(settings.number_columns))
    if not np.isfinite(pair).all():
        raise ValueError("the scaling is not finite")
    return Scaling(*pair)
