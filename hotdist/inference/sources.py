"""What predict, evaluate, calibrate and report share: their options and their inputs."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from hotdist import storage
from hotdist.dataset.dataset import Dataset
from hotdist.errors import InputError
from hotdist.io.memory import ArrowStream, MemoryTable
from hotdist.model.model import Model
from hotdist.upgrade.dataset import outdated_split
from hotdist.wording import counted

logger = logging.getLogger(__name__)

Sources = (
    storage.Location
    | Dataset
    | ArrowStream
    | Sequence[storage.Location | Dataset | ArrowStream | MemoryTable]
)


def with_own_files(model: Model, given: Mapping[str, Any]) -> dict[str, Any]:
    """Add the files that the model names to a job's options, so that no output replaces them."""
    encoder = model.featurizer.embedding.encoder if model.featurizer.embedding else None
    return {"encoder": encoder, "label_file": model.featurizer.settings.label_file, **given}


def with_own_split(model: Model, reading: Mapping[str, Any]) -> dict[str, Any]:
    """Fill in the split that the model was trained with, where a side of one is asked for."""
    if "side" not in reading and not reading.get("test_fraction"):
        return dict(reading)
    if "split" not in model.training and reading.get("checks", True):
        raise outdated_split()
    reading = {**model.training.get("split", {}), **reading}
    if reading.get("side") == "test" and not reading.get("test_fraction"):
        raise InputError("--side test needs a --test-fraction, since the model was given none.")
    return dict(reading)


def log_dropped(dropped: Counter[str]) -> None:
    for reason, count in dropped.most_common():
        logger.info("Left out %s: %s", counted(count, "row"), reason)


def warn_if_uncalibrated(model: Model) -> None:
    if not model.head.rows:
        logger.warning(
            "This model was not calibrated, so its probabilities are only a guide. "
            "`hotdist calibrate` fits them on labelled rows that it was not trained on."
        )
