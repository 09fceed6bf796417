"""A tree from the prefixes of flat codes, such as 11, 111 and 1111."""

import re
from collections.abc import Iterable

from hotdist.errors import InputError
from hotdist.taxonomy import MAX_DEPTH, NodePath, Taxonomy


def by_prefixes(codes: Taxonomy, which: str) -> Taxonomy:
    """Put each code under its prefixes.

    `which` gives their lengths, or the mark that follows each, or is `listed` for those that are
    codes themselves.
    """
    if codes.depths.max() > 1:
        raise InputError(
            f"--code-prefixes is for flat codes, and {codes.names[-1]!r} is in a tree already. "
            "Leave it out, or pass --label-separator none."
        )
    known = {code: code for code in codes.parts}  # each prefix that a code stands for
    for code in codes.parts:  # NAICS has sectors such as 31-33
        if span := re.fullmatch(r"([1-9]\d)-([1-9]\d)", code):
            known = {str(one): code for one in range(int(span[1]), int(span[2]) + 1)} | known
    if which == "listed":
        _refuse_counting(known)

    def lengths(code: str) -> Iterable[int]:
        if which == "listed":
            return (end for end in range(1, min(len(code), MAX_DEPTH)) if code[:end] in known)
        if which[0].isdigit():
            return sorted({end for end in map(int, which.split(",")) if end < len(code)})
        return (end for end in range(1, len(code)) if code[end] == which)

    # Codes of one width, as in UNSPSC, list the group 10 as 10000000.
    width, *other_widths = {*map(len, codes.parts[1:])} or {0}
    prefixes = {code[:end] for code in codes.parts[1:] for end in lengths(code)}
    padded = {prefix: prefix.ljust(width, "0") for prefix in prefixes}
    code_of = known if other_widths or not known.keys() >= {*padded.values()} else padded

    def path(code: str) -> NodePath:
        above = [*dict.fromkeys(code_of.get(code[:end], code[:end]) for end in lengths(code))]
        if code in above:  # a padded prefix may be the code itself
            above = above[: above.index(code)]
        return (*above, code)

    tree = codes.with_paths({at: path(code) for at, code in enumerate(codes.parts) if at})
    if tree.depths.max() == 1:
        raise InputError(
            f"--code-prefixes {which} finds no prefix of codes such as {codes.parts[-1]!r}. Give "
            "the lengths of the prefixes, as in --code-prefixes 2,4."
        )
    return tree


def _refuse_counting(known: dict[str, str]) -> None:
    """Stop at an outline that counts 1.8, 1.9, 1.10, where the last is no child of 1.1."""
    for code in known:
        match = re.fullmatch(r"(.+([.-]))10", code)
        if match and all(f"{match[1]}{digit}" in known for digit in range(1, 10)):
            raise InputError(
                f"--code-prefixes listed would put {code!r} under {code[:-1]!r}. Pass "
                f"--code-prefixes '{match[2]}' if that mark ends each level, or give lengths."
            )
