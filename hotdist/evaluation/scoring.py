"""Evaluate a model on labelled files or datasets."""

import logging
from dataclasses import replace
from typing import Any

from hotdist import storage
from hotdist.cluster import session
from hotdist.data.batches import BatchPiece, plan_batches, read_batches
from hotdist.errors import InputError
from hotdist.evaluation import sources as inputs
from hotdist.evaluation.tally import Tally
from hotdist.execution import Runner
from hotdist.model.model import Model, for_answering
from hotdist.settings.prediction import SearchSettings

logger = logging.getLogger(__name__)


def evaluate(
    model: Model | storage.Location,
    sources: inputs.Sources,
    *,
    cluster: Runner | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Return the metrics that docs/answers.md defines."""
    return tally_sources(for_answering(model), sources, cluster, options).metrics()


def tally_sources(
    model: Model, sources: inputs.Sources, cluster: Runner | None, options: dict[str, Any]
) -> Tally:
    settings, overrides = inputs.split_options(options, SearchSettings)
    urls = inputs.addresses(sources)
    model = replace(model, inner_labels=overrides.get("inner_labels", model.inner_labels))
    total = Tally(settings)
    with session(cluster) as runner:
        pieces = plan_batches(
            urls, model.reading, model.taxonomy, labelled=True, runner=runner, **overrides
        )
        for tally in runner.map(_tally_piece, pieces, model, settings):
            total.absorb(tally)
    inputs.log_dropped(total.dropped)
    if not total.rows:
        raise InputError(f"{storage.redact(', '.join(urls))} has no labelled rows to evaluate on.")
    if total.unknown:
        logger.warning(
            "%s rows have a label that is not in the model's taxonomy, such as %s. They count as "
            "wrong.",
            f"{total.unknown.total():,}",
            ", ".join(repr("/".join(path)) for path, _ in total.unknown.most_common(3)),
        )
    return total


def _tally_piece(piece: BatchPiece, model: Model, settings: SearchSettings) -> Tally:
    tally = Tally(settings)
    for batch in read_batches(piece, model.reading, model.taxonomy):
        assert batch.label_paths is not None
        tally.dropped.update(batch.dropped)
        tally.count(model, batch.features, batch.label_paths, batch.weights)
    return tally
