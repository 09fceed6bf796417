"""CSV and TSV as people and spreadsheets save them. Python's `csv` module does the parsing."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

from hotdist.data.files import MAX_LINE_BYTES, read_lines
from hotdist.data.pieces import Piece
from hotdist.data.readers.cells import MAX_COLUMNS, Cells, cells_from_rows, fold
from hotdist.data.readers.columns import is_familiar

DELIMITERS = ",;\t|"
SAMPLE_LINES = 200
MAX_TITLE_ROWS = 30

Row = tuple[int, list[str]]

csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))


def read_delimited(piece: Piece) -> Iterator[Cells]:
    settings = piece.settings
    lines = read_lines(piece.file, settings.encoding)
    sample = list(islice(lines, SAMPLE_LINES))
    delimiter = settings.delimiter
    if sample and (stated := re.fullmatch(r'"?sep=([^"\r\n])"?\s*', sample[0])):
        delimiter, sample[0] = delimiter or stated[1], "\n"
    named = {fold(name) for name in settings.text_columns + settings.label_columns}
    delimiter = delimiter or find_delimiter(sample, named, settings.quotes)
    rows = _split(piece, chain(sample, lines), delimiter)
    first_rows = list(islice(rows, SAMPLE_LINES))
    place = _find_header([row for _, row in first_rows], named)
    if place is None:
        return
    line, header = first_rows[place]
    names = [name.strip() for name in header[: _filled_width(header)]]
    if len(names) > MAX_COLUMNS:
        raise piece.fault(line, f"more than {MAX_COLUMNS:,} columns. Use LIBSVM or Parquet.")
    yield from cells_from_rows(names, _body(piece, names, chain(first_rows[place + 1 :], rows)))


def _reader(lines: Iterable[str], delimiter: str, quotes: bool, strict: bool) -> "csv._reader":  # type: ignore[name-defined]
    return csv.reader(
        lines,
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE,
        skipinitialspace=delimiter != " ",
        strict=strict,
    )


def find_delimiter(lines: Sequence[str], named: set[str], quotes: bool = True) -> str:
    """Choose the delimiter that gives a header of known names, and then the most even rows."""

    def merit(delimiter: str) -> tuple[int, float, bool]:
        rows = [row for row in _reader(lines, delimiter, quotes, False) if _filled_width(row)]
        known = max((_known_names(row, named) for row in rows[:MAX_TITLE_ROWS]), default=0)
        widths = Counter(len(row) for row in rows if len(row) > 1)
        # Commas are the likeliest to be part of the cells, as decimal marks or in prose.
        return min(known, 2), max(widths.values(), default=0) / max(len(rows), 1), delimiter != ","

    merits = {delimiter: merit(delimiter) for delimiter in DELIMITERS}
    best = max(merits, key=merits.__getitem__)
    return best if merits[best][1] else ","


def _split(piece: Piece, lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    last = ""
    reader = _reader((last := text for text in lines), delimiter, piece.settings.quotes, True)
    line, width = 1, 0
    try:
        for row in reader:
            if len(row) < width and not last.endswith(("\n", "\r")) and _filled_width(row):
                raise piece.fault(
                    line,
                    f"the file stops after {len(row)} of {width} cells, so it seems to be cut off. "
                    "If it is whole, end it with a line break.",
                )
            yield line, row
            line, width = reader.line_num + 1, len(row)
    except csv.Error as error:
        raise piece.fault(
            line,
            f"a quote is misplaced or never closed ({error}). The file may be cut off; if its "
            "quotes are plain text, pass --no-quotes.",
        ) from None


def _filled_width(row: Sequence[str]) -> int:
    width = len(row)
    while width and not row[width - 1].strip():
        width -= 1
    return width


def _known_names(row: Sequence[str], named: set[str]) -> int:
    names = {fold(cell) for cell in row[:100] if len(cell) < 100}
    return sum(name in named or is_familiar(name) for name in names)


def _find_header(rows: Sequence[list[str]], named: set[str]) -> int | None:
    """Return the place of the header, below any title and empty rows."""
    filled = [place for place, row in enumerate(rows) if _filled_width(row)]
    if not filled:
        return None
    top = filled[:MAX_TITLE_ROWS]
    for place in top:
        names = set(map(fold, rows[place]))
        if (named and named <= names) or _known_names(rows[place], named) > 1:
            return place
    counts = {place: sum(bool(cell.strip()) for cell in rows[place]) for place in filled}
    usual = sorted(counts.values())[len(counts) // 2]
    # One name may be missing: data frames leave their index column without one.
    return next((place for place in top if counts[place] >= max(usual - 1, min(usual, 2))), top[0])


def _body(piece: Piece, names: list[str], rows: Iterable[Row]) -> Iterator[Row]:
    """Yield rows as long as the header. Empty rows and repeats of the header are not rows."""
    width = len(names)
    settings = piece.settings
    needed = {*map(fold, settings.text_columns + settings.number_columns)}
    least = max((place + 1 for place, name in enumerate(names) if fold(name) in needed), default=0)
    empty: list[Row] = []
    for line, row in rows:
        filled = _filled_width(row)
        if not filled:
            if width == 1:  # with one column it is an empty text, unless nothing follows
                empty.append((line, [""]))
                if row:
                    yield from empty
                    empty = []
            continue
        if filled > width or len(row) < least:
            raise piece.fault(
                line,
                f"the header has {width} cells and this row has {len(row)}. The file may be cut "
                "off, or a cell holds the delimiter and needs quotes (see --delimiter).",
            )
        if len(row) != width:
            row = (row + [""] * width)[:width]
        if width > 1 and row[-1].strip() == names[-1] and [*map(str.strip, row)] == names:
            continue
        if empty:
            yield from empty
            empty = []
        yield line, row
