"""Files that are read whole: taxonomies and label maps."""

import csv
import io
import json
import re
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import yaml

from hotdist.errors import InputError
from hotdist.io.files import SourceFile, all_lines
from hotdist.io.label_text import clean_name
from hotdist.io.pieces import Piece
from hotdist.io.readers import FORMATS, read_cells
from hotdist.io.readers.workbook import sheet_names
from hotdist.io.sources import as_list, find_files
from hotdist.io.tables.cells import Row, cells_from_rows
from hotdist.io.tables.delimited import SAMPLE_ROWS, find_delimiter
from hotdist.io.tables.names import listing
from hotdist.io.tables.stray_quotes import swallowing_row
from hotdist.settings.ingest import ReadSettings
from hotdist.storage import Location

Line = tuple[int, str]  # with its number, from 1

# Empty rows, comments, Markdown's fences, and the `sep=;` that Excel writes.
_NO_CONTENT = re.compile(r"[\s,;]*$|\s*#(\s|#|$)|(sep=.|```\w*)\s*$")
_DOCUMENTS = ("json", "jsonl", "ndjson", "yaml", "yml")


@dataclass(frozen=True)
class SmallFile:
    """Its methods raise ValueError, to which the caller adds the file's name."""

    file: SourceFile
    suffix: str
    text: list[str]

    @classmethod
    def read(cls, url: Location, encoding: str, what: str, sheet: str | None = None) -> Self:
        """A workbook's sheet or a Parquet file is taken as the CSV that it would be saved as."""
        file, *others = find_files(as_list(url)[0])
        if others:
            names = listing([one.name for one in (file, *others)], 3)
            raise InputError(f"The {what} is one file, not {names}.")
        if file.suffix in FORMATS["workbook"].suffixes:
            settings = ReadSettings.parse({"header": False, "sheet": sheet})
            try:
                piece = Piece("workbook", (file,), settings, False, planned=True)
                if len(sheet_names(piece)) > 1:
                    raise InputError(f"The {what} is one sheet of {file}. Choose it with --sheet.")
                return cls(file, "csv", _as_csv(piece))
            except InputError as error:
                remedy = "with --taxonomy-sheet" if what == "taxonomy" else "and save it as CSV"
                raise InputError(str(error).replace("with --sheet", remedy)) from None
        if file.suffix == "parquet":
            piece = Piece("parquet", (file,), ReadSettings.parse({}), False)
            return cls(file, "csv", _as_csv(piece))
        return cls(file, file.suffix, all_lines(file, encoding, f"the limit for a {what}."))

    @property
    def start(self) -> str:
        return "".join(self.text[:50])[:10_000]

    @property
    def is_document(self) -> bool:
        return self.suffix in _DOCUMENTS or bool(re.match(r'\s*(\{|\[["\n{[])', self.start))

    def lines(self) -> list[Line]:
        numbered = enumerate(self.text, start=1)
        return [(number, line.rstrip()) for number, line in numbered if not _NO_CONTENT.match(line)]

    def rows(self) -> list[Row]:
        texts = [line for _, line in self.lines()]
        tabs = self.suffix != "csv" and any("\t" in line.strip() for line in texts)
        delimiter = "\t" if tabs else find_delimiter(texts[:SAMPLE_ROWS], set())
        rows: list[Row] = []
        first = 0  # of the row that is being read, whose quoted cells may hold any kind of line

        def feed() -> Iterator[str]:
            nonlocal first
            for number, line in enumerate(self.text, start=1):
                if first or not _NO_CONTENT.match(line):
                    first = first or number
                    yield f"{line.rstrip()}\n"

        try:
            for row in csv.reader(feed(), delimiter=delimiter, skipinitialspace=True, strict=True):
                rows.append((first, row))
                first = 0
        except csv.Error:
            raise ValueError(f"line {first}: a quote is misplaced or never closed.") from None
        _refuse_swallowed(rows, delimiter)
        cleaned = ((line, [*map(clean_name, row)]) for line, row in rows)
        return [row for row in cleaned if any(row[1])]

    def document(self) -> object:
        """Parse JSON or YAML, with every name and number as it was typed."""
        decoder = json.JSONDecoder(parse_int=str, parse_float=str, object_pairs_hook=_unique)
        try:
            if self.suffix in ("yaml", "yml"):
                return yaml.load("".join(self.text), _Loader)
            if self.suffix in ("jsonl", "ndjson"):
                return [decoder.decode(line) for line in self.text if line.strip()]
            return decoder.decode("".join(self.text))
        except json.JSONDecodeError as error:
            raise ValueError(f"it is not valid JSON. {error}.") from None
        except yaml.YAMLError as error:
            raise ValueError(" ".join(str(error).split())) from None


def _refuse_swallowed(rows: list[Row], delimiter: str) -> None:
    width = len(rows[-1][1]) if rows else 0
    for cells in cells_from_rows([""] * width, (row for row in rows if len(row[1]) == width)):
        if found := swallowing_row(cells, delimiter):
            raise ValueError(
                f"line {found[0]}: a quote opens a cell that takes in {found[1]:,} lines, which "
                "look like rows. Remove the quote."
            )


def _as_csv(piece: Piece) -> list[str]:
    rows: dict[int, Sequence[object]] = {}
    for cells in read_cells(piece):
        header = piece.settings.header
        rows |= {1: cells.names} if header else {}
        columns = (column.to_pylist() for column in cells.columns)
        rows |= zip((cells.lines + header).tolist(), zip(*columns, strict=True), strict=True)
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_ALL, lineterminator="\n")
    for number in range(1, max(rows, default=0) + 1):
        writer.writerow(map(_cell_text, rows.get(number, ())))
    return text.getvalue().splitlines(keepends=True)


def _cell_text(cell: object) -> str:
    if isinstance(cell, float):  # a column of ids with blanks, in a data frame
        cell = None if cell != cell else int(cell) if cell.is_integer() else cell
    return "" if cell is None else clean_name(str(cell))


def _unique(pairs: Sequence[tuple[object, object]]) -> dict[Hashable, object]:
    mapping: dict[Hashable, object] = {}
    for name, value in pairs:
        if not isinstance(name, str) or name in mapping:
            raise ValueError(f"the key {str(name)[:60]!r} is repeated, or is not a name.")
        mapping[name] = value
    return mapping


class _Loader(yaml.BaseLoader):
    """Keeps every name as typed (`no`, `01`), and refuses a key that would replace another."""

    def construct_mapping(
        self, node: yaml.MappingNode, deep: bool = False
    ) -> dict[Hashable, object]:
        return _unique(self.construct_pairs(node, deep))
