"""A copy of the test rows on which a model was judged, which a bad export cannot reach.

It is a Parquet file of the rows as the readers gave them, so that any later model can make its own
features of them. Labels are paths in the judged model's tree.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from hotdist import storage
from hotdist.dataset.batches import BatchPiece, SourceRows, plan_batches, read_source_rows
from hotdist.evaluation.metrics import Metrics
from hotdist.evaluation.scoring import new_tally
from hotdist.execution import Runner
from hotdist.features.union import FeatureUnion
from hotdist.io.records import make_records
from hotdist.model.model import Model
from hotdist.settings.ingest import BatchSettings
from hotdist.settings.prediction import SearchSettings
from hotdist.taxonomy import NodePath, Taxonomy

# Enough to see a rise in error of one or two points, and few enough to score in this process.
MOST_ROWS = 20_000
_NOT_FEATURES = {"label_columns", "id_column", "weight_column"}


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
    table = pa.concat_tables(table for tables in samples for table in tables)
    with storage.writing(out) as file:
        about = {"columns": _feature_columns(model), "encoder": _encoder(model)}
        pq.write_table(table.replace_schema_metadata(about), file, compression="zstd")


def _sample(
    piece: BatchPiece, featurizer: FeatureUnion, taxonomy: Taxonomy, share: float
) -> list[pa.Table]:
    tables = []
    for rows in read_source_rows(piece, featurizer, taxonomy):
        chosen = np.flatnonzero(rows.records["key"].to_numpy() / 2.0**64 <= share)
        paths = [(rows.label_paths or [])[row] for row in chosen]
        tables.append(
            pa.Table.from_batches([rows.records.take(chosen)])
            .append_column("paths", pa.array(paths, pa.list_(pa.list_(pa.string()))))
            .append_column("index_base", pa.repeat(rows.index_base, len(chosen)))
        )
    return tables


def _feature_columns(model: Model) -> str:
    settings = model.featurizer.settings.model_dump(exclude=_NOT_FEATURES, exclude_defaults=True)
    named = {k: v for k, v in settings.items() if k.endswith(("column", "columns", "index_base"))}
    return json.dumps(named, sort_keys=True)


def _encoder(model: Model) -> str:
    return getattr(model.featurizer.blocks.get("embedding"), "checksum", "")


@dataclass(frozen=True)
class KeptRows:
    table: pa.Table

    @classmethod
    def read(cls, url: str) -> Self:
        return cls(pq.ParquetFile(pa.BufferReader(storage.read_bytes(url))).read())

    def suit(self, model: Model) -> bool:
        """Tell whether the model makes its features of the columns that these rows came from."""
        return bool(self.table.schema.metadata[b"columns"].decode() == _feature_columns(model))

    def labels(self) -> list[list[NodePath]]:
        return [[tuple(path) for path in paths] for paths in self.table["paths"].to_pylist()]

    def score(
        self, model: Model, labels: Sequence[list[NodePath] | None], search: SearchSettings
    ) -> Metrics:
        """Evaluate a model against these `labels`. A row whose labels are None is left out."""
        tally = new_tally(model, search)
        table = self.table
        if table.schema.metadata[b"encoder"].decode() != _encoder(model):
            table = table.drop_columns("embedding")
        for rows in _by_index_base(table, labels):
            tally.count(model, rows.featurized(model.featurizer))
        return tally.metrics(model.taxonomy)


def _by_index_base(
    table: pa.Table, labels: Sequence[list[NodePath] | None]
) -> Iterator[SourceRows]:
    bases = table["index_base"].to_numpy()
    wanted = np.array([paths is not None for paths in labels])
    for base in pc.unique(table["index_base"]).to_pylist():
        rows = np.flatnonzero(wanted & (bases == base))
        part = table.take(rows)
        columns = {name: part[name].combine_chunks() for name in part.column_names}
        yield SourceRows(
            make_records(**columns), base, [labels[row] or [] for row in rows.tolist()]
        )
