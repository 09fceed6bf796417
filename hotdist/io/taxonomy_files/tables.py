"""Taxonomies as tables, and as the JSON records that amount to one."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from hotdist.io.conventions import fold
from hotdist.io.label_text import infer_separator, is_missing_word
from hotdist.io.records import NEXT_LEVEL
from hotdist.io.tables.arrays import STRING
from hotdist.io.tables.cells import Row, numbered
from hotdist.io.tables.label_cells import filled_down
from hotdist.io.tables.layout import MAX_TITLE_ROWS
from hotdist.io.tables.names import is_above, level_columns, listing
from hotdist.io.taxonomy_files.outline import Outline, Stated, split_paths
from hotdist.taxonomy import NodePath, plain_number
from hotdist.wording import did_you_mean

PARENT = re.compile(r"parent\w*|\w+_parent(_id|_code)?|pid|broader")
CHILD = re.compile(r"child(_\w+)?")
ID = re.compile(r"(\w*_)?(id|key|slug|uri)|\w*code|(category|cat|node|term|uu)id|id_\w+|pk")
NAME = re.compile(
    r"(\w+_)?(name|title|label)(_[a-z]{2})?|(category|cat|node)name"
    r"|node|category|class|topic|term|text"
)
PATH = re.compile(r"(\w+_)?(path|breadcrumbs?)")
DESCRIPTION = re.compile(r"(\w+_)?(description|definition)")
logger = logging.getLogger(__name__)

_NOT_EDGES = (
    "it has no header that is known, and its rows are unlike a parent and its children. If it "
    "lists codes and their names, pass --code-prefixes listed. Other columns can be named with "
    "--taxonomy-columns ID,NAME,PARENT, by numbers from 1 if there is no header."
)


def snake_case(name: str) -> str:
    return fold(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name))


def is_no_parent(cell: str) -> bool:
    """Tell whether a cell is a way to say that a node is at the top."""
    return cell in ("0", "-1", "#") or is_missing_word(cell)


@dataclass
class Table:
    """The rows under a header. `paths`, `levels` and `edges` are the three ways to read them."""

    names: list[str]
    body: Sequence[Row]

    def like(self, *patterns: re.Pattern[str]) -> list[str]:
        """Return the columns that describe a node itself, in the order of the patterns."""
        own = [name for name in self.names if not PARENT.fullmatch(name)]
        return [name for pattern in patterns for name in own if pattern.fullmatch(name)]

    def column(self, *names: str) -> list[str]:
        """Return the cells of the first of these columns, or nothing if none is named."""
        if not any(names):
            return []
        place = self.names.index(names[0])
        return [row[place] if place < len(row) else "" for _, row in self.body]

    def first_like(self, pattern: re.Pattern[str]) -> list[str]:
        return self.column(*self.like(pattern))

    def holds_words(self, name: str) -> bool:
        cells = self.column(name)
        return 2 * len({cell for cell in cells if re.search(r"[^\W\d]", cell)}) > len(cells)

    def _split(self, texts: Sequence[str], separator: str | None) -> list[NodePath]:
        return split_paths(zip((number for number, _ in self.body), texts, strict=True), separator)

    def paths(self, name: str, separator: str, *ids: str) -> Outline:
        """Read a column of paths. If they are made of the ids, another column has the names."""
        paths, codes = self._split(self.column(name), separator), self.column(*ids)
        of_ids = bool(codes) and codes == ["".join(path[-1:]) for path in paths]
        titles = self.first_like(NAME) if of_ids else ()
        return Outline(paths, titles=titles, descriptions=self.first_like(DESCRIPTION), ids=codes)

    def levels(self, levels: Sequence[str], titles: Sequence[str], fill: bool) -> Outline:
        """Read one column for each level, and any columns with those levels' titles."""
        columns = [*map(self.column, levels)]
        if fill:
            filled = filled_down([pa.array(column, STRING) for column in columns])
            columns = [column.to_pylist() for column in filled]
        cells = zip(*columns, strict=True)
        try:
            paths = self._split([*map(NEXT_LEVEL.join, cells)], None)
        except ValueError as error:
            remedy = f"If {listing(levels)} are not levels, pass --taxonomy-columns ID,NAME,PARENT."
            raise ValueError(f"{error} {remedy}") from None
        if not titles:
            ids = self.column(*(name for name in self.like(ID) if name not in levels))
            return Outline(paths, descriptions=self.first_like(DESCRIPTION), ids=ids)
        named: dict[NodePath, str] = {}
        for depth, column in enumerate(map(self.column, titles), start=1):
            for path, title in zip(paths, column, strict=True):
                if depth <= len(path):
                    named[path[:depth]] = title or named.get(path[:depth], "")
        return Outline([*named], titles=[*named.values()])

    def edges(self, node: str, parent: str, *titles: str) -> Outline:
        """Read a column of nodes and one of their parents, if `parent` names one."""
        nodes = self.column(node)
        parents = self.column(parent) or [""] * len(nodes)
        doubts: list[str] = []
        if not CHILD.fullmatch(node):
            parents, doubts = _checked_parents(nodes, parents, bool(ID.fullmatch(node)))
        filled = [bool(one or other) for one, other in zip(nodes, parents, strict=True)]
        table = replace(self, body=[row for row, ok in zip(self.body, filled, strict=True) if ok])
        names = table.column(*(name for name in titles if name != node))
        table._require_one_name_each(node, names)
        return Outline(
            [edge for edge in zip(parents, nodes, strict=True) if any(edge)],
            are_edges=True,
            titles=names,
            descriptions=table.first_like(DESCRIPTION),
            ids=table.first_like(ID) if NAME.fullmatch(node) else (),
            doubts=doubts,
        )

    def _require_one_name_each(self, node: str, names: Sequence[str]) -> None:
        first: dict[str, str] = {}
        for (line, _), code, name in zip(self.body, self.column(node), names, strict=False):
            if name and not code:
                raise ValueError(f"line {line}: {name!r} has no {node}. Fill it in.")
            if name and ID.fullmatch(node) and first.setdefault(code, name) != name:
                raise ValueError(
                    f"line {line}: {first[code]!r} and {name!r} have the same {node}, {code!r}. "
                    "Give each its own."
                )

    def unread_parents(self, node: str, titles: Sequence[str]) -> list[str]:
        """Return a doubt about a column that would make a tree of the nodes."""
        nodes = self.column(node)
        for name in self.names:
            pairs = zip(self.column(name), nodes, strict=False)
            above = [one for one, own in pairs if one not in ("", own) and not is_no_parent(one)]
            is_a_count = name in ("level", "depth") or len({*self.column(name)}) == len(nodes) > 3
            refers_to_nodes = 0 < len(above) < len(nodes) and {*above} <= {*nodes}
            if refers_to_nodes and name != node and not is_a_count:
                return [
                    f"the column {name!r} is not read, though it holds other rows' ids. If they "
                    f"are parents, pass --taxonomy-columns {node},{''.join(titles[:1])},{name}."
                ]
        return []


def _plain(name: str) -> str:
    return fold(name).removesuffix("s")


def _checked_parents(
    nodes: list[str], parents: list[str], are_ids: bool
) -> tuple[list[str], list[str]]:
    """Return each node's parent, or "" for a top node, and any doubt about them.

    Where every node has a row, a parent without one is a mistake or a way to say "none".
    """
    known = {*nodes, ""}
    # pandas writes 1.0 for 1 in a column with blanks.
    parents = [
        plain if one not in known and (plain := plain_number(one)) in known else one
        for one in parents
    ]
    # A node that is its own parent is at the top.
    parents = ["" if one == node else one for node, one in zip(nodes, parents, strict=True)]
    unlisted = sorted({*parents} - known)
    has_tops = any(node and not one for node, one in zip(nodes, parents, strict=True))
    if len(unlisted) + has_tops <= 1:  # a lone parent without a row is the root
        return parents, []
    plain_nodes = {*map(_plain, nodes)}
    parents = ["" if one not in known and is_no_parent(one) else one for one in parents]
    # A plain name makes a good top node, unless it is a slip for one that has a row.
    unlisted = [
        one
        for one in unlisted
        if not is_no_parent(one) and (re.search(r"\d", one) or _plain(one) in plain_nodes)
    ]
    doubt = (
        f"no row has the id {listing(unlisted, 6)}, which others give as their parent, so each "
        "would become a top node. Add their rows, or choose the columns with --taxonomy-columns."
    )
    return parents, [doubt] if unlisted and (has_tops or are_ids) else []


def read_table(rows: Sequence[Row], stated: Stated, wide_edges: bool) -> Outline:
    """Read columns as stated or by their header; or else codes, ids with paths, or edges.

    With `wide_edges`, a row may list a parent and any number of its children.
    """
    if outline := read_headed(rows, stated) or _ids_then_paths(rows, stated.separator):
        return outline
    if stated.codes and not any(any(row[2:]) for _, row in rows):
        return Table(["code", "name"], rows).edges("code", "", "name")
    has_paths = infer_separator(cell for _, row in rows for cell in row) == ">"
    if has_paths or (not wide_edges and any(any(row[2:]) for _, row in rows)):
        raise ValueError(
            f"cannot tell its columns from the first row, {listing(rows[0][1])}. Name them with "
            "--taxonomy-columns: ID,NAME,PARENT, or 'TOP>MIDDLE>BOTTOM' for a column a level. "
            "Without a header, they are 1, 2, 3. A name that holds the delimiter needs quotes."
        )
    edges = [(row[0], child) for _, row in rows for child in row[1:] or [""] if row[0] or child]
    if _unlike_edges(rows):
        return Outline(edges, are_edges=True, doubts=[_NOT_EDGES])
    if _first_stands_apart(rows):  # as a header, it would only add nodes that have no rows
        logger.warning("The taxonomy's first row, %s, is read as an edge.", listing(rows[0][1]))
    return Outline(edges, are_edges=True)


def read_headed(rows: Sequence[Row], stated: Stated, may_have_title: bool = True) -> Outline | None:
    """Read the columns that are stated or have a known header, or else return None."""
    tables = [
        Table([*map(snake_case, header)], rows[place + 1 :])
        for place, (_, header) in enumerate(rows[: MAX_TITLE_ROWS if may_have_title else 1])
    ]
    if stated.columns:
        return _as_stated(rows, tables, stated)
    headed = (one for one in tables if sum(map(bool, one.names)) > 1 or one.names == ["path"])
    return next(filter(None, (_by_header(table, stated) for table in headed)), None)


def _unlike_edges(rows: Sequence[Row]) -> bool:
    """Tell whether rows without a known header look like a table of some other kind."""
    first, second, third, more = ([(*row, "", "", "")[at] for _, row in rows] for at in range(4))
    parents = Counter(first)
    if len(rows) < 3:
        return False
    if any(third) and len(parents) < len(rows):  # `A,x,1` and `A,y,2`: a parent would have one row
        return True
    if any(third):  # an id, a name and a parent, as in `2,Pots,1`
        known = all(not one or one in parents or is_no_parent(one) for one in third)
        return not any(more) and parents.keys().isdisjoint(second) and known
    if len(parents) == len(rows):  # no parent has two children, as in `1,Pots` and `2,Pans`
        return len({*second} - {*first}) > 1 or 3 * len({*second}) <= 2 * len(second)
    return False


def _first_stands_apart(rows: Sequence[Row]) -> bool:
    """Tell whether the first edge alone has an only child, and shares no name with the others."""
    parents = Counter(row[0] for _, row in rows)
    only_children = [parent for parent, children in parents.items() if children == 1]
    others = {name for _, row in rows[1:] for name in row}
    first = rows[0][1]
    return len(rows) > 2 and only_children == first[:1] and others.isdisjoint(first)


def _as_stated(rows: Sequence[Row], tables: list[Table], stated: Stated) -> Outline:
    """Read the columns of --taxonomy-columns, under the header that has most of them."""
    nodes, titles, parents = (
        [snake_case(name) for name in role.split(">") if name] for role in stated.roles
    )
    wanted = {*nodes, *titles, *parents}
    if all(map(str.isdigit, wanted)):
        tables = [_numbered(rows, (nodes or titles)[0])]
    table = max(tables, key=lambda table: len(wanted & {*table.names}))
    if name := min(wanted - {*table.names}, default=None):
        raise ValueError(
            f"it has no column {name!r}.{did_you_mean(name, table.names)} Give --taxonomy-columns "
            f"some of {listing(table.names)}."
        )
    if len(nodes) > 1:
        return table.levels(nodes, titles, stated.fill_levels)
    last = (titles or nodes)[0]
    between = stated.separator or infer_separator(table.column(last))
    if not parents and between and (between != "/" or not stated.codes):
        ids = nodes if titles else []
        return table.paths(last, between, *ids)
    return table.edges((nodes or titles)[0], (parents or [""])[0], *titles)


def _numbered(rows: Sequence[Row], ids: str) -> Table:
    """Name the columns by number. A header shows if it has the only id with no digit."""
    names = numbered(max(len(row) for _, row in rows))
    cells = Table(names, rows).column(ids) if ids in names else []
    wordy = [place for place, cell in enumerate(cells) if not any(map(str.isdigit, cell))]
    is_parent = bool(cells) and any(cells[0] in row for _, row in rows[1:])
    has_header = wordy == [0] and not is_parent
    return Table(names, rows[1:] if has_header else rows)


def _by_header(table: Table, stated: Stated) -> Outline | None:
    """Read a table of parents, of levels, of paths or of flat codes, if its header shows which."""
    if outline := _by_parents(table) or _by_levels(table, stated.fill_levels):
        return outline
    ids, names = table.like(ID), table.like(NAME)
    for name in table.like(PATH) + (names if ids else []):
        whole = table.column(name)
        between = stated.separator or infer_separator(whole)
        if between and between in "".join(whole) and (between != "/" or PATH.fullmatch(name)):
            return table.paths(name, between, *ids)
    if not (ids and table.like(NAME, DESCRIPTION)):
        return None
    outline = table.edges(ids[0], "", *names)
    if not stated.codes:
        outline.doubts += table.unread_parents(ids[0], names)
    return outline


def _by_parents(table: Table) -> Outline | None:
    """Read `id,name,parent_id`, `parent,child` and the like."""
    if [*filter(None, table.names)] == ["source", "target"]:
        table.names = [{"source": "parent", "target": "child"}.get(one, "") for one in table.names]
    above = [name for name in table.names if PARENT.fullmatch(name)]
    known = table.like(CHILD, ID, NAME)
    if not (above and known):
        return None
    parents = {*table.column(*above)}
    parents |= {*map(plain_number, parents)}
    # The nodes are in the column that the parents refer to, whatever it is called.
    cells = {name: {*table.column(name)} - {""} for name in table.like(re.compile(".+"))}
    unique = [name for name in cells if len(cells[name]) == len(table.body)]
    node = max(
        known + unique,
        key=lambda name: (len(cells[name] & parents), name in known, len(cells[name])),
    )
    titles = table.like(NAME)
    others = [name for name in cells if name != node and not DESCRIPTION.fullmatch(name)]
    if not titles and len(others) == 1 and table.holds_words(others[0]):
        titles = others
    return table.edges(node, above[0], *titles)


def _by_levels(table: Table, fill: bool) -> Outline | None:
    """Read `level1,level2`, or `level1_code,level1_name,level2_code,level2_name`."""
    table.names = [re.sub(r"^tier", "level", name) for name in table.names]

    def series(ending: str) -> list[str]:
        matches = filter(None, (re.fullmatch(f"(.+){ending}", name) for name in table.names))
        stems = {match[1]: match[0] for match in matches}
        return next(([*map(stems.__getitem__, s)] for s in level_columns([*stems]) if s[1:]), [])

    plain, codes, names = series(""), series("_(?:code|id)"), series("_(?:name|title|label)")
    if not (levels := plain or codes or names):
        return None
    titles = names if levels is codes and len(names) == len(codes) else []
    outline = table.levels(levels, titles, fill)
    tops = table.column(levels[0])
    for name in table.names[: table.names.index(levels[0])]:
        if name and is_above(table.column(name), tops):
            columns = ">".join([name, *levels])
            outline.doubts.append(
                f"the column {name!r} is not read, though it groups the top nodes. If it is a "
                f"level, pass --taxonomy-columns '{columns}'."
            )
    return outline


def _ids_then_paths(rows: Sequence[Row], separator: str | None) -> Outline | None:
    """Read the two layouts without a header in which Google publishes its product taxonomy."""
    ids = [row[0] for _, row in rows]
    if len({*ids}) < len(ids) or not all(map(str.isdigit, ids)):
        return None
    if any(any(row[2:]) for _, row in rows):
        if any("" in row[1 : 1 + sum(map(bool, row[1:]))] for _, row in rows):
            return None
        paths = [tuple(filter(None, row[1:])) for _, row in rows]
        return Outline(paths, ids=ids) if {path[:-1] for path in paths} <= {(), *paths} else None
    lines = [(number, "".join(row[1:])) for number, row in rows]
    between = separator or infer_separator(line for _, line in lines)
    return Outline(split_paths(lines, between), ids=ids) if between not in (None, "/") else None
