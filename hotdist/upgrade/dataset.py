"""Datasets of formats 1 and 2, whose rows were keyed, and so split, by their ids."""

import numpy as np

from hotdist.errors import InputError
from hotdist.features.union import FeatureUnion
from hotdist.io.keys import row_keys
from hotdist.io.records import Records, make_records, pack, unpack


def has_content_keys(version: int) -> bool:
    """Tell whether copies of a row share a stored key, and a side, in a dataset of this format."""
    return version >= 3


def content_keys(stored: Records, featurizer: FeatureUnion) -> np.ndarray:
    """Return today's keys of a shard's rows, which go by what the source files held."""
    content = {name: stored[name] for name in featurizer.inputs}
    if "indices" in content:
        starts, indices = unpack(stored["indices"], np.int32)
        if not np.array_equal(starts, unpack(stored["values"], np.float32)[0]):
            raise ValueError("its indices and values differ in length")
        as_numbered = indices + (featurizer.settings.index_base or 0)
        content = {"indices": pack(starts, as_numbered), "values": stored["values"]}
    return row_keys(make_records(stored["line"], **content))


def outdated_split() -> InputError:
    """Return the refusal to read a side of a split, for a model that records none."""
    return InputError(
        "This model was trained before hotdist 0.2.0, which splits rows in another way, so most "
        "of the test side would be rows that it has seen. Train it again, or pass --no-checks if "
        "it was not trained on these files."
    )
