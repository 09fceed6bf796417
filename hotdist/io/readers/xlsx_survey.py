"""What calamine does not tell of a sheet of an `.xlsx` file: its spread, formats and formulas."""

import io
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import IO
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

Place = tuple[int, int]  # a cell's row and column, both from 1

_BUILT_IN_FORMATS = {"2": "0.00"}
_CODE_FORMAT = re.compile(r'0(0|[-. ]|\\[-./ ]|"[-./ ]")*0')  # such as 0000, 00.00 or 00\-000


@dataclass
class Survey:
    rows: set[int] = field(default_factory=set)  # those with a filled cell
    columns: set[int] = field(default_factory=set)
    code_formats: dict[Place, str] = field(default_factory=dict)  # those that show more zeros
    unworked: list[Place] = field(default_factory=list)  # formulas whose values are not stored


def survey_sheet(content: bytes, name: str) -> Survey:
    """Go once through a sheet's cells. Any other kind of workbook gives an empty survey."""
    survey = Survey()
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
                if _is_unworked(cell, bool(stale)):
                    survey.unworked.append(place)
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


def _is_unworked(cell: Element, stale: bool) -> bool:
    if not cell[0].tag.endswith("}f"):
        return False
    value = cell.findtext("{*}v")
    is_empty_text = value == "" and cell.get("t") == "str"
    return not (value or is_empty_text) or (stale and value == "0")


@cache
def _column_number(letters: str) -> int:
    return _column_number(letters[:-1]) * 26 + ord(letters[-1].upper()) - 64 if letters else 0


def column_letters(number: int) -> str:
    above, last = divmod(number - 1, 26)
    return column_letters(above) + chr(65 + last) if number else ""


def as_shown(number: float, code: str, decimal_mark: str) -> str | None:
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
