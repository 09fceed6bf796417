"""A table's raw labels, from a column, a column a level, or one 0/1 column for each label."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hotdist.io.records import NEXT_ITEM, NEXT_LABEL, NEXT_LEVEL
from hotdist.io.tables.arrays import STRING, as_mask, first_true, is_text, join, trimmed, word
from hotdist.io.tables.cells import Cells
from hotdist.io.tables.numbers import holds_numbers

_ZEROS = r"([.,]0+)?(e[-+]?0+)?"
_ON, _OFF = rf"^(1{_ZEROS}|true|t|yes|y|x)$", rf"^(0{_ZEROS}|false|f|no|n)$"
_BINARY = rf"^([01]{_ZEROS}|true|false|yes|no)$"


def read_labels(cells: Cells) -> pa.Array:
    """Return each row's raw label: one string, with the marks of `records` for its structure."""
    settings = cells.origin.settings
    if settings.indicator_columns:
        return _from_indicators(cells, settings.indicator_columns)
    levels = label_columns(cells, settings.label_columns)
    if len(levels) > 1:
        between = NEXT_LABEL if settings.label_lists == "set" else NEXT_LEVEL
        return join([level.fill_null("") for level in levels], between)
    labels = levels[0]
    if delimiter := settings.label_delimiter:
        labels = pc.replace_substring(labels, delimiter, NEXT_LABEL)
        labels = pc.replace_substring(labels, "\\" + NEXT_LABEL, delimiter)  # as in `Pots\, Tubs`
    return labels


def label_columns(cells: Cells, names: list[str]) -> list[pa.Array]:
    return [cells.text(name, "--label-column", NEXT_ITEM) for name in names]


def holds_indicators(cells: pa.Array) -> bool:
    """Tell whether most cells are 0 or 1. A stray word among them is reported later."""
    if not (is_text(cells) or holds_numbers(cells)):
        return False
    words = pc.utf8_lower(trimmed(cells[:2000]).drop_null())
    others = words.filter(pc.invert(pc.match_substring_regex(words, _BINARY)))
    is_a_measure = pc.match_substring_regex(others, r"^[-+]?[\d.,]+(e[-+]?\d+)?$").true_count
    return 2 * len(others) < len(words) and not is_a_measure


def _from_indicators(cells: Cells, names: list[str]) -> pa.Array:
    """Return, for each row, the names of the columns that are on."""
    on = np.zeros((len(cells.lines), len(names)), bool)
    for place, name in enumerate(names):
        words = pc.utf8_lower(trimmed(cells.text(name, "--indicator-column")))
        coded = words.fill_null("0").dictionary_encode()
        on[:, place] = as_mask(pc.match_substring_regex(coded.dictionary, _ON).take(coded.indices))
        off = as_mask(pc.match_substring_regex(coded.dictionary, _OFF).take(coded.indices))
        if (row := first_true(~on[:, place] & ~off)) is not None:
            problem = f"{words[row].as_py()[:60]!r} in column '{name}' is neither 0 nor 1."
            raise cells.fault(row, f"{problem} Mend it, or see --indicator-column.")
    chosen = pa.array(names, STRING).take(np.nonzero(on)[1])
    lists = pa.LargeListArray.from_arrays(np.append(0, np.cumsum(on.sum(axis=1))), chosen)
    return pc.binary_join(lists, word(NEXT_LABEL))


def filled_down(levels: Sequence[pa.Array]) -> list[pa.Array]:
    """Give each empty cell the one above it, unless a higher level changes in its row."""
    places = np.arange(len(levels[0]))
    new_parent = np.zeros(len(places), bool)
    filled = []
    for level in map(trimmed, levels):
        stays = as_mask(level.is_valid()) | new_parent
        column = level.take(np.maximum.accumulate(np.where(stays, places, 0))).fill_null("")
        new_parent[1:] |= as_mask(pc.not_equal(column[1:], column[:-1]))
        filled.append(column)
    return filled


def with_levels_filled(chunks: Iterable[Cells], names: list[str]) -> Iterator[Cells]:
    """Fill the label columns of a whole table, carrying each chunk's last row into the next."""
    above = [pa.array([""], STRING)] * len(names)
    for cells in chunks:
        pairs = zip(above, label_columns(cells, names), strict=True)
        filled = filled_down([pa.concat_arrays(pair) for pair in pairs])
        above = [level[-1:] for level in filled]
        replaced = {place for name in names for place in cells.find(name)}
        others = [place for place in range(len(cells.names)) if place not in replaced]
        yield replace(
            cells,
            names=[cells.names[place] for place in others] + names,
            columns=[cells.columns[place] for place in others] + [level[1:] for level in filled],
        )


def refuse_blocks(cells: Cells, names: list[str]) -> None:
    """Stop where each label is written once, at the head of a block of rows that lack it."""
    levels = label_columns(cells, names)
    written = join([trimmed(level).fill_null("") for level in levels], NEXT_LEVEL)
    meant = join(filled_down(levels), NEXT_LEVEL)
    lacking = as_mask(pc.not_equal(written, meant))
    labels = written.filter(~lacking)
    blocks = np.count_nonzero(lacking[1:] & ~lacking[:-1])
    each_once = len(labels.unique()) >= 0.9 * len(labels)
    if each_once and lacking.sum() > len(labels) and blocks > max(1, len(labels) / 2):
        raise cells.fault(
            int(lacking.argmax()),
            "the label is empty or cut short here, as in most rows, and each label is written only "
            "once. If an empty cell repeats the one above it, pass --fill-levels; if not, "
            "--no-checks.",
        )
