"""Sublinear TF-IDF over a vocabulary that is fitted across workers and stored.

A few texts are tokenised here, in plain Python, into the very terms that `terms` finds with Arrow.
"""

from __future__ import annotations

import re
import sys
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from hotdist.features.cells import joined_texts
from hotdist.features.featurizer import Cells, Entry, FeatureKind, Files, side_by_side
from hotdist.lazy_sparse import SparseRows

if TYPE_CHECKING:
    import pyarrow as pa

    from hotdist.features.terms import TermFrequencies
    from hotdist.io.records import Records
    from hotdist.settings.text import TextSettings

_ASCII_WORD = re.compile(r"\w\w+", re.ASCII)
# Arrow lowers one character at a time. Python differs from that on these two alone.
_LOWERED_ALONE = {0x130: "i", 0x3A3: "σ"}
_FIRST = np.zeros(1, np.intp)
_MANY_CHARACTERS = 20_000  # from here on, Arrow's speed repays its fixed cost


@dataclass(frozen=True)
class TermOptions:
    """The `TextSettings` that a vocabulary was made with, as they are stored.

    A new option needs a default here: the value under which stored models answer as before.
    """

    text_features: str
    word_ngrams: int
    char_ngrams: int
    min_documents: int | None
    max_features: int

    @property
    def analyzers(self) -> dict[str, int]:
        """Those in use of "words" and "chars", each with the length of its longest n-gram."""
        both = {"words": self.word_ngrams, "chars": self.char_ngrams}
        if self.text_features == "both":
            return both
        return {self.text_features: both[self.text_features]}


class _Separators(dict[int, int]):
    """For `str.translate`. Python's \\w leaves out marks, which would cut most Indic words."""

    def __missing__(self, code: int) -> int:
        inside = unicodedata.category(chr(code))[0] in "LNM" or code == ord("_")
        return self.setdefault(code, code if inside else ord(" "))


_SEPARATORS = _Separators()


def lowered(text: str) -> str:
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).translate(_LOWERED_ALONE)
    return text.lower()


def word_ngrams(text: str, longest: int) -> list[str]:
    if text.isascii():
        words = _ASCII_WORD.findall(text)
    else:
        words = [word for word in text.translate(_SEPARATORS).split() if len(word) > 1]
    if longest == 1:
        return words
    lengths = range(1, longest + 1)
    return [" ".join(words[i : i + n]) for n in lengths for i in range(len(words) - n + 1)]


def char_ngrams(text: str, longest: int) -> list[str]:
    padded, lengths = [f" {token} " for token in text.split()], range(2, longest + 1)
    return [
        token[i : i + n] for token in padded for n in lengths for i in range(len(token) - n + 1)
    ]


@dataclass(eq=False)
class Tfidf(FeatureKind):
    """Rows have unit length, and words and characters weigh the same in them."""

    source = "text"
    columns_option = "text_columns"

    options: TermOptions
    terms: dict[str, bytes]  # by analyzer: sorted terms, each ended by a newline
    idf: np.ndarray  # float32, for all the terms in that order

    def __post_init__(self) -> None:
        self.width = len(self.idf)

    def __reduce__(self) -> tuple[object, ...]:
        return Tfidf, (self.options, self.terms, self.idf)  # without the lookup tables

    @classmethod
    def tally(cls, records: Records, settings: TextSettings) -> tuple[TermFrequencies, int] | None:
        from hotdist.features.terms import TermFrequencies

        if records["text"].null_count == len(records):
            return None
        options = TermOptions(**settings.term_options())
        counts = TermFrequencies.of(records["text"].fill_null(""), options)
        return counts, counts.nonzeros

    @classmethod
    def fit(cls, counts: TermFrequencies, settings: TextSettings) -> Self:
        return cls.of_terms(counts, *counts.commonest())

    @classmethod
    def of_terms(
        cls, counts: TermFrequencies, terms: dict[str, pa.Array], rows: np.ndarray
    ) -> Self:
        """Make a vocabulary of some of the counted terms, given in how many rows each occurs."""
        idf = np.log((1 + counts.rows) / (1 + rows)) + 1
        lines = {name: "\n".join([*kept.to_pylist(), ""]).encode() for name, kept in terms.items()}
        return cls(counts.options, lines, idf.astype(np.float32))

    @cached_property
    def _lists(self) -> dict[str, list[str]]:
        return {name: lines.decode().split("\n")[:-1] for name, lines in self.terms.items()}

    @cached_property
    def _lookups(self) -> Sequence[tuple[Callable[[str, int], list[str]], int, dict[str, int]]]:
        """For each analyzer: what finds a text's n-grams, their greatest length, and their ids."""
        lookups, first = [], 0
        for name, terms in self._lists.items():
            ids = dict(zip(terms, range(first, first + len(terms)), strict=True))
            ngrams = word_ngrams if name == "words" else char_ngrams
            lookups.append((ngrams, self.options.analyzers[name], ids))
            first += len(terms)
        return lookups

    @cached_property
    def _arrays(self) -> dict[str, pa.Array]:
        import pyarrow as pa
        import pyarrow.compute as pc

        lines = pc.split_pattern(pa.array(self.terms.values(), pa.large_string()), "\n")
        return {name: terms.values[:-1] for name, terms in zip(self.terms, lines, strict=True)}

    def name(self, index: int) -> str:
        """Return the term. A character n-gram is put in brackets, which show its spaces."""
        words = self._lists.get("words", [])
        if index < len(words):
            return words[index]
        return f"[{self._lists['chars'][index - len(words)]}]"

    def transform(self, records: Records) -> SparseRows:
        return self._transform(records["text"].fill_null(""))

    def _transform(self, texts: pa.Array) -> SparseRows:
        from hotdist.features.terms import count_known

        parts, first = [], 0
        for name, counts in count_known(texts, self.options, self._arrays).items():
            values = (np.log(counts.values) + 1) * self.idf[first:][counts.indices]
            lengths = np.diff(counts.starts)
            filled = lengths > 0
            squares = np.add.reduceat(values * values, counts.starts[:-1][filled])
            values /= np.repeat(np.sqrt(squares * len(self.terms)), lengths[filled])
            parts.append(counts._replace(values=values))
            first += len(self._arrays[name])
        return side_by_side(parts, map(len, self._arrays.values()))

    def encode(self, columns: Sequence[Cells]) -> SparseRows:
        texts = joined_texts(columns)
        if len(texts) == 1:
            indices, values = self._encode_text(texts[0])
            return SparseRows(np.array([0, len(indices)]), indices, values)
        # Arrow passes over the vocabulary, which must not outweigh the texts themselves.
        if "pyarrow" in sys.modules and sum(map(len, texts)) > _MANY_CHARACTERS + self.width:
            import pyarrow as pa

            encoded = [text.encode(errors="replace") for text in texts]
            return self._transform(pa.array(encoded, pa.large_string()))
        rows = [self._encode_text(text) for text in ["", *texts]]
        starts = np.cumsum([len(indices) for indices, _ in rows])
        return SparseRows(starts, *map(np.concatenate, zip(*rows, strict=True)))

    def _encode_text(self, text: str) -> tuple[np.ndarray, np.ndarray]:
        """Return one text's features, by `_transform`'s float32 operations and so its bits."""
        text, parts = lowered(text), []
        for ngrams, longest, ids in self._lookups:
            found = [i for i in map(ids.get, ngrams(text, longest)) if i is not None]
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

    def stored(self) -> tuple[Entry, Files]:
        lines = {f"{name}.txt": terms for name, terms in self.terms.items()}
        return asdict(self.options), {"idf.f32": self.idf.astype("<f4").tobytes(), **lines}

    @classmethod
    def load(cls, entry: Entry, files: Files) -> Self:
        options = TermOptions(**entry)
        terms = {name: files[f"{name}.txt"] for name in options.analyzers}
        idf = np.frombuffer(files["idf.f32"], "<f4")
        count = sum(lines.decode().count("\n") for lines in terms.values())
        if len(idf) != count or not np.all((idf >= 1) & (idf < 100)):
            raise ValueError("the weights do not match the terms")
        if not all(type(n) is int and 1 <= n <= 8 for n in options.analyzers.values()):
            raise ValueError("the length of its n-grams is out of range")
        return cls(options, terms, idf)
