"""Signs that a tree is not the one that the user meant."""

import logging
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from hotdist.dataset.ingestion.checks import MANY, SAMPLE_LABELS
from hotdist.dataset.ingestion.checks.spelling import separator_advice
from hotdist.io.label_text import is_missing_word, shown
from hotdist.taxonomy import NodePath, Taxonomy, plain_number

logger = logging.getLogger(__name__)

_AS_SETS = "If they are sets, pass their mark as --label-delimiter, or --label-lists set."


def check_given_tree(tree: Taxonomy) -> None:
    """Look at a taxonomy before any label is sought in it, since it may be why none is found."""
    tops, depth = _tops(tree), int(tree.depths.max())
    if (depth == 1 and len(tops) > 2) or _groups_little(tree):
        logger.warning(
            "The taxonomy groups almost nothing: %s top nodes, such as %r, and %s leaves. %s",
            f"{len(tops):,}", tops[-1], f"{tree.is_leaf.sum():,}",
            separator_advice(tops) or "If it is a list of codes, pass --code-prefixes listed. If "
            "not, it needs paths or a parent for each node, which --taxonomy-columns can name.",
        )  # fmt: skip
    if depth == 2 and 4 * len(again := _tops_again(tree)) >= len(tops):
        logger.warning(
            "%r is both a top node and a child in the taxonomy. If its lines are edges and not "
            "paths, write them as a table of parent,child.", again[0],
        )  # fmt: skip


def check_listed_paths(tree: Taxonomy) -> None:
    """Look at a tree that was made of lists, when nobody said that they are paths."""
    lower = tree.parts[1 + len(_tops(tree)) :]
    if lower and 2 * len({*lower}) <= len(lower):
        logger.warning(
            "The lists of labels were read as paths, though names such as %r then stand under "
            "several parents. Say what they are with --label-lists path or --label-lists set.",
            Counter(lower).most_common(1)[0][0],
        )


def check_tree(tree: Taxonomy, given: bool, rows: int, classes: int) -> None:
    if twins := _alike_siblings(tree):
        logger.warning(
            "%r and %r look alike, and stay two classes. --label-map can merge them.", *twins
        )
    if rows >= MANY and classes >= 0.9 * rows:
        logger.warning(
            "There are %s classes for %s rows, too many to learn. Check --label-column and "
            "--label-delimiter.", f"{classes:,}", f"{rows:,}",
        )  # fmt: skip
    for doubt in () if given else _doubts_of_labels(tree, rows):
        logger.warning("%s", doubt)


def _doubts_of_labels(tree: Taxonomy, rows: int) -> Iterator[str]:
    tops, depth = _tops(tree), int(tree.depths.max())
    two_levels = map(tree.name, np.flatnonzero(tree.depths == 2)[:SAMPLE_LABELS])  # as N/A has
    words = sorted(filter(is_missing_word, {*tree.parts, *two_levels}))
    if {"-1", "2"} <= {*tops} and "-2" not in tops:  # beside classes that count from 0 or 1
        words.append("-1")
    if words:
        flags = " ".join(f"--missing{'=' if word[0] == '-' else ' '}'{word}'" for word in words)
        yield (
            f"The labels include {', '.join(words)}, and each is a class. If they stand for an "
            f"empty cell, pass {flags}."
        )
    if depth > 1 and _groups_little(tree):
        yield (
            f"The tree groups almost nothing: {len(tops):,} top nodes, {tree.is_leaf.sum():,} "
            f"leaves. If {tree.name(len(tree) - 1)!r} is one name, pass --label-separator none."
        )
    if depth >= 8 and depth > rows / 2:
        yield (
            f"The tree has {depth} levels for {rows:,} rows. Check --format, --label-separator and "
            "--label-delimiter."
        )
    # Positional codes such as 2/1/3 reuse their few names at every level.
    if max(map(len, tree.parts)) > 2 and (pair := _reordered(tree)):
        yield (
            f"{shown(pair[0])} and {shown(pair[1])} have the same names in another order, as sets "
            f"of labels do. {_AS_SETS}"
        )
    elif 2 * len(again := _tops_again(tree)) > len(tops) > 2:
        yield (
            f"Most top nodes, such as {again[0]!r}, also stand under other nodes, as in sets of "
            f"labels. {_AS_SETS}"
        )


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


def _alike_siblings(tree: Taxonomy) -> Sequence[str]:
    first: dict[tuple[int, str], int] = {}
    for node, (parent, part) in enumerate(zip(tree.parents.tolist(), tree.parts, strict=True)):
        plain = plain_number(unicodedata.normalize("NFKC", part).casefold().rstrip("."))
        if (twin := first.setdefault((parent, plain), node)) != node:
            return tree.name(twin), tree.name(node)
    return ()


def _reordered(tree: Taxonomy) -> Sequence[NodePath]:
    """Return two paths of the same names, if one path in twenty has such a twin."""
    paths = tree.paths[1 + len(_tops(tree)) :]
    first: dict[int, NodePath] = {}
    twins = [(first.setdefault(hash(tuple(sorted(path))), path), path) for path in paths]
    twins = [pair for pair in twins if pair[0] != pair[1]]
    return twins[0] if twins and 20 * len(twins) >= len(paths) else ()
