"""The layout of a table as people save it: where its header is, and which rows are rows."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import islice, zip_longest

import numpy as np
import pyarrow.compute as pc

from hotdist.io.conventions import fold
from hotdist.io.tables.arrays import as_mask, join
from hotdist.io.tables.cells import MAX_COLUMNS, Cells, Origin, Row, numbered
from hotdist.io.tables.names import is_familiar

SAMPLE_ROWS = 200  # are looked at to find the layout
MAX_TITLE_ROWS = 30
_MANY_LINES = 3
_MANY_TEXTS = 20  # in a file of one column, where any line looks like a row
_SHAPED_SHARE = 0.8
_TALL_ROWS = 1000  # of several lines each, are looked at for stray quotes


def filled_width(row: Sequence[str]) -> int:
    """Count a row's cells, without the empty ones at its end."""
    width = len(row)
    while width and not row[width - 1].strip():
        width -= 1
    return width


def sought_names(origin: Origin) -> set[str]:
    """Return the folded names that the user gave, by which the header can be told from others."""
    return {*map(fold, origin.settings.text_columns + origin.settings.label_columns)}


def count_known_names(row: Iterable[str], sought: Iterable[str] = ()) -> int:
    """Count the cells that are sought, or are usual names of columns."""
    names = {fold(cell) for cell in islice(row, 100) if len(cell) < 100}
    return sum(name in sought or is_familiar(name) for name in names)


def find_header(origin: Origin, rows: Sequence[Row]) -> tuple[list[str], int]:
    """Return the columns' names, and how many of these first rows lie above the body."""
    filled = [place for place, (_, row) in enumerate(rows) if filled_width(row)]
    if not filled:
        return [], 0
    if origin.settings.header:
        place = _header_place(rows, filled, sought_names(origin))
        header = rows[place][1]
        if place + 1 < len(rows) and _has_headings_under(header, rows[place + 1][1]):
            place += 1
            pairs = zip_longest(header, rows[place][1], fillvalue="")
            header = [lower.strip() or upper for upper, lower in pairs]
        names, above = [name.strip() for name in header[: filled_width(header)]], place + 1
    else:
        if origin.named_columns and origin.settings.checks:  # a taxonomy's header is judged later
            _refuse_header(origin, [rows[place] for place in filled])
        names, above = numbered(max(len(rows[place][1]) for place in filled)), 0
    if len(names) > MAX_COLUMNS:
        problem = f"more than {MAX_COLUMNS:,} columns. Use LIBSVM or Parquet."
        raise origin.fault(rows[max(above - 1, 0)][0], problem)
    return names, above


def _header_place(rows: Sequence[Row], filled: list[int], sought: set[str]) -> int:
    """Return the place of the header: the first row with known names, or with enough cells."""
    top = filled[:MAX_TITLE_ROWS]
    for place in top:
        row = rows[place][1]
        if (sought and sought <= set(map(fold, row))) or count_known_names(row, sought) > 1:
            return place
    counts = {place: sum(bool(cell.strip()) for cell in rows[place][1]) for place in filled}
    usual = sorted(counts.values())[len(counts) // 2]
    # One name may be missing: data frames leave their index column without one.
    enough = max(usual - 1, min(usual, 2))
    return next((place for place in top if counts[place] >= enough), top[0])


def _has_headings_under(header: list[str], below: list[str]) -> bool:
    """Tell whether a header goes on below, as with `Category` over `level1` and `level2`."""
    pairs = [(a.strip(), b.strip()) for a, b in zip_longest(header, below, fillvalue="")]
    spans = any(lower and not upper for upper, lower in pairs[1:])
    merged_down = any(upper and upper == lower for upper, lower in pairs)
    return spans and (merged_down or count_known_names(below) > 1)


def _refuse_header(origin: Origin, rows: Sequence[Row]) -> None:
    """Stop at a first row of names such as `text` and `label`, unless later rows have such too."""
    (line, first), *others = rows
    if count_known_names(first) > 1 and not any(count_known_names(row) > 1 for _, row in others):
        raise origin.fault(
            line,
            "this row seems to be a header, and the table is read as having none. Pass --header "
            "and the columns' names, or remove the row. If it is data, pass --no-checks.",
        )


def body(origin: Origin, names: list[str], rows: Iterable[Row], remedy: str) -> Iterator[Row]:
    """Yield rows as long as the header. Empty rows and repeats of the header are not rows."""
    width, header = len(names), origin.settings.header
    needed = {*map(fold, origin.settings.feature_columns)}
    least = max((place + 1 for place, name in enumerate(names) if fold(name) in needed), default=0)
    blank_lines: list[Row] = []
    for line, row in rows:
        filled = filled_width(row)
        if width == 1 and not row:  # with one column it is an empty text, unless nothing follows
            blank_lines.append((line, [""]))
            continue
        if filled > width or (filled and len(row) < least):
            top = "the header has" if header else "the first rows have"
            raise origin.fault(line, f"{top} {width} cells and this row has {len(row)}. {remedy}")
        if len(row) != width:
            row = (row + [""] * width)[:width]
        repeats_header = header and row[-1].strip() == names[-1] and [*map(str.strip, row)] == names
        if width == 1 or (filled and not repeats_header):
            yield from blank_lines
            blank_lines.clear()
            yield line, row


def refuse_swallowed_rows(cells: Cells, delimiter: str, remedy: str) -> None:
    """Stop where two stray quotes, as in `"Best buy` and `24"`, have made rows one cell."""
    width = len(cells.columns)
    last_is_tall = any("\n" in column[-1].as_py() for column in cells.columns)
    tall = np.flatnonzero(np.append(np.diff(cells.lines) > 1, last_is_tall))[:_TALL_ROWS]
    if not len(tall):
        return
    texts = join([column.take(tall) for column in cells.columns], delimiter)
    split = pc.split_pattern(texts, "\n")
    starts = split.offsets.to_numpy()
    heights = np.diff(starts)

    # Mark the lines of those rows that are filled, have a row's shape, and are unlike prose.
    lines = pc.utf8_trim(split.flatten(), f"{delimiter}\r ")
    filled = pc.binary_length(lines).to_numpy() > 0
    shaped = filled & (pc.count_substring(split.flatten(), delimiter).to_numpy() == width - 1)
    if width > 1:  # prose has its marks at a line's ends, or before a space
        shaped &= as_mask(pc.match_substring(lines, delimiter))
    unlike_prose = shaped
    if width > 1 and delimiter != "\t":
        unlike_prose = shaped & ~as_mask(pc.match_substring(lines, f"{delimiter} "))
    filled_lines, shaped_lines, non_prose_lines = (
        np.add.reduceat(marks, starts[:-1], dtype=int) for marks in (filled, shaped, unlike_prose)
    )

    @cache
    def values(place: int) -> set[str]:
        return {*pc.unique(pc.utf8_trim_whitespace(cells.columns[place])).to_pylist()} - {""}

    def repeats_a_column(text: str) -> bool:
        """Tell whether each line has a value, such as a label, that whole rows have there."""
        rows = [[*map(str.strip, line.split(delimiter))] for line in text.split("\n")]
        columns = zip(*(row for row in rows if len(row) == width), strict=True)
        return any(values(place).issuperset(column) for place, column in enumerate(columns))

    suspects = np.flatnonzero((shaped_lines > 1) & (shaped_lines >= _SHAPED_SHARE * filled_lines))
    # Among many true cells of several lines, a few will hold a table or look so by chance.
    are_most = 2 * len(suspects) >= (heights > 1).sum()
    for row in suspects:
        if width == 1:  # only a lone long cell without paragraphs is suspect
            is_rows = _MANY_TEXTS <= shaped_lines[row] == heights[row] and len(suspects) == 1
        else:
            is_rows = are_most and non_prose_lines[row] >= max(
                _MANY_LINES, _SHAPED_SHARE * filled_lines[row]
            )
            is_rows = is_rows or repeats_a_column(texts[row].as_py())
        if is_rows:
            problem = f"a quote opens a cell that takes in {filled_lines[row]:,} lines"
            raise cells.fault(tall[row], f"{problem}, which look like rows. {remedy}")
