"""Fit a model's probabilities again, on a user's own validation rows."""

import logging
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from hotdist import storage
from hotdist.dataset.batches import Batch, BatchPiece, plan_batches, read_batches
from hotdist.dataset.dataset import Dataset
from hotdist.dataset.rows import node_sets, stacked
from hotdist.errors import InputError
from hotdist.evaluation.metrics import ratio
from hotdist.evaluation.tally import true_sets
from hotdist.execution import Runner
from hotdist.execution.dask import open_runner
from hotdist.inference import sources as inputs
from hotdist.io.outputs import require_free
from hotdist.io.sources import Source, addresses, as_sources, describe_sources
from hotdist.model.model import Model, for_answering
from hotdist.model.path_head import PathHead
from hotdist.model.precision import HeldOutLabels
from hotdist.model.set_head import SetHead
from hotdist.settings.ingest import BatchSettings
from hotdist.settings.prediction import CalibrateSettings
from hotdist.taxonomy import ROOT
from hotdist.wording import counted

logger = logging.getLogger(__name__)

# Few numbers are fitted, so a sample is as good as all rows.
_MOST_ROWS = 50_000
_MOST_NONZEROS = 20_000_000
_MOST_TRAINED_SHARE = 0.5  # some repeats are ordinary in short texts


class _Sample(NamedTuple):
    keys: np.ndarray
    positions: np.ndarray  # in the sources
    weights: np.ndarray
    features: sp.csr_array
    labels: sp.csr_array  # rows × nodes: a closed set, or else the one node that ends a path


def calibrate(
    model: Model | storage.Location,
    sources: inputs.Sources,
    out: storage.Location | None = None,
    *,
    cluster: Runner | None = None,
    overwrite: bool = False,
    **options: object,
) -> Model:
    """Return a copy of the model, calibrated on labelled rows that it was not trained on."""
    settings, reading = CalibrateSettings.parse_apart(options, BatchSettings)
    given = as_sources(sources)
    model = model if isinstance(model, Model) else Model.load(model)
    if out is not None:
        require_free(out, overwrite, given, inputs.with_own_files(model, reading))
    head = model.head
    if settings.set_metric:
        if not isinstance(head, SetHead):
            raise InputError(
                "--set-metric is for a model of label sets. This one answers with a path."
            )
        head = replace(head, metric=settings.set_metric)
    reading = inputs.with_own_split(model, reading)
    samples: list[_Sample] = []
    dropped: Counter[str] = Counter()
    with open_runner(cluster) as runner:
        pieces = plan_batches(
            given, model.featurizer, model.taxonomy, labelled=True, runner=runner, **reading
        )
        for more, left_out in runner.map(_sample_piece, pieces, for_answering(model)):
            samples = _thinned(samples + more)
            dropped.update(left_out)
    inputs.log_dropped(dropped)
    if samples:
        [sample] = samples
        if strangers := np.count_nonzero(sample.labels.indices == ROOT):
            logger.warning(
                "The model cannot predict the label of %s. For --precision, those count as wrong.",
                counted(int(strangers), "row"),
            )
        if reading.get("checks", True):
            _refuse_training_rows(model, sample.keys, given)
        head = head.calibrated(model.scorer, sample.features, sample.labels, sample.weights)
    if not (samples and head.rows):
        raise InputError(
            f"{describe_sources(given)} has no rows with a label that the model predicts."
        )
    if isinstance(head, PathHead):
        labels = HeldOutLabels(sample.labels.indices, sample.weights, sample.keys, sample.positions)
        partial = reading.get("inner_labels", model.inner_labels) == "partial"
        head = head.with_offers(model.scorer, sample.features, labels, partial)
    model = replace(model, head=head)
    if out is not None:
        model.save(out, overwrite)
    return model


def _refuse_training_rows(model: Model, keys: np.ndarray, sources: list[Source]) -> None:
    if model.trained_rows:
        share = ratio(*model.trained_rows.count(keys))
    else:  # an older model knows only its dataset
        given = [Dataset.open(url).fingerprint for url in addresses(sources) if Dataset.is_at(url)]
        share = 1.0 if model.training.get("dataset_fingerprint") in given else 0.0
    if share > _MOST_TRAINED_SHARE:
        raise InputError(
            f"The model was trained on {share:.0%} of the rows of {describe_sources(sources)}"
            ", so calibrating on them would make it too sure. Give rows that it has not seen, such "
            "as --side test of its split, or pass --no-checks if new rows repeat old ones as often."
        )


def _sample_piece(piece: BatchPiece, model: Model) -> tuple[list[_Sample], Counter[str]]:
    samples: list[_Sample] = []
    dropped: Counter[str] = Counter()
    for batch in read_batches(piece, model.featurizer, model.taxonomy):
        assert batch.label_paths is not None
        dropped.update(batch.dropped)
        if model.label_sets:
            sets = true_sets(model.taxonomy, batch.label_paths)[0]
            sample = _Sample(batch.keys, batch.positions, batch.weights, batch.features, sets)
        else:
            sample = _one_row_per_path(model, batch)
        samples = _thinned([*samples, sample])
    return samples, +dropped


def _one_row_per_path(model: Model, batch: Batch) -> _Sample:
    """Give a row on several branches a copy for each, which share its weight as in training.

    A label outside the taxonomy becomes the root, for which every answer is wrong.
    """
    taxonomy, label_paths = model.taxonomy, batch.label_paths or []
    branches = np.array([len(paths) for paths in label_paths], int)
    nodes = np.array([taxonomy.index.get(path, ROOT) for each in label_paths for path in each], int)
    rows = np.repeat(np.arange(len(branches)), branches)
    labels = node_sets(nodes[:, None].tolist(), len(taxonomy))
    weights = batch.weights[rows] / branches[rows]
    return _Sample(batch.keys[rows], batch.positions[rows], weights, batch.features[rows], labels)


def _thinned(samples: list[_Sample]) -> list[_Sample]:
    """Join samples into one of bounded size, or into none if they have no rows.

    Keys are hashes, so the lowest are a fair sample, however the rows were cut into pieces.
    """
    if not samples:
        return []
    whole = _Sample._make(map(stacked, zip(*samples, strict=True)))
    kept = np.argsort(whole.keys, kind="stable")[:_MOST_ROWS]
    kept = kept[np.cumsum(np.diff(whole.features.indptr)[kept]) <= _MOST_NONZEROS]
    return [_Sample._make(column[kept] for column in whole)] if len(kept) else []
