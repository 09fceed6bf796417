"""Turn a checkpoint of an earlier format into one of today's."""

from typing import Any

import numpy as np

VERSION = 2

Header = dict[str, Any]
Arrays = dict[str, np.ndarray]


def upgrade_checkpoint(header: Header, arrays: Arrays) -> tuple[Header, Arrays]:
    """Return a file's header and arrays as version `VERSION` has them."""
    if header["version"] < 2:
        # Every panel was full, so no weight was implied by a sign. One value stands for all.
        arrays = arrays | {"full_panels": np.array(True), "best_signs": np.array(0.0)}
    return header, arrays
