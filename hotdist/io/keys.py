"""A row's key, and the side of the split that follows from it."""

import re
import string
import unicodedata
from collections.abc import Iterable
from hashlib import blake2b

import numpy as np
import pyarrow as pa

from hotdist.io.records import Records, has, unpack
from hotdist.settings.ingest import SplitSettings

_LOWER_CASE = bytes.maketrans(string.ascii_uppercase.encode(), string.ascii_lowercase.encode())
# `+` and `#` stay, since they tell C++ and C# from C.
_SPACE_AND_PUNCTUATION = (string.whitespace + string.punctuation).encode().translate(None, b"+#")
_ACCENTS_AND_TYPOGRAPHY = re.compile("[\u00ad\u0300-\u036f\u200b-\u2027\ufeff]")


def row_keys(records: Records) -> np.ndarray:
    """Hash each row's content, so that copies share a key whatever their ids and labels.

    Splits and folds follow from the keys, so a change here needs a new version of datasets.
    """
    keys = np.zeros(len(records), np.uint64)
    if has(records, "indices"):
        from hotdist.kernels.sparse_rows import hash_rows

        starts, indices = unpack(records["indices"], np.int32)
        keys += hash_rows(starts, indices, unpack(records["values"], np.uint32)[1])
    for name in ("text", "numbers", "categories", "vector"):
        if has(records, name):
            cells = records[name].cast(pa.large_binary()).fill_null(b"").to_pylist()
            keys += _hash_each(map(_content_of, cells) if name in ("text", "categories") else cells)
    return keys


def _content_of(text: bytes) -> bytes:
    """Remove what makes no new row: letter case, width, accents, spaces and punctuation."""
    if not text.isascii():
        plain = unicodedata.normalize("NFKD", text.decode()).casefold()
        text = _ACCENTS_AND_TYPOGRAPHY.sub("", plain).encode()
    return text.translate(_LOWER_CASE, _SPACE_AND_PUNCTUATION)


def _hash_each(cells: Iterable[bytes]) -> np.ndarray:
    return np.frombuffer(b"".join([blake2b(cell, digest_size=8).digest() for cell in cells]), "<u8")


def _mix(values: np.ndarray) -> np.ndarray:
    """Scramble 64-bit numbers, by the output function of SplitMix64."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))


def on_side(keys: np.ndarray, split: SplitSettings) -> np.ndarray:
    """Mark the rows of the chosen side. It depends on nothing but a row's key and the seed."""
    draws = _mix(keys ^ _mix(np.array([split.split_seed], np.uint64))) / 2.0**64
    return (draws < split.test_fraction) == (split.side == "test")
