"""Numbers in a table's cells, with a decimal point or a decimal comma."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hotdist.io.tables.arrays import first_true, is_text, trimmed
from hotdist.io.tables.cells import Cells

PLAIN_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_NUMBER_LIKE = r"(?i)^([-+−]?[\d.,]([\d.,' \x{a0}\x{202f}]*\d)?\.?(e[-+]?\d+)?|[-+]?(nan|inf\w*))$"
_MAY_BE_THOUSANDS = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"
_SHOWS_MARK = {",": r",\d*([eE][-+]?\d+)?$", ".": r"\.\d*([eE][-+]?\d+)?$"}
_GROUPED = {
    ",": r"^[-+]?\d{1,3}([.' \x{a0}\x{202f}]\d{3})+(,\d*)?$",
    ".": r"^[-+]?\d{1,3}([,' \x{a0}\x{202f}]\d{3})+(\.\d*)?$",
}
_LARGEST = float(np.finfo(np.float32).max)


def _is_typed_number(kind: pa.DataType) -> bool:
    checks = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
    return any(check(kind) for check in checks)


def holds_numbers(column: pa.Array) -> bool:
    """Tell whether most cells are numbers. A stray word among them is reported later."""
    if not is_text(column):
        return _is_typed_number(column.type)
    cells = trimmed(column[:2000]).drop_null()
    return pc.match_substring_regex(cells, _NUMBER_LIKE).true_count > len(cells) / 2


class NumberReader:
    """Reads one table's numbers. The first cell that shows the decimal mark settles it.

    For a later part of a table, `mark_above` finds what the rows before it have settled.
    """

    def __init__(
        self, mark: str | None = None, mark_above: Callable[[], str | None] | None = None
    ) -> None:
        self.mark, self.mark_above = mark, mark_above

    def read(self, cells: Cells) -> dict[str, np.ndarray]:
        """Return the number columns and the weights as float64, with NaN for an empty cell."""
        settings = cells.origin.settings
        columns = {name: cells.column(name, "--number-column") for name in settings.number_columns}
        if cells.origin.labelled and (name := settings.weight_column):
            columns[name] = cells.column(name, "--weight-column")
        texts = {name: trimmed(column) for name, column in columns.items() if is_text(column)}
        self.mark = self.mark or self._settle(list(texts.values()))
        numbers = {}
        for name, column in columns.items():
            if name in texts:
                parsed = self._parse(cells, name, texts[name])
            elif _is_typed_number(column.type) or column.null_count == len(column):
                parsed = column.cast(pa.float64(), safe=False)
            else:
                raise cells.fault(0, f"column '{name}' holds {column.type}.")
            self._require(pc.less_equal(pc.abs(parsed), _LARGEST), cells, name, column)
            # Adding 0 turns −0 into 0, so that equal rows have equal keys.
            numbers[name] = parsed.to_numpy(zero_copy_only=False) + 0.0
        if self.mark is None and any(pc.match_substring(t, ".").true_count for t in texts.values()):
            self.mark = "."  # 1.234 has been read as a decimal, so a later chunk may not differ
        return numbers

    def _settle(self, texts: list[pa.Array]) -> str | None:
        """Find the mark. Unless a point is clear, ask the earlier rows, which costs a pass."""
        mark = _find_mark(texts)
        marked = (pc.match_substring_regex(text, "[.,]").true_count for text in texts)
        if self.mark_above and mark != "." and any(marked):
            mark = self.mark_above() or mark
            self.mark_above = None
        return mark

    def _parse(self, cells: Cells, name: str, text: pa.Array) -> pa.Array:
        if self.mark != ",":
            with suppress(pa.ArrowInvalid):  # the slower way mends the cells, or finds the fault
                return text.cast(pa.float64())
        if self.mark is None:
            unclear = pc.and_(
                pc.match_substring_regex(text, _MAY_BE_THOUSANDS), pc.match_substring(text, ",")
            )
            if (row := first_true(unclear)) is not None:
                raise cells.fault(
                    row,
                    f"the comma in {text[row].as_py()!r} (column '{name}') may mark decimals or "
                    "thousands. Pass --decimal , or --decimal .",
                )
        mark = self.mark or "."
        plain = pc.replace_substring(text, "−", "-")
        ungrouped = pc.replace_substring_regex(plain, rf"[^-+\d{mark}]", "")
        plain = pc.if_else(pc.match_substring_regex(plain, _GROUPED[mark]), ungrouped, plain)
        if mark == ",":  # a point that is left is a fault
            plain = pc.replace_substring(pc.replace_substring(plain, ".", "?"), ",", ".")
        self._require(pc.match_substring_regex(plain, PLAIN_NUMBER), cells, name, text)
        return plain.cast(pa.float64())

    def _require(self, is_number: pa.Array, cells: Cells, name: str, column: pa.Array) -> None:
        if (row := first_true(pc.invert(is_number))) is not None:
            raise cells.fault(
                row,
                f"{str(column[row].as_py())[:60]!r} in column '{name}' is not a finite number with "
                f"'{self.mark or '.'}' as its decimal mark. Mend or empty the cell, or see "
                "--decimal, --missing and --number-column.",
            )


def _find_mark(columns: list[pa.Array]) -> str | None:
    """Return the decimal mark, if some cell shows it beyond doubt."""
    for column in columns:
        marked = column.filter(pc.or_(*(pc.match_substring(column, mark) for mark in ",.")))[:2000]
        clear = marked.filter(pc.invert(pc.match_substring_regex(marked, _MAY_BE_THOUSANDS)))
        for mark, other in ((".", ","), (",", ".")):
            shown = pc.and_not(
                pc.match_substring_regex(clear, _SHOWS_MARK[mark]),
                pc.match_substring_regex(clear, _GROUPED[other]),
            )
            if shown.true_count:
                return mark
    return None
