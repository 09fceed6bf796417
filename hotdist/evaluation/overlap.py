"""Keep a model's own training rows from passing for test rows."""

from collections.abc import Mapping
from typing import Any

from hotdist.errors import InputError
from hotdist.model.model import Model


def with_own_split(model: Model, reading: Mapping[str, Any]) -> dict[str, Any]:
    """Fill in the split that the model was trained with, where a side of it is asked for."""
    if "side" not in reading and not reading.get("test_fraction"):
        return dict(reading)
    if "split" not in model.training and reading.get("checks", True):
        raise InputError(
            "This model was trained before hotdist 0.2.0, which splits rows in another way, so "
            "most of the test side would be rows that it has seen. Train it again, or pass "
            "--no-checks if it was not trained on these files."
        )
    return {**model.training.get("split", {}), **reading}
