"""Columns of words that stand for themselves, such as a brand: one feature for each value."""

from __future__ import annotations

import json
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from hotdist.errors import InputError
from hotdist.features.cells import as_text
from hotdist.features.featurizer import Cells, Entry, FeatureKind, Files
from hotdist.lazy_sparse import SparseRows

if TYPE_CHECKING:
    from hotdist.io.records import Records
    from hotdist.settings.ingest import IngestSettings

Value = tuple[int, str]  # a column's place, and a folded cell

_MOST_VALUES = 1_000_000


@dataclass(eq=False)
class Categories(FeatureKind):
    """A full row has unit length. Letter case is ignored, as are values not seen in training."""

    source = "categories"
    columns_option = "category_columns"

    columns: list[str]
    values: list[Value]  # sorted

    def __post_init__(self) -> None:
        self.width = len(self.values)

    @classmethod
    def tally(cls, records: Records, settings: IngestSettings) -> tuple[Counter[Value], int] | None:
        if not settings.category_columns:
            return None
        rows = Counter(value for row in _rows(records) for value in _values(row))
        return rows, rows.total()

    @classmethod
    def fit(cls, counts: Counter[Value], settings: IngestSettings) -> Self:
        if not counts:
            raise InputError("The category columns are empty. Check --category-column.")
        commonest = sorted(counts, key=lambda value: (-counts[value], value))
        return cls(
            settings.category_columns, sorted(commonest[: settings.max_features or _MOST_VALUES])
        )

    @cached_property
    def _ids(self) -> dict[Value, int]:
        return {value: index for index, value in enumerate(self.values)}

    def name(self, index: int) -> str:
        column, cell = self.values[index]
        return f"{self.columns[column]}={cell}"

    def transform(self, records: Records) -> SparseRows:
        return self._one_hot(_rows(records))

    def encode(self, columns: Sequence[Cells]) -> SparseRows:
        return self._one_hot(map(as_text, row) for row in zip(*columns, strict=True))

    def _one_hot(self, rows: Iterable[Iterable[str]]) -> SparseRows:
        ids, starts, indices = self._ids, [0], []
        for row in rows:
            indices += [ids[value] for value in _values(row) if value in ids]
            starts.append(len(indices))
        values = np.full(len(indices), len(self.columns) ** -0.5, np.float32)
        return SparseRows(np.array(starts), np.array(indices, np.int32), values)

    def stored(self) -> tuple[Entry, Files]:
        return {"columns": self.columns}, {"categories.json": json.dumps(self.values).encode()}

    @classmethod
    def load(cls, entry: Entry, files: Files) -> Self:
        columns = [str(name) for name in entry["columns"]]
        values = [(int(place), str(cell)) for place, cell in json.loads(files["categories.json"])]
        if not values or not all(0 <= place < len(columns) for place, _ in values):
            raise ValueError("the categories do not fit their columns")
        return cls(columns, values)


def _rows(records: Records) -> Iterable[list[str]]:
    from hotdist.io.records import NEXT_LEVEL

    return (row.split(NEXT_LEVEL) for row in records["categories"].fill_null("").to_pylist())


def _values(cells: Iterable[str]) -> list[Value]:
    return [(place, _fold(cell)) for place, cell in enumerate(cells) if cell]


def _fold(cell: str) -> str:
    """Fold letter case, and the 3.0 that spreadsheets and data frames make of 3."""
    cell = unicodedata.normalize("NFC", cell).casefold()
    return cell[:-2] if cell.endswith(".0") and cell[:-2].lstrip("-").isdigit() else cell
