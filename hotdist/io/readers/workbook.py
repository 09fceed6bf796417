"""One sheet of an Excel or OpenDocument workbook, through calamine."""

import datetime
import io
import logging
from collections.abc import Iterator

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from hotdist.errors import InputError
from hotdist.io.files import SourceFile, read_whole
from hotdist.io.format import Format
from hotdist.io.pieces import Piece
from hotdist.io.tables.cells import Cells, cells_from_rows, fold
from hotdist.io.tables.delimited import SAMPLE_ROWS, body, find_header
from hotdist.io.tables.names import listing

logger = logging.getLogger(__name__)

MAX_CELLS = 100_000_000
_SUFFIXES = ("xlsx", "xlsm", "xlsb", "xls", "ods")


def _read(piece: Piece) -> Iterator[Cells]:
    content = read_whole(piece.file, "the limit for a workbook. Save the sheet as CSV.")
    try:
        sheet = _choose_sheet(piece, CalamineWorkbook.from_filelike(io.BytesIO(content)))
    except CalamineError as error:
        raise InputError(
            f"{piece.file} is damaged, protected by a password or not a workbook ({error}). Save "
            "it again, or as CSV."
        ) from None
    if sheet.end and (sheet.end[0] + 1) * (sheet.end[1] + 1) > MAX_CELLS:
        raise InputError(f"{piece.file} spans more than {MAX_CELLS:,} cells. Save it as CSV.")
    mark = piece.settings.decimal or "."
    grid = [[_text(cell, mark) for cell in row] for row in sheet.to_python(skip_empty_area=False)]
    rows = list(enumerate(grid, start=1))
    names, above = find_header(piece, rows[:SAMPLE_ROWS])
    # A merged cell, such as a category beside all its products, is stored in its first row alone.
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        if top >= above and left < len(names):
            for row in grid[top + 1 : bottom + 1]:
                row[left] = grid[top][left]
    hint = "Give the column a name, or clear the cell."
    yield from cells_from_rows(names, body(piece, names, rows[above:], hint)) if names else ()


def _choose_sheet(piece: Piece, book: CalamineWorkbook) -> CalamineSheet:
    asked, names = piece.settings.sheet, book.sheet_names
    numbered = {str(number): name for number, name in enumerate(names, start=1)}
    if asked and (name := (numbered | {fold(name): name for name in names}).get(fold(asked))):
        return book.get_sheet_by_name(name)
    shown = (one.name for one in book.sheets_metadata if one.visible == SheetVisibleEnum.Visible)
    sheets = [book.get_sheet_by_name(name) for name in shown]
    filled = [sheet for sheet in sheets if sheet.height] or sheets[:1]
    tables = [sheet for sheet in filled if sheet.width > 1] or filled  # one column is a note
    # A model remembers its sheet, and the only one of another workbook may have any name.
    if len(tables) == 1 and (piece.expected or not asked):
        if len(filled) > 1 and not piece.planned:
            logger.info("Of %s, the sheet '%s' is read. See --sheet.", piece.file, tables[0].name)
        return tables[0]
    problem = f"has no sheet '{asked}'. It has" if asked else "has the sheets"
    raise InputError(f"{piece.file} {problem} {listing(names)}. Choose one with --sheet.")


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
