"""Evaluate a model on labelled files or datasets."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from hotdist import storage
from hotdist.dataset.batches import BatchPiece, plan_batches, read_batches
from hotdist.errors import InputError
from hotdist.evaluation.metrics import Metrics
from hotdist.evaluation.tally import UNKNOWN_LABELS_NAMED, Keeps, Tally, new_tally
from hotdist.execution import Runner
from hotdist.execution.dask import open_runner
from hotdist.inference import sources as inputs
from hotdist.io.sources import as_sources, describe_sources
from hotdist.model.model import Model, for_answering
from hotdist.settings.ingest import BatchSettings
from hotdist.settings.prediction import SearchSettings
from hotdist.wording import listed

logger = logging.getLogger(__name__)


def evaluate(
    model: Model | storage.Location,
    sources: inputs.Sources,
    *,
    cluster: Runner | None = None,
    **options: object,
) -> Metrics:
    """Return the metrics that docs/evaluation.md defines."""
    settings, reading = SearchSettings.parse_apart(options, BatchSettings)
    return tally_sources(for_answering(model), sources, cluster, settings, reading).metrics()


def tally_sources(
    model: Model,
    sources: inputs.Sources,
    cluster: Runner | None,
    settings: SearchSettings,
    reading: Mapping[str, Any],
    keeps: Keeps = None,
) -> Tally:
    given = as_sources(sources)
    model = replace(model, inner_labels=reading.get("inner_labels", model.inner_labels))
    reading = inputs.with_own_split(model, reading)
    total = new_tally(model, settings, keeps)
    with open_runner(cluster) as runner:
        pieces = plan_batches(
            given, model.featurizer, model.taxonomy, labelled=True, runner=runner, **reading
        )
        for tally in runner.map(_tally_piece, pieces, model, settings, keeps):
            total.absorb(tally)  # type: ignore[arg-type]  # they are of one kind
    inputs.log_dropped(total.dropped)
    if not total.rows:
        raise InputError(f"{describe_sources(given)} has no labelled rows to evaluate on.")
    if total.unknown:
        labels = (f"{'/'.join(path)!r} ({rows:,})" for path, rows in total.unknown.most_common())
        logger.warning(
            "%s a label that is not in the model's taxonomy, which counts as wrong: %s. If the "
            "taxonomy has changed, --label-map maps old labels to new ones.",
            "1 row has" if total.unknown_rows == 1 else f"{total.unknown_rows:,} rows have",
            listed(labels, UNKNOWN_LABELS_NAMED),
        )
    return total


def _tally_piece(piece: BatchPiece, model: Model, settings: SearchSettings, keeps: Keeps) -> Tally:
    tally = new_tally(model, settings, keeps)
    for batch in read_batches(piece, model.featurizer, model.taxonomy):
        tally.count(batch)
    return tally
