"""A candidate beside the current model, with a label map between their trees if there is one."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hotdist.io.label_map import LabelMap
from hotdist.io.tables.cells import fold
from hotdist.model.model import Model
from hotdist.pipeline.gate import LABELS_LISTED, ClassChange
from hotdist.pipeline.kept_rows import KeptRows
from hotdist.settings.prediction import SearchSettings
from hotdist.taxonomy import NodePath


@dataclass
class Comparison:
    current: Model
    candidate: Model
    label_map: LabelMap
    search: SearchSettings

    def on_old_rows(self, rows: KeptRows) -> KeptRows:
        """Add the current model's answers to rows with its labels, and give them the new labels."""
        # A row goes if the map removes its labels. One that never had any is a negative.
        stays = [bool(self._renamed(was)) or not was for was in rows.labels]
        rows = rows.where(np.array(stays, bool))
        new = [self._renamed(was) for was in rows.labels]
        merged = [
            sorted({*was, *(each for path in paths for each in self._origins[path])})
            for paths, was in zip(new, rows.labels, strict=True)
        ]
        answered = replace(rows, labels=merged).outcomes(self.current, self.search)
        return replace(rows, labels=new, answered=answered)

    def on_new_rows(self, rows: KeptRows) -> KeptRows:
        """Add the current model's answers to rows that have the candidate's labels."""
        return replace(
            rows, answered=self.with_old_labels(rows).outcomes(self.current, self.search)
        )

    def with_old_labels(self, rows: KeptRows) -> KeptRows:
        old = [
            [each for path in paths for each in self._origins[path] or [self._unknown(path)]]
            for paths in rows.labels
        ]
        return replace(rows, labels=old)

    def unlike(self) -> str | None:
        """Say why the models cannot be tried on the same rows, if they cannot."""
        if bool(self.current.set_rule) != bool(self.candidate.set_rule):
            return "one model answers with sets of labels and the other does not"
        before, now = _feature_columns(self.current), _feature_columns(self.candidate)
        if before == now:
            return None
        return f"its columns are {_listed(now)} and the current model's are {_listed(before)}"

    def classes(self) -> ClassChange:
        before, now = _classes(self.current), _classes(self.candidate)
        became = {path: self._successors.get(path, [path]) for path in before}
        gone = [path for path, new in became.items() if new and not any(p in now for p in new)]
        known = {path for new in became.values() for path in new}
        return ClassChange(
            before={"/".join(path): rows for path, rows in before.items()},
            gone=["/".join(path) for path in gone],
            new={"/".join(path): rows for path, rows in now.items() if path not in known},
        )

    def _renamed(self, paths: list[NodePath]) -> list[NodePath]:
        return [new for path in paths for new in self._successors.get(path, [path])]

    @cached_property
    def _successors(self) -> dict[NodePath, list[NodePath]]:
        """What old nodes became, the one with most rows first; nothing if the map removes them."""
        old, new = self.current.taxonomy, self.candidate.taxonomy
        rows = new.subtree_sums(np.array(self.candidate.training["label_counts"]))
        return {
            path: [new.paths[node] for node in sorted(nodes, key=lambda node: -rows[node])]
            for path, nodes in zip(old.paths, self.label_map.nodes(old, new), strict=True)
            if nodes or self.label_map.apply(path) == [[()]]
        }

    @cached_property
    def _origins(self) -> dict[NodePath, list[NodePath]]:
        """The old answers that count as each new label. A split one counts as its largest part."""
        origins = defaultdict(list)
        for path, successors in self._successors.items():
            if successors:
                origins[successors[0]].append(path)
        return origins

    def _unknown(self, path: NodePath) -> NodePath:
        """Keep a new label apart from an old one of the same name that now means another."""
        return (*path[:-1], f"{path[-1]} (new)") if path in self._successors else path


def _classes(model: Model) -> dict[NodePath, int]:
    counts = zip(model.taxonomy.paths, model.training["label_counts"], strict=True)
    return {path: rows for path, rows in counts if rows and path}


def _feature_columns(model: Model) -> list[str]:
    """Text columns are joined into one text, so only the other columns' order matters."""
    read, inputs = model.featurizer.settings, model.featurizer.inputs
    if "indices" in inputs:
        return [f"sparse features from {read.index_base or 0}"]
    columns = [*map(fold, read.number_columns + read.category_columns + read.vector_columns)]
    texts = sorted(map(fold, read.text_columns)) or ["text"]
    return texts + columns if "text" in inputs else columns


def _listed(columns: list[str]) -> str:
    rest = f" and {len(columns) - LABELS_LISTED:,} more" if len(columns) > LABELS_LISTED else ""
    return ", ".join(map(repr, columns[:LABELS_LISTED])) + rest
