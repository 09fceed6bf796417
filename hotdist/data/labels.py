"""From a label as it was typed to paths in the tree, and which rows those paths keep."""

import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from hotdist.data.records import NEXT_ITEM, NEXT_LABEL, NEXT_LEVEL
from hotdist.errors import InputError, did_you_mean
from hotdist.settings.ingest import ReadSettings
from hotdist.taxonomy import NodePath, Taxonomy

NO_LABEL = "no label"
SEVERAL_PATHS = "on several paths"
INNER_LABEL = "label above a leaf"
OUTSIDE_SUBTREES = "outside the subtrees"
EXCLUDED = "under an excluded node"
OTHER_SIDE = "on the other side of the split"

_USUAL_SEPARATORS = (">", "/")


class LabelFault(Exception):
    """What is wrong with a label. Whoever knows its file and row makes an `InputError` of it."""


def clean_name(name: str) -> str:
    """Undo the differences that nobody can see."""
    visible = name.replace("\ufeff", "").replace("\u200b", "")
    return unicodedata.normalize("NFC", " ".join(visible.split()))


def shown(path: NodePath) -> str:
    text = (" > " if any("/" in name for name in path) else "/").join(path)
    return repr(text if len(text) <= 120 else text[:120] + "…")


def infer_separator(labels: Iterable[str]) -> str | None:
    """Return `>` or `/` if the labels are paths. Beside `>`, a slash is part of a name."""
    arrows = slashes = 0
    for label in labels:
        if NEXT_LEVEL in label:
            return None
        if " > " in label:
            return ">"
        arrows += "<" not in label and " >" not in label and ">" in label.strip("> ")
        slashes += "/" in label and "<" not in label
    return ">" if arrows and 2 * arrows >= slashes else "/" if slashes else None


def split_path(label: str, separator: str | None) -> NodePath:
    if NEXT_LEVEL in label:
        parts = label.split(NEXT_LEVEL)
    else:
        parts = label.strip().removeprefix(separator).split(separator) if separator else [label]
    names = [clean_name(part) for part in parts]
    while names and not names[-1]:
        names.pop()
    if "" in names:
        raise LabelFault(
            f"the label {shown(tuple(names))} has an empty level above a filled one. Fill it in."
        )
    return tuple(names)


@dataclass
class LabelReader:
    """Reads raw labels. With a tree, a label may be a whole path or just the end of one."""

    separator: str | None
    tree: Taxonomy | None = None
    root_name: str = ""  # what the taxonomy's file calls the root
    strict: bool = True  # if not, a label outside the tree is returned as it was typed

    def paths(self, raw: str) -> list[NodePath]:
        """Return the distinct paths of a raw label, without those that lie on another."""
        labels = [one for part in raw.split(NEXT_LABEL) for one in self._unlist(part)]
        options = [self._options(label) for label in labels]
        certain = {paths[0] for paths in options if len(paths) == 1}
        for label, paths in zip(labels, options, strict=True):
            if len(paths) > 1:  # its parent may be listed beside it
                below = {path for path in paths if path[:-1] in certain}
                certain |= below or {self._outside(label, paths)}
            elif not paths:
                certain.add(self._outside(label, paths))
        above = {path[:depth] for path in certain for depth in range(min(len(path), 100))}
        return sorted(certain - above - {()})

    def node(self, label: str, flag: str) -> NodePath:
        try:
            (path,) = LabelReader(self.separator, self.tree, self.root_name).paths(label)
        except (LabelFault, ValueError) as fault:
            reason = fault if isinstance(fault, LabelFault) else f"{label!r} is not one node."
            raise InputError(f"{flag}: {reason}") from None
        return path

    def _unlist(self, label: str) -> list[str]:
        """A list holds one path's levels, unless its items are labels in their own right."""
        if NEXT_ITEM not in label:
            return [label]
        items, as_levels = label.split(NEXT_ITEM), label.replace(NEXT_ITEM, NEXT_LEVEL)
        if self.tree is None:
            several = bool(self.separator) and str(self.separator) in label
        else:
            several = not self._options(as_levels) and all(map(self._options, items))
        return items if several else [as_levels]

    def _options(self, label: str) -> list[NodePath]:
        if self.tree is None or NEXT_LEVEL in label:
            readings = [split_path(label, self.separator)]
        else:
            separators = dict.fromkeys((self.separator, None, *_USUAL_SEPARATORS))
            readings = [self._split_or_whole(label, separator) for separator in separators]
        if self.tree is None:
            return readings
        readings += [path[1:] for path in readings if path[:1] == (self.root_name,)]
        if whole := [path for path in readings if path in self.tree.index]:
            return whole[:1]
        for end in readings:
            if ends := [
                path for path in self._by_name.get(end[-1], ()) if path[-len(end) :] == end
            ]:
                return ends
        return []

    @staticmethod
    def _split_or_whole(label: str, separator: str | None) -> NodePath:
        try:
            return split_path(label, separator) or split_path(label, None)
        except LabelFault:
            return split_path(label, None)

    @cached_property
    def _by_name(self) -> dict[str, list[NodePath]]:
        by_name: dict[str, list[NodePath]] = {}
        for path in self.tree.paths[1:] if self.tree else ():
            by_name.setdefault(path[-1], []).append(path)
        return by_name

    def _outside(self, label: str, meanings: Sequence[NodePath]) -> NodePath:
        separator = self.separator or infer_separator([label])
        typed = split_path(label, separator) or split_path(label, None)
        if not self.strict:
            return typed
        if meanings:
            either = " or ".join(map(shown, meanings[:3]))
            raise LabelFault(f"the label {shown(typed)} may mean {either}. Give its whole path.")
        assert self.tree
        nearest = (len(typed) > 1 and did_you_mean("/".join(typed), self.tree.names[1:])) or (
            did_you_mean(typed[-1], self._by_name)
        )
        hint = nearest or f" Its top nodes include {shown(self.tree.paths[1])}."
        raise LabelFault(f"the label {shown(typed)} is not in the taxonomy.{hint}")


class LabelPolicy:
    """Applies --multi-path, --inner-labels, --subtree, --exclude-node and --reroot."""

    def __init__(self, settings: ReadSettings, tree: Taxonomy, root_name: str = "") -> None:
        self.settings, self.tree = settings, tree
        names = LabelReader(settings.label_separator, tree, root_name)
        self.subtrees = {names.node(label, "--subtree") for label in settings.subtrees}
        self.excluded = {names.node(label, "--exclude-node") for label in settings.exclude_nodes}
        self.top: NodePath = next(iter(self.subtrees)) if settings.reroot else ()

    def keep(self, paths: Sequence[NodePath]) -> list[NodePath] | str:
        """Return a row's paths in the kept tree, or the reason to drop it."""
        if not paths:
            return NO_LABEL
        inside = [path for path in paths if not self.subtrees or _under(path, self.subtrees)]
        wanted = [path for path in inside if not _under(path, self.excluded)]
        if not wanted:
            return EXCLUDED if inside else OUTSIDE_SUBTREES
        if len(paths) > 1 and self.settings.multi_path == "drop":
            return SEVERAL_PATHS
        if len(paths) > 1 and self.settings.multi_path == "error":
            flat = self.tree.depths.max() == 1
            hint = " If some are ancestors of others, give the tree with --taxonomy." * bool(flat)
            raise LabelFault(
                f"the row is on several paths ({', '.join(map(shown, paths[:4]))}). Pass "
                "--multi-path drop to leave such rows out, or --multi-path split to share their "
                f"weight among the paths.{hint}"
            )
        if self.settings.inner_labels == "drop":
            wanted = [path for path in wanted if not self._is_inner(path)]
        return [path[len(self.top) :] for path in wanted if path != self.top] or INNER_LABEL

    def _is_inner(self, path: NodePath) -> bool:
        return path in self.tree.index and not self.tree.is_leaf[self.tree.index[path]]

    def kept_tree(self) -> Taxonomy:
        if not (self.subtrees or self.excluded):
            return self.tree
        paths = [
            path
            for path in self.tree.paths
            if (not self.subtrees or _under(path, self.subtrees))
            and not _under(path, self.excluded)
        ]
        cut = len(self.top)
        described = self.tree.descriptions.items()
        notes = {path[cut:]: text for path, text in described if path[:cut] == self.top}
        return Taxonomy([path[cut:] for path in paths], notes)


def _under(path: NodePath, tops: set[NodePath]) -> bool:
    return bool(tops) and any(path[: depth + 1] in tops for depth in range(len(path)))
