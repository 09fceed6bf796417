"""A copy of the test rows on which a model was judged, which a bad export cannot reach.

It is a Parquet file of the rows as the readers gave them, so that any later model can make its own
features of them. Labels are paths in the judged model's tree. `SeenRows` finds such rows among the
rows that models were trained on.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from hotdist import storage
from hotdist.dataset.batches import Batch, BatchPiece, plan_batches, read_batches
from hotdist.dataset.dataset import Dataset
from hotdist.errors import InputError
from hotdist.evaluation.metrics import Outcome, with_ancestors
from hotdist.evaluation.tally import Tally, new_tally
from hotdist.execution import Runner
from hotdist.features.union import FeatureUnion
from hotdist.io.keys import row_keys
from hotdist.io.records import Records, make_records, with_column
from hotdist.model.model import Model
from hotdist.pipeline.promotion import Promotion
from hotdist.pipeline.records import Stage
from hotdist.pipeline.stages import Stages
from hotdist.settings.ingest import BatchSettings
from hotdist.settings.prediction import SearchSettings
from hotdist.taxonomy import NodePath, Taxonomy

# Enough to see a rise in error of half a point, and few enough to score in this process.
MOST_ROWS = 20_000
_PATHS = pa.list_(pa.list_(pa.string()))

Name = int | str  # a row's key, or its id
Labels = frozenset[NodePath]  # of one row, with their ancestors
Found = defaultdict[Name, Counter[Labels]]  # how many training rows of each name had which labels

# Content with this many training rows, such as a mix of categories, is in any fair test set too.
_COMMON = 5
_MOST_SHARED_IDS = 0.05


def keep_rows(
    model: Model, sources: list[str], options: Mapping[str, Any], n: int, out: str, runner: Runner
) -> None:
    """Write the `n` test rows, or about `MOST_ROWS` of them, chosen by their hashes."""
    reading = {name: value for name, value in options.items() if name in BatchSettings.model_fields}
    featurizer, taxonomy = model.featurizer, model.taxonomy
    pieces = plan_batches(sources, featurizer, taxonomy, labelled=True, runner=runner, **reading)
    samples = runner.map(_sample, pieces, featurizer, taxonomy, MOST_ROWS / n)
    _write(pa.concat_tables(table for tables in samples for table in tables), _encoder(model), out)


def _sample(
    piece: BatchPiece, featurizer: FeatureUnion, taxonomy: Taxonomy, share: float
) -> list[pa.Table]:
    tables = []
    for batch in read_batches(piece, featurizer, taxonomy):
        bases = np.full(len(batch.records), batch.index_base)
        rows = KeptRows(batch.records, batch.label_paths or [], bases, "")
        tables.append(rows.where(rows.keys / 2.0**64 <= share).to_table())
    return tables


def _write(table: pa.Table, encoder: str, url: str) -> None:
    with storage.writing(url) as file:
        about = {"encoder": encoder}
        pq.write_table(table.replace_schema_metadata(about), file, compression="zstd")


def _encoder(model: Model) -> str:
    return model.featurizer.embedding.checksum if model.featurizer.embedding else ""


@dataclass(frozen=True)
class KeptRows:
    records: Records
    labels: list[list[NodePath]]
    index_base: np.ndarray  # of each row
    encoder: str  # which made the records' embeddings
    answered: list[Outcome] = field(default_factory=list)  # by some model, once it has answered

    @classmethod
    def read(cls, url: str) -> Self:
        table = pq.ParquetFile(pa.BufferReader(storage.read_bytes(url))).read()
        columns = {name: table[name].combine_chunks() for name in table.column_names}
        records = make_records(**columns)
        # Keys are computed afresh, so that they match those of the datasets that are made today.
        records = with_column(records, "key", pa.array(row_keys(records)))
        answered = []
        if "answer" in columns:
            true, answers, ranked = (_path_lists(columns[name]) for name in Outcome._fields)
            rows = zip(true, answers, ranked, strict=True)
            answered = [Outcome({*one}, {*answer}, best or None) for one, answer, best in rows]
        return cls(
            records,
            _path_lists(columns["paths"]),
            columns["index_base"].to_numpy(),
            table.schema.metadata[b"encoder"].decode(),
            answered,
        )

    def to_table(self) -> pa.Table:
        table = pa.Table.from_batches([self.records])
        table = table.append_column("paths", pa.array(self.labels, _PATHS))
        for place, name in enumerate(Outcome._fields if self.answered else ()):
            cells = [list(outcome[place] or ()) for outcome in self.answered]
            table = table.append_column(name, pa.array(cells, _PATHS))
        return table.append_column("index_base", pa.array(self.index_base))

    def write(self, url: str) -> None:
        _write(self.to_table(), self.encoder, url)

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def keys(self) -> np.ndarray:
        return np.asarray(self.records["key"])

    @property
    def weights(self) -> np.ndarray:
        return np.asarray(self.records["weight"].fill_null(1))

    def where(self, chosen: np.ndarray) -> Self:
        """Return the chosen rows, but for those of no weight, which count in no metric."""
        chosen = chosen & (self.weights > 0)
        return replace(
            self,
            records=self.records.filter(chosen),
            labels=list(compress(self.labels, chosen)),
            index_base=self.index_base[chosen],
            answered=list(compress(self.answered, chosen)),
        )

    def tally(self, model: Model, search: SearchSettings) -> Tally:
        """Answer the rows as `evaluate` does, and keep each row's outcome."""
        tally = new_tally(model, search, keeps="outcomes")
        records = self.records
        if self.encoder != _encoder(model):  # the model makes its own embeddings
            records = with_column(records, "embedding", pa.nulls(len(self), pa.large_binary()))
        if self.labels:
            tally.count(Batch(records, model.featurizer, self.labels, self.index_base))
        return tally


def _path_lists(column: pa.Array) -> list[list[NodePath]]:
    return [[tuple(path) for path in paths] for paths in column.to_pylist()]


class SeenRows:
    """Tells which rows the candidate or the current model was trained on, by content or by id."""

    def __init__(self, stages: Stages, tests: list[KeptRows], head: Promotion | None) -> None:
        """`tests` are all the rows that will be asked about, and this run's test rows are first."""
        self._stages = stages
        self._tests = tests
        self._head = head
        self._candidates = self._search(stages.ledger.record.stages["ingest"])
        # Row numbers that start again in each file are on both sides, and name no row.
        shared = sum(row_id in self._candidates for row_id in tests[0].records["id"].to_pylist())
        self._ids_are_unique = shared < _MOST_SHARED_IDS * len(tests[0])

    def by_candidate(self, rows: KeptRows) -> np.ndarray:
        return np.array([bool(labels) for labels in self.candidates_labels(rows)], bool)

    def by_current(self, rows: KeptRows) -> np.ndarray:
        return np.array([bool(labels) for labels in self._labels(rows, self._currents)], bool)

    def candidates_labels(self, rows: KeptRows) -> list[set[Labels]]:
        """Return the labels that the candidate was trained on for each row: none if it is new."""
        return self._labels(rows, self._candidates)

    def _labels(self, rows: KeptRows, found: Found) -> list[set[Labels]]:
        result = []
        for key, row_id in zip(rows.keys.tolist(), rows.records["id"].to_pylist(), strict=True):
            labels: set[Labels] = set()
            if key not in self._candidates or self._candidates[key].total() < _COMMON:
                labels.update(found.get(key, ()))
            if self._ids_are_unique and row_id is not None:  # even if its content has changed
                labels.update(found.get(row_id, ()))
            result.append(labels)
        return result

    @cached_property
    def _currents(self) -> Found:
        assert self._head
        return self._search(self._stages.ledger.store.stage_of(self._head.run, "ingest"))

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
