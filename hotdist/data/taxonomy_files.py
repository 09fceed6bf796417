"""Read a taxonomy from a file: edges, RCV1's hierarchy, paths, or nested JSON or YAML."""

import csv
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import yaml

from hotdist.data.files import all_lines
from hotdist.data.labels import LabelFault, clean_name, infer_separator, split_path
from hotdist.data.readers.cells import fold
from hotdist.data.readers.columns import level_columns, listing
from hotdist.data.readers.delimited import MAX_TITLE_ROWS, find_delimiter
from hotdist.data.records import NEXT_LEVEL
from hotdist.data.sources import as_list, find_files
from hotdist.errors import InputError
from hotdist.storage import Location
from hotdist.taxonomy import MAX_DEPTH, MAX_NODES, NodePath, Taxonomy

_RCV1 = re.compile(
    r"parent:\s*(\S+)\s+child:\s*(\S+)(?:\s+child-description:\s*(.*))?", re.IGNORECASE
)
_PARENT_HEADERS = ("parent", "parent_id", "parent_name", "parent_category")
_CHILD_HEADERS = ("child", "child_id", "id", "name", "node", "category", "category_id")

Line = tuple[int, str]
Row = tuple[int, list[str]]
Edge = tuple[str, str]  # the parent is empty for a node at the top


@dataclass
class NamedTree:
    taxonomy: Taxonomy
    root_name: str = ""  # labels may start with it


def read_taxonomy(
    url: Location, encoding: str = "utf-8", separator: str | None = None
) -> NamedTree:
    files = find_files(as_list(url)[0])
    if len(files) > 1:
        raise InputError(f"The taxonomy is one file, not {listing([f.name for f in files], 3)}.")
    file = files[0]
    lines = all_lines(file, encoding, "the limit for a taxonomy.")
    try:
        if file.suffix in ("yaml", "yml"):
            tree = _from_nested(yaml.load("".join(lines), _Loader), separator)
        elif file.suffix == "json" or "".join(lines[:9]).lstrip().startswith(("{", '["', "[\n")):
            decoder = json.JSONDecoder(parse_int=str, parse_float=str, object_pairs_hook=_unique)
            tree = _from_nested(decoder.decode("".join(lines)), separator)
        else:
            tree = _from_lines(lines, file.suffix, separator)
        "".join(tree.taxonomy.names).encode()  # an escape may have been half of a pair
    except RecursionError:
        raise InputError(f"{file} nests deeper than {MAX_DEPTH} levels.") from None
    except (LabelFault, ValueError, yaml.YAMLError, csv.Error) as error:
        raise InputError(f"Taxonomy {file}: {' '.join(str(error).split())}") from None
    if len(tree.taxonomy) == 1:
        raise InputError(f"Taxonomy {file} has no nodes.")
    return tree


def _from_lines(text: Sequence[str], suffix: str, separator: str | None) -> NamedTree:
    lines = [
        (number, line.rstrip())
        for number, line in enumerate(text, start=1)
        if not re.match(r"[\s,;]*$|\s*#(\s|#|$)", line)
    ]
    if any(_RCV1.fullmatch(line.strip()) for _, line in lines):
        return _from_rcv1(lines)
    texts = [line for _, line in lines]
    tabs = any("\t" in line.strip() for line in texts)
    if separator and not any(separator in line for line in texts):
        separator = None
    arrows = separator is None and infer_separator(texts) == ">"
    if tabs or suffix in ("csv", "tsv") or (not arrows and _has_cells(texts)):
        delimiter = "\t" if tabs and suffix != "csv" else find_delimiter(texts[:200], set())
        rows = list(_split_cells(lines, delimiter))
        if any(any(row[1:]) for _, row in rows):
            return _from_table(rows, separator, wide_edges=delimiter == "\t")
        lines = [(number, row[0]) for number, row in rows]
    elif not arrows and _are_edges(texts, separator):
        rows = [(number, [*map(clean_name, line.split())]) for number, line in lines]
        return _from_table(rows, separator, wide_edges=True)
    if len({len(line) - len(line.lstrip()) for _, line in lines}) > 1 and not (
        separator or infer_separator(texts)
    ):
        raise ValueError("an indented outline is not read. Write paths, such as 'A > B', or YAML.")
    if lines and fold(lines[0][1]) in ("path", "label", "category") and suffix in ("csv", "tsv"):
        lines = lines[1:]
    return _from_paths(lines, separator or infer_separator(line for _, line in lines))


def _split_cells(lines: Sequence[Line], delimiter: str) -> Iterator[Row]:
    ended = (f"{line}\n" for _, line in lines)
    reader = csv.reader(ended, delimiter=delimiter, skipinitialspace=True, strict=True)
    done = 0
    try:
        for row in reader:
            yield lines[done][0], [*map(clean_name, row)]
            done = reader.line_num
    except csv.Error:
        raise ValueError(f"line {lines[done][0]}: a quote is misplaced or never closed.") from None


def _has_cells(lines: Sequence[str]) -> bool:
    return any(all(mark in line for line in lines) for mark in ",;")


def _are_edges(lines: Sequence[str], separator: str | None) -> bool:
    """Whether lines are `parent child`, and not paths with spaces in their names."""
    rows = [line.split() for line in lines]
    pairs = [row for row in rows if len(row) == 2]
    if 2 * len(pairs) <= len(rows):
        return False
    if not any((separator or "/") in line for line in lines):
        return True
    return len(pairs) == len(rows) and len({parent for parent, _ in pairs}) < len(pairs)


def _from_rcv1(lines: Sequence[Line]) -> NamedTree:
    edges, descriptions = [], {}
    for number, line in lines:
        if not (match := _RCV1.fullmatch(line.strip())):
            raise ValueError(f"line {number} is not 'parent: … child: … child-description: …'.")
        edges.append(("" if match[1] == "None" else match[1], match[2]))
        descriptions[match[2]] = match[3] or ""
    return _from_edges(edges, descriptions)


def _from_table(rows: Sequence[Row], separator: str | None, wide_edges: bool) -> NamedTree:
    """Read columns by their header, or else edges, or a parent with all its children."""
    for place, (_, header) in enumerate(rows[:MAX_TITLE_ROWS]):
        if sum(map(bool, header)) > 1 and (tree := _under(header, rows[place + 1 :], separator)):
            return tree
    has_paths = infer_separator(cell for _, row in rows for cell in row) == ">"
    if has_paths or (not wide_edges and any(any(row[2:]) for _, row in rows)):
        raise ValueError(
            "its columns need a header: parent,child or level1,level2,level3 or one named path. "
            "A name that holds the delimiter needs quotes."
        )
    return _from_edges((row[0], child) for _, row in rows for child in row[1:] or [""])


def _under(header: list[str], body: Sequence[Row], separator: str | None) -> NamedTree | None:
    """Return the tree, if `header` is one."""
    names = [*map(fold, header)]
    if [*filter(None, names)] == ["source", "target"]:
        names = [{"source": "parent", "target": "child"}.get(name, "") for name in names]

    def column(name: str) -> list[str]:
        place = names.index(name)
        return [row[place] if place < len(row) else "" for _, row in body]

    def paths(texts: Iterable[str], separator: str | None) -> NamedTree:
        return _from_paths(
            [(row[0], text) for row, text in zip(body, texts, strict=True)], separator
        )

    above = [name for name in _PARENT_HEADERS if name in names]
    if above and (below := [name for name in _CHILD_HEADERS if name in names]):
        parents = column(above[0])
        # Of a column of ids and one of names, the nodes are those that the parents refer to.
        children = max(map(column, below), key=lambda cells: len({*cells} & {*parents} - {""}))
        described = next((name for name in ("description", "name") if name in names), None)
        notes = zip(children, column(described), strict=True) if described else ()
        edges = zip(parents, children, strict=True)
        return _from_edges(edges, {name: text for name, text in notes if name and text != name})
    if levels := next((series for series in level_columns(names) if len(series) > 1), None):
        return paths(map(NEXT_LEVEL.join, zip(*map(column, levels), strict=True)), None)
    if "path" in names:
        whole = column("path")
        if separator := separator or infer_separator(whole):
            return paths(whole, separator)
    return None


def _from_edges(edges: Iterable[Edge], descriptions: Mapping[str, str] | None = None) -> NamedTree:
    parents: dict[str, str] = {}
    names: dict[str, None] = {}
    for parent, child in edges:
        names |= dict.fromkeys(filter(None, (parent, child)))
        if parent and child and parents.setdefault(child, parent) != parent:
            raise ValueError(
                f"{child!r} has two parents, {parents[child]!r} and {parent!r}. Keep one, or write "
                "paths (such as 'A > other' and 'B > other') if they are two nodes."
            )
    roots = [name for name in names if name not in parents]
    root_name = roots[0] if len(roots) == 1 else ""
    paths: dict[str, NodePath] = {root: () if root_name else (root,) for root in roots}
    for name in names:
        trail: dict[str, None] = {}
        while name not in paths:
            if name in trail:
                cycle = list(trail)[list(trail).index(name) :]
                raise ValueError(f"{listing(cycle)} form a cycle. Remove one of their edges.")
            trail[name], name = None, parents[name]
        if len(paths[name]) + len(trail) > MAX_DEPTH:
            raise ValueError(f"{next(iter(trail))!r} is more than {MAX_DEPTH} levels deep.")
        for child in reversed(trail):
            paths[child] = (*paths[parents[child]], child)
    notes = {paths[name]: text for name, text in (descriptions or {}).items() if paths[name]}
    return NamedTree(Taxonomy(paths.values(), notes), root_name)


def _from_paths(lines: Sequence[Line], separator: str | None) -> NamedTree:
    paths = []
    for number, line in lines:
        try:
            paths.append(split_path(line, separator))
        except LabelFault as fault:
            raise ValueError(f"line {number}: {fault}") from None
    return _without_root(paths)


def _without_root(paths: Sequence[NodePath]) -> NamedTree:
    tops = {path[0] for path in paths if path}
    if len(tops) == 1 and (top := tops.pop()).casefold() == "root":
        return NamedTree(Taxonomy(path[1:] for path in paths), top)
    return NamedTree(Taxonomy(paths))


def _unique(pairs: Sequence[tuple[Any, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for name, value in pairs:
        if not isinstance(name, str) or name in mapping:
            raise ValueError(f"the key {str(name)[:60]!r} is repeated, or is not a name.")
        mapping[name] = value
    return mapping


class _Loader(yaml.BaseLoader):
    """Keeps every name as typed (`no`, `01`), and refuses a key that would replace another."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        return _unique(self.construct_pairs(node, deep))


def _from_nested(nested: Any, separator: str | None) -> NamedTree:
    if _is_flat(nested):
        return _from_paths(list(enumerate(nested, start=1)), separator or infer_separator(nested))
    if isinstance(nested, dict) and "children" not in nested:
        lists = {name: below or [] for name, below in nested.items()}
        flat = all(map(_is_flat, lists.values()))
        edges = [(name, child) for name, below in lists.items() for child in below] if flat else []
        if any(child in lists and child != name for name, child in edges):  # parent: its children
            edges += [("", name) for name in lists]
            return _from_edges((clean_name(parent), clean_name(child)) for parent, child in edges)
    paths: list[NodePath] = []
    for visits, path in enumerate(_walk(nested, ())):
        if visits > 4 * MAX_NODES:  # YAML aliases can multiply a small file without end
            raise ValueError(f"it has more than {MAX_NODES:,} nodes.")
        paths.append(path)
    return _without_root(paths)


def _is_flat(nested: Any) -> bool:
    return isinstance(nested, list) and all(isinstance(item, str) for item in nested)


def _walk(nested: Any, above: NodePath) -> Iterator[NodePath]:
    """Yield the path of every place in the document."""
    yield above
    if isinstance(nested, list):
        for item in nested:
            yield from _walk(item, above)
    elif isinstance(nested, dict):
        is_node = isinstance(nested.get("name"), str) and nested["name"] != ""
        named = {nested["name"]: nested.get("children")} if is_node else nested
        for name, below in named.items():
            if not clean_name(name) or len(above) >= MAX_DEPTH:
                raise ValueError(f"a name is empty, or is more than {MAX_DEPTH} levels deep.")
            yield from _walk(below, (*above, clean_name(name)))
    elif isinstance(nested, bool):
        raise ValueError(f"{json.dumps(nested)} is not a name. Put it in quotes.")
    elif nested is not None and (name := clean_name(str(nested))) not in ("", "null", "~"):
        yield (*above, name)
