"""Read a taxonomy from a file. Each form gives an `Outline` of paths or edges, and that a tree.

Lines of text are read here, JSON and YAML in `structured`, and any kind of table in `tables`.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from hotdist.errors import InputError
from hotdist.io.conventions import fold
from hotdist.io.label_text import clean_name, infer_separator, split_id
from hotdist.io.small_files import Line, SmallFile
from hotdist.io.tables.cells import Row
from hotdist.io.taxonomy_files.outline import NamedTree, Outline, Stated, split_paths
from hotdist.io.taxonomy_files.structured import read_structured
from hotdist.io.taxonomy_files.tables import read_table
from hotdist.storage import Location
from hotdist.taxonomy import MAX_DEPTH

_NOT_READ = {
    "SKOS": r"skos:\w|/skos/core",
    "OWL": r"owl:(Class|Ontology)|<Ontology\b",
    "RDF": r'^\s*(@prefix|PREFIX) |<rdf:RDF|"@(context|graph)"|^<\S+> <\S+> .* \.$',
    "OBO": r"^(format-version:|\[Term\])",
    "XML": r"\A\s*<(\?xml|!DOCTYPE|(?s:.*)(</\w+>|/>))",
    "Graphviz": r"\A\s*(strict )?digraph\b",
    "Mermaid": r"\A\s*((graph|flowchart) [TLBR][DBRTL]|mindmap)\s*$",
    "an outline of Markdown headings": r"\A(?=(?s:.*)^## )(#+ .*\n?|\s*\n)+\Z",
    "SQL": r"^(INSERT INTO|CREATE TABLE) ",
    "Newick": r"\A\s*\(.*\).*;\s*\Z",
    "a Markdown table": r"^\|?( ?:?-{3,}:? ?\|)+",
}
_RCV1 = re.compile(
    r"parent:\s*(\S+)\s+child:\s*(\S+)(?:\s+child-description:\s*(.*))?", re.IGNORECASE
)
_BULLET = re.compile(r"\s*[-*+•] |-+[^\W\d]|[\s│|]*[├└`|][─-]")
_CLUS_EDGES = re.compile(r"root/[^/,]+(,[^/,]+/[^/,]+)+")
_OUTLINE = "an indented outline is not read. Write paths, such as 'A > B', or YAML."
_MOST_TITLE_LINES = 3


def read_taxonomy(
    url: Location,
    encoding: str = "utf-8",
    separator: str | None = None,
    *,
    columns: str | None = None,
    sheet: str | None = None,
    codes: bool = False,
    several_parents: bool = False,
    fill_levels: bool = False,
    checks: bool = True,
) -> NamedTree:
    """Read a taxonomy in any form. With `codes`, it lists codes whose prefixes make the tree."""
    small = SmallFile.read(url, encoding, "taxonomy", sheet)
    stated = Stated(separator, columns, codes, fill_levels)
    try:
        for form, mark in _NOT_READ.items():
            if not small.is_named_as_table and re.search(mark, small.opening, re.MULTILINE):
                raise ValueError(f"{form} is not read. Export it as a table of id,name,parent_id.")
        if small.is_json_or_yaml:
            outline = read_structured(small.parsed(), stated)
        else:
            outline = _read_lines(small, stated)
        if checks and outline.doubts:
            raise ValueError(f"{outline.doubts[0]} If it was read rightly, pass --no-checks.")
        tree = outline.tree(several_parents)
        nodes = tree.taxonomy  # an escape in one of its texts may have been half of a pair
        "".join(nodes.parts + nodes.titles + nodes.notes + nodes.ids).encode()
    except RecursionError:
        raise InputError(f"{small.file} nests deeper than {MAX_DEPTH} levels.") from None
    except ValueError as error:
        raise InputError(f"Taxonomy {small.file}: {error}") from None
    if len(tree.taxonomy) == 1:
        raise InputError(f"Taxonomy {small.file} has no nodes.")
    return tree


def _read_lines(small: SmallFile, stated: Stated) -> Outline:
    """Tell the form of a file that is neither JSON nor YAML, and read it."""
    if small.table is not None:
        stated = _without_absent_separator(stated, ("\n".join(row) for _, row in small.table))
        return _read_rows(small.table, stated, may_have_header=True, wide_edges=False)
    lines = small.lines
    texts = [line for _, line in lines]
    if any(_RCV1.fullmatch(line.strip()) for line in texts):
        return _read_rcv1(lines)
    if len(texts) == 1 and _CLUS_EDGES.fullmatch(texts[0].strip()):
        return Outline(split_paths([(lines[0][0], edge) for edge in texts[0].split(",")], "/"))
    if 2 * sum(bool(_BULLET.match(line)) for line in texts) > len(texts):
        raise ValueError(_OUTLINE)
    stated = _without_absent_separator(stated, texts)
    is_table = small.is_named_as_table or small.has_tabs
    if stated.codes and not is_table and all(map(split_id, texts)):
        codes, titles = zip(*filter(None, map(split_id, texts)), strict=True)
        return Outline([(code,) for code in codes], titles=[*map(clean_name, titles)])
    has_arrows = not stated.separator and infer_separator(texts) not in (None, "/")
    if has_arrows:  # then a comma is part of a name, unless it follows an id
        has_cells = all(re.match(r"\d+[,;|]\D", line) for line in texts)
    else:
        has_cells = any(all(mark in line for line in texts) for mark in ",;")
    if is_table or has_cells or stated.columns:
        wide_edges = small.has_tabs and small.file.suffix != "csv"
        return _read_rows(small.rows(), stated, small.is_named_as_table, wide_edges)
    if not has_arrows and _are_edges(texts, stated.separator):
        rows = [(number, [*map(clean_name, line.split())]) for number, line in lines]
        return read_table(rows, stated, wide_edges=True)
    indents = {len(line) - len(line.lstrip()) for line in texts}
    if len(indents) > 1 and not (stated.separator or infer_separator(texts)):
        raise ValueError(_OUTLINE)
    return _read_paths(lines, stated.separator)


def _read_rows(
    rows: Sequence[Row], stated: Stated, may_have_header: bool, wide_edges: bool
) -> Outline:
    """Read a table. One with a single column is a list of paths, which `may_have_header`."""
    if any(any(row[1:]) for _, row in rows):
        return read_table(rows, stated, wide_edges)
    lines = [(number, row[0]) for number, row in rows]
    if may_have_header and lines and fold(lines[0][1]) in ("path", "label", "category", "code"):
        del lines[0]
    return _read_paths(lines, stated.separator)


def _without_absent_separator(stated: Stated, texts: Iterable[str]) -> Stated:
    """Drop the rows' --label-separator if the taxonomy does not use it."""
    if stated.separator and any(stated.separator in text for text in texts):
        return stated
    return stated._replace(separator=None)


def _read_paths(lines: Sequence[Line], separator: str | None) -> Outline:
    if numbered := _read_numbered_paths(lines, separator):
        return numbered
    return Outline(split_paths(lines, separator or infer_separator(line for _, line in lines)))


def _are_edges(lines: Sequence[str], separator: str | None) -> bool:
    """Tell whether lines are `parent child`, and not paths with spaces in their names."""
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
        titles.append("" if match[1] == "None" else match[3] or "")
    return Outline(edges, are_edges=True, titles=titles)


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
