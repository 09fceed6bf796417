"""Files that are read whole: taxonomies and label maps."""

import json
import re
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import yaml

from hotdist import storage
from hotdist.errors import InputError
from hotdist.io.files import SourceFile, join_whole
from hotdist.io.label_text import clean_name
from hotdist.io.pieces import Piece
from hotdist.io.readers import FORMATS, read_cells
from hotdist.io.readers.csv import CsvText, find_delimiter, gather
from hotdist.io.readers.workbook import sheet_names
from hotdist.io.sources import find_files
from hotdist.io.tables.cells import Cells, Origin, Row, numbered
from hotdist.io.tables.layout import SAMPLE_ROWS, refuse_swallowed_rows
from hotdist.io.tables.names import listing
from hotdist.io.text import read_blocks
from hotdist.settings.ingest import ReadSettings
from hotdist.storage import Location

Line = tuple[int, str]  # a line's number from 1, and its text

# Empty rows, comments, the `sep=;` that Excel writes, and Markdown's fences.
_NO_CONTENT = re.compile(r"[\s,;]*|\s*#([\s#].*)?|(sep=.|```\w*)\s*", re.DOTALL)
_JSON_AND_YAML = ("json", "jsonl", "ndjson", "yaml", "yml")


@dataclass(frozen=True)
class SmallFile:
    """A text or a stored table. Its methods raise ValueError, to which callers add its name."""

    file: SourceFile
    all_lines: list[str]  # without spaces at their ends
    table: list[Row] | None = None  # of a workbook or Parquet file

    @classmethod
    def read(cls, url: Location, encoding: str, what: str, sheet: str | None = None) -> Self:
        """Read the file of a "taxonomy" or a "label map", as `what` says."""
        file, *others = find_files(storage.absolute(url))
        if others:
            names = listing([one.name for one in (file, *others)], 3)
            raise InputError(f"The {what} is one file, not {names}.")
        if file.suffix in FORMATS["workbook"].suffixes:
            return cls(file, [], _sheet_rows(file, what, sheet))
        if file.suffix in FORMATS["parquet"].suffixes:
            chunks = list(read_cells(Piece("parquet", (file,), settings=ReadSettings.parse({}))))
            header = [(0, [*map(clean_name, cells.names)]) for cells in chunks[:1]]
            return cls(file, [], header + _filled_rows(chunks))
        content = join_whole(file, read_blocks(file, encoding), f"the limit for a {what}.")
        return cls(file, [line.decode().rstrip() for line in content.splitlines()])

    @property
    def opening(self) -> str:
        return "\n".join(self.all_lines[:50])[:10_000]

    @property
    def is_named_as_table(self) -> bool:
        return self.file.suffix in ("csv", "tsv")

    @property
    def is_json_or_yaml(self) -> bool:
        return self.file.suffix in _JSON_AND_YAML or bool(
            re.match(r'\s*(\{|\[["\n{[])', self.opening)
        )

    @cached_property
    def lines(self) -> list[Line]:
        """The lines that have content."""
        lines = enumerate(self.all_lines, start=1)
        return [(number, line) for number, line in lines if not _NO_CONTENT.fullmatch(line)]

    @cached_property
    def has_tabs(self) -> bool:
        return any("\t" in line.strip() for _, line in self.lines)

    def rows(self) -> list[Row]:
        """Return the rows that have content, with any header among them. Their widths may vary."""
        if self.table is not None:
            return self.table
        delimiter = "\t"
        if self.file.suffix == "csv" or not self.has_tabs:
            delimiter = find_delimiter([line for _, line in self.lines[:SAMPLE_ROWS]])
        origin = Origin(settings=ReadSettings.parse({}))
        content = "".join(f"{line}\n" for line in self.all_lines).encode()
        rows = [x for x in CsvText(origin, iter([content]), delimiter).rows(_NO_CONTENT) if x[1]]
        width = len(rows[-1][1]) if rows else 0
        for cells in gather(origin, numbered(width), (x for x in rows if len(x[1]) == width)):
            refuse_swallowed_rows(cells, delimiter, "Remove the quote.")
        cleaned = ((line, [*map(clean_name, row)]) for line, row in rows)
        return [(line, row) for line, row in cleaned if any(row)]

    def parsed(self) -> object:
        """Parse JSON or YAML, with every name and number as it was typed."""
        decoder = json.JSONDecoder(parse_int=str, parse_float=str, object_pairs_hook=_unique)
        try:
            if self.file.suffix in ("yaml", "yml"):
                return yaml.load("\n".join(self.all_lines), _Loader)
            if self.file.suffix in ("jsonl", "ndjson"):
                return [_decoded_line(decoder, *each) for each in self.lines]
            return decoder.decode("\n".join(self.all_lines))
        except json.JSONDecodeError as error:
            raise ValueError(f"it is not valid JSON. {error}.") from None
        except yaml.YAMLError as error:
            raise ValueError(" ".join(str(error).split())) from None


def _decoded_line(decoder: json.JSONDecoder, number: int, line: str) -> object:
    try:
        return decoder.decode(line)
    except json.JSONDecodeError as error:
        raise ValueError(f"line {number} is not valid JSON. {error.msg}.") from None


def _sheet_rows(file: SourceFile, what: str, sheet: str | None) -> list[Row]:
    settings = ReadSettings.parse({"header": False, "sheet": sheet})
    piece = Piece("workbook", (file,), settings=settings, planned=True)
    try:
        if len(sheet_names(piece)) > 1:
            raise InputError(f"The {what} is one sheet of {file}. Choose it with --sheet.")
        return _filled_rows(read_cells(piece))
    except InputError as error:
        remedy = "with --taxonomy-sheet" if what == "taxonomy" else "and save it as CSV"
        raise InputError(str(error).replace("with --sheet", remedy)) from None


def _filled_rows(chunks: Iterable[Cells]) -> list[Row]:
    rows = []
    for cells in chunks:
        columns = [map(_cell_text, column.to_pylist()) for column in cells.columns]
        rows += [(line, row) for line, *row in zip(cells.lines.tolist(), *columns, strict=True)]
    return [(line, row) for line, row in rows if any(row)]


def _cell_text(cell: object) -> str:
    if cell is None or cell != cell:  # NaN
        return ""
    if isinstance(cell, float) and cell.is_integer():  # an id in a data frame's column with blanks
        return str(int(cell))
    return clean_name(str(cell))


def _unique(pairs: Sequence[tuple[object, object]]) -> dict[Hashable, object]:
    """Make a mapping, and refuse a key that would replace another."""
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
