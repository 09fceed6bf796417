"""Turn a checkpoint of an earlier format into one of today's."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from hotdist.lazy_sparse import SparseRows

VERSION = 3
_LANES = 16

Header = dict[str, Any]
Arrays = dict[str, np.ndarray]


def former_defaults(settings: dict[str, Any]) -> dict[str, Any]:
    """Return those of a checkpoint's settings that it may have had from an earlier default."""
    found = {"method": "orthogonal"} if settings["method"] == "orthogonal" else {}
    if settings["solver"] == "rda":
        found["averaging"] = settings["averaging"]
    return found if settings.get("node_names") else found | {"node_names": False}


def upgrade_checkpoint(header: Header, arrays: Arrays) -> None:
    """Change a file's header and arrays to what version `VERSION` has."""
    if header["version"] < 2:
        # Every panel was full, so no weight was implied by a sign. One value stands for all.
        arrays |= {"full_panels": np.array(True), "best_signs": np.array(0.0)}
    if header["version"] < 3:
        for place, (*_, keys) in enumerate(header.get("solutions", [])):
            if "masks" in keys:
                unpacked = _unpack_masks({key: arrays.pop(f"{place}/{key}") for key in keys})
                arrays |= {f"{place}/{key}": array for key, array in unpacked.items()}
                keys[:] = unpacked


def _unpack_masks(old: Arrays) -> Arrays:
    """Join one-vs-rest's bundles, where a feature had a bit for each classifier with a weight."""
    n_bundles = len(old["sizes"])
    bundles = np.repeat(np.arange(n_bundles), old["sizes"][:, 0])
    entries, lanes = np.nonzero(old["masks"][:, None] >> np.arange(_LANES, dtype=np.uint16) & 1)
    support, rows = np.unique(old["features"], return_inverse=True)
    cells = rows[entries], _LANES * bundles[entries] + lanes
    matrix = sp.csr_array((old["values"], cells), (len(support), _LANES * n_bundles))
    return {"support": support, **SparseRows.for_storing(matrix)._asdict()}
