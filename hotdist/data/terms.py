"""Count the word and character n-grams of texts, as scikit-learn's analysers would.

Words are runs of two or more letters, digits or marks, in lower case. Character n-grams stay within
a whitespace-separated token, padded with a space on each side. The work is done once for each
distinct token, in Arrow and SciPy, without the GIL.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from hotdist.data.records import sparse_rows, unpack
from hotdist.settings.ingest import TextSettings

_BETWEEN_WORDS = r"[^\pL\pN\pM_]+"
_SPACE, _NOTHING = pa.scalar(" ", pa.large_string()), pa.scalar("", pa.large_string())
_SLICE_BYTES = 6 << 20

Counts = tuple[sp.csr_array, pa.Array]  # rows × terms, and the terms


def term_kinds(settings: TextSettings) -> list[str]:
    return ["words", "chars"] if settings.text_features == "both" else [settings.text_features]


def in_slices(texts: pa.Array) -> Iterator[pa.Array]:
    """Cut texts into runs whose n-grams fit in memory."""
    starts = unpack(texts, np.uint8)[0]
    cuts = np.flatnonzero(np.diff(starts[:-1] // _SLICE_BYTES)) + 1
    for start, stop in zip([0, *cuts], [*cuts, len(texts)], strict=True):
        yield texts[start:stop]


def count_terms(texts: pa.Array, settings: TextSettings) -> dict[str, Counts]:
    lists = pc.utf8_split_whitespace(pc.utf8_lower(pc.utf8_normalize(texts, "NFC")))
    rows, tokens = _flatten(lists, shortest=1)
    codes, distinct = _encode(tokens)
    counts = {}
    if "words" in term_kinds(settings):
        counts["words"] = _word_ngrams(rows, codes, distinct, len(texts), settings.word_ngrams)
    if "chars" in term_kinds(settings):
        by_token, terms = _char_ngrams(distinct, settings.char_ngrams)
        counts["chars"] = _count(rows, codes, len(texts), len(distinct)) @ by_token, terms
    return counts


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
    rows: np.ndarray, tokens: np.ndarray, distinct: pa.Array, n_rows: int, longest: int
) -> Counts:
    owners, strings = _flatten(pc.split_pattern_regex(distinct, _BETWEEN_WORDS), shortest=2)
    codes, words = _encode(strings)
    starts = np.searchsorted(owners, np.arange(len(distinct) + 1))
    in_order = pa.LargeListArray.from_arrays(starts, codes).take(tokens)
    rows, sequence = rows[pc.list_parent_indices(in_order)], in_order.flatten().to_numpy()
    blocks, terms = [_count(rows, sequence, n_rows, len(words))], [words]
    first, grams = np.arange(len(sequence)), sequence
    for extra in range(1, longest):  # an n-gram is a shorter one and the word after it
        goes_on = np.append(rows, -1)[first + extra] == rows[first]
        first = first[goes_on]
        pairs = grams[goes_on].astype(np.int64) * len(words) + sequence[first + extra]
        grams, distinct_pairs = _encode(pa.array(pairs))
        heads, tails = np.divmod(distinct_pairs.to_numpy(), max(len(words), 1))
        terms.append(pc.binary_join_element_wise(terms[-1].take(heads), words.take(tails), _SPACE))
        blocks.append(_count(rows[first], grams, n_rows, len(terms[-1])))
    return sp.hstack(blocks, format="csr"), pa.concat_arrays(terms)


def _char_ngrams(tokens: pa.Array, longest: int) -> Counts:
    """Count the n-grams of each token. They are views of one buffer that holds all the tokens."""
    if not len(tokens):
        return sparse_rows(np.zeros(1), np.zeros(0, np.int32), np.zeros(0, np.float32), 0), tokens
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
