"""Signs that a table's column holds the label, a level above it, or a verdict on it."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from hotdist.dataset.ingestion.checks import MANY
from hotdist.errors import InputError
from hotdist.io.label_text import infer_separator
from hotdist.io.planning import Plan
from hotdist.io.readers import read_cells
from hotdist.io.records import NEXT_LEVEL
from hotdist.io.tables.cells import Cells, fold
from hotdist.io.tables.names import is_above, listing
from hotdist.io.tables.where import holds_verdicts, refuse_rejected_rows, wanted_values
from hotdist.settings.ingest import ReadSettings

logger = logging.getLogger(__name__)

SAMPLE_ROWS = 5_000
SAMPLE_CELLS = 100_000
_MORE_PIECES = 4  # are sampled if the first holds one class, as where files are named by label
_VALUES_PER_CLASS = 5  # a column with more may be a text that is often repeated
_PROSE = re.compile(r"[^\W\d] +[^\W\d]")

Columns = Mapping[str, list[str]]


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
        _check_higher_levels({name: columns[name] for name in unused}, levels[0], settings)
    separator = settings.label_separator or infer_separator({*labels}) or NEXT_LEVEL
    spelt, leaks = _leaks({name: columns[name] for name in features}, labels, separator)
    if given.feature_columns or len(leaks) == len(features):
        if not given.feature_columns:
            _check_unused_texts(leaks, unused, columns)
        # A lone text that is often repeated decides its label too, and is ordinary.
        for name in leaks if len(features) > 1 else spelt:
            logger.warning(
                "Column %r gives the label away, so the measured error will hold only for new rows "
                "that have it too.", name,
            )  # fmt: skip
        return []
    for name in leaks:
        if len({*columns[name]}) > _VALUES_PER_CLASS * len({*labels}) and _repeats(columns[name]):
            raise InputError(
                f"Column {name!r} has few values, which give the label away. Name the features "
                f"among {listing(features)} with --text-column or --number-column, and leave it "
                "out unless new rows will have it."
            )
    return leaks


def _check_later_verdicts(plan: Plan, sample: Cells) -> None:
    """Look for a rejected row beyond the first rows, if those were all accepted."""
    conditions = {*map(fold, wanted_values(plan.settings.where))}
    for name in plan.unused_columns:
        if fold(name) not in conditions and holds_verdicts(sample.get(name)):
            for piece in plan.pieces:
                for cells in read_cells(replace(piece, carried=(name,))):
                    if cells.find(name):
                        refuse_rejected_rows(piece, cells, name)


def _check_higher_levels(unused: Columns, tops: list[str], settings: ReadSettings) -> None:
    for name, values in unused.items():
        if name not in wanted_values(settings.where) and is_above(values, tops):
            raise InputError(
                f"Column {name!r} groups the top nodes, and may be a level above "
                f"{listing(settings.label_columns)}. Pass --label-column for each level, top first."
            )


def _check_unused_texts(leaks: list[str], unused: list[str], columns: Columns) -> None:
    """Where every feature gives the label away, stop if another column may be the true text."""
    for name in unused if leaks else ():
        values = {*columns[name]}
        is_prose = 2 * sum(bool(_PROSE.search(value)) for value in values) > len(values)
        if is_prose and len(values) > 2 * len({*columns[leaks[0]]}):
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


def _leaks(features: Columns, labels: list[str], separator: str) -> tuple[list[str], list[str]]:
    """Return the columns that spell out the label, and all that give it away."""
    parts = {
        one: {*map(_words, one.replace(separator, NEXT_LEVEL).split(NEXT_LEVEL))}
        for one in {*labels}
    }
    spelt, leaks = [], []
    for name, values in features.items():
        labelled = [pair for pair in zip(values, labels, strict=True) if pair[1]]
        pairs = [pair for pair in labelled if pair[0]]
        if 4 * len(pairs) < len(labelled):
            continue
        if _spells_out(pairs, parts):
            spelt.append(name)
        if name in spelt or _gives_away(pairs):
            leaks.append(name)
    return spelt, leaks


def _repeats(values: Sequence[str]) -> bool:
    return len(values) >= 4 * len({*values})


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


def _gives_away(pairs: Sequence[tuple[str, str]]) -> bool:
    """Whether the values rename the labels, divide them into a few more classes, or quote them."""
    values, classes = (len({pair[side] for pair in pairs}) for side in (0, 1))
    decides = len({*pairs}) <= 1.05 * values or _decides_most(pairs)
    renames = len(pairs) - values >= max(3, len(pairs) / 10) and values <= 1.05 * classes
    divides = len(pairs) >= max(MANY, 4 * values) and values >= classes
    quotes = sum(len(label) > 3 and label in value for value, label in pairs)
    is_quoted = quotes >= max(MANY, 0.95 * len(pairs))
    return classes > 1 and (is_quoted or (decides and (renames or divides)))


def _decides_most(pairs: Sequence[tuple[str, str]]) -> bool:
    """Tell whether the values decide all but a few labels, such as those corrected since."""
    right = {value: rows for (value, _), rows in reversed(Counter(pairs).most_common())}
    commonest = max(Counter(label for _, label in pairs).values())
    return 20 * (len(pairs) - sum(right.values())) <= len(pairs) - commonest
