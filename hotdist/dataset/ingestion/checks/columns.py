"""Signs that a table's column holds the label, or a level above it."""

import logging
import re
from collections import defaultdict
from collections.abc import Sequence

from hotdist.dataset.ingestion.checks import MANY
from hotdist.io.label_text import infer_separator
from hotdist.io.planning import Plan
from hotdist.io.readers import read_cells
from hotdist.io.records import NEXT_LEVEL
from hotdist.io.tables.cells import Cells
from hotdist.io.tables.names import is_above

logger = logging.getLogger(__name__)

SAMPLE_ROWS = 5_000
SAMPLE_CELLS = 100_000
_MORE_PIECES = 4  # are sampled if the first holds one class, as where files are named by label


def check_columns(plan: Plan, labels_were_named: bool) -> None:
    settings = plan.settings
    features = settings.text_columns + settings.number_columns + settings.category_columns
    if not (plan.sample and settings.label_columns):
        return
    unused = (
        plan.unused_columns[:MANY] * (len(settings.label_columns) > 1) * (not labels_were_named)
    )
    names = [*dict.fromkeys(features + settings.label_columns + unused)]
    columns: dict[str, list[str]] = defaultdict(list)
    _add_sample(columns, plan.sample, names)
    if len({*columns[settings.label_columns[-1]]}) < 2 and len(features) > 1:
        for piece in plan.pieces[: 0 : -1 - len(plan.pieces) // _MORE_PIECES]:
            if cells := next(read_cells(piece), None):
                _add_sample(columns, cells, names)
    levels = [columns[name] for name in settings.label_columns]
    labels = ["".join(names) and NEXT_LEVEL.join(names) for names in zip(*levels, strict=True)]
    separator = settings.label_separator or infer_separator({*labels}) or NEXT_LEVEL
    parts = {
        one: {*map(_words, one.replace(separator, NEXT_LEVEL).split(NEXT_LEVEL))}
        for one in {*labels}
    }
    for name in features:
        pairs = [pair for pair in zip(columns[name], labels, strict=True) if pair[1]]
        if _spells_out(pairs, parts) or (len(features) > 1 and _gives_away(pairs)):
            logger.warning(
                "Column %r gives the label away, so the model would look far better than it is. "
                "Unless new rows will have it too, name the other features with --text-column or "
                "--number-column.",
                name,
            )
    for name in unused:
        if len(labels) >= MANY and is_above(columns[name], levels[0]):
            logger.warning(
                "Column %r is not used, though it groups the top nodes. If it is a level, pass "
                "--label-column for it and for each level below.",
                name,
            )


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
    decides = len({*pairs}) <= 1.05 * values
    renames = len(pairs) - values >= max(3, len(pairs) / 10) and values <= 1.05 * classes
    divides = len(pairs) >= max(MANY, 4 * values) and values >= classes
    quotes = sum(len(label) > 3 and label in value for value, label in pairs)
    is_quoted = quotes >= max(MANY, 0.95 * len(pairs))
    return classes > 1 and (is_quoted or (decides and (renames or divides)))
