"""Taxonomies as lines of text: paths, edges, RCV1's hierarchy, or the rows of a table."""

import re
from collections import Counter
from collections.abc import Sequence

from hotdist.io.label_text import clean_name, infer_separator, split_id
from hotdist.io.small_tables import Line, SmallFile
from hotdist.io.tables.cells import fold
from hotdist.io.taxonomy_files.outline import Outline, Stated, split_paths
from hotdist.io.taxonomy_files.tables import read_table

_RCV1 = re.compile(
    r"parent:\s*(\S+)\s+child:\s*(\S+)(?:\s+child-description:\s*(.*))?", re.IGNORECASE
)
_BULLET = re.compile(r"\s*[-*+•] |-+[^\W\d]|[\s│|]*[├└`|][─-]")
_OUTLINE = "an indented outline is not read. Write paths, such as 'A > B', or YAML."
_MOST_TITLE_LINES = 3


def read_lines(small: SmallFile, stated: Stated) -> Outline:
    lines, is_table = small.lines(), small.suffix in ("csv", "tsv")
    texts = [line for _, line in lines]
    if any(_RCV1.fullmatch(line.strip()) for line in texts):
        return _read_rcv1(lines)
    if len(texts) == 1 and re.fullmatch(r"root/[^/,]+(,[^/,]+/[^/,]+)+", texts[0].strip()):
        return Outline(split_paths([(lines[0][0], edge) for edge in texts[0].split(",")], "/"))
    if 2 * sum(bool(_BULLET.match(line)) for line in texts) > len(texts):
        raise ValueError(_OUTLINE)
    tabs = any("\t" in line.strip() for line in texts)
    separator = stated.separator
    if separator and not any(separator in line for line in texts):
        separator = None
    stated = stated._replace(separator=separator)
    arrows = separator is None and infer_separator(texts) not in (None, "/")
    has_cells = not arrows and any(all(mark in line for line in texts) for mark in ",;")
    has_cells |= arrows and all(re.match(r"\d+[,;|]\D", line) for line in texts)  # ids and paths
    if stated.codes and not (tabs or is_table) and all(map(split_id, texts)):
        ids, titles = zip(*filter(None, map(split_id, texts)), strict=True)
        return Outline([(code,) for code in ids], titles=[*map(clean_name, titles)])
    if tabs or stated.columns or is_table or has_cells:
        rows = small.rows()
        if any(any(row[1:]) for _, row in rows):
            return read_table(rows, stated, wide_edges=tabs and small.suffix != "csv")
        lines = [(number, row[0]) for number, row in rows]
    elif not arrows and _are_edges(texts, separator):
        rows = [(number, [*map(clean_name, line.split())]) for number, line in lines]
        return read_table(rows, stated, wide_edges=True)
    if len({len(line) - len(line.lstrip()) for _, line in lines}) > 1 and not (
        separator or infer_separator(texts)
    ):
        raise ValueError(_OUTLINE)
    if is_table and lines and fold(lines[0][1]) in ("path", "label", "category", "code"):
        lines = lines[1:]
    return _read_numbered_paths(lines, separator) or Outline(
        split_paths(lines, separator or infer_separator(line for _, line in lines))
    )


def _are_edges(lines: Sequence[str], separator: str | None) -> bool:
    """Whether lines are `parent child`, and not paths with spaces in their names."""
    rows = [line.split() for line in lines]
    pairs = [row for row in rows if len(row) == 2]
    if 2 * len(pairs) <= len(rows):
        return False
    if not any((separator or "/") in line for line in lines):
        return True
    return len(pairs) == len(rows) and len({parent for parent, _ in pairs}) < len(pairs)


def _read_rcv1(lines: Sequence[Line]) -> Outline:
    edges, titles = [], []
    for number, line in lines:
        if not (match := _RCV1.fullmatch(line.strip())):
            raise ValueError(f"line {number} is not 'parent: … child: … child-description: …'.")
        edges.append(("" if match[1] == "None" else match[1], match[2]))
        titles.append((match[3] or "") * (match[1] != "None"))
    return Outline(edges, True, titles)


def _read_numbered_paths(lines: Sequence[Line], separator: str | None) -> Outline | None:
    """Read `id - A > B`, if every line below a title starts with an id of its own."""
    parts = [split_id(line) for _, line in lines]
    first = next((place for place, part in enumerate(parts[: _MOST_TITLE_LINES + 1]) if part), 0)
    if not (parts and all(parts[first:])):
        return None
    ids, texts = zip(*filter(None, parts), strict=True)
    separator = separator or infer_separator(texts)
    if not separator or any(separator in line for _, line in lines[:first]):
        return None
    numbers = [number for number, _ in lines[first:]]
    paths = split_paths(zip(numbers, texts, strict=True), separator)
    # In `01 Food > Bread` and `01 Food > Milk`, the code is part of the top node's name.
    if len({*ids}) <= max(len({path[:1] for path in paths}), 0.8 * len(ids)):
        return None
    owners = Counter(code for code, _ in {*zip(ids, paths, strict=True)})
    if (most := owners.most_common(1)[0])[1] > 1:
        raise ValueError(f"{most[1]} different lines have the id {most[0]!r}. Give each its own.")
    return Outline(paths, ids=ids)
