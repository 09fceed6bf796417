"""A candidate beside the current model, with a label map between their trees if there is one."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hotdist.evaluation.metrics import Metrics
from hotdist.io.label_map import LabelMap
from hotdist.model.model import Model
from hotdist.pipeline.gate import ClassChange
from hotdist.pipeline.kept_rows import KeptRows
from hotdist.settings.prediction import SearchSettings
from hotdist.taxonomy import NodePath


@dataclass
class Comparison:
    current: Model
    candidate: Model
    label_map: LabelMap
    search: SearchSettings

    def on_old_rows(self, rows: KeptRows) -> tuple[Metrics, Metrics]:
        """Score the candidate and the current model on rows that have the current one's labels."""
        old = rows.labels()
        new = [
            [path for each in paths for path in self._successors.get(each, [each])] for paths in old
        ]
        # A row goes if the map removes its labels. One that never had any is a negative.
        kept = [paths if paths or not was else None for paths, was in zip(new, old, strict=True)]
        merged = [
            paths and sorted({*was, *(each for path in paths for each in self._origins[path])})
            for paths, was in zip(kept, old, strict=True)
        ]
        return self._score(rows, kept, merged)

    def on_new_rows(self, rows: KeptRows) -> tuple[Metrics, Metrics]:
        """The same on rows that have the candidate's labels."""
        new = rows.labels()
        old = [
            [each for path in paths for each in self._origins[path] or [self._unknown(path)]]
            for paths in new
        ]
        return self._score(rows, [*new], [*old])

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

    def _score(
        self, rows: KeptRows, new: list[list[NodePath] | None], old: list[list[NodePath] | None]
    ) -> tuple[Metrics, Metrics]:
        return (
            rows.score(self.candidate, new, self.search),
            rows.score(self.current, old, self.search),
        )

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
