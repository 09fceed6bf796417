"""The tree of labels."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from hotdist.errors import InputError

NodePath = tuple[str, ...]

ROOT = 0
MAX_DEPTH = 64
MAX_NODES = 1_000_000


class Taxonomy:
    """A rooted tree in which a node is its path: `A/other` and `B/other` are two nodes.

    Nodes are numbered by depth, then by path, whatever order they were given in. So the root, the
    empty path, is node 0, a parent comes before its children, and siblings are adjacent.
    """

    def __init__(
        self, paths: Iterable[Sequence[str]], descriptions: Mapping[NodePath, str] | None = None
    ) -> None:
        """Build the tree that holds `paths` and all their ancestors."""
        nodes: set[NodePath] = {()}
        for path in map(tuple, paths):
            if len(path) > MAX_DEPTH:
                raise InputError(
                    f"The label '{'/'.join(path[:3])}/…' has {len(path)} levels; the limit is "
                    f"{MAX_DEPTH}. Check the label column and its separator."
                )
            while path not in nodes:
                nodes.add(path)
                path = path[:-1]
            if len(nodes) > MAX_NODES:
                raise InputError(
                    f"The taxonomy has more than {MAX_NODES:,} nodes. Check the label column."
                )
        self.paths: list[NodePath] = sorted(nodes, key=lambda path: (len(path), path))
        self.index: dict[NodePath, int] = {path: node for node, path in enumerate(self.paths)}
        self.descriptions: dict[NodePath, str] = dict(descriptions or {})
        self.parents = np.array([-1] + [self.index[path[:-1]] for path in self.paths[1:]], np.int32)
        self.depths = np.array([len(path) for path in self.paths], np.int32)

    def __len__(self) -> int:
        return len(self.paths)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Taxonomy) and self.paths == other.paths

    def __repr__(self) -> str:
        return f"<Taxonomy: {len(self) - 1} nodes, {self.depths.max()} levels>"

    @cached_property
    def children(self) -> list[list[int]]:
        children: list[list[int]] = [[] for _ in self.paths]
        for node, parent in enumerate(self.parents[1:].tolist(), start=1):
            children[parent].append(node)
        return children

    @cached_property
    def is_leaf(self) -> np.ndarray:
        return np.bincount(self.parents[1:], minlength=len(self)) == 0

    @cached_property
    def names(self) -> list[str]:
        """Each node's path as text, joined by `/`, or by ` > ` if some name holds a slash."""
        separator = " > " if any("/" in path[-1] for path in self.paths[1:]) else "/"
        return [separator.join(path) for path in self.paths]

    def subtree_sums(self, per_node: np.ndarray) -> np.ndarray:
        """Sum a value over each node and its descendants."""
        sums = np.array(per_node)
        for depth in range(self.depths.max(), 0, -1):
            level = np.flatnonzero(self.depths == depth)
            np.add.at(sums, self.parents[level], sums[level])
        return sums

    def to_json(self) -> dict[str, Any]:
        return {
            "paths": [list(path) for path in self.paths[1:]],
            "descriptions": [self.descriptions.get(path, "") for path in self.paths[1:]],
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        paths = [tuple(path) for path in stored["paths"]]
        "".join([*map("".join, paths), *stored["descriptions"]]).encode()  # refuses all but text
        described = zip(paths, stored["descriptions"], strict=True)
        return cls(paths, {path: text for path, text in described if text})
