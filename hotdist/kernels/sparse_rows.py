"""Loops over sparse rows as they are read."""

import numpy as np

from hotdist.kernels.compiling import kernel
from hotdist.lazy_sparse import read_only


def hash_rows(starts: np.ndarray, indices: np.ndarray, value_bits: np.ndarray) -> np.ndarray:
    """Hash each row's pairs of index and value. Explicit zeros do not count."""
    return _hash_rows(read_only(starts), read_only(indices), read_only(value_bits))


@kernel
def _hash_rows(starts: np.ndarray, indices: np.ndarray, value_bits: np.ndarray) -> np.ndarray:
    keys = np.empty(len(starts) - 1, np.uint64)
    for row in range(len(keys)):
        key = np.uint64(0)
        for place in range(starts[row], starts[row + 1]):
            if value_bits[place] & 0x7FFFFFFF:
                pair = np.uint64(indices[place]) << np.uint64(32) | np.uint64(value_bits[place])
                pair = (pair ^ (pair >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
                pair = (pair ^ (pair >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
                key += pair ^ (pair >> np.uint64(31))
        keys[row] = key
    return keys
