"""Find rows that two stray quotes, as in `"Best buy` and `24"`, have turned into one cell."""

from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hotdist.io.tables.cells import Cells
from hotdist.io.tables.lookup import join

_MANY_LINES = 3
_MANY_TEXTS = 20  # in a file of one column, where any line looks like a row
_SHAPED_SHARE = 0.8
_SAMPLE_ROWS = 1000  # of several lines each


def swallowing_row(cells: Cells, delimiter: str) -> tuple[int, int] | None:
    """Return the line of the first row that is really several, and about how many it is."""
    width = len(cells.columns)
    tall = np.flatnonzero(np.diff(cells.lines, append=np.inf) > 1)[:_SAMPLE_ROWS]
    if not len(tall):
        return None
    texts = join([column.take(tall) for column in cells.columns], delimiter)
    split = pc.split_pattern(texts, "\n")
    starts = split.offsets.to_numpy()
    heights = np.diff(starts)
    lines = pc.utf8_trim(split.flatten(), f"{delimiter}\r ")
    filled = pc.binary_length(lines).to_numpy() > 0
    shaped = filled & (pc.count_substring(split.flatten(), delimiter).to_numpy() == width - 1)
    if width > 1:  # prose has its marks at a line's ends, or before a space
        shaped &= _contain(lines, delimiter)
    unlike_prose = shaped & (~_contain(lines, f"{delimiter} ") | (delimiter == "\t") | (width == 1))
    counts, plain, totals = (
        np.add.reduceat(marks, starts[:-1], dtype=int) for marks in (shaped, unlike_prose, filled)
    )

    @cache
    def values(place: int) -> set[str]:
        return {*pc.unique(pc.utf8_trim_whitespace(cells.columns[place])).to_pylist()} - {""}

    def repeats_a_column(text: str) -> bool:
        """Whether each line has a value, such as a label, that whole rows have in that place."""
        rows = [[*map(str.strip, line.split(delimiter))] for line in text.split("\n")]
        columns = zip(*(row for row in rows if len(row) == width), strict=True)
        return any(values(place).issuperset(column) for place, column in enumerate(columns))

    suspects = np.flatnonzero((counts > 1) & (counts >= _SHAPED_SHARE * totals))
    # Among many true cells of several lines, a few will hold a table or look so by chance.
    stand_out = 2 * len(suspects) >= (heights > 1).sum()
    for row in suspects:
        if width == 1:  # only a lone long cell without paragraphs is suspect
            is_rows = _MANY_TEXTS <= counts[row] == heights[row] and len(suspects) == 1
        else:
            is_rows = stand_out and plain[row] >= max(_MANY_LINES, _SHAPED_SHARE * totals[row])
            is_rows = is_rows or repeats_a_column(texts[row].as_py())
        if is_rows:
            return cells.lines[tall[row]], totals[row]
    return None


def _contain(lines: pa.Array, mark: str) -> np.ndarray:
    return pc.match_substring(lines, mark).to_numpy(zero_copy_only=False)
