"""Tables in memory, which are taken through Arrow's stream interface and read as Parquet is."""

from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import pyarrow as pa
import pyarrow.parquet as pq

from hotdist.errors import InputError
from hotdist.io.files import IN_MEMORY, SourceFile
from hotdist.io.pieces import CHUNK_BYTES, CHUNK_ROWS
from hotdist.wording import listed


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
        try:
            rows = pa.RecordBatchReader.from_stream(table).read_all()
        except (pa.ArrowException, ValueError, TypeError, OverflowError) as error:
            reason = "; ".join(map(str, error.args)).partition("\n")[0].rstrip(".")
            raise InputError(
                f"Cannot read this {type(table).__name__} as a table ({reason}). Give a table, not "
                "one column, and leave out or convert any column of mixed or unusual types."
            ) from None
        step = max(
            1, min(CHUNK_ROWS, CHUNK_BYTES * len(rows) // max(rows.get_total_buffer_size(), 1))
        )
        firsts = range(0, max(len(rows), 1), step)
        return cls([SourceFile.in_memory(_as_parquet(rows.slice(x, step)), x) for x in firsts])


def _as_parquet(rows: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    try:
        plain = pa.schema([each.with_type(_without_views(each.type)) for each in rows.schema])
        # Without Arrow's own schema, each library's types come back as the plain ones.
        pq.write_table(rows.cast(plain), sink, store_schema=False)
    except pa.ArrowException as error:
        for place in range(rows.num_columns) if rows.num_columns > 1 else ():
            _as_parquet(rows.select([place]))  # the column at fault names itself
        raise InputError(
            f"Cannot read the table's column {listed(map(repr, rows.column_names))} ({error}). "
            "Leave it out, or convert it to text or numbers."
        ) from None
    return sink.getvalue().to_pybytes()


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
