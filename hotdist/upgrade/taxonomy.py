"""The taxonomy as format 1 of datasets and models stores it."""

from collections.abc import Mapping
from typing import Any

from hotdist.taxonomy import Taxonomy


def upgrade_taxonomy(stored: Mapping[str, Any]) -> Mapping[str, Any]:
    """Turn lists of `paths` and `descriptions` into what `Taxonomy.from_json` reads.

    Today's form is returned as it is. Raises KeyError, TypeError or ValueError if it is damaged.
    """
    if "paths" not in stored:
        return stored
    paths = [tuple(path) for path in stored["paths"]]
    titles = dict(zip(paths, stored["descriptions"], strict=True))
    return Taxonomy(paths, titles=titles).to_json()
