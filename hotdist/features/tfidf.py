"""Sublinear TF-IDF over a vocabulary that is fitted across workers and stored."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Self, get_args

import numpy as np

from hotdist.features.cells import joined_texts
from hotdist.features.featurizer import Cells, Entry, FeatureKind, Files, side_by_side
from hotdist.features.tokens import TermOptions, TextRules
from hotdist.lazy_sparse import SparseRows

if TYPE_CHECKING:
    import pyarrow as pa

    from hotdist.features.terms import TermFrequencies
    from hotdist.io.records import Records
    from hotdist.settings.text import TextSettings

# Runs of words are rare, so by idf alone they drown the words, unless characters speak for those.
_RUN_WEIGHT = 0.7
_TELLING_BYTES = 4  # of UTF-8: four Latin letters, or two of a larger script
_FIRST = np.zeros(1, np.intp)
_MANY_CHARACTERS = 20_000  # from here on, Arrow's speed repays its fixed cost


@dataclass(eq=False)
class Tfidf(FeatureKind):
    """Rows have unit length, and words and characters weigh the same in them.

    Under the folded rules, each unknown term counts in that length as the rarest known one would.
    So one known word among many unknown ones says less than it does alone.
    """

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
        options = TermOptions(**settings.model_dump(include=set(TermOptions.__annotations__)))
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
        import pyarrow.compute as pc

        idf = np.log((1 + counts.rows) / (1 + rows)) + 1
        if counts.options.folds and list(terms) == ["words"]:
            is_run = np.array(pc.match_substring(terms["words"], " "))
            idf[: len(is_run)][is_run] *= _RUN_WEIGHT
        lines = {name: "\n".join([*kept.to_pylist(), ""]).encode() for name, kept in terms.items()}
        return cls(counts.options, lines, idf.astype(np.float32))

    @cached_property
    def _lists(self) -> dict[str, list[str]]:
        return {name: lines.decode().split("\n")[:-1] for name, lines in self.terms.items()}

    @cached_property
    def _ids(self) -> list[dict[str, int]]:
        """For each analyzer, the features of its terms."""
        ids, first = [], 0
        for terms in self._lists.values():
            ids.append(dict(zip(terms, range(first, first + len(terms)), strict=True)))
            first += len(terms)
        return ids

    @cached_property
    def _unknown_square(self) -> np.float32:
        """What an unknown term adds to a row's squared length."""
        return np.float32(self.idf.max(initial=0) ** 2 if self.options.folds else 0)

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

    def faint_features(self) -> np.ndarray:
        """List the runs of characters that are so short that nearly any text has some."""
        if not (self.options.folds and "chars" in self.terms):
            return np.zeros(0, np.int32)
        ends = np.flatnonzero(np.frombuffer(self.terms["chars"], np.uint8) == ord("\n"))
        sizes = np.diff(ends, prepend=-1) - 1
        is_faint = sizes < min(_TELLING_BYTES, self.options.char_ngrams)
        return (self.width - len(ends) + np.flatnonzero(is_faint)).astype(np.int32)

    def transform(self, records: Records) -> SparseRows:
        return self._transform(records["text"].fill_null(""))

    def _transform(self, texts: pa.Array) -> SparseRows:
        from hotdist.features.terms import count_known

        parts, first = [], 0
        for name, (counts, unknown) in count_known(texts, self.options, self._arrays).items():
            values = (np.log(counts.values) + 1) * self.idf[first:][counts.indices]
            lengths = np.diff(counts.starts)
            filled = lengths > 0
            squares = np.add.reduceat(values * values, counts.starts[:-1][filled])
            squares += unknown[filled].astype(np.float32) * self._unknown_square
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
        parts = []
        for terms, ids in zip(self.options.terms_of(text), self._ids, strict=True):
            found = [i for i in map(ids.get, terms) if i is not None]
            distinct = sorted(set(found))
            indices = np.array(distinct, np.int32)
            values = self.idf.take(indices)
            if len(distinct) < len(found):
                counts = Counter(found)
                values *= np.log(np.array([counts[index] for index in distinct], np.float32)) + 1
            if distinct:
                square = np.add.reduceat(values * values, _FIRST)[0]
                square += (len(terms) - len(found)) * self._unknown_square
                values /= np.sqrt(square * len(self.terms))
            parts.append((indices, values))
        if len(parts) == 1:
            return parts[0]
        (words, word_values), (chars, char_values) = parts
        return np.concatenate([words, chars]), np.concatenate([word_values, char_values])

    def stored(self) -> tuple[Entry, Files]:
        lines = {f"{name}.txt": terms for name, terms in self.terms.items()}
        return self.options.stored(), {"idf.f32": self.idf.astype("<f4").tobytes(), **lines}

    @classmethod
    def load(cls, entry: Entry, files: Files) -> Self:
        options = TermOptions(**entry)
        terms = {name: files[f"{name}.txt"] for name in options.analyzers}
        idf = np.frombuffer(files["idf.f32"], "<f4")
        count = sum(lines.decode().count("\n") for lines in terms.values())
        if len(idf) != count or not np.all((idf > 0) & (idf < 100)):
            raise ValueError("the weights do not match the terms")
        if not all(type(n) is int and 1 <= n <= 8 for n in options.analyzers.values()):
            raise ValueError("the length of its n-grams is out of range")
        if options.text_rules not in get_args(TextRules):
            raise ValueError("its rules for texts are unknown")
        return cls(options, terms, idf)
