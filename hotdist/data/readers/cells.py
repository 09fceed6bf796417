"""Cells: a chunk of any table, by column."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa

from hotdist.data.pieces import in_chunks

MAX_COLUMNS = 100_000
_BYTES_A_CELL = 16  # what a short cell costs beyond its text, so that wide tables get small chunks


def fold(name: str) -> str:
    """Reduce a column's name to what people do not vary: 'Product  Name ' is 'product_name'."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", name).strip().casefold())


@dataclass
class Cells:
    names: list[str]
    columns: list[pa.Array]
    lines: np.ndarray
    declared: dict[str, list[str]] = field(default_factory=dict)  # roles that the file states
    keyed: bool = False  # each row names its own columns, so a chunk may lack some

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


def cells_from_rows(names: list[str], rows: Iterator[tuple[int, Sequence[str]]]) -> Iterator[Cells]:
    """Gather numbered rows of text, each as long as `names`."""
    overhead = _BYTES_A_CELL * len(names)
    for chunk in in_chunks((pair, sum(map(len, pair[1])) + overhead) for pair in rows):
        columns = zip(*(row for _, row in chunk), strict=True)
        arrays = [pa.array(column, pa.large_string()) for column in columns]
        yield Cells(names, arrays, np.array([line for line, _ in chunk]))
