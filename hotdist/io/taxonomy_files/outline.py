"""What a taxonomy's file says, and the tree that follows from it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from hotdist.io.label_text import LabelFault, split_path
from hotdist.io.small_tables import Line
from hotdist.io.tables.names import listing
from hotdist.taxonomy import MAX_DEPTH, NodePath, Taxonomy


class Stated(NamedTuple):
    """What the user said of the file."""

    separator: str | None
    columns: str | None  # as ID,NAME,PARENT
    codes: bool
    fill_levels: bool = False


@dataclass
class NamedTree:
    taxonomy: Taxonomy
    root_name: str = ""  # labels may start with it


@dataclass
class Outline:
    """Paths, or edges as (parent, child) with "" above a top node.

    The other lists are empty, or have an entry for each path or each edge's child.
    """

    entries: Sequence[NodePath]
    are_edges: bool = False
    titles: Sequence[str] = ()
    descriptions: Sequence[str] = ()
    ids: Sequence[str] = ()
    doubts: list[str] = field(default_factory=list)  # signs that the file was misread

    def tree(self, several_parents: bool) -> NamedTree:
        links: list[tuple[NodePath, NodePath]] = []
        if self.are_edges or _are_edges(self.entries):
            try:
                by_name, links, root_name = _follow_edges(self.entries, several_parents)
            except ValueError as error:
                form = "it lists edges, as Clus does, and " * (not self.are_edges)
                raise ValueError(f"{form}{error}") from None
            paths = [by_name[child or parent] for parent, child in self.entries]
        else:
            tops = {path[0] for path in self.entries if path}
            root_name = top if len(tops) == 1 and (top := tops.pop()).casefold() == "root" else ""
            paths = [path[bool(root_name) :] for path in self.entries]
        titles, descriptions, ids = (
            {
                path: text
                for path, text in zip(paths, texts, strict=False)
                if text not in ("", *path[-1:])
            }
            for texts in (self.titles, self.descriptions, self.ids)
        )
        titles = descriptions | titles  # a description serves as the title where there is none
        notes = {path: text for path, text in descriptions.items() if text != titles[path]}
        paths += [parent for _, parent in links]
        taxonomy = Taxonomy(paths, titles=titles, notes=notes, ids=ids, links=links)
        return NamedTree(taxonomy, root_name)


def split_paths(lines: Iterable[Line], separator: str | None) -> list[NodePath]:
    paths = []
    for number, line in lines:
        try:
            paths.append(split_path(line, separator))
        except LabelFault as fault:
            raise ValueError(f"line {number}: {fault}") from None
    return paths


def _are_edges(paths: Sequence[NodePath]) -> bool:
    """Whether pairs such as `root/A, A/D, D/E` all hang from one name."""
    if any(len(path) != 2 or path[0] == path[1] for path in paths):
        return False
    parents = {parent for parent, _ in paths}
    return len(parents) > 1 and len(parents - {child for _, child in paths}) == 1


def _follow_edges(
    edges: Sequence[NodePath], several_parents: bool
) -> tuple[dict[str, NodePath], list[tuple[NodePath, NodePath]], str]:
    """Return each name's path, the edges that are left over, and the name of a lone root."""
    parents: dict[str, dict[str, None]] = {name: {} for edge in edges for name in edge if name}
    for parent, child in filter(all, edges):
        parents[child][parent] = None
        if len(parents[child]) > 1 and not several_parents:
            raise ValueError(
                f"{child!r} has two parents, {' and '.join(map(repr, parents[child]))}. Pass "
                "--multi-path keep to give its rows both, or remove one, or write paths (such as "
                "'A > other' and 'B > other') if they are two nodes."
            )
    try:
        order = list(TopologicalSorter(parents).static_order())
    except CycleError as error:
        cycle = listing(error.args[1][:0:-1])
        raise ValueError(f"{cycle} form a cycle. Remove one of their edges.") from None
    roots = [name for name in order if not parents[name]]
    root_name = roots[0] if len(roots) == 1 else ""
    paths: dict[str, NodePath] = {}
    links = []
    for name in order:
        deepest_first = sorted(map(paths.__getitem__, parents[name]), key=lambda p: (-len(p), p))
        above, *others = deepest_first or [()]
        paths[name] = () if name == root_name else (*above, name)
        links += [(paths[name], other) for other in others if other]
        if len(paths[name]) > MAX_DEPTH:
            raise ValueError(f"{name!r} is more than {MAX_DEPTH} levels deep.")
    return paths, links, root_name
