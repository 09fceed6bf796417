"""Count the word and character n-grams of many texts, as `tokens` defines them.

The work is done once for each distinct token, in Arrow and SciPy, without the GIL.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from hotdist.errors import InputError
from hotdist.features.tokens import TermOptions, folded
from hotdist.io.records import unpack
from hotdist.lazy_sparse import SparseRows

FEW_ROWS = 1000  # below this, a word seen once is too precious to drop
MAX_DISTINCT_TERMS = 100_000_000
_IN_WORD = r"\pL\pN\pM_"
_SPACE, _NOTHING = pa.scalar(" ", pa.large_string()), pa.scalar("", pa.large_string())
_SLICE_BYTES = 6 << 20

Counts = tuple[sp.csr_array, pa.Array]  # rows × terms, and the terms


@dataclass
class TermFrequencies:
    """In how many rows each term occurs, as tables that are merged now and then."""

    options: TermOptions
    rows: int
    nonzeros: int = 0
    tables: dict[str, list[pa.Table]] = field(default_factory=dict)  # by analyzer

    @classmethod
    def of(cls, texts: pa.Array, options: TermOptions) -> "TermFrequencies":
        total = cls(options, len(texts))
        for part in _in_slices(texts):
            for name, (counts, terms) in _count_terms(part, options).items():
                total.nonzeros += counts.nnz
                rows = np.bincount(counts.indices, minlength=len(terms))
                total.tables.setdefault(name, []).append(pa.table({"term": terms, "rows": rows}))
        return total

    def __add__(self, other: "TermFrequencies") -> "TermFrequencies":
        total = TermFrequencies(
            self.options, self.rows + other.rows, self.nonzeros + other.nonzeros
        )
        for name, more in other.tables.items():
            tables = self.tables[name] + more
            # Merging only once the rest outweighs the merged table keeps the total work linear.
            is_due = sum(map(len, tables[1:])) > max(len(tables[0]), 1_000_000)
            total.tables[name] = [_merged(tables)] if is_due else tables
        return total

    def keeping(self, texts: pa.Array) -> "TermFrequencies":
        """Add texts whose terms count as common enough, however rare they are."""
        more = self.of(texts, self.options)
        more.rows = 0
        for name, tables in more.tables.items():
            table = _merged(tables)
            rows = np.maximum(table["rows"].to_numpy(), self._least_rows)
            more.tables[name] = [pa.table({"term": table["term"], "rows": rows})]
        return self + more

    @cached_property
    def _spectrum(self) -> tuple[np.ndarray, np.ndarray]:
        """Numbers of rows, and how many terms are in just so many."""
        rows = [_merged(tables)["rows"].to_numpy() for tables in self.tables.values()]
        return np.unique(np.concatenate(rows), return_counts=True)

    @property
    def _single_share(self) -> float:
        rows, terms = self._spectrum
        return float(terms[rows == 1].sum() / max(terms.sum(), 1))

    def expected_terms(self, n_rows: np.ndarray) -> np.ndarray:
        """Estimate the distinct terms in each number of rows like these.

        Past the rows that were counted, a vocabulary grows by Heaps' law. The exponent is the share
        of terms that were seen once, as those are what one more row adds.
        """
        rows, terms = self._spectrum
        sizes, places = np.unique(n_rows / self.rows, return_inverse=True)
        seen = (1 - (1 - np.minimum(sizes, 1)[:, None]) ** rows) @ terms
        return (seen * np.maximum(sizes, 1) ** self._single_share)[places]

    def expected_repeated_terms(self, n_rows: int) -> float:
        """Estimate the terms that are in two or more of so many rows."""
        return float(self.expected_terms(np.array([n_rows]))[0] * (1 - self._single_share))

    @property
    def _least_rows(self) -> int:
        return self.options.min_documents or (2 if self.rows >= FEW_ROWS else 1)

    def commonest(self) -> tuple[dict[str, pa.Array], np.ndarray]:
        """Return the terms to keep, sorted, and in how many rows each occurs."""
        least = self._least_rows
        tables = {}
        for name, parts in self.tables.items():
            is_kept = pc.field("rows") >= least
            if name == "words" and self.options.keeps_rare_words:
                is_kept |= ~pc.match_substring(pc.field("term"), " ")
            tables[name] = _merged(parts).filter(is_kept).sort_by("term")
        rows = np.concatenate([table["rows"].to_numpy() for table in tables.values()])
        if not len(rows):
            raise InputError(
                f"No term occurs in {least} or more of the {self.rows:,} texts. Check "
                "--text-column, lower --min-documents, or try --text-features chars."
            )
        kept = np.zeros(len(rows), bool)
        kept[np.argsort(-rows, kind="stable")[: self.options.max_features]] = True
        masks = np.split(kept, np.cumsum([len(table) for table in tables.values()])[:-1])
        pairs = zip(tables.items(), masks, strict=True)
        terms = {name: table["term"].combine_chunks().filter(mask) for (name, table), mask in pairs}
        return terms, np.minimum(rows[kept], self.rows)


def _merged(tables: list[pa.Table]) -> pa.Table:
    groups = pa.concat_tables(tables).group_by("term", use_threads=False)
    table = groups.aggregate([("rows", "sum")]).rename_columns({"rows_sum": "rows"})
    if len(table) > MAX_DISTINCT_TERMS:
        raise InputError(
            f"The texts hold over {MAX_DISTINCT_TERMS:,} distinct terms. Use shorter n-grams."
        )
    return table.select(["term", "rows"])


def count_known(
    texts: pa.Array, options: TermOptions, vocabulary: Mapping[str, pa.Array]
) -> dict[str, tuple[SparseRows, np.ndarray]]:
    """For each analyzer, count its vocabulary's terms by their places, and each row's others."""
    parts: dict[str, list[sp.csr_array]] = {name: [] for name in vocabulary}
    unknown: dict[str, list[np.ndarray]] = {name: [] for name in vocabulary}
    for part in _in_slices(texts):
        for name, (counts, seen) in _count_terms(part, options).items():
            # The texts' terms are hashed, not the vocabulary, so that a small batch is quick.
            places = pc.index_in(vocabulary[name], seen).fill_null(-1).to_numpy()
            known = np.flatnonzero(places >= 0).astype(np.int32)
            # Going through columns puts every row in order, in linear time.
            chosen = counts.tocsc()[:, places[known]].tocsr()
            rows = SparseRows(chosen.indptr, known[chosen.indices], chosen.data).to_csr(len(places))
            parts[name].append(rows)
            unknown[name].append(counts.sum(axis=1) - chosen.sum(axis=1))
    return {
        name: (SparseRows.of_csr(sp.vstack(rows, format="csr")), np.concatenate(unknown[name]))
        for name, rows in parts.items()
    }


def _in_slices(texts: pa.Array) -> Iterator[pa.Array]:
    """Cut texts into runs whose n-grams fit in memory."""
    starts = unpack(texts, np.uint8)[0]
    edges = np.flatnonzero(np.diff(starts[:-1] // _SLICE_BYTES)) + 1
    for start, stop in pairwise([0, *edges, len(texts)]):
        yield texts[start:stop]


def _count_terms(texts: pa.Array, options: TermOptions) -> dict[str, Counts]:
    plain = _folded(texts) if options.folds else pc.utf8_lower(pc.utf8_normalize(texts, "NFC"))
    rows, tokens = _flatten(pc.utf8_split_whitespace(plain), shortest=1)
    codes, distinct = _encode(tokens)
    counts = {}
    if "words" in options.analyzers:
        counts["words"] = _word_ngrams(rows, codes, distinct, len(texts), options)
    if "chars" in options.analyzers:
        by_token, terms = _char_ngrams(distinct, options.char_ngrams)
        counts["chars"] = _count(rows, codes, len(texts), len(distinct)) @ by_token, terms
    return counts


def _folded(texts: pa.Array) -> pa.Array:
    """Arrow cannot fold case, so Python does that, for each distinct token that is not ASCII."""
    texts = pc.ascii_lower(texts)
    is_other = pc.invert(pc.string_is_ascii(texts))
    if not is_other.true_count:
        return texts
    lists = pc.utf8_split_whitespace(texts.filter(is_other))
    codes, tokens = _encode(lists.values)
    marks = pc.invert(pc.string_is_ascii(tokens))
    others = pa.array(map(folded, tokens.filter(marks).to_pylist()), tokens.type)
    tokens = pc.replace_with_mask(tokens, marks, others).take(codes)
    joined = pc.binary_join(type(lists).from_arrays(lists.offsets, tokens), _SPACE)
    return pc.replace_with_mask(texts, is_other, joined)


def _words(tokens: pa.Array, folds: bool) -> tuple[np.ndarray, pa.Array]:
    """Return the words of the tokens, and the token that each came from."""
    if not folds:
        return _flatten(pc.split_pattern_regex(tokens, f"[^{_IN_WORD}]+"), shortest=2)
    # Signs stay only at the end of a word, as in c++.
    tokens = pc.replace_substring_regex(tokens, f"[+#]+([{_IN_WORD}])", r" \1")
    words = pc.split_pattern_regex(pc.utf8_ltrim(tokens, "+#"), f"[^{_IN_WORD}+#][^{_IN_WORD}]*")
    return _flatten(words, shortest=1)


def _flatten(lists: pa.Array, shortest: int) -> tuple[np.ndarray, pa.Array]:
    """Return the strings of at least that length, and the list that each came from."""
    strings = lists.flatten()
    long_enough = pc.greater_equal(pc.utf8_length(strings), shortest)
    owners = pc.list_parent_indices(lists).filter(long_enough)
    return owners.to_numpy(), strings.filter(long_enough)


def _encode(values: pa.Array) -> tuple[np.ndarray, pa.Array]:
    encoded = values.dictionary_encode()
    return encoded.indices.to_numpy(), encoded.dictionary


def _count(rows: np.ndarray, codes: np.ndarray, n_rows: int, width: int) -> sp.csr_array:
    places = rows.astype(np.int32), codes.astype(np.int32)
    return sp.coo_array((np.ones(len(rows), np.float32), places), shape=(n_rows, width)).tocsr()


def _word_ngrams(
    rows: np.ndarray, tokens: np.ndarray, distinct: pa.Array, n_rows: int, options: TermOptions
) -> Counts:
    """Count word n-grams, given each token's row and its place among the `distinct` tokens."""
    owners, strings = _words(distinct, options.folds)
    codes, words = _encode(strings)
    starts = np.searchsorted(owners, np.arange(len(distinct) + 1))
    in_order = pa.LargeListArray.from_arrays(starts, codes).take(tokens)
    rows, sequence = rows[pc.list_parent_indices(in_order)], in_order.flatten().to_numpy()
    by_length, terms = [_count(rows, sequence, n_rows, len(words))], [words]
    first, grams = np.arange(len(sequence)), sequence
    for extra in range(1, options.word_ngrams):  # an n-gram is a shorter one and the next word
        goes_on = np.append(rows, -1)[first + extra] == rows[first]
        first = first[goes_on]
        pairs = grams[goes_on].astype(np.int64) * len(words) + sequence[first + extra]
        grams, distinct_pairs = _encode(pa.array(pairs))
        heads, tails = np.divmod(distinct_pairs.to_numpy(), max(len(words), 1))
        terms.append(pc.binary_join_element_wise(terms[-1].take(heads), words.take(tails), _SPACE))
        by_length.append(_count(rows[first], grams, n_rows, len(terms[-1])))
    return sp.hstack(by_length, format="csr"), pa.concat_arrays(terms)


def _char_ngrams(tokens: pa.Array, longest: int) -> Counts:
    """Count the n-grams of each token. They are views of one buffer that holds all the tokens."""
    if not len(tokens):
        return sp.csr_array((0, 0), dtype=np.float32), tokens
    padded = pc.binary_join_element_wise(_SPACE, tokens, _SPACE, _NOTHING)
    content = unpack(padded, np.uint8)[1]
    char_starts = np.append(np.flatnonzero(content & 0xC0 != 0x80), len(content))
    owner = np.repeat(np.arange(len(tokens), dtype=np.int32), pc.utf8_length(padded))
    owners, grams = [], []
    for length in range(2, longest + 1):
        for phase in range(min(length, len(owner))):  # n-grams that follow each other end to end
            edges = np.arange(phase, len(char_starts), length)
            buffers = [None, pa.py_buffer(char_starts[edges]), pa.py_buffer(content)]
            strings = pa.Array.from_buffers(pa.large_string(), len(edges) - 1, buffers)
            within = owner[edges[:-1]] == owner[edges[1:] - 1]
            owners.append(owner[edges[:-1]][within])
            grams.append(strings.filter(within))
    codes, terms = _encode(pa.concat_arrays(grams))
    return _count(np.concatenate(owners), codes, len(tokens), len(terms)), terms
