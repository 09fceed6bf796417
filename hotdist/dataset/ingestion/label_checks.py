"""Signs that labels, or their tree, are not read as the user meant. Each names its remedy.

A sign that rows would get the wrong labels stops the ingest. Thresholds are set so that real
corpora pass.
"""

import html
import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import islice

import numpy as np

from hotdist.errors import InputError
from hotdist.io.label_text import NO_SEPARATOR, is_missing_word, shown, split_id
from hotdist.io.records import NEXT_LEVEL
from hotdist.taxonomy import NodePath, Taxonomy, plain_number

logger = logging.getLogger(__name__)

MANY = 20  # labels or rows: with fewer, a strange shape is chance, or a user's first try
SAMPLE_LABELS = 50_000
_JOINING = (*"|;,#+^~\n\t", " & ", " and ", " ")
_LEAST_JOINED_BY_WORDS = 3  # `Home & Garden` may well stand beside `Home` and `Garden`
# Not the dot or the underscore, which are too common in flat names.
_BETWEEN_LEVELS = ("::", "--", "__", *"|\\;^~")
_ALSO_IN_NAMES = (" - ", ":")
_SERIALISED = re.compile(
    r"""(\w+\(|[\[{]).*,.*[\]})]|[\[{]\s*["'].*|.*["']\s*[\]}]"""  # R, Spark, SQL; or cut off
    r"""|b'.*'|a:\d+:\{.*|<.+><.+>"""  # Python's bytes, PHP, Stack Exchange
)
_AS_SETS = (
    "If they are sets, pass their mark as --label-delimiter, or --label-lists set. If they are "
    "paths, pass --label-lists path."
)
_ORDINARY_WORDS = ("none", "nil", "blank", "missing")  # these also name real classes
_LIKE_CODES = re.compile(r"(?i)na|[-–—?.]+")  # and so do these, among other codes
_PLAIN_MARKS = str.maketrans("‘’ʼ`“”‐‑‒–—−", "''''\"\"------")
_PAIRS_LISTED = 10


def misread(advice: str) -> InputError:
    return InputError(f"{advice} To go on as it is, pass --no-checks.")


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
    if not joined:
        return ""
    return (
        f"Labels such as {shown((joined[0],))} look like several labels in one cell. If they are, "
        f"pass --label-delimiter {_for_a_shell(mark)}, with --multi-path keep, split or drop."
    )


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


def _for_a_shell(mark: str) -> str:
    return f"'{mark}'" if mark.isprintable() else f"${mark!r}"


def check_given_tree(tree: Taxonomy) -> None:
    """Look at a taxonomy before any label is sought in it, since it may be why none is found."""
    tops, depth = _tops(tree), int(tree.depths.max())
    if (depth == 1 and len(tops) > 2) or _groups_little(tree):
        flat = (
            f"The taxonomy groups almost nothing: {len(tops):,} top nodes, such as {tops[-1]!r}, "
            f"and {tree.is_leaf.sum():,} leaves."
        )
        if advice := separator_advice(tops):
            raise misread(f"{flat} {advice}")
        if _are_nested_codes(tops):
            raise misread(f"{flat} If each code extends its parent's, pass --code-prefixes listed.")
        logger.warning("%s If it names each node's parent, see --taxonomy-columns.", flat)
    if depth == 2:
        counts = Counter(tree.parts)
        parents = [name for name in _tops_again(tree) if not tree.is_leaf[tree.index[name,]]]
        again = [name for name in parents if counts[name] == 2]  # an edge's child has one parent
        if 4 * len(again) >= len(tops):
            raise misread(
                f"{again[0]!r} is both a top node and a child in the taxonomy. If its lines are "
                "edges and not paths, write them as a table of parent,child."
            )


def check_listed_paths(tree: Taxonomy) -> None:
    """Look at a tree that was made of lists, when nobody said that they are paths."""
    first = 1 + len(_tops(tree))
    lower = tree.parts[first:]
    at_depths = {*zip(lower, tree.depths[first:].tolist(), strict=True)}
    # Names that each keep to one level, as in Men > Shoes and Women > Shoes, are no sign of sets.
    if len(lower) >= max(MANY, 2 * len({*lower})) and len(at_depths) > 1.25 * len({*lower}):
        ((commonest, _),) = Counter(lower).most_common(1)
        raise InputError(
            f"If the lists of labels are paths, names such as {commonest!r} stand under several "
            "parents. Say what they are with --label-lists path or --label-lists set."
        )


def check_unordered(tree: Taxonomy) -> None:
    """Look for sets of labels that were read as paths."""
    # Positional codes such as 2/1/3 reuse their few names at every level.
    if max(map(len, tree.parts)) > 2 and (pair := _reordered(tree)):
        raise InputError(
            f"{shown(pair[0])} and {shown(pair[1])} have the same names in another order, as sets "
            f"of labels do. {_AS_SETS}"
        )
    if 2 * len(again := _tops_again(tree)) > len(_tops(tree)) > 2:
        raise InputError(
            f"Most top nodes, such as {again[0]!r}, also stand under other nodes, as in sets of "
            f"labels. {_AS_SETS}"
        )


def check_shape(tree: Taxonomy, rows: int, classes: int, column_is_guessed: bool) -> None:
    """Look at the size of a tree that training rows make."""
    if rows >= MANY and classes >= 0.9 * rows:
        too_many = f"There are {classes:,} classes for {rows:,} rows, too many to learn."
        if column_is_guessed and classes == rows:  # a small sample of a large tree comes close
            raise InputError(f"{too_many} Name the label with --label-column.")
        logger.warning("%s", too_many)
    # Under either of these shapes, every label is still a class of its own.
    depth = int(tree.depths.max())
    if depth > 1 and _groups_little(tree):
        logger.warning(
            "The tree groups almost nothing: %s top nodes, %s leaves. If %r is one name, pass "
            "--label-separator none.",
            f"{len(_tops(tree)):,}", f"{tree.is_leaf.sum():,}", tree.name(len(tree) - 1),
        )  # fmt: skip
    if depth >= 8 and depth > rows / 2:
        logger.warning(
            "The tree has %d levels for %s rows. Check --format and --label-separator.",
            depth, f"{rows:,}",
        )  # fmt: skip


def check_missing_words(tree: Taxonomy, used: np.ndarray) -> None:
    """Stop at a class that is named as programs write an empty cell."""
    counts = Counter(tree.parts[node] for node in used)
    two_levels = map(tree.name, used[tree.depths[used] == 2][:SAMPLE_LABELS])  # as N/A has
    words = sorted(filter(is_missing_word, {*counts, *two_levels}))
    codes = sum(len(name) <= 3 or (len(name) <= 5 and name.isupper()) for name in counts)

    def may_be_a_name(word: str) -> bool:
        if _LIKE_CODES.fullmatch(word):
            return 2 * codes > len(counts) + 1
        fills_levels = word == "None" and counts[word] > 1  # as Python writes an empty one
        return word.lower() in _ORDINARY_WORDS and not fills_levels

    if not all(map(may_be_a_name, words)):
        raise misread(_missing_advice([word for word in words if not may_be_a_name(word)]))
    tops = {*_tops(tree)}
    if {"-1", "2"} <= tops and "-2" not in tops:  # beside classes that count from 0 or 1
        words.append("-1")
    if words:
        logger.warning("%s", _missing_advice(words))


def check_alike(tree: Taxonomy, used: np.ndarray) -> None:
    """Stop at siblings that are one name in two spellings."""
    first: dict[tuple[int, str], int] = {}
    names, numbers = [], []
    for node in used.tolist():
        plain = unicodedata.normalize("NFKC", html.unescape(tree.parts[node]))
        plain = plain_number(plain.translate(_PLAIN_MARKS).casefold().rstrip("."))
        earlier = first.setdefault((int(tree.parents[node]), plain), node)
        if earlier != node and plain.lstrip("-").isdigit():
            numbers.append((earlier, node))
        elif earlier != node and len(plain) > 2:  # `a` and `A` may be two codes
            names.append((earlier, node))
    # So may `1` and `1.0`, but several such pairs come from a data frame.
    if alike := names + (numbers if len(numbers) > 1 else []):
        pairs = (f"{tree.name(one)!r} and {tree.name(other)!r}" for one, other in alike)
        raise misread(
            f"These labels look alike, and would be two classes each: "
            f"{'; '.join(islice(pairs, _PAIRS_LISTED))} ({len(alike):,} in all). Merge them with "
            "--label-map."
        )


def _missing_advice(words: Sequence[str]) -> str:
    flags = " ".join(f"--missing{'=' if word[0] == '-' else ' '}'{word}'" for word in words)
    return (
        f"The labels include {', '.join(words)}, and each is read as a class. If they stand for an "
        f"empty cell, pass {flags}."
    )


def _are_nested_codes(names: Sequence[str]) -> bool:
    """Tell whether many names extend another, as 111 does 11, and do not merely count up."""
    codes = {name for name in names if re.fullmatch(r"[A-Z]*\d[\d.]{0,15}", name)}
    numbers = [int(code) for code in codes if code.isdigit()]
    if numbers and max(numbers) <= 3 * len(numbers):
        return False
    extending = sum(any(code[:end] in codes for end in range(1, len(code))) for code in codes)
    return 3 * extending >= len(names)


def _tops(tree: Taxonomy) -> list[str]:
    return tree.parts[1 : np.searchsorted(tree.depths, 2)]


def _groups_little(tree: Taxonomy) -> bool:
    leaves = int(tree.is_leaf.sum())
    return leaves >= MANY and len(_tops(tree)) >= 0.8 * leaves


def _tops_again(tree: Taxonomy) -> list[str]:
    """Return the top nodes' names that also stand right under a node of another name."""
    edges = zip(tree.parents.tolist(), tree.parts, strict=True)
    lower = {part for parent, part in edges if parent > 0 and part != tree.parts[parent]}
    return [name for name in _tops(tree) if name in lower and len(name) > 2]


def _reordered(tree: Taxonomy) -> Sequence[NodePath]:
    """Return two paths of the same names, if one path in twenty has such a partner."""
    paths = tree.paths[1 + len(_tops(tree)) :]
    first: dict[int, NodePath] = {}
    pairs = [(first.setdefault(hash(tuple(sorted(path))), path), path) for path in paths]
    pairs = [pair for pair in pairs if pair[0] != pair[1]]
    return pairs[0] if pairs and 20 * len(pairs) >= len(paths) else ()
