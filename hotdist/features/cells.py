"""A caller's records or data frame, read as a table in a file would be."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from hotdist.errors import InputError
from hotdist.features.featurizer import Cells
from hotdist.io.conventions import fold

_ABSENT = object()


def is_missing(cell: object) -> bool:
    """Tell whether a cell is None, NaN, or one of pandas' markers."""
    if isinstance(cell, float | np.floating):
        return bool(cell != cell)
    return cell is None or type(cell).__name__ in ("NAType", "NaTType")


def as_text(cell: object) -> str:
    if isinstance(cell, str):
        return cell.strip()
    if is_missing(cell):
        return ""
    if isinstance(cell, list | tuple | np.ndarray):
        return " ".join(map(as_text, cell))
    if isinstance(cell, bytes | Mapping):
        raise InputError(f"Each text should be a valid string, not {type(cell).__name__}.")
    # A data frame turns a column of whole numbers into floats when one of them is missing.
    return str(cell).removesuffix(".0")


def joined_texts(columns: Sequence[Cells]) -> list[str]:
    if len(columns) == 1:
        return [as_text(cell) for cell in columns[0]]
    return ["\n".join(map(as_text, cells)) for cells in zip(*columns, strict=True)]


def from_arrow_stream(rows: object) -> object:
    """Read a table or a column that NumPy cannot, such as DuckDB's. Return others as they are."""
    if not hasattr(rows, "__arrow_c_stream__") or (
        hasattr(rows, "dtypes") and hasattr(rows, "__array__")
    ):
        return rows
    import pyarrow as pa

    stream = pa.chunked_array(rows)
    if pa.types.is_struct(stream.type):
        return pa.table(stream.flatten(), [field.name for field in stream.type])
    return stream.to_pylist()


def columns_of_frame(frame: Any, names: Sequence[str]) -> dict[str, Cells]:
    """Read a table of pandas, Polars or Arrow."""
    if not hasattr(frame, "__array__"):
        raise InputError(f"A {type(frame).__name__} holds no rows yet. Collect it into a table.")
    present = list(getattr(frame, "column_names", frame.columns))
    if hasattr(frame, "__arrow_c_stream__") and any(_find(name, present) is None for name in names):
        frame = _flattened(frame)
        present = frame.column_names
    columns: dict[str, Cells] = {}
    for name in names:
        if (key := _find(name, present)) is None:
            raise InputError(f"The data frame has no column {name!r}, which the model needs.")
        columns[name] = _times_as_text(np.asarray(frame[key]))
    return columns


def _flattened(frame: Any) -> Any:
    """Give the fields of structs, and pandas' index, columns of their own."""
    import pyarrow as pa

    try:
        table = pa.table(frame)
    except (pa.ArrowException, ValueError) as error:
        raise InputError(f"The data frame lacks a column that the model needs ({error}).") from None
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    return table


def _times_as_text(column: np.ndarray) -> np.ndarray:
    """Spell timestamps as they are spelt when they are read from Parquet, which has no seconds."""
    if column.dtype.kind != "M" or column.dtype == "datetime64[D]":
        return column
    import pyarrow as pa

    exact = column.astype(np.promote_types(column.dtype, "datetime64[ms]"))
    return pa.array(exact, from_pandas=True).cast(pa.string()).to_numpy(zero_copy_only=False)


def columns_of_records(
    records: Sequence[Mapping[str, object]], names: Sequence[str]
) -> dict[str, Cells]:
    """Turn records into columns. As in JSON Lines, a record may leave out a field."""
    columns: dict[str, list[object]] = {name: [] for name in names}
    for place, record in enumerate(records):
        if not isinstance(record, Mapping):
            raise InputError(f"The row at index {place} is not a record, as the first one is.")
        fields = [_field(record, name) for name in names]
        if record and all(field is _ABSENT for field in fields):
            raise InputError(
                f"The record at index {place} has none of the model's columns, which are "
                f"{', '.join(map(repr, names[:12]))}."
            )
        for name, field in zip(names, fields, strict=True):
            columns[name].append(None if field is _ABSENT else field)
    return dict(columns)


def _field(record: Mapping[str, object], name: str) -> object:
    if (key := _find(name, record)) is not None:
        return record[key]
    outer, dot, inner = name.partition(".")
    nested = _field(record, outer) if dot else _ABSENT
    return _field(nested, inner) if isinstance(nested, Mapping) else _ABSENT


def _find(name: str, present: Iterable[Any]) -> Any:
    if name in present:
        return name
    wanted = fold(name)
    return next((key for key in present if fold(str(key)) == wanted), None)
