"""Predict for files or datasets, and write one row for each of their rows, in their order."""

import logging
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from hotdist import storage
from hotdist.dataset.batches import BatchPiece, plan_batches, read_batches
from hotdist.errors import StorageError
from hotdist.execution import Runner
from hotdist.execution.dask import open_runner
from hotdist.inference import sources as inputs
from hotdist.inference.writers import ROWS_AT_ONCE, format_of, write_tables
from hotdist.io.outputs import require_free
from hotdist.io.sources import as_sources
from hotdist.model.head import (
    NO_KNOWN_FEATURE,
    Column,
    answer_columns,
    needs_probabilities,
    node_texts,
)
from hotdist.model.model import Model, for_answering
from hotdist.settings.ingest import BatchSettings
from hotdist.settings.prediction import PredictSettings
from hotdist.wording import counted

logger = logging.getLogger(__name__)

_CARRIED = "carried"
ROWS_MERGED = 1 << 18


def predict(
    model: Model | storage.Location,
    sources: inputs.Sources,
    out: storage.Location,
    *,
    cluster: Runner | None = None,
    overwrite: bool = False,
    **options: object,
) -> dict[str, Any]:
    """Write the predictions to `out`, whole or not at all, and return counts of the rows."""
    settings, overrides = PredictSettings.parse_apart(options, BatchSettings)
    given, carried = as_sources(sources), list(dict.fromkeys(settings.carry_columns))
    format_of(out, settings)
    read, model = [model, *given], for_answering(model)
    require_free(out, overwrite, read, inputs.with_own_files(model, overrides))
    overrides = inputs.with_own_split(model, overrides)
    no_rows = _no_rows(model, settings)
    if needs_probabilities(settings):
        inputs.warn_if_uncalibrated(model)

    @cache
    def texts(key: str) -> pa.Array:
        return pa.array([None, *node_texts(model, key)[1:]], pa.string())

    counts = Counter(rows=0)
    dropped: Counter[str] = Counter()

    def counting(results: Iterable[tuple[pa.Table, Counter[str]]]) -> Iterator[pa.Table]:
        for table, left_out in results:
            dropped.update(left_out)
            counts["rows"] += len(table)
            for flag in ("backed_off", NO_KNOWN_FEATURE):
                if flag in table.column_names:
                    counts[flag] += int(table[flag].to_numpy().sum())
            if "backed_off" in counts:
                counts["abstained"] += table["probability"].null_count
            yield table

    with open_runner(cluster) as runner:
        known = model.featurizer, model.taxonomy
        pieces = plan_batches(
            given, *known, labelled=False, runner=runner, carried=carried, **overrides
        )
        results = runner.map(_predict_piece, pieces, model, settings)
        with closing(results):
            tables = counting(results)
            if not all(piece.in_order for piece in pieces):
                tables = in_source_order(tables)
            spelled = (
                _spelled(table.slice(start, ROWS_AT_ONCE), texts)
                for table in tables
                for start in range(0, len(table), ROWS_AT_ONCE)
            )
            schema = _spelled(no_rows, texts).schema
            counts["escaped_cells"] = write_tables(out, schema, spelled, settings)
    inputs.log_dropped(dropped)
    if guesses := counts[NO_KNOWN_FEATURE]:
        logger.info(
            "The model knows no feature of %s, so those answers are guesses. The column %s marks "
            "them.",
            counted(guesses, "row"),
            NO_KNOWN_FEATURE,
        )
    return {**counts, "dropped": dict(dropped), "out": storage.redact(out)}


def _predict_piece(
    piece: BatchPiece, model: Model, settings: PredictSettings
) -> tuple[pa.Table, Counter[str]]:
    tables = [_no_rows(model, settings)]
    dropped: Counter[str] = Counter()
    for batch in read_batches(piece, model.featurizer, model.taxonomy):
        dropped.update(batch.dropped)
        columns = answer_columns(model, batch.features, settings)
        tables.append(_table(batch.positions, batch.ids, columns, batch.carried))
    return pa.concat_tables(tables).combine_chunks(), dropped


def _no_rows(model: Model, settings: PredictSettings) -> pa.Table:
    texts = pa.struct(dict.fromkeys(settings.carry_columns, pa.string()))
    columns = answer_columns(model, model.featurizer.matrix([]), settings)
    return _table(np.zeros(0, int), [], columns, pa.array([], texts) if len(texts) else None)


def _table(
    positions: np.ndarray, ids: list[str], columns: dict[str, Column], carried: pa.Array | None
) -> pa.Table:
    """Make a worker's table, where nodes are int32 numbers, which are small to send and sort."""
    arrays = {"position": pa.array(positions, pa.int64()), "id": pa.array(ids, pa.string())}
    for key, (values, starts) in columns.items():
        flat = pa.array(values, from_pandas=True)  # which makes NaN a null
        arrays[key] = flat if starts is None else pa.ListArray.from_arrays(starts, flat)
    if carried is not None:
        arrays[_CARRIED] = carried.cast(pa.struct([(x.name, pa.string()) for x in carried.type]))
    return pa.table(arrays)


def _spelled(table: pa.Table, texts: Callable[[str], pa.Array]) -> pa.Table:
    """Turn a worker's table into the output's."""
    arrays: dict[str, pa.Array] = {}
    for key in table.column_names[1:]:
        column = table[key].combine_chunks()
        if key == _CARRIED:
            for field, values in zip(column.type, column.flatten(), strict=True):
                name = field.name
                while name in arrays:
                    name = f"input_{name}"
                arrays[name] = values
        elif column.type == pa.list_(pa.int32()):
            starts = column.offsets.to_numpy()
            arrays[key] = pa.ListArray.from_arrays(
                starts - starts[0], texts(key).take(column.flatten())
            )
        else:
            arrays[key] = texts(key).take(column) if column.type == pa.int32() else column
    return pa.table(arrays)


def in_source_order(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Sort the answers for shuffled shards by `position`, through runs in a temporary file."""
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
    for low in range(0, max(each[-1] for each in positions) + 1, ROWS_MERGED):
        spans = (slice(*each.searchsorted([low, low + ROWS_MERGED])) for each in positions)
        parts = [run[span] for run, span in zip(runs, spans, strict=True)]
        yield pa.Table.from_batches(parts).sort_by("position")
