"""Work out what a table's columns are for, and ask where that is ambiguous."""

import re
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import pairwise

import pyarrow as pa
import pyarrow.compute as pc

from hotdist.errors import InputError
from hotdist.io.pieces import Piece
from hotdist.io.tables.cells import Cells, fold
from hotdist.io.tables.label_cells import holds_indicators
from hotdist.io.tables.levels import refuse_blocks
from hotdist.io.tables.lookup import BY_NUMBER, has_header_row, header_hint, join, no_column, text
from hotdist.io.tables.names import (
    ID,
    INDEX,
    LABEL,
    QUALIFIED_LABEL,
    TEXT,
    WEIGHT,
    describes,
    is_familiar,
    level_columns,
    listing,
)
from hotdist.io.tables.nested import dotted_names, field_names, matching_fields
from hotdist.io.tables.numbers import holds_numbers, is_text, trimmed
from hotdist.io.tables.vector_cells import vector_names
from hotdist.io.tables.where import (
    holds_verdicts,
    refuse_rejected_rows,
    require_columns,
    wanted_values,
)
from hotdist.settings.ingest import ReadSettings

_FEW_NUMBER_COLUMNS = 4  # beside text, more than these may well be meant as features
_FIRST_ROWS = 20
_SHARED_NAMES = 1.2  # a few names, such as "other", may sit under several parents
_INDICATORS = "If each label has a column of 0 and 1, name those with --indicator-column."


def assign_columns(piece: Piece, cells: Cells, has_tree: bool) -> tuple[ReadSettings, list[str]]:
    """Return the piece's settings with every column named, and the columns left unused."""
    roles = _Roles(piece, cells, has_tree)
    return piece.settings.model_copy(update=roles.assign()), roles.free


class _Roles:
    def __init__(self, piece: Piece, cells: Cells, has_tree: bool) -> None:
        globs = piece.settings.indicator_columns + piece.settings.number_columns
        if fields := matching_fields(cells, [glob for glob in globs if "." in glob]):
            columns = [*cells.columns, *fields.values()]
            cells = replace(cells, names=[*cells.names, *fields], columns=columns)
        self.piece, self.cells, self.has_tree = piece, cells, has_tree
        self.conditions = {*map(fold, wanted_values(piece.settings.where))}
        opened = {fold(name).partition(".")[0] for name in piece.named_columns if "." in name}
        self.free = [
            name
            for name in cells.names
            if not INDEX.fullmatch(fold(name)) and fold(name) not in opened
        ]

    def assign(self) -> dict[str, object]:
        given, declared, labelled = self.piece.settings, self.cells.declared, self.piece.labelled
        if has_header_row(self.piece) and self.cells.names[0].startswith("__label__"):
            raise InputError(f"{self.piece.file} holds fastText lines. Pass --format fasttext.")
        if not self.piece.expected:
            require_columns(self.piece, self.cells, given.where)
        texts = self._named(given.text_columns, "--text-column")
        categories = self._named(given.category_columns, "--category-column")
        dense = self._named(given.vector_columns, "--vector-column")
        labels = self._named(given.label_columns * labelled, "--label-column")
        ids = self._named([*filter(None, [given.id_column])], "--id-column")
        weights = self._named([*filter(None, [given.weight_column])], "--weight-column")
        globs = [glob for glob in given.number_columns if glob != "*"]
        numbers = self._named(self._expand(globs), "--number-column")
        indicators = given.indicator_columns or declared.get("indicator_columns", [])
        if labelled:
            indicators = self._named(self._indicators(indicators), "--indicator-column")
        self._take(indicators)
        if both := {*labels, *indicators} & {*texts, *numbers, *categories, *dense}:
            raise InputError(f"Column {listing(sorted(both))} cannot be both label and feature.")
        vectors = [] if given.feature_columns else self._take(vector_names(self.cells))
        has_features = bool(given.feature_columns or vectors)
        weights = weights or self._take(self._like(WEIGHT)[:1])
        if vectors:
            weights = weights or self._take(self._like(re.compile("weight"))[:1])
        ids = ids or self._take(self._id())
        if labelled and given.checks:
            self._check_verdicts()
        if not (labels or indicators):
            labels = self._take(declared.get("label_columns") or self._labels(has_features))
        if "*" in given.number_columns:
            numbers += self._named(self._numbers() or ["*"], "--number-column")
        if declared and not has_features:
            texts, numbers = map(self._take, map(self._declared, ("text", "number")))
        if not (has_features or texts or numbers):
            texts, numbers = map(self._take, self._features(labels))
            if given.checks:
                self._check_texts(texts)
        if labelled and labels:
            self._check_label_header(labels[0])
        if labelled and labels and given.checks:
            self._check_levels(labels)
            if not (given.label_columns or given.feature_columns):
                self._check_header(labels, texts, numbers)
        for name in self.piece.carried:
            if not self.cells.find(name):
                raise no_column(self.piece, self.cells, name, "--carry-column")
        return {
            "text_columns": texts,
            "number_columns": numbers,
            "category_columns": categories,
            "vector_columns": dense,
            "label_columns": labels,
            "indicator_columns": indicators,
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

    def _declared(self, kind: str) -> list[str]:
        free = set(self.free)
        return [name for name in self.cells.declared[f"{kind}_columns"] if name in free]

    def _expand(self, globs: Sequence[str]) -> list[str]:
        def matching(glob: str) -> list[str]:
            return [name for name in self.free if fnmatchcase(fold(name), fold(glob))]

        lists = ([glob] if self.cells.find(glob) else matching(glob) or [glob] for glob in globs)
        return [name for names in lists for name in names]

    def _indicators(self, globs: list[str]) -> list[str]:
        if "*" not in globs:
            return self._expand(globs)
        if found := [name for name in self._own() if holds_indicators(self._column(name))]:
            return self._expand([glob for glob in globs if glob != "*"]) + found
        for name in self._own():
            if any(map(holds_indicators, matching_fields(self.cells, [f"{name}.*"]).values())):
                raise InputError(
                    f"In {self.piece.file}, the 0 and 1 are in the fields of '{name}'. Pass "
                    f"--label-column {name}, or --indicator-column '{name}.*'."
                )
        raise InputError(
            f"No column of {self.piece.file} holds just 0 and 1. Name each label's column with "
            "--indicator-column, and any other value is reported with its row."
        )

    def _own(self) -> list[str]:
        """The free columns of the file itself. A partition, such as a date, is no feature."""
        return [name for name in self.free if name not in self.cells.partitions]

    def _like(self, pattern: re.Pattern[str]) -> list[str]:
        return [name for name in self._own() if pattern.fullmatch(fold(name))]

    def _column(self, name: str) -> pa.Array:
        return self.cells.columns[self.cells.find(name)[0]]

    def _text(self, name: str) -> pa.Array:
        return trimmed(text(self.piece, self.cells, name, ""))

    def _distinct(self, *names: str) -> int:
        return pc.count_distinct(join([*map(self._text, names)], "\n")).as_py()

    def _ask(self, what: str, flag: str, names: Sequence[str] = ()) -> InputError:
        return InputError(
            f"Cannot tell which column of {self.piece.file} {what}: it has "
            f"{listing(names or dotted_names(self.cells))}. Name it with {flag}."
            + header_hint(self.piece, self.cells)
        )

    def _id(self) -> list[str]:
        names = [name for name in self._like(ID) if not pa.types.is_nested(self._column(name).type)]
        plain = [name for name in names if fold(name) == "id"]
        unique = [name for name in names if self._distinct(name) == len(self.cells.lines)]
        return (plain or unique or [*filter(self._identifies_texts, names)])[:1]

    def _identifies_texts(self, name: str) -> bool:
        """Tell whether a column repeats only where the text does, as with a row for each label."""
        texts = self.piece.settings.text_columns or self._like(TEXT)
        is_label = LABEL.fullmatch(fold(name).removesuffix("_id"))
        return (
            bool(texts)
            and not is_label
            and self._distinct(name) == self._distinct(name, *texts) > 1
        )

    def _labels(self, has_features: bool) -> list[str]:
        named = self._labels_by_name()
        if not self.piece.labelled:
            return named
        if [*map(fold, named)] == ["y"] and not self.has_tree:
            return self._levels_that_spell_out(named[0]) or named
        if found := named or self._labels_by_content(has_features):
            return found
        if len(qualified := self._like(QUALIFIED_LABEL)) == 1:
            return qualified
        flag = "--label-column, once for each level"
        if sum(holds_indicators(self._column(name)) for name in self.free[:200]) > 1:
            flag += f". {_INDICATORS.removesuffix('.')}"
        raise self._ask("is the label", flag)

    def _labels_by_name(self) -> list[str]:
        choices = level_columns(self.free)
        in_series = {name for choice in choices for name in choice}
        singles = [name for name in self.free if LABEL.fullmatch(fold(name))]
        choices += [[name] for name in singles if name not in in_series]
        choices = [one for one in choices if not {*one} <= {*self.cells.partitions}] or choices
        if len(choices) > 1:  # beside a likelier name, these mean a file's path and a coordinate
            choices = [choice for choice in choices if fold(choice[0]) not in ("path", "y")]
        if len(choices) > 1 and self.piece.labelled:
            raise self._ask("is the label", "--label-column", [choice[0] for choice in choices])
        return choices[0] if choices else []

    def _words(self) -> list[str]:
        """The free columns that hold words: not numbers, ids or nothing at all."""
        return [
            name
            for name in self._own()
            if is_text(column := self._column(name))
            and not (holds_numbers(column) or holds_verdicts(column) or ID.fullmatch(fold(name)))
            and fold(name) not in self.conditions
            and trimmed(column).null_count < len(column)
        ]

    def _numbers(self) -> list[str]:
        names = (name for name in self._own() if not ID.fullmatch(fold(name)))
        names = (name for name in names if fold(name) not in self.conditions)
        return [name for name in names if holds_numbers(self._column(name))]

    def _are_levels(self, levels: list[str]) -> bool:
        """Whether each of these columns divides the one before."""
        counts = {name: self._distinct(name) for name in levels}
        pairs = pairwise(levels)
        nested = all(self._distinct(*pair) <= _SHARED_NAMES * counts[pair[1]] for pair in pairs)
        # A column of one value, such as a remark, lies above any other without being a level.
        rows = len(self.cells.lines)
        return nested and (len(levels) == 1 or all(1 < count < rows for count in counts.values()))

    def _labels_by_content(self, has_features: bool) -> list[str]:
        """Find the columns of repeated words, if they are the levels of a tree."""
        words = self._words()
        others = [name for name in words if not TEXT.fullmatch(fold(name))]
        if any(field_names(name, self._column(name)) for name in others):
            return []  # the label may well be one of the fields
        counts = {name: self._distinct(name) for name in others}
        levels = sorted(others, key=counts.__getitem__)
        has_numbers = any(holds_numbers(self._column(name)) for name in self._own())
        if not (has_features or has_numbers or len(others) < len(words)):
            levels = levels[:-1]  # the most varied one is the text
            if levels and counts[levels[-1]] == max(counts.values()):
                levels = []
        return levels if self._are_levels(levels) else []

    def _levels_that_spell_out(self, label: str) -> list[str]:
        """Find a tree whose leaves the flat `label` only numbers, as in Web of Science."""
        classes = self._distinct(label)
        words = [name for name in self._words() if not TEXT.fullmatch(fold(name))]
        above = [name for name in words if self._distinct(name, label) <= _SHARED_NAMES * classes]
        levels = sorted(above, key=self._distinct)
        is_tree = len(levels) > 1 and self._are_levels(levels)
        return levels if is_tree and _SHARED_NAMES * self._distinct(*levels) >= classes else []

    def _features(self, labels: list[str]) -> tuple[list[str], list[str]]:
        def useful(names: list[str]) -> list[str]:
            return [name for name in names if not any(describes(name, one) for one in labels)]

        named, words = useful(self._like(TEXT)), useful(self._words())
        texts = named or words
        numbers = [name for name in self._numbers() if name not in texts]
        if not (texts or numbers):  # then it is all that there is to go by
            texts = named = self._like(TEXT)
        if texts and len(numbers) <= _FEW_NUMBER_COLUMNS and (named or len(texts) == 1):
            if named or not numbers or self._is_prose(texts[0]):
                return texts, []
        elif numbers and not texts:
            if weight := [name for name in numbers if fold(name) == "weight"]:
                raise InputError(
                    f"Column '{weight[0]}' of {self.piece.file} may weigh rows or be a feature. "
                    f"Pass --weight-column {weight[0]}, or --number-column '*'."
                )
            return [], numbers
        flags = "--text-column or --number-column; both may be repeated"
        empty = [name for name in self._own() if not self._text(name).is_valid().true_count]
        if empty and not (texts or numbers):
            raise InputError(
                f"{self.piece.file} has no features, since {listing(empty)} is empty in its first "
                f"{len(self.cells.lines):,} rows. Fill it in, or choose with {flags}."
            )
        raise self._ask("holds the features", flags)

    def _is_prose(self, name: str) -> bool:
        cells = self._text(name).drop_null()
        return 2 * pc.match_substring(cells, " ").true_count > len(cells)

    def _check_verdicts(self) -> None:
        known = self.conditions | {*map(fold, self.cells.declared.get("label_columns", []))}
        for name in self.free:
            is_known = LABEL.fullmatch(fold(name)) or fold(name) in known
            if not is_known and holds_verdicts(self._column(name)):
                refuse_rejected_rows(self.piece, self.cells, name)

    def _check_texts(self, texts: list[str]) -> None:
        for name in texts:
            first = self._column(name)[:_FIRST_ROWS].drop_null()
            objects = sum(
                bool(field_names(name, first[row : row + 1])) for row in range(len(first))
            )
            if 2 * objects > len(first):
                raise InputError(
                    f"Column '{name}' of {self.piece.file} holds objects. Name the text among "
                    f"{listing(field_names(name, first), 6)} with --text-column, or pass "
                    f"--text-column {name} to read all their keys and values as text."
                )

    def _check_header(self, labels: list[str], texts: list[str], numbers: list[str]) -> None:
        """Stop at a header that looks like a row, though its label is in no other row."""
        like_cells = (
            any(re.search(r"\w\s*[>/]\s*\w", name) for name in labels)
            or any(len(name.split()) > 3 for name in texts)
            or any(re.fullmatch(r"-?\d+[.,]\d+", name) for name in numbers)
        )
        if like_cells and (hint := header_hint(self.piece, self.cells)):
            raise InputError(
                f"The first row of {self.piece.file} looks like the others.{hint} If it has one, "
                "name the --label-column."
            )

    def _check_label_header(self, top: str) -> None:
        doubtful = has_header_row(self.piece) and not is_familiar(fold(top))
        if doubtful and pc.equal(self._text(top), top).true_count:
            raise InputError(
                f"{self.piece.file} seems to have no header: '{top}' heads a column and is a label "
                f"in it. Add a first line that names the columns, or {BY_NUMBER}"
            )

    def _check_levels(self, labels: list[str]) -> None:
        given = self.piece.settings
        columns = map(self._column, labels)
        if labels[1:] and given.label_lists != "path" and all(map(holds_indicators, columns)):
            raise InputError(
                f"The columns {listing(labels)} of {self.piece.file} hold 0 and 1. {_INDICATORS} "
                "If they are the levels of one label, pass --label-lists path."
            )
        if not (given.fill_levels or given.keep_unlabelled or given.label_lists == "set"):
            refuse_blocks(self.piece, self.cells, labels)
