"""`--fill-levels`: label columns in which an empty cell means "as above"."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hotdist.io.pieces import Piece
from hotdist.io.records import NEXT_ITEM, NEXT_LEVEL
from hotdist.io.tables.cells import Cells
from hotdist.io.tables.lookup import join, text
from hotdist.io.tables.numbers import trimmed


def filled_down(levels: Sequence[pa.Array]) -> list[pa.Array]:
    """Give each empty cell the one above it, unless a higher level changes in its row."""
    places = np.arange(len(levels[0]))
    new_parent = np.zeros(len(places), bool)
    filled = []
    for level in map(trimmed, levels):
        stays = level.is_valid().to_numpy(zero_copy_only=False) | new_parent
        column = level.take(np.maximum.accumulate(np.where(stays, places, 0))).fill_null("")
        new_parent[1:] |= pc.not_equal(column[1:], column[:-1]).to_numpy(zero_copy_only=False)
        filled.append(column)
    return filled


def with_levels_filled(piece: Piece, chunks: Iterable[Cells]) -> Iterator[Cells]:
    """Fill the label columns of a whole file, carrying each chunk's last row into the next."""
    names = piece.settings.label_columns
    above = [pa.array([""], pa.large_string())] * len(names)
    for cells in chunks:
        pairs = zip(above, _levels(piece, cells, names), strict=True)
        filled = filled_down([pa.concat_arrays(pair) for pair in pairs])
        above = [level[-1:] for level in filled]
        replaced = {place for name in names for place in cells.find(name)}
        others = [place for place in range(len(cells.names)) if place not in replaced]
        yield replace(
            cells,
            names=[cells.names[place] for place in others] + names,
            columns=[cells.columns[place] for place in others] + [level[1:] for level in filled],
        )


def uncut(pieces: Sequence[Piece]) -> list[Piece]:
    """Join the pieces of each file whose levels are filled, since a row needs those above it."""
    if not (pieces[0].settings.fill_levels and pieces[0].labelled):
        return list(pieces)
    return [piece.whole() for piece in pieces if not piece.start]


def refuse_blocks(piece: Piece, cells: Cells, names: Sequence[str]) -> None:
    """Stop where each label is written once, at the head of a block of rows that lack it."""
    levels = _levels(piece, cells, names)
    written = join([trimmed(level).fill_null("") for level in levels], NEXT_LEVEL)
    meant = join(filled_down(levels), NEXT_LEVEL)
    lacking = pc.not_equal(written, meant).to_numpy(zero_copy_only=False)
    labels = written.filter(~lacking)
    blocks = np.count_nonzero(lacking[1:] & ~lacking[:-1])
    each_once = len(labels.unique()) >= 0.9 * len(labels)
    if each_once and lacking.sum() > len(labels) and blocks > max(1, len(labels) / 2):
        raise piece.fault(
            cells.lines[lacking.argmax()],
            "the label is empty or cut short here, as in most rows, and each label is written only "
            "once. If an empty cell repeats the one above it, pass --fill-levels; if not, "
            "--no-checks.",
        )


def _levels(piece: Piece, cells: Cells, names: Sequence[str]) -> list[pa.Array]:
    return [text(piece, cells, name, "--label-column", NEXT_ITEM) for name in names]
