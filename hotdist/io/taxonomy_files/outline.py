"""What a taxonomy's file says, and the tree that follows from it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from hotdist.io.label_text import LabelFault, split_path
from hotdist.io.small_files import Line
from hotdist.io.tables.names import listing
from hotdist.taxonomy import MAX_DEPTH, NodePath, Taxonomy


class Stated(NamedTuple):
    """What the user said of the file."""

    separator: str | None
    columns: str | None  # as ID,NAME,PARENT
    codes: bool
    fill_levels: bool

    @property
    def roles(self) -> list[str]:
        """The three parts of `columns`. Where nodes are nested, the third holds the children."""
        return [*(self.columns or "").split(","), "", ""][:3]


@dataclass
class NamedTree:
    """A taxonomy, and what its file calls the root."""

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
        root_name = ""
        if self.are_edges or _are_edges(self.entries):
            try:
                by_name, links, root_name = _follow_edges(self.entries, several_parents)
            except ValueError as error:
                form = "" if self.are_edges else "it lists edges, as Clus does, and "
                raise ValueError(f"{form}{error}") from None
            paths = [by_name[child or parent] for parent, child in self.entries]
        else:
            paths = list(self.entries)
            tops = list({path[0] for path in paths if path})
            if len(tops) == 1 and tops[0].casefold() == "root":
                root_name, paths = tops[0], [path[1:] for path in paths]

        def by_path(texts: Sequence[str]) -> dict[NodePath, str]:
            """Leave out the texts that are empty, or only repeat the node's own name."""
            pairs = zip(paths, texts, strict=False)
            return {path: text for path, text in pairs if text not in ("", *path[-1:])}

        descriptions = by_path(self.descriptions)
        titles = descriptions | by_path(self.titles)  # a description may serve as the title
        notes = {path: text for path, text in descriptions.items() if text != titles[path]}
        nodes = paths + [parent for _, parent in links]
        taxonomy = Taxonomy(nodes, titles=titles, notes=notes, ids=by_path(self.ids), links=links)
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
    """Tell whether pairs such as `root/A, A/D, D/E` all hang from one name."""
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
