"""Write tables of predictions as CSV, TSV, JSON Lines or Parquet."""

import csv
import io
import json
import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from itertools import pairwise
from pathlib import PurePosixPath
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from fsspec.compression import compr
from fsspec.utils import infer_compression

from hotdist import storage
from hotdist.errors import InputError
from hotdist.settings.prediction import OutputSettings

logger = logging.getLogger(__name__)

SUFFIXES = {".csv": "csv", ".tsv": "tsv", ".jsonl": "jsonl", ".ndjson": "jsonl"}
SUFFIXES |= {".parquet": "parquet", ".pq": "parquet"}
ROWS_AT_ONCE = 1 << 16
DIGITS = 6  # of probabilities in text formats
LIST_DELIMITER = "|"  # between the labels of a set, in CSV and TSV

_FORMULA = r"^(\s*[=+\-@]|[\t\r])"
# A call needs a bracket, a bar or the like. These ids have none, and a join needs them unchanged.
_NAME, _PHONE, _BASE64 = r"[+\-@][\pL\pM\pN_.@/:\-]*", r"\+[\d \-]+", r"\+[A-Za-z\d+/]{10,}=*"
_ID = f"^({_NAME}|{_PHONE}|{_BASE64})$"


def format_of(out: storage.Location, settings: OutputSettings) -> tuple[str, str | None]:
    """Return the output's format and compression."""
    name = PurePosixPath(storage.redact(out).lower())
    compression = infer_compression(name.name)
    kind = settings.out_format or SUFFIXES.get(
        PurePosixPath(name.stem).suffix if compression else name.suffix
    )
    if kind is None:
        raise InputError(
            f"Cannot tell the format of {storage.redact(out)} from its name. End it in .csv, .tsv, "
            ".jsonl or .parquet, or pass --out-format."
        )
    if compression and (kind == "parquet" or compression == "zip"):
        raise InputError(
            f"Cannot write {storage.redact(out)}. Only CSV, TSV and JSON Lines can be compressed, "
            "as .gz, .bz2 or .xz."
        )
    return kind, compression


def write_tables(
    out: storage.Location, schema: pa.Schema, tables: Iterable[pa.Table], settings: OutputSettings
) -> int:
    """Write the tables as one file, and return the number of cells that had to be escaped."""
    kind, compression = format_of(out, settings)
    with storage.writing(out) as file, ExitStack() as stack:
        if kind == "parquet":
            writer = stack.enter_context(pq.ParquetWriter(file, schema))
            for table in tables:
                writer.write_table(table)
            return 0
        sink: IO[bytes] = file
        if compression:
            sink = stack.enter_context(compr[compression](file, mode="w"))
        if kind == "jsonl":
            for row in _rows(tables, _json_cells):
                record = dict(zip(schema.names, row, strict=True))
                sink.write(f"{json.dumps(record, ensure_ascii=False)}\n".encode())
            return 0
        text = io.TextIOWrapper(sink, encoding="utf-8", newline="")
        stack.callback(text.detach)
        lines = csv.writer(text, "excel" if kind == "csv" else "excel-tab")
        cells = _TextCells(settings.escape_formulas)
        lines.writerow(cells.of(pa.array(schema.names)))
        lines.writerows(_rows(tables, cells.of))
    if cells.escaped:
        logger.info(
            "Cells that a spreadsheet would run, and that now start with ': %s. "
            "--no-escape-formulas leaves them as they are.",
            f"{cells.escaped:,}",
        )
    return cells.escaped


def _rows(
    tables: Iterable[pa.Table], cells: Callable[[pa.Array], list[Any]]
) -> Iterator[tuple[Any, ...]]:
    for table in tables:
        for batch in table.to_batches(ROWS_AT_ONCE):
            yield from zip(*map(cells, batch.columns), strict=True)


def _json_cells(column: pa.Array) -> list[Any]:
    if pa.types.is_list(column.type):
        items, starts = _json_cells(column.flatten()), column.offsets.to_numpy()
        return [items[first:stop] for first, stop in pairwise((starts - starts[0]).tolist())]
    if pa.types.is_floating(column.type):
        return pc.round(column, DIGITS).to_pylist()
    if not pa.types.is_string(column.type):
        return column.to_pylist()
    return column.to_numpy(zero_copy_only=False).tolist()  # many times faster than to_pylist


class _TextCells:
    """Turns columns into the cells of a CSV file, and counts those that it escapes."""

    def __init__(self, escape: bool) -> None:
        self._escape, self.escaped = escape, 0

    def of(self, column: pa.Array) -> list[Any]:
        if pa.types.is_list(column.type):
            column = pa.array(map(_joined, _json_cells(column)), pa.string())
        if self._escape and pa.types.is_string(column.type):
            runs = pc.and_not(
                pc.match_substring_regex(column, _FORMULA), pc.match_substring_regex(column, _ID)
            )
            self.escaped += runs.true_count
            column = pc.if_else(runs, pc.binary_join_element_wise("'", column, ""), column)
        return _json_cells(column)


def _joined(items: list[Any]) -> str:
    return LIST_DELIMITER.join(str(x).replace(LIST_DELIMITER, f"\\{LIST_DELIMITER}") for x in items)
