"""Resolve every distinct raw label once, on the coordinator, for all workers to look up."""

import logging
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hotdist.data.labels import NO_LABEL, LabelFault, LabelPolicy, LabelReader, infer_separator
from hotdist.data.pieces import Piece
from hotdist.data.records import Records
from hotdist.data.taxonomy_files import NamedTree
from hotdist.errors import InputError
from hotdist.settings.ingest import ReadSettings
from hotdist.taxonomy import Taxonomy

logger = logging.getLogger(__name__)

MAX_DISTINCT_LABELS = 5_000_000

Result = TypeVar("Result")


@dataclass
class SeenLabels:
    rows: Counter[str] = field(default_factory=Counter)
    first_seen: dict[str, tuple[Piece, int]] = field(default_factory=dict)  # in source order

    def add(self, piece: Piece, labels: Mapping[str, tuple[int, int]]) -> None:
        for raw, (count, line) in sorted(labels.items(), key=lambda item: item[1][1]):
            self.rows[raw] += count
            self.first_seen.setdefault(raw, (piece, line))
        if len(self.rows) > MAX_DISTINCT_LABELS:
            raise InputError(
                f"There are more than {MAX_DISTINCT_LABELS:,} different labels. Check "
                "--label-column or --format."
            )

    def each(self, action: Callable[[str], Result]) -> dict[str, Result]:
        """Apply `action` to each raw label, and blame the first row of one that it refuses."""
        results = {}
        for raw, (piece, line) in self.first_seen.items():
            try:
                results[raw] = action(raw)
            except LabelFault as fault:
                raise piece.fault(line, str(fault)) from None
        return results


@dataclass(frozen=True)
class LabelTable:
    """Raw label i gives one row for each of `nodes[starts[i]:starts[i + 1]]`."""

    raw: pa.Array
    starts: np.ndarray
    nodes: np.ndarray

    def look_up(self, records: Records) -> tuple[np.ndarray, np.ndarray]:
        """Return where each record's nodes start, and how many it has."""
        codes = pc.index_in(records["label"], self.raw).to_numpy()
        return self.starts[codes], self.starts[codes + 1] - self.starts[codes]

    @property
    def is_one_to_one(self) -> bool:
        return bool(np.all(np.diff(self.starts) == 1))


@dataclass
class Labelling:
    taxonomy: Taxonomy
    whole_tree: Taxonomy
    separator: str | None
    table: LabelTable
    dropped: Counter[str]
    split_rows: int


def resolve_labels(seen: SeenLabels, settings: ReadSettings, given: NamedTree | None) -> Labelling:
    separator = settings.label_separator or (None if given else infer_separator(seen.rows))
    root_name = given.root_name if given else ""
    paths = seen.each(LabelReader(separator, given.taxonomy if given else None, root_name).paths)
    tree = given.taxonomy if given else Taxonomy(path for some in paths.values() for path in some)
    policy = LabelPolicy(
        settings.model_copy(update={"label_separator": separator}), tree, root_name
    )
    taxonomy = policy.kept_tree()
    dropped: Counter[str] = Counter()
    starts, nodes, split_rows = [0], [], 0
    for raw, kept in seen.each(lambda raw: policy.keep(paths[raw])).items():
        if isinstance(kept, str):
            dropped[kept] += seen.rows[raw]
            if kept == NO_LABEL and dropped[kept] == seen.rows[raw]:
                piece, line = seen.first_seen[raw]
                logger.warning(
                    "Rows with no label are dropped. The first is %s.", piece.where(line)
                )
        else:
            nodes += [taxonomy.index[path] for path in kept]
            split_rows += seen.rows[raw] * (len(kept) > 1)
        starts.append(len(nodes))
    _warn_of_twins(taxonomy.names)
    raw_labels = pa.array(list(paths), pa.large_string())
    table = LabelTable(raw_labels, np.array(starts), np.array(nodes, np.int32))
    return Labelling(taxonomy, tree, separator, table, dropped, split_rows)


def _warn_of_twins(names: Iterable[str]) -> None:
    first: dict[str, str] = {}
    for name in names:
        plain = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
        if (twin := first.setdefault(plain, name)) != name:
            logger.warning("%r and %r look alike, and stay two classes.", twin, name)
            return
