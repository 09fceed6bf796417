"""From a label as it was typed to paths in the tree, and which rows those paths keep."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from hotdist.errors import InputError
from hotdist.io.label_map import LabelMap
from hotdist.io.label_text import LabelFault, infer_separator, shown, split_id, split_path, unwrap
from hotdist.io.records import NEXT_ITEM, NEXT_LABEL, NEXT_LEVEL
from hotdist.settings.ingest import ListMeaning, ReadSettings
from hotdist.taxonomy import MAX_DEPTH, NodePath, Taxonomy
from hotdist.wording import did_you_mean

NO_LABEL = "no label"
SEVERAL_PATHS = "on several paths"
SPLIT_LABEL = "label split by the label map"
INNER_LABEL = "label above a leaf"
OUTSIDE_SUBTREES = "outside the subtrees"
EXCLUDED = "under an excluded node"
OTHER_SIDE = "on the other side of the split"
UNWANTED = "not matched by --where"

MULTI_PATH_REMEDY = (
    "Pass --multi-path keep to train a model that answers with sets of labels, --multi-path drop "
    "to leave such rows out, or --multi-path split to share their weight among the paths."
)


class Labels(NamedTuple):
    """What one row's cell says."""

    paths: list[NodePath]  # distinct, and without those that lie on another
    unknown: Sequence[NodePath] = ()  # those of `paths` that are not in the tree, as typed
    mapped: bool = False  # the label map has an entry for one of them
    split: bool = False  # and that entry has several new labels


class _Meaning(NamedTuple):
    typed: NodePath
    paths: list[NodePath]  # all that it may mean: none if it is unknown


@dataclass
class LabelReader:
    """Reads label cells. With a tree, a label is a path or its end, by names, ids or titles.

    A *reading* is one way to split a label's text into names. Its *meaning* is the nodes it fits.
    """

    separator: str | None
    tree: Taxonomy | None = None
    root_name: str = ""  # what the taxonomy's file calls the root
    strict: bool = True  # if not, a label outside the tree is returned as it was typed
    lists: ListMeaning | None = None
    delimiter: str | None = None
    missing: Collection[str] = ()
    label_map: LabelMap | None = None
    _known: dict[str, tuple[list[_Meaning], bool]] = field(default_factory=dict, init=False)

    @classmethod
    def of(
        cls, settings: ReadSettings, tree: Taxonomy | None, root_name: str, to_new: LabelMap | None
    ) -> Self:
        lists = settings.label_lists or ("set" if settings.multi_path == "keep" else None)
        return cls(
            settings.label_separator,
            tree,
            root_name,
            strict=False,
            lists=lists,
            delimiter=settings.label_delimiter,
            missing=frozenset(settings.missing),
            label_map=to_new,
        )

    def paths(self, cell: str) -> list[NodePath]:
        """Return the paths that `read` finds. If `strict`, refuse one outside the tree."""
        labels = self.read(cell)
        if labels.unknown and self.strict:
            raise LabelFault(self.why_unknown(labels.unknown[0]))
        return labels.paths

    def read(self, cell: str) -> Labels:
        parts = unwrap(cell, self.delimiter).split(NEXT_LABEL)
        found = [self._meanings(label) for part in parts for label in self._unlist(part)]
        meanings = [meaning for some, _ in found for meaning in some]
        paths = {meaning.paths[0] for meaning in meanings if len(meaning.paths) == 1}
        unknown = []
        for typed, options in meanings:
            if len(options) != 1:  # its parent may be listed beside it
                below = {path for path in options if path[:-1] in paths}
                if not below:
                    unknown.append(typed)
                paths |= below or {typed}
        if len(paths) > 1:  # leave out those that are ancestors of others
            paths -= {path[:depth] for path in paths for depth in range(len(path[:MAX_DEPTH]))}
        mapped, split = any(changed for _, changed in found), len(meanings) > len(found)
        return Labels(sorted(paths - {()}), unknown, mapped, split)

    def why_unknown(self, typed: NodePath) -> str:
        assert self.tree
        if nodes := self.tree.find(typed):
            either = " or ".join(shown(self.tree.paths[node]) for node in nodes[:3])
            return f"the label {shown(typed)} may mean {either}. Give its whole path."
        names = {*self.tree.parts, *self.tree.titles, *self.tree.ids} - {""}
        hint = did_you_mean("/".join(typed), self.tree.names[1:]) if len(typed) > 1 else ""
        hint = hint or did_you_mean(typed[-1], names)
        hint = hint or f" Its top nodes include {shown(self.tree.paths[1])}."
        return f"the label {shown(typed)} is not in the taxonomy.{hint}"

    def node(self, label: str, flag: str) -> NodePath:
        """Return the one node that a flag's value names."""
        try:
            (path,) = LabelReader(self.separator, self.tree, self.root_name).paths(label)
        except (LabelFault, ValueError) as fault:
            reason = fault if isinstance(fault, LabelFault) else f"{label!r} is not one node."
            raise InputError(f"{flag}: {reason}") from None
        return path

    def _unlist(self, label: str) -> list[str]:
        """Return the labels in a list, which holds one path's levels or else several labels."""
        if NEXT_ITEM not in label:
            return [label]
        items, as_levels = label.split(NEXT_ITEM), label.replace(NEXT_ITEM, NEXT_LEVEL)
        if self.lists is None and self.tree:
            several = not self._is_known(as_levels) and all(map(self._is_known, items))
        else:
            several = self.lists == "set"
        return items if several else [as_levels]

    def _is_known(self, label: str) -> bool:
        return all(meaning.paths for meaning in self._meanings(label)[0])

    def _meanings(self, label: str) -> tuple[list[_Meaning], bool]:
        """Return the labels that one stands for, and whether the label map gave them."""
        if label not in self._known:
            readings, new = self._readings(label), None
            if self.label_map:
                slash_is_text = self.separator not in (None, "/") or NEXT_LEVEL in label
                mapped = (self.label_map.apply(way, slash_is_text) for way in readings)
                new = next(filter(None, mapped), None)
            if new:
                meanings = [_Meaning(ways[0], self._find(ways)) for ways in new]
            else:
                paths = self._find(readings) or self._find_by_id_and_name(label)
                typed = readings[0]
                if len(paths) != 1 and not self.separator:  # show it as a path, if it may be one
                    typed = max(readings[:2], key=len)
                meanings = [_Meaning(typed, paths)]
            self._known[label] = meanings, bool(new)
        return self._known[label]

    def _readings(self, label: str) -> list[NodePath]:
        """Return the paths that a label may spell. With a tree, the usual separators are tried."""
        if self.tree is None or NEXT_LEVEL in label:
            return [split_path(label, self.separator, self.missing)]
        whole = split_path(label, None, self.missing)
        readings = []
        for separator in (self.separator, None, infer_separator([label]), ">", "/"):
            path: NodePath = ()
            if separator and separator in label:
                with suppress(LabelFault):
                    path = split_path(label, separator, self.missing)
            readings.append(path or whole)
            if readings[0] in self.tree.index:
                break
        return list(dict.fromkeys(readings))

    def _find_by_id_and_name(self, label: str) -> list[NodePath]:
        """Read `11 - Home > Kitchen`, if its two parts mean the same node."""
        by_id, by_name = (self._find(self._readings(part)) for part in split_id(label) or ("", ""))
        return [path for path in by_id if path and path in by_name]

    def _find(self, readings: list[NodePath]) -> list[NodePath]:
        """Return the nodes' paths for the first of a label's readings that fits the tree."""
        if self.tree is None:
            return readings[:1]
        readings = readings + [path[1:] for path in readings if path[:1] == (self.root_name,)]
        if whole := [path for path in readings if path in self.tree.index]:
            return whole[:1]
        nodes = next(filter(None, map(self.tree.find, readings)), [])
        return [self.tree.paths[node] for node in nodes]


class LabelPolicy:
    """Applies --multi-path, --inner-labels, --subtree, --exclude-node and --reroot."""

    def __init__(self, settings: ReadSettings, tree: Taxonomy, root_name: str = "") -> None:
        self.settings, self.tree = settings, tree
        names = LabelReader(settings.label_separator, tree, root_name)
        self.subtrees = {names.node(label, "--subtree") for label in settings.subtrees}
        self.excluded = {names.node(label, "--exclude-node") for label in settings.exclude_nodes}
        self.top: NodePath = next(iter(self.subtrees)) if settings.reroot else ()
        if len(tree.links) and (self.subtrees or self.excluded):
            raise InputError(
                "--subtree and --exclude-node need a tree, and some nodes have several parents. "
                "Remove labels with --label-map instead."
            )

    def keep(self, labels: Labels) -> list[NodePath] | str:
        """Return a row's paths in the kept tree, or the reason to drop it."""
        paths, several = labels.paths, self.settings.multi_path
        if not paths:
            return [] if several == "keep" and self.settings.keep_unlabelled else NO_LABEL
        inside = [path for path in paths if not self.subtrees or _under(path, self.subtrees)]
        wanted = [path for path in inside if not _under(path, self.excluded)]
        if not wanted:
            return EXCLUDED if inside else OUTSIDE_SUBTREES
        if len(paths) > 1 and several == "drop":
            return SPLIT_LABEL if labels.split else SEVERAL_PATHS
        if len(paths) > 1 and several == "error":
            raise LabelFault(self._why_several(labels))
        if self.settings.inner_labels == "drop":
            leaves = [path for path in wanted if not self._is_inner(path)]
            # In a set, a label that is left out would be learnt as false.
            wanted = [] if several == "keep" and leaves != wanted else leaves
        return [path[len(self.top) :] for path in wanted if path != self.top] or INNER_LABEL

    def _why_several(self, labels: Labels) -> str:
        cause = "the label map splits its label" if labels.split else "the row is on several paths"
        hint = ""
        if self.settings.label_lists == "set":
            hint = " If each list is one path, pass --label-lists path."
        elif self.tree.depths.max() == 1 and not labels.split:
            hint = " If some are ancestors of others, give the tree with --taxonomy."
        return f"{cause} ({', '.join(map(shown, labels.paths[:4]))}). {MULTI_PATH_REMEDY}{hint}"

    def _is_inner(self, path: NodePath) -> bool:
        return path in self.tree.index and not self.tree.is_leaf[self.tree.index[path]]

    def kept_tree(self) -> Taxonomy:
        """Return the part of the tree that is kept."""
        if not (self.subtrees or self.excluded):
            return self.tree
        above = {top[:depth] for top in self.subtrees for depth in range(len(self.top), len(top))}
        kept = {
            node: path[len(self.top) :]
            for node, path in enumerate(self.tree.paths)
            if (not self.subtrees or _under(path, self.subtrees) or path in above)
            and not _under(path, self.excluded)
        }
        return self.tree.with_paths(kept)


def _under(path: NodePath, tops: set[NodePath]) -> bool:
    return bool(tops) and any(path[: depth + 1] in tops for depth in range(len(path)))
