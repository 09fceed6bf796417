"""Rows in memory."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

UNKNOWN_LABEL = -1


@dataclass
class Rows:
    features: sp.csr_array  # float32, finite, every index within the width
    labels: np.ndarray  # int32 nodes of the taxonomy, or UNKNOWN_LABEL
    weights: np.ndarray  # float32, not negative
    keys: np.ndarray  # uint64 hash of a row's id or content, the same in every ingest

    def __len__(self) -> int:
        return len(self.labels)
