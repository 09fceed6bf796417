"""The sheets of an Excel or OpenDocument workbook, through calamine."""

import datetime
import io
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from xml.etree.ElementTree import ParseError

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from hotdist.errors import InputError
from hotdist.io.files import DAMAGE, SourceFile, read_whole
from hotdist.io.format import Format
from hotdist.io.pieces import Piece
from hotdist.io.readers.xlsx_survey import Survey, as_shown, column_letters, survey_sheet
from hotdist.io.tables.cells import Cells, Row, cells_from_rows, fold
from hotdist.io.tables.delimited import SAMPLE_ROWS, body, find_header
from hotdist.io.tables.names import is_familiar, listing

logger = logging.getLogger(__name__)

MAX_CELLS = 100_000_000
_SPARE_CELLS = 1_000_000  # empty ones that a sheet may span, however few are filled
_SUFFIXES = ("xlsx", "xlsm", "xlsb", "xls", "ods")
_DATES = (datetime.date, datetime.time, datetime.timedelta)


@dataclass
class _Sheet:
    piece: Piece
    content: bytes
    book: CalamineWorkbook
    name: str

    @cached_property
    def survey(self) -> Survey:
        with _naming_damage(self.piece.file):
            return survey_sheet(self.content, self.name)

    @cached_property
    def loaded(self) -> CalamineSheet:
        """Calamine takes memory for every cell up to the last, so the survey comes first."""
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
                f"column {column_letters(width)} of '{self.name}'. Delete any stray cell there, or "
                "save the sheet as CSV."
            )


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
        if len(tables) == 1 and (piece.expected or not asked):
            named, unknown = tables, []
    if named and not unknown:
        return [sheets[name] for name in dict.fromkeys(named)]
    problem = f"has no sheet '{unknown[0]}'. It has" if unknown else "has the sheets"
    raise InputError(f"{piece.file} {problem} {listing([*sheets])}. Choose one with --sheet.")


def _tables(book: CalamineWorkbook, sheets: dict[str, _Sheet]) -> list[str]:
    shown = [one.name for one in book.sheets_metadata if one.visible == SheetVisibleEnum.Visible]
    if len(shown) == 1:
        return shown
    filled = [name for name in shown if sheets[name].width] or shown[:1]
    return [name for name in filled if sheets[name].width > 1] or filled  # one column is a note


def _read(piece: Piece) -> Iterator[Cells]:
    sheet, *_ = _choose_sheets(piece)  # planning makes a piece of each
    grid = sheet.loaded.to_python(skip_empty_area=False)
    mark = piece.settings.decimal or "."
    rows = [(line, [_text(cell, mark) for cell in row]) for line, row in enumerate(grid, start=1)]
    for (line, column), code in sheet.survey.code_formats.items():
        number = grid[line - 1][column - 1] if line <= len(grid) and column <= len(grid[0]) else ""
        if isinstance(number, float) and (shown := as_shown(number, code, mark)):
            rows[line - 1][1][column - 1] = shown
    # A merged cell, such as a category beside all its products, is stored in its first row alone.
    for (top, left), (bottom, _) in sheet.loaded.merged_cell_ranges or ():
        for _, row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][1][left : left + 1]
    names, above = find_header(piece, rows[:SAMPLE_ROWS])
    if not names:
        return
    if piece.settings.checks:
        _refuse_unworked(piece, names, above, sheet.survey)
        _refuse_dates_as_labels(piece, names, rows[above:], grid[above:])
    hint = "Name the column or clear the cell. If the header has two rows, delete the upper one."
    yield from cells_from_rows(names, body(piece, names, rows[above:], hint))


def _refuse_unworked(piece: Piece, names: list[str], above: int, survey: Survey) -> None:
    """Stop at a formula with no value in a column that is used, or is likely to be chosen."""
    named = {*map(fold, piece.named_columns)}
    for line, column in survey.unworked:
        name = fold(names[column - 1]) if column <= len(names) else ""
        if piece.planned:
            is_used = name in named or not named  # a taxonomy names none
        else:
            is_used = name in named or (is_familiar(name) and not piece.settings.feature_columns)
        if is_used and line > above:
            raise piece.fault(
                line,
                f"the formula in column {column_letters(column)} has no stored value, as when a "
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


def _recognise(file: SourceFile, lines: list[str]) -> bool:
    start = "".join(lines)
    return start.startswith("PK\3\4") and ("xl/" in start or "opendocument.spreadsheet" in start)


FORMAT = Format("workbook", _SUFFIXES, cells=_read, recognise=_recognise, unit="row")
