"""The layout of a table as people save it: its delimiter, its header, and which rows are rows."""

import csv
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import Literal

from hotdist.io.files import MAX_LINE_BYTES
from hotdist.io.pieces import Piece
from hotdist.io.tables.cells import MAX_COLUMNS, Row, fold
from hotdist.io.tables.names import is_familiar

DELIMITERS = ",;\t|"
SAMPLE_ROWS = 200
MAX_TITLE_ROWS = 30

csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))


def find_delimiter(lines: Sequence[str], named: set[str], quotes: bool = True) -> str:
    """Choose the delimiter that gives a header of known names, and then the most even rows."""
    quoting: Literal[0, 3] = csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE

    def merit(delimiter: str) -> tuple[int, float, bool]:
        split = csv.reader(lines, delimiter=delimiter, quoting=quoting, skipinitialspace=True)
        rows = [row for row in split if filled_width(row)]
        known = max((known_names(row, named) for row in rows[:MAX_TITLE_ROWS]), default=0)
        widths = Counter(len(row) for row in rows if len(row) > 1)
        # Commas are the likeliest to be part of the cells, as decimal marks or in prose.
        return min(known, 2), max(widths.values(), default=0) / max(len(rows), 1), delimiter != ","

    text = "".join(lines)
    if len(present := [mark for mark in DELIMITERS if mark in text]) < 2 and "," in present:
        return ","
    merits = {delimiter: merit(delimiter) for delimiter in DELIMITERS}
    best = max(merits, key=merits.__getitem__)
    return best if merits[best][1] else ","


def filled_width(row: Sequence[str]) -> int:
    width = len(row)
    while width and not row[width - 1].strip():
        width -= 1
    return width


def sought_names(piece: Piece) -> set[str]:
    """Return the folded names by which the header can be told from other rows."""
    return {*map(fold, piece.settings.text_columns + piece.settings.label_columns)}


def known_names(row: Iterable[str], named: set[str]) -> int:
    names = {fold(cell) for cell, _ in zip(row, range(100), strict=False) if len(cell) < 100}
    return sum(name in named or is_familiar(name) for name in names)


def find_header(piece: Piece, rows: Sequence[Row]) -> tuple[list[str], int]:
    """Return the columns' names, and how many of these first rows lie above the body."""
    filled = [place for place, (_, row) in enumerate(rows) if filled_width(row)]
    if not filled:
        return [], len(rows)
    if piece.settings.header:
        place = _header_place(rows, filled, sought_names(piece))
        header = rows[place][1]
        if place + 1 < len(rows) and _has_headings_under(header, rows[place + 1][1]):
            place += 1
            pairs = zip_longest(header, rows[place][1], fillvalue="")
            header = [lower.strip() or upper for upper, lower in pairs]
        names = [name.strip() for name in header[: filled_width(header)]]
    else:
        if piece.named_columns and piece.settings.checks:  # a taxonomy's header is judged later
            _refuse_header(piece, [rows[place] for place in filled])
        place, width = -1, max(len(rows[place][1]) for place in filled)
        names = [str(number + 1) for number in range(width)]
    if len(names) > MAX_COLUMNS:
        problem = f"more than {MAX_COLUMNS:,} columns. Use LIBSVM or Parquet."
        raise piece.fault(rows[max(place, 0)][0], problem)
    return names, place + 1


def _has_headings_under(header: list[str], below: list[str]) -> bool:
    """Whether a header goes on in the next row, as with `Category` over `level1` and `level2`."""
    pairs = [(a.strip(), b.strip()) for a, b in zip_longest(header, below, fillvalue="")]
    spans = any(lower and not upper for upper, lower in pairs[1:])
    merged_down = any(upper and upper == lower for upper, lower in pairs)
    return spans and (merged_down or known_names(below, set()) > 1)


def _refuse_header(piece: Piece, rows: Sequence[Row]) -> None:
    """Stop at a first row of names such as `text` and `label`, unless later rows have such too."""
    (line, first), *others = rows
    if known_names(first, set()) > 1 >= max((known_names(x, set()) for _, x in others), default=0):
        raise piece.fault(
            line,
            "this row seems to be a header, and the table is read as having none. Pass --header "
            "and the columns' names, or remove the row. If it is data, pass --no-checks.",
        )


def _header_place(rows: Sequence[Row], filled: list[int], named: set[str]) -> int:
    """Return the place of the header, below any title and empty rows."""
    top = filled[:MAX_TITLE_ROWS]
    for place in top:
        row = rows[place][1]
        if (named and named <= set(map(fold, row))) or known_names(row, named) > 1:
            return place
    counts = {place: sum(bool(cell.strip()) for cell in rows[place][1]) for place in filled}
    usual = sorted(counts.values())[len(counts) // 2]
    # One name may be missing: data frames leave their index column without one.
    return next((place for place in top if counts[place] >= max(usual - 1, min(usual, 2))), top[0])


def body(piece: Piece, names: list[str], rows: Iterable[Row], hint: str = "") -> Iterator[Row]:
    """Yield rows as long as the header. Empty rows and repeats of the header are not rows."""
    width, header = len(names), piece.settings.header
    needed = {*map(fold, piece.settings.feature_columns)}
    least = max((place + 1 for place, name in enumerate(names) if fold(name) in needed), default=0)
    empty: list[Row] = []
    for line, row in rows:
        filled = filled_width(row)
        if not filled:
            if width == 1:  # with one column it is an empty text, unless nothing follows
                empty.append((line, [""]))
                if row:
                    yield from empty
                    empty = []
            continue
        if filled > width or len(row) < least:
            top = "the header has" if header else "the first rows have"
            raise piece.fault(line, f"{top} {width} cells and this row has {len(row)}. {hint}")
        if len(row) != width:
            row = (row + [""] * width)[:width]
        if (
            header
            and width > 1
            and row[-1].strip() == names[-1]
            and [*map(str.strip, row)] == names
        ):
            continue
        if empty:
            yield from empty
            empty = []
        yield line, row
