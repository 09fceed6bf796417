"""CSV and TSV. Arrow parses the rows that keep to the grammar, and a large file is cut among tasks.

Arrow refuses short rows, takes ` "a, b"` for two cells and lets a misplaced quote pass in silence.
Python's `csv` module therefore reads the header and any block with such a row, and names its line.
"""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import chain, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from hotdist.io.files import FENCE, open_bytes, stray_nul, wrong_encoding
from hotdist.io.format import Format
from hotdist.io.pieces import Piece, is_utf8
from hotdist.io.records import pack
from hotdist.io.tables.cells import Cells, Row, cells_from_rows, in_slices
from hotdist.io.tables.delimited import (
    SAMPLE_ROWS,
    body,
    filled_width,
    find_delimiter,
    find_header,
    sought_names,
)
from hotdist.io.tables.stray_quotes import swallowing_row

WINDOW_BYTES = 256 << 10  # looked at to place a cut; a wider one allows longer rows
_ARROW_FROM_BYTES = 4096  # below this, calling Arrow costs more than it saves
_LINE = re.compile(rb"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_ESCAPES = "If a backslash escapes its quotes, as Spark writes them, pass --backslash-escapes."


class _Text:
    """A piece's blocks of lines, and the place up to which the two parsers have read them."""

    def __init__(self, piece: Piece, blocks: Iterator[bytes]) -> None:
        self.piece, self.blocks = piece, blocks
        self.block, self.at = b"", 0
        self.line = 1  # the number of the next one
        self.blocks_read = 0
        self.width = 0  # of the last row

    def has_more(self) -> bool:
        while self.at == len(self.block):
            if (block := next(self.blocks, None)) is None:
                return False
            # Files that were joined have a byte-order mark in the middle.
            self.block = block.removeprefix(b"\xef\xbb\xbf").replace(b"\n\xef\xbb\xbf", b"\n")
            self.at, self.blocks_read = 0, self.blocks_read + 1
        return True

    def lines(self) -> Iterator[str]:
        while self.has_more() and (line := _LINE.match(self.block, self.at)):
            encoding = self.piece.settings.encoding
            try:
                text = line[0].decode()
            except UnicodeError:
                raise wrong_encoding(self.piece.where(self.line), encoding) from None
            if "\0" in text:
                raise stray_nul(self.piece.where(self.line), encoding, text)
            self.at, self.line = line.end(), self.line + 1
            yield text


@dataclass
class _Head:
    delimiter: str
    names: list[str]
    width: int  # of the header, with any empty cells at its end
    rows: list[Row]  # those of the body that were read with it


def _read(piece: Piece) -> Iterator[Cells]:
    text = _Text(piece, piece.blocks())
    head = _head_of(piece) if piece.start else _read_head(text)
    for cells in _read_body(text, head) if head.names else ():
        may_swallow = piece.settings.checks and piece.settings.quotes
        if may_swallow and (found := swallowing_row(cells, head.delimiter)):
            raise piece.fault(
                found[0],
                f"a quote opens a cell that takes in {found[1]:,} lines, which look like rows. If "
                "quotes are plain text, pass --no-quotes. If it is one cell, pass --no-checks.",
            )
        yield cells


def _read_body(text: _Text, head: _Head) -> Iterator[Cells]:
    piece = text.piece
    hint = (
        "The file may be cut off, or a cell holds the delimiter and needs quotes (see --delimiter)."
    )
    hint += f" {_ESCAPES}" * (b'\\"' in text.block and not piece.settings.backslash_escapes)

    def gathered(rows: Iterable[Row]) -> Iterator[Cells]:
        return cells_from_rows(head.names, body(piece, head.names, rows, hint))

    first = [] if piece.start else head.rows
    text.width = text.width or head.width * bool(piece.start)
    if len(head.names) == 1 or not head.delimiter.isascii():  # blank lines are rows, or no Arrow
        yield from gathered(chain(first, _split(text, text.lines(), head.delimiter)))
        return
    parts = list(gathered(first))
    while text.has_more():
        parts += _parse_with_arrow(text, head)
        if text.at < len(text.block):  # the rest of the block, whose last row may end in the next
            parts += gathered(_to_the_blocks_end(text, head.delimiter))
        yield from in_slices(parts)
        parts = []
    yield from in_slices(parts)


def _head_of(piece: Piece) -> _Head:
    whole = piece.whole()
    return _read_head(_Text(whole, whole.blocks(WINDOW_BYTES)))


def _read_head(text: _Text) -> _Head:
    piece, settings = text.piece, text.piece.settings
    lines = text.lines()
    sample = list(islice(lines, SAMPLE_ROWS))
    delimiter = settings.delimiter
    if sample and (stated := re.fullmatch(r'"?sep=([^"\r\n])"?\s*', sample[0])):
        delimiter, sample[0] = delimiter or stated[1], "\n"
    delimiter = delimiter or find_delimiter(sample, sought_names(piece), settings.quotes)
    rows = list(islice(_split(text, chain(sample, lines), delimiter, 1), SAMPLE_ROWS))
    names, above = find_header(piece, rows)
    width = len(rows[above - 1][1]) if names and above else len(names)
    return _Head(delimiter, names, width, rows[above:])


def _split(text: _Text, lines: Iterable[str], delimiter: str, first: int = 0) -> Iterator[Row]:
    piece, settings = text.piece, text.piece.settings
    if settings.backslash_escapes:  # before anything but a quote or another, it is plain text
        lines = (re.sub(r'\\(["\\])?', lambda m: "\\" + (m[1] or "\\"), line) for line in lines)
    last = ""
    reader = csv.reader(
        (last := line for line in lines),
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if settings.quotes else csv.QUOTE_NONE,
        escapechar="\\" if settings.backslash_escapes else None,
        skipinitialspace=delimiter != " ",
        strict=True,
    )
    line = first = first or text.line
    try:
        for row in reader:
            if len(row) == 1 and FENCE.fullmatch(last) and FENCE.fullmatch(row[0]):
                row = []
            if len(row) < text.width and not last.endswith(("\n", "\r")) and filled_width(row):
                raise piece.fault(
                    line,
                    f"the file stops after {len(row)} of {text.width} cells, so it seems to be cut "
                    "off. If it is whole, end it with a line break.",
                )
            text.width = len(row)
            yield line, row
            line = first + reader.line_num
    except csv.Error as error:
        remedy = "The file may be cut off; if its quotes are plain text, pass --no-quotes."
        if b'\\"' in text.block and not settings.backslash_escapes:
            remedy = f"{_ESCAPES} Otherwise the file may be cut off, or need --no-quotes."
        elif piece.stop and not text.has_more():
            remedy += " If this cell holds a long table, compress the file, which is then not cut."
        problem = f"a quote is misplaced or never closed ({error})."
        raise piece.fault(line, f"{problem} {remedy}") from None


def _to_the_blocks_end(text: _Text, delimiter: str) -> Iterator[Row]:
    block = text.blocks_read
    for row in _split(text, text.lines(), delimiter):
        yield row
        if text.blocks_read != block or text.at == len(text.block):
            return


@cache
def _rows_pattern(delimiter: str, width: int, quotes: bool) -> re.Pattern[bytes]:
    """Match whole rows of this width, and blank lines, as far as both parsers agree on them."""
    mark = re.escape(delimiter)
    cell = rf"[^{mark}\r\n]*+"
    if quotes:
        cell = rf'(?>"(?:[^"]++|"")*+"|(?! *"){cell})'
    return re.compile(rf"(?:(?:{cell}(?:{mark}{cell}){{{width - 1}}})?\r?\n)*+".encode())


def _is_well_quoted(lines: pa.Buffer, head: _Head) -> bool:
    """The usual case of `_rows_pattern`, by Arrow's regular expressions, which release the GIL."""
    mark = rf"\x{ord(head.delimiter):02x}"
    cell = rf'(?:"(?:[^"]|"")*"| *(?:[^ "{mark}\r\n][^{mark}\r\n]*)?)'
    whole = pack(np.array([0, lines.size]), np.frombuffer(lines, np.uint8))
    return pc.match_substring_regex(whole, rf"\A(?:{cell}(?:{mark}{cell})*\r?\n)*\z")[0].as_py()


def _parse_with_arrow(text: _Text, head: _Head) -> list[Cells]:
    """Read on in the block for as long as its rows are regular."""
    settings, block = text.piece.settings, text.block
    end = block.rfind(b"\n") + 1
    quoted = settings.quotes and b'"' in block
    if quoted and not _is_well_quoted(pa.py_buffer(block)[text.at : max(end, text.at)], head):
        regular = _rows_pattern(head.delimiter, head.width, True).match(block, text.at)
        end = regular.end() if regular else 0
    escaped = settings.backslash_escapes and b"\\" in block
    if end - text.at < _ARROW_FROM_BYTES or b"\0" in block or escaped or head.delimiter == " ":
        return []
    keys = [str(place) for place in range(head.width)]
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(block)[text.at : end],
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(block) + 1, column_names=keys
            ),
            pyarrow.csv.ParseOptions(
                delimiter=head.delimiter,
                quote_char=settings.quotes and '"',
                newlines_in_values=True,
                ignore_empty_lines=False,  # so that each row's line is known
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.large_string())),
        )
    except pa.ArrowInvalid:
        return []
    columns = [column.combine_chunks() for column in table.columns]
    named, margin = columns[: len(head.names)], columns[len(head.names) :]
    if not _all_equal(margin, [""] * len(margin), len(table)).all():
        return []
    heights = np.ones(len(table), np.int64)
    if block.count(b"\n", text.at, end) > len(table):
        heights += sum(pc.count_substring(column, "\n").to_numpy() for column in columns)
    lines = text.line + np.cumsum(heights) - heights
    text.at, text.line, text.width = end, text.line + int(heights.sum()), head.width
    no_rows = _all_equal(named, [""] * len(named), len(table))
    if settings.header:
        no_rows |= _all_equal(named, head.names, len(table))
    if no_rows.any():
        named, lines = [column.filter(~no_rows) for column in named], lines[~no_rows]
    return [Cells(head.names, named, lines)]


def _all_equal(columns: list[pa.Array], words: list[str], rows: int) -> np.ndarray:
    """Mark the rows whose cells are these words, but for outer spaces."""
    equal = np.ones(rows, bool)
    for column, word in zip(columns, words, strict=True):
        if not equal.any():
            break
        equal &= pc.equal(pc.utf8_trim_whitespace(column), word).to_numpy(zero_copy_only=False)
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
    head = _head_of(piece)
    if len(head.names) < 2 or not head.delimiter.isascii():
        return [piece]
    rows = _rows_pattern(head.delimiter, head.width, settings.quotes)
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
