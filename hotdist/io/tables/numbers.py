"""Numbers in a table's cells, with a decimal point or a decimal comma."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hotdist.io.pieces import Piece

_PLAIN = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_NUMBER_LIKE = r"(?i)^([-+−]?[\d.,]([\d.,' \x{a0}\x{202f}]*\d)?\.?(e[-+]?\d+)?|[-+]?(nan|inf\w*))$"
_MAY_BE_THOUSANDS = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"
_SHOWS_MARK = {",": r",\d*([eE][-+]?\d+)?$", ".": r"\.\d*([eE][-+]?\d+)?$"}
_GROUPED = {
    ",": r"^[-+]?\d{1,3}([.' \x{a0}\x{202f}]\d{3})+(,\d*)?$",
    ".": r"^[-+]?\d{1,3}([,' \x{a0}\x{202f}]\d{3})+(\.\d*)?$",
}
_LARGEST = float(np.finfo(np.float32).max)


def is_text(column: pa.Array) -> bool:
    kind = column.type
    return pa.types.is_string(kind) or pa.types.is_large_string(kind) or kind == pa.string_view()


def _is_typed_number(kind: pa.DataType) -> bool:
    checks = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
    return any(check(kind) for check in checks)


def trimmed(column: pa.Array) -> pa.Array:
    """Return text cells without outer spaces, and null where nothing is left."""
    text = pc.utf8_trim_whitespace(column.cast(pa.large_string()))
    return pc.if_else(pc.equal(text, ""), None, text)


def holds_numbers(column: pa.Array) -> bool:
    """Whether most cells are numbers, so that a stray word is reported and not made a feature."""
    if not is_text(column):
        return _is_typed_number(column.type)
    cells = trimmed(column[:2000]).drop_null()
    return pc.match_substring_regex(cells, _NUMBER_LIKE).true_count > len(cells) / 2


class NumberReader:
    """Reads one file's numbers. The first cell that shows the decimal mark settles it.

    For a later piece of a file, `mark_above` finds what the rows before it have settled.
    """

    def __init__(self, piece: Piece, mark_above: Callable[[], str | None] | None = None) -> None:
        self.piece, self.mark_above = piece, mark_above
        self.mark: str | None = piece.settings.decimal

    def read(self, columns: dict[str, pa.Array], lines: np.ndarray) -> np.ndarray:
        """Return rows × columns of float64, with NaN for an empty cell."""
        texts = {name: trimmed(column) for name, column in columns.items() if is_text(column)}
        self.mark = self.mark or self._settle(list(texts.values()))
        numbers = np.empty((len(lines), len(columns)))
        for place, (name, column) in enumerate(columns.items()):
            if name in texts:
                parsed = self._parse(name, texts[name], lines)
            elif _is_typed_number(column.type) or column.null_count == len(column):
                parsed = column.cast(pa.float64(), safe=False)
            else:
                raise self.piece.fault(lines[0], f"column '{name}' holds {column.type}.")
            if (row := pc.index(pc.less_equal(pc.abs(parsed), _LARGEST), False).as_py()) >= 0:
                raise self._not_a_number(name, column, lines, row)
            numbers[:, place] = parsed.to_numpy(zero_copy_only=False)
        if self.mark is None and any(pc.match_substring(t, ".").true_count for t in texts.values()):
            self.mark = "."  # 1.234 has been read as a decimal, so a later chunk may not differ
        return numbers + 0.0  # −0 becomes 0, so that equal rows have equal keys

    def _settle(self, texts: list[pa.Array]) -> str | None:
        mark = _find_mark(texts)
        marked = (pc.match_substring_regex(text, "[.,]").true_count for text in texts)
        if self.mark_above and mark != "." and any(marked):
            mark, self.mark_above = self.mark_above() or mark, None
        return mark

    def _parse(self, name: str, text: pa.Array, lines: np.ndarray) -> pa.Array:
        if self.mark != ",":
            try:
                return text.cast(pa.float64())
            except pa.ArrowInvalid:
                pass  # the slower way below mends the cells, or finds the one at fault
        if self.mark is None:
            unclear = pc.and_(
                pc.match_substring_regex(text, _MAY_BE_THOUSANDS), pc.match_substring(text, ",")
            )
            if (row := pc.index(unclear, True).as_py()) >= 0:
                raise self.piece.fault(
                    lines[row],
                    f"the comma in {text[row].as_py()!r} (column '{name}') may mark decimals or "
                    "thousands. Pass --decimal , or --decimal .",
                )
        mark = self.mark or "."
        plain = pc.replace_substring(text, "−", "-")
        ungrouped = pc.replace_substring_regex(plain, rf"[^-+\d{mark}]", "")
        plain = pc.if_else(pc.match_substring_regex(plain, _GROUPED[mark]), ungrouped, plain)
        if mark == ",":
            plain = pc.replace_substring(pc.replace_substring(plain, ".", "?"), ",", ".")
        if (row := pc.index(pc.match_substring_regex(plain, _PLAIN), False).as_py()) >= 0:
            raise self._not_a_number(name, text, lines, row)
        return plain.cast(pa.float64())

    def _not_a_number(self, name: str, column: pa.Array, lines: np.ndarray, row: int) -> Exception:
        return self.piece.fault(
            lines[row],
            f"{str(column[row].as_py())[:60]!r} in column '{name}' is not a finite number with "
            f"'{self.mark or '.'}' as its decimal mark. Mend or empty the cell, or see --decimal, "
            "--missing and --number-column.",
        )


def _find_mark(columns: list[pa.Array]) -> str | None:
    for column in columns:
        marked = column.filter(pc.or_(*(pc.match_substring(column, mark) for mark in ",.")))[:2000]
        clear = marked.filter(pc.invert(pc.match_substring_regex(marked, _MAY_BE_THOUSANDS)))
        for mark, other in (".,", ",."):
            shown = pc.and_not(
                pc.match_substring_regex(clear, _SHOWS_MARK[mark]),
                pc.match_substring_regex(clear, _GROUPED[other]),
            )
            if shown.true_count:
                return mark
    return None
