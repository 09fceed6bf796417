"""What the columns of a taxonomy's table are called, and the outline that chosen ones give."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from hotdist.io.label_text import is_missing_word
from hotdist.io.records import NEXT_LEVEL
from hotdist.io.tables.cells import Row, fold
from hotdist.io.tables.levels import filled_down
from hotdist.io.tables.names import listing
from hotdist.io.taxonomy_files.outline import Outline, split_paths
from hotdist.taxonomy import NodePath, plain_number

PARENT = re.compile(r"parent\w*|\w+_parent(_id|_code)?|pid|broader")
CHILD = re.compile(r"child(_\w+)?")
ID = re.compile(r"(\w*_)?(id|key|slug|uri)|\w*code|(category|cat|node|term|uu)id|id_\w+|pk")
NAME = re.compile(
    r"(\w+_)?(name|title|label)(_[a-z]{2})?|(category|cat|node)name"
    r"|node|category|class|topic|term|text"
)
PATH = re.compile(r"(\w+_)?(path|breadcrumbs?)")
DESCRIPTION = re.compile(r"(\w+_)?(description|definition)")


def snake_case(name: str) -> str:
    return fold(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name))


def is_no_parent(cell: str) -> bool:
    return cell in ("0", "-1", "#") or is_missing_word(cell)


@dataclass
class Table:
    names: list[str]
    body: Sequence[Row]

    def like(self, *patterns: re.Pattern[str]) -> list[str]:
        """The columns that describe a node itself, in the order of the patterns."""
        own = [name for name in self.names if not PARENT.fullmatch(name)]
        return [name for pattern in patterns for name in own if pattern.fullmatch(name)]

    def column(self, *names: str) -> list[str]:
        """Return the first of these columns, or nothing if none is named."""
        if not any(names):
            return []
        place = self.names.index(names[0])
        return [row[place] if place < len(row) else "" for _, row in self.body]

    def holds_words(self, name: str) -> bool:
        cells = self.column(name)
        return 2 * len({cell for cell in cells if re.search(r"[^\W\d]", cell)}) > len(cells)

    def _split(self, texts: Sequence[str], separator: str | None) -> list[NodePath]:
        return split_paths(zip((number for number, _ in self.body), texts, strict=True), separator)

    def paths(self, name: str, separator: str, *ids: str) -> Outline:
        """A path that is made of ids has its names in another column."""
        paths, codes = self._split(self.column(name), separator), self.column(*ids)
        of_ids = bool(codes) and codes == ["".join(path[-1:]) for path in paths]
        titles = self.column(*self.like(NAME)) if of_ids else ()
        return Outline(paths, False, titles, self.column(*self.like(DESCRIPTION)), codes)

    def levels(self, levels: Sequence[str], titles: Sequence[str], fill: bool) -> Outline:
        columns = [*map(self.column, levels)]
        if fill:
            filled = filled_down([pa.array(column, pa.large_string()) for column in columns])
            columns = [column.to_pylist() for column in filled]
        cells = zip(*columns, strict=True)
        try:
            paths = self._split([*map(NEXT_LEVEL.join, cells)], None)
        except ValueError as error:
            remedy = f"If {listing(levels)} are not levels, pass --taxonomy-columns ID,NAME,PARENT."
            raise ValueError(f"{error} {remedy}") from None
        if not titles:
            ids = self.column(*(name for name in self.like(ID) if name not in levels))
            return Outline(paths, descriptions=self.column(*self.like(DESCRIPTION)), ids=ids)
        named: dict[NodePath, str] = {}
        for depth, column in enumerate(map(self.column, titles), start=1):
            for path, title in zip(paths, column, strict=True):
                if depth <= len(path):
                    named[path[:depth]] = title or named.get(path[:depth], "")
        return Outline([*named], titles=[*named.values()])

    def edges(self, node: str, parent: str, *titles: str) -> Outline:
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
            descriptions=table.column(*self.like(DESCRIPTION)),
            ids=table.column(*self.like(ID)) if NAME.fullmatch(node) else (),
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
            if (
                name != node
                and not is_a_count
                and 0 < len(above) < len(nodes)
                and {*above} <= {*nodes}
            ):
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
    """Where every node has a row, a parent without one is a mistake or a way to say "none"."""
    known = {*nodes, ""}
    # pandas writes 1.0 for 1 in a column with blanks.
    parents = [
        plain if one not in known and (plain := plain_number(one)) in known else one
        for one in parents
    ]
    parents = [one * (one != node) for node, one in zip(nodes, parents, strict=True)]
    strangers = sorted({*parents} - known)
    has_tops = any(node and not one for node, one in zip(nodes, parents, strict=True))
    if len(strangers) + has_tops <= 1:
        return parents, []
    plain_nodes = {*map(_plain, nodes)}
    parents = ["" if one not in known and is_no_parent(one) else one for one in parents]
    # A plain name makes a good top node, unless it is a slip for one that has a row.
    strangers = [
        one
        for one in strangers
        if not is_no_parent(one) and (re.search(r"\d", one) or _plain(one) in plain_nodes)
    ]
    doubt = (
        f"no row has the id {listing(strangers, 6)}, which others give as their parent, so each "
        "would become a top node. Add their rows, or choose the columns with --taxonomy-columns."
    )
    return parents, [doubt] if strangers and (has_tops or are_ids) else []
