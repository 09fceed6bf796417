"""Work out what a table's columns are for, and ask where that is ambiguous."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from itertools import pairwise
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from hotdist.data.pieces import Piece
from hotdist.data.readers.cells import Cells, fold
from hotdist.data.readers.numbers import holds_numbers, is_text, trimmed
from hotdist.data.readers.vector_cells import vector_names
from hotdist.errors import InputError, did_you_mean
from hotdist.settings.ingest import ReadSettings

_TEXT = re.compile(
    r"(\w+_)?(text|title|description)|((product|item)_)?name|body|subject|content|summary|message"
    r"|query|question|sentence|utterance|document|abstract|headline|review|comment|product|ticket"
)
_LABEL = re.compile(r"(labels?|category|categories|class|topics?)(_path|_name)?|path|target|y")
_LEVEL = re.compile(r"((?:label|category|class)_)?(level|lvl|l|cat|category|class|label)_?(\d\d?)")
_SUBLEVEL = re.compile(r"(?:main_?|top_?|parent_?|(?:sub_?)*)(category|class|topic|label)")
_ID = re.compile(r"id|sku|uid|uuid|\w+_id")
_WEIGHT = re.compile(r"(sample|row)_weight")
_INDEX = re.compile(r"|index|unnamed:_0|_index_level_0_")  # what data frames write
_FEW_NUMBER_COLUMNS = 4


def is_familiar(name: str) -> bool:
    patterns = (_TEXT, _LABEL, _LEVEL, _SUBLEVEL, _ID, _WEIGHT)
    return any(pattern.fullmatch(name) for pattern in patterns)


def level_columns(names: Sequence[str]) -> list[list[str]]:
    """Return each series such as `level1, level2` or `category, subcategory`, top first."""
    numbered: dict[str, dict[int, str]] = {}
    for name in names:
        if parts := _LEVEL.fullmatch(fold(name)):
            numbered.setdefault(f"{parts[1]}{parts[2]}", {})[int(parts[3])] = name
    series = [[levels[depth] for depth in sorted(levels)] for levels in numbered.values()]
    worded = [name for name in names if _SUBLEVEL.fullmatch(fold(name))]
    for word in ("category", "class", "topic", "label"):
        levels = [name for name in worded if fold(name).endswith(word)]
        if len(levels) > 1:
            levels.sort(key=lambda name: (name.lower().count("sub"), fold(name) == word))
            series.append(levels)
    return series


def no_column(piece: Piece, cells: Cells, name: str, flag: str) -> InputError:
    return InputError(
        f"{piece.file} has no column '{name}'.{did_you_mean(name, cells.names)} Its columns are "
        f"{listing(cells.names)}; choose with {flag}."
    )


def listing(names: Sequence[str], most: int = 12) -> str:
    shown = ", ".join(repr(name[:40]) for name in names[:most])
    return shown + (f" and {len(names) - most:,} more" if len(names) > most else "")


def assign_columns(piece: Piece, cells: Cells) -> tuple[ReadSettings, list[str]]:
    """Return the piece's settings with every column named, and the columns left unused."""
    roles = _Roles(piece, cells)
    return piece.settings.model_copy(update=roles.assign()), roles.free


class _Roles:
    def __init__(self, piece: Piece, cells: Cells) -> None:
        self.piece, self.cells = piece, cells
        self.free = [name for name in cells.names if not _INDEX.fullmatch(fold(name))]

    def assign(self) -> dict[str, Any]:
        given, declared = self.piece.settings, self.cells.declared
        texts = self._named(given.text_columns, "--text-column")
        numbers = self._named(self._expand(given.number_columns), "--number-column")
        labels = self._named(given.label_columns * self.piece.labelled, "--label-column")
        ids = self._named([given.id_column] if given.id_column else [], "--id-column")
        weights = self._named([*filter(None, [given.weight_column])], "--weight-column")
        if both := set(labels) & {*texts, *numbers}:
            raise InputError(f"Column {listing(sorted(both))} cannot be both label and feature.")
        vectors = [] if texts or numbers else self._take(vector_names(self.cells))
        weights = weights or self._take(self._like(_WEIGHT)[:1])
        if vectors:
            weights = weights or self._take(self._like(re.compile("weight"))[:1])
        ids = ids or self._take(self._id())
        labels = labels or self._take(declared.get("label_columns") or self._labels_by_name())
        if self.piece.labelled and not labels:
            labels = self._take(self._labels_by_content(bool(texts or numbers or vectors)))
        if declared and not (texts or numbers):
            free = set(self.free)
            texts, numbers = (
                self._take([name for name in declared[role] if name in free])
                for role in ("text_columns", "number_columns")
            )
        if not (texts or numbers or vectors):
            texts, numbers = map(self._take, self._features())
        if self.piece.labelled and not declared:
            self._require_header(labels)
        return {
            "text_columns": texts,
            "number_columns": numbers,
            "label_columns": labels,
            "id_column": ids[0] if ids else None,
            "weight_column": weights[0] if weights else None,
        }

    def _take(self, names: list[str]) -> list[str]:
        taken = set(names)
        self.free = [name for name in self.free if name not in taken]
        return names

    def _named(self, names: Sequence[str], flag: str) -> list[str]:
        for name in names:
            if not self.cells.find(name):
                raise no_column(self.piece, self.cells, name, flag)
        exact = (self.cells.names[self.cells.find(name)[0]] for name in names)
        return self._take(list(dict.fromkeys(exact)))

    def _expand(self, globs: Sequence[str]) -> list[str]:
        def matching(glob: str) -> list[str]:
            return [name for name in self.free if fnmatchcase(fold(name), fold(glob))]

        lists = ([glob] if self.cells.find(glob) else matching(glob) or [glob] for glob in globs)
        return [name for names in lists for name in names]

    def _like(self, pattern: re.Pattern[str]) -> list[str]:
        return [name for name in self.free if pattern.fullmatch(fold(name))]

    def _column(self, name: str) -> pa.Array:
        return self.cells.columns[self.cells.find(name)[0]]

    def _distinct(self, *names: str) -> int:
        columns = [trimmed(self._column(name)) for name in names]
        joined = pc.binary_join_element_wise(*columns, pa.scalar("\n", pa.large_string()))
        return pc.count_distinct(joined).as_py()

    def _ask(self, what: str, flag: str, names: Sequence[str]) -> InputError:
        return InputError(
            f"Cannot tell which column of {self.piece.file} {what}: it has {listing(names)}. "
            f"Name it with {flag}."
        )

    def _id(self) -> list[str]:
        names = [
            name for name in self._like(_ID) if not pa.types.is_nested(self._column(name).type)
        ]
        plain = [name for name in names if fold(name) == "id"]
        unique = [name for name in names if self._distinct(name) == len(self.cells.lines)]
        return (plain or unique)[:1]

    def _labels_by_name(self) -> list[str]:
        choices = level_columns(self.free)
        in_series = {name for choice in choices for name in choice}
        choices += [[name] for name in self._like(_LABEL) if name not in in_series]
        if len(choices) > 1:  # beside a likelier name, these mean a file's path and a coordinate
            choices = [choice for choice in choices if fold(choice[0]) not in ("path", "y")]
        if len(choices) > 1 and self.piece.labelled:
            raise self._ask("is the label", "--label-column", [choice[0] for choice in choices])
        return choices[0] if choices else []

    def _words(self) -> list[str]:
        """The free columns that hold words: not numbers, ids or nothing at all."""
        return [
            name
            for name in self.free
            if is_text(column := self._column(name))
            and not (holds_numbers(column) or _ID.fullmatch(fold(name)))
            and trimmed(column).null_count < len(column)
        ]

    def _labels_by_content(self, has_features: bool) -> list[str]:
        """Find the columns of repeated words, if each of them divides the one before."""
        words = self._words()
        others = [name for name in words if not _TEXT.fullmatch(fold(name))]
        counts = {name: self._distinct(name) for name in others}
        levels = sorted(others, key=counts.__getitem__)
        has_numbers = any(holds_numbers(self._column(name)) for name in self.free)
        if not (has_features or has_numbers or len(others) < len(words)):
            levels = levels[:-1]  # the most varied one is the text
            if levels and counts[levels[-1]] == max(counts.values()):
                levels = []
        # A few names, such as "other", may sit under several parents.
        nested = all(self._distinct(*pair) <= 1.2 * counts[pair[1]] for pair in pairwise(levels))
        # A column of one value, such as a remark, lies above any other without being a level.
        rows = len(self.cells.lines)
        repeats = len(levels) == 1 or all(1 < counts[name] < rows for name in levels)
        if not (levels and nested and repeats):
            raise self._ask("is the label", "--label-column, once for each level", self.cells.names)
        return levels

    def _features(self) -> tuple[list[str], list[str]]:
        words = self._words()
        texts = self._like(_TEXT) or words
        numbers = [
            name
            for name in self.free
            if name not in texts
            and not _ID.fullmatch(fold(name))
            and holds_numbers(self._column(name))
        ]
        if texts and len(numbers) <= _FEW_NUMBER_COLUMNS and (self._like(_TEXT) or len(texts) == 1):
            if self._like(_TEXT) or not numbers or self._is_prose(texts[0]):
                return texts, []
        elif numbers and not texts:
            if weight := [name for name in numbers if fold(name) == "weight"]:
                raise InputError(
                    f"Column '{weight[0]}' of {self.piece.file} may weigh rows or be a feature. "
                    f"Pass --weight-column {weight[0]}, or --number-column '*'."
                )
            return [], numbers
        flags = "--text-column or --number-column; both may be repeated"
        raise self._ask("holds the features", flags, self.cells.names)

    def _is_prose(self, name: str) -> bool:
        cells = trimmed(self._column(name)).drop_null()
        return 2 * pc.match_substring(cells, " ").true_count > len(cells)

    def _require_header(self, labels: list[str]) -> None:
        column = self._column(labels[0])
        if self.piece.format != "csv" or is_familiar(fold(labels[0])):
            return
        if pc.equal(trimmed(column), labels[0]).true_count:
            raise InputError(
                f"{self.piece.file} seems to have no header: '{labels[0]}' heads a column and is "
                "a label in it. Add a first line that names the columns."
            )
