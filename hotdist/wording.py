"""Phrases that many messages share."""

from collections.abc import Iterable
from difflib import get_close_matches


def counted(number: int, noun: str, plural: str | None = None) -> str:
    """Return a number with its noun, such as "1 row" or "2,500 rows"."""
    if number == 1:
        return f"1 {noun}"
    return f"{number:,} {plural or noun + 's'}"


def listed(names: Iterable[object], most: int = 6, total: int | None = None) -> str:
    """Return the first names, and how many more there are: "a, b and 7 more".

    `total` is their full number, where `names` holds only some of them.
    """
    texts = [str(name) for name in names]
    shown = texts[:most]
    more = (total or len(texts)) - len(shown)
    if more > 0:
        return f"{', '.join(shown)} and {more:,} more"
    return ", ".join(shown)


def did_you_mean(typed: str, known: Iterable[str]) -> str:
    """Return a sentence with the known names nearest to `typed`, or nothing if none is near."""
    by_folded = {name.casefold(): name for name in known}
    nearest = get_close_matches(typed.casefold(), by_folded, n=3, cutoff=0.6)
    if not nearest:
        return ""
    return f" Did you mean {' or '.join(repr(by_folded[name]) for name in nearest)}?"
