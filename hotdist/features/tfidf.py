"""Sublinear TF-IDF over a vocabulary that is fitted across workers and stored."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np

from hotdist.features import tokens
from hotdist.features.cells import joined_texts
from hotdist.features.featurizer import About, Cells, FeatureRows, side_by_side

if TYPE_CHECKING:
    import pyarrow as pa

    from hotdist.features.terms import TermFrequencies
    from hotdist.io.records import Records
    from hotdist.settings.text import TextSettings

_NGRAMS = {
    "words": ("word_ngrams", tokens.word_ngrams),
    "chars": ("char_ngrams", tokens.char_ngrams),
}
_FIRST = np.zeros(1, np.intp)
_MANY_CHARACTERS = 20_000  # from here on, Arrow's speed repays its fixed cost


def term_kinds(text_features: str) -> list[str]:
    return ["words", "chars"] if text_features == "both" else [text_features]


@dataclass(frozen=True, eq=False)
class Tfidf:
    """Rows have unit length, and words and characters weigh the same in them."""

    source: ClassVar[str] = "text"
    columns_option: ClassVar[str] = "text_columns"
    dense: ClassVar[bool] = False

    options: About  # the fields of `TextSettings`
    terms: dict[str, bytes]  # for "words", then "chars": sorted terms, each ended by a newline
    idf: np.ndarray  # float32, for all the terms in that order

    def __reduce__(self) -> tuple[object, ...]:
        return Tfidf, (self.options, self.terms, self.idf)  # without the lookup tables

    @classmethod
    def tally(cls, records: Records, settings: TextSettings) -> TermFrequencies | None:
        from hotdist.features.terms import TermFrequencies

        if records["text"].null_count == len(records):
            return None
        return TermFrequencies.of(records["text"].fill_null(""), settings.term_options())

    @classmethod
    def fit(cls, tally: TermFrequencies, settings: TextSettings) -> Self:
        return cls.of_terms(*tally.commonest(settings), tally.rows, settings)

    @classmethod
    def of_terms(
        cls, terms: dict[str, pa.Array], rows: np.ndarray, all_rows: int, settings: TextSettings
    ) -> Self:
        idf = np.log((1 + all_rows) / (1 + rows)) + 1
        lines = {kind: "\n".join([*kept.to_pylist(), ""]).encode() for kind, kept in terms.items()}
        return cls(settings.term_options(), lines, idf.astype(np.float32))

    @property
    def width(self) -> int:
        return len(self.idf)

    @cached_property
    def _lists(self) -> dict[str, list[str]]:
        return {kind: lines.decode().split("\n")[:-1] for kind, lines in self.terms.items()}

    @cached_property
    def _ids(self) -> dict[str, dict[str, int]]:
        ids, first = {}, 0
        for kind, terms in self._lists.items():
            ids[kind] = dict(zip(terms, range(first, first + len(terms)), strict=True))
            first += len(terms)
        return ids

    @cached_property
    def _arrays(self) -> dict[str, pa.Array]:
        import pyarrow as pa
        import pyarrow.compute as pc

        lines = pc.split_pattern(pa.array(self.terms.values(), pa.large_string()), "\n")
        return {kind: terms.values[:-1] for kind, terms in zip(self.terms, lines, strict=True)}

    def name(self, index: int) -> str:
        """Character n-grams are put in brackets, which show their spaces."""
        words = self._lists.get("words", [])
        if index < len(words):
            return words[index]
        return f"[{self._lists['chars'][index - len(words)]}]"

    def transform(self, records: Records) -> FeatureRows:
        return self._transform(records["text"].fill_null(""))

    def _transform(self, texts: pa.Array) -> FeatureRows:
        from hotdist.features.terms import count_known

        parts, first = [], 0
        for kind, counts in count_known(texts, self.options, self._arrays).items():
            values = (np.log(counts.values) + 1) * self.idf[first:][counts.indices]
            lengths = np.diff(counts.starts)
            filled = lengths > 0
            squares = np.add.reduceat(values * values, counts.starts[:-1][filled])
            values /= np.repeat(np.sqrt(squares * len(self.terms)), lengths[filled])
            parts.append(counts._replace(values=values))
            first += len(self._arrays[kind])
        return side_by_side(parts, map(len, self._arrays.values()))

    def encode(self, columns: Sequence[Cells]) -> FeatureRows:
        texts = joined_texts(columns)
        if len(texts) == 1:
            indices, values = self._encode_text(texts[0])
            return FeatureRows(np.array([0, len(indices)]), indices, values)
        # Arrow passes over the vocabulary, which must not outweigh the texts themselves.
        if "pyarrow" in sys.modules and sum(map(len, texts)) > _MANY_CHARACTERS + self.width:
            import pyarrow as pa

            encoded = [text.encode(errors="replace") for text in texts]
            return self._transform(pa.array(encoded, pa.large_string()))
        rows = [self._encode_text(text) for text in ["", *texts]]
        starts = np.cumsum([len(indices) for indices, _ in rows])
        return FeatureRows(starts, *map(np.concatenate, zip(*rows, strict=True)))

    def _encode_text(self, text: str) -> tuple[np.ndarray, np.ndarray]:
        """Do the float32 operations of `_transform` in the same order, to give the same bits."""
        text, parts = tokens.lowered(text), []
        for kind, ids in self._ids.items():
            option, ngrams = _NGRAMS[kind]
            found = [i for i in map(ids.get, ngrams(text, self.options[option])) if i is not None]
            distinct = sorted(set(found))
            indices = np.array(distinct, np.int32)
            values = self.idf.take(indices)
            if len(distinct) < len(found):
                counts = Counter(found)
                values *= np.log(np.array([counts[index] for index in distinct], np.float32)) + 1
            if distinct:
                values /= np.sqrt(np.add.reduceat(values * values, _FIRST)[0] * len(self.terms))
            parts.append((indices, values))
        if len(parts) == 1:
            return parts[0]
        (words, word_values), (chars, char_values) = parts
        return np.concatenate([words, chars]), np.concatenate([word_values, char_values])

    def stored(self) -> tuple[About, dict[str, bytes]]:
        lines = {f"{kind}.txt": terms for kind, terms in self.terms.items()}
        return self.options, {"idf.f32": self.idf.astype("<f4").tobytes(), **lines}

    @classmethod
    def load(cls, about: About, members: Mapping[str, bytes]) -> Self:
        terms = {kind: members[f"{kind}.txt"] for kind in term_kinds(about["text_features"])}
        idf = np.frombuffer(members["idf.f32"], "<f4")
        count = sum(lines.decode().count("\n") for lines in terms.values())
        if len(idf) != count or not np.all((idf >= 1) & (idf < 100)):
            raise ValueError("the weights do not match the terms")
        lengths = [about[_NGRAMS[kind][0]] for kind in terms]
        if not all(type(length) is int and 1 <= length <= 8 for length in lengths):
            raise ValueError("the length of its n-grams is out of range")
        return cls(about, terms, idf)
