"""Signs that a table's column holds the label, a level above it, or a verdict on it."""

import logging
import math
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from enum import Enum, auto

from hotdist.dataset.ingestion.label_checks import MANY
from hotdist.errors import InputError
from hotdist.io.conventions import fold
from hotdist.io.label_text import infer_separator
from hotdist.io.planning import Plan
from hotdist.io.readers import read_cells
from hotdist.io.records import NEXT_LEVEL
from hotdist.io.tables.cells import Cells
from hotdist.io.tables.names import ID, is_above, listing
from hotdist.io.tables.where import holds_verdicts, require_accepted, wanted_values
from hotdist.settings.ingest import ReadSettings

logger = logging.getLogger(__name__)

SAMPLE_ROWS = 5_000
SAMPLE_CELLS = 100_000
_MORE_PIECES = 4  # are sampled if the first holds one class, as where files are named by label
_VALUES_PER_CLASS = 3  # a column with more is a text that is often repeated
_ABOUT_LABELS = re.compile("categor|label|class|topic")
_OWN_TEXTS = ("text", "title", "name", "product_name", "product_title", "job_title")
_WORD = re.compile(r"[^\W\d]{3}")

Columns = Mapping[str, list[str]]


class _Sign(Enum):
    """How a column's values give the label away. The last two may be the rows' own text."""

    SPELLS = auto()  # they are its names, or its path
    RENAMES = auto()  # each label has one
    DIVIDES = auto()  # each label has a few
    QUOTES = auto()  # they contain it


def check_columns(plan: Plan, given: ReadSettings) -> list[str]:
    """Return the inferred feature columns that give the label away, to be left out."""
    settings = plan.settings
    if not plan.sample:
        return []
    _check_later_verdicts(plan, plan.sample)
    if not settings.label_columns:
        return []
    features = settings.text_columns + settings.number_columns + settings.category_columns
    unused = plan.unused_columns[:MANY]
    columns = _sample_columns(plan, plan.sample, features + settings.label_columns + unused)
    levels = [columns[name] for name in settings.label_columns]
    labels = ["".join(names) and NEXT_LEVEL.join(names) for names in zip(*levels, strict=True)]
    if len(levels) > 1 and len(labels) >= MANY and not given.label_columns:
        for name in unused:
            if name not in wanted_values(settings.where) and is_above(columns[name], levels[0]):
                raise InputError(
                    f"Column {name!r} groups the top nodes, and may be a level above "
                    f"{listing(settings.label_columns)}. Pass --label-column for each level, top "
                    "first."
                )
    separator = settings.label_separator or infer_separator({*labels}) or NEXT_LEVEL
    signs = {name: _sign(name, columns[name], labels, separator) for name in features}
    leaks = [name for name in features if signs[name] in (_Sign.SPELLS, _Sign.RENAMES)]
    may_choose = not given.feature_columns and len(leaks) < len(features)
    if not (given.feature_columns or may_choose):
        _check_unused_texts(leaks, unused, columns)
    left_out = leaks if may_choose else []
    used = [name for name in features if name not in left_out]
    for name in used:
        # A lone text that is often repeated decides its label too, and is ordinary.
        if signs[name] is None or (len(used) == 1 and signs[name] is not _Sign.SPELLS):
            continue
        if may_choose and signs[name] is _Sign.DIVIDES:
            raise InputError(
                f"Column {name!r} has few values, which decide the label. Name the features "
                f"among {listing(features)} with --text-column or --number-column, and leave it "
                "out unless new rows will have it."
            )
        logger.warning(
            "Column %r gives the label away, so the measured error will hold only for new rows "
            "that have it too.", name,
        )  # fmt: skip
    return left_out


def _check_later_verdicts(plan: Plan, sample: Cells) -> None:
    """Look for a rejected row beyond the first rows, if those were all accepted."""
    conditions = {*map(fold, wanted_values(plan.settings.where))}
    for name in plan.unused_columns:
        if fold(name) not in conditions and holds_verdicts(sample.get(name)):
            for piece in plan.pieces:
                for cells in read_cells(replace(piece, carried=(name,))):
                    if cells.find(name):
                        require_accepted(cells, name)


def _check_unused_texts(leaks: list[str], unused: list[str], columns: Columns) -> None:
    """Where every feature gives the label away, stop if another column may be the true text."""
    for name in unused if leaks else ():
        values = {*columns[name]}
        has_words = 2 * sum(bool(_WORD.search(value)) for value in values) > len(values)
        if (
            has_words
            and not ID.fullmatch(fold(name))
            and len(values) > 2 * len({*columns[leaks[0]]})
        ):
            raise InputError(
                f"Column {leaks[0]!r} gives the label away, and {name!r} may be the text. Name "
                "the one that new rows will have with --text-column."
            )


def _sample_columns(plan: Plan, sample: Cells, names: list[str]) -> Columns:
    names = [*dict.fromkeys(names)]
    columns: dict[str, list[str]] = defaultdict(list)
    _add_sample(columns, sample, names)
    if len({*columns[plan.settings.label_columns[-1]]}) < 2:
        for piece in plan.pieces[: 0 : -1 - len(plan.pieces) // _MORE_PIECES]:
            if cells := next(read_cells(piece), None):
                _add_sample(columns, cells, names)
    return columns


def _sign(name: str, values: list[str], labels: list[str], separator: str) -> _Sign | None:
    labelled = [pair for pair in zip(values, labels, strict=True) if pair[1]]
    pairs = [pair for pair in labelled if pair[0]]
    classes = {label for _, label in pairs}
    if 4 * len(pairs) < len(labelled):
        return None
    levels = {label: label.replace(separator, NEXT_LEVEL).split(NEXT_LEVEL) for label in classes}
    if _spells_out(pairs, {label: {*map(_words, names)} for label, names in levels.items()}):
        return _Sign.SPELLS
    if len(classes) < 2:
        return None
    if _values_per_class(pairs) <= 1.05:
        return _Sign.RENAMES
    quoted = sum(len(label) > 3 and label in value for value, label in pairs)
    is_quoted = quoted >= max(MANY, 0.95 * len(pairs))
    # A title may well name its category, but not by a whole path, or in a column named for it.
    if is_quoted and (max(map(len, levels.values())) > 1 or _ABOUT_LABELS.search(fold(name))):
        return _Sign.SPELLS
    templates = [(re.sub(r"\d+", "", value), label) for value, label in pairs]
    if fold(name) not in _OWN_TEXTS and _values_per_class(templates) <= 1.05:
        return _Sign.RENAMES
    if _values_per_class(pairs) <= _VALUES_PER_CLASS:
        is_repeated = len(pairs) >= max(MANY, 4 * len({value for value, _ in pairs}))
        if is_repeated:
            return _Sign.RENAMES if _ABOUT_LABELS.search(fold(name)) else _Sign.DIVIDES
    return _Sign.QUOTES if is_quoted else None


def _add_sample(columns: dict[str, list[str]], cells: Cells, names: Sequence[str]) -> None:
    rows = len(cells.lines)
    step = 1 + rows * len(names) // SAMPLE_CELLS + rows // SAMPLE_ROWS
    for name in names:
        column = cells.get(name)
        values = (
            [None] * len(range(0, rows, step)) if column is None else column[::step].to_pylist()
        )
        columns[name] += ("" if value is None else str(value).strip() for value in values)


def _words(name: str) -> str:
    return re.sub(r"[\W_]+", "", name).casefold()


def _spells_out(pairs: Sequence[tuple[str, str]], parts: dict[str, set[str]]) -> bool:
    """Whether nearly every value is one of its label's names, or a path or URL that has one."""
    misses = len(pairs) // 20
    for value, label in pairs:
        names = {*map(_words, re.split("[/>]", value[:300]))} & parts[label]
        if not any(len(name) > 2 for name in names) and (misses := misses - 1) < 0:
            return False
    return len(pairs) >= MANY


def _values_per_class(pairs: Sequence[tuple[str, str]]) -> float:
    """Count a class's values. It is infinite unless the values recur, and decide the label."""
    values, classes = {value for value, _ in pairs}, Counter(label for _, label in pairs)
    recur = len(pairs) - len(values) >= max(3, len(pairs) / 10)
    # A few labels may go against their values, such as those corrected since.
    right = {value: rows for (value, _), rows in reversed(Counter(pairs).most_common())}
    decide = 20 * (len(pairs) - sum(right.values())) <= len(pairs) - max(classes.values())
    return len(values) / len(classes) if recur and decide else math.inf
