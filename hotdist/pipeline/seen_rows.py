"""Find test rows among the training rows of two models, by their content or by their ids."""

from collections import Counter, defaultdict
from contextlib import suppress
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hotdist.dataset.dataset import Dataset
from hotdist.errors import InputError
from hotdist.evaluation.metrics import with_ancestors
from hotdist.pipeline.current_model import CurrentModel
from hotdist.pipeline.kept_rows import KeptRows
from hotdist.pipeline.records import Stage
from hotdist.pipeline.stages import Stages
from hotdist.taxonomy import NodePath

Name = int | str  # a row's key, or its id
Labels = frozenset[NodePath]  # of one row, with their ancestors
Found = defaultdict[Name, Counter[Labels]]  # how many training rows of each name had which labels

# Content with this many training rows, such as a mix of categories, is in any fair test set too.
_COMMON = 5
_MOST_SHARED_IDS = 0.05


class SeenRows:
    """Tells which of the gate's rows the candidate or the current model was trained on."""

    def __init__(self, stages: Stages, test_rows: KeptRows, current: CurrentModel | None) -> None:
        self._stages = stages
        self._current = current
        earlier = [current.kept_rows, current.reference_rows] if current else []
        self._tests = [test_rows, *filter(None, earlier)]
        self._candidates = self._search(stages.ledger.record.stages["ingest"])
        # Row numbers that start again in each file are on both sides, and name no row.
        shared = sum(row_id in self._candidates for row_id in test_rows.ids)
        self._ids_are_unique = shared < _MOST_SHARED_IDS * len(test_rows)

    def by_candidate(self, rows: KeptRows) -> np.ndarray:
        return np.array([bool(labels) for labels in self.candidates_labels(rows)], bool)

    def by_current(self, rows: KeptRows) -> np.ndarray:
        return np.array([bool(labels) for labels in self._labels(rows, self._currents)], bool)

    def candidates_labels(self, rows: KeptRows) -> list[set[Labels]]:
        """Return the labels that the candidate was trained on for each row: none if it is new."""
        return self._labels(rows, self._candidates)

    def _labels(self, rows: KeptRows, found: Found) -> list[set[Labels]]:
        result = []
        for key, row_id in zip(rows.keys.tolist(), rows.ids, strict=True):
            labels: set[Labels] = set()
            if key not in self._candidates or self._candidates[key].total() < _COMMON:
                labels.update(found.get(key, ()))
            if self._ids_are_unique and row_id is not None:  # even if its content has changed
                labels.update(found.get(row_id, ()))
            result.append(labels)
        return result

    @cached_property
    def _currents(self) -> Found:
        assert self._current
        store = self._stages.ledger.store
        return self._search(store.stage_of(self._current.promoted.run, "ingest"))

    def _search(self, ingest: Stage | None) -> Found:
        """Look through a dataset. One that is lost tells nothing, so all rows then count as new."""
        found: Found = defaultdict(Counter)
        if ingest is None:
            return found
        keys = np.concatenate([rows.keys for rows in self._tests])
        ids = pa.concat_arrays([rows.records["id"] for rows in self._tests]).drop_null()
        with suppress(InputError):
            dataset = Dataset.open(self._stages.url(ingest.output))
            paths, shards = dataset.taxonomy.paths, range(len(dataset.shards))
            for matches in self._stages.cluster.map(_matches, shards, dataset, keys, ids):
                for (name, nodes), copies in matches.items():
                    found[name][frozenset(with_ancestors(paths[node] for node in nodes))] += copies
        return found


def _matches(
    shard: int, dataset: Dataset, keys: np.ndarray, ids: pa.Array
) -> Counter[tuple[Name, tuple[int, ...]]]:
    """Count the rows of a shard that have one of these keys or ids, by that and their nodes."""
    records, sets = dataset.read_records(shard, [])
    by_key = np.isin(records["key"].to_numpy(), keys)
    by_id = pc.is_in(records["id"], ids).to_numpy(zero_copy_only=False)
    matches: Counter[tuple[Name, tuple[int, ...]]] = Counter()
    for column, chosen in (("key", by_key), ("id", by_id)):
        names, labels = records[column].filter(chosen).to_pylist(), sets[chosen].tolil().rows
        matches.update(zip(names, map(tuple, labels), strict=True))
    return matches
