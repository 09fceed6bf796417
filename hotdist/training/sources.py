"""What `train` and `tune` are given: a dataset, or raw files and tables to ingest first."""

import logging
import tempfile
import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from hotdist import storage
from hotdist.dataset.dataset import Dataset
from hotdist.dataset.manifest import remove_dataset
from hotdist.dataset.rows import TrainingData
from hotdist.errors import InputError, StorageError
from hotdist.execution import Runner
from hotdist.io import outputs
from hotdist.io.sources import Sources, addresses, as_sources
from hotdist.model.parts import require_no_parts
from hotdist.settings.ingest import IngestSettings

logger = logging.getLogger(__name__)

Source = TrainingData | Sources


def take_source(source: Source) -> Source:
    """Check the type of a source, and read any table in it, which may allow that only once."""
    return source if isinstance(source, TrainingData) else as_sources(source)


def require_free(
    out: storage.Location | None, overwrite: bool, source: Source, reading: Mapping[str, Any]
) -> None:
    """Refuse an output that is taken or is an input. Then see if a file can be written there."""
    if out is None:
        return
    outputs.require_free(out, overwrite, [getattr(x, "url", x) for x in _listed(source)], reading)
    require_no_parts(out, overwrite)
    suffix = f".hotdist-{uuid.uuid4().hex[:8]}"
    try:  # now, and not after hours of training
        storage.write_bytes(storage.absolute(out) + suffix, b"", durable=False)
    except StorageError as error:
        raise StorageError(str(error).replace(suffix, "")) from None
    finally:
        with suppress(StorageError):
            storage.remove(storage.absolute(out) + suffix)


@contextmanager
def open_data(
    source: Source,
    out: storage.Location | None,
    runner: Runner,
    reading: Mapping[str, Any],
    sparse_weights: bool = True,
) -> Iterator[TrainingData]:
    """Open a dataset, or ingest raw files into one that lasts for the `with` block."""
    sources = _listed(source)
    if isinstance(source, TrainingData) or (
        len(sources) == 1 and any(map(Dataset.is_at, addresses(sources)))
    ):
        if names := [name for name in reading if name != "checks"]:
            raise InputError(
                f"--{names[0].replace('_', '-')} is for raw files, and this dataset is ingested "
                "already. Ingest the files again with it, or leave it out."
            )
        yield source if isinstance(source, TrainingData) else Dataset.open(sources[0])
        return

    from hotdist.dataset.description import describe_dataset
    from hotdist.dataset.ingestion.job import write_dataset

    with ExitStack() as scratch:
        # Beside the model, since remote workers see no folder of ours.
        if out is None:
            out = scratch.enter_context(tempfile.TemporaryDirectory(prefix="hotdist-")) + "/rows"
        url = storage.absolute(out) + ".hotdist-scratch"
        settings = IngestSettings.parse(reading)
        dataset = write_dataset(
            sources, url, settings, runner, overwrite=True, sparse_weights=sparse_weights
        )
        try:
            logger.info("%s", describe_dataset(dataset).rpartition("\n")[0])
            yield dataset
        finally:
            with suppress(StorageError):
                remove_dataset(url)


def _listed(source: Source) -> list[Any]:
    return list(source) if isinstance(source, list | tuple) else [source]
