"""Put the answers for shuffled shards back in source order, in bounded memory."""

import tempfile
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import pyarrow as pa

from hotdist.errors import StorageError

ROWS_AT_ONCE = 1 << 18


def in_source_order(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Sort by the `position` column, through sorted runs in a temporary file."""
    tables = (table for table in tables if len(table))
    first = next(tables, None)
    if first is None:
        return
    with tempfile.TemporaryDirectory(prefix="hotdist-") as folder:
        spill = str(Path(folder, "runs.arrow"))
        try:
            with pa.ipc.new_file(spill, first.schema) as writer:
                for table in chain([first], tables):
                    writer.write_table(table.sort_by("position").combine_chunks())
        except OSError as error:
            raise StorageError(
                f"Cannot sort the predictions in {folder}: {error}. Set TMPDIR to a larger disk."
            ) from None
        with pa.memory_map(spill) as mapped:
            yield from _merge(pa.ipc.open_file(mapped).read_all().to_batches())


def _merge(runs: list[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Yield the rows of each range of positions. No two rows share one, so these are few."""
    positions = [run["position"].to_numpy() for run in runs]
    for low in range(0, max(each[-1] for each in positions) + 1, ROWS_AT_ONCE):
        spans = (slice(*each.searchsorted([low, low + ROWS_AT_ONCE])) for each in positions)
        parts = [run[span] for run, span in zip(runs, spans, strict=True)]
        yield pa.Table.from_batches(parts).sort_by("position")
