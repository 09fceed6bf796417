"""`--where`: which of a table's rows are wanted."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hotdist.io.tables.arrays import as_mask, first_true, is_text, trimmed
from hotdist.io.tables.cells import Cells

_VERDICTS = {"accept", "reject", "ignore"}  # as Prodigy writes them


def wanted_values(conditions: Sequence[str]) -> dict[str, list[str]]:
    """Group conditions by column. A row must have one of the values in each."""
    values = defaultdict(list)
    for condition in conditions:
        name, _, value = condition.partition("=")
        values[name.strip()].append(value.strip())
    return values


def require_where_columns(cells: Cells, conditions: Sequence[str]) -> None:
    for name in wanted_values(conditions):
        if not cells.find(name) and cells.nested_field(name) is None:
            raise cells.no_column(name, "--where")


def matching_rows(cells: Cells) -> np.ndarray:
    """Mark the rows that meet every condition."""
    matches = np.ones(len(cells.lines), bool)
    for name, values in wanted_values(cells.origin.settings.where).items():
        if cells.origin.has_model and not cells.find(name):
            continue  # a model's later rows need not have the column
        column = trimmed(cells.text(name, "--where")).fill_null("")
        matches &= as_mask(pc.is_in(column, pa.array(values)))
    return matches


def holds_verdicts(column: pa.Array) -> bool:
    """Tell whether a column says of each row only whether its label was accepted."""
    if not is_text(column) or (column[0].as_py() or "").strip() not in {"", *_VERDICTS}:
        return False
    words = trimmed(column).drop_null().unique()
    return 0 < len(words) <= len(_VERDICTS) and {*words.to_pylist()} <= _VERDICTS


def require_accepted(cells: Cells, name: str) -> None:
    """Stop at the first row whose verdict, in this column, is not `accept`."""
    verdicts = trimmed(cells.text(name, "--where"))
    if (row := first_true(pc.not_equal(verdicts, "accept"))) is not None:
        raise cells.fault(
            row,
            f"column '{name}' says {verdicts[row].as_py()!r}, so this row's label cannot be "
            f"trusted. Pass --where {name}=accept to read only the accepted rows. If the column is "
            f"the label, pass --label-column {name}; to read every row, --no-checks.",
        )
