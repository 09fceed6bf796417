"""Vector columns: cells that each hold a list of numbers, or such a list written as text."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hotdist.io.pieces import Piece
from hotdist.io.records import pack
from hotdist.io.tables.numbers import is_text, trimmed
from hotdist.io.tables.vector_cells import is_list


class DenseReader:
    """Reads one piece's vector columns. The first filled cell of each settles its length."""

    def __init__(self, piece: Piece) -> None:
        self.piece = piece
        self.lengths: dict[str, int] = {}

    def read(self, columns: dict[str, pa.Array], lines: np.ndarray) -> pa.Array:
        """Return the columns side by side as packed float32, and null where all are empty."""
        parts = [self._matrix(name, column, lines) for name, column in columns.items()]
        filled = parts[0][0]
        for other, _ in parts[1:]:
            for row in np.flatnonzero(filled != other)[:1]:
                raise self.piece.fault(lines[row], "only some of the vector columns are filled.")
        matrix = np.hstack([values for _, values in parts])
        packed = pack(np.append(0, np.cumsum(filled)) * matrix.shape[1], matrix.ravel())
        return packed if filled.all() else pc.if_else(filled, packed, None)

    def _matrix(self, name: str, cells: pa.Array, lines: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return which rows are filled, and their values."""
        if is_text(cells) or cells.null_count == len(cells):
            # JSON puts commas between the numbers, and NumPy spaces.
            inside = pc.utf8_trim(cells.cast(pa.large_string()), "[](){} \r\n")
            cells = pc.ascii_split_whitespace(trimmed(pc.replace_substring(inside, ",", " ")))
        if not is_list(cells):
            raise self.piece.fault(lines[0], f"column '{name}' holds {cells.type}, not lists.")
        lengths = pc.list_value_length(cells).fill_null(0).to_numpy()
        filled = lengths > 0
        length = self.lengths[name] = self.lengths.get(name) or int(lengths[filled.argmax()])
        for row in np.flatnonzero(filled & (lengths != length))[:1]:
            problem = f"column '{name}' has {lengths[row]:,} numbers here, and {length:,} above."
            raise self.piece.fault(lines[row], f"{problem} Give every vector the same length.")
        values = _as_floats(cells.flatten()).reshape(filled.sum(), length)
        for row in np.flatnonzero(~np.isfinite(values).all(axis=1))[:1]:
            problem = f"column '{name}' holds something other than finite numbers."
            raise self.piece.fault(lines[filled][row], f"{problem} Write it as [0.1, 0.2].")
        return filled, values


def _as_floats(items: pa.Array) -> np.ndarray:
    """Return float32, with NaN for the first item that is no number."""
    try:
        return items.cast(pa.float32(), safe=False).to_numpy(zero_copy_only=False)
    except pa.ArrowException:
        if len(items) <= 1:
            return np.full(len(items), np.nan, np.float32)
    head = _as_floats(items[: len(items) // 2])
    rest = items[len(head) :]
    tail = np.zeros(len(rest), np.float32) if np.isnan(head).any() else _as_floats(rest)
    return np.concatenate([head, tail])
