"""Predict for files or datasets, and write one row for each of their rows, in their order."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import Any

import numpy as np
import pyarrow as pa

from hotdist import storage
from hotdist.cluster import session
from hotdist.data.batches import BatchPiece, plan_batches, read_batches
from hotdist.evaluation import sources as inputs
from hotdist.evaluation.ordering import in_source_order
from hotdist.evaluation.writers import ROWS_AT_ONCE, format_of, write_tables
from hotdist.execution import Runner
from hotdist.model.answers import answer, needs_probabilities
from hotdist.model.model import Model, features_of, for_answering
from hotdist.settings.prediction import AnswerSettings, PredictSettings
from hotdist.taxonomy import ROOT


def predict(
    model: Model | storage.Location,
    sources: inputs.Sources,
    out: storage.Location,
    *,
    cluster: Runner | None = None,
    overwrite: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Write the predictions to `out`, whole or not at all, and return counts of the rows."""
    settings, overrides = inputs.split_options(options, PredictSettings)
    urls = inputs.addresses(sources)
    format_of(out, settings)
    inputs.require_free(out, overwrite, [model, *urls])
    model = for_answering(model)
    if needs_probabilities(settings):
        inputs.warn_if_uncalibrated(model)
    names = _names(model)
    counts = Counter(rows=0)
    dropped: Counter[str] = Counter()

    def counted(results: Iterable[tuple[pa.Table, Counter[str]]]) -> Iterator[pa.Table]:
        for table, left_out in results:
            dropped.update(left_out)
            counts["rows"] += len(table)
            if settings.confidence is not None:
                counts["backed_off"] += int(table["backed_off"].to_numpy().sum())
                counts["abstained"] += table["probability"].null_count
            yield table

    with session(cluster) as runner:
        pieces = plan_batches(
            urls, model.reading, model.taxonomy, labelled=False, runner=runner, **overrides
        )
        results: Any = runner.map(_predict_piece, pieces, model, settings)
        with closing(results):
            tables = counted(results)
            if not all(piece.in_order for piece in pieces):
                tables = in_source_order(tables)
            named = (
                _with_names(table.slice(start, ROWS_AT_ONCE), names)
                for table in tables
                for start in range(0, len(table), ROWS_AT_ONCE)
            )
            write_tables(out, _with_names(_no_rows(model, settings), names).schema, named, settings)
    inputs.log_dropped(dropped)
    return {**counts, "dropped": dict(dropped), "out": storage.redact(out)}


def predict_texts(model: Model, texts: list[str], settings: AnswerSettings) -> list[dict[str, Any]]:
    """Return the rows that `predict` would write for these texts, without ids."""
    table = pa.table(_answer_columns(model, features_of(model, texts), settings))
    if needs_probabilities(settings):
        inputs.warn_if_uncalibrated(model)
    return _with_names(table, _names(model)).to_pylist()


def _predict_piece(
    piece: BatchPiece, model: Model, settings: AnswerSettings
) -> tuple[pa.Table, Counter[str]]:
    tables = [_no_rows(model, settings)]
    dropped: Counter[str] = Counter()
    for batch in read_batches(piece, model.reading, model.taxonomy):
        dropped.update(batch.dropped)
        tables.append(_table(batch.positions, batch.ids, model, batch.features, settings))
    return pa.concat_tables(tables).combine_chunks(), dropped


def _no_rows(model: Model, settings: AnswerSettings) -> pa.Table:
    return _table([], [], model, features_of(model, []), settings)


def _table(
    positions: Any, ids: Any, model: Model, features: Any, settings: AnswerSettings
) -> pa.Table:
    where = {"position": pa.array(positions, pa.int64()), "id": pa.array(ids, pa.string())}
    return pa.table(where | _answer_columns(model, features, settings))


def _answer_columns(model: Model, features: Any, settings: AnswerSettings) -> dict[str, Any]:
    """Nodes travel and are sorted as int32 numbers, and get their names as they are written."""
    answers = answer(model, features, settings)
    columns: dict[str, Any] = {"prediction": answers.nodes.astype(np.int32)}
    if answers.probabilities is not None:
        columns["probability"] = pa.array(answers.probabilities, mask=answers.nodes == ROOT)
    if answers.backed_off is not None:
        columns["backed_off"] = answers.backed_off
    if answers.top_nodes is not None and answers.top_probabilities is not None:
        for place in range(answers.top_nodes.shape[1]):
            columns[f"top_{place + 1}"] = answers.top_nodes[:, place].astype(np.int32)
            columns[f"top_{place + 1}_probability"] = answers.top_probabilities[:, place]
    return columns


def _names(model: Model) -> pa.Array:
    return pa.array([None, *model.taxonomy.names[1:]], pa.string())


def _with_names(table: pa.Table, names: pa.Array) -> pa.Table:
    return pa.table(
        {
            name: names.take(column) if column.type == pa.int32() else column
            for name, column in zip(table.column_names, table.columns, strict=True)
            if name != "position"
        }
    )
