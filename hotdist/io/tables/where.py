"""`--where`: which of a table's rows are wanted."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hotdist.io.pieces import Piece
from hotdist.io.tables.cells import Cells
from hotdist.io.tables.lookup import no_column, text
from hotdist.io.tables.nested import nested_field
from hotdist.io.tables.numbers import is_text, trimmed

_VERDICTS = {"accept", "reject", "ignore"}  # as Prodigy writes them


def wanted_values(conditions: Sequence[str]) -> dict[str, list[str]]:
    """Group conditions by column. A row must have one of the values in each."""
    values = defaultdict(list)
    for condition in conditions:
        name, _, value = condition.partition("=")
        values[name.strip()].append(value.strip())
    return values


def require_columns(piece: Piece, cells: Cells, conditions: Sequence[str]) -> None:
    for name in wanted_values(conditions):
        if not cells.find(name) and nested_field(cells, name) is None:
            raise no_column(piece, cells, name, "--where")


def matching_rows(piece: Piece, cells: Cells) -> np.ndarray:
    matches = np.ones(len(cells.lines), bool)
    for name, values in wanted_values(piece.settings.where).items():
        if piece.expected and not cells.find(name):
            continue  # a model's later rows need not have the column
        column = trimmed(text(piece, cells, name, "--where")).fill_null("")
        matches &= pc.is_in(column, pa.array(values)).to_numpy(zero_copy_only=False)
    return matches


def holds_verdicts(column: pa.Array) -> bool:
    """Tell whether a column says of each row only whether its label was accepted."""
    if not is_text(column) or (column[0].as_py() or "").strip() not in {"", *_VERDICTS}:
        return False
    words = trimmed(column).drop_null().unique()
    return 0 < len(words) <= len(_VERDICTS) and {*words.to_pylist()} <= _VERDICTS


def refuse_rejected_rows(piece: Piece, cells: Cells, name: str) -> None:
    verdicts = trimmed(text(piece, cells, name, "--where"))
    if (row := pc.index(pc.not_equal(verdicts, "accept"), True).as_py()) >= 0:
        raise piece.fault(
            cells.lines[row],
            f"column '{name}' says {verdicts[row].as_py()!r}, so this row's label cannot be "
            f"trusted. Pass --where {name}=accept to read only the accepted rows. If the column is "
            f"the label, pass --label-column {name}; to read every row, --no-checks.",
        )
