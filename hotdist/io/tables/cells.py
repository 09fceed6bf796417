"""Cells: a chunk of any table, as Arrow columns with each row's place."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hotdist.errors import InputError
from hotdist.io.conventions import fold
from hotdist.io.tables import nested
from hotdist.io.tables.arrays import STRING, is_list, word
from hotdist.io.tables.names import is_familiar, listing
from hotdist.settings.ingest import ReadSettings
from hotdist.wording import did_you_mean

MAX_COLUMNS = 100_000
BY_NUMBER = (
    "pass --no-header and name its columns by number, as in --label-column 1 --text-column 2."
)

Row = tuple[int, list[str]]  # a row's line, and its cells


@dataclass(frozen=True, kw_only=True)
class Origin:
    """Where a table comes from and what is asked of it. A `Piece` is one that lies in a file."""

    settings: ReadSettings
    labelled: bool = False  # the rows' labels and weights are wanted
    expected: tuple[str, ...] = ()  # the records' columns that a model needs; none before training
    carried: tuple[str, ...] = ()  # input columns that the records bring along
    planned: bool = False  # the settings name every column in use, so that others need no parsing

    def __str__(self) -> str:
        return "the table"

    def where(self, line: int) -> str:
        """Name the place of the row to which a reader gave the number `line`."""
        return f"line {line}"

    def fault(self, line: int, problem: str) -> InputError:
        return InputError(f"{self.where(line)}: {problem}")

    @property
    def has_model(self) -> bool:
        """Whether the rows are read for a trained model."""
        return bool(self.expected)

    @property
    def has_header_row(self) -> bool:
        """Whether the columns' names were taken from a row, which might really be data."""
        return False

    @property
    def named_columns(self) -> list[str]:
        """The columns that are asked for by name."""
        given = self.settings
        names = [*given.feature_columns, given.id_column, *self.carried]
        if self.labelled:
            names += [*given.label_columns, *given.indicator_columns, given.weight_column]
        return [name for name in names if name]


def numbered(width: int) -> list[str]:
    """Return the names that columns have without a header."""
    return [str(number) for number in range(1, width + 1)]


@dataclass
class Cells:
    """What every reader of tables gives. A `flag` below is the one that named the column."""

    origin: Origin
    names: list[str]
    columns: list[pa.Array]
    lines: np.ndarray  # of each row; see `Origin.where`
    declared: dict[str, list[str]] = field(default_factory=dict)  # the roles that the file states
    keyed: bool = False  # each row names its own columns, so a chunk may lack some
    partitions: list[str] = field(default_factory=list)  # the columns that come from folders' names
    weights: np.ndarray | None = None  # of the rows, where the format has its own

    @cached_property
    def _places(self) -> dict[str, list[int]]:
        places: dict[str, list[int]] = {}
        for place, name in enumerate(self.names):
            places.setdefault(fold(name), []).append(place)
        return places

    def find(self, name: str) -> list[int]:
        """Return the places of the columns that `name` may mean; an exact name wins."""
        alike = self._places.get(fold(name), [])
        return [place for place in alike if self.names[place] == name] or alike

    def exact_name(self, name: str) -> str:
        """Return a column's name as the table spells it."""
        return self.names[self.find(name)[0]]

    def get(self, name: str) -> pa.Array | None:
        places = self.find(name)
        return self.columns[places[0]] if places else None

    def column(self, name: str, flag: str) -> pa.Array:
        """Return the one column of this name, or say why there is none."""
        places = self.find(name)
        if len(places) > 1:
            problem = f"has {len(places)} columns named '{name}'. Rename one."
            raise InputError(f"{self.origin} {problem}{self.header_hint()}")
        if not places and not self.keyed:
            raise self.no_column(name, flag)
        return self.columns[places[0]] if places else pa.nulls(len(self.lines))

    def text(self, name: str, flag: str, between: str = " ") -> pa.Array:
        """Return a column as text. A list's items are joined, and anything deeper becomes JSON."""
        column = self.column(name, flag)
        if pa.types.is_nested(column.type.value_type if is_list(column) else column.type):
            column = nested.column_of(column.to_pylist())
        try:
            if not is_list(column):
                return column.cast(STRING)
            lists = column.cast(pa.large_list(STRING))
        except pa.ArrowException:
            problem = f"column '{name}' is {column.type}, not text."
            raise InputError(f"{self.origin}: {problem}") from None
        lists = pa.LargeListArray.from_arrays(lists.offsets, lists.values.fill_null(""))
        return pc.binary_join(lists, word(between))

    def nested_field(self, name: str) -> pa.Array | None:
        """Return the column that a name such as `data.text` reaches, if there is one."""
        keys = name.split(".")
        for depth in range(len(keys) - 1, 0, -1):
            outer = self.get(".".join(keys[:depth]))
            if outer is not None and (found := nested.field_of(outer, keys[depth:])) is not None:
                return found
        return None

    def matching_fields(self, glob: str) -> dict[str, pa.Array]:
        """Return the fields that a glob such as `cats.*` matches in any row, as columns."""
        outer = glob.partition(".")[0]
        if self.find(glob) or (column := self.get(outer)) is None:
            return {}
        names = nested.field_names(outer, column, rows=len(column))
        names = [name for name in names if fnmatchcase(fold(name), fold(glob))]
        fields = {name: self.nested_field(name) for name in names if not self.find(name)}
        return {name: found for name, found in fields.items() if found is not None}

    def dotted_names(self) -> list[str]:
        """Return the columns' names, with the fields of those that hold objects in their place."""
        names = []
        for name, column in zip(self.names, self.columns, strict=True):
            names += nested.field_names(name, column) or [name]
        return list(dict.fromkeys(names))

    def with_columns(self, added: dict[str, pa.Array]) -> Self:
        return replace(self, names=[*self.names, *added], columns=[*self.columns, *added.values()])

    def filter(self, rows: np.ndarray) -> Self:
        """Return the rows that a mask marks."""
        if rows.all():
            return self
        columns = [column.filter(rows) for column in self.columns]
        weights = None if self.weights is None else self.weights[rows]
        return replace(self, columns=columns, lines=self.lines[rows], weights=weights)

    def slices(self, size: int) -> Iterator[Self]:
        """Yield the rows, so many at a time."""
        for rows in (slice(start, start + size) for start in range(0, len(self.lines), size)):
            columns = [column[rows] for column in self.columns]
            yield replace(self, columns=columns, lines=self.lines[rows])

    def fault(self, row: int, problem: str) -> InputError:
        return self.origin.fault(self.lines[row], problem)

    def no_column(self, name: str, flag: str) -> InputError:
        names = self.dotted_names()
        message = (
            f"{self.origin} has no column '{name}'.{did_you_mean(name, names)} Its columns are "
            f"{listing(names)}; choose with {flag}.{self.header_hint()}"
        )
        if self.origin.planned and not self.origin.has_model:  # an earlier file had the column
            message += " If the file holds no rows, leave it out with --include."
        return InputError(message)

    def header_hint(self) -> str:
        """Return advice for a table whose header may be its first row of data, or nothing."""
        if self.origin.has_header_row and not any(is_familiar(fold(name)) for name in self.names):
            return f" If it has no header, {BY_NUMBER}"
        return ""


def concatenated(parts: list[Cells]) -> Cells:
    """Join the rows of parts that have the same columns."""
    if len(parts) == 1:
        return parts[0]
    columns = [*map(pa.concat_arrays, zip(*(part.columns for part in parts), strict=True))]
    return replace(parts[0], columns=columns, lines=np.concatenate([x.lines for x in parts]))
