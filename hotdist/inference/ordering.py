"""Put the answers for shuffled shards back in source order, in bounded memory."""

import tempfile
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa

from hotdist.errors import StorageError

ROWS_AT_ONCE = 1 << 18
SAMPLE_EVERY = 64


def in_source_order(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Sort by the `position` column, through sorted runs in a temporary file."""
    tables = (table for table in tables if len(table))
    first = next(tables, None)
    if first is None:
        return
    with tempfile.TemporaryDirectory(prefix="hotdist-") as folder:
        spill, samples = str(Path(folder, "runs.arrow")), []
        try:
            with pa.ipc.new_file(spill, first.schema) as writer:
                for table in chain([first], tables):
                    run = table.sort_by("position").combine_chunks()
                    samples.append(run["position"].to_numpy()[::SAMPLE_EVERY].copy())
                    writer.write_table(run)
        except OSError as error:
            raise StorageError(
                f"Cannot sort the predictions in {folder}: {error}. Set TMPDIR to a larger disk."
            ) from None
        step = ROWS_AT_ONCE // SAMPLE_EVERY
        with pa.memory_map(spill) as mapped:
            runs = pa.ipc.open_file(mapped).read_all().to_batches()
            yield from _merge(runs, np.sort(np.concatenate(samples))[step::step])


def _merge(runs: list[pa.RecordBatch], edges: np.ndarray) -> Iterator[pa.Table]:
    """Yield the rows between each edge and the next."""
    positions = [run["position"].to_numpy() for run in runs]
    starts = [0] * len(runs)
    for edge in [*edges, np.iinfo(np.int64).max]:
        stops = [int(each.searchsorted(edge, side="right")) for each in positions]
        spans = zip(runs, starts, stops, strict=True)
        yield pa.Table.from_batches([run[a:b] for run, a, b in spans]).sort_by("position")
        starts = stops
