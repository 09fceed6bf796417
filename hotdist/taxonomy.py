"""The tree of labels."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np

import hotdist.lazy_sparse as sp
from hotdist.errors import InputError

NodePath = tuple[str, ...]

ROOT = 0
MAX_DEPTH = 64
MAX_NODES = 1_000_000

_INTEGER = re.compile(r"\+?(-?\d+)(?:\.0+)?")


def plain_number(name: str) -> str:
    """Return `1` for `+1` and `1.0`, as LIBSVM and pandas write it, and any other name as it is."""
    return match[1] if (match := _INTEGER.fullmatch(name)) else name


class Taxonomy:
    """A rooted tree in which a node is its path: `A/other` and `B/other` are two nodes.

    Nodes are numbered by depth, then by path, whatever order they were given in. So the root, the
    empty path, is node 0, a parent comes before its children, and siblings are adjacent.

    A node with several parents is still one node. It sits under its deepest parent, and `links`
    holds its other edges, so that every parent comes before its children.
    """

    parents: np.ndarray  # int32; -1 for the root
    parts: list[str]  # the last name of each node's path
    titles: list[str]  # what people call each node, where its path is made of codes; or ""
    notes: list[str]  # a description beside the title, or ""
    ids: list[str]  # each node's code, where its path is made of names; or ""
    links: np.ndarray  # int32, one row of (child, parent) for each edge outside the tree

    def __init__(
        self,
        paths: Iterable[Sequence[str]],
        *,
        titles: Mapping[NodePath, str] | None = None,
        notes: Mapping[NodePath, str] | None = None,
        ids: Mapping[NodePath, str] | None = None,
        links: Iterable[tuple[NodePath, NodePath]] = (),
    ) -> None:
        """Build the tree that holds `paths` and all their ancestors."""
        nodes: set[NodePath] = {()}
        for path in map(tuple, paths):
            if len(path) > MAX_DEPTH:
                raise InputError(
                    f"The label '{'/'.join(path[:3])}/…' has {len(path)} levels; the limit is "
                    f"{MAX_DEPTH}. Check the label column, --label-separator and --label-delimiter."
                )
            while path not in nodes:
                nodes.add(path)
                path = path[:-1]
            if len(nodes) > MAX_NODES:
                raise InputError(
                    f"The taxonomy has more than {MAX_NODES:,} nodes. Check the label column."
                )
        self.paths = sorted(nodes, key=lambda path: (len(path), path))
        self.parents = np.array([-1] + [self.index[path[:-1]] for path in self.paths[1:]], np.int32)
        self.parts = [""] + [path[-1] for path in self.paths[1:]]
        self.titles = self._for_each_node(titles)
        self.notes = self._for_each_node(notes)
        self.ids = self._for_each_node(ids)
        edges = sorted({(self.index[child], self.index[parent]) for child, parent in links})
        self.links = np.array(edges, np.int32).reshape(-1, 2)

    def _for_each_node(self, texts: Mapping[NodePath, str] | None) -> list[str]:
        return [texts.get(path, "") for path in self.paths] if texts else [""] * len(self)

    def __len__(self) -> int:
        return len(self.parts)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Taxonomy)
            and self.parts == other.parts
            and np.array_equal(self.parents, other.parents)
            and np.array_equal(self.links, other.links)
        )

    def __repr__(self) -> str:
        return f"<Taxonomy: {len(self) - 1} nodes, {self.depths.max()} levels>"

    def __getstate__(self) -> dict[str, object]:
        """Leave out what is cached, which is many times the size of the rest."""
        return {name: getattr(self, name) for name in Taxonomy.__annotations__}

    @cached_property
    def paths(self) -> list[NodePath]:
        paths: list[NodePath] = [()]
        for parent, part in zip(self.parents[1:].tolist(), self.parts[1:], strict=True):
            paths.append((*paths[parent], part))
        return paths

    @cached_property
    def index(self) -> dict[NodePath, int]:
        return {path: node for node, path in enumerate(self.paths)}

    @cached_property
    def depths(self) -> np.ndarray:
        ends = [1]  # of each level: the next holds the children of all nodes so far
        while ends[-1] < len(self) and len(ends) <= MAX_DEPTH + 1:
            ends.append(int(np.searchsorted(self.parents, ends[-1])))
        return np.searchsorted(ends, np.arange(len(self)), side="right").astype(np.int32)

    @cached_property
    def children(self) -> list[list[int]]:
        starts = np.searchsorted(self.parents, np.arange(len(self) + 1)).tolist()
        return [list(range(start, stop)) for start, stop in pairwise(starts)]

    @cached_property
    def is_leaf(self) -> np.ndarray:
        return np.bincount(self.parents[1:], minlength=len(self)) == 0

    @cached_property
    def separator(self) -> str:
        """What joins a path into text: `/`, or ` > ` if some name holds a slash."""
        return " > " if "/" in "".join(self.parts) else "/"

    @cached_property
    def names(self) -> list[str]:
        """Each node's path as text."""
        names = [""]
        for parent, part in zip(self.parents[1:].tolist(), self.parts[1:], strict=True):
            names.append(names[parent] + self.separator + part if parent else part)
        return names

    def name(self, node: int) -> str:
        """Return `names[node]`, without the cost of naming every node."""
        parts = []
        while node > ROOT:
            parts.append(self.parts[node])
            node = self.parents[node]
        return self.separator.join(reversed(parts))

    def find(self, names: NodePath) -> list[int]:
        """Return the nodes that a path, or the end of one, may mean.

        Each step is a node's own name, or else its id or title.
        """
        if names in self.index:
            return [self.index[names]]
        for first, *rest in (names, tuple(map(plain_number, names))):
            named = self._by_name.get(first, [])
            own = [node for node in named if self.parts[node] == first]
            aliased = [node for node in named if self.parts[node] != first]
            tops = [node for node in aliased if self.parents[node] == ROOT]
            for nodes in (own, tops, aliased):
                for name in rest:
                    nodes = [child for node in nodes for child in self._steps.get((node, name), ())]
                if nodes:  # a node often shares its title with its only child, and means that
                    found = dict.fromkeys(nodes)
                    return [node for node in found if self._only_child(node) not in found]
        return []

    def _only_child(self, node: int) -> int | None:
        return self.children[node][0] if len(self.children[node]) == 1 else None

    def _names_of(self, node: int) -> set[str]:
        part = self.parts[node]
        return {part, plain_number(part), self.titles[node], self.ids[node]} - {""}

    @cached_property
    def _by_name(self) -> dict[str, list[int]]:
        nodes: dict[str, list[int]] = {}
        for node in range(len(self)):
            for name in self._names_of(node):
                nodes.setdefault(name, []).append(node)
        return nodes

    @cached_property
    def _steps(self) -> dict[tuple[int, str], list[int]]:
        """The children of each (parent, name), by any of their names and along links too."""
        steps: dict[tuple[int, str], list[int]] = {}
        for node, parent in [*enumerate(self.parents.tolist()), *self.links.tolist()]:
            for name in self._names_of(node):
                steps.setdefault((parent, name), []).append(node)
        return steps

    def subtree_sums(self, per_node: np.ndarray) -> np.ndarray:
        """Sum a value over each node and its descendants in the tree."""
        sums = np.array(per_node)
        for depth in range(self.depths.max(), 0, -1):
            level = slice(*np.searchsorted(self.depths, [depth, depth + 1]))
            np.add.at(sums, self.parents[level], sums[level].copy())
        return sums

    @cached_property
    def parent_matrix(self) -> sp.csr_array:
        """True at (child, parent) for every edge but the root's."""
        edges = np.vstack([np.column_stack([np.arange(len(self)), self.parents]), self.links])
        edges = edges[edges[:, 1] > ROOT].astype(np.int32)
        return sp.csr_array((np.ones(len(edges), bool), edges.T), shape=(len(self), len(self)))

    def close(self, sets: sp.csr_array) -> sp.csr_array:
        """Add every ancestor but the root to each row of a rows x nodes matrix."""
        closed = added = sp.csr_array(sets, dtype=bool)
        while (added := (added @ self.parent_matrix) > closed).nnz:
            closed = closed + added
        return closed.sorted_indices()

    @cached_property
    def lineage(self) -> sp.csr_array:
        """True at (node, itself or an ancestor), with the root left out."""
        return self.close(sp.diags_array(np.arange(len(self)) > ROOT, format="csr", dtype=bool))

    def deepest(self, sets: sp.csr_array) -> sp.csr_array:
        """Keep of each closed set the nodes that have no child of the tree in it."""
        above = sp.csr_array((sets.data, self.parents[sets.indices], sets.indptr), sets.shape)
        return (sets > above.copy()).sorted_indices()

    def with_paths(self, paths: Mapping[int, NodePath]) -> Taxonomy:
        """Return a tree of these nodes at new paths, with their titles, ids and links."""
        notes, titles, ids = (
            {path: texts[node] for node, path in paths.items()}
            for texts in (self.notes, self.titles, self.ids)
        )
        links = [(paths[a], paths[b]) for a, b in self.links.tolist() if a in paths and b in paths]
        return Taxonomy(paths.values(), titles=titles, notes=notes, ids=ids, links=links)

    def to_json(self) -> dict[str, object]:
        """Return lists with an entry for every node, the root first. Blank ones are left out."""
        texts = {"titles": self.titles, "notes": self.notes, "ids": self.ids}
        return (
            {"parents": self.parents.tolist(), "parts": self.parts}
            | {name: column for name, column in texts.items() if any(column)}
            | ({"links": self.links.tolist()} if len(self.links) else {})
        )

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """Undo `to_json`. Raise KeyError, TypeError or ValueError unless it is a proper tree."""
        tree = cls.__new__(cls)
        tree.parts, size = list(stored["parts"]), len(stored["parts"])
        tree.titles, tree.notes, tree.ids = (
            list(stored.get(name, [""] * size)) for name in ("titles", "notes", "ids")
        )
        for texts in (tree.parts, tree.titles, tree.notes, tree.ids):
            "".join(texts).encode()  # refuses all but text
        parents = np.array(stored["parents"])
        links = np.array(stored.get("links", np.zeros(0, int))).reshape(-1, 2)
        tree.parents, tree.links = parents.astype(np.int32), links.astype(np.int32)
        parts = np.array(tree.parts, object)
        if not (
            parents.dtype.kind == links.dtype.kind == "i"
            and parents.shape == (size,)
            and 0 < size == len(tree.titles) == len(tree.notes) == len(tree.ids) <= MAX_NODES
            and parents[0] == -1
            and np.all((parents[1:] >= ROOT) & (parents[1:] < np.arange(1, size)))
            and np.all((np.diff(parents) > 0) | (np.diff(parents) == 0) & (parts[1:] > parts[:-1]))
            and np.all((links[:, 1] > ROOT) & (links[:, 1] < links[:, 0]) & (links[:, 0] < size))
            and tree.depths.max() <= MAX_DEPTH
        ):
            raise ValueError("the taxonomy is not a tree in order")
        return tree


def nearest_node(taxonomy: Taxonomy, path: NodePath) -> int:
    """Return the path's node, or that of its deepest ancestor in the taxonomy."""
    while path not in taxonomy.index:
        path = path[:-1]
    return taxonomy.index[path]
