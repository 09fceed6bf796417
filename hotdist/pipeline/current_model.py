"""The current model as the gate sees it: through a label map, if the candidate's tree is new."""

import logging
from collections import defaultdict
from dataclasses import replace

import numpy as np

from hotdist import storage
from hotdist.catalog.cache import state_of
from hotdist.dataset.node_names import name_rows
from hotdist.evaluation.tally import Tally
from hotdist.io.conventions import fold
from hotdist.io.label_map import LabelMap
from hotdist.io.labels import OTHER_SIDE
from hotdist.model.model import Model, for_answering
from hotdist.pipeline.kept_rows import KeptRows
from hotdist.pipeline.promotion import Grounds, Promotion, Reference
from hotdist.pipeline.stages import Stages
from hotdist.settings.ingest import IngestSettings
from hotdist.taxonomy import NodePath
from hotdist.upgrade.runs import counts_names_as_rows
from hotdist.wording import listed

logger = logging.getLogger(__name__)

_NAMES_LISTED = 8


class CurrentModel:
    def __init__(self, stages: Stages, head: Promotion, candidate: Model) -> None:
        self.model = _without_name_rows(for_answering(stages.url(head.model)))
        self.candidate = candidate
        self.search = stages.settings.evaluate
        self.promoted = Reference(
            run=head.run,
            training_rows=self.model.training["rows"],
            classes=count_classes(self.model),
            **head.basis.model_dump(include=set(Grounds.model_fields)),
        )
        self.mismatch = _mismatch(self.model, candidate)

        label_map = LabelMap([])
        if stages.inputs.has_other_map(head.basis.label_map):
            label_map = LabelMap.of(IngestSettings.parse(stages.inputs.train.options)) or label_map
        self._successors = _successors(self.model, candidate, label_map)
        # The old answers that count as each new label. A split one counts as its largest part.
        self._origins: dict[NodePath, list[NodePath]] = defaultdict(list)
        for path, successors in self._successors.items():
            if successors:
                self._origins[successors[0]].append(path)

        # The test rows of its promotion, with the candidate's labels and its own answers.
        kept = None if self.mismatch else _read_kept_rows(stages, head.basis)
        self.kept_rows = None if kept is None else self._relabelled(kept)
        # Where no earlier reference is at hand, the current model is its own.
        stored = head.basis.reference
        self.reference_rows = _read_kept_rows(stages, stored) if stored else None
        self.reference = stored if stored and self.reference_rows else self.promoted

    def tally(self, rows: KeptRows) -> Tally:
        """Score the model on rows that have the candidate's labels."""
        labels = [[old for path in paths for old in self._old(path)] for paths in rows.labels]
        return replace(rows, labels=labels).tally(self.model, self.search)

    def gone_classes(self) -> dict[NodePath, int]:
        """Return its classes that the candidate has no row of, unless the map removes them."""
        now = rows_by_class(self.candidate)
        return {
            path: rows
            for path, rows in rows_by_class(self.model).items()
            if (successors := self._new([path])) and now.keys().isdisjoint(successors)
        }

    def describe_changes(self, dropped: dict[str, int]) -> list[str]:
        """Return sentences on the candidate's rows, and on the labels that came and went."""
        counts = [
            f"{rows:,} ({reason})" for reason, rows in dropped.items() if reason != OTHER_SIDE
        ]
        left_out = f", and {', '.join(counts)} were left out" if counts else ""
        sentences = [
            f"It was trained on {self.candidate.training['rows']:,} rows{left_out}; the current "
            f"model had {self.promoted.training_rows:,}."
        ]
        known = set(self._new(list(rows_by_class(self.model))))
        new = {path: n for path, n in rows_by_class(self.candidate).items() if path not in known}
        if gone := self.gone_classes():
            sentences.append(f"Labels that are gone: {_largest(gone)}.")
        if new:
            sentences.append(f"Labels that the current model does not know: {_largest(new)}.")
        if gone and new:
            sentences.append(
                "If they were renamed, map them in a file, and name it ingest.label_map."
            )
        return sentences

    def _relabelled(self, rows: KeptRows) -> KeptRows:
        """Add the model's answers to rows that have its labels, and give them the new labels."""
        # A row goes if the map removes its labels. One that never had any is a negative.
        rows = rows.where(np.array([bool(self._new(old)) or not old for old in rows.labels], bool))
        new = [self._new(old) for old in rows.labels]
        merged = [
            sorted({*old, *(origin for path in paths for origin in self._origins[path])})
            for paths, old in zip(new, rows.labels, strict=True)
        ]
        answered = replace(rows, labels=merged).tally(self.model, self.search).outcomes
        return replace(rows, labels=new, answered=answered)

    def _new(self, paths: list[NodePath]) -> list[NodePath]:
        return [new for path in paths for new in self._successors.get(path, [path])]

    def _old(self, path: NodePath) -> list[NodePath]:
        """Return the old labels that count as a new one."""
        if self._origins[path]:
            return self._origins[path]
        if path in self._successors:  # keep it apart from the old label, which now means another
            return [(*path[:-1], f"{path[-1]} (new)")]
        return [path]


def _without_name_rows(model: Model) -> Model:
    """Mend the record of a model that counts the nodes' names among its rows."""
    training = model.training
    if not counts_names_as_rows(training):
        return model
    counts = np.array(training["label_counts"])
    nodes, _ = name_rows(model.taxonomy, counts, model.inner_labels)
    counts = np.maximum(counts - np.bincount(nodes, minlength=len(counts)), 0).tolist()
    rows = max(training["rows"] - len(nodes), 1)
    return replace(model, training=training | {"rows": rows, "label_counts": counts})


def count_classes(model: Model) -> int:
    return int(np.count_nonzero(model.training["label_counts"]))


def rows_by_class(model: Model) -> dict[NodePath, int]:
    counts = zip(model.taxonomy.paths, model.training["label_counts"], strict=True)
    return {path: rows for path, rows in counts if rows and path}


def _successors(old: Model, new: Model, label_map: LabelMap) -> dict[NodePath, list[NodePath]]:
    """Return what each old node became, the largest first; nothing if the map removes it."""
    rows = new.taxonomy.subtree_sums(np.array(new.training["label_counts"]))
    became = label_map.nodes(old.taxonomy, new.taxonomy)
    return {
        path: [new.taxonomy.paths[node] for node in sorted(nodes, key=lambda node: -rows[node])]
        for path, nodes in zip(old.taxonomy.paths, became, strict=True)
        if nodes or label_map.apply(path) == [[()]]
    }


def _read_kept_rows(stages: Stages, grounds: Grounds) -> KeptRows | None:
    if grounds.kept_rows is None:
        return None
    url = stages.url(grounds.kept_rows)
    if state_of(url, grounds.kept_sha256) == "verified":
        return KeptRows.read(url)
    logger.warning("The gate does without %s, which is lost or damaged.", storage.redact(url))
    return None


def _mismatch(current: Model, candidate: Model) -> str | None:
    """Say why the models cannot be tried on the same rows, if they cannot."""
    if current.label_sets != candidate.label_sets:
        return "one model answers with sets of labels and the other does not"
    before, now = _feature_columns(current), _feature_columns(candidate)
    if before == now:
        return None
    return (
        f"its columns are {listed(map(repr, now), _NAMES_LISTED)} and the current model's are "
        f"{listed(map(repr, before), _NAMES_LISTED)}"
    )


def _feature_columns(model: Model) -> list[str]:
    """Name the columns that a model reads. Texts are joined, so their order does not matter."""
    read, inputs = model.featurizer.settings, model.featurizer.inputs
    if "indices" in inputs:
        return [f"sparse features from {read.index_base or 0}"]
    columns = [*map(fold, read.number_columns + read.category_columns + read.vector_columns)]
    texts = sorted(map(fold, read.text_columns)) or ["text"]
    return texts + columns if "text" in inputs else columns


def _largest(rows: dict[NodePath, int]) -> str:
    paths = sorted(rows, key=lambda path: -rows[path])
    return listed((f"{'/'.join(path)!r} ({rows[path]:,} rows)" for path in paths), _NAMES_LISTED)
