"""A table's raw labels, from a column, a column a level, or one 0/1 column for each label."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hotdist.io.pieces import Piece
from hotdist.io.records import NEXT_ITEM, NEXT_LABEL, NEXT_LEVEL
from hotdist.io.tables.cells import Cells
from hotdist.io.tables.lookup import join, text
from hotdist.io.tables.numbers import holds_numbers, is_text, trimmed

_ZEROS = r"([.,]0+)?(e[-+]?0+)?"
_ON, _OFF = rf"^(1{_ZEROS}|true|t|yes|y|x)$", rf"^(0{_ZEROS}|false|f|no|n)$"
_BINARY = rf"^([01]{_ZEROS}|true|false|yes|no)$"


def read_labels(piece: Piece, cells: Cells) -> pa.Array:
    if piece.settings.indicator_columns:
        return _from_indicators(piece, cells)
    names, delimiter = piece.settings.label_columns, piece.settings.label_delimiter
    levels = [text(piece, cells, name, "--label-column", NEXT_ITEM) for name in names]
    if len(levels) > 1:
        between = NEXT_LABEL if piece.settings.label_lists == "set" else NEXT_LEVEL
        return join([level.fill_null("") for level in levels], between)
    labels = levels[0]
    if delimiter:
        labels = pc.replace_substring(labels, delimiter, NEXT_LABEL)
        labels = pc.replace_substring(labels, "\\" + NEXT_LABEL, delimiter)  # as in `Pots\, Tubs`
    return labels


def holds_indicators(cells: pa.Array) -> bool:
    """Whether most cells are 0 or 1, so that a stray word is reported and loses no label."""
    if not (is_text(cells) or holds_numbers(cells)):
        return False
    words = pc.utf8_lower(trimmed(cells[:2000]).drop_null())
    others = words.filter(pc.invert(pc.match_substring_regex(words, _BINARY)))
    is_a_measure = pc.match_substring_regex(others, r"^[-+]?[\d.,]+(e[-+]?\d+)?$").true_count
    return 2 * len(others) < len(words) and not is_a_measure


def _from_indicators(piece: Piece, cells: Cells) -> pa.Array:
    """Return the names of the columns that are on."""
    names = piece.settings.indicator_columns
    on = np.zeros((len(cells.lines), len(names)), bool)
    for place, name in enumerate(names):
        words = pc.utf8_lower(trimmed(text(piece, cells, name, "--indicator-column")))
        coded = words.fill_null("0").dictionary_encode()
        on[:, place], off = (
            pc.match_substring_regex(coded.dictionary, pattern).take(coded.indices).to_numpy(False)
            for pattern in (_ON, _OFF)
        )
        for row in np.flatnonzero(~on[:, place] & ~off)[:1]:
            problem = f"{words[row].as_py()[:60]!r} in column '{name}' is neither 0 nor 1."
            raise piece.fault(cells.lines[row], f"{problem} Mend it, or see --indicator-column.")
    chosen = pa.array(names, pa.large_string()).take(np.nonzero(on)[1])
    lists = pa.LargeListArray.from_arrays(np.append(0, np.cumsum(on.sum(axis=1))), chosen)
    return pc.binary_join(lists, pa.scalar(NEXT_LABEL, pa.large_string()))
