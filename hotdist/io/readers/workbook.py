"""The sheets of an Excel or OpenDocument workbook.

Calamine gives the cells. It does not tell a sheet's spread, formats and formulas, so an `.xlsx`
file is also surveyed here.
"""

import datetime
import io
import logging
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import IO
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, ParseError

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from hotdist.errors import InputError
from hotdist.io.conventions import fold
from hotdist.io.files import DAMAGE, SourceFile, read_whole
from hotdist.io.pieces import Format, Piece
from hotdist.io.readers.csv import gather
from hotdist.io.tables.cells import Cells, Row
from hotdist.io.tables.layout import SAMPLE_ROWS, body, find_header
from hotdist.io.tables.names import is_familiar, listing

logger = logging.getLogger(__name__)

Place = tuple[int, int]  # a cell's row and column, both from 1

_BUILT_IN_FORMATS = {"2": "0.00"}
_CODE_FORMAT = re.compile(r'0(0|[-. ]|\\[-./ ]|"[-./ ]")*0')  # such as 0000, 00.00 or 00\-000
MAX_CELLS = 100_000_000
_SPARE_CELLS = 1_000_000  # empty ones that a sheet may span, however few are filled
_SUFFIXES = ("xlsx", "xlsm", "xlsb", "xls", "ods")
_DATES = (datetime.date, datetime.time, datetime.timedelta)


@dataclass
class _Survey:
    """What a sheet's XML shows."""

    rows: set[int] = field(default_factory=set)  # those with a filled cell
    columns: set[int] = field(default_factory=set)
    code_formats: dict[Place, str] = field(default_factory=dict)  # number formats that add zeros
    uncalculated: list[Place] = field(default_factory=list)  # formulas whose values are not stored


@dataclass
class _Sheet:
    piece: Piece
    content: bytes
    book: CalamineWorkbook
    name: str

    @cached_property
    def survey(self) -> _Survey:
        with _naming_damage(self.piece.file):
            return _survey_sheet(self.content, self.name)

    @cached_property
    def loaded(self) -> CalamineSheet:
        """The sheet, if not too large. Calamine takes memory for every cell up to the last."""
        rows, columns = self.survey.rows, self.survey.columns
        self._check_spread(max(rows, default=0), max(columns, default=0), len(rows) * len(columns))
        with _naming_damage(self.piece.file):
            sheet = self.book.get_sheet_by_name(self.name)
        if sheet.end and not rows:  # other kinds of workbook have no survey
            filled = sum(len(row) for row in sheet.iter_rows() if row.count("") < len(row))
            self._check_spread(sheet.end[0] + 1, sheet.end[1] + 1, filled)
        return sheet

    @property
    def width(self) -> int:
        return len(self.survey.columns) or self.loaded.width

    def _check_spread(self, height: int, width: int, filled: int) -> None:
        allowed = _SPARE_CELLS + 10 * filled if self.piece.settings.checks else MAX_CELLS
        if height * width > min(allowed, MAX_CELLS):
            raise InputError(
                f"{self.piece.file} spans {height * width:,} cells, as far as row {height} and "
                f"column {_column_letters(width)} of '{self.name}'. Delete any stray cell there, "
                "or save the sheet as CSV."
            )


def _read(piece: Piece) -> Iterator[Cells]:
    sheet, *_ = _choose_sheets(piece)  # planning makes a piece of each
    grid = sheet.loaded.to_python(skip_empty_area=False)
    rows = _as_shown(sheet, grid, piece.settings.decimal or ".")
    names, above = find_header(piece, rows[:SAMPLE_ROWS])
    if not names:
        return
    if piece.settings.checks:
        _refuse_uncalculated(piece, names, above, sheet.survey)
        _refuse_dates_as_labels(piece, names, rows[above:], grid[above:])
    remedy = "Name the column or clear the cell. If the header has two rows, delete the upper one."
    yield from gather(piece, names, body(piece, names, rows[above:], remedy))


def _as_shown(sheet: _Sheet, grid: list[list], mark: str) -> list[Row]:
    """Return the rows as text, with the zeros of codes and with merged cells filled in."""
    rows = [(line, [_text(cell, mark) for cell in row]) for line, row in enumerate(grid, start=1)]
    for (line, column), code in sheet.survey.code_formats.items():
        number = grid[line - 1][column - 1] if line <= len(grid) and column <= len(grid[0]) else ""
        if isinstance(number, float) and (shown := _format_code(number, code, mark)):
            rows[line - 1][1][column - 1] = shown
    # A merged cell, such as a category beside all its products, is stored in its first row alone.
    for (top, left), (bottom, _) in sheet.loaded.merged_cell_ranges or ():
        for _, row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][1][left : left + 1]
    return rows


@contextmanager
def _naming_damage(file: SourceFile) -> Iterator[None]:
    try:
        yield
    except (CalamineError, ParseError, LookupError, ValueError, RuntimeError, *DAMAGE) as error:
        raise InputError(
            f"{file} is damaged, protected by a password or not a workbook ({error}). Save it "
            "again, or as CSV."
        ) from None


def sheet_names(piece: Piece) -> list[str]:
    """Return the sheets that are to be read."""
    sheets = _choose_sheets(piece)
    names = [sheet.name for sheet in sheets]
    if len(names) < len(sheets[0].book.sheet_names):
        logger.info("Of the sheets of %s, these are read: %s.", piece.file, listing(names))
    return names


def _choose_sheets(piece: Piece) -> list[_Sheet]:
    """Return the sheets that --sheet names, or else the only table."""
    content = read_whole(piece.file, "the limit for a workbook. Save the sheet as CSV.")
    with _naming_damage(piece.file):
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
    sheets = {name: _Sheet(piece, content, book, name) for name in book.sheet_names}
    if piece.file.sheet in sheets:
        return [sheets[piece.file.sheet]]
    known = {str(number): name for number, name in enumerate(sheets, start=1)}
    known |= {fold(name): name for name in sheets}
    asked = [word for word in piece.settings.sheet if word != "*"]
    named = [known[fold(word)] for word in asked if fold(word) in known]
    unknown = [word for word in asked if fold(word) not in known]
    if "*" in piece.settings.sheet and not unknown:
        named += _tables(book, sheets)
    elif not named:
        tables = _tables(book, sheets)
        # A model remembers its sheets, and the only one of another workbook may have any name.
        if len(tables) == 1 and (piece.has_model or not asked):
            named, unknown = tables, []
    if named and not unknown:
        return [sheets[name] for name in dict.fromkeys(named)]
    problem = f"has no sheet '{unknown[0]}'. It has" if unknown else "has the sheets"
    raise InputError(f"{piece.file} {problem} {listing([*sheets])}. Choose one with --sheet.")


def _tables(book: CalamineWorkbook, sheets: dict[str, _Sheet]) -> list[str]:
    """Return the sheets that may hold a table: those that are visible and are not notes."""
    shown = [one.name for one in book.sheets_metadata if one.visible == SheetVisibleEnum.Visible]
    if len(shown) == 1:
        return shown
    filled = [name for name in shown if sheets[name].width] or shown[:1]
    return [name for name in filled if sheets[name].width > 1] or filled  # one column is a note


def _refuse_uncalculated(piece: Piece, names: list[str], above: int, survey: _Survey) -> None:
    """Stop at a formula with no value in a column that is used, or is likely to be chosen."""
    named = {*map(fold, piece.named_columns)}
    for line, column in survey.uncalculated:
        name = fold(names[column - 1]) if column <= len(names) else ""
        if piece.planned:
            is_used = name in named or not named  # a taxonomy names none
        else:
            is_used = name in named or (is_familiar(name) and not piece.settings.feature_columns)
        if is_used and line > above:
            raise piece.fault(
                line,
                f"the formula in column {_column_letters(column)} has no stored value, as when a "
                "program wrote the workbook. Open it in a spreadsheet, recalculate and save it.",
            )


def _refuse_dates_as_labels(piece: Piece, names: list[str], rows: list[Row], grid: list) -> None:
    labels = {*map(fold, piece.settings.label_columns)} if piece.labelled else set()
    for place in (place for place, name in enumerate(names) if fold(name) in labels):
        filled = [row for row, cells in enumerate(grid) if cells[place] != ""]
        dates = [row for row in filled if isinstance(grid[row][place], _DATES)]
        if 0 < len(dates) < len(filled):
            line, texts = rows[dates[0]]
            raise piece.fault(
                line,
                f"the label is the date or time {texts[place]}, and others in '{names[place]}' are "
                "not. A spreadsheet turns codes such as 1-2 into dates: format the column as text "
                "and enter them again. If dates are meant, pass --no-checks.",
            )


def _text(cell: object, decimal_mark: str) -> str:
    if isinstance(cell, float):  # a workbook stores the code 11 as 11.0
        return str(int(cell)) if cell.is_integer() else repr(cell).replace(".", decimal_mark)
    if isinstance(cell, bool):
        return str(cell).upper()
    return cell.isoformat() if isinstance(cell, datetime.date) else str(cell)


def _survey_sheet(content: bytes, name: str) -> _Survey:
    """Go once through a sheet's cells. Any other kind of workbook gives an empty survey."""
    survey = _Survey()
    if not content.startswith(b"PK"):
        return survey
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        parts = {part.lower().replace("\\", "/"): part for part in archive.namelist()}
        if "xl/workbook.xml" not in parts:
            return survey

        def find(part: str, path: str) -> list[Element]:
            if part not in parts:
                return []
            return ElementTree.fromstring(archive.read(parts[part])).findall(path)

        links = {one.get("Id"): one for one in find("xl/_rels/workbook.xml.rels", "*")}
        sheets = {one.get("name"): one for one in find("xl/workbook.xml", "{*}sheets/*")}
        link = {key.rpartition("}")[2]: value for key, value in sheets[name].items()}["id"]
        part = links[link].attrib["Target"].lower().removeprefix("/").removeprefix("xl/")
        custom = find("xl/styles.xml", "{*}numFmts/*")
        known = _BUILT_IN_FORMATS | {one.get("numFmtId"): one.get("formatCode") for one in custom}
        styles = (known.get(one.get("numFmtId")) for one in find("xl/styles.xml", "{*}cellXfs/*"))
        codes = {str(n): x for n, x in enumerate(styles) if x and _CODE_FORMAT.fullmatch(x)}
        # XlsxWriter stores 0 for every formula, and asks that they be worked out on opening.
        stale = find("xl/workbook.xml", "{*}calcPr[@fullCalcOnLoad='1']")
        with archive.open(parts[f"xl/{part}"]) as stream:
            for place, cell in _filled_cells(stream):
                survey.rows.add(place[0])
                survey.columns.add(place[1])
                if code := codes.get(cell.get("s", "0")):
                    survey.code_formats[place] = code
                if _is_uncalculated(cell, bool(stale)):
                    survey.uncalculated.append(place)
    return survey


def _filled_cells(sheet: IO[bytes]) -> Iterator[tuple[Place, Element]]:
    """Yield the cells that have content. One that states no place follows the one before."""
    row = 0
    for _, element in ElementTree.iterparse(sheet):
        if element.tag.endswith("}row"):
            row, column = int(element.get("r", row + 1)), 0
            for cell in element:
                letters = cell.get("r", "").rstrip("0123456789")
                column = _column_number(letters) if letters else column + 1
                if len(cell):
                    yield (int(cell.get("r", "")[len(letters) :] or row), column), cell
            element.clear()


def _is_uncalculated(cell: Element, stale: bool) -> bool:
    if not cell[0].tag.endswith("}f"):
        return False
    value = cell.findtext("{*}v")
    is_empty_text = value == "" and cell.get("t") == "str"
    return not (value or is_empty_text) or (stale and value == "0")


@cache
def _column_number(letters: str) -> int:
    return _column_number(letters[:-1]) * 26 + ord(letters[-1].upper()) - 64 if letters else 0


def _column_letters(number: int) -> str:
    above, last = divmod(number - 1, 26)
    return _column_letters(above) + chr(65 + last) if number else ""


def _format_code(number: float, code: str, decimal_mark: str) -> str | None:
    """Write a number with its format's zeros and marks, unless that would round it."""
    if plain := re.fullmatch(r"0+(?:\.(0+))?", code):
        shown = f"{number:0{len(code)}.{len(plain[1] or '')}f}"
        return shown.replace(".", decimal_mark) if float(shown) == number else None
    if number < 0 or not number.is_integer():
        return None
    marks = re.sub(r'["\\]', "", code)[1:]  # the first zero takes all the digits that are left
    digits = list(str(int(number)).zfill(code.count("0")))
    tail = [digits.pop() if mark == "0" else mark for mark in reversed(marks)]
    return "".join([*digits, *reversed(tail)])


def _recognise(file: SourceFile, lines: list[str]) -> bool:
    start = "".join(lines)
    return start.startswith("PK\3\4") and ("xl/" in start or "opendocument.spreadsheet" in start)


FORMAT = Format("workbook", _SUFFIXES, cells=_read, recognise=_recognise)
