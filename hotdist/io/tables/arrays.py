"""Small operations on Arrow's arrays."""

from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

STRING = pa.large_string()  # the type of all text here


def is_text(column: pa.Array) -> bool:
    return column.type in (STRING, pa.string(), pa.string_view())


def is_list(column: pa.Array | None) -> bool:
    lists = pa.ListType | pa.LargeListType | pa.FixedSizeListType
    return (
        column is not None and isinstance(column.type, lists) and not pa.types.is_map(column.type)
    )


@cache
def word(text: str) -> pa.Scalar:
    return pa.scalar(text, STRING)


def trimmed(column: pa.Array) -> pa.Array:
    """Return text cells without outer spaces, and null where nothing is left."""
    text = pc.utf8_trim_whitespace(column.cast(STRING))
    return pc.if_else(pc.equal(text, word("")), None, text)


def join(columns: list[pa.Array], between: str) -> pa.Array:
    """Join the cells of each row."""
    if len(columns) == 1:
        return columns[0]
    return pc.binary_join_element_wise(*columns, word(between))


def as_mask(marks: pa.Array) -> np.ndarray:
    return marks.to_numpy(zero_copy_only=False)


def first_true(marks: pa.Array | np.ndarray) -> int | None:
    """Return the place of the first mark that is true, if there is one."""
    if isinstance(marks, np.ndarray):
        return int(marks.argmax()) if marks.any() else None
    return pc.index(marks, True).as_py() if marks.true_count else None
