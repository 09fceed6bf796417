"""What predict, evaluate, calibrate and report share: their options and their inputs."""

import logging
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from hotdist import storage
from hotdist.dataset.dataset import Dataset
from hotdist.errors import InputError
from hotdist.model.model import Model
from hotdist.settings.base import Settings
from hotdist.settings.ingest import BatchSettings

logger = logging.getLogger(__name__)

Sources = storage.Location | Dataset | Sequence[storage.Location | Dataset]
Own = TypeVar("Own", bound=Settings)


def split_options(options: Mapping[str, Any], own: type[Own]) -> tuple[Own, dict[str, Any]]:
    """Return a job's own settings, and the overrides of how its sources are read."""
    return own.parse_apart(options, BatchSettings)


def addresses(sources: Sources) -> list[str]:
    listed: Sequence[Any] = sources if isinstance(sources, list | tuple) else [sources]
    return [os.fspath(getattr(source, "url", source)) for source in listed]


def require_free(out: storage.Location, overwrite: bool, inputs: Sequence[Any]) -> None:
    """Refuse an output that exists, and even under `overwrite` one that is also an input."""
    if out == "-":
        raise InputError("--out must name a file. Standard output is kept for the summary.")
    urls = addresses([each for each in inputs if not isinstance(each, Model)])
    if storage.absolute(out) in map(storage.absolute, urls):
        raise InputError(f"{storage.redact(out)} is also an input. Choose another name for --out.")
    if storage.list_names(out):
        raise InputError(f"{storage.redact(out)} is a folder. Give --out the name of a file.")
    storage.require_new(out, overwrite)


def log_dropped(dropped: Counter[str]) -> None:
    for reason, count in dropped.most_common():
        logger.info("Left out %s: %s", f"{count:,} row" + "s" * (count != 1), reason)


def warn_if_uncalibrated(model: Model) -> None:
    if not model.calibration_rows:
        logger.warning(
            "This model was not calibrated, so its probabilities are only a guide. "
            "`hotdist calibrate` fits them on labelled rows that it was not trained on."
        )
