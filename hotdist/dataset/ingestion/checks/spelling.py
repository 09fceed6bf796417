"""Signs that label cells hold more than one label's name."""

import logging
import re
from collections import Counter
from collections.abc import Collection, Sequence

from hotdist.dataset.ingestion.checks import SAMPLE_LABELS, misread
from hotdist.errors import InputError
from hotdist.io.label_text import NO_SEPARATOR, shown, split_id
from hotdist.io.records import NEXT_LEVEL

logger = logging.getLogger(__name__)

_JOINING = (*"|;,#+^~\n\t", " & ", " and ", " ")
_LEAST_JOINED_BY_WORDS = 3  # `Home & Garden` may well stand beside `Home` and `Garden`
# Not the dot or the underscore, which are too common in flat names.
_BETWEEN_LEVELS = ("::", "--", "__", *"|\\;^~")
_ALSO_IN_NAMES = (" - ", ":")
_SERIALISED = re.compile(
    r"""(\w+\(|[\[{]).*,.*[\]})]|[\[{]\s*["'].*|.*["']\s*[\]}]"""  # R, Spark, SQL; or cut off
    r"""|b'.*'|a:\d+:\{.*|<.+><.+>"""  # Python's bytes, PHP, Stack Exchange
)


def check_spelling(labels: Collection[str], separator: str | None) -> None:
    """Look at labels that are about to become a tree."""
    labels = _sample(labels)
    serialised = [label for label in labels if _SERIALISED.fullmatch(label.strip())]
    if serialised and 4 * len(serialised) >= len(labels):
        raise misread(
            f"Labels such as {shown((serialised[0],))} look like a program's lists or values, but "
            "are neither JSON nor Python lists. Write them as JSON, or as plain names with "
            "--label-delimiter."
        )
    if advice := delimiter_advice(labels, separator):
        raise misread(advice)
    if not separator and (advice := separator_advice(labels)):
        raise InputError(
            f"{advice} If they are several labels, pass the mark as --label-delimiter. If they are "
            "plain names, pass --label-separator none."
        )
    if not separator and (advice := separator_advice(labels, _ALSO_IN_NAMES)):
        logger.warning("%s Either way, each is a class of its own.", advice)
    if separator not in (None, NO_SEPARATOR) and _start_with_ids(labels, str(separator)):
        raise misread(
            f"Labels such as {shown((labels[0],))} start with an id, so each would have a top node "
            "of its own. Give the list of them as --taxonomy."
        )


def delimiter_advice(labels: Collection[str], separator: str | None) -> str:
    mark, joined = _joined_labels(_sample(labels), separator)
    return _advice(mark, joined[0]) if joined else ""


def separator_advice(names: Collection[str], marks: Sequence[str] = _BETWEEN_LEVELS) -> str:
    """Find a mark that would make most of these flat names the paths of a tree."""
    for mark in marks:
        paths = [name for name in names if mark in name and NEXT_LEVEL not in name]
        tops = {path.partition(mark)[0] for path in paths}
        if 2 * len(paths) > len(names) and 1 < len(tops) < len(paths):
            return (
                f"Names such as {shown((paths[0],))} look like paths. If they are, pass "
                f"--label-separator={_for_a_shell(mark)}."
            )
    return ""


def _sample(labels: Collection[str]) -> list[str]:
    return [label for label in list(labels)[:: 1 + len(labels) // SAMPLE_LABELS] if label.strip()]


def _start_with_ids(labels: list[str], separator: str) -> bool:
    tops = [split_id(top) for top in {label.partition(separator)[0] for label in labels}]
    return all(tops) and 2 * len({top[1].strip() for top in tops if top}) <= len(tops) > 2


def _joined_labels(labels: list[str], separator: str | None) -> tuple[str, list[str]]:
    """Return the mark that seems to join several labels in a cell, and the cells that do."""

    def top(label: str) -> str:
        return (label.split(separator)[0] if separator else label).strip()

    spaced = any(f" {separator} " in label for label in labels)
    for mark in _JOINING[: -1 if spaced else None]:
        if mark in (separator or "") or not any(mark in label for label in labels):
            continue
        tops = {label: [*map(top, filter(str.strip, label.split(mark)))] for label in labels}
        marked = [one for one, names in tops.items() if len(names) > 1 and NEXT_LEVEL not in one]
        firsts = {names[0] for names in tops.values() if names}
        cells = Counter(name for names in tops.values() for name in {*names})
        pairs = Counter(tuple(names[:2]) for names in tops.values())
        # The first part is not always followed by the same, and later ones start labels too.
        joined = [
            label
            for label in marked
            if cells[tops[label][0]] > pairs[tuple(tops[label][:2])]
            and not firsts.isdisjoint(tops[label][1:])
        ]
        least = 1
        if " " in mark:  # words recur in ordinary names too, as in `very good` and `very bad`
            anywhere = firsts & {names[-1] for names in tops.values() if names}
            joined = [label for label in joined if anywhere.issuperset(tops[label])]
            if any(name[:1].isalpha() and not re.search(r"[\d:]", name) for name in anywhere):
                least = _LEAST_JOINED_BY_WORDS
        if len(joined) >= max(least, len(marked) / 2):
            return mark, joined
    return "", []


def _advice(mark: str, example: str) -> str:
    return (
        f"Labels such as {shown((example,))} look like several labels in one cell. If they are, "
        f"pass --label-delimiter {_for_a_shell(mark)}, with --multi-path keep, split or drop."
    )


def _for_a_shell(mark: str) -> str:
    return f"'{mark}'" if mark.isprintable() else f"${mark!r}"
