"""Work out what a table's columns are for, and ask where that is ambiguous."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import pairwise

import pyarrow as pa
import pyarrow.compute as pc

from hotdist.errors import InputError
from hotdist.io.conventions import fold
from hotdist.io.tables import names as usual
from hotdist.io.tables import where
from hotdist.io.tables.arrays import is_text, join, trimmed
from hotdist.io.tables.cells import BY_NUMBER, Cells
from hotdist.io.tables.label_cells import holds_indicators, refuse_blocks
from hotdist.io.tables.names import listing
from hotdist.io.tables.nested import SAMPLE_CELLS, field_names
from hotdist.io.tables.numbers import holds_numbers
from hotdist.io.tables.vectors import vector_names
from hotdist.settings.ingest import ReadSettings

_FEW_NUMBER_COLUMNS = 4  # beside text, more than these may well be meant as features
_SHARED_NAMES = 1.2  # a few names, such as "other", may sit under several parents
_INDICATORS = "If each label has a column of 0 and 1, name those with --indicator-column"


def assign_roles(cells: Cells, has_tree: bool) -> tuple[ReadSettings, list[str]]:
    """Return the settings with every column in use named, and the columns that are left unused.

    `cells` are a table's first rows. `has_tree` says that a taxonomy is given.
    """
    origin, given = cells.origin, cells.origin.settings
    if origin.has_header_row and cells.names[0].startswith("__label__"):
        raise InputError(f"{origin} holds fastText lines. Pass --format fasttext.")
    for glob in given.indicator_columns + given.number_columns:
        if "." in glob:
            cells = cells.with_columns(cells.matching_fields(glob))
    if not origin.has_model:
        where.require_where_columns(cells, given.where)
    columns = _Columns(cells, has_tree)
    roles = columns.take_named()
    columns.take_guessed(roles)
    if origin.labelled and (labels := roles.label_columns):
        _check_label_header(cells, labels[0])
        if given.checks:
            _check_levels(cells, labels)
        if given.checks and not (given.label_columns or given.feature_columns):
            _check_header(cells, labels, roles.text_columns, roles.number_columns)
    for name in origin.carried:
        if not cells.find(name):
            raise cells.no_column(name, "--carry-column")
    return given.model_copy(update=vars(roles)), columns.free


@dataclass
class _Roles:
    """The settings that name columns."""

    text_columns: list[str]
    category_columns: list[str]
    vector_columns: list[str]
    label_columns: list[str]
    id_column: str | None
    weight_column: str | None
    number_columns: list[str]
    indicator_columns: list[str]


class _Columns:
    """A table's columns, which are taken for one role after another. `free` are those left."""

    def __init__(self, cells: Cells, has_tree: bool) -> None:
        self.cells, self.has_tree = cells, has_tree
        self.origin, self.given = cells.origin, cells.origin.settings
        self.conditions = {*map(fold, where.wanted_values(self.given.where))}
        # A column is in use if one of its fields is.
        opened = {fold(name).partition(".")[0] for name in self.origin.named_columns if "." in name}
        self.free = [
            name
            for name in cells.names
            if not usual.INDEX.fullmatch(fold(name)) and fold(name) not in opened
        ]

    def take_named(self) -> _Roles:
        """Take the columns that the user or the model names."""
        given, labelled = self.given, self.origin.labelled
        globs = [glob for glob in given.number_columns if glob != "*"]
        roles = _Roles(
            self._named(given.text_columns, "--text-column"),
            self._named(given.category_columns, "--category-column"),
            self._named(given.vector_columns, "--vector-column"),
            self._named(given.label_columns, "--label-column") if labelled else [],
            self._named_one(given.id_column, "--id-column"),
            self._named_one(given.weight_column, "--weight-column"),
            self._named(self._expand(globs), "--number-column"),
            given.indicator_columns or self.cells.declared.get("indicator_columns", []),
        )
        if labelled:
            indicators = self._indicators(roles.indicator_columns)
            roles.indicator_columns = self._named(indicators, "--indicator-column")
        labels = {*roles.label_columns, *self._take(roles.indicator_columns)}
        features = roles.text_columns + roles.number_columns + roles.category_columns
        if both := labels.intersection(features + roles.vector_columns):
            raise InputError(f"Column {listing(sorted(both))} cannot be both label and feature.")
        return roles

    def take_guessed(self, roles: _Roles) -> None:
        """Fill the roles that are still open, by what the file declares or by guessing."""
        given, declared = self.given, self.cells.declared
        vectors = [] if given.feature_columns else self._take(vector_names(self.cells))
        has_features = bool(given.feature_columns or vectors)
        weights = self._like(usual.WEIGHT) + (self._like(re.compile("weight")) if vectors else [])
        roles.weight_column = roles.weight_column or self._take_first(weights)
        roles.id_column = roles.id_column or self._take_first(self._ids())
        if self.origin.labelled and given.checks:
            self._check_verdicts()
        if not (roles.label_columns or roles.indicator_columns):
            labels = declared.get("label_columns") or self._labels(has_features)
            roles.label_columns = self._take(labels)
        if "*" in given.number_columns:
            roles.number_columns += self._named(self._numbers() or ["*"], "--number-column")
        if has_features:
            return
        free = set(self.free)
        texts = [name for name in declared.get("text_columns", []) if name in free]
        numbers = [name for name in declared.get("number_columns", []) if name in free]
        if not (texts or numbers):
            texts, numbers = self._features(roles.label_columns)
            for name in texts if given.checks else ():
                _check_text(self.cells, name)
        roles.text_columns, roles.number_columns = self._take(texts), self._take(numbers)

    def _take(self, names: list[str]) -> list[str]:
        taken = set(names)
        self.free = [name for name in self.free if name not in taken]
        return names

    def _take_first(self, names: list[str]) -> str | None:
        return self._take(names[:1])[0] if names else None

    def _named(self, names: Sequence[str], flag: str) -> list[str]:
        """Take these columns, which must exist, and return their names as the table spells them."""
        for name in names:
            if not self.cells.find(name):
                raise self.cells.no_column(name, flag)
        return self._take(list(dict.fromkeys(map(self.cells.exact_name, names))))

    def _named_one(self, name: str | None, flag: str) -> str | None:
        return self._named([name], flag)[0] if name else None

    def _expand(self, globs: Sequence[str]) -> list[str]:
        """Replace each glob by the free columns that it matches, if there are any."""
        names = []
        for glob in globs:
            if self.cells.find(glob):
                names.append(glob)
            else:
                names += [one for one in self.free if fnmatchcase(fold(one), fold(glob))] or [glob]
        return names

    def _indicators(self, globs: list[str]) -> list[str]:
        """Expand globs as `_expand` does, with `*` for every column of 0 and 1."""
        if "*" not in globs:
            return self._expand(globs)
        if found := [name for name in self._own() if holds_indicators(self._column(name))]:
            return self._expand([glob for glob in globs if glob != "*"]) + found
        for name in self._own():
            if any(map(holds_indicators, self.cells.matching_fields(f"{name}.*").values())):
                raise InputError(
                    f"In {self.origin}, the 0 and 1 are in the fields of '{name}'. Pass "
                    f"--label-column {name}, or --indicator-column '{name}.*'."
                )
        raise InputError(
            f"No column of {self.origin} holds just 0 and 1. Name each label's column with "
            "--indicator-column, and any other value is reported with its row."
        )

    def _own(self) -> list[str]:
        """Return the table's own free columns. A partition, such as a date, is no feature."""
        return [name for name in self.free if name not in self.cells.partitions]

    def _like(self, pattern: re.Pattern[str]) -> list[str]:
        return [name for name in self._own() if pattern.fullmatch(fold(name))]

    def _column(self, name: str) -> pa.Array:
        return self.cells.columns[self.cells.find(name)[0]]

    def _text(self, name: str) -> pa.Array:
        return trimmed(self.cells.text(name, ""))

    def _distinct(self, *names: str) -> int:
        return pc.count_distinct(join([*map(self._text, names)], "\n")).as_py()

    def _ask(self, what: str, flag: str, names: Sequence[str] = ()) -> InputError:
        return InputError(
            f"Cannot tell which column of {self.origin} {what}: it has "
            f"{listing(names or self.cells.dotted_names())}. Name it with {flag}."
            + self.cells.header_hint()
        )

    def _ids(self) -> list[str]:
        """Return the columns that may be the rows' ids, the likeliest first."""
        names = [
            name for name in self._like(usual.ID) if not pa.types.is_nested(self._column(name).type)
        ]
        plain = [name for name in names if fold(name) == "id"]
        unique = [name for name in names if self._distinct(name) == len(self.cells.lines)]
        return plain or unique or [*filter(self._identifies_texts, names)]

    def _identifies_texts(self, name: str) -> bool:
        """Tell whether a column repeats only where the text does, as with a row for each label."""
        texts = self.given.text_columns or self._like(usual.TEXT)
        is_label = usual.LABEL.fullmatch(fold(name).removesuffix("_id"))
        return (
            bool(texts)
            and not is_label
            and self._distinct(name) == self._distinct(name, *texts) > 1
        )

    def _labels(self, has_features: bool) -> list[str]:
        """Guess the label's columns: by their names, or else by their cells."""
        named = self._labels_by_name()
        if not self.origin.labelled:
            return named
        if [*map(fold, named)] == ["y"] and not self.has_tree:
            return self._levels_that_spell_out(named[0]) or named
        if found := named or self._labels_by_content(has_features):
            return found
        if len(qualified := self._like(usual.QUALIFIED_LABEL)) == 1:
            return qualified
        flag = "--label-column, once for each level"
        if sum(holds_indicators(self._column(name)) for name in self.free[:200]) > 1:
            flag += f". {_INDICATORS}"
        raise self._ask("is the label", flag)

    def _labels_by_name(self) -> list[str]:
        choices = usual.level_columns(self.free)
        in_series = {name for choice in choices for name in choice}
        singles = [name for name in self.free if usual.LABEL.fullmatch(fold(name))]
        choices += [[name] for name in singles if name not in in_series]
        choices = [one for one in choices if not {*one} <= {*self.cells.partitions}] or choices
        if len(choices) > 1:  # beside a likelier name, these mean a file's path and a coordinate
            choices = [choice for choice in choices if fold(choice[0]) not in ("path", "y")]
        if len(choices) > 1 and self.origin.labelled:
            raise self._ask("is the label", "--label-column", [choice[0] for choice in choices])
        return choices[0] if choices else []

    def _candidates(self) -> list[str]:
        """Return the free columns that may be labels or features: not ids, nor those of --where."""
        names = (name for name in self._own() if not usual.ID.fullmatch(fold(name)))
        return [name for name in names if fold(name) not in self.conditions]

    def _words(self) -> list[str]:
        """Return the free columns that hold words: not numbers, verdicts or nothing at all."""
        return [
            name
            for name in self._candidates()
            if is_text(column := self._column(name))
            and not (holds_numbers(column) or where.holds_verdicts(column))
            and trimmed(column).null_count < len(column)
        ]

    def _numbers(self) -> list[str]:
        return [name for name in self._candidates() if holds_numbers(self._column(name))]

    def _are_levels(self, levels: list[str]) -> bool:
        """Tell whether each of these columns divides the one before."""
        counts = {name: self._distinct(name) for name in levels}
        pairs = pairwise(levels)
        nested = all(self._distinct(*pair) <= _SHARED_NAMES * counts[pair[1]] for pair in pairs)
        # A column of one value, such as a remark, lies above any other without being a level.
        rows = len(self.cells.lines)
        return nested and (len(levels) == 1 or all(1 < count < rows for count in counts.values()))

    def _labels_by_content(self, has_features: bool) -> list[str]:
        """Find the columns of repeated words, if they are the levels of a tree."""
        words = self._words()
        others = [name for name in words if not usual.TEXT.fullmatch(fold(name))]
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
        words = [name for name in self._words() if not usual.TEXT.fullmatch(fold(name))]
        above = [name for name in words if self._distinct(name, label) <= _SHARED_NAMES * classes]
        levels = sorted(above, key=self._distinct)
        is_tree = len(levels) > 1 and self._are_levels(levels)
        return levels if is_tree and _SHARED_NAMES * self._distinct(*levels) >= classes else []

    def _features(self, labels: list[str]) -> tuple[list[str], list[str]]:
        """Guess the columns of text or those of numbers, or ask if there are both."""

        def useful(names: list[str]) -> list[str]:
            return [name for name in names if not any(usual.describes(name, one) for one in labels)]

        named, words = useful(self._like(usual.TEXT)), useful(self._words())
        texts = named or words
        numbers = [name for name in self._numbers() if name not in texts]
        if not (texts or numbers):  # then it is all that there is to go by
            texts = named = self._like(usual.TEXT)
        # Text wins over a few numbers if its name or its prose says so. Otherwise, ask.
        if texts and len(numbers) <= _FEW_NUMBER_COLUMNS and (named or len(texts) == 1):
            if named or not numbers or self._is_prose(texts[0]):
                return texts, []
        elif numbers and not texts:
            if weight := [name for name in numbers if fold(name) == "weight"]:
                raise InputError(
                    f"Column '{weight[0]}' of {self.origin} may weigh rows or be a feature. "
                    f"Pass --weight-column {weight[0]}, or --number-column '*'."
                )
            return [], numbers
        flags = "--text-column or --number-column; both may be repeated"
        empty = [name for name in self._own() if not self._text(name).is_valid().true_count]
        if empty and not (texts or numbers):
            raise InputError(
                f"{self.origin} has no features, since {listing(empty)} is empty in its first "
                f"{len(self.cells.lines):,} rows. Fill it in, or choose with {flags}."
            )
        raise self._ask("holds the features", flags)

    def _is_prose(self, name: str) -> bool:
        cells = self._text(name).drop_null()
        return 2 * pc.match_substring(cells, " ").true_count > len(cells)

    def _check_verdicts(self) -> None:
        """Stop at a rejected row, if a free column says which labels were accepted."""
        known = self.conditions | {*map(fold, self.cells.declared.get("label_columns", []))}
        for name in self.free:
            is_known = usual.LABEL.fullmatch(fold(name)) or fold(name) in known
            if not is_known and where.holds_verdicts(self._column(name)):
                where.require_accepted(self.cells, name)


def _check_text(cells: Cells, name: str) -> None:
    """Stop at a column that was taken for text, if most of its cells hold objects."""
    first = cells.column(name, "--text-column")[:SAMPLE_CELLS].drop_null()
    objects = sum(bool(field_names(name, first[row : row + 1])) for row in range(len(first)))
    if 2 * objects > len(first):
        raise InputError(
            f"Column '{name}' of {cells.origin} holds objects. Name the text among "
            f"{listing(field_names(name, first), 6)} with --text-column, or pass "
            f"--text-column {name} to read all their keys and values as text."
        )


def _check_label_header(cells: Cells, top: str) -> None:
    """Stop where the name of the label's column is also one of its labels."""
    doubtful = cells.origin.has_header_row and not usual.is_familiar(fold(top))
    if doubtful and pc.equal(trimmed(cells.text(top, "--label-column")), top).true_count:
        raise InputError(
            f"{cells.origin} seems to have no header: '{top}' heads a column and is a label "
            f"in it. Add a first line that names the columns, or {BY_NUMBER}"
        )


def _check_header(cells: Cells, labels: list[str], texts: list[str], numbers: list[str]) -> None:
    """Stop at a header that looks like a row, though its label is in no other row."""
    like_cells = (
        any(re.search(r"\w\s*[>/]\s*\w", name) for name in labels)
        or any(len(name.split()) > 3 for name in texts)
        or any(re.fullmatch(r"-?\d+[.,]\d+", name) for name in numbers)
    )
    if like_cells and (hint := cells.header_hint()):
        raise InputError(
            f"The first row of {cells.origin} looks like the others.{hint} If it has one, "
            "name the --label-column."
        )


def _check_levels(cells: Cells, labels: list[str]) -> None:
    """Stop at label columns that hold 0 and 1, or in which an empty cell means "as above"."""
    given = cells.origin.settings
    columns = map(cells.get, labels)
    if len(labels) > 1 and given.label_lists != "path" and all(map(holds_indicators, columns)):
        raise InputError(
            f"The columns {listing(labels)} of {cells.origin} hold 0 and 1. {_INDICATORS}. "
            "If they are the levels of one label, pass --label-lists path."
        )
    if not (given.fill_levels or given.keep_unlabelled or given.label_lists == "set"):
        refuse_blocks(cells, labels)
