"""Cells: a chunk of any table, by column."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa

from hotdist.io.conventions import fold
from hotdist.io.pieces import CHUNK_ROWS, in_chunks

MAX_COLUMNS = 100_000
_BYTES_PER_CELL = (
    16  # what a short cell costs beyond its text, so that wide tables get small chunks
)


Row = tuple[int, list[str]]  # with its line


@dataclass
class Cells:
    names: list[str]
    columns: list[pa.Array]
    lines: np.ndarray
    declared: dict[str, list[str]] = field(default_factory=dict)  # roles that the file states
    keyed: bool = False  # each row names its own columns, so a chunk may lack some
    partitions: list[str] = field(default_factory=list)  # the columns that come from folders' names
    weights: np.ndarray | None = None  # of the rows, where the format has its own

    @cached_property
    def places(self) -> dict[str, list[int]]:
        places: dict[str, list[int]] = {}
        for place, name in enumerate(self.names):
            places.setdefault(fold(name), []).append(place)
        return places

    def find(self, name: str) -> list[int]:
        """Return the places of the columns that `name` may mean; an exact name wins."""
        alike = self.places.get(fold(name), [])
        return [place for place in alike if self.names[place] == name] or alike

    def get(self, name: str) -> pa.Array | None:
        places = self.find(name)
        return self.columns[places[0]] if places else None

    def filter(self, rows: np.ndarray) -> Self:
        """Return the rows that a mask marks."""
        columns = [column.filter(rows) for column in self.columns]
        weights = None if self.weights is None else self.weights[rows]
        return replace(self, columns=columns, lines=self.lines[rows], weights=weights)


def cells_from_rows(names: list[str], rows: Iterator[Row]) -> Iterator[Cells]:
    """Gather numbered rows of text, each as long as `names`."""
    overhead = _BYTES_PER_CELL * len(names)
    for chunk in in_chunks((pair, sum(map(len, pair[1])) + overhead) for pair in rows):
        columns = zip(*(row for _, row in chunk), strict=True)
        arrays = [pa.array(column, pa.large_string()) for column in columns]
        yield Cells(names, arrays, np.array([line for line, _ in chunk]))


def in_slices(parts: list[Cells]) -> Iterator[Cells]:
    """Join parts with the same columns, and yield them as chunks of a bounded number of rows."""
    if not parts:
        return
    columns, lines = parts[0].columns, parts[0].lines
    if len(parts) > 1:
        columns = [*map(pa.concat_arrays, zip(*(part.columns for part in parts), strict=True))]
        lines = np.concatenate([part.lines for part in parts])
    for rows in (slice(start, start + CHUNK_ROWS) for start in range(0, len(lines), CHUNK_ROWS)):
        yield replace(parts[0], columns=[column[rows] for column in columns], lines=lines[rows])
