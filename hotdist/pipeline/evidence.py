"""What the gate has to go on: a new model, the current one, and rows on which to try them."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from hotdist import storage
from hotdist.catalog.cache import state_of
from hotdist.catalog.keys import digest
from hotdist.io.label_map import LabelMap
from hotdist.model.model import Model, for_answering
from hotdist.pipeline.comparison import Comparison
from hotdist.pipeline.kept_rows import KeptRows
from hotdist.pipeline.promotion import Promotion, Rival, as_rival
from hotdist.pipeline.records import Stage
from hotdist.pipeline.scoring import brief, evaluation_inputs
from hotdist.pipeline.stages import Stages
from hotdist.pipeline.training_rows import Labels, Name, TrainingRows, find_training_rows
from hotdist.settings.ingest import IngestSettings
from hotdist.settings.prediction import SearchSettings

logger = logging.getLogger(__name__)

# Content with this many training rows, such as a mix of categories, is in any fair test set too.
COMMON = 5
_MOST_SHARED_IDS = 0.05


@dataclass
class Evidence:
    """Each part is loaded when it is first needed."""

    stages: Stages
    model: Stage
    scores: Stage  # the model's stage `evaluate`
    head: Promotion | None

    @cached_property
    def candidate(self) -> Model:
        return for_answering(self.stages.url(self.model.output))

    @cached_property
    def current(self) -> Rival | None:
        return as_rival(self.stages.ledger.store, self.head) if self.head else None

    @cached_property
    def search(self) -> SearchSettings:
        given = self.stages.settings.evaluate.model_dump(include=set(SearchSettings.model_fields))
        return SearchSettings.parse(given)

    @cached_property
    def comparison(self) -> Comparison:
        assert self.head
        read, label_map = self._reading, LabelMap([])
        if read.label_map and self._map_is_new:
            label_map = LabelMap.read(read.label_map, read.encoding, read.label_separator)
        current = for_answering(self.stages.url(self.head.model))
        return Comparison(current, self.candidate, label_map, self.search)

    @cached_property
    def test_rows(self) -> KeptRows:
        return KeptRows.read(self.stages.url(self.scores.output))

    @cached_property
    def kept_rows(self) -> KeptRows | None:
        """The rows that the current model was promoted on, with its answers."""
        rows = self._read(self.current) if self.current and not self.comparison.unlike() else None
        return None if rows is None else self.comparison.on_old_rows(rows)

    @cached_property
    def reference(self) -> tuple[Rival, KeptRows] | None:
        """The reference with its rows and answers, or None if the current model is its own."""
        reference = self.head.basis.reference if self.head and self.head.basis else None
        if reference and (rows := self._read(reference)):
            return reference, rows
        return None

    def _read(self, rival: Rival) -> KeptRows | None:
        if rival.kept_rows is None:
            return None
        url = self.stages.url(rival.kept_rows)
        if state_of(url, rival.kept_sha256) == "verified":
            return KeptRows.read(url)
        logger.warning("The gate does without %s, which is lost or damaged.", storage.redact(url))
        return None

    def trained_labels(self, rows: KeptRows) -> list[set[Labels]]:
        """Return the labels that the candidate was trained on for each row: none if it is new."""
        return [self._candidates_rows.labels_of(names) for names in self._names(rows)]

    def seen_by_candidate(self, rows: KeptRows) -> np.ndarray:
        return np.array([bool(labels) for labels in self.trained_labels(rows)], bool)

    def seen_by_current(self, rows: KeptRows) -> np.ndarray:
        trained = self._currents_rows
        return np.array([bool(trained.labels_of(names)) for names in self._names(rows)], bool)

    def _names(self, rows: KeptRows) -> Iterator[tuple[Name | None, ...]]:
        """Yield what each row is known by. Its id finds it even after its content has changed."""
        copies = self._candidates_rows.copies
        for key, row_id in zip(rows.keys.tolist(), rows.ids, strict=True):
            yield (key if copies[key] < COMMON else None, row_id if self._ids_name_rows else None)

    @cached_property
    def _ids_name_rows(self) -> bool:
        """Whether ids are unique. Row numbers that start again in each file are on both sides."""
        copies = self._candidates_rows.copies
        shared = sum(row_id in copies for row_id in self.test_rows.ids)
        return shared < _MOST_SHARED_IDS * len(self.test_rows)

    @cached_property
    def _candidates_rows(self) -> TrainingRows:
        return self._training_rows(self.stages.ledger.record.stages["ingest"])

    @cached_property
    def _currents_rows(self) -> TrainingRows:
        assert self.head
        return self._training_rows(self.stages.ledger.store.stage_of(self.head.run, "ingest"))

    def _training_rows(self, ingest: Stage | None) -> TrainingRows:
        if ingest is None:
            return TrainingRows()
        tests = [self.test_rows, self.kept_rows, self.reference[1] if self.reference else None]
        url = self.stages.url(ingest.output)
        return find_training_rows(url, list(filter(None, tests)), self.stages.cluster)

    @cached_property
    def _reading(self) -> IngestSettings:
        return IngestSettings.parse(self.stages.inputs.train.options)

    @property
    def _map_is_new(self) -> bool:
        """A model that was trained through the same map has the new labels already."""
        return self.stages.inputs.label_map not in (None, self.current and self.current.label_map)

    def baseline(self) -> Stage:
        """Score the current model on those of this run's test rows that it was not trained on."""
        assert self.head
        ledger, stamp = self.stages.ledger, self.stages.inputs.test.stamp

        def work(_: str) -> dict[str, Any]:
            rows = self.test_rows.where(~self.seen_by_current(self.test_rows))
            if not rows or self.comparison.unlike():
                return {"rows": 0}
            metrics = self.comparison.with_old_labels(rows).metrics(
                self.comparison.current, self.search
            )
            return brief(metrics) | {"through_label_map": self._map_is_new}

        own_scores = digest(*evaluation_inputs(self.stages, self.head.model), stamp)
        if not self._map_is_new and (stage := ledger.finished(own_scores)):
            ledger.record.stages["baseline"] = stage
            return stage
        return ledger.stage("baseline", ["baseline", self.scores.key, self.head.model], work)
