"""CSV and TSV, for rows, taxonomies and label maps alike.

Arrow parses a file's regular rows. It refuses short rows, takes ` "a, b"` for two cells, lets a
misplaced quote pass in silence, and is slow to start. So Python's `csv` module reads the first
rows, and any block from its first such row on, whose line it can name.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from hotdist.io.files import MAX_LINE_BYTES, open_bytes
from hotdist.io.pieces import CHUNK_ROWS, Format, Piece, in_chunks
from hotdist.io.tables import layout
from hotdist.io.tables.arrays import STRING, as_mask
from hotdist.io.tables.cells import Cells, Origin, Row, concatenated, numbered
from hotdist.io.text import FENCE, is_utf8

DELIMITERS = ",;\t|"
WINDOW_BYTES = 256 << 10  # looked at to find the delimiter, or to place a cut
_ARROW_FROM_BYTES = 4096  # below this, calling Arrow costs more than it saves
_LINE = re.compile(rb"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_SWALLOWED = "If quotes are plain text, pass --no-quotes. If it is one cell, pass --no-checks."

csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))


@dataclass
class CsvText:
    """Blocks of text, and the place up to which they have been parsed."""

    origin: Origin
    blocks: Iterator[bytes]
    delimiter: str = ","
    remedy: str = "Mend or remove it."  # for a row that cannot be parsed
    block: bytes = b""
    at: int = 0  # in the block
    line: int = 1  # the number of the next one
    width: int = 0  # of the last row

    def has_more(self) -> bool:
        if self.at == len(self.block):
            self.block, self.at = next(self.blocks, b""), 0
        return bool(self.block)

    def lines(self) -> Iterator[str]:
        while self.has_more() and (line := _LINE.match(self.block, self.at)):
            self.at, self.line = line.end(), self.line + 1
            yield line[0].decode()

    def rows(self, no_content: re.Pattern[str] = FENCE) -> Iterator[Row]:
        """Parse on with Python. A line of `no_content` is an empty row, unless it is in a cell."""
        settings = self.origin.settings
        first, is_ended = self.line, True  # of the row that is being read

        def feed() -> Iterator[str]:
            nonlocal is_ended
            for line in self.lines():
                is_ended = line.endswith(("\n", "\r"))
                if self.line == first + 1 and no_content.fullmatch(line):
                    line = "\n"
                if settings.backslash_escapes:  # before anything but " or \, one is plain text
                    line = re.sub(r'(\\["\\])|(\\)', r"\1\2\2", line)
                yield line

        reader = csv.reader(
            feed(),
            delimiter=self.delimiter,
            quoting=csv.QUOTE_MINIMAL if settings.quotes else csv.QUOTE_NONE,
            escapechar="\\" if settings.backslash_escapes else None,
            skipinitialspace=self.delimiter != " ",
            strict=True,
        )
        try:
            for row in reader:
                if len(row) < self.width and not is_ended and layout.filled_width(row):
                    raise self.origin.fault(
                        first,
                        f"the file stops after {len(row)} of {self.width} cells, so it seems to be "
                        "cut off. If it is whole, end it with a line break.",
                    )
                self.width = len(row)
                yield first, row
                first = self.line
        except csv.Error:
            problem = "a quote is misplaced or never closed."
            raise self.origin.fault(first, f"{problem} {self.remedy}") from None

    def rest_of_block(self) -> Iterator[Row]:
        """Parse the rows that start in this block. The last may end in the next."""
        block, rows = self.block, self.rows()
        while self.block is block and self.at < len(block):
            yield next(rows)


@dataclass
class _Head:
    """What a file's first rows show."""

    text: CsvText
    names: list[str]
    width: int  # of the header, with any empty cells at its end
    rows: list[Row]  # those of the body that were read with it


def _read(piece: Piece) -> Iterator[Cells]:
    if piece.start:
        head = _read_head(piece.whole(), WINDOW_BYTES)
        head.text = CsvText(piece, piece.blocks(), head.text.delimiter, head.text.remedy)
        head.text.width, head.rows = head.width, []
    else:
        head = _read_head(piece)
    if piece.stop:  # see `_cut`
        head.text.remedy += " If a cell holds a long table, compress the file: it is then not cut."
    if not head.names:  # the file is empty
        return
    for cells in _read_body(head):
        if piece.settings.checks and piece.settings.quotes:
            layout.refuse_swallowed_rows(cells, head.text.delimiter, _SWALLOWED)
        yield cells


def _read_head(piece: Piece, block_size: int | None = None) -> _Head:
    settings, text = piece.settings, CsvText(piece, piece.blocks(block_size))
    text.has_more()
    lines = text.block[:WINDOW_BYTES].splitlines(keepends=True)[: layout.SAMPLE_ROWS]
    sample = [line.decode(errors="ignore") for line in lines]  # the window may end in a letter
    delimiter = settings.delimiter
    if sample and (stated := re.fullmatch(r'"?sep=([^"\r\n])"?\s*', sample[0])):  # Excel's hint
        delimiter = delimiter or stated[1]
        next(text.lines())
    text.delimiter = delimiter or find_delimiter(
        sample, layout.sought_names(piece), settings.quotes
    )
    text.remedy = "The file may be cut off; if its quotes are plain text, pass --no-quotes."
    if b'\\"' in text.block and not settings.backslash_escapes:
        text.remedy += " If a backslash escapes them, as Spark does, pass --backslash-escapes."
    rows = list(islice(text.rows(), layout.SAMPLE_ROWS))
    names, above = layout.find_header(piece, rows)
    return _Head(text, names, len(rows[above - 1][1]) if above else len(names), rows[above:])


def find_delimiter(lines: Sequence[str], sought: Iterable[str] = (), quotes: bool = True) -> str:
    """Choose the delimiter that gives a header of known names, and then the most even rows."""
    quoting: Literal[0, 3] = csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE

    def merit(delimiter: str) -> tuple[int, float, bool]:
        split = csv.reader(lines, delimiter=delimiter, quoting=quoting, skipinitialspace=True)
        rows = [row for row in split if layout.filled_width(row)]
        top = rows[: layout.MAX_TITLE_ROWS]
        known = max((layout.count_known_names(row, sought) for row in top), default=0)
        widths = Counter(len(row) for row in rows if len(row) > 1)
        # Commas are the likeliest to be part of the cells, as decimal marks or in prose.
        return min(known, 2), max(widths.values(), default=0) / max(len(rows), 1), delimiter != ","

    text = "".join(lines)
    if [mark for mark in DELIMITERS if mark in text] == [","]:
        return ","
    best = max(DELIMITERS, key=merit)
    _, evenness, _ = merit(best)
    return best if evenness else ","


def _read_body(head: _Head) -> Iterator[Cells]:
    text = head.text
    remedy = f"A cell that holds the delimiter needs quotes (see --delimiter). {text.remedy}"

    def gathered(rows: Iterable[Row]) -> Iterator[Cells]:
        return gather(text.origin, head.names, layout.body(text.origin, head.names, rows, remedy))

    if len(head.names) == 1:  # then blank lines are rows, but for those at the end
        yield from gathered(chain(head.rows, text.rows()))
        return
    parts = list(gathered(head.rows))
    while text.has_more() or parts:
        parts += _parse_with_arrow(head)
        parts += gathered(text.rest_of_block())
        if parts:
            yield from concatenated(parts).slices(CHUNK_ROWS)
        parts = []


def gather(origin: Origin, names: list[str], rows: Iterable[Row]) -> Iterator[Cells]:
    """Turn rows of text, each as long as `names`, into chunks of columns."""
    overhead = 16 * len(names)  # what cells cost beyond their text: wide tables get small chunks
    for chunk in in_chunks(rows, lambda row: sum(map(len, row[1])) + overhead):
        lines, texts = zip(*chunk, strict=True)
        columns = [pa.array(column, STRING) for column in zip(*texts, strict=True)]
        yield Cells(origin, names, columns, np.array(lines))


def _regular_rows(text: CsvText, repeats: str) -> str:
    """Return the pattern of a blank line, or of a row on which both parsers agree."""
    mark = re.escape(text.delimiter)
    cell = rf"[^{mark}\r\n]*"
    if text.origin.settings.quotes:
        spaces = "" if text.delimiter == " " else " *"
        cell = rf'(?:"[^"]*(?:""[^"]*)*"|{spaces}(?:[^ "{mark}\r\n]{cell})?)'
    return rf"(?:(?:{cell}(?:{mark}{cell}){repeats})?\r?\n)"


def _parse_with_arrow(head: _Head) -> list[Cells]:
    """Read on in the block for as long as its rows are regular."""
    text, settings = head.text, head.text.origin.settings
    block, end = text.block, text.block.rfind(b"\n") + 1
    has_escapes = settings.backslash_escapes and b"\\" in block
    if end - text.at < _ARROW_FROM_BYTES or has_escapes or not text.delimiter.isascii():
        return []
    if settings.quotes and b'"' in block:  # Arrow's regular expressions release the GIL
        unread = pa.array([memoryview(block)[text.at :]], pa.large_binary())
        rest = pc.replace_substring_regex(unread, rf"\A{_regular_rows(text, '*')}*", "")
        end = len(block) - len(rest[0].as_py())
    keys = numbered(head.width)
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(block)[text.at : end],
            pyarrow.csv.ReadOptions(use_threads=False, block_size=end + 1, column_names=keys),
            pyarrow.csv.ParseOptions(
                delimiter=text.delimiter,
                quote_char='"' if settings.quotes else False,
                newlines_in_values=True,
                ignore_empty_lines=False,  # so that each row's line is known
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(keys, STRING)),
        )
    except pa.ArrowInvalid:
        return []
    columns = [column.combine_chunks() for column in table.columns]
    named, margin = columns[: len(head.names)], columns[len(head.names) :]
    if margin and not _all_equal(margin, [""] * len(margin)).all():
        return []
    heights = np.ones(len(table), np.int64)
    if block.count(b"\n", text.at, end) > len(table):
        heights += sum(pc.count_substring(column, "\n").to_numpy() for column in columns)
    lines = text.line + np.cumsum(heights) - heights
    text.at, text.line, text.width = end, text.line + int(heights.sum()), head.width
    no_rows = _all_equal(named, [""] * len(named))
    if settings.header:
        no_rows |= _all_equal(named, head.names)
    return [Cells(text.origin, head.names, named, lines).filter(~no_rows)]


def _all_equal(columns: list[pa.Array], texts: list[str]) -> np.ndarray:
    """Mark the rows whose cells are these texts, but for outer spaces."""
    equal = np.ones(len(columns[0]), bool)
    for column, text in zip(columns, texts, strict=True):
        if equal.any():
            equal &= as_mask(pc.equal(pc.utf8_trim_whitespace(column), text))
    return equal


def _cut(piece: Piece, count: int) -> list[Piece]:
    """Cut between rows, though a line break may lie inside a quoted cell.

    A parse that starts inside a cell soon fails, or falls into step with the true rows. So a cut
    goes at the end of a long run of regular rows. If it were still wrong, the piece before it would
    end inside a quote, which is an error.
    """
    settings, size = piece.settings, piece.file.size or 0
    if not is_utf8(settings.encoding) or settings.backslash_escapes:
        return [piece]
    head = _read_head(piece, WINDOW_BYTES)
    if len(head.names) < 2 or not head.text.delimiter.isascii():
        return [piece]
    row = _regular_rows(head.text, f"{{{head.width - 1}}}")
    rows = re.compile(f"{row}*+".encode())
    places = []
    with open_bytes(piece.file) as stream:
        for offset in (size * part // count for part in range(1, count)):
            stream.seek(offset)
            window, start = stream.read(min(WINDOW_BYTES, size // count)), 0
            while (start := window.find(b"\n", start) + 1) and (run := rows.match(window, start)):
                if 2 * (run.end() - start) > len(window):
                    places.append(offset + run.end())
                    break
                start = run.end()
    return piece.cut_at(places)


FORMAT = Format("CSV", ("csv", "tsv", "tab"), cells=_read, cut=_cut)
