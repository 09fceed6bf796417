"""A copy of the test rows on which a model was judged, which a bad export cannot reach.

It is a Parquet file of the rows as the readers gave them, so that any later model can make its own
features of them. Labels are paths in the judged model's tree.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from hotdist import storage
from hotdist.dataset.batches import Batch, BatchPiece, plan_batches, read_batches
from hotdist.evaluation.metrics import Outcome
from hotdist.evaluation.scoring import new_tally
from hotdist.evaluation.tally import Tally
from hotdist.execution import Runner
from hotdist.features.union import FeatureUnion
from hotdist.io.keys import row_keys
from hotdist.io.records import Records, make_records, with_column
from hotdist.model.model import Model
from hotdist.settings.ingest import BatchSettings
from hotdist.settings.prediction import SearchSettings
from hotdist.taxonomy import NodePath, Taxonomy

# Enough to see a rise in error of half a point, and few enough to score in this process.
MOST_ROWS = 20_000
_PATHS = pa.list_(pa.list_(pa.string()))


def keep_rows(
    model: Model,
    sources: list[str],
    options: Mapping[str, Any],
    n_rows: int,
    out: str,
    runner: Runner,
) -> None:
    """Write the `n_rows` test rows, or about `MOST_ROWS` of them, chosen by their hashes."""
    reading = {name: value for name, value in options.items() if name in BatchSettings.model_fields}
    featurizer, taxonomy = model.featurizer, model.taxonomy
    pieces = plan_batches(sources, featurizer, taxonomy, labelled=True, runner=runner, **reading)
    samples = runner.map(_sample, pieces, featurizer, taxonomy, MOST_ROWS / n_rows)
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
    def ids(self) -> list[str | None]:
        return list(self.records["id"].to_pylist())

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
