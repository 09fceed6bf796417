"""A row's key, and the side of the split that follows from it."""

from hashlib import blake2b

import numpy as np
import pyarrow as pa

from hotdist.io.records import Records, has, unpack
from hotdist.settings.ingest import SplitSettings


def row_keys(records: Records, by_id: bool) -> np.ndarray:
    """Hash each row's id or, where it has none, its content. The label plays no part."""
    ids = records["id"].fill_null("")
    named = (np.diff(unpack(ids, np.uint8)[0]) > 0) & by_id
    if named.all():
        return _hash_each(ids)
    keys = np.zeros(len(records), np.uint64)
    if has(records, "indices"):
        from hotdist.kernels.sparse_rows import hash_rows

        starts, indices = unpack(records["indices"], np.int32)
        keys += hash_rows(starts, indices, unpack(records["values"], np.uint32)[1])
    for name in ("text", "numbers", "categories", "vector"):
        if has(records, name):
            keys += _hash_each(records[name])
    return np.where(named, _hash_each(ids), keys) if named.any() else keys


def _hash_each(column: pa.Array) -> np.ndarray:
    cells = column.cast(pa.large_binary()).fill_null(b"").to_pylist()
    return np.frombuffer(b"".join([blake2b(cell, digest_size=8).digest() for cell in cells]), "<u8")


def _mix(values: np.ndarray) -> np.ndarray:
    """The output function of SplitMix64."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))


def on_side(keys: np.ndarray, split: SplitSettings) -> np.ndarray:
    """Mark the rows of the chosen side. It depends on nothing but a row's key and the seed."""
    draws = _mix(keys ^ _mix(np.array([split.split_seed], np.uint64))) / 2.0**64
    return (draws < split.test_fraction) == (split.side == "test")
