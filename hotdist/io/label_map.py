"""A label map: what the labels of an old taxonomy are called in a new one."""

import re
from collections.abc import Iterable, Sequence
from typing import Self

import numpy as np

from hotdist.errors import InputError
from hotdist.io.conventions import fold
from hotdist.io.label_text import LabelFault, infer_separator, shown, split_path
from hotdist.io.small_files import SmallFile
from hotdist.io.tables.cells import Row
from hotdist.settings.ingest import BatchSettings
from hotdist.storage import Location
from hotdist.taxonomy import NodePath, Taxonomy

_OLD = re.compile(r"(old|from|source|before)(_(label|code|id|name|path|category|class))?")
_NEW = re.compile(r"(new|to|target|after)(_(label|code|id|name|path|category|class))?")
_ONE_OBJECT = 'write one object, such as {"Pots": "Pans", "Tools": ["Rakes", "Spades"]}, or CSV.'


class LabelMap:
    """Each old label has one new label, several if it was split, or an empty one if it is gone.

    An old label is a whole path or a part of one, and takes the nodes below it along.
    """

    def __init__(self, pairs: Iterable[tuple[str, str]], separator: str | None = None) -> None:
        pairs = list(pairs)
        cells = [cell for pair in pairs for cell in pair]
        if not (separator and any(separator in cell for cell in cells)):
            separator = infer_separator(cell for cell in cells if {*cell} & {*"/>＞→»›"})
        self._separator = separator
        self._new: dict[NodePath, dict[str, None]] = {}
        for old, new in pairs:
            for path in self._readings(old, separator):
                self._new.setdefault(path, {})[new] = None
        self._longest = max(map(len, self._new), default=0)

    @classmethod
    def read(cls, url: Location, encoding: str = "utf-8", separator: str | None = None) -> Self:
        """Read a table of an old label and its new one, or a JSON or YAML object of such."""
        small = SmallFile.read(url, encoding, "label map")
        try:
            pairs = _listed_pairs(small.parsed()) if small.is_json_or_yaml else _pairs(small.rows())
            return cls(pairs, separator)
        except RecursionError:
            raise InputError(f"Label map {small.file}: {_ONE_OBJECT}") from None
        except ValueError as error:
            raise InputError(f"Label map {small.file}: {error}") from None

    @classmethod
    def of(cls, settings: BatchSettings) -> Self | None:
        """Read the map that --label-map names, if it names one."""
        url = settings.label_map
        return cls.read(url, settings.encoding, settings.label_separator) if url else None

    @staticmethod
    def _readings(label: str, separator: str | None) -> list[NodePath]:
        """Split a label with the separator and without, since that may be part of a name."""
        try:
            return list(dict.fromkeys([split_path(label, separator), split_path(label, None)]))
        except LabelFault:
            return [split_path(label, None)]

    def apply(self, path: NodePath, slash_is_text: bool = False) -> list[list[NodePath]] | None:
        """Return each new label of `path` as the paths that it may mean, the likeliest first.

        The deepest entry that fits wins. With the entry Pots → Pans, Home/Pots/Small gives one
        label, [Home/Pans/Small, Pans/Small]. A removed label gives [()], and no entry gives None.
        `slash_is_text` says that the rows' labels are not split at a slash.
        """
        for end in range(len(path), 0, -1):
            for start in range(max(0, end - self._longest), end):
                if labels := self._new.get(path[start:end]):
                    above = path[:start]
                    if renamed := self.apply(above):
                        above = renamed[0][0]  # the likeliest path of its first new label
                    readings = [self._readings(label, self._separator) for label in labels]
                    if slash_is_text and self._separator == "/" and end - start == 1:
                        readings = [paths[::-1] for paths in readings]  # one name is likeliest
                    return [_placed(above, new, path[end:]) for new in readings]
        return None

    def nodes(self, old: Taxonomy, new: Taxonomy) -> list[list[int]]:
        """Return, for each node of `old`, the nodes of `new` that it became, if any."""

        def locate(readings: list[NodePath]) -> list[int]:
            return next((nodes for way in readings if way and len(nodes := new.find(way)) == 1), [])

        def became(path: NodePath) -> list[int]:
            if labels := self.apply(path):
                return [node for readings in labels for node in locate(readings)]
            return [new.index[path]] if path in new.index else []

        return [*map(became, old.paths)]

    def rename(self, taxonomy: Taxonomy) -> tuple[Taxonomy, np.ndarray]:
        """Return the same tree with new names, and each node's new number."""
        paths: list[NodePath] = [()]
        owners: dict[NodePath, NodePath] = {}
        for path, parent in zip(taxonomy.paths[1:], taxonomy.parents[1:].tolist(), strict=True):
            labels = self.apply(path, taxonomy.separator != "/") or [[path]]
            new, above = labels[0][0], paths[parent]
            if len(labels) > 1 or not new:
                problem = f"{'splits' if new else 'removes'} {shown(path)}"
            elif len(new) > 1 and new[:-1] not in (above, path[:-1]):
                problem = f"moves {shown(path)} to {shown(new)}"
            elif (other := owners.setdefault((*above, new[-1]), path)) != path:
                problem = f"merges {shown(other)} and {shown(path)}"
            else:
                paths.append((*above, new[-1]))
                continue
            raise InputError(
                f"The label map {problem}. A trained model's nodes can only be renamed: train "
                "again with --label-map."
            )
        if paths == taxonomy.paths:
            raise InputError("The label map renames none of the nodes. Check its first column.")
        renamed = taxonomy.with_paths(dict(enumerate(paths)))
        return renamed, np.array([renamed.index[path] for path in paths], np.int32)


def _placed(above: NodePath, readings: list[NodePath], below: NodePath) -> list[NodePath]:
    """Return where a new label may lie. One name replaces the old; a path starts at the top."""
    if not readings[0]:
        return [()]
    paths = []
    for new in readings:
        if len(new) == 1:
            paths.append(above + new + below)
        paths.append(new + below)
    return list(dict.fromkeys(paths))


def _listed_pairs(document: object) -> list[tuple[str, str]]:
    if not isinstance(document, dict):
        raise ValueError(_ONE_OBJECT)
    lists = {old: new if isinstance(new, list) else [new] for old, new in document.items()}
    pairs = [(old, new) for old, labels in lists.items() for new in labels or [None]]
    if not all(isinstance(new, str | None) for _, new in pairs):
        raise ValueError(_ONE_OBJECT)
    return [(old, "" if new in (None, "null", "~") else new) for old, new in pairs]


def _pairs(rows: Sequence[Row]) -> list[tuple[str, str]]:
    """Return a table's old and new labels.

    A header that is not recognised does no harm, since no row has it as its label.
    """
    width = max((len(cells) for _, cells in rows), default=0)
    table = [cells + [""] * (width - len(cells)) for _, cells in rows]
    first = next((place for place, cells in enumerate(table) if sum(map(bool, cells)) > 1), None)
    if first is None:
        raise ValueError("it needs two columns, an old label and its new one, as in 'Pots,Pans'.")
    header = [*map(fold, table[first])]
    old, new = (
        [i for i, name in enumerate(header) if like.fullmatch(name)] for like in (_OLD, _NEW)
    )
    if old and new:
        columns, first = [old[0], new[0]], first + 1
    else:
        columns = [place for place, name in enumerate(header) if name]
        first = 0 if columns == [0, 1] else first
    for (number, _), cells in zip(rows[first:], table[first:], strict=True):
        if not (old and new) and (len(columns) > 2 or any(cells[columns[1] + 1 :])):
            raise ValueError(
                f"line {number} has more than two cells. Head two columns 'old' and 'new', and put "
                "quotes around a label that holds the delimiter."
            )
        if cells[columns[1]] and not cells[columns[0]]:
            raise ValueError(f"line {number} has no old label. Fill it in, or remove the line.")
    return [(cells[columns[0]], cells[columns[1]]) for cells in table[first:] if cells[columns[0]]]
