"""What `train` and `tune` are given: a dataset, or raw files to ingest first."""

import logging
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from hotdist import storage
from hotdist.data.dataset import Dataset
from hotdist.errors import InputError, StorageError
from hotdist.execution import Runner
from hotdist.training.shards import TrainingData

logger = logging.getLogger(__name__)


def require_free(out: storage.Location | None, overwrite: bool, source: Any) -> None:
    if out is None:
        return
    paths = [each for each in _listed(source) if not hasattr(each, "read_shard")]
    if storage.absolute(out) in map(storage.absolute, paths):
        raise InputError(f"{storage.redact(out)} is also an input. Choose another name for --out.")
    if storage.list_names(out):
        raise InputError(f"{storage.redact(out)} is a folder. A model is one file: name that.")
    storage.require_new(out, overwrite)


@contextmanager
def open_data(
    source: Any, out: storage.Location | None, runner: Runner, reading: Mapping[str, Any]
) -> Iterator[TrainingData]:
    sources = _listed(source)
    if len(sources) == 1 and (hasattr(sources[0], "read_shard") or Dataset.is_at(sources[0])):
        if reading:
            raise InputError(
                f"--{next(iter(reading)).replace('_', '-')} is for raw files, and this dataset is "
                "ingested already. Ingest the files again with it, or leave it out."
            )
        yield sources[0] if hasattr(sources[0], "read_shard") else Dataset.open(sources[0])
        return

    from hotdist.data.description import describe_dataset
    from hotdist.ingestion import ingest

    with ExitStack() as scratch:
        # Beside the model, since remote workers see no folder of ours.
        if out is None:
            out = scratch.enter_context(tempfile.TemporaryDirectory(prefix="hotdist-")) + "/rows"
        url = storage.absolute(out) + ".hotdist-scratch"
        dataset = ingest(sources, url, cluster=runner, overwrite=True, **reading)
        try:
            logger.info("%s", describe_dataset(dataset.summary()).rpartition("\n")[0])
            yield dataset
        finally:
            with suppress(StorageError):
                storage.remove(url)


def _listed(source: Any) -> list[Any]:
    return list(source) if isinstance(source, list | tuple) else [source]
