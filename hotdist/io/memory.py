"""Tables in memory, which are taken through Arrow's stream interface and read as Parquet is."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import pyarrow as pa
import pyarrow.parquet as pq

from hotdist.errors import InputError
from hotdist.io.files import IN_MEMORY, SourceFile
from hotdist.io.pieces import CHUNK_BYTES, CHUNK_ROWS


@runtime_checkable
class ArrowStream(Protocol):
    """Such as a table of pandas, Polars, Arrow or DuckDB."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


@dataclass(frozen=True)
class MemoryTable:
    """A table as Parquet files that are only bytes, so that any worker can be sent one."""

    files: list[SourceFile]

    def __str__(self) -> str:
        return IN_MEMORY

    @classmethod
    def of(cls, table: ArrowStream) -> "MemoryTable":
        """Read a stream to its end. Some can be read only once."""
        files, first_row = [], 0
        try:
            for part in _parts(pa.RecordBatchReader.from_stream(table)):
                sink = pa.BufferOutputStream()
                # Without Arrow's own schema, each library's types come back as the plain ones.
                pq.write_table(part, sink, store_schema=False)
                content = sink.getvalue().to_pybytes()
                files.append(SourceFile.in_memory(content, first_row))
                first_row += len(part)
        except (pa.ArrowException, ValueError, TypeError, OverflowError) as error:
            reason = "; ".join(map(str, error.args)).partition("\n")[0].rstrip(".")
            raise InputError(
                f"Cannot read this {type(table).__name__} as a table ({reason}). Give a table "
                "whose columns have different names, and one type each."
            ) from None
        return cls(files)


def _parts(reader: pa.RecordBatchReader) -> Iterator[pa.Table]:
    """Yield the rows in parts of a task's size. An empty table gives one empty part."""
    table = reader.read_all()
    table = table.cast(
        pa.schema([each.with_type(_without_views(each.type)) for each in table.schema])
    )
    step = max(
        1, min(CHUNK_ROWS, CHUNK_BYTES * len(table) // max(table.get_total_buffer_size(), 1))
    )
    return (table.slice(first, step) for first in range(0, max(len(table), 1), step))


def _without_views(kind: pa.DataType) -> pa.DataType:
    """Polars gives texts as views, which Parquet's writer takes in only some places."""
    if pa.types.is_string_view(kind):
        return pa.large_string()
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, _without_views(kind.value_type))
    if pa.types.is_large_list(kind):
        return pa.large_list(_without_views(kind.value_type))
    if pa.types.is_struct(kind):
        return pa.struct([each.with_type(_without_views(each.type)) for each in kind])
    return kind
