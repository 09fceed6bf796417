"""Taxonomies as tables, and as the JSON records that amount to one."""

import logging
import re
from collections import Counter
from collections.abc import Sequence

from hotdist.io.label_text import infer_separator
from hotdist.io.tables.cells import Row
from hotdist.io.tables.delimited import MAX_TITLE_ROWS
from hotdist.io.tables.names import is_above, level_columns, listing
from hotdist.io.taxonomy_files.columns import (
    CHILD,
    DESCRIPTION,
    ID,
    NAME,
    PARENT,
    PATH,
    Table,
    is_no_parent,
    snake_case,
)
from hotdist.io.taxonomy_files.outline import Outline, Stated, split_paths
from hotdist.taxonomy import plain_number
from hotdist.wording import did_you_mean

logger = logging.getLogger(__name__)

_NOT_EDGES = (
    "it has no header that is known, and its rows are unlike a parent and its children. If it "
    "lists codes and their names, pass --code-prefixes listed. Other columns can be named with "
    "--taxonomy-columns ID,NAME,PARENT, by numbers from 1 if there is no header."
)


def read_table(rows: Sequence[Row], stated: Stated, wide_edges: bool) -> Outline:
    """Read columns as stated or by their header; or else codes, ids with paths, or edges."""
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


def read_headed(rows: Sequence[Row], stated: Stated, titles: bool = True) -> Outline | None:
    """Return None unless the columns are stated or have a known header, below any `titles`."""
    tables = [
        Table([*map(snake_case, header)], rows[place + 1 :])
        for place, (_, header) in enumerate(rows[: MAX_TITLE_ROWS if titles else 1])
    ]
    if stated.columns:
        return _as_stated(rows, tables, stated)
    headed = (one for one in tables if sum(map(bool, one.names)) > 1 or one.names == ["path"])
    return next(filter(None, (_by_header(table, stated) for table in headed)), None)


def _unlike_edges(rows: Sequence[Row]) -> bool:
    """Whether rows without a known header look like a table of some other kind."""
    first, second, third, more = ([(*row, "", "", "")[at] for _, row in rows] for at in range(4))
    parents = Counter(first)
    if len(rows) < 3:
        return False
    if any(third) and len(parents) < len(rows):  # a parent with all its children has one row
        return True
    if any(third):  # an id, a name and a parent
        known = all(not one or one in parents or is_no_parent(one) for one in third)
        return not any(more) and parents.keys().isdisjoint(second) and known
    if len(parents) == len(rows):  # no parent has two children, so the columns are something else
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
    roles = [*str(stated.columns).split(","), "", ""][:3]
    nodes, titles, parents = ([snake_case(one) for one in role.split(">") if one] for role in roles)
    wanted = {*nodes, *titles, *parents}
    if all(map(str.isdigit, wanted)):
        tables = [_numbered(rows, (nodes or titles)[0])]
    table = max(tables, key=lambda table: len(wanted & {*table.names}))
    for name in sorted(wanted - {*table.names}):
        raise ValueError(
            f"it has no column {name!r}.{did_you_mean(name, table.names)} Give --taxonomy-columns "
            f"some of {listing(table.names)}."
        )
    if len(nodes) > 1:
        return table.levels(nodes, titles, stated.fill_levels)
    last = (titles or nodes)[0]
    between = stated.separator or infer_separator(table.column(last))
    if not parents and between and (between != "/" or not stated.codes):
        return table.paths(last, between, *nodes * bool(titles))
    return table.edges((nodes or titles)[0], (parents or [""])[0], *titles)


def _numbered(rows: Sequence[Row], ids: str) -> Table:
    """Columns by number may still have a header, which shows if it is the one id with no digit."""
    names = [str(place + 1) for place in range(max(len(row) for _, row in rows))]
    cells = Table(names, rows).column(ids) if ids in names else []
    wordy = [place for place, cell in enumerate(cells) if not any(map(str.isdigit, cell))]
    is_parent = bool(cells) and any(cells[0] in row for _, row in rows[1:])
    return Table(names, rows[wordy == [0] and not is_parent :])


def _by_header(table: Table, stated: Stated) -> Outline | None:
    if [*filter(None, table.names)] == ["source", "target"]:
        table.names = [{"source": "parent", "target": "child"}.get(one, "") for one in table.names]
    above = [name for name in table.names if PARENT.fullmatch(name)]
    if above and (known := table.like(CHILD, ID, NAME)):
        parents = {*table.column(*above)}
        parents |= {*map(plain_number, parents)}
        # The nodes are in the column that the parents refer to, whatever it is called.
        cells = {name: {*table.column(name)} - {""} for name in table.like(re.compile(".+"))}
        unique = [name for name in cells if len(cells[name]) == len(table.body)]
        node = max(
            known + unique,
            key=lambda name: (len(cells[name] & parents), name in known, len(cells[name])),
        )
        others = [name for name in cells if name != node and not DESCRIPTION.fullmatch(name)]
        titles = table.like(NAME) or [
            name for name in others if len(others) == 1 and table.holds_words(name)
        ]
        return table.edges(node, above[0], *titles)
    if outline := _by_levels(table, stated.fill_levels):
        return outline
    for name in table.like(PATH) + table.like(NAME) * bool(table.like(ID)):
        whole = table.column(name)
        between = stated.separator or infer_separator(whole)
        if between and between in "".join(whole) and (between != "/" or PATH.fullmatch(name)):
            return table.paths(name, between, *table.like(ID))
    if table.like(ID) and table.like(NAME, DESCRIPTION):
        node, titles = table.like(ID)[0], table.like(NAME)
        outline = table.edges(node, "", *titles)
        outline.doubts += [] if stated.codes else table.unread_parents(node, titles)
        return outline
    return None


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
