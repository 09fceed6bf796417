"""What the gate has to go on: a new model, the current one, and rows on which to try them."""

import logging
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from hotdist import storage
from hotdist.catalog.cache import state_of
from hotdist.catalog.keys import digest
from hotdist.dataset.dataset import Dataset
from hotdist.errors import InputError, StorageError
from hotdist.io.label_map import LabelMap
from hotdist.model.model import Model, for_answering
from hotdist.pipeline.comparison import Comparison
from hotdist.pipeline.kept_rows import KeptRows
from hotdist.pipeline.promotion import Promotion, Rival, as_rival
from hotdist.pipeline.records import Stage
from hotdist.pipeline.scoring import brief, evaluation_inputs
from hotdist.pipeline.stages import Stages
from hotdist.settings.ingest import IngestSettings
from hotdist.settings.prediction import SearchSettings

logger = logging.getLogger(__name__)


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

    def seen_by_candidate(self, rows: KeptRows) -> np.ndarray:
        return np.isin(rows.keys, self._candidates_keys)

    def seen_by_current(self, rows: KeptRows) -> np.ndarray:
        return np.isin(rows.keys, self._currents_keys)

    @cached_property
    def _candidates_keys(self) -> np.ndarray:
        return self._training_keys(self.stages.ledger.record.stages["ingest"])

    @cached_property
    def _currents_keys(self) -> np.ndarray:
        assert self.head
        return self._training_keys(self.stages.ledger.store.stage_of(self.head.run, "ingest"))

    def _training_keys(self, ingest: Stage | None) -> np.ndarray:
        """A dataset that is lost tells nothing, and all rows are then taken as new."""
        if ingest and self._reading.checks:
            with suppress(InputError, StorageError):
                dataset = Dataset.open(self.stages.url(ingest.output))
                return np.concatenate([*map(dataset.read_keys, range(len(dataset.shards)))])
        return np.zeros(0, np.uint64)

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
